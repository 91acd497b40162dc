"""The compiled log-likelihoods, slopes and sums against the plain ones, far into the tails."""

import ctypes

import numpy as np
import pytest
from numpy.testing import assert_allclose

from imc_prob import likelihoods as lk
from imc_prob._compiled.simd import aligned_zeros
from imc_prob._data import CellPositions
from imc_prob.likelihoods._base import Outcome
from imc_prob.likelihoods._scoring import (
    MOST_COLUMNS,
    ScoredCells,
    Scorer,
    normal_or_count,
    normal_or_count_slope,
)

X = np.r_[np.linspace(-45, 45, 301), np.linspace(-5, 5, 200)]  # not a whole number of vectors
TURN = np.arange(X.size)
REAL = {"censored": (TURN % 3 - 1).astype(np.int8), "precision": 1.0 + TURN % 4}
CASES = {
    "logit": (lk.Bernoulli(), TURN % 2, {}),
    "probit": (lk.Bernoulli("probit"), TURN % 2, {}),
    "binomial": (lk.Binomial(), TURN % 5, {"trials": 4.0 + TURN % 3}),
    "poisson": (lk.Poisson(), TURN % 5, {}),
    "poisson, identity": (lk.Poisson("identity", x_min=0.5), TURN % 5, {}),
    "negative_binomial": (lk.NegativeBinomial(1.5), TURN % 5, {}),
    "nearly poisson": (lk.NegativeBinomial(1e13), TURN % 5, {}),
    "gaussian": (lk.Gaussian(0.7), np.sin(TURN), REAL),
    "laplace": (lk.Laplace(0.7), np.sin(TURN), REAL),
    "skew_t": (lk.SkewT(0.7, nu=3, skew=1.5), np.sin(TURN), {}),
    "skew_t, to the left": (lk.SkewT(0.7, nu=9, skew=-3), np.sin(TURN), {}),
}
SUMMED = CASES | {
    "ordinal": (lk.Ordinal(cutpoints=[-1, 0.2, 0.21, 3]), TURN % 5, {}),
    "student_t": (lk.StudentT(0.7, nu=3), np.sin(TURN), {"precision": REAL["precision"]}),
    "student_t, censored": (lk.StudentT(0.7, nu=3), np.sin(TURN), REAL),
    "nearly normal": (lk.StudentT(0.7, nu=1e13), np.sin(TURN), {}),
}


def set_up(likelihood, y, columns):
    at = CellPositions(0 * TURN, 0 * TURN, columns)
    outcome = Outcome(likelihood, TURN, y.astype(float), at, (1, 1), has_intercept=False)
    params = likelihood.fixed_parameters()
    return likelihood, outcome, params, outcome.at_cells(params, at)


def run(callback, scorer, x):
    size = x.size + 8
    batch = ScoredCells(aligned_zeros(MOST_COLUMNS, size), np.zeros(1), *aligned_zeros(2, size))
    batch.constant[0], batch.x[: x.size] = scorer.constant, x
    for line, column in zip(batch.columns, scorer.columns, strict=False):
        line[: x.size] = column
    kind = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_ssize_t)
    kind(callback.address(batch))(batch.address, 0, x.size)
    return batch.out[: x.size]


@pytest.mark.parametrize("name", CASES)
def test_a_scorer_has_the_exact_log_likelihood_and_a_close_slope(name):
    likelihood, outcome, params, by_cell = set_up(*CASES[name])
    scorer = likelihood.scorer(outcome, params)

    def plain(x):
        return likelihood.log_density(outcome.y, x, by_cell)

    found = run(scorer.log_likelihood, scorer, X) - run(scorer.log_likelihood, scorer, 0 * X)
    assert_allclose(found, plain(X) - plain(0 * X), rtol=1e-11, atol=1e-11)
    slope = (plain(X + 2e-6) - plain(X)) / 2e-6
    assert_allclose(run(scorer.slope, scorer, X + 1e-6), slope, rtol=0.03, atol=0.006)


@pytest.mark.parametrize("name", CASES)
def test_a_proposal_that_flies_far_off_never_scores_better(name):
    likelihood, outcome, params, _ = set_up(*CASES[name])
    scorer = likelihood.scorer(outcome, params)
    for far in (-1e3, 1e3):
        near, further = (run(scorer.log_likelihood, scorer, 0 * X + k * far) for k in (1, 100))
        assert (further <= near + 1e-9).all()


def test_negative_binomial_counts_among_other_columns_are_scored_far_into_the_tails():
    y, x, dispersion = TURN % 5.0, 100 * X, 1.5
    scorer = Scorer(normal_or_count, normal_or_count_slope, (y, 0 * y - 1 / dispersion, 0 * y))
    t = x - np.log(dispersion)
    expected = y * t - (y + dispersion) * np.logaddexp(0, t)
    assert_allclose(run(scorer.log_likelihood, scorer, x), expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("name", SUMMED)
@pytest.mark.parametrize("reach", [0.1, 1])
def test_the_total_is_the_sum_over_the_cells(name, reach):
    likelihood, outcome, params, by_cell = set_up(*SUMMED[name])
    expected = likelihood.log_density(outcome.y, reach * X, by_cell).sum()
    assert_allclose(likelihood.total_log_density(outcome, reach * X, params), expected, rtol=1e-11)


def test_the_total_of_huge_negative_binomial_counts_keeps_its_digits():
    x = 32 + np.sin(TURN)
    y = np.round(np.random.default_rng(0).gamma(2.0, np.exp(x) / 2))
    likelihood, outcome, params, _ = set_up(lk.NegativeBinomial(2.0), y, {})
    gamma_limit = (np.log(4 * y) - 2 * x - 2 * y / np.exp(x)).sum()
    assert_allclose(likelihood.total_log_density(outcome, x, params), gamma_limit, atol=1e-6)
