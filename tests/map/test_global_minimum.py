"""The solver against brute force, and its objective against the posterior it is the mode of."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import imc_prob as ip

L = ip.likelihoods
# Each noise model with its log density, written without the package.
NOISE = {
    "gaussian": (L.Gaussian(0.5), lambda y, x: -2 * (y - x) ** 2 - np.log(np.pi / 2) / 2),
    "laplace": (L.Laplace(0.5), lambda y, x: -np.abs(y - x) / 0.5),
    "poisson": (L.Poisson(), lambda y, x: y * x - np.exp(x) - special.gammaln(y + 1)),
    "identity": (
        L.Poisson("identity", x_min=0.1),
        lambda y, x: y * np.log(np.maximum(x, 0.1)) - np.maximum(x, 0.1) - special.gammaln(y + 1),
    ),
    "logit": (L.Bernoulli(), lambda y, x: special.log_expit((2 * y - 1) * x)),
    "probit": (L.Bernoulli("probit"), lambda y, x: special.log_ndtr((2 * y - 1) * x)),
}
# With 4 x 4 cells, two features a side and all amplitudes 1, x_max = 4 gives 32 levels.
X_MAX, LEVELS, PRICE, REPEATS = 4.0, np.linspace(-1, 1, 32), 1.5, 20
ON_THE_GRID = {"x_max": X_MAX, "q_max": 1, "round_to_grid": True}


def tiny_problem(name, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(-1, 1, (2, 4, 2))
    a, b = a / np.abs(a).max(), b / np.abs(b).max()
    p, q = rng.choice([-1, 1], (2, 2)) * rng.uniform(0.6, 1, (2, 2))
    q[1] *= seed % 2
    if name == "identity":
        a[:, 0] = b[:, 0] = p[0] = q[0] = 1
        p[1], q[1] = 0.7 * p[1], 0.7 * q[1]
    rows, cols = np.divmod(np.repeat(rng.permutation(16)[:14], REPEATS), 4)
    likelihood = NOISE[name][0]
    y = likelihood.sample(rng, (a @ p)[rows] * (b @ q)[cols], likelihood.fixed_parameters())
    table = pd.DataFrame({"row": rows, "col": cols, "value": y})
    return ip.Data(table, row_features=a, col_features=b), table, a, b


def grid_minimum(name, table, a, b):
    vectors = np.array(list(itertools.product(np.r_[0, LEVELS], repeat=2)))
    half = vectors[vectors[:, 0] >= 0]  # (-P, -Q) is the same candidate
    u, v = half @ a.T, vectors @ b.T
    total = PRICE * np.add.outer((half != 0).sum(axis=1), (vectors != 0).sum(axis=1))
    low = 0.1 if name == "identity" else -X_MAX
    for i, j in itertools.product(range(4), repeat=2):
        x = np.outer(u[:, i], v[:, j])
        total[(x < low) | (x > X_MAX)] = np.inf
        for y, count in table.query(f"row == {i} and col == {j}")["value"].value_counts().items():
            total -= count * NOISE[name][1](y, x)
    return total.min()


def finds_the_minimum(name, seed):
    data, table, a, b = tiny_problem(name, seed)
    model = ip.IMC(rank=1, likelihood=NOISE[name][0], effects="none")
    fit = model.fit_map(data, penalty=PRICE, random_seed=seed, **ON_THE_GRID)
    best = grid_minimum(name, table, a, b)
    assert fit.objective >= best - 1e-8  # or the fit has left the grid
    return fit.objective <= best + 1e-8


@pytest.mark.slow
@pytest.mark.parametrize("name", NOISE)
def test_restarts_find_the_minimum_over_the_whole_grid(name):
    # The solver was developed on seeds 0 to 19. Keep these for measuring it.
    assert sum(finds_the_minimum(name, seed) for seed in range(1000, 1020)) >= 18


def test_one_grid_minimum():
    assert finds_the_minimum("poisson", 0)


@pytest.mark.parametrize("name", NOISE)
def test_objective_is_the_log_posterior_up_to_a_constant(name):
    likelihood, log_density = NOISE[name]
    model, inclusion = ip.IMC(rank=1, likelihood=likelihood, effects="none"), 0.8
    price = np.log((1 - inclusion) * LEVELS.size / inclusion)
    sums, supports = [], set()
    for seed in range(6):
        data, table, a, b = tiny_problem(name, seed)
        fit = model.fit_map(data, penalty=price, restarts=1, **ON_THE_GRID)
        entries = np.r_[fit.P.ravel(), fit.Q.ravel()]
        assert np.abs(entries[:, None] - np.r_[0, LEVELS]).min(axis=1).max() < 1e-12
        log_prior = np.log(np.where(entries == 0, 1 - inclusion, inclusion / LEVELS.size)).sum()
        x = (a @ fit.P @ fit.Q @ b.T)[table["row"], table["col"]]
        sums.append(fit.objective + log_prior + log_density(table["value"].to_numpy(), x).sum())
        supports.add(np.count_nonzero(entries))
    assert len(supports) > 1
    np.testing.assert_allclose(sums, 4 * np.log(1 - inclusion), atol=1e-9)


def test_binding_limits_match_a_general_constrained_optimiser():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(12, 3)), rng.normal(size=(10, 3))
    a[-1] *= 3  # a row without observations
    y = np.outer(a @ [1, -0.5, 0.3], b @ [0.8, 0.6, -1]) + rng.normal(0, 0.5, (12, 10))
    y[-1] = np.nan
    data = ip.Data.from_matrix(y, row_features=a, col_features=b)
    model = ip.IMC(rank=1, likelihood=L.Gaussian(0.5), effects="none")

    def matrix(z):
        return np.outer(a @ z[:3], b @ z[3:])

    for x_max, q_max in [(3.0, 10.0), (100.0, 0.5), (3.0, 0.5)]:
        fit = model.fit_map(data, penalty=0, x_max=x_max, q_max=q_max)
        assert np.abs(a @ fit.P @ fit.Q @ b.T).max() <= x_max
        assert np.abs(fit.P).max() <= 1 and np.abs(fit.Q).max() <= q_max
        reference = optimize.minimize(
            lambda z: -np.nansum(stats.norm.logpdf(y, matrix(z), 0.5)) / 100,
            0.2 * np.array([1, -0.5, 0.3, 0.8, 0.6, -1]),
            method="SLSQP",
            bounds=[(-1, 1)] * 3 + [(-q_max, q_max)] * 3,
            constraints={"type": "ineq", "fun": lambda z, x=x_max: x**2 - matrix(z).ravel() ** 2},
        )
        assert reference.success
        assert fit.objective > model.fit_map(data, penalty=0).objective + 10
        assert fit.objective == pytest.approx(100 * reference.fun, rel=1e-3)
