import hashlib
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from imc_prob._data import Data, records_of

pytestmark = pytest.mark.filterwarnings("error")


def test_warm_listed_and_new_ids_in_one_call(data):
    table = pd.DataFrame({"film": [7, 99, "10", 7], "user": ["gus", "bo", "eve", "bo "]})
    table.index = [5, 3, 3, 1]
    new = pd.DataFrame({"city": ["bern"], "extra": [0], "age": [33], "user": ["gus"]})
    cells = records_of(data).cells(table, row_features=new)
    rows, cols = cells.rows, cells.cols
    assert list(rows.position[rows.index]) == [-1, 1, -1, 1]
    assert list(cols.position[cols.index]) == [0, -1, 2, 0]
    assert_array_equal(rows.features[rows.index], [[33, 1, 0], [30, 1, 0], [50, 0, 1], [30, 1, 0]])
    assert (len(rows.ids), cols.features, cells.values) == (3, None, None)
    assert list(cells.at.offset) == [0, 0, 0, 0]
    assert cells.describe(1) == "user='bo', film=99"
    pd.testing.assert_frame_equal(cells.frame, table[["user", "film"]])


def test_one_cell_and_none(data, users):
    assert list(records_of(data).cells({"user": "cy", "film": 7}).rows.position) == [2]
    for features in (None, users, users[:0]):
        cells = records_of(data).cells({"user": [], "film": []}, row_features=features)
        assert (len(cells), cells.rows.features.shape, cells.rows.unseen.shape) == (
            (0, (0, 3), (0, 0))
        )


def test_unknown_and_missing_ids_are_errors(data):
    with pytest.raises(ValueError, match=r"'zed'.*row_features="):
        records_of(data).rows.lookup(["ann", "zed"])
    with pytest.raises(ValueError, match="no id on line 1"):
        records_of(data).cols.lookup([7, None])
    with pytest.raises(ValueError, match="no column 'city'"):
        records_of(data).rows.lookup(["zed"], {"user": ["zed"], "age": [1]})
    with pytest.raises(ValueError, match="fit had no col_features"):
        records_of(data).cols.lookup([7], np.ones((1, 1)))


@pytest.mark.parametrize("features", [None, np.eye(3)])
@pytest.mark.parametrize("position", [-1, 3, 0.5, "a"])
def test_positions_outside_the_matrix(features, position):
    rows = records_of(Data.from_matrix(np.ones((3, 2)), row_features=features)).rows
    with pytest.raises(ValueError, match=rf"outside the matrix \(0 to 2\): '?{position}"):
        rows.lookup([position])


def test_unseen_categories_are_marked_and_gaps_filled(data):
    new = {"user": ["gus", "hal", "ida"], "age": [1, 2, None], "city": ["LIMA", "Rome", None]}
    rows = records_of(data).cells({"user": ["ann", "flo", *new["user"]], "film": 7}, new).rows
    assert_array_equal(rows.unseen.toarray()[rows.index], [[0, 0], [1, 0], [1, 0], [0, 1], [0, 0]])
    assert_array_equal(rows.features[rows.index[1:4]], np.c_[[60, 1, 2], np.zeros((3, 2))])
    assert list(rows.gaps) == [rows.index[4]]
    assert np.allclose(rows.features[rows.index[4]], records_of(data).rows.features.mean(axis=0))
    assert list(records_of(data).rows.lookup(["flo"]).unseen_keys) == [rows.unseen_keys[0]]


def test_keys_depend_on_the_id_alone(data):
    expected = int.from_bytes(hashlib.blake2b(b"99", digest_size=8).digest(), "little")
    for ids in ([99], ["99", 7], [99.0, 5]):
        found = records_of(data).cols.lookup(ids)
        assert found.keys[found.index[0]] == expected


def test_new_lines_override_only_ids_without_observations(data, users):
    users.loc[4, "age"] = 51
    assert list(records_of(data).rows.lookup(["ann", "eve"], users).features[:, 0]) == [20, 51]
    users.loc[1, "city"] = "Oslo"
    with pytest.raises(ValueError, match=r"'city=Bern' of id 'bo'.*new id"):
        records_of(data).rows.lookup(["ann"], users)


@pytest.mark.parametrize("width", [3, 300])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_new_arrays_are_indexed_by_position(width, form):
    features = np.random.default_rng(0).normal(size=(5, width))
    rows = records_of(
        Data.from_matrix(np.ones((3, 2)), row_features=sparse.csr_array(features[:3]))
    ).rows
    found = rows.lookup([4, 0], form(features))
    assert_array_equal(sparse.csr_array(found.features).toarray()[found.index], features[[4, 0]])
    assert sparse.issparse(found.features) == sparse.issparse(rows.features)
    with pytest.raises(ValueError, match="stack new lines"):
        rows.lookup([3], form(features[3:]))
    with pytest.raises(ValueError, match=f"2 columns, but the fit had {width}"):
        rows.lookup([3], form(features[:, :2]))


def test_offsets_and_values(build, ratings):
    data = build(ratings.assign(base=1.0), offset="base")
    with pytest.raises(ValueError, match="no column 'base'"):
        records_of(data).cells(ratings)
    table = {"user": ["bo", "cy"], "film": 7, "base": [2, 3]}
    with pytest.raises(ValueError, match="no column 'stars'"):
        records_of(data).cells(table, with_values=True)
    cells = records_of(data).cells(table | {"stars": [None, True]}, with_values=True)
    assert_array_equal([cells.at.offset, cells.values], [[2, 3], [np.nan, 1]])


def test_another_data_set_brings_its_features(data):
    features = {"row": ["gus"], "city": ["Oslo"], "age": [33]}
    other = Data({"row": ["gus"], "col": [9], "value": [4]}, row_features=features)
    cells = records_of(data).cells(other, with_values=True)
    assert_array_equal(cells.rows.features, [[33, 0, 1]])
    assert (list(cells.values), list(cells.frame)) == ([4], ["user", "film"])


def rows_of(values):
    return records_of(Data.from_matrix(np.ones((len(values), 1)), row_features={"x": values})).rows


@pytest.mark.parametrize(
    ("first", "changed"),
    [(20210401, 20210416), (20210401, 20210400), (1.7e12, 1.7e12 + 1), (0.3, 0.3 + 1e-9)],
)
def test_any_change_to_a_known_id_is_refused(first, changed):
    rows = rows_of([first, 2 * first, 3 * first])
    with pytest.raises(ValueError, match="changes feature 'x' of id 0"):
        rows.lookup([0], {"x": [changed]})


def test_a_trip_through_text_or_float32_is_no_change():
    values = np.random.default_rng(0).normal(size=200)
    table = pd.DataFrame({"x": values})
    for again in (table.astype(np.float32), pd.read_csv(io.StringIO(table.to_csv(index=False)))):
        assert rows_of(values).lookup([0], again).features == [[values[0]]]


@pytest.mark.parametrize("far", [700.0, -700.0])
def test_features_far_outside_the_training_range_are_refused(far):
    rows, new = rows_of([-1.0, 0.5, 1.0]), {"row": [3, 4], "x": [2.5, far]}
    with pytest.raises(ValueError, match=f"'x' = {far:g} for id 4.*-1 to 1"):
        rows.lookup([0, 3, 4, 4], new)
    rows.lookup([0, 3], new)


def test_far_values_among_wide_sparse_features():
    features = sparse.eye_array(5, 300, format="lil")
    rows = records_of(Data.from_matrix(np.ones((3, 1)), row_features=features[:3])).rows
    features[3, 0], features[4, 1] = 2, 70
    rows.lookup([3], features)
    with pytest.raises(ValueError, match="'x1' = 70 for id 4"):
        rows.lookup([3, 4], features)


@pytest.mark.parametrize("constant", [0, 2020])
def test_other_values_of_a_constant_are_unseen_categories(constant):
    new = {"row": [2, 3, 4, 5], "x": np.add(constant, [1, 0, 2.5, 1])}
    found = rows_of([constant] * 2).lookup(new["row"], new)
    assert found.unseen.toarray().tolist() == [[1, 0], [0, 0], [0, 1], [1, 0]]


def test_another_data_set_may_lack_a_column_that_the_fit_left_out():
    users = pd.DataFrame({"row": range(5), "title": [*"abcde"], "age": [20, 30, 40, 50, 60]})
    with pytest.warns(UserWarning, match="is left out"):
        fitted = Data(pd.DataFrame({"row": range(5), "col": 0, "value": 1}), row_features=users)
    new = Data({"row": [5], "col": [0], "value": [1]}, row_features={"row": [5], "age": [70]})
    assert records_of(fitted).cells(new).rows.features.tolist() == [[70]]
