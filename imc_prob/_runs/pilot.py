"""What a chain notes in warm-up, so that the thinning can be chosen from how it mixed."""

from dataclasses import dataclass

import numpy as np

from imc_prob._gibbs.chain import Chain
from imc_prob._support.types import Array

_WATCHED_CELLS = 200


@dataclass(frozen=True)
class Course:
    """How far all chains are to go, as far as is known."""

    warm_up: int  # sweeps
    thin: int  # sweeps for each draw; while it is 0, chains are traced, and stop after warm-up


class Pilot:
    """Traces (sweeps, cells + 1) of random cells, and last of the log-likelihood."""

    def __init__(self, chain: Chain, sweeps: int, earlier: Array | None) -> None:
        # Not observed cells, which would favour the ids that are best known, and mix best. Nor
        # those of `diagnose`, which is to stay a check on this choice.
        rng = np.random.default_rng(1)
        self._chain = chain
        self._watched = [rng.integers(s.size, size=_WATCHED_CELLS) for s in chain.problem.sides]
        self.traces = np.zeros((sweeps, _WATCHED_CELLS + 1))
        if earlier is not None:
            self.traces[: len(earlier)] = earlier[:sweeps]

    def record(self, sweep: int) -> None:
        """Note the chain's state after a warm-up sweep."""
        self.traces[sweep, :-1] = self._chain.at_cells(*self._watched)
        self.traces[sweep, -1] = self._chain.log_likelihood()
