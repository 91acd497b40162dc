"""Read the real data sets from a folder, whose layout docs/file-format.md describes."""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

import imc_prob as ip

# Each set's usual likelihood.
LIKELIHOODS = {
    "insteval": ip.likelihoods.Gaussian(),
    "flights": ip.likelihoods.StudentT(scale_by="both"),
    "fungi": ip.likelihoods.Bernoulli("probit"),
    "ants": ip.likelihoods.Poisson(),
    "beetles": ip.likelihoods.NegativeBinomial(),
    "davis": ip.likelihoods.Gaussian(),
    "kelp": ip.likelihoods.Hurdle(),
    "pbc": ip.likelihoods.Each(),
}


@dataclass(frozen=True)
class RealSet:
    """The lines of each split by its name, and the features of each side."""

    name: str
    splits: dict[str, pd.DataFrame]
    rows: Any
    cols: Any

    def model(self, rank: int | None = None) -> ip.IMC:
        """Give the default model, with the set's usual likelihood."""
        model = ip.IMC(likelihood=LIKELIHOODS[self.name])
        return model if rank is None else replace(model, rank=rank)

    def train(self, **changes: Any) -> ip.Data:
        """Give the training data, which list every id. `changes` are arguments of `Data`."""
        lines = self.splits["train"]
        usual = {"row_features": self.rows, "col_features": self.cols}
        if "censored" in lines:
            usual["censored"] = "censored"
        return ip.Data(lines, **usual | changes)


def load(folder: Path, name: str) -> RealSet:
    """Read one set."""

    def table(stem: str, **options: Any) -> pd.DataFrame:
        plain = folder / name / f"{stem}.csv"
        return pd.read_csv(plain if plain.exists() else f"{plain}.gz", **options)

    def features(side: str) -> Any:
        if any((folder / name).glob(f"{side}_similarity.csv*")):
            return ip.features.Kernel(table(f"{side}_similarity", index_col=0))
        return None if (name, side) == ("pbc", "col") else table(f"{side}s")  # only their types

    by_split = table("observations").groupby("split")
    splits = {split: lines.reset_index(drop=True) for split, lines in by_split}
    return RealSet(name, splits, features("row"), features("col"))


def add_options(parser: argparse.ArgumentParser) -> None:
    """Let the command line name the folder, and some of its sets."""
    parser.add_argument("--data", type=Path, help="the real data sets; see docs/file-format.md")
    parser.add_argument("--sets", nargs="+", choices=LIKELIHOODS, help="by default, all it holds")


def chosen(options: argparse.Namespace, usable: Iterable[str] = LIKELIHOODS) -> list[RealSet]:
    """Read those usable sets that the command line asks for. One that it names must be there."""
    found = []
    for name in usable:
        if options.sets and name not in options.sets:
            continue
        if options.data and (options.data / name).is_dir():
            found.append(load(options.data, name))
        elif options.sets:
            raise SystemExit(f"--sets names {name}, so --data must be a folder that holds it.")
        else:
            print(f"\n{name} is skipped: --data names no folder that holds it.")
    return found
