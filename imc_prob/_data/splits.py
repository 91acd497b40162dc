"""Holding out cells, rows, columns, or rows and columns together."""

from numbers import Integral, Real

import numpy as np
import pandas as pd

from imc_prob._data.data import Data, as_data
from imc_prob._data.records import records_of
from imc_prob._support.types import Array, Seed


def train_test_split(
    data: Data, *, by: str = "cell", test_size: float = 0.2, random_seed: Seed = 0
) -> tuple[Data, pd.DataFrame]:
    """Hold out a random part of the observations.

    Parameters
    ----------
    data : Data
    by : {"cell", "row", "col", "both"}
        What is held out. Repeated observations of a cell always stay together. With ``"both"``
        the test cells have a held-out row and a held-out column, the training cells have
        neither, and the cells in between are not used.
    test_size : float
        The share of the observed cells, rows or columns to hold out; with ``"both"``, that
        share of the rows and of the columns.
    random_seed : int, numpy.random.Generator or None
        The default gives the same split in every run, and None a fresh one.

    Returns
    -------
    train : Data
        It still lists the features of held-out rows and columns, so they can be predicted.
    test : pandas.DataFrame
        The held-out observations, laid out as by `Data.to_frame`.
    """
    if not (isinstance(test_size, Real) and 0 < test_size < 1):
        raise ValueError(f"test_size must be a share between 0 and 1, not {test_size!r}.")
    held_out = [
        ranks < min(max(round(test_size * count), 1), count - 1)
        for ranks, count in _shuffled_units(data, by, 2, random_seed)
    ]
    train, test = _divide(held_out, "Try a test_size nearer 0.5, or another seed.")
    return as_data(records_of(data).subset(train)), records_of(data).frame(test)


def folds(data: Data, by: str, n_folds: int, rng: Seed) -> list[tuple[Array, Array]]:
    """Return the training and the test indices of each fold, as `train_test_split` divides them.

    With ``by="both"`` fold k tests the k-th group of rows in the k-th group of columns, so only
    about 1 / n_folds of the observations are ever tested.
    """
    if not isinstance(n_folds, Integral) or n_folds < 2:
        raise ValueError(f"The number of folds must be an integer from 2 up, not {n_folds!r}.")
    units = _shuffled_units(data, by, n_folds, rng)
    labels = [ranks % n_folds for ranks, _ in units]
    return [_divide([label == k for label in labels], "Try fewer folds.") for k in range(n_folds)]


def _shuffled_units(data: Data, by: str, at_least: int, seed: Seed) -> list[tuple[Array, int]]:
    """For each kind of unit held out, give each observation's unit a random rank; count them."""
    records, rng = records_of(data), np.random.default_rng(seed)
    if by == "cell":
        cells = records.at.numbers(len(records.cols.ids))
        kinds = {"cells": np.unique(cells, return_inverse=True)[1]}
    elif by in ("row", "col", "both"):
        kinds = {"rows": records.at.rows} if by != "col" else {}
        kinds |= {"columns": records.at.cols} if by != "row" else {}
    else:
        raise ValueError(f"by must be 'cell', 'row', 'col' or 'both', not {by!r}.")
    shuffled = []
    for name, units in kinds.items():
        count = int(units.max()) + 1
        if count < at_least:
            raise ValueError(f"Cannot split {count} observed {name} into {at_least} parts.")
        shuffled.append((rng.permutation(count)[units], count))
    return shuffled


def _divide(held_out: list[Array], advice: str) -> tuple[Array, Array]:
    train = np.flatnonzero(~np.logical_or.reduce(held_out))
    test = np.flatnonzero(np.logical_and.reduce(held_out))
    if len(train) == 0 or len(test) == 0:
        raise ValueError(f"The split leaves no observations to train or to test on. {advice}")
    return train, test
