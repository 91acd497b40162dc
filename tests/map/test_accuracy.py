"""Errors against the oracle floor and against the bound."""

import numpy as np
import pytest

import imc_prob as ip
from benchmarks.estimator import CASES, beyond_the_features, error_at, measure, under_the_bound
from imc_prob._map.assembly import _INFLATION

GAUSSIAN = ip.likelihoods.Gaussian(0.5)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_mean_error_is_near_the_floor(name):
    ratios = measure(CASES[name], range(20))["error / floor"]
    assert ratios.mean() <= (1.2 if name == "gaussian" else 1.5)


@pytest.mark.slow
def test_mean_error_is_under_a_bound_that_says_something():
    runs = under_the_bound(range(10))
    assert (runs["bound"] < runs["zero"]).all()
    assert runs["error"].mean() + 3 * runs["error"].sem() < runs["bound"].mean()


def test_one_error_is_under_a_bound_that_says_something():
    run = under_the_bound([0]).iloc[0]
    assert run["error"] < run["bound"] < run["zero"]


@pytest.mark.parametrize(("rank", "correlation"), [(5, 0.0), (8, 0.0), (5, 0.9)])
def test_the_sparse_basis_is_found(rank, correlation):
    sim = ip.simulate(correlation=correlation, random_seed=1)
    model = ip.IMC(rank=rank, likelihood=GAUSSIAN, effects="none")
    fit = model.fit_map(sim.data, penalty="ebic", restarts=1)
    assert (np.count_nonzero(fit.P), np.count_nonzero(fit.Q)) == sim.truth.nonzeros
    # The ratio is about chi-squared on 45 degrees of freedom over 45, so its sd is 0.21.
    assert sim.truth.error(fit.P, fit.Q) < (1 + 4 * 0.21) * sim.truth.floor


def test_sparser_penalties_do_better_on_a_sparse_truth():
    sim = ip.simulate(random_seed=0)
    errors = []
    for prior in ("spike_slab", "laplace", "normal"):
        model = ip.IMC(rank=5, likelihood=GAUSSIAN, prior=prior, effects="none")
        fit = model.fit_map(sim.data, restarts=1)
        errors.append(sim.truth.error(fit.P, fit.Q))
    assert 1.5 * errors[0] < errors[1] < errors[2] / 1.5
    dense_floor = 0.25 * 5 * (50 + 50 - 5) / sim.data.n_observed
    assert errors[2] < 1.3 * dense_floor


def test_the_free_factors_ridge_beats_none_and_a_heavy_one():
    noise = "gaussian, sd 1.5"
    data, x = beyond_the_features(noise, density=0.15, free=0.2, seed=8)
    none, ours, heavy = (error_at(each, noise, data, x) for each in (0, _INFLATION, 4))
    assert ours < min(none, heavy)
