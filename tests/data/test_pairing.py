"""A matrix and its feature table are paired rightly, or not at all."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from imc_prob._data import Data, records_of

pytestmark = pytest.mark.filterwarnings("error")
N = 10
SIZE = np.arange(N) + 0.5  # each value of the matrix is its own line's feature
SHUFFLE = np.array([3, 0, 9, 1, 7, 2, 8, 5, 4, 6])
NAMES = [f"Carex sp{k}" for k in range(N)]
RESPELT = {
    "same": NAMES,
    "case": [name.upper() for name in NAMES],
    "dots": [name.replace(" ", ".") for name in NAMES],
    "suffix": [name + "_cover" for name in NAMES],
    "unrelated": [f"V{k}" for k in range(N)],
}


def matrix(labels, library=pd):
    return library.DataFrame({label: [size] for label, size in zip(labels, SIZE, strict=True)})


def traits(name, ids, order=SHUFFLE, library=pd):
    return library.DataFrame({name: np.array(ids)[order], "size": SIZE[order]})


def assert_paired(data, side="col"):
    records = records_of(data)
    own, at = (records.cols, records.at.cols) if side == "col" else (records.rows, records.at.rows)
    assert own.feature_names == ["size"]
    assert_array_equal(own.features[at, 0], records.values)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("table_library", [pd, pl])
@pytest.mark.parametrize("spelling", RESPELT)
def test_ids_under_another_name_are_never_passed_over(library, table_library, spelling):
    table = traits("species", NAMES, library=table_library)
    with pytest.raises(ValueError, match=r"column 'species' (seems to hold the|looks like) ids"):
        Data.from_matrix(matrix(RESPELT[spelling], library), col_features=table)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("as_index", [False, True])
@pytest.mark.parametrize(
    ("spelling", "cause"),
    [("same", None), ("case", None), ("dots", "punctuation"), ("suffix", "a prefix or a suffix")],
)
def test_named_ids_are_matched_or_the_cause_is_told(library, as_index, spelling, cause):
    table, wide = traits("col", NAMES), matrix(RESPELT[spelling], library)
    table = table.set_index("col").rename_axis(None) if as_index else table
    if cause is None:
        assert_paired(Data.from_matrix(wide, col_features=table))
    else:
        with pytest.raises(ValueError, match=f"from its 'Carex sp0' by {cause}"):
            Data.from_matrix(wide, col_features=table)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("spelling", ["same", "case", "dots"])
def test_ids_that_agree_line_by_line_still_need_their_name(library, spelling):
    table = traits("species", NAMES, np.arange(N))
    with pytest.raises(ValueError, match="'species' seems to hold the ids"):
        Data.from_matrix(matrix(RESPELT[spelling], library), col_features=table)


@pytest.mark.parametrize("index", [None, pd.RangeIndex(1, N + 1), list(range(1, N + 1))])
def test_sites_numbered_from_one(index):
    wide, table = pd.DataFrame(SIZE, index=index), traits("site", range(1, N + 1))
    with pytest.raises(ValueError, match="'site'"):
        Data.from_matrix(wide, row_features=table)
    if index is not None:
        assert_paired(Data.from_matrix(wide, row_features=table.set_index("site")), "row")


def test_pairing_by_position_is_only_without_ids():
    bare = pd.DataFrame({"size": SIZE})
    assert_paired(Data.from_matrix(SIZE[None], col_features=bare))
    assert_paired(Data.from_matrix(pl.DataFrame(SIZE[None]), col_features=bare))
    for wide, table in [
        (matrix(NAMES), bare),
        (matrix(NAMES, pl), bare),
        (matrix(NAMES).set_axis(pd.RangeIndex(1, N + 1), axis=1), bare),
        (SIZE[None], bare.set_axis(NAMES)),
    ]:
        with pytest.raises(ValueError, match=r"has no ids to match|matrix has no labels"):
            Data.from_matrix(wide, col_features=table)
        assert Data.from_matrix(wide, col_features=table.to_numpy()).col_feature_names == ["x0"]


def test_line_numbers_are_not_matched_with_ids_that_count_from_one():
    with pytest.raises(ValueError, match="has no ids to match with 1, 2"):
        Data({"row": [1, 2], "col": 0, "value": 1}, row_features={"size": SIZE})


def test_a_shuffled_matrix_needs_ids_in_its_table():
    wide, table = pd.DataFrame(SIZE).iloc[SHUFFLE], pd.DataFrame({"size": SIZE})
    with pytest.raises(ValueError, match="has no ids to match"):
        Data.from_matrix(wide, row_features=table)
    assert_paired(Data.from_matrix(wide, row_features=table.rename_axis("row")), "row")


@pytest.mark.parametrize("coordinate", ["site", "label"])
def test_xarray_coordinates_are_ids(coordinate):
    labels = {coordinate: ("site", NAMES)}
    wide = xr.DataArray(SIZE[:, None], labels, ("site", "kind")).isel(site=SHUFFLE)
    features = xr.Dataset({"size": ("site", SIZE)}, labels)
    for table in (traits("row", NAMES, np.arange(N)), features, features["size"]):
        assert_paired(Data.from_matrix(wide, row_features=table), "row")
    with pytest.raises(ValueError, match="has no ids to match"):
        Data.from_matrix(wide, row_features={"size": SIZE})


def test_a_polars_matrix_keeps_its_positions():
    data = Data.from_matrix(matrix(NAMES, pl), col_features=traits("col", range(N)))
    assert_paired(data)
    assert list(data.to_frame()["col"]) == list(range(N))


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("name", ["row", "site"])
@pytest.mark.parametrize("ids", [NAMES, range(1, N + 1)])
def test_row_ids_in_the_first_column(library, name, ids):
    wide = library.DataFrame({name: list(ids), "a": SIZE})
    assert_paired(Data.from_matrix(wide, row_features=traits(name, ids, library=library)), "row")


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("name", ["site", "siteID"])
@pytest.mark.parametrize(
    "listed", [range(1, N + 1), range(2, N + 2), [f"{k:03}" for k in range(1, N + 1)]]
)
def test_line_numbers_are_never_taken_for_ids(saved, name, listed):
    text = traits(name, listed).to_csv(index=saved)
    table = pd.read_csv(io.StringIO(text), dtype={name: type(listed[0])})
    with pytest.raises(ValueError, match=f"{name!r} seems to hold the ids"):
        Data({"row": range(1, N), "col": 0, "value": 1.0}, row_features=table)


def test_line_numbers_beside_unrelated_ids_are_refused():
    with pytest.raises(ValueError, match="'site_id' seems to hold the ids"):
        Data({"row": [1, 2], "col": 0, "value": 1}, row_features=traits("site_id", range(50, 60)))


def test_nor_are_they_at_prediction():
    table = pd.DataFrame({"row": range(N), "size": SIZE})
    data = Data({"row": [7, 8, 9], "col": 0, "value": 1.0}, row_features=table)
    new = {"row_id": [1, 0], "size": [8.0, 9.0]}
    with pytest.raises(ValueError, match="'row_id' seems to hold the ids"):
        records_of(data).rows.lookup([0, 1], new)


def test_a_reordered_index_beside_a_bare_matrix_is_refused():
    features = pd.DataFrame({"size": SIZE}).sort_values("size", ascending=False)
    matrix = features.to_numpy() * np.ones(3)
    with pytest.raises(ValueError, match=r"out of order.*reset_index"):
        Data.from_matrix(matrix, row_features=features)
    Data.from_matrix(matrix, row_features=features.reset_index(drop=True))
    Data.from_matrix(matrix[::-1], row_features=features.sort_index())
    Data.from_matrix(pd.DataFrame(matrix, index=features.index), row_features=features)
