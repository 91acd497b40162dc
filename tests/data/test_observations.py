import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from imc_prob._data import Data, records_of

pytestmark = pytest.mark.filterwarnings("error")


def test_observations_keep_their_order(data, ratings):
    assert list(records_of(data).rows.ids) == ["ann", "bo", "cy", "dee"]
    assert list(records_of(data).cols.ids) == [7, 9, 10]
    assert_array_equal(records_of(data).at.rows, np.int32([1, 0, 2, 0, 3, 1]), strict=True)
    assert_array_equal(records_of(data).at.cols, np.int32([2, 0, 0, 2, 1, 1]), strict=True)
    assert data.shape == (6, 3)
    assert records_of(data).describe(2) == "user='cy', film=7"
    pd.testing.assert_frame_equal(data.to_frame(), ratings)


def test_a_repeated_cell_is_two_observations(build, ratings):
    assert list(records_of(build(ratings.iloc[[0, 0]])).values) == [1.0, 1.0]
    twice = sparse.coo_array(([1.0, 2.0], ([0, 0], [1, 1])), shape=(2, 2))
    with pytest.raises(ValueError, match=r"duplicate entries.*row=0, col=1.*sum_duplicates"):
        Data.from_matrix(twice)
    repeated = Data.from_matrix(twice, real="value")
    assert (list(records_of(repeated).values), repeated.n_missing) == ([1.0, 2.0], 3)
    twice.sum_duplicates()
    assert list(records_of(Data.from_matrix(twice)).values) == [3.0]


def test_missing_values_and_empty_lines_are_counted(build, ratings):
    gappy = pd.concat([ratings, pd.DataFrame({"user": ["zed", None], "film": [7, None]})])
    data = build(gappy)
    assert (data.n_observed, data.n_missing, data.shape) == (6, 2, (5, 3))
    assert records_of(data).fingerprint() == records_of(build()).fingerprint()
    assert records_of(data).cols.ids.dtype == np.int64
    assert "missing          2" in repr(data)


@pytest.mark.parametrize("dtype", [bool, "boolean", "Int64", "float32", object, str, "category"])
def test_values_of_any_numeric_type(build, ratings, dtype):
    ones = ratings["stars"] > 2
    assert_array_equal(records_of(build(ratings.assign(stars=ones.astype(dtype)))).values, ones)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("stars", np.inf, "infinite.*user='cy', film=7"),
        ("stars", "good", "'good' for the cell user='cy', film=7"),
        ("stars", 1j, "must hold numbers"),
        ("user", None, "'user' has no id on line 2"),
        ("user", " ", "'user' has no id on line 2"),
    ],
)
def test_a_bad_line_is_named(build, ratings, column, value, message):
    ratings[column] = ratings[column].astype(object)
    ratings.loc[2, column] = value
    with pytest.raises(ValueError, match=message):
        build(ratings)


def test_bad_arguments(build, ratings):
    with pytest.raises(ValueError, match=r"no column 'row'.*'user', 'film', 'stars'"):
        Data(ratings)
    with pytest.raises(ValueError, match="different columns"):
        build(offset="stars")
    with pytest.raises(ValueError, match="no observations"):
        build(ratings.assign(stars=np.nan))
    with pytest.raises(TypeError, match="from_matrix"):
        Data(np.eye(3))
    with pytest.raises(TypeError, match="column's name"):
        build(offset=np.ones(6))


def test_offsets_are_needed_only_where_there_is_a_value(build, ratings):
    ratings["base"] = [0.1, np.nan, 0.3, 0.4, 0.5, 0.6]
    with pytest.raises(ValueError, match=r"'base' is missing.*user='ann', film=7"):
        build(offset="base")
    ratings.loc[1, "stars"] = np.nan
    assert list(build(offset="base").to_frame()["base"]) == [0.1, 0.3, 0.4, 0.5, 0.6]


def test_ids_in_the_index(build, ratings, users, data):
    indexed = build(ratings.set_index(["user", "film"]), row_features=users.set_index("user"))
    assert records_of(indexed).fingerprint() == records_of(data).fingerprint()


def test_polars_needs_no_pyarrow(build, ratings, users, monkeypatch):
    users["joined"] = pd.date_range("2020-01-01", periods=6, tz="Europe/Oslo")
    users["pets"] = pd.array([1, None, 0, 2, 1, 1], dtype="Int64")
    users["paid"] = pd.array([True, None, False, True, True, True], dtype="boolean")
    users["plan"] = pd.Categorical(list("abbaab"))
    expected = build(row_features=users)
    table = pl.DataFrame({name: [*column, None] for name, column in ratings.items()})
    columns = {name: [None if pd.isna(x) else x for x in c.tolist()] for name, c in users.items()}
    features = pl.DataFrame(columns).with_columns(pl.col("plan").cast(pl.Categorical))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    for kind in (pl.DataFrame, pl.Series):
        monkeypatch.delattr(kind, "to_arrow")
        monkeypatch.delattr(kind, "to_pandas")
    data = build(table, row_features=features.lazy())
    assert records_of(data).fingerprint() == records_of(expected).fingerprint()
    assert list(records_of(data).cells(table[:2]).rows.index) == [1, 0]
    assert len(records_of(data).cells(table[:0])) == 0


def test_inputs_and_outputs_are_copies(build, ratings, users):
    matrix, features = np.ones((2, 2)), np.eye(2)
    both = build(row_features=users), Data.from_matrix(matrix, row_features=features)
    before = [records_of(data).fingerprint() for data in both]
    ratings.loc[0, "stars"] = users.loc[0, "age"] = matrix[0, 0] = features[0, 0] = 9
    for data in both:
        frame = data.to_frame()
        frame.iloc[0, 2] = 9
        data.row_feature_names.clear()
    assert [records_of(data).fingerprint() for data in both] == before
    with pytest.raises(AttributeError):
        both[0].shape = (1, 1)


MATRIX = np.array([[0.0, np.nan, 2.0], [np.nan, np.nan, np.nan], [3.0, np.nan, np.nan]])
STORED = ([0.0, 2.0, 3.0], ([0, 0, 2], [0, 2, 0]))


@pytest.mark.parametrize(
    "matrix",
    [
        MATRIX,
        MATRIX.tolist(),
        np.ma.array(np.nan_to_num(MATRIX).astype(int), mask=np.isnan(MATRIX)),
        sparse.csr_array(STORED, shape=(3, 3)),
        sparse.coo_matrix(STORED, shape=(3, 3)),
        pd.DataFrame(MATRIX),
        pl.DataFrame(MATRIX),
    ],
)
def test_matrices_agree_and_keep_zeros(matrix):
    data = Data.from_matrix(matrix)
    expected = {"row": [0, 0, 2], "col": [0, 2, 0], "value": [0.0, 2.0, 3.0]}
    assert data.to_frame().to_dict("list") == expected
    assert (data.shape, data.n_missing, list(records_of(data).rows.ids)) == ((3, 3), 6, [0, 2])
    assert records_of(data).rows.positional


def test_a_labelled_matrix_aligns_tables_by_id_and_arrays_by_position():
    wide = pd.DataFrame([[1, 2], [3, 4]], index=["b", "a"], columns=["y", "x"])
    table = pd.DataFrame({"size": [1.0, 2.0]}, index=["a", "b"])
    data = Data.from_matrix(wide, row_features=table, col_features=np.array([[5.0], [6.0]]))
    assert_array_equal(records_of(data).rows.features[records_of(data).at.rows, 0], [2, 2, 1, 1])
    assert_array_equal(records_of(data).cols.features[records_of(data).at.cols, 0], [5, 6, 5, 6])


@pytest.mark.parametrize("ids", [["b", "c", "a"], [1, 2, 0], pd.to_datetime([9, 7, 8], unit="D")])
def test_a_pivoted_matrix_finds_its_features_by_the_name_of_its_index(ids):
    table = pd.DataFrame({"user": ids, "size": [0.5, 1.5, 2.5]})
    wide = table.assign(item="x").pivot(index="user", columns="item", values="size")
    data = Data.from_matrix(wide, row_features=table)
    assert data.row_feature_names == ["size"]
    assert_array_equal(
        records_of(data).rows.features[records_of(data).at.rows, 0], records_of(data).values
    )
    unnamed = wide.set_axis(pd.Index(wide.index.to_numpy()))
    with pytest.raises(ValueError, match="'user' seems to hold the ids"):
        Data.from_matrix(unnamed, row_features=table)


def test_bad_matrices():
    with pytest.raises(ValueError, match=r"col_features has 2 lines.*3 columns.*transposed"):
        Data.from_matrix(MATRIX, col_features=np.ones((2, 3)))
    with pytest.raises(ValueError, match=r"infinite.*row=0, col=1"):
        Data.from_matrix([[1, np.inf]])
    with pytest.raises(ValueError, match="two dimensions"):
        Data.from_matrix(np.ones(3))
    with pytest.raises(TypeError, match="matrix of numbers"):
        Data.from_matrix([["a"]])


def test_a_large_sparse_problem_is_never_made_dense():
    rng = np.random.default_rng(0)
    matrix = sparse.random_array((20_000, 20_000), density=1e-4, rng=rng)
    features = sparse.random_array((20_000, 50_000), density=1e-4, rng=rng)
    tracemalloc.start()
    try:
        data = Data.from_matrix(matrix, row_features=features)
        cells = records_of(data).cells({"row": np.arange(20_000), "col": 0}, row_features=features)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (cells.rows.features != features).nnz == 0
    assert peak < 100e6


def test_html_keeps_text_as_text(build, users):
    html = build(row_features=users.rename(columns={"age": "<b>age"}))._repr_html_()
    assert "&lt;b&gt;age" in html
    assert "<b>" not in html


@pytest.mark.parametrize(
    "text", ["<5", "< 0.1", ">100", "\u22645", "<LOD", "ND", "trace", "below LOD", "Not detected"]
)
def test_a_value_beyond_a_limit_points_to_censoring(build, ratings, text):
    with pytest.raises(ValueError, match=f"{text!r}.*censored=") as caught:
        build(ratings.assign(stars=["1", "oops", text, "4", "5", "0"]))
    assert "NaN" not in str(caught.value)


@pytest.mark.parametrize("kind", ["float64", "float32", "int64"])
def test_arrow_types_are_their_plain_twins(build, ratings, users, data, kind):
    pa = pytest.importorskip("pyarrow")

    def viewed(column):
        return pd.arrays.ArrowExtensionArray(pa.array(list(column), pa.string_view()))

    table = ratings.astype({"film": f"{kind}[pyarrow]"}).assign(user=viewed(ratings["user"]))
    features = users.assign(user=viewed(users["user"]), city=viewed(users["city"]))
    found = records_of(build(table, row_features=features))
    assert found.fingerprint() == records_of(data).fingerprint()
    assert list(found.cells(table).cols.position) == [0, 1, 2]
    assert found.cells(table).take(np.array([1])).describe(0).startswith("user='ann'")


@pytest.mark.parametrize("first", [0, 2**100])
def test_polars_integers_of_128_bits(first):
    ids = pl.Series([first + 1, first, None], dtype=pl.Int128)
    table = pl.DataFrame({"row": ids, "col": 0, "value": pl.Series([1, 2, None], dtype=pl.Int128)})
    found = Data(table).to_frame()
    assert (list(found["row"]), list(found["value"])) == ([first + 1, first], [1, 2])
