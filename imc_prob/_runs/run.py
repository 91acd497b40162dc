"""A run of several chains that can stop after any sweep and go on later, with the same draws."""

import math
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imc_prob._gibbs.chain import acceptance_names
from imc_prob._model.draws import Draws
from imc_prob._model.problem import Problem
from imc_prob._runs.budget import allocate, bytes_per_draw, require_disk
from imc_prob._support.memory import GB
from imc_prob._support.types import Array, State

LOG_LIKELIHOOD = "total_log_likelihood"
_FEWEST_DRAWS, _SHORTEST_CHAIN = 1000, 100  # 50 draws then lie beyond each end of a 90% interval


@dataclass(frozen=True)
class Plan:
    """What the user asked for."""

    seed: int
    chains: int
    tune: int
    draws: int | None  # None leaves it to the rounds
    thin: int | None  # likewise
    memory_gb: float
    budget: int = 0  # sweeps of a chain, once the usual number have run out and it is extended

    @property
    def first_draws(self) -> int:
        """Those of each chain in the first round."""
        return self.draws or max(math.ceil(_FEWEST_DRAWS / self.chains), _SHORTEST_CHAIN)


class Round(NamedTuple):
    """How far every chain is to go: it keeps each ``thin``-th sweep, until it has ``draws``."""

    draws: int
    thin: int

    @property
    def sweeps(self) -> int:
        """Those after warm-up, in this round and all before it."""
        return self.draws * self.thin


@dataclass(frozen=True)
class Progress:
    """Where one chain stands."""

    chain: int
    tuned: int = 0  # warm-up sweeps taken
    sweeps: int = 0  # sweeps taken since
    rng_state: dict[str, Any] | None = None  # None until the chain has its start
    snapshot: dict[str, Array] = field(default_factory=dict)

    @property
    def counts(self) -> dict[str, Any]:
        """All but the arrays."""
        return {name: value for name, value in vars(self).items() if name != "snapshot"}


@dataclass
class Run:
    """Chains on their way through rounds. Its draws are those of one fixed run to `round`."""

    problem: Problem
    plan: Plan
    seed: int  # the default one of predictions
    round: Round
    chains: list[Progress]
    sink: "Sink"
    ended: bool = False  # whether the last round is over

    @classmethod
    def new(cls, problem: Problem, plan: Plan, seed: int) -> "Run":
        """Set up chains that have not started, with their draws in memory."""
        chains = [Progress(chain) for chain in range(plan.chains)]
        return cls(problem, plan, seed, Round(0, plan.thin or 1), chains, Memory())

    @property
    def taken(self) -> Array:
        """The number of draws that each chain has."""
        return np.array([each.sweeps // self.round.thin for each in self.chains])

    @property
    def unfinished(self) -> list[Progress]:
        return [each for each in self.chains if each.sweeps < self.round.sweeps]

    def begin(self, following: Round) -> None:
        """Go on to another round, whose thinning is a multiple of this one's."""
        if (most := max(each.sweeps for each in self.chains) // following.thin) > following.draws:
            raise ValueError(
                f"The saved run has a chain of {most} draws, so it cannot end at "
                f"draws={following.draws}. Ask for at least that many, or load it."
            )
        self.sink.prepare(self, following)
        self.round, self.ended = following, False

    def draws(self) -> Draws:
        """Give the most draws that form chains of equal length."""
        taken = self.taken
        length = int(max(taken, key=lambda count: count * np.sum(taken >= count)))
        return self.sink.draws(self, np.flatnonzero(taken >= length), length)


class Sink(ABC):
    """Where a run's draws go."""

    is_saved = False  # whether `commit` is worth a pause now and then

    @abstractmethod
    def prepare(self, run: Run, following: Round) -> None:
        """Make room for a round, or refuse it."""

    @abstractmethod
    def append(self, run: Run, chain: int, sweep: int, draw: State) -> None:
        """Keep a chain's next draw. Each chain's thread calls this."""

    def commit(self, run: Run) -> None:  # noqa: B027  (memory has nothing to do)
        """Save the run as it stands, while its chains are paused."""

    @abstractmethod
    def draws(self, run: Run, chains: Array, length: int) -> Draws:
        """Give some chains' first draws, at the present thinning."""

    def whole(self, run: Run) -> State:
        """Give arrays (chain, draw, ...) of every draw, with zeros after a shorter chain's last."""
        longest = self.draws(run, np.arange(len(run.chains)), int(run.taken.max()))
        return {name: longest.by_chain(name) for name in longest}

    @abstractmethod
    def continued(self, run: Run) -> AbstractContextManager[Run]:
        """Give a run that goes on from this one, and leaves it as it is."""


class Memory(Sink):
    """Arrays (chain, draw, ...). Those that exceed ``memory_gb`` lie in temporary files."""

    def __init__(self, arrays: State | None = None) -> None:
        self.arrays = arrays or {}

    def prepare(self, run: Run, following: Round) -> None:
        step = following.thin // run.round.thin
        arrays = self._room(run, len(run.chains), following.draws)
        for name, old in self.arrays.items():
            for chain, count in enumerate(run.taken):
                arrays[name][chain, : count // step] = old[chain, step - 1 : count : step]
        self.arrays = arrays

    def append(self, run: Run, chain: int, sweep: int, draw: State) -> None:
        for name, value in draw.items():
            self.arrays[name][chain, sweep // run.round.thin - 1] = value

    def draws(self, run: Run, chains: Array, length: int) -> Draws:
        if (chains.size, length) == self.arrays[LOG_LIKELIHOOD].shape:
            return Draws.of_chains(self.arrays)
        arrays = self._room(run, chains.size, length)
        for name, old in self.arrays.items():
            for line, chain in enumerate(chains):
                arrays[name][line] = old[chain, :length]
        return Draws.of_chains(arrays)

    def whole(self, run: Run) -> State:
        return {name: values[:, : run.taken.max()] for name, values in self.arrays.items()}

    @contextmanager
    def continued(self, run: Run) -> Iterator[Run]:
        # `prepare` makes new arrays before anything is written.
        yield replace(run, chains=list(run.chains), sink=Memory(self.arrays))

    def _room(self, run: Run, chains: int, draws: int) -> State:
        needed = chains * draws * bytes_per_draw(run.problem)
        if spills := needed > run.plan.memory_gb * GB:
            advice = "Raise memory_gb, or name a folder on a larger disk with store=."
            require_disk(Path(tempfile.gettempdir()), needed, advice)
        return room_for_draws(run.problem, (chains, draws), spills, self.arrays)


def room_for_draws(
    problem: Problem, leading: tuple[int, ...], on_disk: bool = False, saved: Iterable[str] = ()
) -> State:
    """Allocate the state, the log-likelihood and the rates of today's moves and ``saved`` ones."""
    figures = (LOG_LIKELIHOOD, *acceptance_names(problem), *saved)
    return {name: np.full(leading, np.nan) for name in figures} | {
        each.key: allocate(leading + each.start.shape, each.stored_as, on_disk)
        for each in problem.parameters
    }
