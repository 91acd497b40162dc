import tracemalloc
from itertools import cycle

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats

import imc_prob as ip
from imc_prob import likelihoods as lk
from imc_prob._results.check.diagnostics import diagnose
from imc_prob._results.predict import predictor as latent

LIKELIHOODS = [
    lk.Gaussian(scale_by="both"),
    lk.Laplace(),
    lk.StudentT(),
    lk.Poisson(),
    lk.Poisson("identity", x_min=0.1),
    lk.NegativeBinomial(),
    lk.Bernoulli(),
    lk.Bernoulli("probit"),
    lk.Ordinal(),
]


def data_for(shop, likelihood):
    table = shop.observations
    return shop.data(
        table.assign(value=table["value"] > 1) if likelihood.name == "bernoulli" else table
    )


@pytest.mark.parametrize(
    ("likelihood", "effects"), list(zip(LIKELIHOODS, cycle(["full", "bias", "none"]))), ids=repr
)
def test_warm_and_cold_cells_one_or_none(shop, likelihood, effects):
    post = shop.fit(ip.IMC(2, likelihood=likelihood, effects=effects), data_for(shop, likelihood))
    cells = shop.warm_and_cold
    found = post.predict(cells)
    assert found["cold_row"].tolist() == [False, True, False, True]
    assert found["cold_col"].tolist() == [False, False, True, True]
    assert np.isfinite(found.drop(columns="user").to_numpy(dtype=float)).all()
    assert found.eval("lower <= median <= upper and mean_lower <= mean_upper").all()
    assert_frame_equal(post.predict(cells[3:]), found[3:])
    assert_frame_equal(post.predict(cells[:0]), found[:0])
    means = found[["user", "item", "mean", "cold_row", "cold_col"]]
    assert_frame_equal(post.predict(cells, prob=None), means, rtol=1e-10)
    assert_frame_equal(post.predict(cells[:0], prob=None), means[:0])
    assert np.isfinite(post.log_predictive(cells.assign(value=1))).all()


@pytest.mark.parametrize("likelihood", LIKELIHOODS, ids=repr)
def test_summaries_match_simulated_observations(shop, likelihood):
    post = shop.fit(ip.IMC(2, likelihood=likelihood), data_for(shop, likelihood), draws=1000)
    cell = shop.warm_and_cold[:1]
    found = post.predict(cell, prob=0.8).iloc[0]
    draws = post.sample_cells(pd.concat([cell] * 20), kind="observation").values.ravel()
    error = found["sd"] / np.sqrt(draws.size)
    assert abs(draws.mean() - found["mean"]) < 4.5 * error
    squares = (draws - found["mean"]) ** 2
    assert abs(squares.mean() - found["sd"] ** 2) < 4.5 * stats.sem(squares)
    for name, prob in (("lower", 0.1), ("median", 0.5), ("upper", 0.9)):
        error = np.sqrt(prob * (1 - prob) * (1 / 2000 + 1 / draws.size))
        assert np.mean(draws < found[name]) - 4.5 * error < prob
        assert np.mean(draws <= found[name]) + 4.5 * error > prob


def test_latent_draws_follow_the_documented_formula(shop, monkeypatch):
    post, table = shop.fit(), shop.observations
    f = post.idata.factors

    def theta(side, matrix, features):
        features = features.loc[f[side].values]
        centred = features - features.mean().where(features.dtypes != "bool", 0)
        a = f[f"{side}_bias"].isel(chain=0, draw=0, drop=True).expand_dims(
            {f"{side}_feature": features.columns}, axis=1
        ).copy(data=centred.to_numpy(dtype=float))  # fmt: skip
        u = (
            a.dot(f[matrix], dim=f"{side}_feature")
            + f[f"{matrix}_constant"]
            + f[f"{side}_residual"]
        )
        return u, a.dot(f[f"{side}_weights"], dim=f"{side}_feature") + f[f"{side}_bias"]

    users = pd.get_dummies(shop.row_features.set_index("user"), prefix_sep="=")
    u, alpha = theta("row", "P", users)
    v, beta = theta("col", "Q", shop.col_features.set_index("item"))
    x = f["intercept"] + alpha + beta + u.dot(v, dim="component")
    expected = np.stack(
        [x.sel(row=i, col=j) for i, j in zip(table.user, table.item, strict=True)], -1
    )
    monkeypatch.setattr(latent, "_FACTOR_BUDGET", 1000)  # so that there are many blocks
    monkeypatch.setattr(latent, "BLOCK_BUDGET", 300)
    assert_allclose(post.sample_cells(table), expected, atol=1e-9)

    density = stats.norm.logpdf(table["value"], expected, f["sigma"].values[..., None])
    assert_allclose(post.log_predictive(table), special.logsumexp(density, (0, 1)) - np.log(80))
    idata = post.to_idata(log_likelihood=True)
    assert_allclose(idata.log_likelihood["y"], density)
    assert_allclose(idata.posterior["total_log_likelihood"], density.sum(-1), rtol=1e-6)


def test_a_training_row_s_features_give_its_draws_without_effects(shop):
    post = shop.fit(ip.IMC(2, prior="normal", effects="none"))
    twin = shop.row_features[1:2].assign(user="twin")[["town", "user", "age"]]
    draws = post.sample_cells({"user": ["u1", "twin"], "item": [3, 3]}, row_features=twin)
    assert draws.std() > 0
    assert_allclose(draws[..., 0], draws[..., 1], rtol=1e-12)


def assert_independent(first, second):
    ranks = [stats.rankdata(np.ravel(each)) for each in (first, second)]
    assert abs(np.corrcoef(ranks)[0, 1]) < 4.5 / np.sqrt(np.size(first))


def row_effects(seed):
    rng = np.random.default_rng(seed)
    rows, cols = np.divmod(np.arange(120), 6)
    values = rng.normal(size=20)[rows] + rng.normal(0, 0.3, 120)
    return ip.Data(pd.DataFrame({"row": rows, "col": cols, "value": values}))


@pytest.mark.parametrize(
    "other",
    [
        {"data": row_effects(2)},
        {"model": ip.IMC(1, prior="normal")},
        {"random_seed": 1},
        {"tune": 9},
    ],
    ids=lambda other: next(iter(other)),
)
def test_two_fits_share_no_noise_of_a_new_row(shop, other):
    common = {"model": ip.IMC(1), "data": row_effects(1), "draws": 200}
    fits, new = (shop.fit(**common), shop.fit(**common | other)), {"row": [99], "col": [0]}
    for seed in (None, 0, 7):
        assert_independent(*(each.sample_cells(new, random_seed=seed) for each in fits))


def test_two_fits_share_no_noise_of_their_chains(shop):
    model = ip.IMC(1, likelihood=lk.Gaussian(0.3), prior=ip.priors.Normal(1.0), effects="none")
    rng, new = np.random.default_rng(0), {"row": [20], "col": [0]}
    a, b, draws = rng.normal(size=(21, 1)), rng.normal(size=(6, 1)), []
    table = pd.DataFrame(np.argwhere(np.ones((20, 6))), columns=["row", "col"])
    for _ in range(2):
        values = rng.normal(a[:20] @ b.T, 0.3).ravel()
        data = ip.Data(table.assign(value=values), row_features=a, col_features=b)
        draws.append(shop.fit(model, data, draws=200).sample_cells(new))
    assert_independent(*draws)


def test_a_new_row_s_draws_survive_saving_and_extending(shop, tmp_path):
    whole, cells = shop.fit(draws=40, random_seed=3), shop.warm_and_cold
    shop.fit(draws=20, random_seed=3, checkpoint=tmp_path / "run.nc")
    extended = ip.load(tmp_path / "run.nc").extend(20, progressbar=False)
    resumed = shop.fit(draws=40, random_seed=3, checkpoint=tmp_path / "run.nc")
    for seed in (None, 5):
        expected = whole.sample_cells(cells, kind="observation", random_seed=seed)
        for each in (extended, resumed, ip.load(tmp_path / "run.nc")):
            assert each.sample_cells(cells, kind="observation", random_seed=seed).equals(expected)
    assert whole.sample_cells(cells, random_seed=3).equals(whole.sample_cells(cells))
    assert not whole.sample_cells(cells, random_seed=4).equals(whole.sample_cells(cells))


def test_few_draws_and_many_cells_stay_within_the_block(shop):
    post, cells = shop.fit(draws=10, chains=1), pd.concat([shop.warm_and_cold] * 5000)
    tracemalloc.start()
    post.predict(cells)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * 8 * latent.BLOCK_BUDGET  # all cells' quantiles at once take 27 blocks


def test_a_ranking_of_absurd_size_is_refused_with_the_estimate(shop):
    ids = np.arange(10**5)
    with pytest.raises(ValueError, match=r"10,000,000,000 lines would need about \S+ GB"):
        shop.fit(data=row_effects(0)).top_k(ids, cols=ids, k=10**9)


def test_an_unseen_category_gets_the_prior_s_uncertainty(shop):
    post = shop.fit(ip.IMC(2, prior=ip.priors.Normal(3.0), effects="none"), draws=500)
    new = pd.DataFrame({"user": ["new"], "age": [0.0], "town": ["z"]})
    x = post.sample_cells({"user": ["new"], "item": [3]}, row_features=new).values.ravel()
    v = post.idata.factors["Q"].values @ shop.col_features.iloc[3, 1:].to_numpy(dtype=float)
    assert stats.kstest(x / (3 * np.linalg.norm(v, axis=-1).ravel()), "norm").pvalue > 1e-3


def test_a_dummy_that_was_never_true_is_an_unseen_category(shop):
    users = shop.row_features.assign(vip=False)
    post = shop.fit(ip.IMC(2, prior="normal", effects="none"), shop.data(row_features=users))
    new = pd.concat([users[1:2].assign(user="plain"), users[1:2].assign(user="vip", vip=True)])
    x = post.sample_cells({"user": ["u1", "plain", "vip"], "item": 3}, row_features=new)
    assert_allclose(x[..., 1], x[..., 0])
    assert x[..., 2].std() > x[..., 0].std()


def test_one_line_of_a_feature_table_serves_as_new_features(shop):
    post, cell = shop.fit(), {"user": "new", "item": 3}
    new = shop.row_features[:1].assign(user="new")
    expected = post.predict(cell, row_features=new)
    assert_frame_equal(post.predict(cell, row_features=new.iloc[0]), expected)


def test_sides_without_features(shop):
    data, new = shop.data(row_features=None), {"user": ["new"], "item": [3]}
    assert shop.fit(data=data).predict(new)["cold_row"].item()
    with pytest.raises(ValueError, match="'new' has no observations"):
        shop.fit(ip.IMC(2, effects="none"), data).predict(new)


def test_offsets_are_added_and_required(shop):
    table = shop.observations.assign(exposure=np.arange(170) % 3)
    post = shop.fit(ip.IMC(2, likelihood="poisson"), shop.data(table, offset="exposure"))
    means = post.predict({"user": ["u1"] * 2, "item": [3, 3], "exposure": [0, np.log(5)]})["mean"]
    assert_allclose(means[1], 5 * means[0])
    with pytest.raises(ValueError, match="exposure"):
        post.predict(shop.warm_and_cold)


def test_one_bit_codings_give_the_same_fit(shop):
    bits, model = shop.observations["value"] > 1, ip.IMC(2, likelihood="bernoulli")
    first, *others = (
        shop.fit(model, shop.data(shop.observations.assign(value=values))).predict(
            shop.warm_and_cold
        )
        for values in (bits, bits.astype(int), 2 * bits - 1)
    )
    for other in others:
        assert_frame_equal(other, first)


@pytest.mark.parametrize(
    ("likelihood", "value"),
    [("poisson", -1), ("negative_binomial", 0.5), ("bernoulli", 2), ("bernoulli", -1)],
)
def test_a_bad_value_is_named(shop, likelihood, value):
    table = shop.observations.assign(value=np.arange(170) % 2.0)
    table.loc[7, "value"] = value
    with pytest.raises(ValueError, match=f"user='{table.user[7]}', item={table.item[7]}"):
        shop.fit(ip.IMC(likelihood=likelihood), shop.data(table))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda shop: ip.IMC(0), "rank"),
        (lambda shop: ip.IMC(2.5), "rank"),
        (lambda shop: ip.IMC(likelihood="normal"), "'gaussian'"),
        (lambda shop: ip.IMC(prior=lk.Laplace()), "imc_prob.priors"),
        (lambda shop: ip.IMC(effects=None), "effects"),
        (lambda shop: lk.Gaussian(0), "sigma"),
        (lambda shop: lk.Poisson("identity"), "x_min"),
        (lambda shop: ip.priors.SpikeSlab(1), "inclusion"),
        (lambda shop: ip.IMC().fit(shop.observations), "Data"),
        (lambda shop: shop.fit(draws=0), "draws"),
        (lambda shop: shop.fit(random_seed=-1), "random_seed"),
        (lambda shop: shop.fit().predict(shop.warm_and_cold, prob=90), "prob"),
        (lambda shop: shop.fit().predict(shop.warm_and_cold, prob=None, above=1), "above"),
        (lambda shop: shop.fit().predict([("u1", 3)]), r"as in \{'user': \[...\], 'item'"),
        (
            lambda shop: shop.fit(ip.IMC(2, prior="normal"), sampler="nuts", draws=10**12),
            "GB of memory",
        ),
    ],
)
def test_bad_arguments_are_named(shop, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(shop)


def test_arviz_takes_the_idata_and_a_short_fit_warns(shop):
    with pytest.warns(ip.ConvergenceWarning, match="extend"):
        post = shop.fit(draws=10, compute_convergence_checks=True)
    assert not post.diagnose().ok
    assert az.summary(post.idata).index[:2].tolist() == ["sigma", "total_log_likelihood"]


def test_constant_draws_are_fine_but_chains_stuck_apart_are_not():
    def report(values, divergences=0):
        return diagnose({"a": values}, can_extend=True, divergences=divergences, hint="")

    noise = np.random.default_rng(0).normal(size=(4, 500))
    assert report(noise).ok
    assert report(noise[:1]).ok
    assert report(np.zeros((4, 500))).ok
    assert not report(noise, divergences=1).ok
    assert not report(noise[:, :3]).ok
    assert not report(np.arange(4.0)[:, None] + 0 * noise).ok


def test_prior_draws_have_the_prior_s_spread(shop):
    model = ip.IMC(3, likelihood=lk.Gaussian(1), prior=ip.priors.Normal(0.5), effects="none")
    a, b = np.array([[1.0, 2.0]]), np.array([[3.0]])
    prior = model.sample_prior(
        ip.Data.from_matrix([[0.0]], row_features=a, col_features=b), draws=4000
    )
    squares = prior.sample_cells({"row": [0], "col": [0]}).values.ravel() ** 2
    assert abs(squares.mean() - 3 * 5 * 9 * 0.5**4) < 4.5 * stats.sem(squares)


def test_an_interval_beyond_the_draws_is_refused(shop):
    with pytest.raises(ValueError, match=r"80 draws are too few.*needs 1,000"):
        shop.fit().predict(shop.warm_and_cold, prob=0.999)
