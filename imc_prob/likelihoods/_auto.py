"""``likelihood="auto"``: the values' support decides, and else short trial fits do."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from imc_prob._data import Records
from imc_prob._support.types import Array
from imc_prob._tables.ids import keys_of
from imc_prob.likelihoods._base import Likelihood, Outcome, Support, Trial
from imc_prob.likelihoods._bernoulli import Bernoulli
from imc_prob.likelihoods._binomial import Binomial
from imc_prob.likelihoods._by_support import (
    FEWEST_JUDGED,
    are_whole,
    by_support,
    continuous_family,
    plainly_differ,
)
from imc_prob.likelihoods._each import Each
from imc_prob.likelihoods._gaussian import Gaussian
from imc_prob.likelihoods._lognormal import LogNormal
from imc_prob.likelihoods._negative_binomial import NegativeBinomial
from imc_prob.likelihoods._skew_t import SkewT
from imc_prob.likelihoods._student_t import StudentT

_FEWEST_TRIED = 50  # observations; fewer say little of a shape
# A departure from normal noise must be this many standard errors, and cost about 0.02 in the mean
# log score. That is the gain which a rival needs, too.
_ERRORS, _GAIN = 4.0, 0.02
_UNEVEN, _SKEW, _TAILS = 0.15, 0.1, 0.03
_NORMAL_RATIO = math.sqrt(2 / math.pi)  # of the mean size to the root mean square
_LEAST_VARIATION = 0.15  # sd over mean, below which a logarithm changes no shape
_UNIT_RATIO, _FEWEST_FOR_A_UNIT, _UNIT_GAIN = 5.0, 8, 0.1  # a side with units has no new ids


@dataclass(frozen=True, repr=False)
class Auto(Gaussian):
    """Stands for a likelihood until there are data. With no trials, real values are Gaussian."""

    name: ClassVar[str] = "auto"
    is_open: ClassVar[bool] = True

    def __repr__(self) -> str:
        return '"auto"'

    @property
    def code(self) -> str:
        return repr(self)

    def require_known(self, user: str) -> None:
        raise ValueError(f'{user} needs a named likelihood, not "auto".')

    def resolve(self, records: Records, *arguments: Any, **options: Any) -> Outcome:
        return self.chosen(records, None).resolve(records, *arguments, **options)

    def chosen(self, records: Records, trial: Trial | None) -> Likelihood:
        values, roles = records.values, records.column_names
        if "trials" in roles:
            return Binomial()
        is_plain = not {"censored", "precision"} & set(roles)
        if is_plain and (found := _by_values(records)):
            return found
        if trial is None or values.size < _FEWEST_TRIED or not np.ptp(values):
            return Gaussian()
        best, score = _shaped(Gaussian(), records, trial)
        for rival, margin in _rivals(records, is_plain):
            with suppress(ValueError):  # it refuses these data, so it is no rival
                rival, reached = _shaped(rival, records, trial)
                if reached > score + margin:
                    best, score = rival, reached
        return best


def _values_by_id(records: Records, k: int) -> list[Array]:
    index = (records.at.rows, records.at.cols)[k]
    order = np.argsort(index, kind="stable")
    return np.split(records.values[order], np.flatnonzero(np.diff(index[order])) + 1)


def _by_values(records: Records) -> Likelihood | None:
    values, declared = records.values, records.declared_levels(None)
    if set(np.unique(values)) == {-1, 1}:
        return Bernoulli("probit")
    if not declared and (
        any(records.declared_levels(j) for j in range(len(records.cols.ids)))
        or plainly_differ(_values_by_id(records, 1))
    ):
        return Each()
    found = by_support(values, declared) if np.ptp(values) else None
    if found and "offset" in records.column_names and not _suits_offset(found, records):
        return None
    if isinstance(found, NegativeBinomial):
        return replace(found, scale_by=_well_observed_side(records))
    return found


def _suits_offset(family: Likelihood, records: Records) -> bool:
    """Tell whether the offset can be on this family's scale of x, and not in the values' units."""
    if family.support not in (Support.COUNTS, Support.BITS):
        return False
    guess = family.guess(family.encode(records.values, records.describe), {})[0]
    return bool(np.var(guess - records.at.offset) <= 2 * guess.var() + 1)


def _well_observed_side(records: Records) -> str | None:
    """Give the side whose ids have enough counts to show dispersions of their own."""
    side = min(records.cols, records.rows, key=lambda each: len(each.ids))
    return (
        side.side
        if len(side.ids) > 1 and len(records) > 2 * FEWEST_JUDGED * len(side.ids)
        else None
    )


def _rivals(records: Records, is_plain: bool) -> list[tuple[Likelihood, float]]:
    """List what may beat a real-valued family, with the gain that each needs."""
    values, found = records.values, list[tuple[Likelihood, float]]()
    if "offset" in records.column_names:  # whose meaning must not hang on a score
        return found
    if values.min() >= 0 and values.std() > _LEAST_VARIATION * values.mean():
        found += [(LogNormal(), _GAIN)] * bool(values.min() > 0)
        found += [(NegativeBinomial(), _GAIN)] * are_whole(values)
    for k, side in enumerate(records.sides if is_plain else ()):
        if len(records) < _FEWEST_FOR_A_UNIT * len(side.ids):
            continue
        of_ids = _values_by_id(records, k)
        sds = np.array([each.std() for each in of_ids])
        if sds.max() > _UNIT_RATIO * sds.min() > 0:
            families = dict(zip(keys_of(side.ids), map(continuous_family, of_ids), strict=True))
            # Each id's centre and size are fitted to its values, which flatters the score.
            found.append((Each(families, by=side.side), _UNIT_GAIN + 2 * sds.size / values.size))
    return found


def _shaped(family: Likelihood, records: Records, trial: Trial) -> tuple[Likelihood, float]:
    """Give a normal family the shape that its residuals show, and give its score."""
    score, z = trial(family)
    if not isinstance(family, Gaussian) or "censored" in records.column_names:
        return family, score
    uneven = []
    for side, index in (("row", records.at.rows), ("col", records.at.cols)):
        if (sizes := _noise_levels(np.abs(z), index)) is not None:
            uneven, z = [*uneven, side], z / sizes[index]
    by = "both" if len(uneven) == 2 else next(iter(uneven), None)
    shaped: Likelihood = replace(family, scale_by=by)
    if family.support is Support.REAL:
        low, middle, high = np.quantile(z, [0.05, 0.5, 0.95])
        shortfall = _NORMAL_RATIO - np.abs(z).mean() / math.sqrt(np.mean(z**2))
        # 1.2 and 0.21 are the two statistics' sds for one normal value.
        skew = abs(high + low - 2 * middle) / (high - low or 1.0)
        if skew > max(_SKEW, _ERRORS * 1.2 / z.size**0.5) and "precision" not in records.at.columns:
            shaped = SkewT(scale_by=by)
        elif shortfall > max(_TAILS, _ERRORS * 0.21 / z.size**0.5):
            shaped = StudentT(scale_by=by)
    with suppress(ValueError):  # as for tied values, onto which its scale would collapse
        if shaped != family:
            return shaped, trial(shaped)[0]
    return family, score


def _noise_levels(sizes: Array, index: Array) -> Array | None:
    """Give each id's pooled mean size of residual, or None if they differ too little to matter."""
    sizes = np.minimum(sizes, 3 * np.quantile(sizes, 0.9))  # one wild value is no level
    counts, mean = np.bincount(index), sizes.mean()
    means, spare = np.bincount(index, sizes) / counts, sizes.size - counts.size
    if counts.size < 2 or spare < counts.size:
        return None
    within = np.sum((sizes - means[index]) ** 2) / spare
    excess = counts @ (means - mean) ** 2 - (counts.size - 1) * within
    between = excess / (sizes.size - counts @ counts / sizes.size)
    if excess < _ERRORS * within * math.sqrt(2 * counts.size) or between < (_UNEVEN * mean) ** 2:
        return None
    return np.asarray(mean + (means - mean) * between / (between + within / counts))
