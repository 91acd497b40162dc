import datetime
import json
import pickle
import uuid

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from imc_prob._data import Data, as_data, records_of
from imc_prob._storage.records import records_from_arrays, records_to_arrays

MOMENTS = pd.to_datetime(["2020-10-25 00:30", "2020-10-25 01:30"], utc=True)


def round_trip(data):
    meta, arrays = records_to_arrays(records_of(data))
    assert all(array.dtype.kind in "iuf" for array in arrays.values())
    return as_data(records_from_arrays(json.loads(json.dumps(meta, allow_nan=False)), arrays))


@pytest.mark.parametrize(
    "ids",
    [
        np.int16([3, 1]),
        np.uint64([2**64 - 1, 1]),
        pd.array([3, 1], dtype="Int64"),
        np.float32([0.1, 7]),
        [True, False],
        ["a/b", "é"],
        pd.array(["a", "b"], dtype="string"),
        [1, "a", 2.5],
        [datetime.date(2020, 1, 2), datetime.date(1020, 1, 2)],
        [uuid.UUID(int=1), uuid.UUID(int=2)],
        MOMENTS.tz_localize(None).as_unit("s"),
        MOMENTS.tz_convert("Europe/Oslo"),
        MOMENTS.tz_convert(datetime.timezone(datetime.timedelta(hours=-3.5))),
        pd.to_timedelta([1, 2], unit="h"),
        pd.period_range("2020", periods=2, freq="Q"),
        pd.Categorical(["b", "a"], categories=["b", "a"], ordered=True),
        pd.Categorical(MOMENTS),
    ],
)
def test_ids_come_back_as_they_were(with_ids, ids):
    data = with_ids(ids)
    loaded = round_trip(data)
    pd.testing.assert_series_equal(loaded.to_frame()["row"], pd.Series(ids, name="row"))
    assert records_of(loaded).fingerprint() == records_of(data).fingerprint()


@pytest.mark.parametrize("copy", [round_trip, lambda data: pickle.loads(pickle.dumps(data))])
def test_a_copy_behaves_alike(build, ratings, users, copy):
    ratings.loc[0, "stars"] = np.nan
    wide = sparse.random_array((11, 300), density=0.1, rng=0)
    data = build(ratings.assign(base=2), row_features=users, col_features=wide, offset="base")
    loaded = copy(data)
    assert (repr(loaded), records_of(loaded).fingerprint()) == (
        repr(data),
        records_of(data).fingerprint(),
    )
    assert (
        records_of(loaded).subset([0, 1]).fingerprint()
        == records_of(data).subset([0, 1]).fingerprint()
    )
    assert records_of(loaded).rows.lookup(["eve"]).features.tolist() == [[50, 0, 1]]
    assert (records_of(loaded).rows.positional, records_of(loaded).cols.positional) == (False, True)


def test_only_what_the_model_reads_is_stored():
    people = pd.Categorical([f"p{k}" for k in range(8)])[:7]
    table = pd.DataFrame({"row": people, "col": 0, "value": range(7), "day": [*"mmttwws"]})
    table["note"] = [f"secret {k}" for k in range(7)]
    features = {"row": people, "age": range(7), "mail": [f"{k}@secret" for k in range(7)]}
    with pytest.warns(UserWarning, match="left out"):
        data = Data(table, row_features=features, cell_features=["day", "note"])
    data = as_data(records_of(data).subset(np.arange(6)))
    text = json.dumps(records_to_arrays(records_of(data))[0])
    assert not [word for word in ("secret", "p7", '"s"') if word in text]
    loaded = records_of(round_trip(data))
    assert loaded.fingerprint() == records_of(data).fingerprint()
    assert loaded.subset([0, 2, 4]).cell_feature_names == ["day=m", "day=t", "day=w"]
    assert loaded.rows.lookup(["q"], {"row": ["q"], "age": [3]}).features.tolist() == [[3]]


def test_what_is_missing_and_what_is_real_is_stored(build, users):
    loaded = records_of(round_trip(build(row_features=users, missing=-9, real={"stars": 999})))
    new = {"user": ["bo", "cy"], "film": 7, "stars": [-9, 999]}
    np.testing.assert_array_equal(loaded.cells(new, with_values=True).values, [np.nan, 999])
    assert loaded.rows.lines.marks == loaded.marks
