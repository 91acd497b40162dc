"""Censoring, trials, precisions and cell features, as columns of the observations."""

import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from imc_prob._data import Data, as_data, records_of, train_test_split
from imc_prob._storage.records import records_from_arrays, records_to_arrays

FEATURES = ["price", "day", "shop", "when"]


@pytest.fixture
def table():
    return pd.DataFrame(
        {
            "row": list("aabbcc"),
            "col": [1, 2, 1, 2, 1, 2],
            "value": [0.0, 2, 3, 1, 5, 2],
            "side": ["left", "none", "right", "none", "left", "none"],
            "n": [1, 4, 3, 9, 5, 2],
            "w": [0.5, 1, 2, 3, 4, 5],
            "price": [1.5, 2, 3, 4, 5, 6],
            "day": ["mon", "tue", "mon", "tue", "mon", "sun"],
            "shop": pd.Categorical([7, 8, 7, 8, 8, 7]),
            "when": pd.date_range("2020-01-01 10:30", periods=6, freq="7h"),
        }
    )


def everything(table, **options):
    named = {"censored": "side", "trials": "n", "precision": "w", "cell_features": FEATURES}
    return Data(table, **named | options)


def fingerprint(data):
    return records_of(data).fingerprint()


def test_the_columns_reach_the_cells(table):
    data = everything(table)
    records = records_of(data)
    columns = records.at.columns
    assert columns["censored"].tolist() == [-1, 0, 1, 0, -1, 0]
    assert columns["trials"].tolist() == table["n"].tolist()
    assert columns["precision"].tolist() == table["w"].tolist()
    names = ["price", "day=mon", "day=sun", "day=tue", "shop=7", "shop=8", "when"]
    assert data.cell_feature_names == names
    assert records.cell_is_numeric.tolist() == [True] + [False] * 5 + [True]
    assert columns["features"][1].tolist() == [2, 0, 0, 1, 0, 1, pytest.approx(18262 + 17.5 / 24)]
    assert "2 left, 1 right" in repr(data)
    assert "7 (price, day=mon" in repr(data)


def test_frames_files_and_other_tables_give_the_same_data(table):
    data = everything(table)
    meta, arrays = records_to_arrays(records_of(data))
    loaded = as_data(records_from_arrays(json.loads(json.dumps(meta)), arrays))
    assert fingerprint(loaded) == fingerprint(everything(data.to_frame())) == fingerprint(data)
    pd.testing.assert_frame_equal(loaded.to_frame(), data.to_frame())
    for source in (data, table):
        cells = records_of(data).cells(source, with_values=True)
        assert set(cells.columns) == {"censored", "trials", "precision", "features"}
        for role, values in cells.columns.items():
            np.testing.assert_array_equal(values, records_of(data).at.columns[role])
    text = table.assign(side=[" Left", "None", "RIGHT", "", "left", "none"]).to_csv(index=False)
    clean = fingerprint(everything(table, cell_features=FEATURES[:2]))
    for read in (pd.read_csv, pl.read_csv):
        assert fingerprint(everything(read(io.StringIO(text)), cell_features=FEATURES[:2])) == clean


@pytest.mark.parametrize("change", [{"side": "none"}, {"n": 9}, {"w": 1.0}, {"price": 2.0}])
def test_each_column_changes_the_fingerprint(table, change):
    assert fingerprint(everything(table.assign(**change))) != fingerprint(everything(table))


def test_lines_without_a_value_or_without_trials_are_unobserved(table):
    table.loc[0, "n"] = 0
    table.loc[3, ["value", "n", "w", "price"]] = np.nan
    data = everything(table)
    assert data.n_missing == 2
    assert fingerprint(data) == fingerprint(everything(table.drop(index=[0, 3])))


@pytest.mark.parametrize(
    ("column", "entry", "message"),
    [
        ("n", 2, "more successes than trials for the cell row='b', col=1: 3 of 2"),
        ("n", 3.5, "whole numbers"),
        ("n", np.nan, "trials 'n' are missing for the cell row='b'"),
        ("value", 0.5, "multiply it by the trials"),
        ("w", 0, "must be positive .* row='b', col=1 has 0"),
        ("side", "below", "'left', 'right' or 'none', but has 'below' for the cell row='b'"),
        ("side", True, r"np.where\(table\['side'\], 'left', 'none'\)"),
        ("price", "3 kg", "has '3 kg' for the cell row='b', col=1"),
    ],
)
def test_bad_entries_are_named(table, column, entry, message):
    table[column] = table[column].astype(object)
    table.loc[2, column] = entry
    with pytest.raises(ValueError, match=message):
        everything(table)


def test_bad_names_are_refused(table):
    with pytest.raises(ValueError, match="named by value=, so it is no cell feature"):
        Data(table, cell_features=["value"])
    with pytest.raises(ValueError, match="more than once"):
        Data(table, cell_features=["day", "Day"])
    with pytest.raises(TypeError, match="list of names"):
        Data(table, cell_features=table[["price"]])
    with pytest.raises(TypeError, match="censored must be a column's name"):
        Data(table, censored=True)
    many = pd.DataFrame({"row": range(900), "col": 0, "value": 1.0})
    with pytest.raises(ValueError, match="'code' has 300 categories"):
        Data(many.assign(code=pd.Categorical(many["row"] % 300)), cell_features="code")


def test_new_cells_need_only_what_the_answer_depends_on(table):
    records = records_of(everything(table))
    bare = table.drop(columns=["side", "n", "w"])
    assert set(records.cells(bare, needs=()).columns) == {"features"}
    with pytest.raises(ValueError, match="no column 'n'"):
        records.cells(bare)
    with pytest.raises(ValueError, match="no column 'side'"):
        records.cells(table.drop(columns="side"), with_values=True)
    with pytest.raises(ValueError, match=r"no column 'day' \(a feature of the fit"):
        records.cells(table.drop(columns="day"))
    with pytest.raises(ValueError, match="'day' is missing for the cell row='a', col=1"):
        records.cells(table.assign(day=None))
    with pytest.raises(ValueError, match="have censored=, but the fitted data had not"):
        records_of(Data(table)).cells(Data(table, censored="side"), with_values=True)
    with pytest.raises(ValueError, match="far outside the training range"):
        records.cells(table.assign(price=1500))


def test_unseen_categories_are_marked_by_a_stable_hash(table):
    records = records_of(everything(table))
    new = table.assign(day=["mon", "fri", "Fri", "sat", "fri", "tue"], shop=[7, 7, 8, 7, 9, 7])
    keys = records.cells(new).columns["unseen"]
    assert pd.factorize(keys[:, 0])[0].tolist() == [0, 1, 1, 2, 1, 0]
    assert np.flatnonzero(keys[:, 1]).tolist() == [4]
    assert not keys[0].any()
    assert records.cells(new[3:4]).columns["unseen"] == keys[3, 0]


def test_a_fold_learns_its_encoding_from_its_own_lines(table):
    table.loc[5, "price"] = np.nan
    records = records_of(everything(table))
    train = records.subset(np.arange(5))
    assert train.fingerprint() == fingerprint(everything(table[:5]))
    cells = train.cells(records.frame([5]), with_values=True)
    assert cells.columns["features"][0, :3].tolist() == [3, 0, 0]
    assert np.count_nonzero(cells.columns["unseen"]) == 2  # the day, and the price
    _, test = train_test_split(as_data(records), random_seed=0)
    assert list(test) == list(table)
