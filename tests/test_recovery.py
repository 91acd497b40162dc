"""What a fit at the default settings achieves on simulated data."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import imc_prob as ip
from benchmarks.accuracy import standard_problem


@pytest.mark.slow
def test_the_standard_problem_is_recovered_near_the_floor():
    for line in standard_problem(3, cores=1):
        assert line["error / floor"] <= 1.25, line
        assert line["mean R-hat"] <= (1.05 if line["correlation"] else 1.02), line


def relative_cost_of_noise_features(shop, rng):
    x = rng.normal(size=(80, 2)) @ rng.normal(size=(2, 60))
    seen = rng.random(x.shape) < 0.3
    y = np.where(seen, rng.normal(x, 0.7), np.nan)
    noise = {"row_features": rng.normal(size=(80, 15)), "col_features": rng.normal(size=(60, 15))}
    cells = pd.DataFrame(np.argwhere(~seen), columns=["row", "col"])

    def error(**features):
        post = shop.fit(ip.IMC(4), ip.Data.from_matrix(y, **features), draws=500, tune=150)
        return ((post.predict(cells)["mean"] - x[~seen]) ** 2).mean()

    return error(**noise) / error() - 1


@pytest.mark.slow
def test_features_of_pure_noise_cost_about_one_percent(shop):
    # Not nothing: some noise features resemble the factors by chance.
    costs = [relative_cost_of_noise_features(shop, np.random.default_rng(k)) for k in range(8)]
    assert np.mean(costs) < 0.01 + 3 * stats.sem(costs) < 0.05


def wild_counts():
    rng = np.random.default_rng(0)
    y = np.where(rng.random((40, 30)) < 0.03, rng.integers(1000, 4000, (40, 30)), 0)
    return ip.Data.from_matrix(y), ip.IMC(3, likelihood="poisson")


def test_no_chain_is_left_with_a_huge_rate_at_a_count_of_zero(shop):
    data, model = wild_counts()
    post = shop.fit(model, data, chains=12, tune=200, draws=10, thin=1)
    assert post.sample_cells(data.to_frame().query("value == 0")).max() < np.log(100)


def test_wild_counts_under_poisson_noise_stay_finite_and_are_reported(shop):
    data, model = wild_counts()
    with pytest.warns(ip.ConvergenceWarning, match="negative_binomial"):
        post = shop.fit(model, data, draws=200, tune=100, compute_convergence_checks=True)
    assert np.isfinite(post.predict(data.to_frame())[["mean", "sd", "upper"]]).all(axis=None)


@pytest.mark.parametrize("copies", [0, 2], ids=["alone", "in a block"])
def test_an_uninformed_indicator_does_not_alternate(shop, copies):
    rng = np.random.default_rng(0)
    features = np.repeat(rng.normal(size=(30, 1)), copies + 1, axis=1)
    data = ip.Data.from_matrix(rng.normal(size=(30, 8)), row_features=features)
    noise, prior = ip.likelihoods.Gaussian(1e6), ip.priors.SpikeSlab(0.5, slab_sd=1)
    model = ip.IMC(1, likelihood=noise, prior=prior, effects="none")
    included = shop.fit(model, data, draws=1000, chains=1, thin=2).idata.factors["P"].values != 0
    changes = np.diff(included, axis=1).mean(axis=1)
    assert np.abs(changes - 0.5).max() < 4 * 0.5 / np.sqrt(999)
