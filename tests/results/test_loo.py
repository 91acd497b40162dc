import tracemalloc

import arviz_stats
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import imc_prob as ip
from imc_prob._results.check.loo import leave_one_out
from imc_prob._results.predict import predictor as latent
from imc_prob._studies.compare import _doubtful_leads, stacking_weights

pytestmark = pytest.mark.filterwarnings("ignore:.*(Pareto k|shape parameter)")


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


def test_table_agrees_with_arviz(sim, post, method):
    fits = {"laplace": method(likelihood="laplace")(sim.data), "gaussian": post}
    loos = {name: arviz_loo(fit) for name, fit in fits.items()}
    table = ip.compare(fits)
    assert list(table) == "rank elpd se p elpd_diff dse weight n_high_k warning".split()  # noqa: SIM905
    assert list(table.index) == sorted(loos, key=lambda name: -loos[name].elpd)
    best, worse = (loos[name] for name in table.index)
    assert_allclose(table["elpd_diff"], [0, worse.elpd - best.elpd], atol=1e-8)
    assert_allclose(table["se"], [best.se, worse.se], rtol=0.005)
    differences = (worse.elpd_i - best.elpd_i).values
    assert_allclose(table["dse"], [0, np.sqrt(differences.size * differences.var())])
    assert table["n_high_k"].iloc[0] == (best.pareto_k > best.good_k).sum()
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
    with pytest.warns(UserWarning, match="'real' gives a density and 'bit' a mass function"):
        ip.compare({"real": method()(other), "bit": fit(other)})


def test_an_outlier_is_named_and_other_data_are_refused(sim, post, method):
    frame = sim.data.to_frame()
    frame.loc[17, "value"] = 40.0
    fit = method(effects="none")(rebuilt(sim, frame))  # no effect of its own can absorb it
    cell = "row={}, col={}".format(*frame.iloc[17, :2].astype(int))
    with pytest.warns(UserWarning, match=f"(?s)worst: {cell} .*cross_validate"):
        assert ip.compare({"a": fit})["warning"].all()
    with pytest.raises(ValueError, match=f"different observations.*40 at .{cell}"):
        ip.compare({"a": post, "b": fit})
    with pytest.raises(ValueError, match=f"different observations.*{len(frame) - 1}"):
        ip.compare({"a": post, "b": method()(rebuilt(sim, frame[1:]))})


def test_a_lead_that_high_k_could_explain_is_doubted():
    columns = {"elpd_diff": [0, -5, -13, -200], "n_high_k": [95, 99, 8, 0]}
    (line,) = _doubtful_leads(pd.DataFrame(columns, index=["a", "b", "c", "d"]))
    assert line.startswith("'a' may owe its lead over 'c'")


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
