"""Starting values and units for the factors, whose default start, zero, is a saddle.

PyMC's own ``initval`` would rule out ``pm.do``, ``pm.observe`` and ``Model.copy``, so the start
is the distribution's support point instead.
"""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import LogOddsTransform, Transform
from pytensor.tensor.random.basic import BernoulliRV

from imc_prob._pymc.generations import locals_of
from imc_prob._support.types import Array


class StartedRV(SymbolicRandomVariable):
    """Its first input, a distribution, with its second as the support point."""

    extended_signature = "(),(),[rng]->[rng],()"
    _print_name = ("Started", "\\operatorname{Started}")

    def update(self, node: Any) -> dict[Any, Any]:
        # PyMC asks this of what it is about to draw. The generator is an input only to that end.
        if locals_of(pm.sample_posterior_predictive):
            raise ValueError(
                f"PyMC would draw {node.outputs[1].name!r} from its prior, and not take it from "
                "the posterior. In place of post.idata, which holds summaries, pass "
                "post.idata.factors; or pass a result of pm.sample with every free variable."
            )
        return {node.inputs[2]: node.outputs[0]}


def started(dist: Any, start: Array) -> Any:
    """Give an unnamed distribution a starting value."""
    rng = pytensor.shared(np.random.default_rng())
    inputs = [dist.type(), dist.type(), rng.type()]
    next_rng = pm.Normal.dist(rng=inputs[2]).owner.outputs[0]
    op = StartedRV(inputs=inputs, outputs=[next_rng, inputs[0].copy()])
    return op(dist, pt.constant(np.asarray(start, dtype=dist.dtype)), rng)


@_logprob.register(StartedRV)
def _started_logp(op: Any, values: Any, dist: Any, *others: Any, **kwargs: Any) -> Any:
    return _logprob(dist.owner.op, values, *dist.owner.inputs, **kwargs)


@_support_point.register(StartedRV)
def _started_support_point(op: Any, rv: Any, dist: Any, start: Any, rng: Any) -> Any:
    return start


@_default_transform.register(StartedRV)
def _started_transform(op: Any, rv: Any) -> Any:
    dist = rv.owner.inputs[0]
    return _default_transform(dist.owner.op, dist)


class IndicatorRV(BernoulliRV):
    """A type of its own for `Indicator`, which PyMC's binary steps still recognise."""


class Indicator(pm.Bernoulli):
    """A Bernoulli variable that starts at 1."""

    rv_op = IndicatorRV()

    def support_point(rv: Any, size: Any, p: Any) -> Any:
        return pt.ones(size, dtype=rv.dtype)


class BetaLogOdds(LogOddsTransform):
    """For a Beta of small shapes, whose values round to 0 or 1, where PyMC's has no gradient.

    The value is clipped, and the Jacobian swaps the density there for that of the true log odds.
    """

    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.clip(pt.sigmoid(value), 1e-300, 1 - 1e-16)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        a, b = (inputs[0].owner.inputs if len(inputs) == 3 else inputs)[-2:]  # if `started`
        clipped = self.backward(value)
        counted = (a - 1) * pt.log(clipped) + (b - 1) * pt.log1p(-clipped)
        return -a * pt.softplus(-value) - b * pt.softplus(value) - counted


class Rescale(Transform):
    """Sample in multiples of `unit`, so that NUTS's jitter and first steps suit any data."""

    name: ClassVar[str] = "scaled"
    ndim_supp = 0

    def __init__(self, unit: Array) -> None:
        self.unit = np.asarray(unit)

    def forward(self, value: Any, *inputs: Any) -> Any:
        return value / self.unit

    def backward(self, value: Any, *inputs: Any) -> Any:
        return value * self.unit

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.zeros_like(value) + np.log(self.unit)
