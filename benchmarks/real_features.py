"""Real data with censoring, kernels, cell features, patterns and smooths; and their cost at scale.

The folder is that of real_data.py. ``davis`` has ``row_similarity.csv.gz`` and
``col_similarity.csv.gz`` in place of feature tables, and a column ``censored``.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import imc_prob as ip
from benchmarks.accuracy import scores
from benchmarks.measure import (
    QUIET,
    add_length_options,
    cpu_seconds,
    describe_machine,
    lengths,
    show,
)
from imc_prob._gibbs.chain import Chain
from imc_prob._imc import spec_of
from imc_prob._model.problem import Problem
from imc_prob._results.fit import fit_of
from imc_prob._results.scores import randomised_pit

F, SPLITS = ip.features, ("test", "cold_row", "cold_col")
Lines = Iterator[dict[str, Any]]


def read(place: Path) -> dict[str, pd.DataFrame]:
    """Give the lines of each split."""
    return dict(list(pd.read_csv(place / "observations.csv.gz").groupby("split")))


def fitted(model: ip.IMC, data: ip.Data, options: dict[str, Any]) -> ip.Posterior:
    """Fit, and print the cost and the diagnosis."""
    post, seconds = cpu_seconds(lambda: model.fit(data, **QUIET, **options))
    print(
        f"{post}\n{seconds:.0f} CPU s; worst: {post.diagnose().table['rhat'].idxmax()}", flush=True
    )
    return post


def davis(place: Path, options: dict[str, Any]) -> Lines:
    """Score E max(y, 5), the value that the screen would report."""
    splits = read(place)
    rows, cols = (
        pd.read_csv(place / f"{s}_similarity.csv.gz", index_col=0) for s in ("row", "col")
    )
    kernels = {"row_features": F.Kernel(rows), "col_features": F.Kernel(cols)}
    post = fitted(ip.IMC(20), ip.Data(splits["train"], censored="censored", **kernels), options)
    fit, rng = fit_of(post), np.random.default_rng(0)
    for split in SPLITS:
        lines = splits[split]
        draws = post.sample_cells(lines, kind="observation")
        error = np.maximum(draws, 5).mean(["chain", "draw"]).to_numpy() - lines["value"]
        pit = randomised_pit(fit.latent(), fit.records.cells(lines, with_values=True), rng)
        yield {
            "split": split,
            "MSE": np.mean(error**2),
            "90% by PIT": np.mean(abs(pit - 0.5) < 0.45),
        }


def insteval(
    place: Path, options: dict[str, Any], patterned: tuple[str, ...] = ("col", "row, col")
) -> Lines:
    """Add each rating's own features, and who rated whom."""
    splits = read(place)
    for sides in patterned:
        features = {
            f"{side}_features": [
                pd.read_csv(place / f"{side}s.csv"),
                *[F.Pattern()] * (side in sides),
            ]
            for side in ("row", "col")
        }
        data = ip.Data(splits["train"], cell_features=["semesters_ago", "service"], **features)
        post = fitted(ip.IMC(), data, options)
        for split in SPLITS:
            yield {"patterns": sides, "split": split} | scores(post, splits[split], "insteval")


def flights(place: Path, options: dict[str, Any]) -> Lines:
    """Add precisions to the model of the delays, and then smooths."""
    splits, (rows, cols) = read(place), (pd.read_csv(place / f"{s}s.csv") for s in ("row", "col"))
    smooth = {
        "row_features": [rows, F.Smooth("dest_lat", "dest_lon"), F.Smooth("mean_departure_hour")],
        "col_features": [
            cols,
            F.Smooth("precip_in"),
            F.Smooth("visibility_miles"),
            F.Smooth("temp_f"),
        ],
    }
    model = ip.IMC(likelihood=ip.likelihoods.StudentT(scale_by="both"))
    for label, features in (
        ("precision", {"row_features": rows, "col_features": cols}),
        ("and smooths", smooth),
    ):
        post = fitted(model, ip.Data(splits["train"], precision="n_flights", **features), options)
        for split in SPLITS:
            yield {"with": label, "split": split} | scores(post, splits[split], "flights")


def cost_of_cell_features() -> Lines:
    """Time a sweep with five cell features, at a fixed number of observations in each row."""
    for size in (100_000, 1_000_000):
        rng, shape = np.random.default_rng(0), (size // 100, size // 500)
        sim = ip.simulate(shape=shape, n_features=(10, 10), n_observed=size)
        names = [f"c{k}" for k in range(5)]
        lines = sim.data.to_frame().assign(
            **{n: rng.normal(size=sim.data.n_observed) for n in names}
        )
        data = ip.Data(
            lines, cell_features=names, row_features=sim.truth.A, col_features=sim.truth.B.T
        )
        chain = Chain(Problem.build(spec_of(ip.IMC()), data), rng)
        chain.start()
        seconds = np.median([cpu_seconds(chain.sweep)[1] for _ in range(20)])
        yield {"observations": size, "ns a line": 1e9 * seconds / size}


if __name__ == "__main__":
    parts = {each.__name__: each for each in (davis, insteval, flights)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real data sets")
    parser.add_argument("--only", nargs="*", choices=[*parts, "cost"], default=[*parts, "cost"])
    add_length_options(parser)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    describe_machine()
    for name in arguments.only:
        if name == "cost":
            show("Cell features", list(cost_of_cell_features()))
        elif arguments.data:
            show(name, list(parts[name](arguments.data / name, lengths(arguments))))
