"""One Markov chain: its state, its start and its sweep."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from imc_prob._gibbs.corrected import CorrectedSweep, Surrogate
from imc_prob._gibbs.extras import Extras
from imc_prob._gibbs.hyper import update_pools
from imc_prob._gibbs.shears import ShearSchedule, has_shears, shear
from imc_prob._gibbs.start import randomise, to_sparse_basis
from imc_prob._gibbs.sweep import DENSE, EXACT, SPARSE, gibbs_sweep, refresh
from imc_prob._gibbs.workspace import Layout, build_layout, from_tiles, new_halves, to_tiles
from imc_prob._model.problem import Problem
from imc_prob._support.types import Array, State
from imc_prob.likelihoods._base import Intercept
from imc_prob.likelihoods._protocols import Augmented, PartlyScored, StartedByAnother, Switchable

_DENSE_SWEEPS = 50
_SPARSE_SWEEPS = 10
# Dense coefficients of correlated features are too noisy to show the sparse basis at once.
_JUMPS = 3
_PLAIN_SWEEPS = 14  # before a surrogate starts to follow the chain
_SAMPLED_CELLS = 200
_FEW_IDS = 0.1  # past this share of lopsided ids, the corrected sweep repays its threefold cost
_EAGER_SWEEPS, _LEARNING_GAP = 60, 4  # later, the surrogate learns from one sweep in so many


def is_corrected(problem: Problem) -> bool:
    """Say whether chains take the corrected sweep, and not the one on augmented data."""
    likelihood, outcome = problem.likelihood, problem.outcome
    if isinstance(likelihood, PartlyScored):
        return likelihood.partly_scored
    if not isinstance(likelihood, Switchable):
        return not isinstance(likelihood, Augmented)
    return any(likelihood.lopsided(outcome, ids).mean() > _FEW_IDS for ids in outcome.ids)


def acceptance_names(problem: Problem) -> list[str]:
    """Name what `Chain.sweep` reports: a rate for each kind of Metropolis move that it makes."""
    corrected = is_corrected(problem)
    has_own = corrected and any(side.has_own_effects for side in problem.sides)
    made = {
        "rescale": True,
        "shears": has_shears(problem),
        "hamiltonian": corrected,
        "coefficients": corrected,
        "sds": has_own,
        "residuals": has_own,
        "group_sds": corrected and any(side.groups for side in problem.sides),
        "cell_weights": corrected and problem.cell_features is not None,
    }
    return [f"acceptance_{move}" for move in made if made[move]]


class Chain:
    """A chain whose sweeps leave the posterior of a `Problem` exactly invariant."""

    def __init__(self, problem: Problem, rng: Generator, layout: Layout | None = None) -> None:
        self.problem, self.rng = problem, rng
        self._outcome = problem.outcome
        self._likelihood: Any = problem.likelihood  # which is `Augmented` or `Scored`, as needed
        self._is_partly_scored = isinstance(problem.likelihood, PartlyScored)
        self._layout = layout or build_layout(problem)
        self._halves = new_halves(problem, self._layout)
        self._params = self._outcome.start
        self._extras = Extras(problem, self._halves)
        self._shears = ShearSchedule() if has_shears(problem) else None
        self._rates = {name: np.array(np.nan) for name in acceptance_names(problem)}
        surrogate = Surrogate(problem) if is_corrected(problem) else None
        self._corrected = CorrectedSweep(self._halves, surrogate) if surrogate else None
        self.x = np.empty(self._outcome.y.size)  # each observation's latent value
        self.set_offset(problem.outcome.at.offset)

    def set_offset(self, offset: Array) -> None:
        """Replace the observations' offsets (m,)."""
        self._known = (offset if offset.any() else np.zeros(1)) + self._outcome.centre
        self._rebase()

    def start(self, check: Callable[[], None] = lambda: None) -> None:
        """Go from a random point to a good one in the sparse basis, by inexact sweeps.

        ``check`` is called before each, and may raise to stop them.
        """
        if isinstance(self._likelihood, StartedByAnother):
            problem = replace(self.problem, outcome=self._likelihood.starter(self._outcome))
            (first := Chain(problem, self.rng, self._layout)).start(check)
            self.restore(self.state() | first.state())
            return
        self.load(randomise(self.rng, self.problem, self.state()))
        for half in self._halves:
            half.coefficients.included[:] = True  # dense sweeps never look at the zeros
        surrogate = None if self._corrected is None else self._corrected.surrogate
        best = -np.inf
        for iteration in range(_DENSE_SWEEPS + _JUMPS * _SPARSE_SWEEPS):
            check()
            if iteration >= _DENSE_SWEEPS and (iteration - _DENSE_SWEEPS) % _SPARSE_SWEEPS == 0:
                self.load(to_sparse_basis(self.rng, self.problem, self.state()))
            if iteration > 0:
                self._likelihood.update(self.rng, self._outcome, self.x, self._params, None)
            stage = DENSE if iteration < _DENSE_SWEEPS else SPARSE
            self._extras.update_priors(self.rng, stage)
            if surrogate is None or iteration < _PLAIN_SWEEPS:
                self._gibbs_sweep(stage)
                continue
            before = self.state()
            self._gibbs_sweep(stage)
            surrogate.follow(self.x, self._params)
            # Undo a plunge: a surrogate can let a rate overshoot by many powers of ten, and
            # corrected sweeps would not bring it back.
            fit = self.log_likelihood()
            if not fit > 2 * best - self.x.size:
                self.load(before)
            best = max(best, fit)
        if surrogate is not None:
            surrogate.reset(self.x, self._params)

    def warm_up(self, iteration: int) -> None:
        """Take sweep number ``iteration`` of those that also tune the proposals."""
        gap = 1 if iteration < _EAGER_SWEEPS else _LEARNING_GAP
        if self._corrected is not None and iteration % gap == 0:
            # The memory grows, so that the final surrogate averages many settled draws.
            rate = 1 / (5 + iteration / 3 / gap**0.5)
            self._corrected.surrogate.learn(self.x, self._params, rate)
        self.sweep(tuning_rate=2 / (4 + iteration) ** 0.6)

    def sweep(self, tuning_rate: float = 0.0) -> dict[str, float]:
        """Update everything once, and give each move's latest rate: NaN if it was never made."""
        rng, rates = self.rng, {}
        self._update_noise()
        self._extras.update_priors(rng, EXACT)
        if self._shears:
            rates["shears"] = self._shears.now_and_then(rng, self.shear, tuning_rate)
        if self._corrected is None:
            rates["rescale"] = self._gibbs_sweep(EXACT)
        else:
            surrogate = self._corrected.surrogate
            if self._is_partly_scored:  # an augmented cell is its own surrogate, and an exact one
                z, w = self._likelihood.augment(rng, self._outcome, self.x, self._params)
                scorer = self._likelihood.scorer_at(self._outcome, self._params, z, w)
                z, w = np.where(w > 0, z, surrogate.z), np.where(w > 0, w, surrogate.w)
            else:
                scorer = self._likelihood.scorer(self._outcome, self._params)
                z, w = surrogate.z, surrogate.w
            rates |= self._corrected.run(rng, z, w, self._base, scorer, tuning_rate)
            self._refresh()
            moves = self._extras.moves(rng, EXACT, surrogate.z, surrogate.w, self._base, self.x)
            rates |= {name: self._try(move, surrogate) for name, move in moves.items()}
        for move, rate in rates.items():
            self._rates[f"acceptance_{move}"][...] = rate
        return {name: float(rate) for name, rate in self._rates.items()}

    def shear(self) -> float:
        """Try a round of moves between sparse bases, and give the share that were accepted."""
        likelihood, outcome = self._likelihood, self._outcome
        some = slice(None, None, 1 + self.x.size // _SAMPLED_CELLS)
        at = outcome.at.take(some)
        params = outcome.at_cells(self._params, at)
        guess = likelihood.guess(outcome.y[some], at.columns)[0]
        information = self.x.size * float(likelihood.fisher_information(guess, params).mean())

        def log_likelihood() -> float:
            self._refresh()
            return self.log_likelihood()

        return shear(self.rng, self.problem, self._halves, information, log_likelihood)

    def log_likelihood(self) -> float:
        return self._likelihood.total_log_density(self._outcome, self.x, self._params)

    def state(self) -> State:
        state: dict[str, Any] = {name: np.array(value) for name, value in self._params.items()}
        for side, half in zip(self.problem.sides, self._halves, strict=True):
            first = side.first_own
            state[side.key("coef")] = half.coefficients.coef.copy()
            state[side.key("scale")] = half.coefficients.scale.copy()
            state[side.key("own")] = from_tiles(half.rows.own[:, first:], side.size)
            state[side.key("own_sd")] = half.rows.own_sd[first:].copy()
        return state | {name: values.copy() for name, values in self._extras.arrays.items()}

    def load(self, state: State) -> None:
        self._params = {name: np.array(state[name], dtype=float)[()] for name in self._params}
        for side, half in zip(self.problem.sides, self._halves, strict=True):
            first = side.first_own
            half.coefficients.coef[:] = state[side.key("coef")]
            half.coefficients.scale[:] = state[side.key("scale")]
            half.rows.own_sd[first:] = state[side.key("own_sd")]
            to_tiles(state[side.key("own")], half.rows.own[:, first:])
        for name, values in self._extras.arrays.items():
            values[...] = state[name]
        update_pools(self.rng, self._halves, False)
        self._rebase()

    def snapshot(self) -> dict[str, Array]:
        """Copy all that later sweeps depend on, but for the random generator."""
        return self.state() | {name: array.copy() for name, array in self._carried().items()}

    def restore(self, snapshot: dict[str, Array]) -> None:
        """Return to a snapshot, bit for bit; or start at a bare state, with nothing tuned."""
        self.load(snapshot)
        if self._corrected is not None and "surrogate_z" not in snapshot:
            self._corrected.surrogate.reset(self.x, self._params)
        for name, array in self._carried().items():
            array[...] = snapshot.get(name, array)

    def _update_noise(self) -> None:
        rows = self._halves[0].coefficients  # which hold the intercept between sweeps
        place, intercept = (rows.n_features, rows.rank), Intercept(0.0, 0.0)
        if self._outcome.has_intercept:
            intercept = Intercept(rows.coef[place], rows.constant_sd[rows.rank])
        shift = self._likelihood.update(self.rng, self._outcome, self.x, self._params, intercept)
        if shift:
            rows.coef[place] += shift
            self._refresh()

    def _gibbs_sweep(self, stage: int) -> float:
        """Update both sides from the augmented data or, with no correction, from the surrogate."""
        if self._corrected is None:
            z, w = self._likelihood.augment(self.rng, self._outcome, self.x, self._params)
        else:
            z, w = self._corrected.surrogate.z, self._corrected.surrogate.w
        rate = gibbs_sweep(self.rng, self._halves, z, w, self._base, stage, self.x)
        for move in self._extras.moves(self.rng, stage, z, w, self._base, self.x).values():
            move()
            self._rebase()
        return rate

    def _try(self, move: Callable[[], None], surrogate: Surrogate) -> float:
        """Correct a move under the surrogate to the likelihood, and give 1 if it stands."""
        state, x, fit = self.state(), self.x.copy(), self.log_likelihood()
        move()
        self._rebase()
        gain = self.log_likelihood() - fit - surrogate.gain(x, self.x)
        if gain > -self.rng.standard_exponential():
            return 1.0
        self.load(state)
        return 0.0

    def _rebase(self) -> None:
        """Add up the terms that the compiled sweep takes as known, and refresh x."""
        weights = self._extras.weights
        self._base = self._known + weights.values() if weights else self._known
        self._refresh()

    def _carried(self) -> dict[str, Array]:
        """Name the arrays that outlive a sweep, such as what warm-up tunes."""
        carried: dict[str, Array] = {"shearing": self._shears.memory} if self._shears else {}
        if self._corrected is not None:
            carried["row_keep"], carried["col_keep"] = (half.keep for half in self._halves)
            surrogate = self._corrected.surrogate
            carried["surrogate_z"], carried["surrogate_w"] = surrogate.z, surrogate.w
            carried["surrogate_moments"] = surrogate.moments
            carried["log_chunks"] = self._corrected.log_chunks
            carried["log_steps"] = self._corrected.log_steps
            carried |= {f"latest_{name}": rate for name, rate in self._rates.items()}
        return carried

    def _refresh(self) -> None:
        refresh(self._halves, self._base, self.x)
