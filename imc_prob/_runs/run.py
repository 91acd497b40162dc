"""A run of several chains that can stop after any sweep and go on later, with the same draws."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from imc_prob._gibbs.chain import Chain, acceptance_names
from imc_prob._gibbs.workspace import Layout
from imc_prob._model.parameters import State, empty_draws, select_draws
from imc_prob._model.problem import Problem
from imc_prob._runs.thinning import Pilot
from imc_prob._support.types import Array

LOG_LIKELIHOOD = "total_log_likelihood"


@dataclass(frozen=True)
class Plan:
    """What each chain is to do."""

    seed: int
    tune: int
    draws: int
    thin: int | None  # sweeps for each draw; None lets each chain choose in warm-up
    memory_gb: float
    stride: int  # only every stride-th draw is stored

    @property
    def stored(self) -> int:
        """The number of draws that a finished chain has stored."""
        return self.draws // self.stride


@dataclass(frozen=True)
class Progress:
    """Where one chain stands."""

    chain: int
    tuned: int = 0  # warm-up sweeps taken
    sweeps: int = 0  # sweeps taken since
    thin: int = 0  # 0 until warm-up ends
    rng_state: dict[str, Any] | None = None  # None until the chain has its start
    snapshot: dict[str, Array] = field(default_factory=dict)

    @property
    def draws(self) -> int:
        """The number of draws taken."""
        return self.sweeps // self.thin if self.thin else 0


@dataclass
class Run:
    """Chains, and room (chain, draw, ...) for the draws that they store."""

    plan: Plan
    chains: list[Progress]
    draws: State

    @classmethod
    def new(cls, problem: Problem, plan: Plan, chains: int) -> "Run":
        """Set up chains that have not started."""
        return cls(
            plan, [Progress(c) for c in range(chains)], new_store(problem, chains, plan.stored)
        )

    @property
    def unfinished(self) -> list[Progress]:
        """The chains that still have draws to take."""
        return [each for each in self.chains if each.draws < self.plan.draws]

    @property
    def has_draws(self) -> bool:
        """Whether any chain has stored a draw."""
        return any(self.stored(each) for each in self.chains)

    def stored(self, progress: Progress) -> int:
        """Count the draws that a chain has stored."""
        return progress.draws // self.plan.stride

    def replanned(self, problem: Problem, plan: Plan) -> "Run":
        """Copy the run for a plan with no fewer draws, whose stride is a multiple of this one's."""
        longer = Run(plan, list(self.chains), new_store(problem, len(self.chains), plan.stored))
        step = plan.stride // self.plan.stride
        for each in self.chains:
            count = longer.stored(each)
            for name, values in self.draws.items():
                longer.draws[name][each.chain, :count] = values[each.chain, step - 1 :: step][
                    :count
                ]
        return longer

    def usable_draws(self) -> State:
        """Give the most stored draws that form chains of equal length."""
        counts = np.array([self.stored(each) for each in self.chains])
        length = max(counts, key=lambda count: count * np.sum(counts >= count))
        chains = np.flatnonzero(counts >= length)
        return select_draws(self.draws, chains if self.unfinished else slice(None), slice(length))


def new_store(problem: Problem, *leading: int) -> State:
    """Allocate draws of the state, the log-likelihood and the last sweep's acceptance rates."""
    scalars = {name: np.zeros(leading) for name in (LOG_LIKELIHOOD, *acceptance_names(problem))}
    return empty_draws(problem.parameters, *leading) | scalars


class _StoppedError(Exception):
    """The start was interrupted. It is short, so it is simply taken again."""


def advance(
    problem: Problem,
    layout: Layout | None,
    plan: Plan,
    progress: Progress,
    store: State,
    stop: Callable[[bool], bool] = lambda resumable: False,
    tick: Callable[[], object] = lambda: None,
) -> Progress:
    """Run one chain until it finishes, or until ``stop(resumable)`` is true between two sweeps.

    Draws go into ``store`` (draw, ...), and ``tick`` is called for each warm-up sweep and draw.
    """

    def check() -> None:
        if stop(False):
            raise _StoppedError

    rng = np.random.default_rng(np.random.SeedSequence(plan.seed, spawn_key=(progress.chain,)))
    chain = Chain(problem, rng, layout)
    if progress.rng_state is None:
        try:
            chain.start(check)
        except _StoppedError:
            return progress
    else:
        chain.restore(progress.snapshot)
        rng.bit_generator.state = progress.rng_state

    tuned, sweeps, thin = progress.tuned, progress.sweeps, progress.thin
    # A given thin needs no pilot, and one of length 0 records nothing.
    pilot = Pilot(chain, 0 if thin or plan.thin else plan.tune, progress.snapshot.get("pilot"))
    while not thin:
        if tuned >= plan.tune and (thin := plan.thin or pilot.verdict(tuned)):
            break
        if stop(True):
            break
        chain.warm_up(tuned, plan.tune)
        pilot.record(tuned)
        tuned += 1
        if tuned <= plan.tune:
            tick()
    while sweeps < plan.draws * thin and not stop(True):
        rates = chain.sweep()
        sweeps += 1
        if sweeps % (thin * plan.stride) == 0:
            place = sweeps // (thin * plan.stride) - 1
            for name, value in (
                chain.state() | rates | {LOG_LIKELIHOOD: chain.log_likelihood()}
            ).items():
                store[name][place] = value
        if sweeps % thin == 0:
            tick()
    if not np.isfinite(chain.x).all():
        raise FloatingPointError(
            "The sampler overflowed. Check for extreme values, offsets or fixed scales."
        )
    snapshot = chain.snapshot() | ({} if thin else {"pilot": pilot.traces})
    state = dict(rng.bit_generator.state)
    return replace(
        progress, tuned=tuned, sweeps=sweeps, thin=thin, rng_state=state, snapshot=snapshot
    )
