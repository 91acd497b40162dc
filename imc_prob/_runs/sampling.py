"""Plan, size and carry out a run of the Gibbs sampler."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import psutil

from imc_prob._model.problem import Problem
from imc_prob._runs.budget import held_beside_store, require_sampler_memory, storage_stride
from imc_prob._runs.run import Plan, Run
from imc_prob._runs.schedule import complete
from imc_prob._support.checks import check_count
from imc_prob._support.warnings import warn


@dataclass(frozen=True)
class Resources:
    """Where chains run. None of this changes a draw."""

    cores: int | None
    executor: Any
    progressbar: bool

    def __post_init__(self) -> None:
        if self.cores is not None:
            check_count("cores", self.cores)
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise TypeError(f"executor must have a submit method, but is {self.executor!r}.")

    def threads(self, chains: int) -> int:
        """Give the number of chains that run at once on this machine."""
        process = psutil.Process()
        cpus = (
            len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
        )
        return min(chains, self.cores or cpus or 1)


def budgeted(
    problem: Problem, plan: Plan, chains: int, resources: Resources, on_disk: bool = False
) -> Plan:
    """Set the plan's stride from its memory budget, and check that the run fits in memory."""
    if on_disk:
        if resources.executor is not None:
            raise ValueError(
                "store cannot be combined with executor, whose chains come back whole in memory. "
                "Use cores=."
            )
        held = held_beside_store(problem, chains, plan.draws, plan.memory_gb)
        require_sampler_memory(problem, chains, resources.threads(chains), held)
        return plan
    stride = storage_stride(problem, chains, plan.draws, plan.memory_gb)
    plan = replace(plan, stride=max(stride, plan.stride))  # draws once dropped cannot come back
    at_once = resources.threads(chains) if resources.executor is None else 0
    require_sampler_memory(problem, chains, at_once, plan.stored)
    if plan.stride > 1:
        warn(
            f"To stay within memory_gb={plan.memory_gb:g}, only one draw in {plan.stride} is "
            f"stored: {plan.stored} for each chain. fit(store=folder) keeps them all, on disk."
        )
    return plan


def sample(
    problem: Problem, run: Run, resources: Resources, save: Callable[[], None] | None = None
) -> None:
    """Finish a run in place. Ctrl-C leaves it partial, or is raised again if it has no draws."""
    try:
        complete(
            problem,
            run,
            cores=resources.threads(len(run.chains)),
            executor=resources.executor,
            progressbar=resources.progressbar,
            save=save,
        )
    except KeyboardInterrupt:
        if save:
            save()
        if not run.has_draws:
            raise
        warn("Sampling was interrupted: the result holds the draws so far, and is marked partial.")
