"""A likelihood with only the methods that it must have is right in all that has a default."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy import stats

import imc_prob as ip
from imc_prob.likelihoods._base import Likelihood, Support
from imc_prob.likelihoods._links import Link


@dataclass(frozen=True)
class Tripled(Likelihood):
    """y ~ Normal(3 x + 1, 1)."""

    name = "tripled"
    support = Support.REAL
    mean_link = Link("affine", lambda mean: (mean - 1) / 3)

    def log_density(self, y, x, params):
        return stats.norm.logpdf(y, 3 * x + 1)

    def cdf(self, y, x, params):
        return stats.norm.cdf(y, 3 * x + 1)

    def mean(self, x, params):
        return 3 * x + 1

    def variance(self, x, params):
        return np.ones(x.shape)

    def sample(self, rng, x, params):
        return rng.normal(3 * x + 1)

    def derivatives(self, y, x, params):
        return 3 * (y - 1 - 3 * x), np.full(x.shape, 9.0)

    def fisher_information(self, x, params):
        return np.full(x.shape, 9.0)

    def guess(self, y, columns):
        return (y - 1) / 3, np.full(y.shape, 9.0)

    def pymc_distribution(self, x, params):
        import pymc as pm

        return pm.Normal, {"mu": 3 * x + 1, "sigma": 1.0}

    def augment(self, rng, outcome, x, params):
        return self.guess(outcome.y, params)


def test_the_defaults_give_right_predictions(method):
    rng = np.random.default_rng(0)
    i, j = np.divmod(rng.permutation(30 * 20), 20)
    u, v = rng.normal(size=(2, 30))
    mean = 3 * (2 + u[i] * v[j]) + 1
    table = pd.DataFrame({"row": i, "col": j, "value": rng.normal(mean)})
    post, test = method(1, Tripled())(ip.Data(table[:500])), table[500:]

    found, means = post.predict(test, above=8), 3 * np.vstack(post.sample_cells(test).values) + 1
    assert 0.7 < np.sqrt(np.mean((found["mean"] - mean[500:]) ** 2 / means.var(axis=0))) < 1.4
    assert_allclose(found["mean"], means.mean(axis=0), atol=1e-5)
    assert_allclose(found["sd"] ** 2, 1 + means.var(axis=0), rtol=1e-3)
    law = stats.norm(means)
    for name, prob in (("lower", 0.05), ("median", 0.5), ("upper", 0.95)):
        error = np.sqrt(prob * (1 - prob) / 2000)
        assert_allclose(law.cdf(found[name]).mean(axis=0), prob, atol=4.5 * error)
    assert_allclose(found["prob_above"], law.sf(8).mean(axis=0), atol=1e-5)
    assert_allclose(post.log_predictive(test), np.log(law.pdf(test["value"]).mean(0)), atol=1e-4)
    best = post.top_k(k=2)
    assert_allclose(best["score"], post.predict(best)["mean"], atol=1e-5)
    held_out = post.log_predictive(test)
    assert abs(post.loo()["elpd"].mean() - held_out.mean()) < 4 * stats.sem(held_out)
    assert post.check().ok

    # The noise counts on the scale of x, where it is a third as wide.
    share = post.variance_explained(prob=0.99).loc["noise"]
    assert share["lower"] < 1 / (1 + mean.var()) < share["upper"]
