import tracemalloc
from functools import partial

import arviz_stats
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import imc_prob as ip
from imc_prob._results.check.loo import leave_one_out
from imc_prob._results.fit import fit_of
from imc_prob._results.predict import predictor as latent
from imc_prob._studies import refits
from imc_prob._studies.compare import stacking_weights

pytestmark = pytest.mark.filterwarnings("ignore:.*shape parameter")


def arviz_loo(fit):
    import arviz_base

    tree = arviz_base.convert_to_datatree(fit.to_idata(log_likelihood=True))
    return arviz_stats.loo(tree, pointwise=True)


def rebuilt(sim, frame):
    return ip.Data(frame, row_features=sim.truth.A, col_features=sim.truth.B.T)


def test_blocks_equal_arviz_on_the_full_array(sim, method, monkeypatch):
    fit = method(draws=400)(rebuilt(sim, sim.data.to_frame().sample(frac=1, random_state=0)))
    expected = arviz_loo(fit)
    monkeypatch.setattr(latent, "BLOCK_BUDGET", 30_000)
    found = fit.loo()
    assert_allclose(found["elpd"], expected.elpd_i, rtol=1e-9)
    assert_allclose(found["pareto_k"], expected.pareto_k, rtol=1e-6)
    assert found["p"].sum() == pytest.approx(expected.p)
    assert found[["row", "col"]].equals(fit.data.to_frame()[["row", "col"]])


def test_table_agrees_with_arviz(simulate, method):
    sim = simulate(n_observed=1000)  # so many that no k is high, and nothing is refitted
    fit = partial(method, 2, effects="none", draws=500)
    fits = {name: fit(likelihood=name)(sim.data) for name in ("laplace", "gaussian")}
    loos = {name: arviz_loo(fit) for name, fit in fits.items()}
    table = ip.compare(fits)
    assert list(table) == "rank elpd se p elpd_diff dse weight n_high_k warning".split()  # noqa: SIM905
    assert list(table.index) == sorted(loos, key=lambda name: -loos[name].elpd)
    best, worse = (loos[name] for name in table.index)
    assert_allclose(table["elpd_diff"], [0, worse.elpd - best.elpd], atol=1e-8)
    assert_allclose(table["se"], [best.se, worse.se], rtol=0.005)
    differences = (worse.elpd_i - best.elpd_i).values
    assert_allclose(table["dse"], [0, np.sqrt(differences.size * differences.var())])
    assert not table["n_high_k"].any() and not (best.pareto_k > best.good_k).any()
    assert_allclose(table["p"], [best.p, worse.p])
    assert_allclose(table["weight"], arviz_stats.compare(loos)["weight"][table.index], atol=0.03)


def test_stacking_finds_the_best_mixture_despite_underflow():
    # Each observation is possible under one model alone, so the weights are their shares.
    owner = np.repeat([0, 1], [70, 30])
    elpd = np.where(np.arange(3)[:, None] == owner, -2000.0, -9000.0)
    assert_allclose(stacking_weights(elpd), [0.7, 0.3, 0], atol=1e-6)


def test_line_order_and_one_bit_coding_do_not_matter(simulate, method):
    sim = simulate(likelihood="bernoulli")
    frame = sim.data.to_frame().sample(frac=1, random_state=0)
    other = rebuilt(sim, frame.assign(value=2 * frame["value"] - 1))
    fit = method(likelihood="bernoulli")
    table = ip.compare({"a": fit(sim.data), "b": fit(other)})
    assert_allclose(table[["elpd_diff", "dse"]], 0, atol=1e-8)
    with pytest.raises(ValueError, match="0/1"):
        ip.compare({"a": method()(sim.data), "b": method()(other)})
    with pytest.raises(ValueError, match="'real' gives a density and 'bit' a mass function"):
        ip.compare({"real": method()(other), "bit": fit(other)})
    exported = method()(sim.data).to_idata(log_likelihood=True)
    with pytest.raises(ValueError, match="'real' gives a density"):
        ip.compare({"real": exported, "bit": fit(sim.data)})


def test_an_outlier_is_refitted_and_other_data_are_refused(sim, post, method):
    frame = sim.data.to_frame()
    frame.loc[17, "value"] = 40.0
    fit = method(effects="none")(rebuilt(sim, frame))  # no effect of its own can absorb it
    cell = "row={}, col={}".format(*frame.iloc[17, :2].astype(int))
    line, psis = ip.compare({"a": fit}).iloc[0], fit.loo()["elpd"]
    exact = method(effects="none")(rebuilt(sim, frame.drop(17))).log_predictive(frame[17:18]).item()
    assert exact < 5 * psis[17] and not line["warning"]
    assert line["elpd"] == pytest.approx(psis.drop(17).sum() + exact, rel=0.15)
    with pytest.raises(ValueError, match=f"different observations.*40 at .{cell}"):
        ip.compare({"a": post, "b": fit})
    with pytest.raises(ValueError, match=f"different observations.*{len(frame) - 1}"):
        ip.compare({"a": post, "b": method()(rebuilt(sim, frame[1:]))})


@pytest.fixture(scope="module")
def counts(method):
    """Overdispersed counts, which a Poisson fit's own effects soak up; and held-out ones."""
    rng = np.random.default_rng(0)
    row, col = np.divmod(rng.permutation(40 * 30), 30)
    lines = pd.DataFrame({"row": row, "col": col, "value": rng.geometric(0.05, row.size) - 1})
    names = "poisson", "negative_binomial"
    return {name: method(4, name, draws=500)(ip.Data(lines[:200])) for name in names}, lines[200:]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_fit_that_high_k_flatter_is_ranked_as_new_cells_rank_it(counts, monkeypatch):
    fits, new = counts
    assert fits["poisson"].loo()["elpd"].sum() > fits["negative_binomial"].loo()["elpd"].sum()
    table = ip.compare(fits, progressbar=False)
    assert table.index[0] == "negative_binomial" and table["weight"].iloc[0] > 0.7
    assert table.loc["poisson", "n_high_k"] > 100 and not table["warning"].any()
    for name, fit in fits.items():
        error = 3 * table.loc[name, "se"] / 200
        assert table.loc[name, "elpd"] / 200 == pytest.approx(
            fit.log_predictive(new).mean(), abs=error
        )
    monkeypatch.setattr(refits, "finish", None)  # the refits are remembered
    assert ip.compare(fits).equals(table)


def test_high_k_without_a_refit_are_refused_if_a_rank_rests_on_them(counts):
    fits = counts[0]
    theirs = fits["poisson"].to_idata(log_likelihood=True)
    with pytest.raises(ValueError, match=r"'theirs' has too high a Pareto k.*cross_validate"):
        ip.compare({"ours": fits["negative_binomial"], "theirs": theirs})


def test_a_refit_that_cannot_score_its_lines_is_refused(shop, method):
    lone = pd.DataFrame({"user": ["only once"], "item": [0], "value": [9.0]})
    data = shop.data(pd.concat([shop.observations, lone]), row_features=None, col_features=None)
    with pytest.raises(ValueError, match=r"Pareto k.*refit without them failed.*only once"):
        ip.compare({"a": method(1, effects="none", prior="normal")(data)})


def test_a_refit_scores_a_row_s_only_line_from_the_prior(method):
    rng = np.random.default_rng(0)
    row, col = np.divmod(np.arange(361), 6)  # the last row has one line
    effects = rng.normal(0, 2, 61)
    lines = pd.DataFrame({"row": row, "col": col, "value": rng.normal(effects[row], 1)})
    fit = method(1, effects="bias", draws=1000)(ip.Data(lines))
    exact = stats.norm.logpdf(lines["value"][360], effects.mean(), np.hypot(effects.std(), 1))
    found = refits.held_out_densities(fit_of(fit), np.array([360]), None)
    assert found.item() == pytest.approx(exact, abs=0.15)


def test_what_is_not_a_posterior_is_refused(sim, post, method):
    model = ip.IMC(2, likelihood=sim.truth.likelihood, effects="none")
    with pytest.raises(TypeError, match=r"'map' is a point estimate.*cross_validate"):
        ip.compare({"a": post, "map": model.fit_map(sim.data)})
    with pytest.raises(ValueError, match="'prior' holds prior draws"):
        ip.compare({"prior": model.sample_prior(sim.data, draws=30)})
    with pytest.raises(ValueError, match="has 10 draws"):
        ip.compare({"short": method(draws=5)(sim.data)})
    with pytest.raises(TypeError, match="dict"):
        ip.compare([post])


@pytest.mark.parametrize(("draws", "r_eff"), [(30, 1.0), (401, 0.1), (4000, 1.3), (4000, 0.07)])
def test_psis_equals_arviz_s_for_light_and_heavy_tails(draws, r_eff):
    rng = np.random.default_rng(0)
    sizes = np.array([1e-4, 0.1, 0.5, 1, 3, 10])[:, None]
    z = rng.normal(size=(6, draws))
    density = np.vstack([sizes * z, -sizes * z**2 - 5000, sizes * np.log(rng.random(z.shape))])
    weights, expected = arviz_stats.base.array_stats.psislw(density, r_eff=r_eff)
    elpd, pareto_k = leave_one_out(density.copy(), r_eff)
    assert expected.min() < 0.5 and expected.max() > 2
    assert_allclose(pareto_k, expected, atol=1e-7)
    assert_allclose(elpd, special.logsumexp(weights + density, axis=1), rtol=1e-9, atol=1e-11)


def test_weights_without_a_tail_are_left_raw():
    density = np.full((4, 400), -0.7)
    density[1, :10], density[2, :200], density[3, 0] = -0.8, -0.8, -900
    elpd, pareto_k = leave_one_out(density.copy(), 1.0)
    assert_allclose(elpd, np.log(400) - special.logsumexp(-density, axis=1))
    assert (pareto_k > 0.7).tolist() == [False, False, False, True]


@pytest.mark.slow
def test_no_array_of_draws_by_observations(simulate, method, monkeypatch):
    monkeypatch.setattr(latent, "BLOCK_BUDGET", 100_000)
    monkeypatch.setattr(latent, "_FACTOR_BUDGET", 1_000_000)
    data = simulate(shape=(70, 70), n_observed=4000).data
    fit = method(effects="none", draws=1000)(data)
    fit.diagnose()  # imports ArviZ
    tracemalloc.start()
    table = fit.loo()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 2000 * data.n_observed / 2
    assert pd.notna(table["elpd"]).all()


GAUSSIAN, LAPLACE = ip.likelihoods.Gaussian(0.5), ip.likelihoods.Laplace(0.5)
OVERDISPERSED = ip.likelihoods.NegativeBinomial(2.0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("truth", "rival", "effects", "cells"),
    [
        (GAUSSIAN, "laplace", "full", 1200),
        (LAPLACE, "gaussian", "full", 1200),
        (OVERDISPERSED, "poisson", "none", 1200),
        (OVERDISPERSED, "poisson", "full", 1200),
    ],
)
def test_the_generating_likelihood_ranks_first(truth, rival, effects, cells, simulate, method):
    wins = 0
    for seed in range(10):
        data = simulate(shape=(60, 50), n_observed=cells, likelihood=truth, random_seed=seed).data
        names = rival, truth.name
        fits = {name: method(likelihood=name, effects=effects, draws=250)(data) for name in names}
        wins += ip.compare(fits).index[0] == truth.name
    print(f"{truth.name} against {rival}, {effects}, {cells} cells: {wins} of 10")
    assert wins >= 9
