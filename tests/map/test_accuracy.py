"""Errors against the oracle floor and against the bound."""

import numpy as np
import pandas as pd
import pytest

import imc_prob as ip
from benchmarks.accuracy import estimator
from imc_prob._map import assembly

L = ip.likelihoods
GAUSSIAN = L.Gaussian(0.5)
# Changes to the standard problem, which is what `simulate` gives by default.
CASES = {
    "gaussian": {"likelihood": GAUSSIAN},
    "laplace": {"likelihood": L.Laplace(0.5)},
    "poisson, log": {"likelihood": L.Poisson()},
    "poisson, identity": {"likelihood": L.Poisson("identity", x_min=0.5), "n_observed": 100_000},
    "one-bit, logit": {"likelihood": L.Bernoulli(), "n_observed": 40_000},
    "one-bit, probit": {"likelihood": L.Bernoulli("probit")},
}


def under_the_bound(seeds):
    """Fit at the paper's penalty, where its bound is below the error of predicting zero."""
    limits, lines = {"x_max": 8, "q_max": 1}, []
    sizes = {"shape": (1000, 1000), "n_features": (20, 20), "rank": 1, "n_observed": 500_000}
    bound = ip.error_bound(GAUSSIAN, **sizes, **limits, nonzeros=(2, 2), a_max=1, b_max=1).mse
    signs = {"features": "sign", "coefficient_range": (1, 1), "signal_sd": None}
    model = ip.IMC(rank=1, likelihood=GAUSSIAN, effects="none")
    for seed in seeds:
        sim = ip.simulate(**sizes, **signs, likelihood=GAUSSIAN, random_seed=seed)
        fit = model.fit_map(sim.data, penalty="paper", round_to_grid=True, **limits)
        lines.append((sim.truth.error(fit.P, fit.Q), bound, sim.truth.zero_error))
    return pd.DataFrame(lines, columns=["error", "bound", "zero"])


def beyond_the_features(density, free, seed):
    """Give data, and x at every cell. A share `free` of each factor's variance has no feature."""
    rng, sides = np.random.default_rng(seed), []
    for n in (150, 100):
        features, coef = rng.normal(size=(n, 10)), np.zeros((10, 4))
        for k in range(4):  # three components and a bias
            coef[rng.choice(10, 3, replace=False), k] = rng.normal(size=3)
        coef *= np.sqrt(1 - free) / np.linalg.norm(coef, axis=0)
        sides.append((features, features @ coef + rng.normal(0, np.sqrt(free), (n, 4))))
    (a, u), (b, v) = sides
    x = u[:, :3] * [0.7, 0.5, 0.3] @ v[:, :3].T + 0.4 * np.add.outer(u[:, 3], v[:, 3])
    y = rng.normal(x, 1.5)
    rates = np.outer(*(rng.lognormal(0, 0.5, n) for n in x.shape))  # some ids are seen more often
    y[rng.random(x.shape) > density * rates / rates.mean()] = np.nan
    return ip.Data.from_matrix(y, row_features=a, col_features=b), x


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_mean_error_is_near_the_floor(name):
    assert estimator(20, **CASES[name])["error / floor"] <= (1.2 if name == "gaussian" else 1.5)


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


def test_the_free_factors_ridge_beats_none_and_a_heavy_one(monkeypatch):
    data, x = beyond_the_features(density=0.15, free=0.2, seed=8)
    rows, cols = np.indices(x.shape).reshape(2, -1)

    def error_at(inflation):
        monkeypatch.setattr(assembly, "_INFLATION", inflation)
        found = ip.IMC().fit_map(data).predict({"row": rows, "col": cols})
        return np.mean((found["mean"] - x.ravel()) ** 2)

    none, ours, heavy = map(error_at, (0, assembly._INFLATION, 4))
    assert ours < min(none, heavy)
