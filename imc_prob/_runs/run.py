"""A run of several chains that can stop after any sweep and go on later, with the same draws."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from imc_prob._gibbs.chain import Chain, acceptance_names
from imc_prob._gibbs.workspace import Layout
from imc_prob._model.parameters import State, empty_draws, select_draws
from imc_prob._model.problem import Problem
from imc_prob._runs.pilot import Course, Pilot
from imc_prob._support.types import Array

LOG_LIKELIHOOD = "total_log_likelihood"
PILOT = "pilot"  # in the snapshot of a chain whose thinning is yet to be chosen


@dataclass(frozen=True)
class Plan:
    """What each chain is to do."""

    seed: int
    tune: int
    draws: int
    thin: int | None  # sweeps for each draw; None leaves it to the warm-up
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

    def behind(self, course: Course) -> list[Progress]:
        """Give the chains that have not come to the end of a course."""
        return [each for each in self.unfinished if course.thin or each.tuned < course.warm_up]

    @property
    def has_draws(self) -> bool:
        """Whether any chain has stored a draw."""
        return any(self.stored(each) for each in self.chains)

    @property
    def on_disk(self) -> bool:
        """Whether the draws go to a folder."""
        return False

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

    @contextmanager
    def continued(
        self, problem: Problem, plan: Plan
    ) -> Iterator[tuple["Run", Callable[[], None] | None]]:
        """Give a run that goes on from this one and leaves it as it is, and any way to save it."""
        yield self.replanned(problem, plan), None

    def keep(self, chain: int, place: int, values: State) -> None:
        """Store a chain's next draw."""
        put_draw(self.draws, (chain, place), values)

    def usable(self) -> tuple[Array | slice, slice]:
        """Index the most stored draws that form chains of equal length."""
        counts = np.array([self.stored(each) for each in self.chains])
        length = max(counts, key=lambda count: count * np.sum(counts >= count))
        return np.flatnonzero(counts >= length) if self.unfinished else slice(None), slice(length)

    def usable_draws(self) -> State:
        """Give the draws that `usable` indexes."""
        draws = select_draws(self.draws, *self.usable())
        return {name: np.ascontiguousarray(each) for name, each in draws.items()}


def put_draw(draws: State, place: int | tuple[int, int], values: State) -> None:
    """Write one draw of every array."""
    for name, value in values.items():
        draws[name][place] = value


def new_store(problem: Problem, *leading: int) -> State:
    """Allocate draws of the state, the log-likelihood and the last sweep's acceptance rates."""
    scalars = {name: np.zeros(leading) for name in (LOG_LIKELIHOOD, *acceptance_names(problem))}
    return empty_draws(problem.parameters, *leading) | scalars


def fill_draws(draws: State, saved: State, axis: int) -> None:
    """Move saved draws to the start of a `new_store`, whose draws lie along this axis."""
    start = (*[slice(None)] * axis, slice(saved["row_coef"].shape[axis]))
    for name, values in draws.items():
        # A move that the run's release lacked has no acceptance rate.
        is_new = name.startswith("acceptance_") and name not in saved
        values[start] = np.nan if is_new else saved.pop(name)


class _StoppedError(Exception):
    """The start was interrupted. It is short, so it is simply taken again."""


def advance(
    problem: Problem,
    layout: Layout | None,
    plan: Plan,
    course: Course,
    progress: Progress,
    keep: Callable[[int, State], None],
    stop: Callable[[bool], bool] = lambda resumable: False,
    tick: Callable[..., None] = lambda thin=0: None,
) -> Progress:
    """Run one chain to the end of a course, or until ``stop(resumable)`` between two sweeps.

    Stored draws go to ``keep(place, values)``. A sweep of the start calls ``tick(None)``, one of
    warm-up ``tick()``, and a later one ``tick(thin)``.
    """

    def check() -> None:
        if stop(False):
            raise _StoppedError
        tick(None)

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
    pilot = None if course.thin else Pilot(chain, course.warm_up, progress.snapshot.get(PILOT))
    while not thin and tuned < course.warm_up and not stop(True):
        chain.warm_up(tuned)
        if pilot:
            pilot.record(tuned)
        tuned += 1
        tick()
    if not thin and tuned >= course.warm_up:
        thin = course.thin
    while sweeps < plan.draws * thin and not stop(True):
        rates = chain.sweep()
        sweeps += 1
        if sweeps % (thin * plan.stride) == 0:
            place = sweeps // (thin * plan.stride) - 1
            keep(place, chain.state() | rates | {LOG_LIKELIHOOD: chain.log_likelihood()})
        tick(thin)
    if not np.isfinite(chain.x).all():
        raise FloatingPointError(
            "The sampler overflowed. Check for extreme values, offsets or fixed scales."
        )
    snapshot = chain.snapshot() | ({PILOT: pilot.traces} if pilot else {})
    state = dict(rng.bit_generator.state)
    return replace(
        progress, tuned=tuned, sweeps=sweeps, thin=thin, rng_state=state, snapshot=snapshot
    )
