"""The compiled Gibbs sampler as a PyMC step method."""

from collections.abc import Sequence
from typing import Any, ClassVar

import pymc as pm
from pymc.step_methods.compound import Competence, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator, get_value_vars_from_user_vars

from imc_prob._pymc.block import Block, Point
from imc_prob._pymc.built import Built, EditedModelError, all_built, built_of
from imc_prob._pymc.generations import ChainStep, current_request
from imc_prob._support.warnings import warn

_USUAL_TUNE = 500  # assumed when PyMC does not tell
_NO_NUTS = (
    "pm.sample was given options for NUTS, such as target_accept, but imc_prob.GibbsStep takes "
    "every variable of this model, and has no step size to tune. Leave them out, or pass "
    "step=pm.NUTS(target_accept=...) to use NUTS instead."
)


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
    ``initvals`` for these variables count only with ``tune=0``.

    Parameters
    ----------
    vars : sequence of variables, optional
        All the free variables of one or more calls of `to_pymc`. By default, of every call.
    model : pymc.Model, optional
        By default the enclosing one.
    rng : int or numpy.random.Generator, optional
        ``pm.sample`` replaces it for each chain.
    compile_kwargs : dict, optional
        For compiling the offset.
    initial_point, blocked
        Passed by PyMC. The variables are always updated together.

    Raises
    ------
    ValueError
        If the model was edited so that the sweep would sample another posterior.
    """

    name = "imc_gibbs"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {}
    _state_class = GibbsStepState

    def __new__(cls, vars: Any = None, **kwargs: Any) -> "GibbsStep":
        chosen = () if vars is None else (vars,)
        return super().__new__(cls, *chosen, **kwargs | {"blocked": True})

    def __init__(
        self,
        vars: Sequence[Any] | None = None,
        *,
        model: pm.Model | None = None,
        rng: Any = None,
        compile_kwargs: dict[str, Any] | None = None,
        initial_point: Point | None = None,
        blocked: bool = True,
    ) -> None:
        model = pm.modelcontext(model)
        given = None if vars is None else get_value_vars_from_user_vars(vars, model)
        rvs = model.free_RVs if given is None else [model.values_to_rvs[each] for each in given]
        try:
            self._blocks = [Block(model, built, compile_kwargs or {}) for built in all_built(rvs)]
            self.vars = [each for block in self._blocks for each in block.vars]
            _check_given([model.values_to_rvs[each] for each in self.vars], given and rvs)
        except EditedModelError as reason:
            raise ValueError(f"GibbsStep cannot sample this model: {reason}.") from None
        request = current_request()
        if request.has_nuts_options and len(self.vars) == len(model.value_vars):
            raise ValueError(_NO_NUTS)  # PyMC would refuse too, without saying why
        self.rng = get_random_generator(rng)
        self._total = request.tune or _USUAL_TUNE
        self._begin_chain(None)

    def _begin_chain(self, tune: int | None) -> None:
        """Forget the last chain."""
        self.tune, self._iteration, self._total = True, 0, tune or self._total
        for block in self._blocks:
            block.reset()

    @property
    def _snapshots(self) -> list[Any]:
        return [block.snapshot() for block in self._blocks]

    @_snapshots.setter
    def _snapshots(self, snapshots: list[Any]) -> None:
        for block, snapshot in zip(self._blocks, snapshots, strict=True):
            block.restore(snapshot, self.rng)

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        """Give the next point, and no statistics."""
        point = dict(point)  # the trace relies on the order of its keys
        for block in self._blocks:
            block.update(point, self.rng, (self._iteration, self._total) if self.tune else None)
        self._iteration += 1
        return point, [{}]

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        """Claim the variables of `to_pymc`, unless the model around them rules that out."""
        built = built_of(var)
        return Competence.IDEAL if built and _accepts(built, var) else Competence.INCOMPATIBLE


def _names(variables: Sequence[Any]) -> str:
    return ", ".join(repr(each.name) for each in variables)


def _check_given(ours: list[Any], given: list[Any] | None) -> None:
    if foreign := [each for each in given or [] if each not in ours]:
        raise EditedModelError(f"IMC.to_pymc did not create {_names(foreign)}")
    if not ours:
        raise EditedModelError("it has no variables from IMC.to_pymc")
    if missing := [each for each in ours if each not in (given or ours)]:
        raise EditedModelError(f"it updates its variables together, but lacks {_names(missing)}")


def _accepts(built: Built, var: Any) -> bool:
    request = current_request()
    if request.external_nuts:
        return False
    if (model := request.model) is None or var not in model.free_RVs:
        return True
    ours = [rv for rv in model.free_RVs if built_of(rv) is built]
    taken = [rv for rv in ours if model.rvs_to_values[rv] in request.assigned]
    try:
        built.check(model)
        if taken:
            raise EditedModelError(f"another step was given {_names(taken)}")
    except EditedModelError as reason:
        if var is next((rv for rv in ours if rv not in taken), None):  # so as to say it once
            warn(
                f"imc_prob.GibbsStep declines this model: {reason}. PyMC's own samplers take "
                "over. They are slower, and mix very poorly under a point-mass prior, so check "
                "convergence, and consider SpikeSlab(spike_ratio=0.05) or the Laplace prior."
            )
        return False
    return True
