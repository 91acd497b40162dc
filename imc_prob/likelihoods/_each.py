"""A likelihood, a centre and a size for each column, or for each row."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.random import Generator

from imc_prob._data import CellPositions, Records
from imc_prob._support.checks import check_choice
from imc_prob._support.types import Array, Pair, Params, State
from imc_prob._tables.columns import show_some
from imc_prob._tables.ids import key_of, keys_of
from imc_prob.likelihoods._base import (
    PLACE,
    Likelihood,
    Mixture,
    NoiseParameter,
    Outcome,
    Support,
    as_likelihood,
    by_cell,
)
from imc_prob.likelihoods._by_support import families_of_ids
from imc_prob.likelihoods._hurdle import Hurdle
from imc_prob.likelihoods._links import Link
from imc_prob.likelihoods._noise_scales import SIDES
from imc_prob.likelihoods._protocols import Augmented
from imc_prob.likelihoods._scoring import Scorer, normal_or_count, normal_or_count_slope

_NO_CEILING = 1e100
# On the size of a noise scale's prior. A column has one value for each row, so own effects can
# absorb its noise: the data then allow any small scale, and there the chains hardly move.
_SCALE_FACTOR = 2.5
_WORDS = {"row": "row", "col": "column"}


class Part(NamedTuple):
    """Some cells of one family, whose own latent value is ``shift + size * x``."""

    lines: Array
    outcome: Outcome  # the family's training observations
    params: dict[str, Any]  # under the family's own names
    shift: Array
    size: Array
    places: Array  # of the cells' ids on the side that has the families

    @property
    def family(self) -> Any:
        return self.outcome.likelihood

    @property
    def is_rate(self) -> bool:
        """Whether it holds counts, which have a size of 1 and cannot be augmented."""
        return self.family.support is Support.COUNTS

    def latent(self, x: Any) -> Any:
        return by_cell(self.shift, x) + by_cell(self.size, x) * x[self.lines]


@dataclass(frozen=True)
class Each(Likelihood):
    """A likelihood for each column (or row), over shared factors. A dict stands for one by column.

    Column j sees ``centre_j + size_j * x_ij``, so x is in no units. Columns of one family share
    its parameters, named as in ``lognormal_sigma``, with a pooled noise level for each column.
    A column without observations has no family or units, and cannot be predicted.

    Parameters
    ----------
    families : dict
        A likelihood or its name for each id. The ids that are left out are ``"auto"``.
    by : {"col", "row"}
    units : dict, optional
        Each id's centre and size. By default they are those of its training values.
    measured : bool
        Whether ``units`` came from a fit, so that a fit to other data measures them again.
    """

    families: Mapping[Any, Any] = field(default_factory=dict)
    _: KW_ONLY
    by: str = "col"
    units: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    measured: bool = field(default=False, repr=False, compare=False)

    name: ClassVar[str] = "each"
    mean_link = Link("mixed")
    support: ClassVar[Support] = Support.MIXED
    blank: ClassVar[float] = np.nan
    remedies: ClassVar = {
        "uneven": 'Give scale_by="{by}" to the likelihoods that take it.',
        "heavier": 'It is worst for {id}: use "student_t" (counts: "negative_binomial").',
        "wider": 'It is worst for {id}: give that "auto", which learns its noise.',
        "skew": 'It is worst for {id}: give that "lognormal" if it is positive, or transform it.',
    }

    def __post_init__(self) -> None:
        check_choice("by", self.by, list(_WORDS))
        named = {key_of(k): as_likelihood(each) for k, each in self.families.items()}
        object.__setattr__(self, "families", named)
        for key, each in named.items():
            is_rate = each.support is Support.COUNTS and each.mean_link.name == "log"
            if each.along or "trials" in each.roles or not (is_rate or isinstance(each, Augmented)):
                raise ValueError(f"{each.code} cannot be the likelihood of {key!r} alone.")

    def __hash__(self) -> int:
        return hash((self.by, *sorted(self.families)))

    @property
    def code(self) -> str:
        listed = "{" + ", ".join(f"{k!r}: {each.code}" for k, each in self.families.items()) + "}"
        return listed if self.by == "col" else f"ip.likelihoods.Each({listed}, by='row')"

    @property
    def along(self) -> str:
        return self.by

    @property
    def partly_scored(self) -> bool:
        return not all(isinstance(each, Augmented) for each in self.families.values())

    @property
    def heavy_tailed(self) -> bool:  # type: ignore[override]
        return any(each.heavy_tailed for each in self.families.values())

    def resolve(
        self, records: Records, has_intercept: bool, sizes: tuple[float, float] | None = None
    ) -> Outcome:
        self._refuse_roles(records)
        whole = self._measured(records, has_intercept, self.measured and sizes is None)
        return Likelihood.resolve(whole, records, has_intercept, (0.0, 1.0))

    def _measured(self, records: Records, has_intercept: bool, anew: bool) -> Self:
        """Give every observed id its family and its units, in the order of their positions."""
        k, word = int(self.by == "col"), _WORDS[self.by]
        keys, index = keys_of(records.sides[k].ids), (records.at.rows, records.at.cols)[k]
        if strangers := sorted(set(self.families) - set(keys) - set(self.units)):
            raise ValueError(
                f"The likelihood names {show_some(strangers)}, but no observed {word} has that id."
            )
        lines = pd.Series(index).groupby(index).indices
        named = {j: self.families[key] for j, key in enumerate(keys) if key in self.families}
        named = {j: each for j, each in named.items() if not each.is_open}
        named |= families_of_ids(records, k, {j: lines[j] for j in lines if j not in named})
        families, units = {}, {}
        for j, key in enumerate(keys):
            own = replace(records, at=records.at.take(lines[j]), values=records.values[lines[j]])
            try:
                known = None if anew else self.units.get(key)
                known = known or _evident_units(named[j], own, has_intercept)
                outcome = named[j].resolve(own, has_intercept, known)
            except ValueError as error:
                raise ValueError(f"In the {word} {key!r}: {error}") from None
            # The spread of few values is likely too small. This is about Student's allowance.
            doubt = 1 if known or not named[j].scale_name else (len(own) + 1) / (len(own) - 1 or 2)
            families[key], units[key] = outcome.likelihood, [outcome.centre, doubt * outcome.spread]
        measured = self.measured or not self.units
        return replace(self, families=families, units=units, measured=measured)

    @cached_property
    def _groups(self) -> dict[str, tuple[Likelihood, Array]]:
        """Each part's prefix, its family, and the mask of the ids that have it."""
        places: dict[tuple[Likelihood, int], list[int]] = defaultdict(list)
        for j, each in enumerate(self.families.values()):
            is_shared = hasattr(each, "scale_by") or not (each.learnable or type(each) is Hurdle)
            places[each, -1 if is_shared else j].append(j)
        groups, seen = {}, Counter[str]()
        for (each, _), ids in places.items():
            seen[each.name] += 1
            prefix = f"{each.name}{seen[each.name] if seen[each.name] > 1 else ''}_"
            groups[prefix] = self._pooled(each, len(ids)), np.isin(range(len(self.units)), ids)
        return groups

    def _pooled(self, family: Any, n_ids: int) -> Likelihood:
        if type(family) is Hurdle:  # one id's values cannot tell a row's own chance from noise
            return replace(family, chance_by=None)
        if n_ids == 1 or not hasattr(family, "scale_by") or _is_fixed(family):
            return family
        sides = {self.by, *SIDES[family.scale_by]}
        return replace(family, scale_by=self.by if len(sides) == 1 else "both")

    def _divide(self, at: CellPositions, places: Array) -> Iterator[tuple[Any, ...]]:
        """Yield each part's prefix and family, its lines and cells, and their shifts and sizes."""
        centre, size = np.array(list(self.units.values())).T
        for prefix, (family, has_it) in self._groups.items():
            own = at.take(lines := np.flatnonzero(has_it[places]))
            stretch = size[places[lines]]
            if family.scale_name and not _is_fixed(family) and has_it.sum() > 1:
                # The common noise scale is then a share of each id's size.
                own = replace(own, columns={**own.columns, "precision": stretch**-2})
            shift = centre[places[lines]] + (1 - stretch) * own.offset
            yield prefix, family, lines, own, shift, stretch

    def _trained(self, outcome: Outcome) -> dict[str, Part]:
        """Give the parts of the training observations, as yet without parameters."""
        if "parts" not in outcome.constants:
            places, parts = outcome.ids[self.by == "col"], {}
            for prefix, family, lines, at, shift, size in self._divide(outcome.at, places):
                own = outcome.part(family, lines, family.encode(outcome.y[lines], str))
                ours = [each for each in outcome.noise if each.name.startswith(prefix)]
                noise = tuple(_renamed(each, prefix, "") for each in ours)
                own = replace(own, at=at, spread=float(np.median(size)), noise=noise)
                parts[prefix] = Part(lines, own, {}, shift, size, places[lines])
            outcome.constants["parts"] = parts
        return outcome.constants["parts"]

    def _training_parts(self, outcome: Outcome, params: Params) -> Iterator[tuple[str, Part]]:
        for prefix, part in self._trained(outcome).items():
            yield prefix, part._replace(params=_own(params, prefix))

    def at_cells(self, outcome: Outcome, params: Params, at: CellPositions) -> Params:
        places, parts = at.cols if self.by == "col" else at.rows, []
        if PLACE in params:
            places = np.atleast_2d(params[PLACE].T)[0][places]
        for prefix, _, lines, own, shift, size in self._divide(at, places):
            if lines.size:
                trained = self._trained(outcome)[prefix].outcome
                found = {**trained.at_cells(_own(params, prefix), own)}
                found |= {key: own.columns[key] for key in {"precision"} & set(own.columns)}
                parts.append(Part(lines, trained, found, shift, size, places[lines]))
        return {"parts": parts}

    def fixed_parameters(self, has_intercept: bool = False) -> dict[str, Any]:
        return {
            prefix + name: value
            for prefix, (family, _) in self._groups.items()
            for name, value in family.fixed_parameters(has_intercept).items()
        }

    def _learned_parameters(self, outcome: Outcome) -> list[NoiseParameter]:
        return [
            _renamed(_kept_off_zero(each), "", prefix)
            for prefix, part in self._trained(outcome).items()
            for each in part.family._learned_parameters(part.outcome)
        ]

    def credible(self, outcome: Outcome) -> Array:
        found = np.full(outcome.y.size, _NO_CEILING)
        for part in self._trained(outcome).values():
            if part.family.mean_link.name == "log":
                own = part.family.credible(part.outcome) + part.outcome.at.offset
                found[part.lines] = (own - part.shift) / part.size - part.outcome.at.offset
        return found

    def _encoded(self, part: Part, y: Array) -> Array:
        """Give a part's y. Only here is each value's family known, so it is checked here."""
        values, keys = y[part.lines], list(self.families)
        present, encoded = np.nonzero(~np.isnan(values)), np.zeros(values.shape)
        encoded[present] = part.family.encode(
            values[present],
            lambda k: f"the {_WORDS[self.by]} {keys[part.places[present[0][k]]]!r}",
        )
        return encoded

    def _gather(self, x: Array, params: Params, find: Callable[..., Any], count: int = 1) -> Any:
        """Put together ``find(part, its latent values)``, which gives ``count`` arrays like x."""
        out = np.empty((count, *x.shape))
        for part in params["parts"]:
            found = find(part, part.latent(x))
            for whole, values in zip(out, [found] if count == 1 else found, strict=True):
                whole[part.lines] = values
        return out[0] if count == 1 else tuple(out)

    def has_mass(self, y: Array, params: Params) -> Array:
        return self._gather(y, params, lambda p, _: p.family.has_mass(y[p.lines], p.params)) > 0

    def log_density(self, y: Array, x: Array, params: Params) -> Array:
        return self._gather(
            x, params, lambda p, x: p.family.log_density(self._encoded(p, y), x, p.params)
        )

    def total_log_density(self, outcome: Outcome, x: Array, params: Params) -> float:
        return sum(
            float(np.sum(p.family.total_log_density(p.outcome, p.latent(x), p.params)))
            for _, p in self._training_parts(outcome, params)
        )

    def places(self, y: Array, x: Array, params: Params) -> Pair:
        return self._gather(
            x, params, lambda p, x: p.family.places(self._encoded(p, y), x, p.params), 2
        )

    def cdf(self, y: Array, x: Array, params: Params) -> Array:
        return self.places(y, x, params)[1]

    def prob_above(self, value: float, x: Array, params: Params) -> Array:
        return self._gather(x, params, lambda p, x: p.family.prob_above(value, x, p.params))

    def mean(self, x: Array, params: Params) -> Array:
        return self._gather(x, params, lambda p, x: p.family.mean(x, p.params))

    def variance(self, x: Array, params: Params) -> Array:
        return self._gather(x, params, lambda p, x: p.family.variance(x, p.params))

    def sample(self, rng: Generator, x: Array, params: Params) -> Array:
        return self._gather(
            x, params, lambda p, x: p.family.decode(p.family.sample(rng, x, p.params))
        )

    def mixture(self, x: Array, params: Params, probs: Array, seeds: Array) -> Mixture:
        out = Mixture(np.empty((probs.size, len(x))), np.empty(x.shape), np.empty(len(x)))
        for part in params["parts"]:
            found = part.family.mixture(part.latent(x), part.params, probs, seeds[part.lines])
            out.quantiles[:, part.lines] = part.family.decode(found.quantiles)
            out.means[part.lines], out.variance[part.lines] = found.means, found.variance
        return out

    def derivatives(self, y: Array, x: Array, params: Params) -> Pair:
        def find(part: Part, x: Array) -> Pair:
            score, weight = part.family.derivatives(self._encoded(part, y), x, part.params)
            return score * by_cell(part.size, x), weight * by_cell(part.size, x) ** 2

        return self._gather(x, params, find, 2)

    def fisher_information(self, x: Array, params: Params) -> Array:
        def find(part: Part, x: Array) -> Array:
            return part.family.fisher_information(x, part.params) * by_cell(part.size, x) ** 2

        return self._gather(x, params, find)

    def guess(self, y: Array, columns: Params) -> Pair:
        return np.zeros(y.shape) + columns.get("offset", 0), np.ones(y.shape)

    def update(self, rng: Generator, outcome: Outcome, x: Array, params: State, _: Any) -> None:
        for prefix, part in self._training_parts(outcome, params):
            if part.outcome.noise:
                part.family.update(rng, part.outcome, part.latent(x), part.params, None)
                params |= {prefix + name: value for name, value in part.params.items()}

    def augment(self, rng: Generator, outcome: Outcome, x: Array, params: Params) -> Pair:
        z, w = np.zeros((2, x.size))
        for _, part in self._training_parts(outcome, params):
            if not part.is_rate:
                own, weight = part.family.augment(rng, part.outcome, part.latent(x), part.params)
                z[part.lines], w[part.lines] = (own - part.shift) / part.size, weight * part.size**2
        return z, w

    def scorer_at(self, outcome: Outcome, params: Params, z: Array, w: Array) -> Scorer:
        """Score the counts as they are, and all other cells as their augmented z and weights."""
        z, w, shifts = z.copy(), w.copy(), np.zeros(z.size)
        for _, part in self._training_parts(outcome, params):
            if part.is_rate:
                own = part.outcome.at_cells(part.params, part.outcome.at)
                excess = part.family.variance(np.zeros(part.lines.size), own) - 1  # at a mean of 1
                z[part.lines], w[part.lines] = part.outcome.y, -excess
                shifts[part.lines] = part.shift
        return Scorer(normal_or_count, normal_or_count_slope, (z, w, shifts))

    def pymc_distribution(self, x: Any, params: Params) -> tuple[Any, dict[str, Any]]:
        return _joined_distribution(params["parts"], x), {}


def _is_fixed(family: Likelihood) -> bool:
    """Tell whether its noise level is given, and so is in the units of the values."""
    return family.learnable[0] in family.fixed_parameters()


def _evident_units(family: Likelihood, records: Records, centred: bool) -> Any:
    """Give the centre and size of bits, or of a constant of given noise. These need not vary."""
    if family.support is Support.REAL and _is_fixed(family) and not np.ptp(records.values):
        return records.values[0] - records.at.offset.mean(), getattr(family, family.learnable[0])
    if family.support is not Support.BITS:
        return None
    if (records.values < 0).any():
        raise ValueError("Beside other likelihoods, one-bit values must be 0 or 1.")
    return family._centre_and_spread(family.resolve(records, centred, (0.0, 1.0)))


def _kept_off_zero(parameter: NoiseParameter) -> NoiseParameter:
    if parameter.name not in ("sigma", "scale"):
        return parameter
    arguments = {"alpha": 1.0, "beta": _SCALE_FACTOR * parameter.law.arguments["beta"]}
    return parameter._replace(law=parameter.law._replace(arguments=arguments))


def _own(params: Params, prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): a for name, a in params.items() if name.startswith(prefix)}


def _renamed(parameter: NoiseParameter, old: str, new: str) -> NoiseParameter:
    def rename(name: Any) -> Any:
        is_ours = isinstance(name, str) and name not in _WORDS
        return new + name.removeprefix(old) if is_ours else name

    name, law, start, dim = parameter
    arguments = {key: rename(value) for key, value in law.arguments.items()}
    return NoiseParameter(rename(name), law._replace(arguments=arguments), start, rename(dim))


def _joined_distribution(parts: list[Part], x: Any) -> Callable[..., Any]:
    """Give what registers one PyMC variable of the recorded values of all parts."""
    import pymc as pm
    import pytensor.tensor as pt

    laws = [part.family.pymc_distribution(part.latent(x), part.params) for part in parts]
    names = [(k, name) for k, law in enumerate(laws) for name in law[1] if name != "compute_p"]
    back = np.argsort(np.concatenate([part.lines for part in parts]))

    def pieces(values: Any) -> Iterator[tuple[Array, Any, Array]]:
        """Yield each part's lines, its distribution, and any levels that this numbers."""
        for k, (part, (family, _)) in enumerate(zip(parts, laws, strict=True)):
            own = {name: a for (j, name), a in zip(names, values, strict=True) if j == k}
            levels = np.array(getattr(part.family, "levels", ()))
            yield part.lines, family.dist(**own, shape=part.lines.shape), levels

    def dist(*values: Any) -> Any:
        drawn = [pt.as_tensor(of)[law] if of.size else law for _, law, of in pieces(values[:-1])]
        return pt.concatenate([each.astype(x.dtype) for each in drawn])[back]

    def logp(y: Any, *values: Any) -> Any:
        terms = []
        for lines, law, levels in pieces(values):
            own = (y[lines, None] > levels).sum(axis=1) if levels.size else y[lines]
            terms.append(pm.logp(law, own.astype(law.dtype)))
        return pt.concatenate(terms)[back]

    def register(name: str, **options: Any) -> Any:
        values = [pt.as_tensor(laws[k][1][key]) for k, key in names]
        return pm.CustomDist(name, *values, dist=dist, logp=logp, class_name="Each", **options)

    return register
