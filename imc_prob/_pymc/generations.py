"""Everything that depends on PyMC's version, or on how ``pm.sample`` works inside."""

import inspect
from typing import Any, NamedTuple

import pymc as pm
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


def register(step: type) -> None:
    """Offer a step to ``pm.sample``; first, because ties go to the earlier entry."""
    if step not in STEP_METHODS:
        STEP_METHODS.insert(0, step)


class Request(NamedTuple):
    """What ``pm.sample`` was asked to do."""

    model: pm.Model | None
    assigned: set[Any]  # value variables that the user gave to a step
    external_nuts: bool
    tune: int | None
    has_nuts_options: bool  # such as target_accept


def current_request() -> Request:
    """Read the arguments of the ``pm.sample`` call above us.

    PyMC shows a step's ``competence`` one variable and nothing else. This only lets us decline
    politely: the step's constructor, which is given the model, checks it again.
    """
    arguments: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame is not None:
        is_pymc = frame.f_globals.get("__name__") == "pymc.sampling.mcmc"
        if is_pymc and frame.f_code.co_name in ("assign_step_methods", "sample"):
            arguments = dict(frame.f_locals) | arguments
        frame = frame.f_back
    given = arguments.get("step") or []
    steps = given if isinstance(given, list | tuple) else [given]
    return Request(
        model=arguments.get("model") or pm.Model.get_context(error_if_none=False),
        assigned={var for step in steps for var in step.vars},
        external_nuts=arguments.get("nuts_sampler") not in (None, "pymc"),
        tune=arguments.get("tune"),
        has_nuts_options="nuts" in arguments.get("kwargs", {}),
    )
