import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from remade import chains_of, with_chains
from scipy import stats

import imc_prob as ip
from imc_prob._results.fit import fit_of
from imc_prob._results.predict import ranking
from imc_prob._results.read import coefficients

L = ip.likelihoods


def draws_of(fit, name):
    values = fit.idata["factors"][name].values
    return values.reshape(-1, *values.shape[2:])


def test_coefficients_summarise_the_product(post, monkeypatch):
    monkeypatch.setattr(coefficients, "BLOCK_BUDGET", 1500)
    product, table = draws_of(post, "P") @ draws_of(post, "Q"), post.coefficients(prob=0.8)
    flat = product.reshape(len(product), -1)
    assert_allclose(table["mean"], flat.mean(axis=0), atol=1e-12)
    assert_allclose(table[["lower", "upper"]].T, np.quantile(flat, [0.1, 0.9], 0, method="hazen"))
    assert_allclose(table["inclusion"], (flat != 0).mean(axis=0))
    used = [(product != 0).any(axis=axis).mean(axis=0) for axis in (2, 1)]
    assert_allclose(post.inclusion()["inclusion"], np.concatenate(used))


def test_coefficients_are_in_raw_units(sim, method):
    units = 10.0 ** np.arange(6)
    features = {"row_features": sim.truth.A * units + 7, "col_features": sim.truth.B.T}
    fit = method()(ip.Data(sim.data.to_frame(), **features))
    table, truth = fit.coefficients(), (sim.truth.P @ sim.truth.Q / units[:, None]).ravel()
    real = truth != 0
    assert (abs(table["mean"] - truth) < 4 * table["sd"])[real].all()
    assert table["inclusion"][real].min() > 0.9 > table["inclusion"][~real].median()
    rows = fit.inclusion().query("side == 'row'")
    part = np.sqrt(np.mean((sim.truth.P @ sim.truth.Q @ sim.truth.B) ** 2, axis=1))
    assert_allclose(rows["importance"], part * sim.truth.A.std(axis=0), atol=0.15)


def test_slope_is_the_average_effect_of_a_feature(sim, method):
    frame = sim.data.to_frame()
    fit = method(effects="bias")(
        ip.Data(frame, row_features=np.r_[sim.truth.A, np.eye(6)[:1], np.zeros((1, 6))])
    )
    one, zero = (fit.predict(frame.assign(row=row))["mean"].mean() for row in (40, 41))
    noise = np.sqrt(2 * np.mean(draws_of(fit, "row_bias_sd") ** 2) / 200)  # the cold biases
    assert fit.inclusion()["slope"][0] == pytest.approx(one - zero, abs=4 * noise)
    with pytest.raises(ValueError, match="no col_features"):
        fit.coefficients()


def test_a_soft_spike_gives_the_probability_of_the_slab(sim):
    prior = ip.priors.SpikeSlab(0.3, spike_ratio=0.1)
    fit = ip.IMC(2, prior=prior).sample_prior(sim.data, draws=2000)
    pairs = fit.coefficients()["inclusion"]
    assert_allclose(pairs, 1 - (1 - 0.3**2) ** 2, atol=4 * stats.bernoulli.std(0.17) / 2000**0.5)
    expected = 1 - (1 - 0.3 * (1 - 0.7**5)) ** 2
    assert_allclose(fit.inclusion()["inclusion"][:6], expected, atol=4 * 0.5 / 2000**0.5)
    assert fit.effective_rank == 0


def test_dense_priors_give_no_probability(sim):
    fit = ip.IMC(2, prior="laplace").sample_prior(sim.data, draws=20)
    assert fit.coefficients()["inclusion"].isna().all()
    assert fit.inclusion()["inclusion"].isna().all()


def test_features_are_chosen_by_name_or_importance(sim, post):
    best = post.inclusion().query("side == 'row'").nlargest(2, "importance")["feature"]
    assert set(post.coefficients(top=2)["row_feature"]) == set(best)
    rows = pd.DataFrame({"kind": list("abcd") * 10, "size": np.arange(40.0)})
    wide = np.random.default_rng(0).normal(size=(30, 60_000))
    data = ip.Data(sim.data.to_frame(), row_features=rows, col_features=wide)
    fit = ip.IMC(1).sample_prior(data, draws=5)
    with pytest.raises(ValueError, match="top=50"):
        fit.coefficients()
    table = fit.coefficients(row_names="kind", col_names=data.col_feature_names[7:8])
    assert table["row_feature"].tolist() == ["kind=a", "kind=b", "kind=c", "kind=d"]
    with pytest.raises(ValueError, match="'colour'"):
        fit.coefficients(row_names=["colour"])


def test_singular_values_match_the_dense_matrix(post):
    grid = pd.MultiIndex.from_product([range(40), range(30)], names=["row", "col"]).to_frame()
    x = post.predict(grid)["mean"].to_numpy().reshape(40, 30)
    frame = post.data.to_frame()
    a, b = (np.bincount(frame[name]) / len(frame) for name in ("row", "col"))
    x = x - a @ x
    x = np.sqrt(a[:, None] * b) * (x - (x @ b)[:, None])
    assert_allclose(fit_of(post).interaction.svd[1][:2], np.linalg.svd(x)[1][:2], rtol=1e-5)


def test_aligned_factors_ignore_each_draws_basis_and_recover_the_truth(simulate, method):
    sim = simulate(shape=(80, 80), n_features=(12, 12), density=0.25, n_observed=2500)
    fit = method(effects="none")(sim.data)
    assert fit.effective_rank == 2 and type(fit.effective_rank) is int
    found, draws = fit.aligned_factors(), chains_of(fit)
    turns = np.random.default_rng(0).normal(size=(2, 100, 3, 3))
    draws["row_coef"] = draws["row_coef"] @ turns
    draws["col_coef"] = draws["col_coef"] @ np.linalg.inv(turns).mT
    turned = with_chains(fit, draws)
    for name, values in turned.aligned_factors().items():
        assert_allclose(values, found[name], atol=1e-6)
    assert_allclose(found["P"].values @ found["Q"].values, sim.truth.P @ sim.truth.Q, atol=0.1)
    assert_allclose(found["U"], sim.truth.A @ found["P"].values, atol=1e-9)
    assert abs(np.corrcoef(sim.truth.P.T, found["P"].T)[:2, 2:]).max(axis=1).min() > 0.99


def test_biases_alone_have_no_rank(sim, method):
    frame, rng = sim.data.to_frame(), np.random.default_rng(0)
    frame["value"] = np.sin(frame["row"]) + np.cos(frame["col"]) + rng.normal(0, 0.5, len(frame))
    fit = method()(ip.Data(frame))
    assert fit.effective_rank == 0 == fit.aligned_factors().sizes["component"]
    assert fit.aligned_factors(rank=2)["U"].shape == (40, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "effects"),
    [("spike_slab", "full"), ("spike_slab", "none"), ("laplace", "bias"), ("normal", "full")],
)
def test_effective_rank_finds_the_truth_at_twice_the_ceiling(prior, effects, simulate, method):
    sizes = {"shape": (100, 100), "n_features": (20, 20), "density": 0.2, "n_observed": 3000}
    fit = method(6, prior=prior, effects=effects, tune=200)
    ranks = [fit(simulate(**sizes, rank=3, random_seed=k).data).effective_rank for k in range(10)]
    print(prior, effects, ranks)
    assert ranks.count(3) >= 9


@pytest.mark.parametrize("noise", [L.Gaussian(0.5), L.Poisson(), L.Ordinal(cutpoints=[-1, 0, 1])])
def test_top_k_agrees_with_predict(noise, simulate, method, monkeypatch):
    monkeypatch.setattr(ranking, "_LONGEST_SIDE", 7)
    sim = simulate(likelihood=noise)
    frame = sim.data.to_frame().query("row != 5 and col != 3")
    data = ip.Data(frame, row_features=sim.truth.A, col_features=sim.truth.B.T)
    fit = method(likelihood=noise.name, draws=40)(data)
    grid = pd.MultiIndex.from_product([range(40), range(30)], names=["row", "col"])
    unseen = grid.difference(pd.MultiIndex.from_frame(frame[["row", "col"]])).to_frame(index=False)
    predicted = fit.predict(unseen, prob=0.8)
    for by, column in (("mean", "mean"), ("upper", "mean_upper")):
        best = (
            predicted.sort_values(["row", column], ascending=[True, False]).groupby("row").head(4)
        )
        found, shared = fit.top_k(k=4, by=by, prob=0.8), ["row", "col", "cold_row", "cold_col"]
        assert found[shared].values.tolist() == best[shared].values.tolist()
        assert_allclose(found["score"], best[column])
    drawn = fit.top_k(k=30, by="thompson", random_seed=0)
    assert len(drawn) == len(unseen)
    means, picks = fit.sample_cells(drawn, kind="mean").values.reshape(80, -1), set()
    for lines in drawn.groupby("row").indices.values():
        errors = abs(means[:, lines] - drawn["score"].values[lines]).max(axis=1)
        assert errors.min() < 1e-8
        picks.add(errors.argmin())
    assert len(picks) > 20


def test_new_ids_join_the_default_rows_and_candidates(sim, post):
    rows = pd.DataFrame(sim.truth.A[:2], index=[0, 99], columns=sim.data.row_feature_names)
    cols = pd.DataFrame(sim.truth.B.T[:1], index=["new"], columns=sim.data.col_feature_names)
    found = post.top_k(k=50, exclude_seen=False, row_features=rows, col_features=cols)
    assert found["row"].unique().tolist() == [*range(40), 99]
    assert set(found["col"]) == {*range(30), "new"}
    predicted = post.predict(found, row_features=rows, col_features=cols)
    assert_allclose(found["score"], predicted["mean"])


def test_top_k_takes_chosen_and_new_ids(sim, post):
    new = pd.DataFrame(sim.truth.A[:1], index=[99], columns=sim.data.row_feature_names)
    found = post.top_k([99, 2], k=5, cols=[4, 1], exclude_seen=False, row_features=new)
    assert found[["row", "rank"]].values.tolist() == [[99, 1], [99, 2], [2, 1], [2, 2]]
    assert found["cold_row"].tolist() == [True, True, False, False]
    alone, among = (post.top_k(rows, by="thompson", random_seed=0)[-10:] for rows in (2, [7, 2]))
    assert_allclose(alone["score"], among["score"])
    assert post.top_k([]).empty and post.top_k(cols=[]).empty
    with pytest.raises(ValueError, match="99"):
        post.top_k([99])
