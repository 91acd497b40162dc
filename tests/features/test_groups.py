import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import imc_prob as ip
from imc_prob._data import records_of
from imc_prob._storage.records import records_from_arrays, records_to_arrays
from imc_prob.features import Kernel, Pattern, Smooth, Tags

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"row": range(44), "lat": RNG.normal(size=44), "lon": RNG.normal(size=44)})
TABLE["genres"] = ["|".join(RNG.choice(list("abcde"), RNG.integers(4))) for _ in range(44)]
PLAIN = TABLE.assign(genres=["a", "b"] * 22)
K = np.exp(-abs(TABLE["lat"].to_numpy()[:, None] - TABLE["lat"].to_numpy()))
SEEN = pd.DataFrame({"row": RNG.integers(40, size=400), "col": RNG.integers(25, size=400)})
SEEN["value"] = RNG.normal(size=400)
GROUPS = [Kernel(K), Smooth("lat", "lon"), Tags("genres"), Pattern()]


def dense(values):
    return values.toarray() if sparse.issparse(values) else values


def rows_of(*features, seen=SEEN):
    return records_of(ip.Data(seen, row_features=list(features))).rows


@pytest.fixture(scope="module")
def data():
    return ip.Data(SEEN, row_features=[TABLE, *GROUPS], col_features=Pattern())


def test_every_basis_keeps_the_contract(data):
    rows = records_of(data).rows
    names = ["kernel", "kernel neighbours", "smooth(lat, lon)", "tags(genres)", "pattern"]
    keys = ["kernel", "kernel_neighbours", "smooth_lat_lon", "tags_genres", "pattern"]
    assert [b.name for b in rows.bases] == names and [b.key for b in rows.bases] == keys
    assert data.row_feature_names == ["lat", "lon"]
    found = rows.lookup([41, 3, 40, 7])
    for basis, lines in zip(rows.bases, found.bases, strict=True):
        assert basis.name in repr(data)
        assert (
            sparse.issparse(basis.values)
            == sparse.issparse(lines.values)
            == (basis.key == "tags_genres")
        )
        values = dense(basis.values)
        gram = values.T @ values
        assert np.trace(gram) == pytest.approx(40)
        assert (np.diff(np.diag(gram)) < 1e-9).all()
        if basis.key != "tags_genres":
            assert_allclose(gram, np.diag(np.diag(gram)), atol=1e-7)
        if basis.key in ("smooth_lat_lon", "pattern"):
            assert_allclose(values.mean(axis=0), 0, atol=1e-9)
        assert_array_equal(dense(lines.values)[:2], values[[3, 7]])
        assert_array_equal(lines.leftover[:2], 0)
    assert_array_equal(found.bases[4].values[2:], 0)
    assert_array_equal(found.bases[4].leftover[2:], 1)


def test_a_subset_learns_as_if_it_were_all_the_data(data):
    keep = ((SEEN["row"] % 5 > 0) & (SEEN["col"] > 2) & (SEEN.index % 3 > 0)).to_numpy()
    subset = records_of(data).subset(keep)
    fresh = ip.Data(SEEN[keep], row_features=[TABLE, *GROUPS], col_features=Pattern())
    assert subset.fingerprint() == records_of(fresh).fingerprint()


def test_the_order_of_lines_changes_no_basis(data):
    table, seen = (each.sample(frac=1, random_state=0) for each in (TABLE, SEEN))
    shuffled = rows_of(table, *GROUPS, seen=seen)
    for one, other in zip(records_of(data).rows.bases, shuffled.bases, strict=True):
        assert_array_equal(dense(one.values), dense(other.values))


def test_stored_groups_give_the_same_lines_and_can_learn_again(data):
    records = records_of(data)
    meta, arrays = records_to_arrays(records)
    for back in (
        records_from_arrays(json.loads(json.dumps(meta)), arrays),
        pickle.loads(pickle.dumps(records)),
    ):
        assert back.fingerprint() == records.fingerprint()
        assert (
            back.subset(np.arange(50)).fingerprint() == records.subset(np.arange(50)).fingerprint()
        )
        found = (each.rows.lookup(range(44), TABLE[42:]).bases for each in (back, records))
        for one, other in zip(*found, strict=True):
            assert_array_equal(dense(one.values), dense(other.values))
            assert_array_equal(one.leftover, other.leftover)


def test_new_ids_get_the_lines_that_listed_ones_get(data):
    rows = rows_of(TABLE[:41], Kernel(K[:41, :41]), *GROUPS[1:])
    listed = records_of(data).rows.lookup(range(44))
    for new in ([TABLE[:40:-1], Kernel(K[:, :40])], [TABLE, *GROUPS]):
        found = rows.lookup(range(44), new)
        for one, other in zip(found.bases, listed.bases, strict=True):
            assert_allclose(dense(one.values)[found.index], dense(other.values), atol=1e-9)
            assert_allclose(one.leftover[found.index], other.leftover, atol=1e-9)


def test_a_smooth_is_the_centred_matern_process():
    table = TABLE.drop(columns="genres")
    rows = rows_of(table, Smooth("lat", "lon"))
    points = TABLE[["lat", "lon"]].to_numpy()
    points = points / points[:40].std(axis=0)
    d = np.sqrt(3) * np.linalg.norm(points[:, None] - points, axis=2)
    k = (1 + d) * np.exp(-d)
    centring = np.eye(44) - (np.arange(44) < 40) / 40
    c = centring @ k @ centring.T
    c /= np.diag(c)[:40].mean()
    found = rows.lookup(range(44)).bases[0]
    assert_allclose(found.values @ found.values[:40].T, c[:, :40], atol=0.005)
    assert_allclose((found.values**2).sum(axis=1) + found.leftover, np.diag(c), atol=0.005)
    rescaled = rows_of(table.assign(lat=TABLE["lat"] * 1e6 + 1e8), Smooth("lat", "lon"))
    assert_allclose(rescaled.bases[0].values, rows.bases[0].values, atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_a_smooth_knows_nothing_far_away_and_leaves_a_gap_to_the_donors():
    table = TABLE[["row", "lat"]].copy()
    table.loc[[0, 40], "lat"], table.loc[41, "lat"] = np.nan, 6.5
    rows = rows_of(table, Smooth("lat"))
    found = rows.lookup([0, 40, 41]).bases[0]
    assert_array_equal(found.values[:2], 0)
    assert_array_equal(found.leftover[:2], 0)
    assert rows.lookup([40]).gaps[0].columns.size == 1 + found.values.shape[1]
    assert found.leftover[2] > 1


def test_tags_as_people_type_them():
    seen = pd.DataFrame({"row": range(4), "col": 0, "value": 1.0})
    expected = np.array([[1, 1, 0], [1, 0, 0], [0, 0, 0], [1, 0, 1]]) * np.sqrt(4 / 5)
    lists = [["war", "drama"], ["drama"], [], ["drama", "western"]]
    for table in (
        pd.DataFrame({"g": ["war;drama", "drama", None, "drama;western"]}),
        pd.DataFrame({"G ": [" Drama ; war;", "DRAMA;drama", "n/a", "western;;drama"]}),
        pd.DataFrame({"g": ["2;1", 1.0, np.nan, "1;3"]}),
        pd.DataFrame({"g": pd.Categorical(["war;drama", "drama", "", "drama;western"])}),
        pd.DataFrame({"g": lists}),
        pl.DataFrame({"g": lists}),
    ):
        for data in (
            ip.Data(seen, row_features=[table, Tags("g", sep=";")]),
            ip.Data.from_matrix(np.ones((4, 1)), row_features=[Tags("g", sep=";"), table]),
        ):
            assert data.row_feature_names == []
            assert_allclose(records_of(data).rows.bases[0].values.toarray(), expected)


def test_tags_that_seem_to_be_split_wrongly_are_refused():
    with pytest.raises(ValueError, match=r"several tags in one field.*sep='\|'"):
        rows_of(TABLE, Tags("genres", sep=","))
    printed = TABLE.assign(genres=TABLE["genres"].str.split("|").map(str))
    with pytest.raises(ValueError, match="lists had been saved as text"):
        rows_of(printed, Tags("genres", sep=","))


def test_unseen_tags_add_variance():
    rows = rows_of(TABLE[["row", "genres"]], Tags("genres"))
    new = pd.DataFrame({"row": [50, 51, 52], "genres": ["A", "a|x|y", "x"]})
    found = rows.lookup([50, 51, 52], new).bases[0]
    mark = rows.bases[0].values.max()
    assert_allclose(found.values.sum(axis=1), [mark, mark, 0])
    assert_allclose(found.leftover, np.array([0, 2, 1]) * mark**2)
    with pytest.raises(ValueError, match="does not know: 50"):
        rows.lookup([50])
    with pytest.raises(ValueError, match=r"changes tags\(genres\) of id 1"):
        rows.lookup([1], new.assign(row=[50, 1, 52]))


def test_a_pattern_is_the_principal_components_and_the_log_count():
    cells = (pd.crosstab(SEEN["row"], SEEN["col"]).to_numpy() > 0) * 1.0
    counts = cells.sum(axis=1)
    lines, logs = cells / np.sqrt(counts)[:, None], np.log(counts) - np.log(counts).mean()
    lines -= lines.mean(axis=0)
    gram = lines @ lines.T + np.outer(logs, logs) * np.linalg.norm(lines, 2) ** 2 / (logs @ logs)
    values = rows_of(Pattern()).bases[0].values
    assert_allclose(values @ values.T, gram / np.diag(gram).mean(), atol=1e-9)


def test_a_wide_pattern_keeps_its_leading_components():
    rng = np.random.default_rng(1)
    kinds = np.arange(150) % 3
    cells = rng.random((150, 120)) < np.where(kinds[:, None] == np.arange(120) % 3, 0.5, 0.05)
    data = ip.Data.from_matrix(np.where(cells, 1.0, np.nan), row_features=Pattern())
    values = records_of(data).rows.bases[0].values
    assert values.shape == (150, 31)
    assert (np.argmax(values @ (values.T @ np.eye(3)[kinds]), axis=1) == kinds).all()


def test_groups_with_nothing_to_learn_are_left_out():
    table = pd.DataFrame({"x": [1.0] * 3, "g": ["a|b"] * 3})
    with pytest.warns(UserWarning, match="(?s)smooth.*tags.*pattern.*left out"):
        data = ip.Data.from_matrix(
            np.ones((3, 2)), row_features=[table, Smooth("x"), Tags("g"), Pattern()]
        )
    records = records_from_arrays(*records_to_arrays(records_of(data)))
    assert records.rows.bases == records.rows.lookup([0]).bases == ()


def test_keys_are_distinct_and_plain():
    table = TABLE.rename(columns={"lat": "é (m)", "lon": "è (m)"})
    rows = rows_of(
        table, Smooth("é (m)"), Smooth("è (m)"), Tags("genres"), Kernel(K), Kernel(K * K)
    )
    assert [b.key for b in rows.bases] == [
        "smooth_m",
        "smooth_m_2",
        "tags_genres",
        "kernel",
        "kernel_neighbours",
        "kernel_2",
        "kernel_2_neighbours",
    ]


def test_no_key_is_the_name_of_another_group_s_variable():
    table = TABLE.drop(columns="genres").rename(columns={"lat": "x", "lon": "z"})
    data = ip.Data(SEEN, row_features=[table, Smooth("x"), Smooth("x", "z")])
    names = set(ip.IMC(1).to_pymc(data).named_vars)
    assert {"row_smooth_x_z", "row_smooth_x_z_2_z"} <= names


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (lambda: Smooth("lat"), "reads 'lat' from a table"),
        (lambda: [PLAIN, Smooth("height")], "no column 'height' .named by Smooth"),
        (lambda: [PLAIN, Smooth("genres")], "needs numbers or dates"),
        (lambda: [PLAIN, Smooth("row")], "copy them to another column"),
        (lambda: [TABLE, Smooth(["lat", "lon"])], "one by one"),
        (lambda: [TABLE, Smooth("a", "b", "c")], "one column or two"),
        (lambda: [TABLE, Tags("genres", sep="")], "sep must be"),
        (lambda: [PLAIN, Pattern(), Pattern()], "pattern twice"),
        (lambda: [TABLE, Pattern], r"Call it: Pattern\("),
        (lambda: [TABLE, K], "one table.*Kernel"),
    ],
)
def test_bad_groups_are_refused(features, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ip.Data(SEEN, row_features=features())
