"""Arrival delays of flights from New York, by route and day."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources

import pandas as pd

from imc_prob._support.display import Summarised


@dataclass(frozen=True, eq=False, repr=False)
class Flights(Summarised):
    """Mean arrival delays on 293 routes from New York, over 364 days of 2013.

    Attributes
    ----------
    observations : pandas.DataFrame
        ``route`` (carrier, origin and destination), ``day``, ``delay`` (the mean over that day's
        flights, in minutes; heavy-tailed), ``split``, ``n_flights`` (the number that the mean is
        over) and ``n_late`` (those of them more than 15 minutes late). A random 15% of the routes
        and of the days are held out whole: ``split`` is ``"cold_row"`` for such a route,
        ``"cold_col"`` for such a day and ``"cold_both"`` for both. Of the rest, 20% is ``"test"``
        and 80% ``"train"``.
    routes : pandas.DataFrame
        ``route``, its carrier, origin, distance, mean scheduled departure hour and flights per
        day, and the destination's latitude, longitude and altitude.
    days : pandas.DataFrame
        ``day``, its month, weekday and number of scheduled flights, and nine summaries of the
        weather at the three airports.
    """

    observations: pd.DataFrame
    routes: pd.DataFrame
    days: pd.DataFrame

    def _summary(self) -> tuple[str, Mapping[str, str], list[str]]:
        fields = {
            name: f"{len(table):,} lines: {', '.join(map(str, table.columns))}"
            for name, table in vars(self).items()
        }
        return "Flights from New York in 2013", fields, ["From the R package nycflights13 (CC0)."]


def load_flights() -> Flights:
    """Load the mean arrival delays of flights from New York in 2013, by route and day.

    Left out are flights with no arrival delay, routes flown on fewer than 100 days, destinations
    with no coordinates, 31 December (no weather) and wind speeds over 200 mph (recording errors).

    The source is the R package nycflights13 by Hadley Wickham (licence: CC0), which takes the
    flights from the US Bureau of Transportation Statistics.

    Returns
    -------
    Flights
        The pandas tables ``observations``, ``routes`` and ``days``.
    """
    folder, tables = resources.files("imc_prob.datasets"), []
    for name, dates in (("observations", ["day"]), ("routes", []), ("days", ["day"])):
        with (folder / f"flights_{name}.csv.gz").open("rb") as file:
            tables.append(pd.read_csv(file, compression="gzip", parse_dates=dates))
    return Flights(*tables)
