"""Everything that depends on PyMC's version, or on how ``pm.sample`` works inside."""

import inspect
from collections.abc import Sequence
from typing import Any

import pymc as pm
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep


class ChainStep(BlockedStep):
    """A step that is told when a new chain begins."""

    def _begin_chain(self, tune: int | None) -> None:
        """Forget the last chain. ``tune`` is the length of the warm-up, if PyMC tells it."""
        raise NotImplementedError

    def set_rng(self, rng: Any) -> None:  # PyMC 5
        super().set_rng(rng)
        self._begin_chain(None)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:  # PyMC 6
        super().setup_chain(rng, tune, draws)
        self._begin_chain(tune)


def other_steps(model: pm.Model, values: Sequence[Any], **options: Any) -> list[Any]:
    """Give the steps that PyMC would choose for some value variables, were it not for ours."""
    methods = [each for each in STEP_METHODS if not issubclass(each, ChainStep)]
    _, chosen = assign_step_methods(model, methods=methods)
    chosen = {method: [v for v in given if v in values] for method, given in chosen.items()}
    steps = instantiate_steppers(model, [], chosen, **options)
    return steps if isinstance(steps, list) else [steps]


def wants_external_nuts() -> bool:
    """Say whether we are inside ``pm.sample(nuts_sampler="nutpie")`` or the like.

    PyMC refuses that call if any step but NUTS claims a variable, and has no way to tell a step.
    No draw depends on the answer: a wrong False ends in PyMC's own error.
    """
    return locals_of(pm.sample).get("nuts_sampler") not in (None, "pymc")


def locals_of(function: Any) -> dict[str, Any]:
    """Give a function's local variables if we are inside a call of it, and else none."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not inspect.unwrap(function).__code__:
        frame = frame.f_back
    return {} if frame is None else dict(frame.f_locals)
