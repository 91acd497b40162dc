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
from imc_prob._theory.evidence import log_evidence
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
    return Problem.build(spec_of(imc), sim.data), ObservedTruth(records_of(sim.data), sim.truth)


def cost(sim, imc):
    return -log_evidence(*prepared(sim, imc), np.random.default_rng(0))


@pytest.mark.parametrize("noise", NOISES, ids=repr)
@pytest.mark.parametrize("prior", LAWS, ids=repr)
@pytest.mark.parametrize("signal", [0.05, 0.8])
def test_the_evidence_is_just_below_its_value_by_quadrature(noise, prior, signal):
    sim = ip.simulate(
        shape=(9, 8), n_features=(1, 1), rank=1, n_observed=50, likelihood=noise, signal_sd=signal
    )
    x, true = sim.truth.latent(sim.data), (sim.truth.P @ sim.truth.Q).item()
    products, y = np.linspace(-6, 6, 2401), sim.data.to_frame()["value"].to_numpy()
    density_at = partial(noise.log_density, y, params=noise.fixed_parameters())
    gain = np.sum(density_at(products[:, None] * x / true) - density_at(x), axis=1)
    (zero, density), (z, step) = LAWS[prior], np.linspace(-5, 5, 401, retstep=True)
    mass = density(z) * step + zero * (np.abs(z) < step / 2)
    exact = mass @ np.exp(np.interp(np.outer(z, z), products, gain)) @ mass
    given, rng = prepared(sim, model(1, noise, prior)), np.random.default_rng(0)
    shares = np.exp([log_evidence(*given, rng) for _ in range(12)]) / exact
    # Independent normals miss the mirror image, and the ridge along which P Q is constant. Its
    # length over its width grows as the root of the information on that product.
    information = noise.fisher_information(x, noise.fixed_parameters()) @ x**2
    error = 4 * stats.sem(shares)
    assert 0.5 / np.sqrt(1 + information) - error < shares.mean() < 1 + error


@pytest.mark.parametrize("noise", NOISES[:4], ids=repr)
def test_the_grid_s_cost_against_enumeration(noise):
    sizes = dict(shape=(20, 20), n_features=(2, 2), rank=1, density=(1, 0.5), n_observed=400)
    sim = ip.simulate(**sizes, likelihood=noise, signal_sd=1.5)
    best = grid_cost.on_best_grid(Reference(*prepared(sim, model(1, noise))))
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

    def point(imc=None, **options):
        limits = {"x_max": truth.x_max, "q_max": truth.q_max, "penalty": "direct", "restarts": 1}
        return (imc or model()).fit_map(sim.data, **limits | options)

    covered = {
        "fixed": fit(),
        "learned inclusion": fit(model(prior=(priors.SpikeSlab(slab_sd=1), priors.Laplace(1)))),
        "low rank": fit(model(1)),
        "half the data": fit(data=data(frame[::2])),
        "new values": fit(data=ip.simulate(truth=truth, n_observed=300, random_seed=1).data),
        "no features": fit(data=ip.Data(frame)),
        "sized from the values": fit(model(prior="spike_slab")),
        "learned noise": fit(model(likelihood="gaussian")),
        "another scale": fit(model(likelihood=lk.Gaussian(1.0))),
        "another family": fit(model(likelihood="laplace")),
        "biases": fit(model(effects="bias")),
        "own effects alone": fit(model(prior="spike_slab", effects="full"), ip.Data(frame)),
        "one side's features": fit(model(effects="bias"), ip.Data(frame, row_features=truth.A)),
        "default": fit(ip.IMC()),
        "coarse grid": point(grid_bits=4),
        "paper's grid": point(round_to_grid=True),
    }
    yardsticks = {
        "rank was chosen": point(model(None), grid_bits=4),
        "come from": point(model(likelihood=lk.Gaussian(1.0)), grid_bits=4),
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
    # Squared error follows from the divergence only under the true, known scale.
    assert table.loc[["learned noise", "another scale"], "sharp_bound"].isna().all()
    sized = table.loc["sized from the values"]
    assert sized.sharp_bound == pytest.approx(4 * 0.5**2 * sized.kappa * sized.divergence_bound)
    assert covered["coarse grid"].penalty[0] == pytest.approx(2 * np.log(2) * (4 + 4))
    levels = (covered["coarse grid"].P[covered["coarse grid"].P != 0] + 1) * 7.5
    assert levels == pytest.approx(levels.round())

    without = {
        "student_t": fit(model(likelihood="student_t")),
        "row_log_scale": fit(model(likelihood=lk.Gaussian(scale_by="row"))),
        "too unlike": fit(model(likelihood="poisson"), data(frame.assign(value=frame.index % 3))),
        "l1": model(prior="laplace").fit_map(sim.data, restarts=1),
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
