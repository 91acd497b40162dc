"""`IMC.fit_map` and `PointEstimate`, as a user meets them."""

import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import imc_prob as ip
from imc_prob._data import records_of
from imc_prob._map import descent
from imc_prob._results.fit import fit_of

L = ip.likelihoods
GAUSSIAN = L.Gaussian(0.5)
SMALL = {"shape": (60, 50), "n_features": (8, 6), "rank": 2, "density": 0.3, "n_observed": 1500}
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def slow(value):
    return pytest.param(value, marks=pytest.mark.slow)


def paper_model(prior="spike_slab", likelihood=GAUSSIAN):
    return ip.IMC(rank=2, likelihood=likelihood, prior=prior, effects="none")


@pytest.fixture(scope="module")
def toy():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(40, 6)), rng.normal(size=(30, 5))
    x = np.outer(a[:, 0] - a[:, 2], b[:, 1]) + 0.7 * np.outer(a[:, 4], b[:, 0] + b[:, 3])
    y = np.where(rng.random(x.shape) < 0.6, x + rng.normal(0, 0.5, x.shape), np.nan)
    return y, a, b, x


def as_data(y, a, b, *_):
    return ip.Data.from_matrix(y, row_features=a, col_features=b)


def all_cells(shape):
    rows, cols = np.indices(shape).reshape(2, -1)
    return pd.DataFrame({"row": rows, "col": cols})


FORMS = {"spike_slab": np.count_nonzero, "laplace": lambda m: np.abs(m).sum()}
FORMS["normal"] = lambda m: (m**2).sum()


@pytest.mark.parametrize(
    "prior",
    [(name, name) for name in FORMS] + [("spike_slab", "normal"), ("laplace", "spike_slab")],
)
def test_objective_is_the_likelihood_plus_the_penalties(toy, prior):
    y, a, b, _ = toy
    fit = paper_model(prior).fit_map(as_data(*toy), penalty=(4, 7), restarts=1)
    expected = -np.nansum(stats.norm.logpdf(y, a @ fit.P @ fit.Q @ b.T, 0.5))
    expected += 4 * FORMS[prior[0]](fit.P) + 7 * FORMS[prior[1]](fit.Q)
    assert fit.objective == pytest.approx(expected, rel=1e-10)
    assert (fit.P.shape, fit.Q.shape, fit.penalty) == ((6, 2), (2, 5), (4, 7))
    assert fit.converged and fit.history[-1] == fit.objective
    assert (np.diff(fit.history) <= 1e-8).all()
    assert fit.is_estimator_4 == (prior == ("spike_slab", "spike_slab"))


def test_l1_fit_meets_its_optimality_conditions(toy):
    y, a, b, _ = toy
    fit = paper_model("laplace").fit_map(as_data(*toy), penalty=60)
    pull = a.T @ np.nan_to_num(y - a @ fit.P @ fit.Q @ b.T) @ b / 0.25
    for coef, slope in ((fit.P, pull @ fit.Q.T), (fit.Q, fit.P.T @ pull)):
        assert (coef == 0).any() and (np.abs(slope[coef == 0]) <= 60.5).all()
        np.testing.assert_allclose(slope[coef != 0], 60 * np.sign(coef[coef != 0]), atol=0.5)


def test_ridge_without_features_soft_thresholds_the_singular_values(toy):
    y = toy[3] + np.random.default_rng(1).normal(0, 0.5, toy[3].shape)
    fit = paper_model("normal").fit_map(ip.Data.from_matrix(y), penalty=10)
    u, singular, vt = np.linalg.svd(y)
    expected = u[:, :2] * (singular[:2] - 2 * 10 * 0.25) @ vt[:2]
    np.testing.assert_allclose(fit.P @ fit.Q, expected, atol=0.01)


def test_a_fixed_prior_scale_sets_the_automatic_penalty(toy):
    prior = (ip.priors.Laplace(0.25), ip.priors.Normal(0.5))
    fit = paper_model(prior).fit_map(as_data(*toy))
    assert fit.penalty == (4, 2)
    assert fit.objective == pytest.approx(
        paper_model(prior).fit_map(as_data(*toy), penalty=(4, 2)).objective
    )


@pytest.mark.parametrize("rule", ["auto", "ebic", "cv"])
@pytest.mark.parametrize("prior", [*FORMS, slow(("spike_slab", "laplace"))])
def test_every_rule_chooses_a_sensible_penalty(toy, prior, rule):
    _, a, b, x = toy
    fit = paper_model(prior).fit_map(as_data(*toy), penalty=rule, restarts=1)
    unpenalised = 0.25 * 2 * (6 + 5 - 2) / 720  # the expected error of least squares
    assert np.mean((a @ fit.P @ fit.Q @ b.T - x) ** 2) < 3 * unpenalised
    assert min(fit.penalty) > 0


def test_the_prices_of_the_rules(toy):
    y, a, b, _ = toy
    data, m = as_data(*toy), np.isfinite(y).sum()
    assert paper_model().fit_map(data).penalty[0] == max(np.log(m) / 2, np.log(22))
    assert paper_model().fit_map(data, penalty="ebic").penalty[1] == np.log(m) / 2 + np.log(22)
    for method in ("paper", "direct"):
        fit = paper_model().fit_map(data, penalty=method, x_max=20, q_max=2, restarts=1)
        bound = ip.error_bound(
            GAUSSIAN,
            shape=y.shape,
            n_features=(6, 5),
            rank=2,
            nonzeros=(3, 3),
            n_observed=m,
            a_max=np.abs(a).max(),
            b_max=np.abs(b).max(),
            q_max=2,
            x_max=20,
            method=method,
        )
        assert fit.penalty == pytest.approx(bound.penalty)
        assert ("P Q is zero" in repr(fit)) == (method == "paper") == (not fit.P.any())


@pytest.mark.parametrize("effects", ["none", "full"])
@pytest.mark.parametrize("prior", FORMS)
def test_automatic_penalty_is_free_of_units(toy, prior, effects):
    y, a, b, _ = toy
    model, cells = ip.IMC(rank=2, prior=prior, effects=effects), all_cells(y.shape)
    plain = model.fit_map(as_data(*toy), restarts=1).predict(cells)["mean"]
    data = as_data(1024 * y, a * 2.0 ** np.array([-20, 3, 9, 0, 20, -4]), b / 64)
    scaled = model.fit_map(data, restarts=1).predict(cells)["mean"]
    np.testing.assert_allclose(scaled / 1024, plain, atol=0.02)


@pytest.mark.parametrize("effects", [slow("none"), slow("bias"), "full"])
@pytest.mark.parametrize(
    ("truth", "fitted"),
    [
        (GAUSSIAN, L.Gaussian(scale_by="both")),
        (L.Laplace(0.5), "laplace"),
        (L.StudentT(0.5, nu=3), "student_t"),
        (L.Poisson(), "poisson"),
        (L.Poisson("identity", x_min=0.5), L.Poisson("identity", x_min=0.5)),
        (L.NegativeBinomial(3), "negative_binomial"),
        (L.Bernoulli(), "bernoulli"),
        (L.Bernoulli("probit"), L.Bernoulli("probit")),
        (L.Ordinal(cutpoints=[-1, 0, 1]), "ordinal"),
    ],
)
def test_every_likelihood_recovers_the_mean(truth, fitted, effects):
    sim = ip.simulate(**SMALL, likelihood=truth, random_seed=0)
    fit = ip.IMC(rank=2, likelihood=fitted, effects=effects).fit_map(sim.data, restarts=1)
    cells = all_cells(SMALL["shape"])
    mean = truth.mean(sim.truth.latent(cells), truth.fixed_parameters())
    assert stats.spearmanr(fit.predict(cells)["mean"], mean).statistic > 0.8
    assert fit.is_estimator_4 == (effects == "none" and truth.name in ("poisson", "bernoulli"))


def test_unknown_noise_scale_is_estimated_and_held(toy):
    fit = paper_model(likelihood="gaussian").fit_map(as_data(*toy))
    sigma = fit_of(fit).draws["sigma"].item()
    assert sigma == pytest.approx(0.5, abs=4 * 0.5 / np.sqrt(2 * 720))
    known = paper_model(likelihood=L.Gaussian(sigma)).fit_map(as_data(*toy))
    assert fit.objective == pytest.approx(known.objective, abs=1e-2)


@pytest.mark.parametrize("with_features", [True, False])
def test_full_effects_learn_what_features_miss_and_no_noise(toy, with_features):
    _, a, b, x = toy
    rng = np.random.default_rng(2)
    x = 3 + x + np.outer(rng.normal(size=40), rng.normal(size=30)) + rng.normal(size=(40, 1))
    unseen = rng.random(x.shape) < 0.3
    y = np.where(unseen, np.nan, x + rng.normal(0, 0.5, x.shape))
    data = as_data(y, a if with_features else None, b if with_features else None)
    mean = ip.IMC(rank=8).fit_map(data).predict(all_cells(x.shape))["mean"].to_numpy()
    # Least squares at the true rank has 3 * 67 + 70 parameters; the fit must not be far worse.
    assert np.mean((mean - x.ravel())[unseen.ravel()] ** 2) < 2 * 0.25 * 271 / (840 - 271)


def test_offsets_shift_the_fit_and_the_predictions(toy):
    table = as_data(*toy).to_frame().assign(known=lambda t: np.sin(np.arange(len(t))) * 5)
    shifted = table.assign(value=table["value"] + table["known"])
    data = ip.Data(shifted, row_features=toy[1], col_features=toy[2], offset="known")
    plain = paper_model().fit_map(as_data(*toy)).predict(table)["mean"]
    moved = paper_model().fit_map(data).predict(table)["mean"]
    np.testing.assert_allclose(moved - table["known"], plain, atol=1e-3)


def test_new_rows_are_predicted_from_their_features(toy):
    y, a, b, _ = toy
    fit = paper_model().fit_map(as_data(y[:35], a[:35], b))
    cells = pd.DataFrame({"row": [38, 2, 36], "col": [1, 4, 4]}, index=[7, 7, 3])
    found = fit.predict(cells, row_features=a)
    assert list(found) == ["row", "col", "mean", "cold_row", "cold_col"]
    assert list(found.index) == [7, 7, 3] and list(found["cold_row"]) == [True, False, True]
    np.testing.assert_allclose(found["mean"], (a @ fit.P @ fit.Q @ b.T)[[38, 2, 36], [1, 4, 4]])


@pytest.mark.parametrize("effects", ["none", "bias", "full"])
def test_x_max_holds_in_every_listed_cell(toy, effects):
    y, a, b, _ = toy
    y, a = y + 0.5, a.copy()
    y[0], a[0] = np.nan, 4 * a[0]
    model = ip.IMC(rank=2, likelihood=GAUSSIAN, effects=effects)
    fit = model.fit_map(as_data(y, a, b), x_max=3, restarts=1)
    assert 2.99 < fit.predict(all_cells(y.shape))["mean"].abs().max() <= 3


def test_identity_link_keeps_every_cell_above_x_min():
    sim = ip.simulate(**SMALL, likelihood=L.Poisson("identity", x_min=0.1), random_seed=0)
    model = paper_model(likelihood=L.Poisson("identity", x_min=2.0))
    fit = model.fit_map(sim.data, x_max=100, restarts=1)
    a, b = records_of(sim.data).rows.features, records_of(sim.data).cols.features
    assert 2 <= (a @ fit.P @ fit.Q @ b.T).min() < 2.01


def test_an_impossible_range_is_an_error(toy):
    y, a, b, _ = toy
    model = paper_model(likelihood=L.Poisson("identity", x_min=1.0))
    with pytest.raises(ValueError, match="no fit with every cell between 1 and x_max=9"):
        model.fit_map(as_data(np.round(np.abs(y)), a, b), x_max=9, restarts=1)


def test_wide_sparse_features_stay_sparse():
    rng = np.random.default_rng(0)
    a = sparse.random_array((2000, 20_000), density=1e-3, rng=rng, format="lil")
    a[:, 7] = (rng.random((2000, 1)) < 0.2) * 1.0
    a, b = sparse.csr_array(a), rng.normal(size=(50, 4))
    rows, cols = rng.integers(2000, size=10_000), rng.integers(50, size=10_000)
    y = 2 * a[:, [7]].toarray()[rows, 0] * b[cols, 1] + rng.normal(0, 0.5, rows.size)
    data = ip.Data(
        pd.DataFrame({"row": rows, "col": cols, "value": y}), row_features=a, col_features=b
    )
    model = paper_model()
    model.fit_map(data, penalty="ebic", restarts=1)  # so that compiling is not traced
    tracemalloc.start()
    fit = model.fit_map(data, penalty="ebic", restarts=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.15 * 8 * 2000 * 20_000
    product = fit.P @ fit.Q
    assert np.argwhere(product).tolist() == [[7, 1]]
    assert product[7, 1] == pytest.approx(2, abs=4 * 0.5 / np.sqrt(2000))


@pytest.mark.parametrize("effects", ["none", "full"])
@pytest.mark.parametrize("prior", FORMS)
def test_degenerate_data(prior, effects):
    model = ip.IMC(rank=3, prior=prior, effects=effects)
    twins = np.c_[np.arange(4.0), np.arange(4.0), np.zeros(4), np.ones(4)]
    for y, a in [(np.ones((1, 1)), None), (np.zeros((4, 3)), twins), (np.ones((4, 3)), twins)]:
        fit = model.fit_map(ip.Data.from_matrix(y, row_features=a, real=True), restarts=2)
        mean = fit.predict(all_cells(y.shape))["mean"]
        assert np.isfinite(fit.objective) and mean.between(-0.1, 1.2).all()


def test_seeds_repeat_and_the_result_prints(toy):
    first, second = (ip.IMC(rank=2).fit_map(as_data(*toy), random_seed=3) for _ in range(2))
    np.testing.assert_array_equal(first.history, second.history)
    report = json.loads(json.dumps(fit_of(first).report))
    copy = ip.PointEstimate(replace(fit_of(first), report=report))
    assert repr(copy) == repr(first) and "held fixed" in copy._repr_html_()
    first.P[:] = 9
    np.testing.assert_array_equal(first.P, second.P)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"penalty": "bic"}, ValueError, "penalty must be one of"),
        ({"penalty": -1}, ValueError, "at least 0"),
        ({"penalty": float("nan")}, ValueError, "finite"),
        ({"penalty": (1, 2, 3)}, ValueError, "one or two"),
        ({"penalty": None}, TypeError, "penalty must be"),
        ({"penalty": "paper", "x_max": 4}, ValueError, "needs both x_max and q_max"),
        ({"round_to_grid": True}, ValueError, "needs both x_max and q_max"),
        ({"x_max": 0}, ValueError, "x_max"),
        ({"q_max": "1"}, TypeError, "q_max"),
        ({"restarts": 0}, ValueError, "restarts"),
    ],
)
def test_bad_arguments(toy, arguments, error, message):
    with pytest.raises(error, match=message):
        paper_model().fit_map(as_data(*toy), **arguments)


def test_the_theorems_options_need_the_theorems_model(toy):
    data, limits = as_data(*toy), {"x_max": 9, "q_max": 1}
    with pytest.raises(ValueError, match="spike_slab"):
        paper_model("laplace").fit_map(data, penalty="direct", **limits)
    with pytest.raises(ValueError, match="needs a fixed sigma"):
        paper_model(likelihood="gaussian").fit_map(data, penalty="paper", **limits)
    with pytest.raises(ValueError, match="effects='none'"):
        ip.IMC(rank=2).fit_map(data, round_to_grid=True, **limits)


def test_an_unsettled_fit_is_an_error_and_a_study_s_failure(toy, monkeypatch):
    monkeypatch.setattr(descent, "_MOST_FINE_SWEEPS", 0)
    with pytest.raises(ip.NotConvergedError, match=r"settled.*penalty="):
        paper_model().fit_map(as_data(*toy), restarts=1)
    with pytest.warns(UserWarning, match="2 of 2 runs failed"):
        ip.run_study(paper_model().fit_map, SMALL, replicates=2, progressbar=False)
