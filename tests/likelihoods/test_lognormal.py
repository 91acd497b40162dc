"""A likelihood whose mean is not x, against SciPy and against a Gaussian fit of the logarithms."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import imc_prob as ip
from imc_prob import likelihoods as lk
from imc_prob._results import fitting
from imc_prob._results.act import update

pytestmark = pytest.mark.filterwarnings("ignore::imc_prob.ConvergenceWarning", "ignore:.*Pareto k")
SIGMA, LIMITS = 0.6, (12.0, 60.0)
COLD = pd.DataFrame({"row": [99, 0, 99], "col": [0, 99, 99], "value": 20.0, "side": "none"})


def lines():
    """Give 500 lines to fit and 100 to hold out. The values are far from their logarithms."""
    rng = np.random.default_rng(0)
    i, j = np.divmod(rng.permutation(30 * 20), 20)
    u, v, level = rng.normal(size=(3, 30))
    x = 3 + 0.5 * level[i] + 0.5 * u[i] * v[j]
    table = pd.DataFrame({"row": i, "col": j, "x": x, "value": rng.lognormal(x, SIGMA)})
    return table[:500], table[500:]


TRAIN, TEST = lines()


def logged(table):
    return table.assign(value=np.log(table["value"]))


def censored(table):
    side = np.select(
        [table["value"] < LIMITS[0], table["value"] > LIMITS[1]], ["left", "right"], "none"
    )
    return table.assign(side=side, value=table["value"].clip(*LIMITS))


class Pair(NamedTuple):
    post: ip.Posterior
    logs: ip.Posterior  # with the same seed, so that it has the same draws


@pytest.fixture(scope="module", autouse=True)
def _shared_random_numbers():
    """Fits of different problems otherwise never share any, even under one seed."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (fitting, update):
            patch.setattr(module, "identity", lambda problem: "")
        yield


@pytest.fixture(scope="module")
def pair(method):
    def fit(table, scale_by=None, **columns):
        return Pair(
            method(1, lk.LogNormal(scale_by=scale_by))(ip.Data(table, **columns)),
            method(1, lk.Gaussian(scale_by=scale_by))(ip.Data(logged(table), **columns)),
        )

    return {
        "plain": fit(TRAIN),
        "scale_by": fit(TRAIN, "both"),
        "censored": fit(censored(TRAIN), censored="side"),
    }


def law_at(post, cells):
    """Give SciPy's law (draws, cells) under each draw. With scale_by, the ids must be warm."""
    x, factors = post.sample_cells(cells).to_numpy(), post.idata.factors
    sigma = post.idata.posterior["sigma"].to_numpy()[..., None] + 0 * x
    for side in ("row", "col"):
        if f"{side}_log_scale" in factors:
            own = factors[f"{side}_log_scale"].sel({side: cells[side].to_numpy()})
            sigma = sigma * np.exp(own.to_numpy())
    return stats.lognorm(np.vstack(sigma), scale=np.exp(np.vstack(x)))


@pytest.mark.parametrize("kind", ["plain", "scale_by", "censored"])
def test_predictions_are_those_of_the_mixture_of_lognormals(pair, kind):
    post, logs = pair[kind]
    cells = (TEST if kind == "scale_by" else pd.concat([TEST, COLD]))[["row", "col"]]
    assert_allclose(post.sample_cells(cells), logs.sample_cells(cells), atol=1e-6)
    law, found = law_at(post, cells), post.predict(cells, above=25)
    means = law.mean()
    assert_allclose(found["mean"], means.mean(axis=0), rtol=1e-5)
    assert_allclose(found["sd"] ** 2, law.var().mean(axis=0) + means.var(axis=0), rtol=1e-3)
    interval = np.quantile(means, [0.05, 0.95], axis=0, method="hazen")
    assert_allclose(found[["mean_lower", "mean_upper"]].T, interval, rtol=1e-5)
    for name, prob in (("lower", 0.05), ("median", 0.5), ("upper", 0.95)):
        error = np.sqrt(prob * (1 - prob) / 2000)
        assert_allclose(law.cdf(found[name]).mean(axis=0), prob, atol=4 * error)
    assert_allclose(found["prob_above"], law.sf(25).mean(axis=0), rtol=1e-4)
    assert (post.predict(cells, above=0)["prob_above"] == 1).all()
    assert_allclose(post.predict(TEST, prob=None)["mean"], found["mean"][:100], rtol=1e-5)
    assert_allclose(np.vstack(post.sample_cells(cells, kind="mean").values), means, rtol=1e-5)
    new = np.vstack(post.sample_cells(cells, kind="observation").values)
    assert stats.kstest(law.cdf(new).ravel(), "uniform").pvalue > 1e-4


@pytest.mark.parametrize("kind", ["plain", "censored"])
def test_means_are_near_the_true_ones_and_not_the_medians(pair, kind):
    found = pair[kind].post.predict(TEST)["mean"]
    assert abs(np.mean(np.log(found) - TEST["x"] - SIGMA**2 / 2)) < SIGMA**2 / 4


@pytest.mark.parametrize("kind", ["plain", "scale_by"])
def test_rankings_are_by_the_mean_value(pair, kind):
    post, options = pair[kind].post, {"k": 20, "exclude_seen": False}
    for by, column in (("mean", "mean"), ("upper", "mean_upper")):
        found = post.top_k([0, 7, 99], by=by, **options)
        assert_allclose(found["score"], post.predict(found)[column], rtol=1e-5)
    found = post.top_k([7], by="thompson", random_seed=0, **options)
    gaps = np.abs(law_at(post, found).mean() / found["score"].to_numpy() - 1)
    assert gaps.max(axis=1).min() < 1e-5  # all the scores are one draw's


@pytest.mark.parametrize("kind", ["plain", "scale_by", "censored"])
def test_densities_are_of_the_values_and_limits_have_masses(pair, kind):
    post, logs = pair[kind]
    test, train = (
        censored(t) if kind == "censored" else t.assign(side="none") for t in (TEST, TRAIN)
    )
    law, y, side = law_at(post, test), test["value"].to_numpy(), test["side"].to_numpy()
    each = np.select([side == "left", side == "right"], [law.cdf(y), law.sf(y)], law.pdf(y))
    assert_allclose(post.log_predictive(test), np.log(each.mean(axis=0)), atol=1e-4)
    jacobian = (np.log(train["value"]) * (train["side"] == "none")).to_numpy()
    assert_allclose(post.loo()["elpd"], logs.loo()["elpd"] - jacobian, atol=1e-4)
    pointwise = post.to_idata(log_likelihood=True).log_likelihood["y"].to_numpy()
    expected = logs.to_idata(log_likelihood=True).log_likelihood["y"].to_numpy() - jacobian
    assert_allclose(pointwise, expected, atol=1e-4)
    total = post.idata.posterior["total_log_likelihood"]
    assert_allclose(total, pointwise.sum(axis=2), rtol=1e-5)


@pytest.mark.parametrize("kind", ["plain", "scale_by", "censored"])
def test_what_is_on_the_scale_of_x_is_as_for_the_logarithms(pair, kind):
    post, logs = pair[kind]
    assert post.check().ok
    tables = (fit.check().table.drop(columns="error") for fit in (post, logs))  # of unlike means
    assert_frame_equal(*tables, atol=1e-3)
    assert_frame_equal(post.variance_explained(), logs.variance_explained(), atol=1e-5)
    assert_frame_equal(post.next_cells(5), logs.next_cells(5), rtol=1e-4)


def test_a_pile_is_named_in_the_units_of_the_values(method):
    report = method(1, "lognormal")(ip.Data(TRAIN.assign(value=TRAIN["value"].clip(12)))).check()
    assert "piled at the lower limit, 12" in report.advice


@pytest.mark.parametrize("options", [{}, {"refit": True, "cores": 1, "progressbar": False}])
def test_an_update_takes_values(pair, options):
    (post, logs), new = pair["plain"], TEST[:4].assign(row=99)
    found, expected = post.update(new, **options), logs.update(logged(new), **options)
    assert_allclose(found.sample_cells(new), expected.sample_cells(new), atol=1e-5)
    assert_allclose(found.data.to_frame()["value"][500:], new["value"])


@pytest.mark.parametrize("sigma", [None, SIGMA])
def test_a_point_estimate_predicts_the_mean(sigma):
    found = ip.IMC(1, likelihood=lk.LogNormal(sigma)).fit_map(ip.Data(TRAIN), restarts=1)
    logs = ip.IMC(1, likelihood=lk.Gaussian(sigma)).fit_map(ip.Data(logged(TRAIN)), restarts=1)
    gap = np.log(found.predict(TEST)["mean"]) - logs.predict(TEST)["mean"]
    assert np.ptp(gap) < 1e-3
    assert np.sqrt(2 * gap.mean()) == pytest.approx(SIGMA, abs=1e-3 if sigma else 0.1)
    assert found.objective == pytest.approx(logs.objective + np.log(TRAIN["value"]).sum(), rel=1e-5)


def test_it_is_compared_with_other_likelihoods_on_the_values(pair, method):
    data, post = ip.Data(TRAIN), pair["plain"].post
    table = ip.compare({"gaussian": method(1)(data), "lognormal": post})
    assert table.index[0] == "lognormal"
    assert table["elpd"].iloc[0] == pytest.approx(post.loo()["elpd"].sum(), abs=2)
    options = {"folds": 2, "progressbar": False, "return_predictions": True}
    scores, found = ip.cross_validate(method(1, "lognormal"), data, **options)
    log_scores, logs = ip.cross_validate(method(1), ip.Data(logged(TRAIN)), **options)
    assert_allclose(np.log(found[["lower", "upper"]]), logs[["lower", "upper"]], atol=1e-5)
    scores, log_scores = scores.iloc[0], log_scores.iloc[0]
    assert scores["log_predictive"] == pytest.approx(
        log_scores["log_predictive"] - np.log(TRAIN["value"]).mean()
    )
    assert scores["coverage"] == log_scores["coverage"]
    assert scores["rmse"] == pytest.approx(np.sqrt(np.mean((found["mean"] - found["value"]) ** 2)))
    # A calibrated normal forecast has 0.71 of its mean absolute error.
    assert 0.6 < scores["crps"] / scores["mae"] < 0.8


@pytest.mark.parametrize("kind", ["scale_by", "censored"])
def test_a_saved_fit_predicts_and_goes_on(pair, kind, tmp_path):
    post = pair[kind].post
    post.save(tmp_path / "fit.nc")
    loaded = ip.load(tmp_path / "fit.nc")
    assert_frame_equal(loaded.data.to_frame(), post.data.to_frame())
    first, second = (each.extend(3, cores=1, progressbar=False) for each in (loaded, post))
    assert_frame_equal(first.predict(COLD), second.predict(COLD))


@pytest.mark.parametrize("value", [0.0, -1.5])
def test_a_value_that_is_not_positive_is_refused(pair, value):
    bad, post = pd.DataFrame({"row": [3], "col": [4], "value": [value]}), pair["plain"].post
    for call in (
        lambda: ip.IMC(1, likelihood="lognormal").fit(ip.Data(pd.concat([TRAIN, bad]))),
        lambda: post.update(bad),
        lambda: post.log_predictive(bad),
    ):
        with pytest.raises(
            ValueError, match=f"lognormal .* above 0.*col=4 has the value {value:g}"
        ):
            call()


def test_precisions_are_refused():
    with pytest.raises(
        ValueError, match=r"lognormal likelihood does not take Data\(..., precision="
    ):
        ip.IMC(1, likelihood="lognormal").fit(ip.Data(TRAIN.assign(n=2), precision="n"))


def test_simulated_values_are_lognormal_around_the_truth(simulate):
    sim = simulate(likelihood=lk.LogNormal(SIGMA))
    truth, table = sim.truth, sim.data.to_frame()
    x = (truth.A @ truth.P @ truth.Q @ truth.B)[table["row"], table["col"]]
    assert stats.kstest((np.log(table["value"]) - x) / SIGMA, "norm").pvalue > 1e-4
