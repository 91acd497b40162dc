import pytest

from imc_prob._data import Data, records_of
from imc_prob.datasets import load_flights

pytestmark = pytest.mark.filterwarnings("error")


def test_flights_build_data_and_the_splits_are_what_they_say():
    flights = load_flights()
    lines = flights.observations
    train = Data(
        lines[lines["split"] == "train"],
        row="route",
        col="day",
        value="delay",
        row_features=flights.routes,
        col_features=flights.days,
    )
    assert (len(lines), train.shape) == (94_440, (293, 364))
    assert (lines["delay"].min(), lines["delay"].max()) == (-75, 1272)
    single = lines[lines["n_flights"] == 1]
    assert single["n_late"].eq(single["delay"] > 15).all()
    assert lines["n_late"].between(0, lines["n_flights"]).all()
    cold_row, cold_col = (
        ~lines["route"].isin(records_of(train).rows.ids),
        ~lines["day"].isin(records_of(train).cols.ids),
    )
    assert cold_row.equals(lines["split"].isin(["cold_row", "cold_both"]))
    assert cold_col.equals(lines["split"].isin(["cold_col", "cold_both"]))
    assert "CC0" in repr(flights)
