"""Groups of features and features of cells, held to Geweke's test and to importance sampling."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from gibbs.test_joint_distribution import z_scores
from scipy import special, stats

import imc_prob as ip
from imc_prob._imc import spec_of
from imc_prob._model.problem import Problem
from imc_prob._support.arviz import mcse

F, L = ip.features, ip.likelihoods
CASES = {
    "gaussian": ("gaussian", "spike_slab", "full"),
    "poisson": ("poisson", "laplace", "bias"),
    "student_t": ("student_t", "horseshoe", "none"),
    "logit": ("bernoulli", ip.priors.SpikeSlab(spike_ratio=0.3), "full"),
}


def small_problem(likelihood, prior, effects):
    rng, size, levels = np.random.default_rng(0), 24, 2 if likelihood == "bernoulli" else 4
    table = pd.DataFrame({"row": np.arange(size) % 9, "col": rng.permutation(size) % 4})
    table["value"], table["price"] = (
        np.arange(size) % levels,
        table["row"] / 3 + rng.normal(size=size),
    )
    table["day"] = rng.choice(["mon", "tue"], size)
    places = rng.normal(size=(9, 1))
    kernel = F.Kernel(pd.DataFrame(np.exp(-((places - places.T) ** 2))))
    rows = pd.DataFrame({"row": range(9), "age": rng.normal(size=9)})
    cols = pd.DataFrame({"col": range(4), "kinds": ["a|b", "b", "a|c", "c"]})
    data = ip.Data(
        table,
        row_features=[rows, kernel, F.Pattern()],
        col_features=[cols, F.Tags("kinds", sep="|")],
        cell_features=["price", "day"],
    )
    model = ip.IMC(2, likelihood=likelihood, prior=prior, effects=effects)
    return Problem.build(spec_of(model), data)


@pytest.mark.parametrize(
    "case", ["gaussian", "poisson", "logit", pytest.param("student_t", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    ("replicates", "sweeps"), [(400, 3), pytest.param(8000, 6, marks=pytest.mark.slow)]
)
def test_sweeps_keep_the_joint_distribution(case, replicates, sweeps):
    z = z_scores(small_problem(*CASES[case]), replicates, sweeps)
    assert {"row_kernel_sd", "row_kernel_scale", "col_tags_kinds", "cell_weights"} <= set(z.index)
    assert z.abs().max() < 4.5, z[z.abs() > 3]


@pytest.mark.slow
def test_a_wrong_prior_of_a_group_is_caught():
    problem = small_problem(*CASES["gaussian"])
    rows = replace(problem.rows, group_scale=2 * problem.rows.group_scale)
    assert z_scores(problem, 600, 3, replace(problem, rows=rows)).abs().max() > 4.5


K = np.array([[1.0, 0.8, 0.1, 0.7], [0.8, 1.0, 0.3, 0.4], [0.1, 0.3, 1.0, 0.2], [0.7, 0.4, 0.2, 1]])
B = np.array([[1.0], [-0.4], [0.7]])
LINES = pd.DataFrame({"row": [0, 0, 1, 1, 2, 2, 0], "col": [0, 1, 1, 2, 0, 2, 0]})
LINES["price"] = [1.0, -1, 0.5, 0, 1.5, -0.5, -1]
# Row 3 is cold, so its spread also tests what the kernel's basis leaves over.
CELLS = pd.DataFrame({"row": np.repeat(range(4), 3), "col": [0, 1, 2] * 4, "price": 0.7})
NOISES = {
    "gaussian": (
        L.Gaussian(0.7),
        [1.1, -0.3, 0.4, 0.1, 1.8, 0.5, -0.7],
        lambda y, x: stats.norm.pdf(y, x, 0.7),
    ),
    "poisson": (L.Poisson(), [3, 0, 1, 0, 4, 2, 1], lambda y, x: stats.poisson.pmf(y, np.exp(x))),
}


@pytest.mark.parametrize("name", ["gaussian", pytest.param("poisson", marks=pytest.mark.slow)])
def test_a_kernel_and_a_cell_feature_match_importance_sampling(name):
    """The reference draws u from its Gaussian process over all four rows, with no basis."""
    (likelihood, y, density), rng, n = NOISES[name], np.random.default_rng(0), 400_000
    spread = np.sqrt(np.mean(np.square(y))) if name == "gaussian" else 1.0
    features = {"row_features": F.Kernel(pd.DataFrame(K), neighbours=False), "col_features": B}
    data = ip.Data(LINES.assign(value=y), cell_features=["price"], **features)
    model = ip.IMC(2, likelihood=likelihood, prior=ip.priors.Normal(0.8), effects="none")
    rows = Problem.build(spec_of(model), data).rows
    share, df = rows.pooling
    pool = share * rows.group_scale[0, 0] * np.abs(rng.standard_t(df, (n, 1, 1)))
    sd = pool * np.abs(rng.standard_t(4, (n, 1, 2)))
    u = np.linalg.cholesky(K) @ rng.normal(size=(n, 4, 2)) * sd
    matrices = u @ rng.normal(0, 0.8, (n, 2, 1)) @ B.T
    gamma = (
        spread / np.sqrt(np.mean(LINES["price"] ** 2)) * rng.standard_t(4, n) * rng.normal(size=n)
    )

    def x_at(cells):
        return matrices[:, cells["row"], cells["col"]] + np.outer(gamma, cells["price"])

    weights = density(np.array(y), np.minimum(x_at(LINES), 30)).prod(axis=1)
    weights /= weights.sum()
    post = model.fit(data, draws=2000, tune=200, chains=2, thin=1, cores=1, progressbar=False)
    draws, reference = post.sample_cells(CELLS).values, x_at(CELLS)
    mean = weights @ reference
    for statistic in (special.expit, lambda x: np.tanh(np.abs(x))):  # bounded, for the heavy tails
        ours, theirs = statistic(draws - mean), statistic(reference - mean)
        expected = weights @ theirs
        error = np.hypot(mcse(ours), np.sqrt(weights**2 @ (theirs - expected) ** 2))
        assert np.abs((ours.mean(axis=(0, 1)) - expected) / error).max() < 4.5
