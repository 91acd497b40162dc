import datetime

import numpy as np
import pandas as pd
import pytest

from imc_prob._data import Data, records_of
from imc_prob._data.joining import joined

pytestmark = pytest.mark.filterwarnings("error")
DAYS = pd.to_datetime(["2013-01-25", "2013-02-01"])


def test_shuffled_and_extra_lines_change_nothing(build, users, data):
    assert (
        records_of(build(row_features=users.iloc[[3, 1, 0, 2]])).fingerprint()
        == records_of(data).fingerprint()
    )


def test_absent_and_repeated_ids_are_named(build, users):
    with pytest.raises(ValueError, match=r"no line for 2 of the ids in 'user': 'bo', 'ann'"):
        build(row_features=users[2:])
    with pytest.raises(ValueError, match="more than once: 'cy'"):
        build(row_features=users.iloc[[0, 1, 2, 2, 3]])


@pytest.mark.parametrize(
    ("observed", "listed"),
    [
        ([7, 10], ["7", "10"]),
        (["7", "10"], [7.0, 10.0]),
        (["7.0", "10.0"], ["7", "10"]),
        (["007", "010"], [7, 10]),
        ([" a", "b "], ["a", "b"]),
        (["A", "b"], ["a", "B"]),
        (["a", "e\u0301"], ["a", "\u00e9"]),
        (["a", "A"], ["a", "A"]),
        (pd.Categorical(["a", "b"]), ["a", "b"]),
        (DAYS, ["2013-01-25", "2013-02-01"]),
        (DAYS, DAYS.date),
        (DAYS, DAYS.to_period("D")),
        (["25/01/2013", "01/02/2013"], DAYS),
        (["1/25/13", "2/1/13"], ["Jan 25, 2013", "1 February 2013"]),
        (DAYS.tz_localize("UTC"), DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")),
    ],
)
def test_ids_match_where_there_is_no_doubt(with_ids, observed, listed):
    data = with_ids(observed[::-1], listed)
    assert list(records_of(data).rows.features[records_of(data).at.rows, 0]) == [1, 0]
    assert list(records_of(data).rows.lookup(observed).position) == [0, 1]


@pytest.mark.parametrize(
    ("observed", "listed", "message"),
    [
        (["ab"], ["Ab", "AB"], "'Ab', 'AB', which differ only by letter case"),
        (["a", "A"], None, "differ only by letter case or spelling: 'a', 'A'"),
        (["a"], ["a", "a "], "more than once"),
        ([7], ["07", "007"], "how the number is written"),
        (["07", "7"], [7], "all match 7"),
        (["Ab"], ["aB"], "'Ab' differs from its 'aB' by punctuation, case"),
        (["ab", "AB"], ["ab"], "all match 'ab'"),
        (["1001-1-12"], ["1001.1.12"], "no line for"),
        (["1.10"], ["1.1"], "no line for"),
        (["01/02/2013"], DAYS, "day and month cannot be told apart"),
        (DAYS.tz_localize("UTC"), DAYS, "time zone"),
        ([2.0**60], None, "too large for a float"),
    ],
)
def test_doubt_is_an_error_that_names_the_cause(with_ids, observed, listed, message):
    with pytest.raises(ValueError, match=message):
        with_ids(observed, listed)


@pytest.mark.parametrize(
    ("known", "new"), [("aB", "Ab"), ("ann", "ANN"), ("2020-01-05", "2020/1/5")]
)
def test_a_new_id_is_not_taken_for_its_twin(known, new):
    table = {"row": [known, "z"], "col": 0, "value": [1, 2]}
    with pytest.raises(ValueError, match=r"letter case or spelling.*real='row'"):
        records_of(Data(table)).rows.lookup([new])
    listed = {"row": [known, "z"], "x": [1, 2]}
    with pytest.raises(ValueError, match="letter case or spelling"):
        records_of(Data(table, row_features=listed)).rows.lookup([new], {"row": [new], "x": [1]})
    records = records_of(Data(table, real="row"))
    assert list(records.rows.lookup([known, new]).position) == [0, -1]
    assert len(joined(records, {"row": [new], "col": 0, "value": 3}, None, None).rows.ids) == 3


def test_part_numbers_are_not_dates(with_ids):
    assert with_ids(["1001-1-12", "1001.1.12", "1001-01-12", "1-2-10", "1.2.10"]).shape[0] == 5


def test_the_type_of_the_ids_changes_no_fit(with_ids):
    spellings = [[10, 9, 10], ["10", "9", "10 "], [10.0, 9.0, 10.0], [10, "9", "10"]]
    assert len({records_of(with_ids(ids)).fingerprint() for ids in spellings}) == 1


def test_line_numbers_are_not_mistaken_for_ids():
    table = pd.DataFrame({"row": [0, 1, 2], "col": 0, "value": 1.0})
    features = pd.DataFrame({"row_id": [2, 0, 1], "x": [0.5, 1.5, 2.5]})
    with pytest.raises(ValueError, match="'row_id' seems to hold the ids"):
        Data(table, row_features=features)
    assert list(records_of(Data(table, row_features=features[["x"]])).rows.features[:, 0]) == [
        0.5,
        1.5,
        2.5,
    ]


@pytest.mark.parametrize("ids", [[(1, 2)], [b"a"], pd.cut([1], [0, 2]), [[1]], [datetime]])
def test_ids_that_cannot_be_saved_are_refused(with_ids, ids):
    with pytest.raises(TypeError, match="'row'"):
        with_ids(ids)


def test_observation_keys_follow_the_observations(build, ratings, data):
    keys = records_of(data).observation_keys()
    assert keys.dtype == np.uint64
    assert list(records_of(build(ratings[::-1].astype({"film": str}))).observation_keys()) == list(
        keys[::-1]
    )
    square = Data({"row": [0, 1, 0, 1, 0], "col": [0, 1, 1, 0, 0], "value": [1, 1, 1, 1, 2]})
    assert len(set(records_of(square).observation_keys())) == 5


def test_the_fingerprint_sees_every_change(build, ratings, users, data):
    others = [
        build(),
        build(row_features=users.assign(age=users["age"] + 1)),
        build(ratings.assign(stars=1), row_features=users),
        build(ratings.assign(film=ratings["film"] + 1), row_features=users),
        build(ratings.assign(base=1), row_features=users, offset="base"),
    ]
    assert len({records_of(each).fingerprint() for each in [data, *others]}) == 6
