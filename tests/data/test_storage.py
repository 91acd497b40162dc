import datetime
import json
import pickle
import uuid

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from imc_prob._data import as_data, records_of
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
        pd.Categorical(["b", "a"], categories=["c", "b", "a"], ordered=True),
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
