"""Draws of pm.sample, held to references that share no code with the step."""

import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import special, stats

import imc_prob as ip
from imc_prob._support.arviz import mcse, rhat
from tests.pymc.cases import QUIET, small_problem

A = np.array([[1.0, 0.3], [-0.5, 1.0], [0.8, -1.2], [0.2, 0.6]])
B = np.array([[1.0], [-0.7], [0.4]])
INCLUSION, SLAB_SD, SIGMA = 0.6, 0.9, 0.7


def tiny_table(name):
    rng = np.random.default_rng(0)
    cells = rng.permutation(12)
    table = pd.DataFrame({"row": cells // 3, "col": cells % 3})
    table["price"], table["exposure"] = rng.normal(0, 1, 12), rng.normal(0.3, 0.4, 12)
    x = table["exposure"] + 0.6 * table["price"] + 0.9 * A[table["row"], 0] * B[table["col"], 0]
    table["value"] = rng.normal(x, SIGMA) if name == "gaussian" else rng.poisson(np.exp(x))
    return table


def summaries(slope, pq):
    """Stack, on a last axis, functions of the slope and of PQ (..., 2)."""
    parts = [slope, slope**2, slope * pq[..., 0]]
    parts += [f(pq[..., k]) for k, f in itertools.product((0, 1), (np.abs, np.square, np.sign))]
    return np.stack([*parts, pq[..., 0] == 0, pq[..., 1] == 0], axis=-1)


def importance_sample(name, table, size=400_000):
    """Give the posterior means of the summaries and their errors, by weighting prior draws."""
    rng = np.random.default_rng(1)
    entries = rng.normal(0, SLAB_SD, (size, 3)) * (rng.random((size, 3)) < INCLUSION)
    slope, pq = rng.standard_normal(size), entries[:, :2] * entries[:, 2:]
    x = table["exposure"].to_numpy() + np.outer(slope, table["price"])
    x += pq @ (A[table["row"]] * B[table["col"]]).T
    y = table["value"].to_numpy()
    fit = stats.norm.logpdf(y, x, SIGMA) if name == "gaussian" else y * x - np.exp(x)
    weights, values = special.softmax(fit.sum(axis=1)), summaries(slope, pq)
    mean = weights @ values
    return mean, np.sqrt(weights**2 @ (values - mean) ** 2)


@pytest.mark.parametrize(
    ("name", "draws"),
    [
        ("gaussian", 1000),
        pytest.param("gaussian", 10_000, marks=pytest.mark.slow),
        pytest.param("poisson", 10_000, marks=pytest.mark.slow),
    ],
)
def test_a_users_slope_matches_importance_sampling(name, draws):
    table = tiny_table(name)
    data = ip.Data(table, row_features=A, col_features=B, offset="exposure")
    imc = ip.IMC(
        rank=1,
        likelihood=ip.likelihoods.Gaussian(SIGMA) if name == "gaussian" else name,
        prior=ip.priors.SpikeSlab(INCLUSION, SLAB_SD),
        effects="none",
    )
    with pm.Model():
        imc.to_pymc(data, offset=pm.Normal("slope") * table["price"].to_numpy())
        posterior = pm.sample(draws, tune=200, chains=2, cores=1, random_seed=0, **QUIET).posterior
    pq = (posterior["P"].to_numpy() @ posterior["Q"].to_numpy())[..., 0]
    values = summaries(posterior["slope"].to_numpy(), pq)
    mean, error = importance_sample(name, table)
    z = (values.mean(axis=(0, 1)) - mean) / np.hypot(mcse(values), error)
    print(f"largest |z|: {np.abs(z).max():.2f}")
    assert np.abs(z).max() < 4


@pytest.mark.slow
def test_every_effect_and_a_slope_match_nuts():
    data = small_problem(offset=True)[0]
    price = np.random.default_rng(2).standard_normal(data.n_observed)
    imc = ip.IMC(rank=1, likelihood="student_t", prior=ip.priors.SpikeSlab(spike_ratio=0.4))
    names = ["slope", "intercept", "scale", "row_bias", "col_weights", "col_bias_sd", "Q_inclusion"]
    names += ["P_density", "Q_constant_sd", "row_residual_scale"]
    with pm.Model():
        imc.to_pymc(data, offset=pm.Normal("slope") * price)
        results = [
            pm.sample(1500, chains=2, cores=1, random_seed=0, step=step, **QUIET).posterior
            for step in (None, pm.NUTS(target_accept=0.95))
        ]
    for name in names:
        ours, nuts = (np.arcsinh(each[name].to_numpy()) for each in results)
        z = (ours - nuts).mean(axis=(0, 1)) / np.hypot(mcse(ours), mcse(nuts))
        print(name, np.round(z, 2))
        assert np.abs(z).max() < 4, name


@pytest.mark.slow
@pytensor.config.change_flags(mode="NUMBA")  # the C compiler takes minutes over this graph
def test_the_pooled_priors_give_the_same_posterior_under_nuts():
    data, a, b = small_problem()
    kernel = ip.features.Kernel(pd.DataFrame(np.exp(-np.abs(a[:, :1] - a[:, 0]))))
    data = ip.Data(data.to_frame(), row_features=[pd.DataFrame(a), kernel], col_features=b)
    imc = ip.IMC(rank=2, prior=ip.priors.SpikeSlab(spike_ratio=0.4))
    options = {"chains": 2, "cores": 1, "progressbar": False, "compute_convergence_checks": False}
    fits = [
        imc.fit(data, draws=4000, thin=4, **options),
        imc.fit(data, draws=1500, tune=700, sampler="nuts", **options),
    ]
    assert fits[1].idata.sample_stats["diverging"].mean() < 0.02
    found = [dict(fit.idata.factors) | {"x": fit.idata.posterior["x"]} for fit in fits]
    names = ["x", "P_density", "Q_density", "P_inclusion", "Q_inclusion", "P_scale", "Q_scale"]
    names += ["P_constant_sd", "row_residual_scale", "col_residual_sd", "row_kernel_scale"]
    for each in names:
        size = float(np.abs(found[0][each]).mean())
        gibbs, nuts = (np.tanh(one[each].to_numpy() / size) for one in found)
        z = (gibbs.mean(axis=(0, 1)) - nuts.mean(axis=(0, 1))) / np.hypot(mcse(gibbs), mcse(nuts))
        assert np.abs(z).max() < 4.5, (each, z)


@pytest.mark.slow
def test_the_standard_problem_with_a_slope():
    sim = ip.simulate(
        shape=(500, 500),
        n_features=(50, 50),
        rank=5,
        density=0.1,
        n_observed=20_000,
        likelihood=ip.likelihoods.Gaussian(0.5),
        random_seed=0,
    )
    truth, table, rng = sim.truth, sim.data.to_frame(), np.random.default_rng(1)
    price = rng.standard_normal(len(table))
    table["value"] += 2 * price
    data = ip.Data(table, row_features=truth.A, col_features=truth.B.T)
    imc = ip.IMC(rank=5, effects="none")
    with pm.Model():
        imc.to_pymc(data, offset=pm.Normal("slope", 0, 5) * price)
        posterior = pm.sample(1000, tune=500, chains=4, cores=1, random_seed=0, **QUIET).posterior

    rows, cols = rng.integers(0, 500, (2, 2000))
    true_x = np.sum((truth.A @ truth.P)[rows] * (truth.Q @ truth.B).T[cols], axis=1)
    pq = posterior["P"].to_numpy() @ posterior["Q"].to_numpy()
    x = np.einsum("kf,cdfg,kg->cdk", truth.A[rows[:200]], pq, truth.B.T[cols[:200]], optimize=True)
    slope = posterior["slope"].to_numpy()
    worst = max(rhat(x).max(), rhat(slope), rhat(posterior["sigma"].to_numpy()))
    error = np.mean(((truth.A @ pq.mean(axis=(0, 1)) @ truth.B)[rows, cols] - true_x) ** 2)

    fit = imc.fit(sim.data, random_seed=0, progressbar=False)  # told the slope, in effect
    fit_error = np.mean((fit.predict({"row": rows, "col": cols})["mean"] - true_x) ** 2)
    print(f"R-hat {worst:.4f}, error {error:.3g} against {fit_error:.3g}, slope {slope.mean():.4f}")
    assert worst <= 1.02
    assert error <= 1.1 * fit_error
    assert abs(slope.mean() - 2) < 4 * slope.std()


def test_ctrl_c_under_nuts_starts_no_further_chain(monkeypatch):
    step, calls = pm.NUTS.step, itertools.count()

    def interrupted(self, point):
        if next(calls) == 5:
            raise KeyboardInterrupt
        return step(self, point)

    monkeypatch.setattr(pm.NUTS, "step", interrupted)
    model, data = ip.IMC(1, prior="normal", effects="none"), small_problem()[0]
    with pytest.raises(KeyboardInterrupt):
        model.fit(data, sampler="nuts", draws=20, tune=3, chains=2, cores=1, progressbar=False)
    assert next(calls) < 10
