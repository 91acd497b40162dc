import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from imc_prob._data import Data, records_of
from imc_prob._tables.feature_tables import Feature, Lines, read_lines_like

pytestmark = pytest.mark.filterwarnings("error")


def rows_with(features, **marks):
    features = pd.DataFrame(features) if isinstance(features, dict) else features
    return records_of(
        Data.from_matrix(np.ones((features.shape[0], 2)), row_features=features, **marks)
    ).rows


def test_every_type_encodes_with_a_readable_name():
    rows = rows_with(
        {
            "size": [0.5, 1e6],
            "count": pd.array([3, 3], dtype="Int64"),
            "flag": [True, False],
            "kind": ["b", "a"],
            "code": pd.Categorical([2, 1], categories=[3, 2, 1]),
            "day": pd.to_datetime(["1970-01-02", "1971-01-01"]),
            "month": pd.period_range("1970-01", periods=2, freq="M"),
            "wait": pd.to_timedelta([12, 48], unit="h"),
        }
    )
    assert dict(zip(rows.feature_names, rows.features.T.tolist(), strict=True)) == {
        "size": [0.5, 1e6],
        "count": [3, 3],
        "flag": [1, 0],
        "kind=a": [0, 1],
        "kind=b": [1, 0],
        "code=1": [0, 1],
        "code=2": [1, 0],
        "day": [1, 365],
        "month": [0, 31],
        "wait": [0.5, 2],
    }
    assert list(rows.is_numeric) == ["=" not in name for name in rows.feature_names]


def test_gaps_are_filled_from_observed_lines_without_a_warning(build, users):
    users.loc[0, ["age", "city"]] = None
    rows = records_of(build(row_features=users)).rows
    assert rows.feature_names == [
        "age",
        "age (missing)",
        "city=Bern",
        "city=Oslo",
        "city (missing)",
    ]
    assert_array_equal(rows.features[:2], [[40, 1, 0, 0, 1], [30, 0, 1, 0, 0]])
    assert list(rows.is_numeric) == [True, True, False, False, True]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["1,5", "2"], "'1,5' for id 0.*decimal=','"),
        (["12 kg", "3 kg"], "'12 kg'"),
        ([f"{k}kg" for k in range(9)], "'0kg'"),
        (["$1,200.50", "$3"], "1,200.50"),
        (["1.5", "2", "oops"], "'oops' for id 2"),
        (["01/02/2020", "03/04/2020"], "day and month"),
        (["2020-01-01", "2020-01-02", "soon"], "dates, but has 'soon'"),
        ([1.0, np.inf], "infinite.*id 1"),
    ],
)
def test_unclear_numbers_and_dates_name_the_column(texts, message):
    with pytest.raises(ValueError, match=f"'weight' of row_features.*{message}"):
        rows_with({"weight": texts})


@pytest.mark.parametrize("labels", [["3G", "4G"], ["18-24", "25-34"], ["01", "02"], ["EU", "NA"]])
def test_labels_stay_labels(labels):
    assert rows_with({"x": labels}).feature_names == [f"x={label}" for label in labels]


def test_text_unique_to_each_line_is_left_out():
    names = [f"film {k}" for k in range(2000)]
    with pytest.warns(UserWarning, match="'title'.*left out"):
        rows = rows_with({"row": range(2000), "title": names, "year": range(2000)})
    assert rows.feature_names == ["year"]
    assert rows.lookup([2000], pd.DataFrame({"year": [5]}, index=[2000])).features == [[5]]
    assert rows_with({"row": range(2000), "title": pd.Categorical(names)}).features.nnz == 2000


def test_labels_that_differ_by_letter_case_are_never_merged():
    labels = ["aa", "Aa", "Aa ", "b"]
    with pytest.raises(ValueError, match=r"'gene'.*letter case"):
        rows_with({"gene": labels})
    assert_array_equal(rows_with({"gene": labels}, real="gene").features.sum(0), [2, 1, 1])
    assert_array_equal(rows_with({"gene": pd.Categorical(labels)}).features.sum(0), [2, 1, 1])


def test_names_are_unique():
    assert len(set(rows_with({"a": ["b", "c"], "a=b": [1, 2]}).feature_names)) == 3
    with pytest.raises(ValueError, match="more than one column named 'a'"):
        rows_with(pd.DataFrame([[1, 2]], columns=["a", "a"]))


@pytest.mark.parametrize("width", [256, 257])
def test_only_wide_features_stay_sparse(width):
    given = sparse.random_array((9, width), density=0.1, rng=0)
    rows, wide = rows_with(given), width > 256
    assert isinstance(rows.features, sparse.csr_array if wide else np.ndarray)
    assert_array_equal(sparse.csr_array(rows.features).toarray(), given.toarray())
    assert list(rows.is_numeric) == [not wide] * width
    table = rows_with({"x": np.arange(600), "k": [f"k{i % (width - 1):03}" for i in range(600)]})
    assert sparse.issparse(table.features) == wide
    expected = np.c_[np.arange(600), np.eye(width - 1)[np.arange(600) % (width - 1)]]
    assert_array_equal(sparse.csr_array(table.features).toarray(), expected)


def test_gaps_in_wide_sparse_features():
    given = sparse.csr_array(([np.nan, 2.0], ([0, 1], [5, 5])), shape=(2, 300))
    rows = rows_with(given)
    assert rows.feature_names[300:] == ["x5 (missing)"]
    assert_array_equal(rows.features[:, [5, 300]].toarray(), [[0, 1], [2, 0]])


def test_a_table_of_ids_alone_gives_no_features(build, users):
    data = build(row_features=users[["user"]])
    assert (records_of(data).rows.features, data.row_feature_names, data.shape) == (
        None,
        [],
        (6, 3),
    )


@pytest.mark.parametrize("fill", [0, np.nan])
def test_a_wide_frame_of_sparse_columns_stays_sparse_and_keeps_its_names(fill):
    given = sparse.random_array((4, 300), density=0.1, rng=0).toarray()
    frame = pd.DataFrame(np.where(given == 0, fill, given)).add_prefix("tag")
    frame = frame.astype(pd.SparseDtype(float, fill)).assign(row=list("cabz"))
    data = Data({"row": list("abc"), "col": 0, "value": 1}, row_features=frame[:3])
    assert data.row_feature_names[:2] == ["tag0", "tag1"]
    assert_array_equal(records_of(data).rows.features.toarray(), given[[1, 2, 0]])
    found = records_of(data).rows.lookup(["z", "a"], frame[frame.columns[::-1]])
    assert_array_equal(found.features.toarray()[found.index], given[[3, 1]])


def test_a_huge_frame_of_sparse_and_dense_columns_is_refused():
    frame = pd.DataFrame.sparse.from_spmatrix(sparse.csc_array((200_000, 501), dtype=int))
    frame["age"] = 1.0
    with pytest.raises(TypeError, match=r"'age'.*SparseDtype"):
        rows_with(frame)


@pytest.mark.parametrize("labels", [["3.12.11", "3.13.10"], ["1-14-10", "10-20-10"], ["+", "-"]])
def test_versions_and_signs_are_labels(labels):
    assert rows_with({"x": labels}).feature_names == [f"x={label}" for label in labels]


@pytest.mark.parametrize(
    "texts", [["25.01.70", "02.02.70"], ["10115", "80331"], ["10115", "n/a", "80331"], ["7", "12"]]
)
def test_digits_as_text_may_be_codes(texts):
    with pytest.raises(ValueError, match=r"'x'.*digits as text.*category"):
        rows_with({"x": texts})
    assert rows_with({"x": pd.Categorical(texts)}).feature_names[0].startswith("x=")


@pytest.mark.parametrize("mark", ["-", "?", " ? ", "N/A"])
def test_a_mark_among_labels_is_a_gap(mark):
    rows = rows_with({"x": ["a", mark, "none"]})
    assert rows.feature_names == ["x=a", "x=none", "x (missing)"]
    assert rows.lookup([3], {"row": [3], "x": [mark]}).features.tolist() == [[0, 0, 1]]


@pytest.mark.parametrize("texts", [["10kg", "20kg"], ["500g", "2kg"], ["1.5m", "20cm"]])
def test_a_unit_needs_no_space(texts):
    with pytest.raises(ValueError, match=f"'weight'.*{texts[0]}.*no units"):
        rows_with({"weight": texts})


@pytest.mark.parametrize("separator", ["|", ";", ", "])
def test_several_tags_in_a_field_point_to_tags(separator):
    with pytest.raises(ValueError, match=rf"Tags\('genres', sep='[{separator}]'\)"):
        rows_with({"genres": ["B", f"A{separator}B", "A"]})
    assert len(rows_with({"town": ["Paris, FR", "Lyon, FR"]}).feature_names) == 2


def test_labels_that_are_nearly_one_are_refused(with_ids):
    with pytest.raises(ValueError, match=r"'clay', 'clay.', which differ only"):
        rows_with({"soil": ["clay", "clay."]})
    with pytest.raises(ValueError, match="differ only by"):
        with_ids(["ab", "\uff41\uff42"])


def test_what_a_saved_fit_took_for_a_label_or_a_date_stays_one():
    features = (Feature("x", "text", ("-", "a")), Feature("day", "date"))
    fitted = Lines(pd.Index([0]), features, np.zeros((1, 2)))
    new = {"x": ["-"], "day": ["1.13.21"]}
    found = read_lines_like(new, "row", "row_features", fitted, np.ones(2, dtype=bool))
    assert found.features[0].labels == ("-",)
    assert_array_equal(found.values, [[0, (pd.Timestamp("2021-01-13") - pd.Timestamp(0)).days]])
