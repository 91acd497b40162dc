"""The divergence bound for default priors, effects and learned noise: each term, then the whole."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import imc_prob as ip
from imc_prob import likelihoods as lk
from imc_prob._data import records_of
from imc_prob._imc import spec_of
from imc_prob._model.parameters import starting_state
from imc_prob._model.problem import Problem
from imc_prob._theory import costs
from imc_prob._theory.evidence import _Proposal, log_evidence
from imc_prob._theory.reference import ObservedTruth
from imc_prob.likelihoods._base import Trial
from imc_prob.likelihoods._protocols import Bounded

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NOISES = [lk.Gaussian(0.5), lk.Laplace(0.5), lk.Poisson(), lk.Bernoulli()]
SHORT = dict(draws=50, tune=150, chains=1, thin=1, cores=1, progressbar=False)
SHORT |= dict(compute_convergence_checks=False)


def prepared(sim, model, data=None):
    problem = Problem.build(spec_of(model), data or sim.data)
    return problem, ObservedTruth(problem.records, sim.truth)


def prior_draws(problem, rng, count):
    """Draw each side's theta (ids, width, draws) and the state, for normal P and Q."""
    state, earlier = starting_state(problem.parameters, count), {}
    for each in (each for each in problem.variables if each.law):
        shape = each.read(state).shape
        given = {
            n: a.reshape(count, *[1] * (len(shape) - a.ndim), *a.shape[1:])
            for n, a in earlier.items()
        }
        earlier[each.name] = each.law.draw(rng, given, shape)
        each.write(state, earlier[each.name])
    thetas = []
    for side in problem.sides:
        side.coefficients(state)[:] = rng.normal(0, side.entry_sd(state))
        theta = side.matrix @ state[side.key("coef")]
        theta[..., side.first_own :] += state[side.key("own")]
        thetas.append(theta.transpose(1, 2, 0))
    return thetas, state


def assert_same_mean(ours, plain):
    error = np.hypot(stats.sem(plain), stats.sem(ours))
    assert abs(np.mean(ours) - np.mean(plain)) < 4 * error < 0.5 * np.mean(plain)


TINY = dict(shape=(3, 2), n_features=(2, 1), rank=1, n_observed=6, signal_sd=0.2)


def test_the_proposal_s_weights_against_draws_from_the_prior():
    sim, rng = ip.simulate(**TINY), np.random.default_rng(0)
    problem, _ = prepared(sim, ip.IMC(2, likelihood="gaussian", prior="normal"))
    side, used = problem.cols, np.ones((1, 2), bool)
    information = np.broadcast_to(1 / side.own_scale**2, (2, 3)) / 4
    goal = side.own_scale * [[1], [-1]]

    def nearness(theta):
        return np.exp(-np.einsum("ik,ikd->d", information, (theta - goal[..., None]) ** 2) / 2)

    ours = []
    for _ in range(40):
        proposal = _Proposal(problem, rng)
        theta = proposal.side(side, goal, information, np.zeros((1, 2)), used)
        ours.append(np.mean(np.exp(proposal.log_weight) * nearness(theta.transpose(0, 2, 1))))
    assert_same_mean(ours, nearness(prior_draws(problem, rng, 50_000)[0][1]))


@pytest.mark.slow
def test_the_evidence_against_draws_from_the_prior(monkeypatch):
    # Without an interaction the posterior has no mirror images, which the proposal would miss.
    sim, rng = ip.simulate(**TINY), np.random.default_rng(0)
    model = ip.IMC(1, likelihood="gaussian", prior=ip.priors.Normal(1e-4), effects="bias")
    problem, observed = prepared(sim, model)
    # Given the scales, y is multivariate normal.
    named, outcome = problem.named(prior_draws(problem, rng, 20_000)[1]), problem.outcome
    parts = {"sigma": np.eye(6)}
    for side, ids in zip(problem.sides, outcome.ids, strict=True):
        design = (side.matrix[:, :-1] / side.features.size)[ids]
        parts[f"{side.name}_weights_sd"] = design @ design.T
        parts[f"{side.name}_bias_sd"] = ids[:, None] == ids
    covariance = sum(named[name][:, None, None] ** 2 * part for name, part in parts.items())
    covariance += problem.rows.constant_sd[1] ** 2
    gap = outcome.y - outcome.centre
    fits = (
        -(np.linalg.slogdet(2 * np.pi * covariance)[1] + np.linalg.inv(covariance) @ gap @ gap) / 2
    )
    # Any proposal will do, and only one wider than the posterior has a standard error to trust.
    vars(observed)["information"] = observed.information / 10
    monkeypatch.setattr("imc_prob._theory.evidence._DRAWS", 500)
    ours = np.exp([log_evidence(problem, observed, rng) for _ in range(20)])
    assert_same_mean(ours, np.exp(fits - observed.log_density.sum()))


@pytest.mark.parametrize("effects", ["none", "bias", "full"])
@pytest.mark.parametrize("prior", ["spike_slab", "laplace", (ip.priors.Normal(2.0), "normal")])
def test_the_values_size_the_priors_only_as_the_proof_supposes(sim, effects, prior):
    frame, model = (
        sim.data.to_frame(),
        ip.IMC(3, likelihood="gaussian", prior=prior, effects=effects),
    )
    features = {"row_features": sim.truth.A, "col_features": sim.truth.B.T}
    other = ip.Data(frame.assign(value=np.exp(frame["value"].to_numpy()[::-1])), **features)
    first, second = prepared(sim, model)[0], prepared(sim, model, other)[0]
    ratio = second.outcome.spread / first.outcome.spread
    for one, two in zip(first.variables, second.variables, strict=True):
        if one.law is None or not one.law.is_fixed:
            assert repr(one.law) == repr(two.law)
            continue
        a, b = dict(one.law.arguments), dict(two.law.arguments)
        size = "beta" if "beta" in a else "sigma"
        assert np.isclose(b.pop(size) / a.pop(size), [1, ratio]).any()
        assert a == b or (one.name == "intercept" and b == {"mu": second.outcome.centre})
    for one, two in zip(first.sides, second.sides, strict=True):
        assert (one.learns_scale | (one.scale == two.scale)).all()
        assert (one.unit == two.unit).all() and one.entries == two.entries


def test_the_price_of_the_choices_pays_for_the_largest_prior(sim):
    # If each prior is at most exp(c) times a fixed one, the largest exp(-c) prior has a mass of
    # at most 1. The mass of the largest product is at most the product of the factors' masses.
    model = ip.IMC(2, likelihood=lk.Gaussian(0.5), prior=ip.priors.Normal(1.0), effects="bias")
    problem, observed = prepared(sim, model)

    def sized(centre, spread):
        outcome = replace(problem.outcome, centre=centre, spread=spread)
        return replace(problem, outcome=outcome).with_rank(2)

    x = observed.x
    spread = np.sqrt(x.var() + 0.25)
    steps = np.linspace(-0.124, 0.124, 7)
    width = 5 * spread * np.exp(-0.125)
    near = [sized(x.mean() + width * a, spread * np.exp(b)) for a in steps for b in steps]
    (price,) = {costs.of_choices(each, observed) for each in near}
    mass = 1.0
    for place, variable in enumerate(problem.variables):
        if variable.law and variable.law.is_fixed:
            z = np.linspace(-60 * (variable.name == "intercept"), 60, 12_001)
            largest = np.max([each.variables[place].law.log_density(z) for each in near], axis=0)
            mass *= integrate.trapezoid(np.exp(largest), z)
    assert 0 < price - np.log(mass * 3 * 3) < 0.5  # the central intervals each weigh a third
    spreads = spread * np.exp(np.arange(-40, 41) / 4)
    prices = np.array([costs.of_choices(sized(x.mean(), each), observed) for each in spreads])
    assert 0.9 < np.exp(price - prices).sum() / 3 < 1
    chosen = replace(problem, spec=replace(problem.spec, grows=True))
    extra = costs.of_choices(chosen, observed) - costs.of_choices(problem, observed)
    assert extra == pytest.approx(np.log(2 * 3))


LAWS = {"gaussian": stats.norm, "lognormal": stats.norm, "laplace": stats.laplace}


@pytest.mark.parametrize(
    ("noise", "fitted"),
    [
        (lk.Gaussian(0.5), "gaussian"),
        (lk.Laplace(0.5), "laplace"),
        (lk.Laplace(0.5), "gaussian"),
        (lk.LogNormal(0.5), "lognormal"),
    ],
    ids=repr,
)
def test_the_divergence_counts_each_draw_s_own_noise(noise, fitted, simulate):
    sim = simulate(likelihood=noise, n_observed=60)
    model = ip.IMC(2, likelihood=fitted)
    post, frame = model.fit(sim.data, **SHORT | {"draws": 8, "tune": 20}), sim.data.to_frame()
    line = ip.compare_to_bound(post, sim.truth).table.iloc[0]
    x, true = post.sample_cells(frame, kind="latent").to_numpy()[0], sim.truth.latent(frame)
    scale = post.idata.posterior["scale" if fitted == "laplace" else "sigma"].to_numpy()[0, :, None]
    z, step = np.linspace(-15, 15, 1501, retstep=True)
    both = LAWS[noise.name].pdf(z[:, None, None], true, 0.5) * LAWS[fitted].pdf(
        z[:, None, None], x, scale
    )
    assert line.divergence == pytest.approx(
        -2 * np.log(np.sqrt(both).sum(axis=0) * step).mean(), 0.01
    )
    y = noise.encode(frame["value"].to_numpy(), str)
    gain = LAWS[fitted].logpdf(y, x, scale).mean(axis=0) - LAWS[noise.name].logpdf(y, true, 0.5)
    problem, observed = prepared(sim, model)
    cost = costs.of_choices(problem, observed) - log_evidence(
        problem, observed, np.random.default_rng(0)
    )
    assert line.divergence_bound == pytest.approx((2 * cost + max(gain.sum(), 0)) / len(y))
    assert line.divergence_covered


def test_bits_under_another_link_are_compared_by_their_chances(simulate):
    sim = simulate(likelihood=lk.Bernoulli("probit"))
    post, frame = ip.IMC(2, likelihood="bernoulli").fit(sim.data, **SHORT), sim.data.to_frame()
    p = special.expit(post.sample_cells(frame, kind="latent").to_numpy()[0])
    true = special.ndtr(sim.truth.latent(frame))
    expected = -2 * np.log(np.sqrt(p * true) + np.sqrt((1 - p) * (1 - true))).mean()
    line = ip.compare_to_bound(post, sim.truth).table.iloc[0]
    assert line.divergence == pytest.approx(expected) and line.divergence_covered
    estimate = ip.IMC(2, likelihood="bernoulli").fit_map(sim.data, restarts=1)
    p = estimate.predict(frame)["mean"].to_numpy()
    expected = -2 * np.log(np.sqrt(p * true) + np.sqrt((1 - p) * (1 - true))).mean()
    table = ip.compare_to_bound({"point": estimate, "posterior": post}, sim.truth).table
    assert table.loc["point", "divergence"] == pytest.approx(expected)
    assert table[["error", "coverage", "prob_above_bound"]].isna().all(axis=None)
    assert table["reason"].str.contains("not in the units of.*probit").all()


def test_another_link_costs_little_evidence(simulate):
    sim, found = simulate(likelihood=lk.Bernoulli(), shape=(100, 100), n_observed=8000), []
    for link in ("logit", "probit"):
        problem, observed = prepared(sim, ip.IMC(2, likelihood=lk.Bernoulli(link)))
        found.append(log_evidence(problem, observed, np.random.default_rng(0)))
    assert found[1] == pytest.approx(found[0], rel=0.2)


def test_auto_offers_one_family_with_a_bound_for_each_kind_of_value(simulate):
    """The proof charges nothing for the family, which a second one would make wrong."""
    rng, offered = np.random.default_rng(0), set()
    for noise in [*NOISES, lk.LogNormal(0.5), lk.Bernoulli("probit")]:
        records = records_of(simulate(likelihood=noise).data)

        def trial(family, at=records.at):
            offered.add(family)
            return Trial(rng.normal(size=50), rng.normal(size=len(at)), at)

        offered.add(spec_of(ip.IMC()).likelihood.chosen(records, trial))
    plain = [f for f in offered if isinstance(f, Bounded) and not getattr(f, "scale_by", None)]
    assert len(plain) == len({each.support for each in plain}) == 4


def hard_case(kind, noise, seed):
    """Give data and their truth: with own effects, dense, or seen in a lopsided pattern."""
    rng, sizes = np.random.default_rng(seed), dict(shape=(60, 50), n_features=(6, 6), rank=2)
    density = 1 if kind == "dense" else 0.3
    sim = ip.simulate(**sizes, density=density, n_observed=2000, likelihood=noise, random_seed=seed)
    a, p, q, b = (getattr(sim.truth, name) for name in "APQB")
    if kind == "lopsided":
        rows, cols = (np.minimum(rng.geometric(8 / n, 2000), n) - 1 for n in sizes["shape"])
        sim = ip.simulate(truth=sim.truth, cells={"row": rows, "col": cols}, random_seed=seed)
    if kind != "own effects":
        return sim.data, sim.truth
    u, v = (f + 0.3 * f.std() * rng.standard_normal(f.shape) for f in (a @ p, (q @ b).T))
    u = np.column_stack([u, rng.normal(0, 0.3, 60), np.ones(60)])
    v = np.column_stack([v, np.ones(50), rng.normal(0, 0.3, 50)])
    truth = ip.Truth(u, np.eye(4), np.eye(4), v.T, likelihood=noise)
    sim = ip.simulate(truth=truth, n_observed=2000, random_seed=seed)
    return ip.Data(sim.data.to_frame(), row_features=a, col_features=b.T), sim.truth


def default_line(
    data,
    truth,
    seed,
):
    # Under Laplace noise "auto" chooses Student-t, which has no bound.
    post = ip.IMC(likelihood="laplace" if truth.likelihood.name == "laplace" else "auto").fit(
        data, **SHORT, random_seed=seed
    )
    return ip.compare_to_bound(post, truth, random_seed=seed).table.iloc[0]


@pytest.mark.slow
@pytest.mark.parametrize("noise", NOISES, ids=repr)
def test_the_bound_bites_for_the_default_fit_of_the_standard_problem(noise):
    sim = ip.simulate(likelihood=noise)
    line = default_line(sim.data, sim.truth, 0)
    assert line.divergence_covered
    assert line.divergence < line.divergence_bound < min(50 * line.divergence, line.zero_divergence)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["own effects", "dense", "lopsided"])
def test_the_bound_holds_for_other_truths_and_patterns(kind):
    table = pd.DataFrame(default_line(*hard_case(kind, NOISES[0], k), k) for k in range(4))
    mean = table[["divergence", "divergence_bound", "zero_divergence"]].mean()
    assert table["divergence_covered"].all()
    assert mean.divergence < mean.divergence_bound < min(50 * mean.divergence, mean.zero_divergence)
