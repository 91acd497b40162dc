"""Codes, totals, ids and shifted columns are refused, and ordinary data are not."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from imc_prob._data import Data, records_of
from imc_prob._data.joining import joined

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(3)
N = 120
NORMAL, RATINGS = RNG.normal(size=N), RNG.integers(1, 6, N).astype(float)
AGES, COUNTS = RNG.integers(18, 90, N).astype(float), RNG.negative_binomial(1, 0.2, N) * 1.0
PRICES = RNG.lognormal(3, 0.9, N).round(2)
LOWEST = float(np.finfo(np.float32).min)


def long(values, width=6):
    row, col = np.divmod(np.arange(len(values)), width)
    return pd.DataFrame({"row": row, "col": col, "value": values})


def planted(values, code, count):
    return np.where(np.arange(len(values)) < count, code, values)


def as_values(values, **marks):
    return records_of(Data(long(values), **marks)).values


def as_matrix(values, **marks):
    return records_of(Data.from_matrix(values.reshape(-1, 2), **marks)).values


def as_feature(values, **marks):
    data = Data.from_matrix(np.ones((len(values), 1)), row_features={"x": values}, **marks)
    found = records_of(data).rows.lines.values
    return found[~np.isnan(found)]


def as_cell_feature(values, **marks):
    data = Data(long(np.ones(len(values))).assign(x=values), cell_features=["x"], **marks)
    return data.to_frame()["x"].dropna()


READERS = [as_values, as_matrix, as_feature, as_cell_feature]


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(
    ("values", "code", "count"),
    [
        (NORMAL, -999, 1),
        (NORMAL, -9999, 90),
        (NORMAL, -999.9, 2),
        (NORMAL, LOWEST, 2),
        (NORMAL, 9.96921e36, 1),
        (NORMAL, float(np.float32(1e20)), 1),
        (NORMAL, -(2**31), 1),
        (NORMAL, 12345, 4),
        (NORMAL, -1e9, 2),
        (NORMAL, 1e6, 1),
        (15 + 8 * NORMAL, -99.9, 5),
        (80 + 20 * NORMAL, -999.25, 20),
        (300 * NORMAL, -999, 5),
        (RATINGS, 99, 1),
        (RATINGS, 9, 5),
        (RATINGS, -1, 5),
        (AGES, 999, 1),
        (AGES, -99, 1),
        (COUNTS, -9, 4),
        (PRICES, 999999, 1),
        (NORMAL, 99.99, 2),
        (1.0 * (NORMAL > 0), -9, 1),
        (RATINGS, -8, 2),
        (2024 - AGES, 0, 1),
    ],
)
def test_a_code_is_refused_until_it_is_called_missing_or_real(read, values, code, count):
    coded = planted(values, code, count)
    with pytest.raises(ValueError, match=rf"\({count} in all\).*missing=.*real="):
        read(coded)
    assert_array_equal(read(coded, missing=code), values[count:])
    assert_array_equal(read(coded, real=code), coded)
    assert_array_equal(read(coded, real=True), coded)


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(
    "values",
    [
        planted(COUNTS, 99, 1),
        planted(PRICES, 999, 1),
        planted(PRICES, 99.99, 5),
        planted(AGES - 17, -1, 1),
        planted(1000 + NORMAL, 0, 30),
        np.sign(NORMAL),
        np.tile([-8.0, 0, 8, 16], 10),
        np.tile(np.arange(1990.0, 2000), 4),
        np.array([5.0, 99]),
    ],
)
def test_real_values_are_read_as_they_are(read, values):
    assert_array_equal(read(values), values)


def test_simulated_heavy_tails_raise_no_alarm():
    rng = np.random.default_rng(0)
    for size in (6, 30, 600) * 30:
        for values in (rng.standard_t(2, size) * 10, rng.lognormal(2, 1.5, size)):
            as_values(values.round())
            as_values(np.tile(values.round(1), 3))


def test_a_code_is_found_among_columns_in_other_units():
    wide = pd.DataFrame({"income": 1000 * PRICES, "answer": planted(RATINGS, 99, 4)})
    with pytest.raises(ValueError, match="column 'answer' has 99"):
        Data.from_matrix(wide)


@pytest.mark.parametrize("role", ["precision", "trials"])
def test_a_code_is_no_precision_and_no_number_of_trials(role):
    table = long(RATINGS).assign(w=planted(AGES, 9999, 1))
    with pytest.raises(ValueError, match="'w' has 9999"):
        Data(table, **{role: "w"})
    assert Data(table, real=9999, **{role: "w"}).to_frame()["w"].max() == 9999
    assert Data(table.assign(w=planted(AGES, 1e6, 5)), **{role: "w"}).n_observed == N


def test_a_code_may_hold_for_one_column():
    table, ages = long(planted(RATINGS, 99, 3)), {"row": range(20), "age": range(80, 100)}
    data = Data(table, row_features=ages, missing={"value": 99})
    assert (data.n_missing, data.row_feature_names) == (3, ["age"])
    for marks, message in [
        ({"missing": {"value": 99, "aeg": 1}}, "'aeg', which is neither"),
        ({"missing": 99, "real": 99}, "both missing and real"),
        ({"missing": "none"}, "na_values"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            Data(table, row_features=ages, **marks)


def test_a_code_is_matched_as_float32_prints_it():
    assert as_matrix(planted(NORMAL, LOWEST, 2).astype("f4"), missing=-3.4028235e38).size == N - 2


def test_codes_among_wide_sparse_features():
    wide = sparse.eye_array(20, 300, format="lil")
    wide[0, 5] = -999
    with pytest.raises(ValueError, match="row_features has -999 for id 0"):
        Data(long(NORMAL), row_features=wide)
    assert Data(long(NORMAL), row_features=wide, missing=-999).row_feature_names[300:] == [
        "x5 (missing)"
    ]


def test_the_choice_holds_for_what_comes_later():
    table, ages = long(NORMAL).assign(price=PRICES), {"row": range(20), "age": AGES[:20]}
    new = pd.DataFrame({"row": [0, 20], "col": 0, "value": [-999, 0.5], "price": 5.0})
    clean, coded = {"row": [20], "age": [40]}, {"row": [20], "age": [-999]}
    strict, told = (
        records_of(Data(table, row_features=ages, cell_features=["price"], missing=missing))
        for missing in (None, -999)
    )
    for cells, features in [(new, clean), (new[1:], coded), (new[1:].assign(price=-999), clean)]:
        with pytest.raises(ValueError, match="has -999"):
            joined(strict, cells, features, None)
    both = joined(told.subset(np.arange(60)), new, coded, None)
    assert (len(both), both.values[-1], both.marks) == (61, 0.5, told.marks)
    assert np.isnan(both.rows.lines.values[-1, 0])
    vouched = Data(
        new, row_features={"row": [0, 20], "age": [AGES[0], 40]}, cell_features=["price"], real=-999
    )
    assert joined(strict, vouched, None, None).values[-2] == -999


@pytest.mark.parametrize(
    ("name", "summary"), [("Total", "sum"), ("ALL", "sum"), ("Mean", "mean"), ("Yhteensä", "sum")]
)
@pytest.mark.parametrize(("side", "other"), [("row", "col"), ("col", "row")])
def test_totals_in_a_long_table(name, summary, side, other):
    table = long(PRICES).astype({side: str})
    totals = table.groupby(other, as_index=False)["value"].agg(summary).assign(**{side: name})
    both = pd.concat([table, totals]).sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match=f"{name!r} holds the totals"):
        Data(both)
    assert Data(both, real=name).n_observed == len(both)


def test_subtotals_and_a_film_called_total():
    wide = pd.DataFrame(PRICES[:24].reshape(4, 6), list("abcd"))
    parts = [wide[:2], wide[:2].sum().to_frame("North total").T, wide[2:]]
    with pytest.raises(ValueError, match="'North total' holds the totals"):
        Data.from_matrix(pd.concat(parts))
    films = pd.DataFrame(RATINGS.reshape(-1, 4), columns=["Total", "Total Recall", "Suma", "Heat"])
    assert Data.from_matrix(films).n_observed == N


def test_a_second_column_of_ids_is_no_feature():
    features = {"row": range(20), "customer_id": range(500, 520), "year": range(2000, 2020)}
    with pytest.raises(ValueError, match=r"'customer_id'.*looks like ids"):
        Data(long(NORMAL), row_features=features)
    assert len(Data(long(NORMAL), row_features=features, real="customer_id").row_feature_names) == 2


@pytest.mark.parametrize("first", ["u{}", "{}", "10{}"])
def test_shifted_columns(first):
    lines = [f"{first.format(k // 3)},{k % 3},{k % 5},{k},\n" for k in range(12)]
    text = "row,col,value,week\n" + "".join(lines)
    with pytest.raises(ValueError, match=r"shifted.*index_col=False"):
        Data(pd.read_csv(io.StringIO(text)))


def test_an_empty_last_column_and_rising_counts_are_ordinary():
    table = long(NORMAL).assign(note=np.nan)
    assert Data(pd.concat([table, table])).n_observed == 2 * N
    wide = pd.DataFrame({"ant": np.arange(10) ** 2, "bee": 50, "fly": np.nan})
    assert Data.from_matrix(wide).n_observed == 20
    assert Data.from_matrix(wide.set_axis([*"abcdefghij"])).n_observed == 20
    features = {"row": range(20), "age": AGES[:20], "height": np.nan}
    assert Data(table, row_features=features).row_feature_names == ["age"]


@pytest.mark.parametrize("gap", [np.nan, -999])
def test_a_censored_line_needs_its_limit(gap):
    table = long(NORMAL).assign(side="none")
    records = records_of(Data(table, censored="side", missing=-999))
    table.loc[7, ["value", "side"]] = gap, " Left"
    with pytest.raises(ValueError, match="row=1, col=1, which is censored"):
        Data(table, censored="side", missing=-999)
    with pytest.raises(ValueError, match="which is censored"):
        joined(records, table, None, None)
    assert Data(table.assign(side="none"), censored="side", missing=-999).n_missing == 1


def test_a_lazy_frame_is_collected_once():
    runs = []

    def lazy(frame):
        def collect(part):
            runs.append(None)
            return part

        return pl.LazyFrame({name: c.to_numpy() for name, c in frame.items()}).map_batches(collect)

    table, ages = (
        long(NORMAL).assign(price=PRICES),
        pd.DataFrame({"row": range(20), "a": AGES[:20]}),
    )
    data = Data(lazy(table[:60]), row_features=lazy(ages[:10]), cell_features=["price"])
    both = joined(records_of(data), lazy(table[60:]), lazy(ages[10:]), None)
    assert len(runs) == 4
    assert_array_equal(both.frame()["price"], PRICES)


@pytest.mark.parametrize("code", ["9999-12-31", "1900-01-01", "1970-01-01"])
def test_a_date_that_stands_for_none_is_refused(code):
    def read(first, **marks):
        dates = [code, *(f"{year}-03-15" for year in range(first, first + 5))]
        return Data.from_matrix(np.eye(6), row_features={"born": dates}, **marks).row_feature_names

    with pytest.raises(ValueError, match=f"'born'.* has {code}, far from"):
        read(2015)
    assert read(2015, real="born") == ["born"]
    assert code != "1970-01-01" or read(1968) == ["born"]
