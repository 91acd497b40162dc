import warnings

import numpy as np
import pandas as pd
import pytest

from imc_prob._data import Data, as_data, records_of, train_test_split
from imc_prob._data.splits import folds


@pytest.fixture
def grid():
    """Every cell of a 10 x 20 matrix, twice."""
    rows, cols = np.divmod(np.tile(np.arange(200), 2), 20)
    return Data({"row": rows, "col": cols, "value": np.arange(400)}, row_features=np.eye(10))


def units(frame, *names):
    return set(frame[list(names)].itertuples(index=False))


def test_a_subset_is_as_if_built_from_those_lines(build, ratings, users):
    users.loc[0, "age"] = np.nan
    keep = (ratings["user"] != "bo").to_numpy() & (ratings["user"] != "dee").to_numpy()
    data, expected = build(row_features=users), build(ratings[keep], row_features=users)
    with warnings.catch_warnings(action="error"):
        subset = as_data(records_of(data).subset(keep))
    assert subset.row_feature_names == ["age", "age (missing)", "city=Oslo"]
    assert records_of(subset).fingerprint() == records_of(expected).fingerprint()
    assert (
        records_of(subset).fingerprint()
        == records_of(data).subset(np.flatnonzero(keep)).fingerprint()
    )
    assert subset.shape == data.shape


@pytest.mark.parametrize(
    ("by", "apart", "sizes"),
    [
        ("cell", [("row", "col")], (320, 80)),
        ("row", [("row",)], (320, 80)),
        ("col", [("col",)], (320, 80)),
        ("both", [("row",), ("col",)], (256, 16)),
    ],
)
def test_held_out_units_never_train(grid, by, apart, sizes):
    frame = grid.to_frame()
    train, test = train_test_split(grid, by=by, random_seed=0)
    parts = [(frame.iloc[a], frame.iloc[b]) for a, b in folds(grid, by, 5, 0)]
    for one, other in [(train.to_frame(), test), *parts]:
        assert (len(one), len(other)) == sizes
        assert all(units(one, *names).isdisjoint(units(other, *names)) for names in apart)
    assert pd.concat([other for _, other in parts])["value"].nunique() == 5 * sizes[1]
    assert (records_of(train).cells(test).rows.position < 0).all() == (by in ("row", "both"))
    assert test.equals(train_test_split(grid, by=by, random_seed=np.random.default_rng(0))[1])
    assert not test.equals(train_test_split(grid, by=by, random_seed=1)[1])


def test_impossible_splits_fail_at_once(grid):
    with pytest.raises(ValueError, match="'rows'"):
        train_test_split(grid, by="rows")
    with pytest.raises(ValueError, match="test_size"):
        train_test_split(grid, test_size=20)
    with pytest.raises(ValueError, match="10 observed rows into 11"):
        folds(grid, "row", 11, 0)
    with pytest.raises(ValueError, match="number of folds"):
        folds(grid, "row", 1, 0)
    with pytest.raises(ValueError, match="fewer folds"):
        folds(Data({"row": range(30), "col": range(30), "value": 1}), "both", 30, 0)
