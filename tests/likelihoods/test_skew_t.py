"""Skew-t noise, against SciPy's law and against data that are skewed in other ways."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import imc_prob as ip
from imc_prob import likelihoods as lk
from imc_prob.likelihoods._skew_t import newton_step

QUIET = {"chains": 1, "cores": 1, "progressbar": False, "compute_convergence_checks": False}


@pytest.mark.parametrize(("nu", "skew"), [(2.5, 2.0), (5, -1.0), (40, 0.3), (3, 0.0)])
def test_the_law_is_scipys_with_its_mode_at_x(nu, skew):
    likelihood, x = lk.SkewT(0.7, nu=nu, skew=skew), np.full((1, 1), 2.0)
    params, y = likelihood.fixed_parameters(), np.linspace(-3, 9, 25)
    a, b = nu / 2 * np.exp([max(skew, 0), max(-skew, 0)])
    scale = 0.7 * 4 * a * b / (a + b) ** 2
    mode = optimize.minimize_scalar(lambda t: -stats.jf_skew_t.logpdf(t, a, b), tol=1e-12).x
    law = stats.jf_skew_t(a, b, 2 - scale * mode, scale) if skew else stats.t(nu, 2, 0.7)

    def slope(y):
        return (law.logpdf(y - 1e-5) - law.logpdf(y + 1e-5)) / 2e-5

    assert_allclose(likelihood.log_density(y, x, params)[0], law.logpdf(y), atol=1e-5)
    assert_allclose(likelihood.cdf(y, x, params)[0], law.cdf(y), atol=1e-6)
    assert_allclose(likelihood.prob_above(3.0, x, params), law.sf(3.0), atol=1e-6)
    assert_allclose(likelihood.mean(x, params), law.mean(), rtol=1e-6)
    assert_allclose(likelihood.mean_link.to_x(np.array([law.mean()])), 2, rtol=1e-6)
    assert_allclose(likelihood.variance(x, params), law.var(), rtol=1e-6)
    score, weight = likelihood.derivatives(y, x, params)
    assert_allclose(score[0], slope(y), atol=1e-4)
    assert weight.min() > 0
    information = np.mean(slope(law.ppf((np.arange(20_000) + 0.5) / 20_000)) ** 2)
    assert_allclose(likelihood.fisher_information(x, params), information, rtol=1e-3)
    probs = np.array([0.05, 0.5, 0.95])
    quantiles = likelihood.mixture(x, params, probs, np.zeros(1)).quantiles[:, 0]
    assert_allclose(law.cdf(quantiles), probs, atol=1e-4)
    drawn = likelihood.sample(np.random.default_rng(0), np.full(5000, 2.0), params)
    assert stats.kstest(drawn, law.cdf).pvalue > 1e-4


@pytest.mark.parametrize("sign", [1, -1])
def test_gamma_noise_gets_its_mean_and_both_tails(sign):
    rng = np.random.default_rng(0)
    x, noise = np.outer(rng.normal(size=80), rng.normal(size=40)), stats.gamma(3, -3)
    data = ip.Data.from_matrix(sign * (x + noise.rvs(x.shape, random_state=rng)))
    post = ip.IMC(1, likelihood="skew_t").fit(data, draws=100, tune=60, thin=1, **QUIET)
    found = post.predict(data.to_frame(), prob=0.9)
    low, high = np.sort(sign * found[["lower", "upper"]].to_numpy()).T - x.ravel()
    # Symmetric intervals miss under 1% on the short side.
    assert 0.035 < noise.cdf(low).mean() < 0.065 and 0.035 < noise.sf(high).mean() < 0.065
    assert abs(np.mean(sign * found["mean"] - x.ravel())) < 4.5 * noise.std() / np.sqrt(x.size)


def test_newton_steps_leave_a_far_start_and_keep_a_skewed_law():
    """The log rate of exponential values has a log-gamma posterior, under a flat prior."""
    rng, y, point, rates = (
        np.random.default_rng(0),
        np.array([0.2, 1, 3, 0.5]),
        np.array([-9.0]),
        [],
    )
    for _ in range(3050):
        point = newton_step(rng, lambda log: log - np.exp(log) * y, point)
        rates.append(np.exp(point[0]))
    assert stats.kstest(rates[50::10], stats.gamma(4, scale=1 / y.sum()).cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    "options", [{"nu": 2}, {"skew": np.nan}, {"skew": "right"}, {"skew": -11}, {"scale_by": "cell"}]
)
def test_bad_fields_are_refused(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
        lk.SkewT(**options)


@pytest.mark.parametrize(("role", "column"), [("censored", ["left", "none"]), ("precision", 2.0)])
def test_censoring_and_precisions_are_refused(role, column):
    data = ip.Data({"row": [0, 1], "col": 0, "value": [1, 2], role: column}, **{role: role})
    with pytest.raises(ValueError, match=f"skew_t likelihood does not take.*{role}="):
        ip.IMC(1, likelihood="skew_t").fit(data)
