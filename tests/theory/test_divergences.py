"""What likelihoods and priors tell the bounds, against quadrature."""

import numpy as np
import pytest
from scipy import integrate, stats

from imc_prob import likelihoods as lk
from imc_prob import priors
from imc_prob.likelihoods._protocols import bounded
from imc_prob.priors._base import Entries

LAWS = {
    lk.Gaussian(0.7): lambda x: stats.norm(x, 0.7),
    lk.Laplace(0.7): lambda x: stats.laplace(x, 0.7),
    lk.Poisson(): lambda x: stats.poisson(np.exp(x)),
    lk.Poisson("identity", x_min=0.2): lambda x: stats.poisson(max(x, 0.2)),
    lk.Bernoulli(): lambda x: stats.bernoulli(stats.logistic.cdf(x)),
    lk.Bernoulli("probit"): lambda x: stats.bernoulli(stats.norm.cdf(x)),
}
ENTRIES = Entries(2, 1, {"alpha": 0.7, "beta": 2.0})


@pytest.mark.parametrize("noise", LAWS, ids=repr)
@pytest.mark.parametrize(("true", "x"), [(0.5, 0.6), (2.0, -1.5), (0.3, 2.5)])
def test_a_likelihood_s_divergences(noise, true, x):
    discrete = noise.support.discrete
    y, step = (np.arange(60.0), 1) if discrete else np.linspace(-20, 20, 40_001, retstep=True)
    p, q = (getattr(LAWS[noise](each), "pmf" if discrete else "pdf")(y) for each in (true, x))
    p, q = step * p[p > 0], step * q[p > 0]
    true, x = np.array([true]), np.array([x])
    assert noise.kl_divergence(true, x) == pytest.approx(p @ np.log(p / q), 1e-3)
    expected = -2 * np.log(np.sqrt(p * q).sum())
    assert noise.hellinger_divergence(true, x) == pytest.approx(expected, 1e-3)
    assert noise.mean_link.to_x(noise.mean(true, {})) == pytest.approx(true)


def test_other_likelihoods_are_refused_by_name():
    with pytest.raises(ValueError, match="student_t"):
        bounded(lk.StudentT(nu=4, scale=1))
    with pytest.raises(ValueError, match="needs a fixed sigma"):
        lk.Gaussian().kl_divergence(np.ones(1), np.ones(1))


def divergence(mean, variance, log_density):
    rho = stats.norm(mean, np.sqrt(variance))
    z = np.linspace(*rho.interval(1 - 1e-14), 20_001)
    return integrate.trapezoid(rho.pdf(z) * (rho.logpdf(z) - log_density(z)), z)


def claimed(prior, means, variances):
    columns = (np.array(each)[:, None] for each in (means, variances, [True, False]))
    return prior.divergence_of(ENTRIES, *columns).item()


@pytest.mark.parametrize(
    ("prior", "law"), [(priors.Normal(), stats.norm), (priors.Laplace(), stats.laplace)]
)
def test_a_dense_prior_s_divergence(prior, law):
    expected = divergence(-0.8, 0.3, law.logpdf) + divergence(0, 0.02, law.logpdf)
    assert claimed(prior, [-0.8, 0], [0.3, 0.02]) == pytest.approx(expected, 1e-5)


def test_a_spike_and_slab_s_divergence():
    slab = divergence(-0.8, 0.03, stats.norm.logpdf)
    fixed = claimed(priors.SpikeSlab(0.2), [-0.8, 0], [0.03, 0])
    assert fixed == pytest.approx(slab - np.log(0.2 * 0.8))
    support = stats.beta(0.7, 2.0).expect(lambda share: share * (1 - share))
    assert claimed(priors.SpikeSlab(), [-0.8, 0], [0.03, 0]) == pytest.approx(
        slab - np.log(support)
    )

    def mixture(z):
        return np.log(0.2 * stats.norm.pdf(z) + 0.8 * stats.norm.pdf(z, scale=0.05))

    exact = divergence(-0.8, 0.03, mixture) + divergence(0, 0.001, mixture)
    wide = claimed(priors.SpikeSlab(0.2, spike_ratio=0.05), [-0.8, 0], [0.03, 0.001])
    assert exact < wide < exact + 0.1
