"""``likelihood="auto"``: the values' support decides, and else short trial fits do."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar

import numpy as np

from imc_prob._data import Records
from imc_prob._support.types import Array
from imc_prob._tables.ids import keys_of
from imc_prob.likelihoods import _by_support as plain
from imc_prob.likelihoods._base import Likelihood, Outcome, Support, Trial, Try
from imc_prob.likelihoods._bernoulli import Bernoulli
from imc_prob.likelihoods._binomial import Binomial
from imc_prob.likelihoods._each import Each
from imc_prob.likelihoods._gaussian import Gaussian
from imc_prob.likelihoods._lognormal import LogNormal
from imc_prob.likelihoods._negative_binomial import NegativeBinomial
from imc_prob.likelihoods._noise_scales import SIDES
from imc_prob.likelihoods._ordinal import Ordinal
from imc_prob.likelihoods._poisson import Poisson
from imc_prob.likelihoods._skew_t import SkewT
from imc_prob.likelihoods._student_t import StudentT

_FEWEST_TRIED = 50  # observations; fewer say little of a shape
# A departure from normal noise must be this many standard errors, and cost about 0.02 in the mean
# log score. A rival must gain as much on held-out values, and a standard error more.
_ERRORS, _GAIN = 4.0, 0.02
_MOST_GAIN = 5.0  # that one held-out value counts for
_UNEVEN, _SKEW, _TAILS = 0.15, 0.1, 0.03
_NORMAL_RATIO = math.sqrt(2 / math.pi)  # of the mean size to the root mean square
_LEAST_VARIATION = 0.15  # sd over mean, below which a logarithm changes no shape
_LEFT_BY_OFFSET = 0.9  # of the logarithms' variance, at most, if the offset is on their scale
_UNIT_RATIO, _UNIT_SIZE, _UNIT_GAIN = 5.0, 8, 0.1  # a side with units has no new ids


@dataclass(frozen=True)
class Auto(Gaussian):
    """Stands for a likelihood until there are data. With no trials, real values are Gaussian."""

    name: ClassVar[str] = "auto"
    is_open: ClassVar[bool] = True
    code = '"auto"'

    def resolve(self, records: Records, *arguments: Any, **options: Any) -> Outcome:
        return self.chosen(records, None).resolve(records, *arguments, **options)

    def chosen(self, records: Records, trial: Try | None) -> Likelihood:
        values, roles = records.values, records.column_names
        if "trials" in roles:
            return Binomial()
        is_plain = not {"censored", "precision"} & set(roles)
        evident = _by_values(records) if is_plain else None
        if trial is None or values.size < _FEWEST_TRIED or not np.ptp(values):
            return evident or _unspoilt(Gaussian(), records)
        if evident and evident.support is not Support.COUNTS:
            return evident
        trial = cache(trial)
        best = _of_counts(records, trial) if evident else Gaussian()
        for rival in _rivals_of_counts(records) if evident else _rivals(records, trial):
            with suppress(ValueError):  # it refuses these data, so it is no rival
                gain, error = _gain(trial(rival), trial(best))
                best = rival if gain > (_UNIT_GAIN if rival.along else _GAIN) + error else best
        return _unspoilt(best, records) if isinstance(best, Gaussian) else best


def _unspoilt(normal: Gaussian, records: Records) -> Likelihood:
    """Give Student-t noise if values are wild. A trial misses the harm of one that it held out."""
    if normal._remarks(records, normal.resolve(records, True, (0.0, 1.0))):  # noqa: SLF001
        for side in (normal.scale_by, None):
            with suppress(ValueError):  # as for tied values
                return StudentT(scale_by=side).resolve(records, True).likelihood
    return normal


def _gain(new: Trial, old: Trial) -> tuple[float, float]:
    """Give the mean gain in the held-out log score, and its standard error."""
    gains = np.clip(new.scores - old.scores, -_MOST_GAIN, _MOST_GAIN)
    return (gains.mean(), gains.std() / gains.size**0.5) if gains.size > 1 else (0.0, np.inf)


def _of_counts(records: Records, trial: Try) -> Likelihood:
    """Give the negative binomial, unless it surely gains nothing."""
    side = min(records.cols, records.rows, key=lambda each: len(each.ids))
    shows_each = len(records) > 2 * plain.FEWEST_JUDGED * len(side.ids) and len(side.ids) > 1
    wide = NegativeBinomial(scale_by=side.side if shows_each else None)
    return Poisson() if sum(_gain(trial(wide), trial(Poisson()))) < _GAIN else wide


def _values_by_id(records: Records, k: int) -> list[Array]:
    index = (records.at.rows, records.at.cols)[k]
    order = np.argsort(index, kind="stable")
    return np.split(records.values[order], np.flatnonzero(np.diff(index[order])) + 1)


def _by_values(records: Records) -> Likelihood | None:
    values, declared = records.values, records.declared_levels(None)
    if set(np.unique(values)) == {-1, 1}:
        return Bernoulli("probit")
    if not declared and any(records.labels_of(records.cols.ids)):
        return Each()
    for k in (1, 0) if len(records.rows.ids) < len(records.cols.ids) else (1,):
        if not declared and plain.plainly_differ(_values_by_id(records, k)):
            return Each(by=records.sides[k].side)
    found = plain.by_support(values, declared) if np.ptp(values) else None
    return found if found and plain.suits_offset(found, values, records.at.offset) else None


def _rivals_of_counts(records: Records) -> list[Likelihood]:
    if records.column_names:
        return []
    if (values := records.values).max() < plain.MOST_LEVELS:
        return [Ordinal(levels=range(int(values.min()), int(values.max()) + 1))]
    return [Gaussian()] if values.mean() > values.std() else []  # as for whole percentages


def _rivals(records: Records, trial: Try) -> Iterator[Likelihood]:
    """Yield what may beat plain Gaussian noise."""
    values, shaped = records.values, _shaped(Gaussian(), records, trial)
    if shaped != Gaussian():
        yield shaped
    if isinstance(shaped, SkewT):  # the tails may gain where the skew does not
        yield StudentT(scale_by=shaped.scale_by)
    logs, offset = np.log1p(np.abs(values)), records.at.offset
    may_log = not offset.any() or np.var(logs - offset) < _LEFT_BY_OFFSET * logs.var()
    if may_log and values.min() >= 0 and values.std() > _LEAST_VARIATION * values.mean():
        if values.min() > 0:
            yield _shaped(LogNormal(), records, trial)
        with suppress(ValueError):  # unless they can be counts
            yield _of_counts(records, trial)
    for k, side in enumerate(() if records.column_names else records.sides):
        of_ids = _values_by_id(records, k) if values.size >= _UNIT_SIZE * len(side.ids) else []
        sds = [y.std() for y in of_ids if y.size >= _UNIT_SIZE and y.min() < np.median(y) < y.max()]
        ratio = _UNIT_RATIO if side.side in SIDES[shaped.scale_by] else _UNIT_RATIO**2
        if sds and max(sds) > ratio * min(sds):
            families = map(plain.continuous_family, of_ids)
            yield Each(dict(zip(keys_of(side.ids), families, strict=True)), by=side.side)


def _shaped(normal: Gaussian, records: Records, trial: Try) -> Any:
    """Give a normal family the shape that its residuals show."""
    if "censored" in records.column_names:
        return normal
    is_real, uneven = normal.support is Support.REAL, list[str]()
    try:  # under normal noise of one level, spare components would soak up outliers and noisy ids
        for family in (StudentT,) if is_real else (StudentT, LogNormal):
            _, z, at = trial(family(scale_by="both"))
    except ValueError:  # as for tied values, onto which an id's scale would collapse
        return StudentT() if is_real else normal
    for side, index in (("row", at.rows), ("col", at.cols)):
        if (sizes := _noise_levels(np.abs(z), index)) is not None:
            uneven, z = [*uneven, side], z / sizes[index]
    by = "both" if len(uneven) == 2 else next(iter(uneven), None)
    low, middle, high = np.quantile(z, [0.05, 0.5, 0.95])
    skew = abs(high + low - 2 * middle) / (high - low) * ("precision" not in at.columns)
    shortfall = _NORMAL_RATIO - np.abs(z).mean() / math.sqrt(np.mean(z**2))
    # 1.2 and 0.21 are the two statistics' sds for one normal value.
    if is_real and skew > max(_SKEW, _ERRORS * 1.2 / z.size**0.5):
        return SkewT(scale_by=by)
    if is_real and shortfall > max(_TAILS, _ERRORS * 0.21 / z.size**0.5):
        return StudentT(scale_by=by)
    return replace(normal, scale_by=by)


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
