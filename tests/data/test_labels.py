"""Ordered categories and yes/no text as values."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import imc_prob as ip
from imc_prob._data import records_of
from imc_prob._data.joining import joined

GRADES = ["none", "mild", "bad", "awful"]


def ordered(values, labels=GRADES):
    return pd.Categorical(values, labels, ordered=True)


def long(values, cols=0):
    return pd.DataFrame({"row": range(len(values)), "col": cols, "value": values})


def read(data, table):
    return records_of(data).cells(table, with_values=True).values.tolist()


@pytest.fixture
def wide():
    columns = {
        "pain": ordered(["bad", "none", None, "mild"]),
        "mood": ordered(["bad", "good", "good", "bad"], ["bad", "good"]),
        "smokes": ["Yes", "NO", " no", "n/a"],
        "age": [3.5, 4.0, 1.0, 0.0],
    }
    return ip.Data.from_matrix(pd.DataFrame(columns))


def test_an_ordered_category_becomes_its_position():
    given = ["bad", "none", None, "mild"]
    enum = pl.DataFrame(
        {"row": range(4), "col": 0, "value": pl.Series(given, dtype=pl.Enum(GRADES))}
    )
    for data in map(ip.Data, [long(ordered(given)), enum]):
        assert data.to_frame()["value"].tolist() == [2, 0, 1]
        assert records_of(data).declared_levels(None) == records_of(data).declared_levels(0) == 4
        assert "none = 0, mild = 1, bad = 2, awful = 3" in repr(data)


@pytest.mark.parametrize(
    ("labels", "numbers"),
    [
        ([10, 20, 40], [10, 20, 40]),
        (["5", "2"], [5, 2]),
        (["yes", "no"], [1, 0]),
        (["a", "?", "b"], [0, 1]),
    ],
)
def test_numbers_and_gaps_in_a_category_keep_their_meaning(labels, numbers):
    data = ip.Data(long(ordered(labels, labels)))
    assert data.to_frame()["value"].tolist() == numbers
    assert records_of(data).declared_levels(None) == len(numbers)


def test_yes_and_no_mix_with_numbers():
    records = records_of(ip.Data(long(["YES", "no", 3.5, "1"], ["a", "a", "b", "b"])))
    assert records.values.tolist() == [1, 0, 3.5, 1]
    assert [records.declared_levels(k) for k in (0, 1, None)] == [2, None, None]


def test_each_column_of_a_wide_table_has_its_own_labels(wide):
    records = records_of(wide)
    levels = {name: records.declared_levels(k) for k, name in enumerate(records.cols.ids)}
    assert levels == {"pain": 4, "mood": 2, "smokes": 2, "age": None}
    assert "bad = 0, good = 1 in 'mood'" in repr(wide)
    table = long(["bad", "bad", "yes", 7.5], ["pain", "mood", "smokes", "age"])
    assert read(wide, table) == [2, 0, 1, 7.5]
    assert read(wide, wide.to_frame()) == records.values.tolist()
    assert joined(records, table, None, None).values[-4:].tolist() == [2, 0, 1, 7.5]
    train, _ = ip.train_test_split(wide, by="col", test_size=0.75)
    assert read(train, table) == [2, 0, 1, 7.5]


def test_new_values_are_read_by_the_fitted_labels():
    data = ip.Data(long(ordered(GRADES)))
    other = long(ordered(["awful", "mild"], ["awful", "mild"]))
    assert read(data, other) == read(data, ip.Data(other)) == [3, 1]
    for unknown in ("worse", "yes", 4, 0.5):
        with pytest.raises(ValueError, match="row=1, col=0, which is none of the fitted labels"):
            read(data, long(["bad", unknown]))


def test_a_label_that_is_a_number_is_never_taken_for_a_position():
    data = ip.Data(long(ordered(["1", "2", "3+"], ["1", "2", "3+"])))
    assert read(data, long([1.0, 2.0])) == [0, 1]
    assert read(data, data.to_frame()) == [0, 1, 2]


def test_a_position_is_no_code_for_a_gap():
    table = long(ordered(GRADES))
    assert ip.Data(table, missing=0).n_observed == 4
    assert ip.Data.from_matrix(table[["value"]], missing=0).n_observed == 4


@pytest.mark.parametrize("dtype", [object, "category"])
def test_unordered_text_is_told_how_to_declare_its_order(dtype):
    table = long(pd.Series(["low", "high"], dtype=dtype))
    for make in (lambda: ip.Data(table), lambda: ip.Data.from_matrix(table[["value"]])):
        with pytest.raises(ValueError, match=r"has 'low' .*ordered=True"):
            make()


def test_ordered_labels_are_fitted_in_their_order_and_saved(tmp_path):
    row, col = np.divmod(np.arange(300), 10)
    score = np.linspace(-2, 2, 30)[row] + np.random.default_rng(0).normal(0, 0.5, 300)
    value = pd.qcut(score, 3, labels=GRADES[:3]).set_categories(GRADES)
    data = ip.Data(pd.DataFrame({"row": row, "col": col, "value": value}))
    model = ip.IMC(rank=1, likelihood="ordinal")
    post = model.fit(data, draws=50, tune=50, chains=1, compute_convergence_checks=False)
    post.save(tmp_path / "fit.nc")
    for fit in (post, ip.load(tmp_path / "fit.nc")):
        found = fit.predict({"row": [0, 29], "col": 0})
        assert found["mean"][0] < 0.5 < 1.5 < found["mean"][1]
        assert 0 < found["p_3"][1] < 0.3
        scores = fit.log_predictive({"row": 0, "col": 0, "value": ["none", "bad", "awful"]})
        assert (np.diff(scores) < 0).all()
