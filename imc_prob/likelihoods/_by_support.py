"""The part of ``likelihood="auto"`` that reads the values alone, with no fit."""

from collections.abc import Mapping

import numpy as np

from imc_prob._data import Records
from imc_prob._support.types import Array
from imc_prob.likelihoods._base import Likelihood, Support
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
_FEWEST_ZEROS, _SHARE_ZEROS = 3, 0.01  # of a hurdle, unless its amounts are plainly lognormal
_SHARE_BRIDGING = 0.05  # counts have more small values than this for each 0
# Within so many sds of 0, limits that stay positive are worth this much of the mean log density.
_NEAR_ZERO, _PRICE_OF_POSITIVE = 4.0, 0.05
_PRICE_OF_ZEROS = 0.15  # and a mass at 0; beyond it, lognormal amounts have far too high a mean
_SHARE_FAR = 0.25  # of the columns of many levels; so many far from 0 are measurements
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
    is_scale = is_closed and 1 < levels.size <= MOST_LEVELS
    if is_scale and (_is_capped(counts) or not _are_counts(values)):
        is_run = are_whole(levels) and np.ptp(levels) < MOST_LEVELS
        return Ordinal(levels=np.arange(levels[0], levels[-1] + 1).tolist() if is_run else None)
    zeros, amounts = counts[0] * (levels[0] == 0), values[values > 0]
    if are_whole(levels) and np.sum(amounts <= MOST_LEVELS) >= _SHARE_BRIDGING * zeros:
        return NegativeBinomial() if _are_counts(values) else None
    has_many = zeros >= max(_FEWEST_ZEROS, _SHARE_ZEROS * values.size)
    needed = -_PRICE_OF_ZEROS if has_many else _PRICE_OF_ZEROS
    return Hurdle() if zeros and amounts.size and _gain_of_logs(amounts) > needed else None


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


def _gain_of_logs(values: Array) -> float:
    """Give the mean log density of positive values as lognormal, less that as normal."""
    logs = np.log(values)
    return np.log(values.std() / logs.std()) - logs.mean() if np.ptp(logs) else 0.0


def plainly_differ(columns: list[Array]) -> bool:
    """Tell whether these columns of values cannot be of one kind."""
    kinds, many, pooled = set(), [], np.concatenate(columns)
    for values in (each for each in columns if each.size >= FEWEST_JUDGED):
        levels, counts = np.unique(values, return_counts=True)
        if levels.size > MOST_LEVELS:
            many.append(values)
        elif are_whole(values) and _is_capped(counts) and counts.mean() >= _FEWEST_AT_AN_END:
            kinds.add("bits" if levels[-1] == 1 and levels[0] == 0 else "levels")
        elif set(levels) == {0, 1} and counts.min() >= _FEWEST_AT_AN_END:
            kinds.add("rare bits")
    if not many:
        return "bits" in kinds and pooled.max() > 1
    if kinds - {"rare bits"} or (kinds and not all(map(are_whole, many))):
        return True
    # Small values in other columns must not turn measurements into counts, or into a hurdle.
    are_far = np.mean([each.mean() > _NEAR_ZERO * each.std() for each in many]) >= _SHARE_FAR
    may_count = all(are_whole(each) and each.var() > each.mean() / 2 for each in many)
    are_far &= not (may_count and any(each.min() <= _SMALL for each in many))  # common species
    lack_zeros = all(each.all() for each in many) and not all(map(are_whole, many))
    has_zeros = pooled.min() == 0 and np.mean(pooled == 0) >= _SHARE_ZEROS
    return bool((are_far or lack_zeros) and (has_zeros or by_support(pooled)))


def continuous_family(values: Array) -> Likelihood:
    """Choose for one row's or column's continuous values, by their own shape."""
    if values.size > 1 and not np.ptp(values):  # a learned noise would collapse
        return Gaussian(float(abs(values[0]) or 1) / values.size)
    price = _PRICE_OF_POSITIVE * (values.mean() < _NEAR_ZERO * values.std())
    if values.min() > 0 and _gain_of_logs(values) > -price and tame(np.log(values)).all():
        return LogNormal()
    are_tied = np.mean(values == np.median(values)) > 0.5
    return Gaussian() if are_tied or tame(values).all() else StudentT()


def suits_offset(family: Likelihood, values: Array, offset: Array) -> bool:
    """Tell whether the offset can be on this family's scale of x, if not in the values' units."""
    if family.support not in (Support.COUNTS, Support.BITS):
        return family.support is Support.REAL or not offset.any()
    guess = family.guess(family.encode(values, str), {})[0]
    return bool(np.var(guess - offset) <= 2 * guess.var() + 1)


def families_of_ids(records: Records, k: int, lines: Mapping[int, Array]) -> dict[int, Likelihood]:
    """Choose for some rows (k = 0) or columns, given each one's lines."""
    columns, found = {j: records.values[own] for j, own in lines.items()}, {}
    declared = {j: records.declared_levels(j) if k else None for j in lines}
    are_alike = columns and not any(declared.values()) and not plainly_differ([*columns.values()])
    # A rare species' counts are not bits, though it has only 0 and 1 so far.
    common = are_alike and by_support(np.concatenate([*columns.values()]))
    for j, y in columns.items():
        family = common or by_support(y, declared[j]) or continuous_family(y)
        found[j] = family if suits_offset(family, y, records.at.offset[lines[j]]) else Gaussian()
    return found
