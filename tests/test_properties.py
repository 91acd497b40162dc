"""Seeded random tables and models: a finite result or a clear error, and invariances."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from results.test_prediction import LIKELIHOODS

import imc_prob as ip
from imc_prob._support.arviz import mcse

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")


def random_features(rng, name, n):
    makers = [
        lambda: rng.normal(size=n),
        lambda: rng.normal(size=n) * 1e6 + 1e9,
        lambda: np.full(n, 0.1),
        lambda: np.zeros(n),
        lambda: np.arange(n),
        lambda: rng.random(n) < 0.5,
        lambda: pd.Categorical(rng.choice([*"abc"], n)),
        lambda: np.where(rng.random(n) < 0.3, np.nan, rng.normal(size=n)),
    ]
    if not (count := rng.choice([0, 1, 4, 12])):
        return None
    columns = {f"f{k}": makers[rng.integers(len(makers))]() for k in range(count)}
    return pd.DataFrame({name: range(n)} | columns)


def random_values(rng, likelihood, m):
    kind = rng.integers(4)
    if kind == 0:
        return np.full(m, float(rng.integers(2)))
    if likelihood.name == "bernoulli":
        return rng.random(m) < 0.3
    if likelihood.support.discrete:
        return np.where(rng.random(m) < 0.1, 3000 * (kind == 1), rng.poisson(0.5, m))
    return rng.standard_cauchy(m) * 10.0 ** rng.integers(-12, 12)


@pytest.mark.parametrize(
    "seed", [*range(40), *(pytest.param(k, marks=pytest.mark.slow) for k in range(40, 120))]
)
def test_any_small_problem_gives_a_finite_fit_or_a_clear_error(shop, seed):
    rng = np.random.default_rng(seed)
    n_rows, n_cols, m = rng.choice([1, 2, 9]), rng.choice([1, 3, 17]), rng.choice([1, 2, 10, 80])
    likelihood = LIKELIHOODS[seed % len(LIKELIHOODS)]
    table = pd.DataFrame({"row": rng.integers(n_rows, size=m), "col": rng.integers(n_cols, size=m)})
    table["value"] = random_values(rng, likelihood, m)
    model = ip.IMC(
        int(rng.choice([1, 3, 12])),
        likelihood=likelihood,
        prior=tuple(rng.choice(["spike_slab", "laplace", "normal"], 2)),
        effects=str(rng.choice(["none", "bias", "full"])),
    )
    features = {
        f"{s}_features": random_features(rng, s, n) for s, n in (("row", n_rows), ("col", n_cols))
    }
    data = ip.Data(table, real=True, **features)
    if likelihood.name == "ordinal" and table["value"].nunique() == 1:
        with pytest.raises(ValueError, match="levels"):
            shop.fit(model, data)
        return
    if getattr(likelihood, "heavy_tailed", False) and m > 1 and table["value"].nunique() == 1:
        with pytest.raises(ValueError, match="tied"):
            shop.fit(model, data)
        return
    post = shop.fit(model, data, chains=1, tune=int(rng.choice([0, 30])))
    assert np.isfinite(post.predict(table).to_numpy(dtype=float)).all()
    assert np.isfinite(post.log_predictive(table)).all()
    assert "converged" in repr(post)
    if seed % 3 == 0 or seed % 4 == 0:
        assert np.isfinite(model.fit_map(data, restarts=1).predict(table)["mean"]).all()


def assert_same_means(first, second):
    difference = first.mean(axis=(0, 1)) - second.mean(axis=(0, 1))
    assert np.abs(difference / np.hypot(mcse(first), mcse(second))).max() < 4.5


def test_shuffled_and_extra_lines_change_nothing(shop):
    extra = pd.DataFrame({"user": ["other"], "age": [900.0], "town": ["z"]})
    users = pd.concat([shop.row_features, extra]).sample(frac=1, random_state=0)
    data = shop.data(shop.observations.sample(frac=1, random_state=1), row_features=users)
    cells = shop.warm_and_cold
    assert_frame_equal(
        shop.fit(data=data).predict(cells), shop.fit().predict(cells), check_exact=True
    )


@pytest.mark.parametrize(
    ("prior", "effects"), [("spike_slab", "full"), ("spike_slab", "none"), ("laplace", "bias")]
)
def test_units_change_no_prediction(shop, prior, effects):
    model, shift = (
        ip.IMC(2, likelihood="gaussian", prior=prior, effects=effects),
        50 * (effects != "none"),
    )
    table, users = shop.observations, shop.row_features
    data = shop.data(
        table.assign(value=table["value"] * 1e-5 + shift * 1e-5),
        row_features=users.assign(age=users["age"] * 1e6 + shift * 1e6),
    )
    cells, both = shop.warm_and_cold, (shop.data(), data)
    plain, changed = (model.sample_prior(each, draws=20).sample_cells(cells) for each in both)
    assert_allclose(changed * 1e5 - shift, plain, atol=1e-4)
    # Chains magnify rounding, so fits agree only in distribution.
    plain, changed = (shop.fit(model, each, draws=1500).sample_cells(cells).values for each in both)
    assert_same_means(changed * 1e5 - shift, plain)


def test_renamed_ids_and_swapped_sides_give_the_same_posterior(shop):
    model, cells = ip.IMC(2, prior=ip.priors.Normal(0.3)), shop.observations[:10]
    users = shop.row_features.assign(age=shop.row_features["age"] / 10)

    def renamed(table):
        return table.assign(user=table["user"].str[::-1])

    swapped = ip.Data(
        renamed(shop.observations),
        row="item",
        col="user",
        row_features=shop.col_features,
        col_features=renamed(users),
    )
    first = shop.fit(model, shop.data(row_features=users), draws=3000).sample_cells(cells).values
    second = shop.fit(model, swapped, draws=3000).sample_cells(renamed(cells)).values
    assert_same_means(first, second)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("noise", ["Gaussian", "Laplace", "StudentT"])
def test_a_constant_column_does_not_collapse_its_noise_scale(shop, noise, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(30, 4))
    values[:, 0] = 0
    # Rows' own factors could fit any one column exactly, which is a true mode of the posterior.
    data = ip.Data.from_matrix(values, row_features=rng.normal(size=(30, 2)))
    model = ip.IMC(2, likelihood=getattr(ip.likelihoods, noise)(scale_by="col"), effects="none")
    if noise != "Gaussian":
        with pytest.raises(ValueError, match="tied within col=0"):
            shop.fit(model, data)
        return
    found = shop.fit(model, data, chains=1, tune=400).predict(data.to_frame())
    width = (found["upper"] - found["lower"]).groupby(found["col"]).mean()
    assert 1e-5 < width[0] < 0.1
    assert width[1:].between(1.5, 6).all()
