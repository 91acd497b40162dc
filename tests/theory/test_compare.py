import numpy as np
import pandas as pd
import pytest

import imc_prob as ip
from imc_prob import likelihoods as lk
from imc_prob._theory import errors

pytestmark = pytest.mark.filterwarnings("ignore::imc_prob.ConvergenceWarning")

NOISE = lk.Gaussian(0.5)
SIZES = dict(shape=(60, 40), n_features=(8, 6), rank=2)
SHORT = dict(draws=100, tune=100, chains=2, cores=1, progressbar=False, random_seed=0)
MODEL = ip.IMC(rank=2, likelihood=NOISE, effects="none")


@pytest.fixture(scope="module")
def sim():
    return ip.simulate(**SIZES, density=0.3, n_observed=900, random_seed=0)


@pytest.fixture(scope="module")
def fits(sim):
    return {"post": MODEL.fit(sim.data, **SHORT), "map": MODEL.fit_map(sim.data, random_seed=0)}


def all_cells(shape):
    rows, cols = np.indices(shape).reshape(2, -1)
    return pd.DataFrame({"row": rows, "col": cols})


def brute_force(post, truth):
    cells = all_cells(truth.shape)
    return post.sample_cells(cells, kind="latent").to_numpy(), truth.latent(cells)


@pytest.mark.parametrize("effects", ["none", "bias", "full"])
def test_posterior_errors_against_every_cell(sim, effects, monkeypatch):
    monkeypatch.setattr(errors, "_CHUNK_ENTRIES", 20_000)
    post = ip.IMC(rank=3, effects=effects).fit(sim.data, **SHORT)
    result = ip.compare_to_bound(post, sim.truth, prob=0.5)
    line, (draws, x) = result.table.loc["posterior"], brute_force(post, sim.truth)
    each = np.mean((draws - x) ** 2, axis=2)
    assert result.idata.posterior["error"].sel(fit="posterior").to_numpy() == pytest.approx(
        each, 1e-4
    )
    assert line.error == pytest.approx(np.mean((draws.mean(axis=(0, 1)) - x) ** 2), 1e-4)
    assert line.own_error == pytest.approx(draws.var(axis=(0, 1)).mean(), 1e-4)
    assert [line.draw_lower, line.draw_upper] == pytest.approx(
        np.quantile(each, [0.25, 0.75]), 1e-4
    )
    lower, upper = np.quantile(draws, [0.25, 0.75], axis=(0, 1))
    assert line.coverage == pytest.approx(np.mean((lower <= x) & (x <= upper)), abs=4 * 0.016)
    assert not line.sketched and not line.covered


def test_a_long_side_is_sketched_only_with_residuals(sim, fits, monkeypatch):
    both = {"none": fits["post"], "full": ip.IMC(rank=2).fit(sim.data, **SHORT)}
    exact = ip.compare_to_bound(both, sim.truth).table
    monkeypatch.setattr(errors, "LONGEST_SIDE", 20)
    monkeypatch.setattr("imc_prob._theory.sharp.sharp_figures", lambda *_: {})  # not needed here
    tables = [ip.compare_to_bound(both, sim.truth, random_seed=k).table for k in range(30)]
    assert list(tables[0]["sketched"]) == [False, True]
    for column in ("error", "own_error"):
        none, full = np.array([table[column] / exact[column] for table in tables]).T
        assert none == pytest.approx(1)
        assert 0 < full.std() < 0.5 and abs(full.mean() - 1) < 4 * full.std() / np.sqrt(30)


@pytest.mark.parametrize("effects", ["none", "bias", "full"])
def test_point_error_with_cold_rows(effects):
    sim = ip.simulate(**SIZES | {"shape": (400, 20)}, density=0.3, n_observed=500, random_seed=1)
    estimate = ip.IMC(rank=2, effects=effects).fit_map(sim.data, random_seed=0)
    predicted = estimate.predict(all_cells((400, 20)))
    assert predicted["cold_row"].any()
    expected = np.mean((predicted["mean"] - sim.truth.latent(predicted)) ** 2)
    assert ip.compare_to_bound(estimate, sim.truth).table["error"].item() == pytest.approx(expected)


def test_cold_rows_carry_their_prior_spread(monkeypatch):
    monkeypatch.setattr(errors, "_CHUNK_ENTRIES", 20_000)
    sim = ip.simulate(**SIZES | {"shape": (400, 20)}, density=0.3, n_observed=300, random_seed=1)
    post = ip.IMC(rank=2).fit(sim.data, **SHORT)
    line = ip.compare_to_bound(post, sim.truth).table.iloc[0]
    draws, x = brute_force(post, sim.truth)
    assert line.draw_error == pytest.approx(line.error + line.own_error)
    found = ip.compare_to_bound(post, sim.truth).idata.posterior["error"].to_numpy()[..., 0]
    difference = found - np.mean((draws - x) ** 2, axis=2)  # only the cold rows' noise differs
    assert abs(difference.mean()) < 4 * difference.std() / np.sqrt(difference.size)


def test_the_table_and_arviz(sim, fits):
    import arviz as az

    result, truth = ip.compare_to_bound(fits, truth=sim.truth), sim.truth
    limits = {name: getattr(truth, name) for name in ("a_max", "b_max", "q_max", "x_max")}
    bound = ip.error_bound(NOISE, **SIZES, **limits, nonzeros=truth.nonzeros, n_observed=900)
    table = result.table
    assert list(table["bound"]) == [bound.mse] * 2 and list(table["floor"]) == [truth.floor] * 2
    assert table.loc["map", "error"] == pytest.approx(truth.error(fits["map"].P, fits["map"].Q))
    assert table["vacuous"].all() and "vacuous" in repr(result)
    assert table.loc["post", "prob_above_bound"] == 0
    assert table.loc["post", "ess"] == pytest.approx(az.ess(result.idata)["error"].item(), 0.02)
    assert "&lt;b&gt;" in ip.compare_to_bound({"<b>": fits["map"]}, truth)._repr_html_()


def test_draws_from_the_prior_exceed_a_bound_that_is_not_vacuous():
    signs = dict(features="sign", coefficient_range=(1, 1), signal_sd=None)
    sim = ip.simulate(n_features=(2, 2), rank=1, n_observed=20_000, **signs, random_seed=0)
    prior = ip.IMC(rank=1, likelihood=NOISE, effects="none").sample_prior(sim.data, random_seed=0)
    line = ip.compare_to_bound(prior, sim.truth).table.iloc[0]
    assert not line.vacuous and line.prob_above_direct > 0.9


def test_when_the_theorem_covers_a_fit(sim):
    limits = dict(x_max=sim.truth.x_max, q_max=sim.truth.q_max)
    halved = ip.Data(sim.data.to_frame()[::2], row_features=sim.truth.A, col_features=sim.truth.B.T)

    def fit(data=sim.data, model=MODEL, **options):
        return model.fit_map(data, **{"penalty": "direct", **limits, **options}, random_seed=0)

    cases = {
        "paper bound": fit(penalty="paper"),
        "direct bound": fit(x_max=8 * sim.truth.x_max),
        "penalty": fit(penalty=5.0),
        "x_max": fit(x_max=sim.truth.x_max / 2),
        "q_max": fit(penalty=5.0, q_max=None),
        "rank": fit(model=ip.IMC(rank=1, likelihood=NOISE, effects="none")),
        "come from": fit(model=ip.IMC(rank=2, likelihood=lk.Gaussian(1.0), effects="none")),
        "not estimator": fit(model=ip.IMC(rank=2, likelihood=NOISE), penalty="auto"),
        "own": fit(halved),
    }
    table = ip.compare_to_bound(cases, sim.truth).table
    assert list(table["covered"]) == [True, True] + [False] * 7
    for method in ("paper", "direct"):
        assert list(table.index[table[f"{method}_covered"]]) == [f"{method} bound"]
    assert all(name in reason for name, reason in table["reason"].items())
    assert table.loc["own", "floor"] > 1.5 * sim.truth.floor


def test_without_a_truth_there_is_a_spread_and_no_bound(sim, fits):
    result = ip.compare_to_bound(fits)
    table, known = result.table, ip.compare_to_bound(fits, sim.truth).table
    assert table[["error", "bound", "direct_bound", "divergence_bound"]].isna().all(axis=None)
    assert not table["covered"].any() and "certify" in repr(result)
    assert list(result.idata.posterior.data_vars) == ["spread"]
    assert table.loc["post", "own_error"] == pytest.approx(known.loc["post", "own_error"])


def test_an_l1_estimate_is_shown_no_bound(sim):
    model = ip.IMC(rank=2, likelihood=NOISE, prior="laplace", effects="none")
    line = ip.compare_to_bound(model.fit_map(sim.data, restarts=1), sim.truth).table.iloc[0]
    assert line[["bound", "direct_bound", "divergence_bound", "sharp_bound"]].isna().all()
    assert "an l1" in line.reason and "an l1" in line.divergence_reason
    assert 0 < line.divergence < line.zero_divergence and line.error < line.zero_error


def test_bad_input(sim, fits):
    other = ip.simulate(**SIZES, n_observed=900, random_seed=9)
    with pytest.raises(ValueError, match="not made on this truth"):
        ip.compare_to_bound(fits, other.truth)
    with pytest.raises(TypeError, match="truth must be"):
        ip.compare_to_bound(fits, sim)
    with pytest.raises(TypeError, match="'model'"):
        ip.compare_to_bound({"model": MODEL})
    with pytest.raises(ValueError, match="Only posteriors"):
        _ = ip.compare_to_bound(fits["map"]).idata


@pytest.mark.slow
def test_the_bound_holds_where_it_is_not_vacuous():
    sizes = dict(shape=(1000, 1000), n_features=(20, 20), rank=1, n_observed=500_000)
    signs = dict(features="sign", coefficient_range=(1, 1), signal_sd=None)
    model = ip.IMC(rank=1, likelihood=NOISE, effects="none")
    lines = []
    for seed in range(3):
        sim = ip.simulate(**sizes, **signs, random_seed=seed)
        fit = model.fit_map(sim.data, penalty="paper", x_max=8, q_max=1, random_seed=seed)
        lines.append(ip.compare_to_bound(fit, sim.truth).table)
    table = pd.concat(lines)
    assert table["covered"].all() and not table["vacuous"].any()
    assert table["error"].mean() < table["direct_bound"].mean() < table["bound"].mean()


def test_the_error_counts_a_group_s_part_and_the_floor_needs_the_truth_s_noise(simulate, method):
    small = simulate()
    truth, lines = small.truth, small.data.to_frame().assign(n=100)
    kernel = ip.features.Kernel(pd.DataFrame(truth.A @ truth.A.T))
    features = {"row_features": [truth.A[:, :1], kernel], "col_features": truth.B.T}
    post = method(effects="none", draws=20, tune=10)(ip.Data(lines, precision="n", **features))
    line = ip.compare_to_bound(post, truth).table.iloc[0]
    assert line["error"] + line["own_error"] == pytest.approx(line["draw_error"])
    assert np.isnan(line["floor"])
