"""Some cells of one family among several, and how the engines take such parts together."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from imc_prob._compiled.elementary import exp, if_negative, log1p
from imc_prob._support.types import Array
from imc_prob.likelihoods._base import Outcome, Support, by_cell
from imc_prob.likelihoods._scoring import Scorer, batched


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


def joined_scorer(parts: list[Part], z: Array, weights: Array) -> Scorer:
    """Score the counts as they are, and all other cells as their augmented z and weights."""
    shifts = np.zeros(z.size)
    for part in (each for each in parts if each.is_rate):
        at_cells = part.outcome.at_cells(part.params, part.outcome.at)
        excess = part.family.variance(np.zeros(part.lines.size), at_cells) - 1  # at a mean of 1
        z[part.lines], weights[part.lines], shifts[part.lines] = part.outcome.y, -excess, part.shift
    return Scorer(_normal_or_count, _normal_or_count_slope, (z, weights, shifts))


# A positive weight marks a normal term around y. Else y is a count, and it is minus 1 / dispersion.
@batched
def _normal_or_count(x: Any, y: Any, weight: Any, shift: Any, _: float) -> Any:
    rate = exp(x + shift)
    spread = if_negative(weight, (y - 1.0 / weight) * log1p(0.0 - weight * rate), rate)
    return if_negative(0.0 - weight, -0.5 * weight * (x - y) * (x - y), y * (x + shift) - spread)


@batched
def _normal_or_count_slope(x: Any, y: Any, weight: Any, shift: Any, _: float) -> Any:
    rate = exp(x + shift)
    return if_negative(0.0 - weight, weight * (y - x), (y - rate) / (1.0 - weight * rate))


def joined_distribution(parts: list[Part], x: Any) -> Callable[..., Any]:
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
