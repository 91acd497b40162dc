import dataclasses
import tracemalloc

import misfits
import numpy as np
import pandas as pd
import pytest
from remade import chains_of, with_chains, with_user_offset, without_likelihood
from scipy import stats

import imc_prob as ip
from imc_prob._results.check import misfits as residuals
from imc_prob._results.check.misfits import REPLICATES
from imc_prob._results.check.report import LEVEL, judge
from imc_prob._results.fit import fit_of

CASES = {case.name: case for case in misfits.CASES}
QUICK = {"draws": 40, "tune": 60, "chains": 1, "thin": 1, "cores": 1} | misfits.QUIET


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def checked(name, **changes):
    case = CASES[name]
    return dataclasses.replace(case.imc(), **changes).fit(case.data(0), **QUICK).check()


@pytest.mark.parametrize(
    ("name", "advice", "mended"),
    [
        ("real plain rank=2", "rank= above 2", {"rank": 4}),
        ("bits plain rank=2", "rank= above 2", {"rank": 4}),
        ("real row effects effects=none", "rows have levels", {"effects": "bias"}),
        slow("bits col effects effects=none", "columns have levels", {"effects": "bias"}),
        slow("real own factors effects=bias", 'effects="full"', {"effects": "full"}),
        ("real tails", 'likelihood="student_t"', {"likelihood": "student_t"}),
        slow(
            "counts col noise likelihood=negative_binomial",
            'NegativeBinomial(scale_by="col")',
            {"likelihood": ip.likelihoods.NegativeBinomial(scale_by="col")},
        ),
        (
            "real col noise",
            'Gaussian(scale_by="col")',
            {"likelihood": ip.likelihoods.Gaussian(scale_by="col")},
        ),
        slow("counts overdispersed", '"negative_binomial"', {"likelihood": "negative_binomial"}),
    ],
)
def test_a_misfit_is_flagged_and_its_advice_mends_it(name, advice, mended):
    report = checked(name)
    assert not report.ok
    assert not report.table.loc[list(CASES[name].checks), "ok"].all()
    assert advice in report.advice
    assert "rank=" not in advice or advice in report.advice.splitlines()[0]
    assert checked(name, **mended).ok


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("real limit", 'mark them "left" in a column, and name it in Data(..., censored="side")'),
        ("real skew", "skewed to the right"),
        ("counts zeros likelihood=negative_binomial", "more zeros"),
        slow("counts limit", "piled at the upper limit"),
    ],
)
def test_faults_of_the_values_are_named(name, advice):
    assert advice in checked(name).advice


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("real", "bits"))])
def test_the_rates_of_flags_over_ten_seeds(name):
    flagged = misfits.times_flagged(CASES[name], 10)
    assert flagged >= 9 if CASES[name].checks else flagged <= 1


def test_rounded_values_are_no_pile():
    assert checked("real rounded").ok


def test_a_pile_is_seen_when_the_scale_has_collapsed_onto_it(sim, method):
    table = sim.data.to_frame()
    table["value"] = table["value"].clip(upper=table["value"].quantile(0.25))
    report = method(likelihood=ip.likelihoods.StudentT(scale=0.001))(ip.Data(table)).check()
    count = (table["value"] == table["value"].max()).sum()
    assert f"{count} values are piled at the upper limit" in report.advice
    assert '"right"' in report.advice


@pytest.mark.parametrize(("sigma", "word"), [(0.25, "more"), (1.0, "less")])
def test_a_fixed_scale_that_is_wrong_is_named(sigma, word):
    model = {"likelihood": ip.likelihoods.Gaussian(sigma), "effects": "bias"}
    advice = checked("real plain", **model).advice
    assert f"scatter {word} than the likelihood allows. Leave out sigma=" in advice


@pytest.mark.parametrize(
    "likelihood",
    [
        ip.likelihoods.Laplace(scale_by="both"),
        ip.likelihoods.StudentT(),
        ip.likelihoods.NegativeBinomial(),
        ip.likelihoods.Bernoulli("probit"),
        ip.likelihoods.Ordinal(),
    ],
    ids=repr,
)
def test_residuals_of_values_that_a_draw_made_are_standard_normal(likelihood):
    kind = {"bernoulli": "bits", "laplace": "real", "student_t": "real"}.get(likelihood.name)
    table = CASES[f"{kind or 'counts'} plain"].data(0).to_frame()
    table["value"] = table["value"].clip(upper=6)
    model = ip.IMC(2, likelihood=likelihood)
    fit, rng = fit_of(model.sample_prior(ip.Data(table), draws=1)), np.random.default_rng(0)
    cells, y, law = fit.records.own_cells(), np.empty(len(table)), fit.problem.likelihood
    for index, x, params in fit.predictor().blocks(cells):
        y[index] = law.sample(rng, x, params)[:, 0]
    limits = residuals.Limit.pair(y, law.support.discrete)
    (found,) = residuals.residuals(fit.predictor(), cells, y, limits, 1, rng)
    assert stats.kstest(found.z[:, 0], "norm").pvalue > 1e-3


@pytest.mark.parametrize("lasting", [1.0, 0.5])
def test_the_level_holds_however_much_of_a_statistic_the_draws_share(lasting):
    rng, reports, checks = np.random.default_rng(0), 200, 10
    values = rng.normal(size=(reports, checks, 20, 1 + REPLICATES))
    shared = rng.normal(size=(reports, checks, 1))
    values[..., 0] = lasting**0.5 * shared + (1 - lasting) ** 0.5 * values[..., 0]
    tables = [judge(dict(zip("abcdefghij", each, strict=True))) for each in values]
    failed = sum(not table["ok"].all() for table in tables)
    assert failed <= stats.binom.ppf(0.999, reports, LEVEL)
    assert 0.85 < pd.concat(tables)["score"].std() < 1.1  # neither conservative nor hasty


def test_the_report_is_repeatable_and_shows_itself(post):
    report = post.check()
    pd.testing.assert_frame_equal(report.table, post.check().table)
    assert not report.table.equals(post.check(random_seed=1).table)
    assert report.ok
    assert all(name in repr(report) and name in report._repr_html_() for name in report.table.index)


def test_the_plot_marks_the_failed_checks():
    report = checked("real tails")
    ax = ip.plots.check(report)
    failed = next(line for line in ax.lines if line.get_marker() == "X")
    assert list(failed.get_xdata()) == list(report.table.query("not ok")["score"])
    with pytest.raises(TypeError, match=r"post\.check\(\)"):
        ip.plots.check(report.table)


def test_what_is_no_whole_posterior_is_refused(sim, post, method):
    few = sim.data.to_frame().head(29)
    refused = {
        "prior draws": ip.IMC(2).sample_prior(sim.data, draws=30),
        "point estimate": ip.IMC(2, effects="none").fit_map(sim.data, restarts=1),
        "at least 20 draws": method(draws=9, tune=5)(sim.data),
        "at least 30 observations": method(draws=10, tune=5)(ip.Data(few)),
        "likelihood is yours": without_likelihood(post),
        "offset of your own": with_user_offset(post, None),
    }
    for message, result in refused.items():
        with pytest.raises(ValueError, match=message) as error:
            result.check()
        assert "check()" in str(error.value)


def test_an_offset_of_the_users_counts_at_each_draw(post, monkeypatch):
    monkeypatch.setattr(residuals, "_BATCH", 1500)  # several batches
    draws, shift = chains_of(post), np.random.default_rng(0).normal(size=(2, 100))
    draws["row_coef"][..., -1, -1] -= shift  # the intercept
    moved = with_chains(post, draws)
    table = with_user_offset(moved, shift[..., None]).check().table
    pd.testing.assert_frame_equal(table, post.check().table, atol=1e-3)
    assert not with_user_offset(moved, 0.0).check().ok


@pytest.mark.slow
def test_memory_follows_the_observations_and_not_the_matrix(method):
    rng, n = np.random.default_rng(0), 6000
    table = pd.DataFrame({"row": range(n), "col": rng.permutation(n), "value": rng.normal(size=n)})
    post = method(rank=1, draws=10, tune=2)(ip.Data(table))
    post.diagnose()
    tracemalloc.start()
    post.check()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n * n  # a byte for each cell


def test_ratings_under_gaussian_noise_are_sent_to_the_ordinal_likelihood(sim, method):
    table = sim.data.to_frame()
    table["value"] = np.round(3 + 2 * table["value"] / table["value"].std()).clip(1, 5)
    advice = method()(ip.Data(table)).check().advice
    assert 'likelihood="auto", which chooses "ordinal"' in advice


def quick(table, likelihood="gaussian", rank=2):
    return ip.IMC(rank, likelihood=likelihood).fit(ip.Data(table), **QUICK)


def long(matrix):
    wide = pd.DataFrame(matrix).rename_axis(index="row", columns="col")
    return wide.stack().rename("value").reset_index()


def measures():
    rng = np.random.default_rng(0)
    values = 5 + 0.7 * (rng.normal(size=(300, 1)) + rng.normal(size=(300, 8)))
    values[:, :2] = values[:, :2] > 5.5
    return values


def cover():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 1)) * rng.normal(size=15) + rng.normal(-0.7, 0.5, 15)
    return np.clip(10 * (x + rng.normal(size=x.shape)), 0, 100).round(1)


@pytest.mark.parametrize(("make", "choice"), [(measures, "one for each column"), (cover, "hurdle")])
def test_true_zeros_are_sent_to_a_model_that_predicts_better(make, choice):
    table = long(make())
    test = table.sample(frac=0.2, random_state=0)
    plain, advised = (quick(table.drop(test.index), name) for name in ("gaussian", "auto"))
    advice = plain.check().advice
    assert choice in advice.splitlines()[0] and "censored" not in advice
    assert advised.check().ok
    assert (advised.predict(test)["lower"] >= 0).all()

    def crps(post):
        draws = post.sample_cells(test, kind="observation", random_seed=0).to_numpy()[0]
        return (
            np.abs(draws - test["value"].to_numpy()).mean() - np.abs(draws - draws[::-1]).mean() / 2
        )

    assert crps(advised) < crps(plain)


@pytest.mark.slow
def test_skewed_noise_is_sent_to_a_model_that_predicts_better():
    train, test = ip.train_test_split(CASES["real skew"].data(0))
    plain, advised = (
        ip.IMC(5, likelihood=name).fit(train, **QUICK) for name in ("gaussian", "skew_t")
    )
    assert 'likelihood="skew_t"' in plain.check().advice
    assert "student_t" not in plain.check().advice
    gain = advised.log_predictive(test) - plain.log_predictive(test)
    assert gain.mean() > 3 * stats.sem(gain)


def test_one_wrong_column_among_many_is_named():
    values = measures()
    values[:, 5] = np.exp(1.5 * values[:, 5])
    report = quick(long(values), dict.fromkeys(range(2, 8), "gaussian")).check()
    assert not report.table["ok"]["skew"]
    assert 'worst for 5: give that "lognormal"' in report.advice


DAYS = pd.date_range("2020-01-15", periods=30)


@pytest.mark.parametrize(
    ("ids", "rho"),
    [(range(30), 0.8), (DAYS, 0.4), (DAYS.strftime("%d %b %Y"), 0.4), (DAYS, 0.0)],
    ids=["numbers", "dates", "text", "none"],
)
def test_noise_that_persists_is_named(ids, rho):
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 0.5, (90, 30))
    for t in range(1, 30):
        noise[:, t] = rho * noise[:, t - 1] + np.sqrt(1 - rho**2) * noise[:, t]
    x = rng.normal(size=(90, 2)) @ rng.normal(size=(2, 30))
    report = quick(long(pd.DataFrame(x + noise, columns=ids))).check()
    assert ("persists along the columns" in report.advice) == (rho > 0)
    if rho == 0.4:  # noise that persists much longer is also a pattern, which a larger rank fits
        assert report.advice.startswith("The noise persists")
    assert report.table["ok"]["row_persistence"]
    # The fitted factors take up a part of it.
    assert rho * 0.7 - 0.05 < report.table["observed"]["col_persistence"] < rho + 0.05


def test_names_have_no_order_to_persist_along():
    table = long(pd.DataFrame(cover()).add_prefix("site"))
    assert "col_persistence" not in quick(table).check().table.index


@pytest.mark.parametrize(("shape", "is_minor"), [(200, True), (4, False)])
def test_a_sure_misfit_fails_only_if_it_moves_a_tail(shape, is_minor):
    rng, law = np.random.default_rng(0), stats.gamma(shape, -(shape**0.5), shape**-0.5)
    x = rng.normal(size=(200, 1)) * rng.normal(size=150)
    report = quick(long(x + law.rvs(x.shape, rng)), rank=1).check()
    line, levels = (
        report.table.loc["skew"],
        np.array([0.025, 0.05, 0.1, 0.25, 0.75, 0.9, 0.95, 0.975]),
    )
    moved = np.abs(law.cdf(stats.norm.ppf(levels)) - levels).max()
    assert line["coverage"] == pytest.approx(moved, abs=4 * np.sqrt(0.25 * 0.75 / x.size))
    assert line["p_value"] < LEVEL
    assert (
        report.ok
        == line["minor"]
        == ("Minor" in report.advice and "skew_t" not in report.advice)
        == is_minor
    )
