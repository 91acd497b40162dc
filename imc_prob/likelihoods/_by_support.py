"""The part of ``likelihood="auto"`` that reads the values alone, with no fit."""

from collections.abc import Mapping

import numpy as np

from imc_prob._data import Records
from imc_prob._support.types import Array
from imc_prob.likelihoods._base import Likelihood
from imc_prob.likelihoods._bernoulli import Bernoulli
from imc_prob.likelihoods._gaussian import Gaussian
from imc_prob.likelihoods._hurdle import Hurdle
from imc_prob.likelihoods._lognormal import LogNormal
from imc_prob.likelihoods._negative_binomial import NegativeBinomial
from imc_prob.likelihoods._ordinal import Ordinal
from imc_prob.likelihoods._robust import tame
from imc_prob.likelihoods._student_t import StudentT

_FEW_LEVELS, MOST_LEVELS = 7, 11
_FEWEST_AT_AN_END = 5  # of a longer scale; with fewer, the next value may well lie beyond it
_MISSED = 20  # values that counts would have put above their largest, if that is a cap
_SMALL, _SHARE_SMALL = 2, 0.05  # counts are told by values up to this, of which they have so many
_LEAST_DISPERSION = 0.8  # variance over mean; that of counts is at least 1
_FEWEST_ZEROS, _SHARE_ZEROS = 3, 0.01  # of a hurdle
# Within so many sds of 0, limits that stay positive are worth this much of the mean log density.
_NEAR_ZERO, _PRICE_OF_POSITIVE = 4.0, 0.05
FEWEST_JUDGED = 20  # values, before a column's kind counts as evidence


def by_support(values: Array, n_declared: int | None = None) -> Likelihood | None:
    """Give the family that the set of values calls for, or None if they are continuous."""
    levels, counts = np.unique(values, return_counts=True)
    if set(levels) <= {0, 1} and (n_declared or 2) == 2:
        return Bernoulli("probit")
    if n_declared:
        return Ordinal()
    is_short = levels.size <= _FEW_LEVELS and counts.mean() >= FEWEST_JUDGED
    is_closed = is_short or counts[[0, -1]].min() >= _FEWEST_AT_AN_END
    if (
        1 < levels.size <= MOST_LEVELS
        and is_closed
        and (_is_capped(counts) or not _are_counts(values))
    ):
        is_run = are_whole(levels) and np.ptp(levels) < MOST_LEVELS
        return Ordinal(levels=np.arange(levels[0], levels[-1] + 1).tolist() if is_run else None)
    if _are_counts(values):
        return NegativeBinomial()
    has_zeros = levels[0] == 0 and counts[0] >= max(_FEWEST_ZEROS, _SHARE_ZEROS * values.size)
    return Hurdle() if has_zeros and not are_whole(values) else None


def are_whole(values: Array) -> bool:
    """Tell whether all are whole numbers."""
    return not (values % 1).any()


def _are_counts(values: Array) -> bool:
    if values.min() < 0 or not are_whole(values) or np.mean(values <= _SMALL) < _SHARE_SMALL:
        return False
    return bool(values.var() >= _LEAST_DISPERSION * values.mean())


def _is_capped(counts: Array) -> bool:
    """Tell whether the largest value is too common for a tail that goes on falling."""
    return 1 < counts.size <= MOST_LEVELS and counts[-1] ** 2 >= _MISSED * counts[-2]


def plainly_differ(columns: list[Array]) -> bool:
    """Tell whether these columns of values cannot be of one kind."""
    kinds = set()
    for values in (each for each in columns if each.size >= FEWEST_JUDGED):
        levels, counts = np.unique(values, return_counts=True)
        if levels.size > 2 * MOST_LEVELS and not are_whole(values):
            kinds.add("continuous")
        elif levels.size > MOST_LEVELS:
            kinds.add("many")
        elif are_whole(values) and _is_capped(counts):
            kinds.add("bits" if levels[-1] == 1 and levels[0] == 0 else "levels")
        elif set(levels) == {0, 1} and counts.min() >= _FEWEST_AT_AN_END:
            kinds.add("rare bits")
    top = max(each.max() for each in columns)
    return (
        ("bits" in kinds and (top > 1 or "continuous" in kinds))
        or ("levels" in kinds and bool(kinds & {"continuous", "many"}))
        or {"rare bits", "continuous"} <= kinds
    )


def continuous_family(values: Array) -> Likelihood:
    """Choose for one row's or column's continuous values, by their own shape."""
    if values.min() > 0 and np.ptp(values):
        logs = np.log(values)
        gain = np.log(values.std() / logs.std()) - logs.mean()  # in the mean log density
        price = _PRICE_OF_POSITIVE * (values.mean() < _NEAR_ZERO * values.std())
        if gain > -price and tame(logs).all():
            return LogNormal()
    return Gaussian() if tame(values).all() else StudentT()


def families_of_ids(records: Records, k: int, lines: Mapping[int, Array]) -> dict[int, Likelihood]:
    """Choose for some rows (k = 0) or columns, given each one's lines."""
    columns = {j: records.values[own] for j, own in lines.items()}
    declared = {j: records.declared_levels(j) if k else None for j in lines}
    are_alike = columns and not any(declared.values()) and not plainly_differ([*columns.values()])
    # A rare species' counts are not bits, though it has only 0 and 1 so far.
    if are_alike and (common := by_support(np.concatenate([*columns.values()]))):
        return dict.fromkeys(columns, common)
    return {j: by_support(y, declared[j]) or continuous_family(y) for j, y in columns.items()}
