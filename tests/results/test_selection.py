import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import imc_prob as ip
from imc_prob._results.read.coefficients import discoveries


def noise(seed=0, col_features=15):
    rng = np.random.default_rng(seed)
    cols = rng.normal(size=(50, col_features)) if col_features else None
    rows = rng.normal(size=(60, 15))
    return ip.Data.from_matrix(rng.normal(size=(60, 50)), row_features=rows, col_features=cols)


@pytest.mark.parametrize("col_features", [0, 4, 15])
@pytest.mark.parametrize("prior", ["spike_slab", ("spike_slab", "laplace")], ids=str)
def test_the_prior_chance_is_that_of_prior_draws(prior, col_features):
    for rank in (1, 4, 20):
        draws = ip.IMC(rank, prior=prior).sample_prior(noise(0, col_features), draws=600)
        table = draws.inclusion().dropna()
        chance = table["prior_inclusion"]  # which is itself a mean of 4,000 draws
        error = np.sqrt(chance * (1 - chance) * (1 / 600 + 1 / 4000))
        assert (abs(table["inclusion"] - chance) < 4.5 * error).all()


def test_a_given_inclusion_keeps_its_meaning():
    table = ip.IMC(5, prior=ip.priors.SpikeSlab(0.1)).sample_prior(noise(), draws=5).inclusion()
    assert_allclose(table["prior_inclusion"], 1 - (1 - 0.1 * (1 - 0.9**15)) ** 5)


@pytest.mark.parametrize("col_features", [0, 15])
def test_pure_noise_selects_nothing(method, col_features):
    post = method(10)(noise(1, col_features))
    assert post.inclusion()["inclusion"].mean() < 0.2
    assert post.select(fdr=0.1).empty


def test_dead_components_do_not_count_even_under_a_generous_prior(method):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(60, 8))
    y = np.outer(features[:, 0], rng.normal(size=50)) + rng.normal(size=(60, 50))
    post = method(8, prior=ip.priors.SpikeSlab(0.3))(ip.Data.from_matrix(y, row_features=features))
    assert (post.idata.factors["P"] != 0).any("component").mean() > 0.5
    assert post.select()["feature"].tolist() == ["x0"]


def test_true_features_are_found_with_large_bayes_factors(sim, post):
    table, product = post.inclusion(), sim.truth.P @ sim.truth.Q
    true = np.r_[product.any(axis=1), product.any(axis=0)]
    assert sorted(post.select().index) == np.flatnonzero(true).tolist()
    odds = table[["inclusion", "prior_inclusion"]] / (1 - table[["inclusion", "prior_inclusion"]])
    inside = table["inclusion"].between(0, 1, inclusive="neither")
    assert_allclose(
        table["bayes_factor"][inside], (odds["inclusion"] / odds["prior_inclusion"])[inside]
    )
    assert table["bayes_factor"][true].between(100, 1e4).all()


def test_discoveries_keep_to_the_rate():
    table = pd.DataFrame({"inclusion": [0.7, 1.0, np.nan, 0.1, 0.95, 0.6, 1.0]})
    assert discoveries(table, 0.1).index.tolist() == [1, 6, 4, 0]
    assert discoveries(table, 0.9).index.tolist() == [1, 6, 4, 0, 5]
    with pytest.raises(ValueError, match="fdr"):
        discoveries(table, 10)
    with pytest.raises(ValueError, match="spike-and-slab"):
        discoveries(table.iloc[[2]], 0.1)
