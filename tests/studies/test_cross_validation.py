from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import imc_prob as ip
from imc_prob._data import records_of
from imc_prob._results import rounds
from imc_prob._results.check import diagnostics
from imc_prob._results.fit import fit_of
from imc_prob._results.predict.prediction import distribution_scores, pit_range
from imc_prob._studies.scores import concordance, standard_error

pytestmark = pytest.mark.filterwarnings("ignore::imc_prob.ConvergenceWarning")
L = ip.likelihoods


def run(models, data, **options):
    options = {"folds": 2, "progressbar": False, "return_predictions": True} | options
    return ip.cross_validate(models, data, **options)


@pytest.mark.parametrize("by", ["cell", "row", "col", "both"])
def test_all_methods_score_the_same_held_out_cells(by, sim, method):
    point = ip.IMC(2, likelihood=L.Gaussian(0.5), effects="none").fit_map
    table, lines = run({"post": method(), "point": point}, sim.data, by=by)
    first, second = (lines[lines["model"] == name] for name in ("post", "point"))
    assert first["fold"].equals(second["fold"])
    assert first[["row", "col", "value"]].equals(sim.data.to_frame().loc[first.index])
    assert (len(first) == sim.data.n_observed) == (by != "both")
    assert first["cold_row"].all() == (by in ("row", "both"))
    assert first["cold_col"].all() == (by in ("col", "both"))
    assert table["plug_in"].to_dict() == {"post": False, "point": True}
    assert table["log_predictive_diff"].iloc[1] < 0 == table["log_predictive_diff_se"].iloc[0]
    line, y = table.loc["post"], first["value"]
    assert line["rmse"] == pytest.approx(np.sqrt(np.mean((y - first["mean"]) ** 2)))
    assert line["mae"] == pytest.approx((y - first["median"]).abs().mean())
    assert line["coverage"] == pytest.approx(y.between(first["lower"], first["upper"]).mean())
    assert line["rmse"] < y.std()
    if by == "cell":
        assert line["crps_se"] == pytest.approx(first["crps"].sem())
        paired = (first["crps"] - second["crps"]).sem()
        assert table["crps_diff_se"].iloc[1] == pytest.approx(paired)
    # The point estimate's predictive law is Normal(mean, 0.5), whose scores have closed forms.
    z = (y - second["mean"]) / 0.5
    crps = 0.5 * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    assert_allclose(second["crps"], crps, rtol=2e-3)
    assert_allclose(second["log_predictive"], stats.norm.logpdf(z) - np.log(0.5))
    assert_allclose(second["pit"], stats.norm.cdf(z))


def test_count_scores_match_sums_over_the_mass_function(simulate, method):
    data = simulate(likelihood="poisson", signal_sd=0.5).data
    fit, frame = method(likelihood="poisson", draws=500)(data), data.to_frame()[:200]
    cells, y = (
        records_of(data).cells(frame, with_values=True),
        frame["value"].to_numpy().astype(int),
    )
    rates, counts = fit.sample_cells(frame, kind="mean").values, np.arange(-1, 80)
    cdf = np.array([stats.poisson.cdf(count, rates).mean(axis=(0, 1)) for count in counts])
    scores = distribution_scores(fit_of(fit).predictor(), cells, 0.9)
    errors = scores["crps"] - ((cdf - (counts[:, None] >= y)) ** 2).sum(axis=0)
    assert abs(errors.mean()) < 4 * stats.sem(errors) < 0.02
    assert_allclose(scores["log_predictive"], fit.log_predictive(frame))
    assert_allclose(pit_range(fit_of(fit).predictor(), cells), cdf[[y, y + 1], np.arange(200)])


def test_one_bit_scores_ignore_the_coding(simulate, method):
    sim = simulate(likelihood="bernoulli", signal_sd=2.0)
    frame = sim.data.to_frame().eval("value = 2 * value - 1")
    signed = ip.Data(frame, row_features=sim.truth.A, col_features=sim.truth.B.T)
    table, lines = run(method(likelihood="bernoulli"), sim.data)
    pd.testing.assert_frame_equal(table, run(method(likelihood="bernoulli"), signed)[0])
    ones, zeros = (lines["mean"][lines["value"] == bit] for bit in (1, 0))
    line = table.iloc[0]
    assert line["auc"] == pytest.approx(stats.mannwhitneyu(ones, zeros)[0] / ones.size / zeros.size)
    assert line["log_loss"] == pytest.approx(-np.log(np.r_[ones, 1 - zeros]).mean())
    assert line["crps"] == pytest.approx(line["rmse"] ** 2, abs=1e-3)  # the Brier score


def test_standard_errors_match_the_spread_over_repeats():
    rng, rows = np.random.default_rng(0), np.repeat(np.arange(50), 8)
    found = []
    for _ in range(1000):
        positive = rng.random(400) < 0.3
        area, influence = concordance(
            rng.normal(1, 1, 50)[rows] * positive + rng.normal(size=400), positive
        )
        found.append((area, standard_error(influence, [rows])))
    areas, errors = np.transpose(found)
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(areas.std(), rel=4 / np.sqrt(2000))


def test_an_ordinal_level_seen_once_is_known_to_every_fold(simulate, method):
    frame = simulate(likelihood=L.Ordinal(cutpoints=[-0.5, 0.5])).data.to_frame()
    frame.loc[3, "value"] = 9
    table, _ = run({"levels": method(likelihood="ordinal"), "real": method()}, ip.Data(frame))
    assert np.isfinite(table.loc["levels", "log_predictive"])
    assert table.loc["real", ["log_predictive", "log_predictive_diff"]].isna().all()
    assert table["crps"].is_monotonic_increasing
    assert ip.plots.comparison(table, ax=Figure().subplots()).get_xlabel().startswith("crps")


def threads():
    return ThreadPoolExecutor(2)


def processes():
    return ProcessPoolExecutor(1, get_context("spawn"))


def dask():
    distributed = pytest.importorskip("distributed")
    return distributed.Client(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
    )


@pytest.mark.parametrize(
    "pool", [threads, *(pytest.param(each, marks=pytest.mark.slow) for each in (processes, dask))]
)
def test_the_executor_and_the_order_of_methods_change_nothing(pool, sim, method):
    models = {
        "a": method(draws=30, tune=20),
        "b": method(likelihood=L.StudentT(scale_by="row"), draws=30, tune=20),
    }
    expected = run(models, sim.data, by="row")
    with pool() as each:
        found = run(dict(reversed(models.items())), sim.data, by="row", executor=each)
    for pair in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(*pair, check_exact=True)


def test_bad_input_is_refused_before_any_fit(sim, post):
    refuses = SimpleNamespace(submit=lambda task: pytest.fail("A fit was started."))

    def run(models, data, **options):
        ip.cross_validate(models, data, executor=refuses, **options)

    with pytest.raises(ValueError, match="whole counts"):
        run({"a": ip.IMC(), "b": ip.IMC(likelihood="poisson")}, sim.data)
    with pytest.raises(ValueError, match="no row_features"):
        run(ip.IMC(effects="none"), ip.Data(sim.data.to_frame()), by="row")
    with pytest.raises(TypeError, match="must be an IMC"):
        run({"a": post}, sim.data)
    with pytest.raises(ValueError, match="by must be"):
        run(ip.IMC(), sim.data, by="rows")


def test_a_default_fit_that_does_not_converge_has_no_scores(sim, method, monkeypatch):
    monkeypatch.setattr(rounds, "_BUDGET_RANGE", (1, 1))
    monkeypatch.setattr(diagnostics, "LEAST_ESS", np.inf)
    methods = {"default": method(1, draws=None, tune=5), "short": method(1, draws=10)}
    with pytest.warns(UserWarning, match="'default' failed.*NotConvergedError"):
        assert list(run(methods, sim.data)[0]["n_scored"]) == [sim.data.n_observed, 0]
    setting = {"shape": (20, 15), "n_features": (3, 3), "rank": 1, "n_observed": 100}
    with pytest.warns(UserWarning, match="1 of 2 runs failed.*NotConvergedError"):
        table = ip.run_study(methods, setting, replicates=1, progressbar=False).table
    assert list(table["error"].isna()) == [True, False]


def test_short_chains_are_reported(sim, method):
    with pytest.warns(ip.ConvergenceWarning, match="'short'"):
        assert run({"short": method(draws=10)}, sim.data)[0]["converged"].item() == 0
