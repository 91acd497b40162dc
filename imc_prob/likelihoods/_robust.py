"""The typical size of some values, whatever a few wild ones or a missing-value code say."""

import numpy as np

from imc_prob._support.types import Array

_CORE = 0.55  # the share of the values that are never wild
_MOST_WILD = 0.05  # distinct wild values over all values; more are a real minority
_FEWEST = 6  # among fewer values, chance leaves such gaps
_WILD = 10.0  # in root mean squares of the values nearer the middle


def tame(values: Array, centred: bool = True) -> Array:
    """Mark the values that no wide gap cuts off from the core, around the median or zero.

    The marked set grows outwards, so a heavy tail stays in it, and most data lose nothing. A
    code counts as one value however often it occurs.
    """
    distance = np.abs(values - np.median(values) if centred else values)
    untied = distance[distance > 0]
    if not untied.size or values.size < _FEWEST:
        return np.ones(values.size, dtype=bool)
    kept = distance <= (np.quantile(distance, _CORE, method="lower") or np.median(untied))
    while True:
        typical = np.sqrt(np.mean(distance[kept & (distance > 0)] ** 2))
        wider = kept | (distance <= _WILD * typical)
        if wider.sum() == kept.sum():
            are_few = np.unique(values[~kept]).size <= max(_MOST_WILD * values.size, 1)
            return kept if are_few else np.ones(values.size, dtype=bool)
        kept = wider


def centre_and_spread(values: Array, centred: bool = True) -> tuple[float, float]:
    """Give the mean (or 0) of the `tame` values, and their root mean square around it."""
    values = values[tame(values, centred)]
    centre = float(values.mean()) if centred else 0.0
    return centre, float(np.sqrt(np.mean((values - centre) ** 2)))
