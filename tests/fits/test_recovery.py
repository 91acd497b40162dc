"""What a fit at the default settings achieves on simulated data."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import imc_prob as ip
from benchmarks.accuracy import standard_problem


@pytest.mark.slow
def test_the_standard_problem_is_recovered_near_the_floor():
    for line in standard_problem(10):
        assert line["error / floor"] <= 1.25 or line["correlation"]
        assert line["mean R-hat"] <= (1.05 if line["correlation"] else 1.02)


def test_features_of_pure_noise_do_no_harm(shop):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 2)) @ rng.normal(size=(2, 60))
    seen = rng.random(x.shape) < 0.3
    y = np.where(seen, rng.normal(x, 0.7), np.nan)
    noise = {"row_features": rng.normal(size=(80, 15)), "col_features": rng.normal(size=(60, 15))}
    cells = pd.DataFrame(np.argwhere(~seen), columns=["row", "col"])

    def error_by_row(**features):
        post = shop.fit(ip.IMC(4), ip.Data.from_matrix(y, **features), draws=500, tune=150)
        return ((post.predict(cells)["mean"] - x[~seen]) ** 2).groupby(cells["row"]).mean()

    harm = error_by_row(**noise) - error_by_row()
    assert harm.mean() < 3 * stats.sem(harm)


def test_wild_counts_under_poisson_noise_stay_finite_and_are_reported(shop):
    rng = np.random.default_rng(0)
    y = np.where(rng.random((40, 30)) < 0.03, rng.integers(1000, 4000, (40, 30)), 0)
    data, model = ip.Data.from_matrix(y), ip.IMC(3, likelihood="poisson")
    with pytest.warns(ip.ConvergenceWarning, match="negative_binomial"):
        post = shop.fit(model, data, draws=200, tune=100, compute_convergence_checks=True)
    assert np.isfinite(post.predict(data.to_frame())[["mean", "sd", "upper"]]).all(axis=None)
