"""The compiled Gibbs sampler as a PyMC step method, with a chain for each matrix model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
from numpy.random import Generator
from pymc.step_methods.compound import Competence, CompoundStep, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.graph.traversal import ancestors
from scipy import special

from imc_prob._gibbs.chain import Chain, acceptance_names
from imc_prob._model.free import FreeVariables
from imc_prob._pymc.built import Built, EditedModelError, all_built, built_of
from imc_prob._pymc.generations import ChainStep, other_steps, wants_external_nuts
from imc_prob._pymc.graph import OBSERVED
from imc_prob._support.checks import check_count
from imc_prob._support.types import Array
from imc_prob._support.warnings import warn

Point = dict[str, Array]
Snapshot = tuple[Point, Point] | None

# The first search for the sparse basis sees the user's variables at their initial values, which
# can hide the signal. So it is repeated, this far into the warm-up.
_SECOND_START = 0.2

# PyMC 5 does not tell the length of the warm-up. Tuning lasts until it says stop, and the second
# start comes as early as in a warm-up of this length.
_SHORT_TUNE = 100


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
        lower = {name: law.arguments["m"] for name, law, *_ in noise if law.family == "Pareto"}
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
        self.restore(None)

    def snapshot(self) -> Snapshot:
        """Give everything that the next update depends on, but for the point and the rng."""
        return None if self._chain is None else (self._chain.snapshot(), self._written)

    def restore(self, snapshot: Snapshot, rng: Any = None) -> None:
        """Go back to a `snapshot`. None forgets the chain."""
        self._chain: Chain | None = None
        self._written: Point = {}
        if snapshot is not None:
            self._chain, self._written = Chain(self._problem, rng), snapshot[1]
            self._chain.restore(snapshot[0])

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
            offset = self._offset_function(*(point[name] for name in self._offset_inputs))
            if not np.isfinite(offset).all():
                line = int(np.argmin(np.isfinite(offset)))
                raise ValueError(f"The offset is {offset[line]} on line {line} (counting from 0).")
            index, known = self._problem.outcome.index, self._problem.outcome.at.offset
            chain.set_offset(known + np.broadcast_to(offset, index.shape)[index])
        again = int(_SECOND_START * warm_up[1]) if warm_up and self._offset_inputs else 0
        unchanged = (np.array_equal(point[name], value) for name, value in self._written.items())
        if warm_up and warm_up[0] in (0, again):
            chain.start()
        elif not (self._written and all(unchanged)):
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


@dataclass_state
class GibbsStepState(StepMethodState):
    """Everything that one chain changes."""

    tune: bool
    _iteration: int
    _total: int
    _snapshots: list[Any]


class GibbsStep(ChainStep):
    """Update the variables of `IMC.to_pymc` by one sweep of the compiled Gibbs sampler.

    A plain ``pm.sample()`` chooses this step by itself, and gives the other variables to NUTS.
    Each chain's warm-up begins from its own random start and searches for the sparse basis, so
    ``initvals`` for these variables count only with ``tune=0``. The acceptance rates of its
    Metropolis moves are the sample stats ``imc_acceptance_*``. It raises a ``ValueError`` if the
    model was edited so that the sweep would sample another posterior.

    Parameters
    ----------
    vars : sequence of variables, optional
        All the free variables of one or more calls of `to_pymc`. By default, of every call.
    model : pymc.Model, optional
        By default the enclosing one.
    tune : int, optional
        The length of the warm-up, which PyMC 5 does not tell a step. With variables of your own
        in the offset, the search is repeated a fifth of the way in, or else after 20 sweeps.
    rng : int or numpy.random.Generator, optional
        ``pm.sample`` replaces it for each chain.
    compile_kwargs : dict, optional
        For compiling the offset.
    initial_point, blocked
        Passed by PyMC. The variables are always updated together.
    """

    name = "imc_gibbs"
    _state_class = GibbsStepState

    def __new__(cls, vars: Any = None, *, initial_point: Point | None = None, **kwargs: Any) -> Any:
        if vars is not None and initial_point is not None:  # so pm.sample chose this step
            model = pm.modelcontext(kwargs.get("model"))
            vars = get_value_vars_from_user_vars(vars, model)
            if declined := _declined(model, vars):
                options = {"compile_kwargs": kwargs.get("compile_kwargs")}
                steps = other_steps(model, declined, initial_point=initial_point, **options)
                kept = [each for each in vars if each not in declined]
                return CompoundStep([cls(kept, **kwargs), *steps] if kept else steps)
        chosen = () if vars is None else (vars,)
        return super().__new__(cls, *chosen, **kwargs | {"blocked": True})

    def __init__(
        self,
        vars: Sequence[Any] | None = None,
        *,
        model: pm.Model | None = None,
        tune: int | None = None,
        rng: Any = None,
        compile_kwargs: dict[str, Any] | None = None,
        initial_point: Point | None = None,
        blocked: bool = True,
    ) -> None:
        if tune is not None:
            check_count("tune", tune, 0)
        self._model = model = pm.modelcontext(model)
        given = None if vars is None else get_value_vars_from_user_vars(vars, model)
        rvs = model.free_RVs if given is None else [model.values_to_rvs[each] for each in given]
        self._blocks = [ModelChain(model, built, compile_kwargs or {}) for built in all_built(rvs)]
        self.vars = [each for block in self._blocks for each in block.vars]
        if foreign := [model.values_to_rvs[each] for each in given or [] if each not in self.vars]:
            raise EditedModelError(f"IMC.to_pymc did not create {_names(foreign)}")
        if not self.vars:
            raise EditedModelError("it has no variables from IMC.to_pymc")
        if left := [model.values_to_rvs[each] for each in self.vars if given and each not in given]:
            raise EditedModelError(f"it updates its variables together, but lacks {_names(left)}")
        stats = [name for block in self._blocks for name in block.stats.values()]
        self.stats_dtypes = [dict.fromkeys(stats, float)]
        self.stats_dtypes_shapes: dict[str, Any] = {name: (float, []) for name in stats}
        self.rng = get_random_generator(rng)
        self._total = tune or _SHORT_TUNE
        self._begin_chain(None)

    def _begin_chain(self, tune: int | None) -> None:
        """Forget the last chain, and see that the model was not edited in the meantime."""
        self.tune, self._iteration, self._total = True, 0, tune or self._total
        for block in self._blocks:
            block.built.check(self._model)
            block.restore(None)

    @property
    def _snapshots(self) -> list[Any]:
        return [block.snapshot() for block in self._blocks]

    @_snapshots.setter
    def _snapshots(self, snapshots: list[Any]) -> None:
        for block, snapshot in zip(self._blocks, snapshots, strict=True):
            block.restore(snapshot, self.rng)

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        """Give the next point, and the acceptance rates."""
        point = dict(point)  # the trace relies on the order of its keys
        warm_up, stats = (self._iteration, self._total) if self.tune else None, dict[str, Any]()
        for block in self._blocks:
            stats |= block.update(point, self.rng, warm_up)
        self._iteration += 1
        return point, [stats]

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        """Claim the variables of `to_pymc`, unless the model around them rules that out."""
        if not (built := built_of(var)) or wants_external_nuts():
            return Competence.INCOMPATIBLE
        model = pm.Model.get_context(error_if_none=False)
        if model is None or var not in model.free_RVs:
            return Competence.IDEAL  # until `_declined` sees the model
        # Declining this early lets PyMC give one NUTS all the variables.
        ours = [rv for rv in model.free_RVs if built_of(rv) is built]
        if (reason := _objection(model, built, ours)) and var is ours[0]:  # so as to say it once
            _decline(reason)
        return Competence.INCOMPATIBLE if reason else Competence.IDEAL


def _names(variables: Sequence[Any]) -> str:
    return ", ".join(repr(each.name) for each in variables)


def _objection(model: pm.Model, built: Built, offered: list[Any]) -> str | None:
    """Say why the step cannot take a matrix model, of whose variables it was offered some."""
    try:
        built.check(model)
    except EditedModelError as reason:
        return reason.args[0]
    taken = [rv for rv in model.free_RVs if built_of(rv) is built and rv not in offered]
    return f"another step was given {_names(taken)}" if taken else None


def _decline(reason: str) -> None:
    warn(
        f"imc_prob.GibbsStep declines this model: {reason}. PyMC's own samplers take over. They "
        "are slower, and mix very poorly under a point-mass prior, so check convergence, and "
        "consider SpikeSlab(spike_ratio=0.05) or the Laplace prior."
    )


def _declined(model: pm.Model, values: Sequence[Any]) -> list[Any]:
    """Give those of the value variables that ``pm.sample`` offers which must go to other steps."""
    rvs, declined = [model.values_to_rvs[each] for each in values], []
    for built in all_built(rvs):
        if reason := _objection(model, built, rvs):
            _decline(reason)
            declined += [model.rvs_to_values[rv] for rv in rvs if built_of(rv) is built]
    return declined
