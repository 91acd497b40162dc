"""Limits and calibrated intervals from held-out observations, against known truths."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import imc_prob as ip

N, WARM, WIDTH = 3000, 40, 25  # most rows are listed, but have no observations
rng = np.random.default_rng(0)
A, B = rng.normal(size=(N, 2)), rng.normal(size=(WIDTH, 2))
X = 0.6 * np.outer(A[:, 0], B[:, 0]) + 0.5 * rng.normal(size=(N, 1))
LIMITS = ["estimate", "lower", "upper"]
QUICK = {"draws": 60, "tune": 40, "chains": 2, "thin": 1, "cores": 1, "progressbar": False}


def normal(rng, x):
    return rng.normal(x, 0.5)


def lines(seed, size, law=normal, new_rows=0):
    rng = np.random.default_rng(seed)
    rows = rng.integers(WARM, N, new_rows) if new_rows else np.arange(WARM)
    i, j = rng.choice(rows, size), rng.integers(WIDTH, size=size)
    return pd.DataFrame({"row": i, "col": j, "value": law(rng, X[i, j]).astype(float)})


def data(law=normal, **roles):
    return ip.Data(lines(1, 400, law).assign(n=3), row_features=A, col_features=B, **roles)


def fit(likelihood, law=normal, **roles):
    model = ip.IMC(2, likelihood=likelihood)
    return model.fit(data(law, **roles), **QUICK, compute_convergence_checks=False)


def error_at(table, predicted, mean=lambda x: x):
    return np.mean((mean(X[table["row"], table["col"]]) - np.asarray(predicted)) ** 2)


@pytest.fixture(scope="module")
def post():
    return fit("gaussian")


def test_the_lines_are_those_worked_out_by_hand(post):
    held = lines(2, 900).drop_duplicates(["row", "col"])
    found, table = ip.certify(post, held, confidence=0.8, prob=0.7), post.predict(held, prob=0.7)
    risk, error, coverage = (line for _, line in found.table.iterrows())
    loss = (held["value"] - table["mean"]) ** 2
    student = stats.ttest_1samp(loss, 0).confidence_interval(0.8)
    assert_allclose(list(risk[LIMITS]), [loss.mean(), *student], atol=0.15 * stats.sem(loss))
    hits = held["value"].between(table["lower"], table["upper"])
    exact = stats.binomtest(int(hits.sum()), len(hits)).proportion_ci(0.8)
    assert_allclose(list(coverage[LIMITS]), [hits.mean(), *exact])
    assert np.isnan(error["estimate"]) and (error["lower"], error["upper"]) == (0, risk["upper"])
    assert "error: not identified" in repr(found)
    spread = post.sample_cells(held).var(["chain", "draw"]).mean()
    assert_allclose(found.table["claimed"], [np.mean(table["sd"] ** 2), spread, 0.7], rtol=1e-5)


@pytest.mark.parametrize("new_rows", [0, 30])
def test_the_limits_hold_as_often_as_they_say(new_rows):
    """This rival knows no row's level, so the losses of one row are much alike."""
    guess = 0.6 * np.outer(A[:, 0], B[:, 0])

    def predict(cells):
        mean = guess[cells["row"], cells["col"]]
        return {"mean": mean, "lower": mean - 0.8, "upper": mean + 0.8}

    gap = (X - guess)[slice(WARM, None) if new_rows else slice(WARM)]
    inside = stats.norm.cdf(0.8, gap, 0.5) - stats.norm.cdf(-0.8, gap, 0.5)
    truth, train, held = [np.mean(gap**2) + 0.25, inside.mean()], data(), []
    for seed in range(2, 42):
        table = lines(seed, 900, new_rows=new_rows)
        found = ip.certify(SimpleNamespace(predict=predict), table, confidence=0.8, train=train)
        found = found.table.loc[["risk", "coverage"]]
        held.append((found["lower"] <= truth) & (truth <= found["upper"]))
    assert np.all(np.mean(held, axis=0) > 0.8 - 3 * np.sqrt(0.8 * 0.2 / 40))


@pytest.mark.parametrize(
    ("likelihood", "law", "mean"),
    [
        (ip.likelihoods.Gaussian(0.5), normal, lambda x: x),
        ("poisson", lambda rng, x: rng.poisson(np.exp(x / 2)), lambda x: np.exp(x / 2)),
        ("binomial", lambda rng, x: rng.binomial(3, stats.logistic.cdf(x)), None),
    ],
)
def test_a_known_variance_identifies_the_error(likelihood, law, mean):
    roles = {} if mean else {"trials": "n"}
    estimate = ip.IMC(2, likelihood=likelihood).fit_map(data(law, **roles), restarts=1)
    held = pd.concat([lines(2, 20_000, law), lines(3, 1, law, new_rows=1)]).assign(n=3)
    found = ip.certify(estimate, held, confidence=0.999).table
    truth = error_at(held, estimate.predict(held)["mean"], mean or (lambda x: 3 / (1 + np.exp(-x))))
    assert "variance of" in found.loc["error", "note"]
    assert 0 < found.loc["error", "lower"] < truth < found.loc["error", "upper"]
    assert found.loc["coverage", LIMITS].isna().all()


def test_repeats_identify_the_error_of_any_fit(post):
    cells = lines(2, 3000).drop_duplicates(["row", "col"])
    held = pd.concat([cells] * 3)
    held["value"] = normal(np.random.default_rng(3), X[held["row"], held["col"]])
    found = ip.certify(post, held, confidence=0.999).table.loc["error"]
    assert 0 < found["lower"] < error_at(held, post.predict(held)["mean"]) < found["upper"] < 0.25


def test_single_bits_and_a_refuted_scale_identify_nothing():
    def bits(rng, x):
        return rng.random(x.size) < stats.logistic.cdf(3 * x)

    for likelihood, law in (("bernoulli", bits), (ip.likelihoods.Gaussian(2.0), normal)):
        post, held = fit(likelihood, law), lines(2, 300, law)
        found = ip.certify(post, held).table
        assert found.loc["error", "upper"] == found.loc["risk", "upper"]
        with pytest.raises(ValueError, match="cannot test it"):
            ip.certify(post, post.data.to_frame().replace({"value": {0: -1}}))


def test_a_rival_is_judged_as_the_fit_that_it_wraps(post):
    def predict(cells):
        assert "value" not in cells
        return post.predict(cells)

    rival, held = SimpleNamespace(predict=predict), lines(2, 300)
    held.loc[5, "value"] = np.nan
    ours = ip.certify(post, held).table[LIMITS]
    for given in (held, ip.Data(held), held.to_dict("list")):
        assert_frame_equal(ip.certify(rival, given, train=post.data).table[LIMITS], ours)
        blind = ip.certify(rival, given).table[LIMITS]
        assert_allclose(blind["estimate"], ours["estimate"])
        assert blind.loc["risk", "upper"] > ours.loc["risk", "upper"]


def test_seen_or_too_few_observations_are_refused(post):
    held, seen = lines(2, 300), post.data.to_frame()
    for table in (post.data, pd.concat([held, seen[:1]]), seen.astype({"value": "float32"})):
        with pytest.raises(ValueError, match="repeat observations that the fit has"):
            ip.certify(post, table)
        with pytest.raises(ValueError, match="repeat observations that the fit has"):
            post.predict(held, calibration=table)
    with pytest.raises(ValueError, match="independent units"):
        ip.certify(post, lines(2, 300, new_rows=4))
    with pytest.raises(ValueError, match="confidence must"):
        ip.certify(post, held, confidence=95)
    cold, enough = lines(3, 300, new_rows=10), held.drop_duplicates(["row", "col"])[:19]
    for cells, table, said in ((held, enough[1:], "18 warm"), (cold, held, "0 new rows")):
        with pytest.raises(ValueError, match=f"too few.* {said}.* at least 19"):
            post.predict(cells, calibration=table)
    with pytest.raises(ValueError, match="10 new rows"):
        post.predict(cold, calibration=cold)
    found = post.predict(enough, calibration=enough)  # the extremes lie on the limits
    assert abs((enough["value"] - found["lower"]).min()) < 0.05
    assert abs((found["upper"] - enough["value"]).min()) < 0.05


def skewed(rng, x):
    return x + rng.exponential(1, x.size)


def overdispersed(rng, x):
    return rng.poisson(8 * np.exp(x / 2) * rng.gamma(1, size=x.size))


@pytest.mark.parametrize(
    ("likelihood", "law"),
    [("gaussian", skewed), (ip.likelihoods.Gaussian(0.05), normal), ("poisson", overdispersed)],
)
def test_calibration_mends_each_tail_of_a_wrong_model(likelihood, law):
    post, size = fit(likelihood, law), 2000
    held, cells = (
        pd.concat([lines(seed, size, law), lines(seed + 1, size, law, new_rows=size)])
        for seed in (2, 4)
    )
    plain, found = post.predict(cells, prob=0.8), post.predict(cells, prob=0.8, calibration=held)
    assert_frame_equal(*(each.drop(columns=["lower", "upper"]) for each in (plain, found)))

    def gaps(table):
        beyond = np.array([cells["value"] < table["lower"], cells["value"] > table["upper"]])
        return (beyond.reshape(4, size).mean(axis=1) - 0.1) / np.sqrt(2 * 0.1 * 0.9 / size)

    assert abs(gaps(plain)).max() > 4 > gaps(found).max()
    if law is overdispersed:  # ties at a limit count as inside, so there may be fewer misses
        assert found["lower"].min() == 0 and not (found[["lower", "upper"]] % 1).any(axis=None)
        assert gaps(found)[2] > -4
    else:
        assert gaps(found).min() > -4


@pytest.mark.parametrize("spread", [0, 0.005])
def test_rare_bits_that_are_all_zero_certify_no_tiny_risk(spread):
    held = lines(2, 100).drop_duplicates(["row", "col"]).assign(value=0.0)
    rival = SimpleNamespace(predict=lambda cells: 0.01 + spread * np.sin(cells["row"].to_numpy()))
    upper = ip.certify(rival, held, train=data()).table.loc["risk", "upper"]
    # A chance of a 1 that these values cannot rule out is nearly all risk.
    assert upper == pytest.approx(stats.binomtest(0, len(held)).proportion_ci().high, rel=0.05)
