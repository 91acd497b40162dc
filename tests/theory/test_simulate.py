import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import imc_prob as ip
from imc_prob import likelihoods as lk
from imc_prob._theory import low_rank

SMALL = dict(shape=(120, 90), n_features=(8, 6), rank=2, density=0.4, n_observed=6000)
IDENTITY = lk.Poisson("identity", x_min=0.25)


def matrix(truth):
    return truth.A @ truth.P @ truth.Q @ truth.B


def test_the_standard_problem():
    sim = ip.simulate(random_seed=0)
    truth, x = sim.truth, matrix(sim.truth)
    assert x.shape == sim.data.shape == (500, 500)
    assert x.std() == pytest.approx(1)
    assert list(np.count_nonzero(truth.P, axis=0)) == list(np.count_nonzero(truth.Q, axis=1))
    assert truth.nonzeros == (25, 25)
    assert np.all(np.abs(truth.P).max(axis=0) == 1) and np.abs(truth.P[truth.P != 0]).min() >= 0.3
    assert stats.kstest(truth.A.ravel(), "norm").pvalue > 1e-3
    assert truth.x_max == pytest.approx(2 * np.abs(x).max())
    assert truth.zero_error == pytest.approx(np.mean(x**2))
    assert list(sim.data.to_frame()) == ["row", "col", "value"]
    assert truth.floor == pytest.approx(0.25 * 45 / sim.data.n_observed, rel=0.03)


def test_the_regime_where_the_bound_is_not_vacuous():
    sizes = dict(shape=(1000, 1000), n_features=(20, 20), rank=1)
    signs = dict(features="sign", coefficient_range=(1, 1), signal_sd=None)
    truth = ip.simulate(**sizes, **signs, n_observed=1000, random_seed=0).truth
    limits = {name: getattr(truth, name) for name in ("a_max", "b_max", "q_max", "x_max")}
    assert list(limits.values()) == [1, 1, 1, 8]
    bound = ip.error_bound(
        truth.likelihood, **sizes, **limits, nonzeros=truth.nonzeros, n_observed=500_000
    )
    assert bound.mse == pytest.approx(0.67, abs=0.005)


@pytest.mark.parametrize(
    ("likelihood", "law"),
    [
        (lk.Gaussian(0.5), lambda x: stats.norm(x, 0.5)),
        (lk.Laplace(0.5), lambda x: stats.laplace(x, 0.5)),
        (lk.StudentT(0.5, nu=3), lambda x: stats.t(3, x, 0.5)),
        (lk.Poisson(), lambda x: stats.poisson(np.exp(x))),
        (IDENTITY, stats.poisson),
        (lk.NegativeBinomial(2.0), lambda x: stats.nbinom(2, 2 / (2 + np.exp(x)))),
        ("bernoulli", lambda x: stats.bernoulli(special.expit(x))),
        (lk.Bernoulli("probit"), lambda x: stats.bernoulli(special.ndtr(x))),
        (
            lk.Ordinal(levels=[3, 4], cutpoints=[0.5]),
            lambda x: stats.bernoulli(special.ndtr(x - 0.5), loc=3),
        ),
    ],
)
def test_values_follow_the_likelihood(likelihood, law):
    sim = ip.simulate(**SMALL, likelihood=likelihood, random_seed=1)
    cells = sim.data.to_frame()
    given, y = law(matrix(sim.truth)[cells["row"], cells["col"]]), cells["value"].to_numpy()
    uniform = given.cdf(y)
    if hasattr(given, "pmf"):
        uniform -= np.random.default_rng(0).random(len(y)) * given.pmf(y)
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3


def test_cells_are_sampled_independently():
    repeats, counts, seen = 300, [], np.zeros((4, 10))
    for seed in range(repeats):
        sim = ip.simulate(shape=(4, 10), n_features=(2, 2), n_observed=16, random_seed=seed)
        np.add.at(seen, tuple(sim.data.to_frame()[["row", "col"]].to_numpy().T), 1)
        counts.append(sim.data.n_observed)
    assert np.abs(seen - 0.4 * repeats).max() < 4 * np.sqrt(0.24 * repeats)
    assert np.var(counts) / (40 * 0.24) == pytest.approx(1, abs=4 * np.sqrt(2 / repeats))
    assert ip.simulate(shape=(4, 10), n_observed=40, random_seed=0).data.n_observed == 40


def test_a_huge_matrix_is_never_formed():
    tracemalloc.start()
    sim = ip.simulate(shape=(100_000, 50_000), n_features=(5, 5), x_max=6, random_seed=0)
    assert sim.truth.x_max == pytest.approx(6) and sim.truth.floor < 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e8


def test_density_pair_and_correlation():
    sizes = dict(shape=(5000, 10), n_features=(10, 6), rank=2, density=(0.2, 1))
    truth = ip.simulate(**sizes, correlation=0.8, random_seed=0).truth
    assert truth.nonzeros == (4, 12)
    expected = 0.8 ** np.abs(np.subtract.outer(np.arange(10), np.arange(10)))
    assert np.abs(np.cov(truth.A.T) - expected).max() < 4 * np.sqrt(2 / 5000)


@pytest.mark.parametrize("rank", [1, 3])
@pytest.mark.parametrize("x_max", [None, 10])
def test_identity_link_has_a_positive_truth(rank, x_max):
    sim = ip.simulate(**SMALL | {"rank": rank}, likelihood=IDENTITY, x_max=x_max, random_seed=2)
    x = matrix(sim.truth)
    assert x.min() >= 0.5 - 1e-9 and np.linalg.matrix_rank(x) == rank
    assert x.std() == pytest.approx(1) if x_max is None else x.max() <= 5


def test_a_seed_fixes_the_truth_whatever_m():
    first, again = (ip.simulate(**SMALL, random_seed=3) for _ in range(2))
    pd.testing.assert_frame_equal(first.data.to_frame(), again.data.to_frame())
    fewer = ip.simulate(**SMALL | {"n_observed": 50}, random_seed=3)
    assert np.array_equal(matrix(fewer.truth), matrix(first.truth))
    assert not np.array_equal(ip.simulate(**SMALL, random_seed=4).truth.P, first.truth.P)


def test_error_and_latent_against_the_full_matrix():
    truth = ip.simulate(**SMALL | {"n_observed": 100}, random_seed=0).truth
    rng = np.random.default_rng(0)
    p, q = rng.normal(size=(8, 3)), rng.normal(size=(3, 6))
    expected = np.mean((truth.A @ p @ q @ truth.B - matrix(truth)) ** 2)
    assert truth.error(p, q) == pytest.approx(expected)
    assert truth.error(truth.P, truth.Q * (1 + 1e-9)) / 1e-18 == pytest.approx(
        truth.zero_error, 1e-4
    )
    cells = pd.DataFrame({"row": rng.integers(120, size=50), "col": rng.integers(90, size=50)})
    assert truth.latent(cells) == pytest.approx(matrix(truth)[cells["row"], cells["col"]])
    with pytest.raises(ValueError, match="120"):
        truth.latent({"row": [120], "col": [0]})
    with pytest.raises(ValueError, match="shapes"):
        truth.error(p, q.T)


@pytest.mark.parametrize("shift", [0.0, 3.0])
def test_extremes_with_pruning(shift, monkeypatch):
    monkeypatch.setattr(low_rank, "BLOCK_ENTRIES", 50)
    rng = np.random.default_rng(0)
    u, v = rng.normal(shift, size=(300, 3)), rng.normal(shift, size=(200, 3))
    assert low_rank.largest_entry(u, v) == pytest.approx((u @ v.T).max())
    assert low_rank.largest_entry(-u, v) == pytest.approx((-u @ v.T).max())


@pytest.mark.parametrize("density", [0.4, 1.0])
def test_floor_against_a_numerical_jacobian(density):
    sim = ip.simulate(**SMALL | {"density": density}, likelihood="poisson", random_seed=0)
    truth, cells = sim.truth, sim.data.to_frame()
    entries = np.r_[truth.P.ravel(), truth.Q.ravel()]

    def all_cells(values):
        return (truth.A @ values[:16].reshape(8, 2) @ values[16:].reshape(2, 6) @ truth.B).ravel()

    jacobian = optimize.approx_fprime(entries, all_cells, 1.0)[:, entries != 0]  # it is bilinear
    seen = (cells["row"] * 90 + cells["col"]).to_numpy()
    information = jacobian[seen].T * np.exp(all_cells(entries)[seen]) @ jacobian[seen]
    expected = np.trace(np.linalg.pinv(information, 1e-10) @ jacobian.T @ jacobian) / (120 * 90)
    assert truth.floor == pytest.approx(expected)


def test_floor_is_infinite_with_fewer_cells_than_unknowns():
    assert (
        ip.simulate(**SMALL | {"n_observed": 8, "density": 1}, random_seed=0).truth.floor == np.inf
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"likelihood": "gaussian"}, "fixed sigma"),
        ({"likelihood": lk.StudentT(1.0)}, "fixed nu"),
        ({"likelihood": "negative_binomial"}, "fixed dispersion"),
        ({"likelihood": "ordinal"}, "fixed cutpoints"),
        ({"likelihood": lk.Laplace(1.0, scale_by="row")}, "scale_by"),
        ({"likelihood": IDENTITY, "x_max": 0.9}, "x_max is too small"),
        ({"n_observed": 10**6}, "n_observed"),
        ({"density": (0.5, 2)}, "density"),
        ({"shape": 100}, "shape"),
        ({"features": "binary"}, "features"),
        ({"correlation": 1}, "correlation"),
        ({"coefficient_range": (2, 1)}, "coefficient_range"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ip.simulate(**SMALL | change)
