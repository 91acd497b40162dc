"""One matrix model's Gibbs chain, reading and writing PyMC's points."""

from typing import Any

import numpy as np
import pymc as pm
from numpy.random import Generator
from pytensor.graph.traversal import ancestors
from scipy import special

from imc_prob._gibbs.chain import Chain, acceptance_names
from imc_prob._model.free import FreeVariables
from imc_prob._pymc.built import Built
from imc_prob._pymc.graph import OBSERVED
from imc_prob._support.types import Array

Point = dict[str, Array]

# The first search for the sparse basis sees the user's variables at their initial values, which
# can hide the signal. So it is repeated, this far into the warm-up.
_SECOND_START = 0.2


class _Value:
    """A value variable: a free variable on its unconstrained scale."""

    def __init__(self, variable: Any, transform: Any, lower: float) -> None:
        self.name, self._dtype, self._lower = variable.name, variable.dtype, lower
        self._kind = transform and transform.name  # None, "logodds", "log" or "interval"

    def read(self, point: Point) -> Array:
        value = point[self.name]
        if self._kind is None:
            return value
        return special.expit(value) if self._kind == "logodds" else self._lower + np.exp(value)

    def write(self, point: Point, value: Any) -> None:
        if self._kind == "logodds":
            value = special.logit(np.clip(value, 1e-300, 1 - 1e-15))
        elif self._kind is not None:
            value = np.log(value - self._lower)
        point[self.name] = np.array(value, dtype=self._dtype, order="C")


class ModelChain:
    """Updates a matrix model's variables given all others, which reach it by its offset."""

    def __init__(self, model: pm.Model, built: Built, compile_kwargs: dict[str, Any]) -> None:
        offset = built.check(model)
        self.built = built
        self._problem, self._free = built.problem, FreeVariables(built.problem)
        noise = built.problem.outcome.noise
        lower = {
            each.name: each.law.arguments["m"] for each in noise if each.law.family == "Pareto"
        }
        self.vars = [model.rvs_to_values[model.named_vars[rv.name]] for rv in built.free.values()]
        self._values = {
            name: _Value(variable, built.transforms[name], lower.get(name, 0.0))
            for name, variable in zip(built.free, self.vars, strict=True)
        }
        # Prefixed as the variables are, so that no two steps or matrices share a name.
        prefix = built.observed.name.removesuffix(OBSERVED)
        self.stats = {name: f"{prefix}imc_{name}" for name in acceptance_names(built.problem)}
        self._offset_function, self._offset_inputs = None, []
        if offset is not None:
            (offset,) = model.replace_rvs_by_values([offset])
            used = set(ancestors([offset]))
            inputs = [each for each in model.value_vars if each in used]
            self._offset_inputs = [each.name for each in inputs]
            self._offset_function = model.compile_fn(
                offset, inputs=inputs, point_fn=False, **compile_kwargs
            )
        self.reset()

    def reset(self) -> None:
        """Forget the chain."""
        self._chain: Chain | None = None
        self._written: Point = {}

    def snapshot(self) -> tuple[Point, Point] | None:
        """Give everything that the next update depends on, but for the point and the rng."""
        return None if self._chain is None else (self._chain.snapshot(), self._written)

    def restore(self, snapshot: tuple[Point, Point] | None, rng: Generator) -> None:
        """Undo `snapshot`."""
        self.reset()
        if snapshot is not None:
            self._chain = Chain(self._problem, rng)
            self._chain.restore(snapshot[0])
            self._written = snapshot[1]

    def update(
        self, point: Point, rng: Generator, warm_up: tuple[int, int] | None
    ) -> dict[str, float]:
        """Sweep once, in place, and give the acceptance rates, which are NaN in warm-up.

        While tuning, ``warm_up`` is the iteration and the total expected, which may be passed.
        """
        if self._chain is None:
            self._chain = Chain(self._problem, rng)
        chain = self._chain
        chain.rng = rng
        if self._offset_function is not None:
            chain.set_offset(self._offset(point))
        if warm_up and self._starts_afresh(*warm_up):
            chain.start()
        elif not self._is_unchanged(point):
            chain.load(self._free.to_state({k: v.read(point) for k, v in self._values.items()}))
        rates = {}
        if warm_up:
            chain.warm_up(warm_up[0])
        else:
            rates = chain.sweep()
        for name, value in self._free.from_state(chain.state(), rng).items():
            self._values[name].write(point, value)
        self._written = {each.name: point[each.name].copy() for each in self._values.values()}
        return {stat: rates.get(name, np.nan) for name, stat in self.stats.items()}

    def _starts_afresh(self, iteration: int, total: int) -> bool:
        again = bool(self._offset_inputs) and iteration == int(_SECOND_START * total)
        return iteration == 0 or again

    def _is_unchanged(self, point: Point) -> bool:
        same = (np.array_equal(point[name], value) for name, value in self._written.items())
        return bool(self._written) and all(same)

    def _offset(self, point: Point) -> Array:
        assert self._offset_function is not None
        offset = self._offset_function(*(point[name] for name in self._offset_inputs))
        if not np.isfinite(offset).all():
            line = int(np.argmin(np.isfinite(offset)))
            raise ValueError(f"The offset is {offset[line]} on line {line} (counting from 0).")
        return self._problem.outcome.at.offset + offset[self._problem.outcome.index]
