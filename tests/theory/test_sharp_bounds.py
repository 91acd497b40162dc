"""The sharper bounds: their costs against quadrature and enumeration, and their premises."""

import itertools
from functools import partial

import numpy as np
import pytest
from scipy import special, stats

import imc_prob as ip
from imc_prob import likelihoods as lk
from imc_prob import priors
from imc_prob._data import records_of
from imc_prob._imc import spec_of
from imc_prob._model.problem import Problem
from imc_prob._theory import costs as grid_cost
from imc_prob._theory import costs as posterior_cost
from imc_prob._theory.reference import ObservedTruth, Reference

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NOISE, FIXED = lk.Gaussian(0.5), priors.SpikeSlab(0.3, 0.7)
NOISES = [NOISE, lk.Laplace(0.5), lk.Poisson(), lk.Bernoulli(), lk.Bernoulli("probit")]
SHORT = dict(draws=60, tune=60, chains=1, thin=1, cores=1, progressbar=False)
# Each prior's mass at zero, and the density of the rest.
LAWS = {
    FIXED: (0.7, lambda z: 0.3 * stats.norm.pdf(z, scale=0.7)),
    priors.Normal(0.7): (0, partial(stats.norm.pdf, scale=0.7)),
    priors.Laplace(0.5): (0, partial(stats.laplace.pdf, scale=0.5)),
}


def model(rank=2, likelihood=NOISE, prior=FIXED, effects="none"):
    return ip.IMC(rank, likelihood=likelihood, prior=prior, effects=effects)


def prepared(sim, imc):
    problem = Problem.build(spec_of(imc), sim.data)
    return problem, Reference.build(problem, ObservedTruth(records_of(sim.data), sim.truth))


def cost(sim, imc):
    return posterior_cost.posterior_cost(*prepared(sim, imc), np.random.default_rng(0))


@pytest.mark.parametrize("noise", NOISES, ids=repr)
@pytest.mark.parametrize("prior", LAWS, ids=repr)
@pytest.mark.parametrize("signal", [0.05, 0.8])
def test_m_is_just_above_its_value_by_quadrature(noise, prior, signal):
    sim = ip.simulate(
        shape=(9, 8), n_features=(1, 1), rank=1, n_observed=50, likelihood=noise, signal_sd=signal
    )
    x, true = sim.truth.latent(sim.data), (sim.truth.P @ sim.truth.Q).item()
    products = np.linspace(-6, 6, 2401)
    kl = noise.kl_divergence(x, products[:, None] * x / true).sum(axis=1)
    (zero, density), (z, step) = LAWS[prior], np.linspace(-5, 5, 801, retstep=True)
    mass = density(z) * step + zero * (np.abs(z) < step / 2)
    # The least of E_rho KL_S + KL(rho || prior) is -ln E_prior exp(-KL_S).
    exact = -np.log(mass @ np.exp(-np.interp(np.outer(z, z), products, kl)) @ mass)
    # Independent normals miss the mirror image, and the ridge along which P Q is constant. Its
    # length over its width grows as the root of the information on that product.
    information = noise.fisher_information(x, noise.fixed_parameters()) @ x**2
    missed = np.log(2) + np.log1p(information) / 2
    assert exact <= cost(sim, model(1, noise, prior)) < exact + missed


@pytest.mark.parametrize("prior", [priors.SpikeSlab(None, 0.7), priors.Normal(0.7)], ids=repr)
@pytest.mark.parametrize("rank", [1, 3])
def test_m_is_above_its_value_at_other_ranks_and_with_a_learned_inclusion(prior, rank):
    sim = ip.simulate(shape=(5, 4), n_features=(2, 2), rank=2, n_observed=12, signal_sd=0.7)
    rng, count = np.random.default_rng(0), 100_000
    problem = prepared(sim, model(rank, prior=prior))[0]
    p, q = rng.normal(0, 0.7, (2, count, 2, rank))
    for each, side in zip((p, q), problem.sides, strict=True):
        if constants := side.entries.constants:
            density = rng.beta(constants["alpha"], constants["beta"], (count, 1, 1))
            size = constants["concentration"]
            share = rng.beta(size * density, size * (1 - density), (count, 2, 1))
            each *= rng.random(each.shape) < share
    frame = sim.data.to_frame()
    x = np.sum((sim.truth.A[frame["row"]] @ p) * (sim.truth.B.T[frame["col"]] @ q), axis=2)
    weights = np.exp(-2 * np.sum((x - sim.truth.latent(frame)) ** 2, axis=1))
    exact, error = -np.log(weights.mean()), stats.sem(weights) / weights.mean()
    assert exact - 4 * error < cost(sim, model(rank, prior=prior)) < 3 * exact


@pytest.mark.parametrize("noise", NOISES[:4], ids=repr)
def test_the_mean_divergence_under_rho_against_plain_monte_carlo(noise, simulate):
    sim = simulate(likelihood=noise, n_observed=100)
    problem, reference = prepared(sim, model(3, noise, priors.Normal(0.3)))
    rho, rng = posterior_cost._Search(problem, reference).best(), np.random.default_rng(1)
    p, q = (
        rng.normal(mean, np.sqrt(variance), (4000, *mean.shape))
        for mean, variance in zip(rho.mean, rho.variance, strict=True)
    )
    frame = sim.data.to_frame()
    x = np.sum((sim.truth.A[frame["row"]] @ p) * (sim.truth.B.T[frame["col"]] @ q), axis=2)
    kl = noise.kl_divergence(sim.truth.latent(frame), x).sum(axis=1)
    if noise == lk.Poisson():
        claimed = posterior_cost._mean_poisson_kl(reference, rho)
    else:
        claimed = posterior_cost._mean_kl(reference, rho, rng)
    assert -4 * stats.sem(kl) < claimed - kl.mean() < 4 * stats.sem(kl) + 0.1 * kl.mean()


def test_a_rho_under_which_the_rate_has_no_mean_is_not_used(simulate):
    sim = simulate(likelihood=lk.Poisson(), n_observed=100)
    problem, reference = prepared(sim, model(2, lk.Poisson(), priors.Normal(1.0)))
    rho = posterior_cost._Search(problem, reference).best()
    wide = rho._replace(variance=tuple(np.ones(each.shape) for each in rho.mean))
    assert posterior_cost._mean_poisson_kl(reference, wide) == np.inf
    assert np.isfinite(
        cost(simulate(likelihood=lk.Poisson(), n_observed=5), model(4, lk.Poisson()))
    )


@pytest.mark.parametrize("noise", NOISES[:4], ids=repr)
def test_the_grid_s_cost_against_enumeration(noise):
    sizes = dict(shape=(20, 20), n_features=(2, 2), rank=1, density=(1, 0.5), n_observed=400)
    sim = ip.simulate(**sizes, likelihood=noise, signal_sd=1.5)
    best = grid_cost.on_best_grid(prepared(sim, model(1, noise))[1])
    levels = np.r_[0, np.linspace(-1, 1, 2**best.bits)]
    pairs = np.array(list(itertools.product(levels, repeat=2)))
    frame, price = sim.data.to_frame(), 2 * np.log(2) * (1 + best.bits)
    u, v = (
        pairs @ sim.truth.A[frame["row"]].T,
        sim.truth.q_max * pairs @ sim.truth.B[:, frame["col"]],
    )
    x, counts = sim.truth.latent(frame), price * np.count_nonzero(pairs, axis=1)
    costs = np.array([noise.kl_divergence(x, each * v).sum(axis=1) for each in u])
    costs += counts[:, None] + counts + 6 * np.log(2)
    assert np.abs(costs - best.cost).min() < 1e-9  # it is the cost of a point of that grid
    assert best.cost < 1.2 * costs.min()


@pytest.mark.parametrize("noise", [NOISE, lk.Poisson()], ids=repr)
def test_the_columns_against_the_draws(noise, simulate):
    sim = simulate(likelihood=noise)
    imc, frame = model(2, noise), sim.data.to_frame()
    post = imc.fit(sim.data, **SHORT)
    line = ip.compare_to_bound(post, sim.truth).table.iloc[0]
    x, true, y = post.sample_cells(frame).to_numpy()[0], sim.truth.latent(frame), frame["value"]
    if noise == NOISE:
        h, zero = (x - true) ** 2, true**2
        gain = np.sum(2 * (y - true) ** 2) - np.sum(2 * (y.to_numpy() - x) ** 2, axis=1)
        on_observed = 0.5 * cost(sim, imc) / len(y) + x.var(axis=0).mean()
        assert line.sharp_bound == pytest.approx(line.kappa * on_observed)
        assert line.error < line.sharp_bound < line.zero_error
    else:
        h, zero = (np.exp(x / 2) - np.exp(true / 2)) ** 2, (1 - np.exp(true / 2)) ** 2
        gain = np.sum(special.xlogy(y.to_numpy(), np.exp(x - true)) - np.exp(x) + np.exp(true), 1)
        assert np.isnan(line.sharp_bound)
    assert [line.divergence, line.zero_divergence] == pytest.approx([h.mean(), zero.mean()])
    expected = (2 * cost(sim, imc) + max(gain.mean(), 0)) / len(y)
    assert line.divergence_bound == pytest.approx(expected) and line.divergence_covered


@pytest.mark.slow
def test_when_the_theorems_cover_a_fit(sim):
    truth, frame = sim.truth, sim.data.to_frame()

    def data(table, **options):
        return ip.Data(table, row_features=truth.A, col_features=truth.B.T, **options)

    def fit(imc=None, data=sim.data):
        return (imc or model()).fit(data, **SHORT)

    def point(**options):
        limits = {"x_max": truth.x_max, "q_max": truth.q_max, "penalty": "direct", "restarts": 1}
        return model().fit_map(sim.data, **limits | options)

    covered = {
        "fixed": fit(),
        "learned inclusion": fit(model(prior=(priors.SpikeSlab(slab_sd=1), priors.Laplace(1)))),
        "low rank": fit(model(1)),
        "half the data": fit(data=data(frame[::2])),
        "new values": fit(data=ip.simulate(truth=truth, n_observed=300, random_seed=1).data),
        "no features": fit(data=ip.Data(frame)),
        "coarse grid": point(grid_bits=4),
        "paper's grid": point(round_to_grid=True),
    }
    yardsticks = {
        "sized from the values": fit(model(prior="spike_slab")),
        "learns the noise's sigma": fit(model(likelihood="gaussian")),
        'effects="bias"': fit(model(effects="bias")),
        "come from": fit(model(likelihood=lk.Gaussian(1.0))),
        "do not look like draws": fit(data=data(frame.assign(value=frame["value"] * 2))),
        "from the prior": model().sample_prior(sim.data, draws=20),
        "known grid": point(),
        "penalty is below": point(grid_bits=4, penalty=5.0),
    }
    table = ip.compare_to_bound(covered | yardsticks, truth).table
    assert list(table.index[table["divergence_covered"]]) == list(covered)
    assert all(name in table.loc[name, "divergence_reason"] for name in yardsticks)
    assert (table["divergence_bound"] > 0).all()
    assert (table["divergence"] < table["divergence_bound"])[list(covered)].all()
    assert (
        table.loc["coarse grid", "divergence_bound"] < table.loc["paper's grid", "divergence_bound"]
    )
    assert covered["coarse grid"].penalty[0] == pytest.approx(2 * np.log(2) * (4 + 4))
    levels = (covered["coarse grid"].P[covered["coarse grid"].P != 0] + 1) * 7.5
    assert levels == pytest.approx(levels.round())

    without = {
        "horseshoe": fit(model(prior="horseshoe")),
        "offset": fit(data=data(frame.assign(known=0.1), offset="known")),
        "groups": fit(
            data=ip.Data(
                frame, row_features=[truth.A, ip.features.Pattern()], col_features=truth.B.T
            )
        ),
    }
    table = ip.compare_to_bound(without, truth).table
    assert table[["divergence_bound", "sharp_bound"]].isna().all(axis=None)
    assert all(name in reason for name, reason in table["divergence_reason"].items())
    timed = fit(data=data(frame.assign(hour=frame.index % 7), cell_features=["hour"]))
    table = ip.compare_to_bound({"groups": without["groups"], "features": timed}).table
    assert table[["kappa", "bound"]].isna().all(axis=None)
    assert all(name in reason for name, reason in table["kappa_reason"].items())


def test_a_noise_model_without_a_bound_is_named(simulate):
    sim = simulate(likelihood=lk.StudentT(nu=4, scale=0.5))
    line = ip.compare_to_bound(model().fit_map(sim.data), sim.truth).table.iloc[0]
    assert np.isnan(line.divergence) and "student_t" in line.divergence_reason and line.kappa > 1


@pytest.mark.slow
@pytest.mark.parametrize("noise", NOISES[:4], ids=repr)
def test_the_bound_bites_on_the_standard_problem(noise):
    sim, imc = ip.simulate(likelihood=noise), model(5, noise, priors.SpikeSlab(0.1, 0.3))
    post = imc.fit(sim.data, **SHORT | {"draws": 200, "tune": 200})
    line = ip.compare_to_bound(post, sim.truth).table.iloc[0]
    assert line.divergence < line.divergence_bound < min(40 * line.divergence, line.zero_divergence)
    assert noise != NOISE or line.error < line.sharp_bound < 60 * line.error
