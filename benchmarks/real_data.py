"""Read the real data sets of the benchmarks from a folder that the user names.

The folder has one subfolder for each set. That holds ``observations.csv`` or
``observations.csv.gz`` (columns row, col, value, split), ``rows.csv`` (row, then its features)
and ``cols.csv`` (col, then its features). Run this file on the folder to see what it holds.
"""

import argparse
from pathlib import Path

import pandas as pd

from imc_prob._data import Data

NAMES = ("insteval", "flights", "ants", "beetles", "fungi")
HELD_OUT = ("test", "cold_row", "cold_col", "cold_both")


def load(folder: str | Path, name: str) -> tuple[Data, dict[str, pd.DataFrame]]:
    """Return the training data, which lists every id, and the lines of each split by its name."""
    place = Path(folder) / name
    plain = place / "observations.csv"
    observations = pd.read_csv(plain if plain.exists() else place / "observations.csv.gz")
    splits = {
        split: observations.loc[observations["split"] == split, ["row", "col", "value"]]
        for split in ("train", *HELD_OUT)
    }
    splits = {split: lines.reset_index(drop=True) for split, lines in splits.items()}
    train = Data(
        splits["train"],
        row_features=pd.read_csv(place / "rows.csv"),
        col_features=pd.read_csv(place / "cols.csv"),
    )
    return train, splits


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for name in NAMES:
        train, splits = load(folder, name)
        print(name, {split: len(lines) for split, lines in splits.items()}, train, sep="\n")
