"""``fit(sampler="nuts")``: PyMC's NUTS on the same model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from threadpoolctl import threadpool_limits

from imc_prob._model.problem import Problem
from imc_prob._pymc.build import start_values
from imc_prob._pymc.graph import Graph
from imc_prob._runs.run import Plan
from imc_prob._runs.sampling import Resources
from imc_prob._support.types import Array, State

_STATS = ("diverging", "energy", "tree_depth", "n_steps", "step_size", "acceptance_rate")
_TARGET_ACCEPT = 0.9  # learned scales make funnels


class _CutShortError(Exception):
    """Stands for a KeyboardInterrupt, which PyMC would swallow."""


@contextmanager
def _stopping_at_ctrl_c(steps: int) -> Iterator[Callable[..., None]]:
    """Give a callback for ``pm.sample``, which would go on to the next chain."""
    taken = 0

    def count(trace: Any, draw: Any) -> None:
        nonlocal taken
        if taken < draw.chain * steps:
            raise _CutShortError
        taken += 1

    try:
        yield count
    except _CutShortError:
        raise KeyboardInterrupt from None
    except SystemError as error:  # how Numba reports an interrupt inside a compiled call
        cause = error.__cause__
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt):
            raise cause from None
        raise


def sample_nuts(
    problem: Problem, plan: Plan, resources: Resources, target_accept: float | None
) -> tuple[State, dict[str, Array]]:
    """Give the draws, and NUTS's statistics (chain, draw). Each chain has its own start."""
    draws, tune, chains = plan.first_draws, plan.tune, plan.chains
    *start_rngs, rng = np.random.default_rng(plan.seed).spawn(chains + 1)
    model = pm.Model(model=None)
    graph = Graph(model, problem, unit=1.0)
    graph.add_likelihood(graph.add_latent(with_likelihood=True))
    names = [each.name for each in problem.variables]
    # Rounding, and so the draws, would otherwise depend on the cores and on the compile cache.
    with (
        threadpool_limits(1),
        pytensor.config.change_flags(numba__fastmath=False),
        _stopping_at_ctrl_c(tune + draws) as callback,
    ):
        idata = pm.sample(
            draws,
            tune=tune,
            chains=chains,
            # A fork can hang beside threads, such as Polars's. A spawn runs the script again.
            cores=1,
            callback=callback,
            blas_cores=None,
            model=model,
            nuts_sampler="pymc",
            init="adapt_diag",
            initvals=[start_values(problem, each) for each in start_rngs],
            target_accept=target_accept or _TARGET_ACCEPT,
            var_names=names,
            random_seed=rng,
            progressbar=resources.progressbar,
            quiet=not resources.progressbar,
            compute_convergence_checks=False,
        )
    if idata.posterior[names[0]].shape[:2] != (chains, draws):
        raise KeyboardInterrupt  # which PyMC swallows, to return what it has
    named = {name: idata.posterior[name].to_numpy() for name in names}
    stats = {name: idata.sample_stats[name].to_numpy() for name in _STATS}
    return problem.packed(named), stats
