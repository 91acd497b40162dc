"""Fits of censored values, of means with precisions, and of successes out of trials."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import imc_prob as ip
from imc_prob import likelihoods as lk
from imc_prob._data import records_of
from imc_prob._gibbs.chain import Chain
from imc_prob._imc import spec_of
from imc_prob._model.problem import Problem


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    i, j = np.divmod(rng.permutation(40 * 30), 30)
    x = 4 + rng.normal(size=40)[i] + rng.normal(size=40)[i] * rng.normal(size=30)[j]
    n = rng.integers(1, 9, i.size)
    true = rng.normal(x, 0.8 / np.sqrt(n))
    side = np.select([true < 4.5, true > 7], ["left", "right"], "none")
    columns = {"row": i, "col": j, "x": x, "n": n, "true": true, "side": side}
    hits = rng.binomial(n, special.expit(x - 5))
    return pd.DataFrame(columns | {"value": np.clip(true, 4.5, 7), "hits": hits})


@pytest.fixture(scope="module")
def screen(table, method):
    return method(2, draws=200)(ip.Data(table[:900], censored="side", precision="n"))


@pytest.fixture(scope="module")
def trials(table, method):
    return method(2, "binomial")(ip.Data(table[:900], value="hits", trials="n"))


def test_predictions_speak_of_the_true_value(screen, table):
    test = table[900:]
    found = screen.predict(test[["row", "col", "n"]], above=5)
    covered = test["true"].between(found["lower"], found["upper"])
    assert abs(covered.mean() - 0.9) < 4 * np.sqrt(0.09 / len(test))
    assert (found["mean"] < 4).mean() > 0.3
    sigma = screen.idata.posterior["sigma"].to_numpy()
    assert abs(sigma.mean() - 0.8) < 4 * sigma.std()
    x = screen.sample_cells(test[["row", "col"]]).to_numpy()
    law = stats.norm(x, sigma[..., None] / np.sqrt(test["n"].to_numpy()))
    np.testing.assert_allclose(found["prob_above"], law.sf(5).mean((0, 1)), rtol=1e-4, atol=1e-9)
    y, side = test["value"].to_numpy(), test["side"].to_numpy()
    mass = np.select([side == "left", side == "right"], [law.cdf(y), law.sf(y)], law.pdf(y))
    np.testing.assert_allclose(screen.log_predictive(test), np.log(mass.mean((0, 1))), atol=1e-4)


def test_the_right_models_pass_their_checks_and_a_wrong_one_fails(screen, trials, table, method):
    assert screen.check().ok
    assert trials.check().ok
    assert not method(2)(ip.Data(table[:900], precision="n")).check().table["ok"]["lower_limit"]


def test_binomial_predictions_count_successes(trials, table):
    test = table[900:]
    found, chance = trials.predict(test), trials.predict(test.assign(n=1), above=0)
    np.testing.assert_allclose(found["mean"], test["n"] * chance["mean"])
    np.testing.assert_allclose(chance["prob_above"], chance["mean"])
    assert (found["upper"] <= test["n"]).all()
    inside = special.expit(test["x"] - 5).between(chance["mean_lower"], chance["mean_upper"])
    assert inside.mean() > 0.8
    best = trials.top_k(k=1)
    np.testing.assert_allclose(best["score"], trials.predict(best.assign(n=1))["mean"], rtol=1e-5)
    with pytest.raises(ValueError, match=r"no column 'n' \(the trials"):
        trials.predict(test[["row", "col"]])


def test_rare_successes_in_huge_trials_are_fitted(table, method):
    chance = special.expit(table["x"] - 21)
    hits = np.random.default_rng(1).binomial(10**9, chance)
    data = ip.Data(table.assign(n=10**9, hits=hits), value="hits", trials="n")
    x = method(2, "binomial")(data).sample_cells(table).to_numpy()
    errors = (x.mean((0, 1)) - special.logit(chance)) / x.std((0, 1))
    assert 0.7 < np.sqrt(np.mean(errors**2)) < 1.4


@pytest.mark.parametrize(
    "likelihood", ["laplace", "poisson", "negative_binomial", "ordinal", "bernoulli"]
)
def test_prob_above_is_the_share_of_new_observations(shop, likelihood):
    values = shop.observations["value"]
    values = {"bernoulli": values > 1, "ordinal": 2.0 * values.clip(0, 3)}.get(likelihood, values)
    data = shop.data(shop.observations.assign(value=values))
    post = ip.IMC(1, likelihood=likelihood).sample_prior(data, draws=1500)
    cells = shop.warm_and_cold[:1]
    draws = post.sample_cells(cells, kind="observation").to_numpy()
    for above in (-3, 0, 0.5, 2, 7):
        share = post.predict(cells, above=above)["prob_above"].item()
        assert abs((draws > above).mean() - share) <= 4 * np.sqrt(share * (1 - share) / 1500) + 1e-9


@pytest.mark.parametrize("above", [np.nan, "5", [1, 2]])
def test_a_threshold_is_one_number(screen, table, above):
    with pytest.raises((TypeError, ValueError), match="above must be"):
        screen.predict(table, above=above)


@pytest.mark.parametrize(
    ("likelihood", "columns", "message"),
    [
        ("poisson", {"censored": "side"}, r"poisson likelihood does not take Data\(..., censored="),
        ("ordinal", {"precision": "n"}, r"ordinal likelihood does not take Data\(..., precision="),
        (lk.NegativeBinomial(2.0), {"trials": "n"}, 'trials=.* use likelihood="binomial"'),
        ("student_t", {"trials": "n"}, 'trials=.* use likelihood="binomial"'),
        ("bernoulli", {"trials": "n"}, 'use likelihood="binomial"'),
        ("binomial", {}, r"needs each line's number of trials"),
        ("binomial", {"trials": "n", "censored": "side"}, "does not take"),
    ],
)
def test_other_likelihoods_refuse_by_name(table, likelihood, columns, message):
    with pytest.raises(ValueError, match=message):
        ip.IMC(likelihood=likelihood).fit(ip.Data(table, value="hits", **columns))


@pytest.mark.filterwarnings("ignore:.*Pareto k")
def test_other_censoring_or_trials_are_other_observations(screen, trials, table, method):
    short, train = {"draws": 20, "tune": 10}, table[:900]
    with pytest.raises(ValueError, match=r"different observations: one has at (most|least)"):
        ip.compare({"a": screen, "b": method(1, **short)(ip.Data(train))})
    more = ip.Data(train.assign(n=9), value="hits", trials="n")
    with pytest.raises(ValueError, match="of 9 trials"):
        ip.compare({"a": trials, "b": method(1, "binomial", **short)(more)})
    unweighted = method(2)(ip.Data(train[::-1], censored="side"))
    assert ip.compare({"a": unweighted, "b": screen}).index[0] == "b"


@pytest.mark.filterwarnings("ignore::imc_prob.ConvergenceWarning")
def test_cross_validation_takes_no_limit_for_a_value(screen, method):
    scores = ip.cross_validate(method(2), screen.data, folds=2, progressbar=False).iloc[0]
    assert scores[["rmse", "mae", "crps", "coverage"]].isna().all()
    assert abs(scores["pit_coverage"] - 0.9) < 4 * scores["pit_coverage_se"]
    assert scores["concordance"] > 0.7


@pytest.mark.filterwarnings("error")
def test_default_sizes_look_past_the_limits(table):
    outcome = lk.StudentT().resolve(records_of(ip.Data(table, censored="side")), True)
    expected = table["true"].mean(), table["true"].std()
    assert (outcome.centre, outcome.spread) == pytest.approx(expected, abs=0.25)


def test_the_unit_of_the_precisions_does_not_matter(table):
    model, found = ip.IMC(2, likelihood=lk.Gaussian(scale_by="row"), prior="normal"), []
    for unit in (1.0, 2.0**40):
        data = ip.Data(table.assign(n=table["n"] * unit), value="true", precision="n")
        chain = Chain(Problem.build(spec_of(model), data), np.random.default_rng(0))
        for _ in range(3):
            chain.sweep()
        found.append([*chain.x, chain.state()["sigma"] / np.sqrt(unit)])
    np.testing.assert_allclose(*found, rtol=1e-6)


def test_a_point_estimate_looks_past_the_limit(screen, table):
    test, model = table[900:], ip.IMC(2)
    errors = [
        (model.fit_map(data).predict(test[["row", "col"]])["mean"] - test["x"]).abs().mean()
        for data in (screen.data, ip.Data(table[:900]))
    ]
    assert errors[0] < 0.6 * errors[1]


def test_plots_show_censored_values_as_limits(screen, table):
    legend = ip.plots.predictions(screen, table[900:]).get_legend()
    assert {"at most", "at least"} <= {text.get_text() for text in legend.get_texts()}
    covered = ip.plots.calibration(screen, table[900:]).lines[0].get_ydata()
    assert np.abs(covered - np.arange(101) / 100).max() < 0.12
