"""The compiled kernels against plain NumPy, at ranks and block sizes past one vector of 8 lanes.

They are reached through the sampler's own entry points, so that nothing more is compiled.
"""

import copy
import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse, special

import imc_prob as ip
from imc_prob._gibbs import corrected
from imc_prob._gibbs.chain import Chain
from imc_prob._gibbs.hamiltonian import leapfrog
from imc_prob._gibbs.scoring import aim
from imc_prob._gibbs.workspace import BATCH, from_tiles
from imc_prob._imc import spec_of
from imc_prob._map.assembly import pilot_point, unpenalised
from imc_prob._model.problem import Problem
from imc_prob.likelihoods import _scoring
from imc_prob.likelihoods._scoring import Scorer

CLOSE = {"rtol": 1e-8, "atol": 1e-9}
SHAPE = (37, 21)  # neither fills its last tile


class Case:
    """A chain at a random state, with random pseudo-observations z of precision w."""

    def __init__(self, rank, effects, prior="normal", n_features=19, precision=1.0):
        self.rng = rng = np.random.default_rng(rank)
        # The rows' features are correlated, and so one block. The columns' are sparse singles.
        a = rng.normal(size=(SHAPE[0], n_features)) + 2 * rng.normal(size=(SHAPE[0], 1))
        b = sparse.csr_array(np.eye(11)[np.arange(SHAPE[1]) % 11] * rng.uniform(1, 2, 11))
        i, j = np.divmod(rng.permutation(np.prod(SHAPE))[:500], SHAPE[1])
        i, j = np.r_[i, [3] * 2 * BATCH], np.r_[j, rng.integers(SHAPE[1], size=2 * BATCH)]
        table = pd.DataFrame({"row": i, "col": j, "value": rng.normal(2, 1, i.size)})
        table["known"] = rng.normal(size=i.size)
        data = ip.Data(table, row_features=a, col_features=b, offset="known")
        self.problem = Problem.build(spec_of(ip.IMC(rank, prior=prior, effects=effects)), data)
        self.chain = Chain(self.problem, rng)
        state = self.chain.state()
        for name in ("row_coef", "col_coef", "row_residual", "col_residual"):
            state[name] = rng.normal(0, 0.2, state[name].shape)
        for name in ("row_residual_sd", "col_residual_sd"):
            state[name] = rng.uniform(0.2, 1, state[name].shape)
        if effects != "none":
            state["col_coef"][-1, -1] = 0  # the rows hold the intercept
        self.chain.load(state)
        self.halves, self.at = self.chain._halves, self.problem.outcome.at
        self.z, self.w = rng.normal(2, 1, i.size), precision * rng.uniform(0.1, 2, i.size)

    def begin(self, side):
        """Whiten and score a side, with the surrogate as its likelihood, so that moves stand."""
        self.sweep, half = corrected.CorrectedSweep(self.halves, None), self.halves[side]
        columns = self.z, np.sqrt(self.w), 0.0
        aim(
            self.sweep._scores,
            Scorer(_scoring.normal, _scoring.normal_slope, columns),
            self.chain._base,
        )
        corrected._begin(self.rng, half, self.halves[1 - side], self.z, self.w, self.chain._base)
        self.leapfrog(side, 0.0, 0)

    def leapfrog(self, side, step, steps, margin=-1.0):
        room = self.sweep._scores[side], self.sweep._trajectories[side]
        return leapfrog(self.rng, *room, step, steps, margin)

    def propose(self, side, kind, task=0):
        turns, rates = np.array([[kind, task, task + 1]]), np.zeros(1)
        corrected.correct(self.rng, self.sweep._scores[side], turns, 0.0, rates)
        assert rates[0] > 1 - 1e-8

    def theta(self):
        state = self.chain.state()
        return [side.theta(state) for side in self.problem.sides]

    def x(self, theta):
        u, v = (self.problem.factor(k, each[..., None]) for k, each in enumerate(theta))
        return self.problem.latent_values(u, v, {}, self.at)[:, 0]

    def statistics(self, side):
        """Give each row's gram and linear. As x is linear in one side, probing finds its design."""
        theta, own = self.theta(), (self.at.rows, self.at.cols)[side]
        n, width = theta[side].shape
        probes = []
        for line in np.vstack([np.zeros(width), np.eye(width)]):
            theta[side] = np.tile(line, (n, 1))
            probes.append(self.x(theta))
        design, weights = (probes[1:] - probes[0]).T, np.eye(n)[own].T * self.w
        gram = np.array([(design.T * each) @ design for each in weights])
        return gram, (weights * (self.z - probes[0])) @ design

    def marginal_statistics(self, side):
        gram, linear = self.statistics(side)
        kept = np.linalg.inv(np.eye(linear.shape[1]) + gram * self.own_sd(side) ** 2)
        return kept @ gram, (kept @ linear[..., None])[..., 0]

    def own_sd(self, side):
        own = self.problem.sides[side]
        return np.r_[np.zeros(own.first_own), self.chain.state()[f"{own.name}_residual_sd"]]

    def regression(self, side, k, members, statistics):
        """Give the Gram matrix and score of some coefficients of component k, given the rest."""
        (gram, linear), matrix = statistics, sparse.csr_array(self.problem.sides[side].matrix)
        others = self.halves[side].coefficients.coef.copy()
        others[members, k] = 0
        features, gradient = matrix.toarray()[:, members], linear[:, k]
        gradient = gradient - (gram[:, k] * (matrix @ others)).sum(axis=1)
        return (features.T * gram[:, k, k]) @ features, features.T @ gradient


@pytest.fixture(params=itertools.product([10, 17], ["none", "bias", "full"]), ids=str)
def case(request):
    return Case(*request.param)


def assert_statistics(gram, linear, expected):
    n, width = expected[1].shape
    found = from_tiles(gram.reshape(len(gram), width * width, -1), n).reshape(n, width, width)
    assert_allclose(np.tril(found), np.tril(expected[0]), **CLOSE)
    assert_allclose(from_tiles(linear, n), expected[1], **CLOSE)


def assert_scored(case, side):
    fits = -0.5 * case.w * (case.z - case.x(case.theta())) ** 2
    expected = np.bincount((case.at.rows, case.at.cols)[side], fits)
    assert_allclose(case.sweep._scores[side].log_likelihood[: expected.size], expected, **CLOSE)


def test_the_model_and_both_compiled_engines_give_the_plain_x(case):
    problem, state, rank = case.problem, case.chain.state(), case.problem.spec.rank
    for side, half in zip(problem.sides, case.halves, strict=True):
        mean = side.matrix @ state[f"{side.name}_coef"]
        assert_allclose(from_tiles(half.rows.mean, side.size), mean, **CLOSE)
    u, v = (each[ids] for each, ids in zip(case.theta(), (case.at.rows, case.at.cols), strict=True))
    x = (u * v)[:, :rank].sum(axis=1) + (u + v)[:, rank:].sum(axis=1)
    x += problem.outcome.centre + problem.outcome.at.offset
    assert_allclose(case.x(case.theta()), x, **CLOSE)
    assert_allclose(case.chain.x, x, **CLOSE)
    objective = unpenalised(problem, state, None)
    assert_allclose(pilot_point(objective, state).x[0] + objective.observed.shift, x, **CLOSE)


@pytest.mark.parametrize("side", [0, 1])
def test_each_row_s_statistics_with_and_without_its_own_effects(case, side):
    rows = case.halves[side].rows
    case.begin(side)
    assert_statistics(rows.gram, rows.linear, case.statistics(side))
    assert_statistics(rows.marginal_gram, rows.marginal_linear, case.marginal_statistics(side))


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("effects", ["bias", "full"])
@pytest.mark.parametrize("rank", [10, 17])
def test_own_effects_go_to_standard_normals_and_back(rank, effects, side):
    case = Case(rank, effects)
    rows, (gram, linear) = case.halves[side].rows, case.statistics(side)
    own, sd = slice(rows.first_own, None), case.own_sd(side)
    precision = gram[:, own, own] + np.diag(sd[own] ** -2)
    score = linear[..., None] - gram @ from_tiles(rows.mean, rows.n)[..., None]
    mean, upper = np.linalg.solve(precision, score[:, own]), np.linalg.cholesky(precision).mT
    for step in (case.begin, lambda side: case.propose(side, corrected.OWN)):
        before = rows.white.copy()
        step(side)
        white, residual = (from_tiles(a, rows.n)[:, own, None] for a in (rows.white, rows.own))
        assert not np.allclose(rows.white, before)
        assert_allclose(white, upper @ (residual - mean), **CLOSE)
    assert_scored(case, side)


@pytest.mark.parametrize("side", [0, 1])
def test_coefficients_are_drawn_from_their_conditional_law(case, side):
    half, statistics = case.halves[side], case.marginal_statistics(side)
    state, blocks = half.coefficients, np.split(half.blocks.members, half.blocks.member_start[1:-1])
    assert side == 1 or max(map(len, blocks)) > 16
    case.begin(side)
    for task, (k, members) in enumerate(itertools.product(range(state.scale.size), blocks)):
        gram, score = case.regression(side, k, members, statistics)
        precision = gram + np.diag(1 / state.variance[k, members])
        twin = copy.deepcopy(case.rng)
        twin.random()  # the direction of the scan
        normals = twin.standard_normal(members.size)[::-1]
        mean = np.linalg.solve(precision, score)
        expected = state.coef.copy()
        expected[members, k] = (
            mean
            + state.keep * (expected[members, k] - mean)
            + np.sqrt(1 - state.keep**2) * np.linalg.solve(linalg.cholesky(precision), normals)
        )
        case.propose(side, corrected.COEFFICIENTS, task)
        assert_allclose(state.coef, expected, **CLOSE)
    assert_scored(case, side)


@pytest.mark.parametrize("side", [0, 1])
def test_a_flight_errs_by_the_square_of_its_step_and_can_be_taken_back(case, side):
    case.begin(side)
    before, seed = case.chain.state(), case.rng.bit_generator.state
    rises = []
    for steps in (50, 100):
        case.rng.bit_generator.state = seed
        rises.append(case.leapfrog(side, 1 / steps, steps, -np.inf))
        np.testing.assert_equal(case.chain.state(), before)
    assert rises[0] / rises[1] == pytest.approx(4, abs=0.05)  # a wrong force would leave a bias
    case.leapfrog(side, 0.1, 5, np.inf)
    assert not np.allclose(case.x(case.theta()), case.chain.x)
    assert_scored(case, side)


@pytest.mark.parametrize("rank", [10, 17])
def test_a_block_s_indicators_follow_the_enumerated_law(rank):
    prior, size, k = ip.priors.SpikeSlab(inclusion=0.4, slab_sd=0.5), 11, rank - 1
    case = Case(rank, "none", prior, n_features=size, precision=2.0)
    state = case.halves[0].coefficients
    assert case.halves[0].n_tasks == rank  # one block
    gram, score = case.regression(0, k, np.arange(size), case.statistics(0))
    subsets = np.array(list(itertools.product([0, 1], repeat=size)))
    precision = gram * subsets[:, None] * subsets[..., None] + np.eye(size) / 0.5**2
    means = np.linalg.solve(precision, (subsets * score)[..., None])[..., 0]
    evidence = 0.5 * (means @ score - np.linalg.slogdet(precision)[1])
    weights = special.softmax(evidence + subsets.sum(axis=1) * special.logit(0.4))
    expected = weights @ np.hstack([subsets, means])

    case.begin(0)
    draws = np.empty((5100, size))
    for draw in draws:
        case.propose(0, corrected.COEFFICIENTS, k)
        draw[:] = state.coef[:, k]
    batches = np.hstack([draws != 0, draws])[100:].reshape(50, 100, -1).mean(axis=1)
    error = batches.std(axis=0, ddof=1) / np.sqrt(50) + 1 / len(draws)
    assert np.abs((batches.mean(axis=0) - expected) / error).max() < 4.5
    assert error.max() < 0.02
