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
    assert 'only 5 distinct values, use likelihood="ordinal"' in advice
