"""Geweke's test: if (state, y) comes from the joint prior, so does (state after some sweeps, y).

Replicates are independent, so each statistic's change has mean zero and a known standard error.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import imc_prob as ip
from imc_prob import likelihoods as lk
from imc_prob._gibbs.chain import Chain
from imc_prob._gibbs.corrected import Surrogate
from imc_prob._imc import spec_of
from imc_prob._model.problem import Problem

SOFT = ip.priors.SpikeSlab(spike_ratio=0.3)
FIXED = ip.priors.Laplace(scale=0.4)
BOTH = ["censored", "precision"]
CASES = {
    "gaussian": ("gaussian", "spike_slab", "full", "correlated"),
    "gaussian, one at a time": ("gaussian", "spike_slab", "none", "orthogonal"),
    "gaussian, soft spike": (lk.Gaussian(scale_by="both"), SOFT, "full", "correlated"),
    "gaussian, no features": ("gaussian", ("normal", "laplace"), "bias", "missing"),
    "gaussian, identity": ("gaussian", ("laplace", "spike_slab"), "none", "missing"),
    "gaussian, wide": ("gaussian", "spike_slab", "full", "wide"),
    "gaussian, rank 5": ("gaussian", ("spike_slab", SOFT), "full", "correlated", (), 5),
    "gaussian, horseshoe": ("gaussian", "horseshoe", "full", "correlated"),
    "poisson, horseshoe": ("poisson", ("horseshoe", FIXED), "none", "orthogonal"),
    "laplace": (lk.Laplace(scale_by="row"), "laplace", "full", "correlated"),
    "student_t": (lk.StudentT(scale_by="col"), "normal", "full", "orthogonal"),
    "logit": ("bernoulli", (FIXED, "spike_slab"), "full", "correlated"),
    "probit": (lk.Bernoulli("probit"), "laplace", "bias", "orthogonal"),
    "ordinal": ("ordinal", "spike_slab", "full", "correlated"),
    "ordinal, no intercept": ("ordinal", SOFT, "none", "orthogonal"),
    "poisson": ("poisson", "spike_slab", "full", "correlated"),
    "poisson, identity": (lk.Poisson("identity", x_min=0.3), "laplace", "bias", "orthogonal"),
    "poisson, none": ("poisson", SOFT, "none", "correlated"),
    "negative_binomial": ("negative_binomial", "normal", "full", "correlated"),
    "dispersions": (lk.NegativeBinomial(scale_by="both"), "normal", "bias", "orthogonal"),
    "skew_t": (lk.SkewT(scale_by="row"), "normal", "bias", "orthogonal"),
}
MIXED = {0: "lognormal", 1: "bernoulli", 2: "lognormal", 3: lk.Ordinal(levels=range(4))}
WITH_COUNTS = {0: "poisson", 1: lk.Bernoulli("probit"), 2: "negative_binomial", 3: "student_t"}
CASES |= {
    "hurdle": (lk.Hurdle(lk.LogNormal(scale_by="col")), "normal", "full", "correlated"),
    "each": (MIXED, "spike_slab", "full", "correlated"),
    "each, with counts": (WITH_COUNTS, "normal", "full", "orthogonal"),
}
KINDS = {
    "gaussian, censored": ("gaussian", "spike_slab", "full", "correlated", ["censored"]),
    "gaussian, both": (lk.Gaussian(scale_by="col"), "normal", "bias", "orthogonal", BOTH),
    "laplace, both": (lk.Laplace(scale_by="row"), "normal", "none", "orthogonal", BOTH),
    "student_t, both": ("student_t", "laplace", "full", "correlated", BOTH),
    "binomial": ("binomial", "spike_slab", "full", "correlated", ["trials"]),
}


OLD_CASES = ["gaussian, soft spike", "logit", "poisson"]


def small_problem(likelihood, prior, effects, kind, roles=(), rank=2):
    rng = np.random.default_rng(0)

    def features(n):
        if kind == "wide":
            return sparse.random_array((n, 600), density=0.005, rng=rng, format="csr")
        values = rng.normal(size=(n, 3))
        if kind == "orthogonal":
            return np.linalg.qr(values - values.mean(axis=0))[0] * [1, 2, 3]
        return values @ [[1, 0.9, 0.5], [0, 0.3, 0.2], [0, 0, 1]]

    size = 24
    table = pd.DataFrame({"row": np.arange(size) % 9, "col": rng.permutation(size) % 4})
    binary = getattr(likelihood, "name", likelihood) == "bernoulli"
    table["value"], table["offset"] = (
        np.arange(size) % (2 if binary else 4),
        rng.normal(0, 0.2, size),
    )
    if isinstance(likelihood, dict):
        table["value"] = table["value"].where(table["col"] != 1, table["value"] % 2)
        table["value"] += (table["col"].map(likelihood) == "lognormal") * (1 + table["col"])
    table["censored"], table["trials"] = "none", 3 + np.arange(size) % 5 * 4
    table["precision"] = 3.0 ** (np.arange(size) % 5 - 1)
    data = ip.Data(
        table,
        row_features=None if kind == "missing" else features(9),
        col_features=features(4),
        offset="offset",
        **{role: role for role in roles},
    )
    model = ip.IMC(rank, likelihood=likelihood, prior=prior, effects=effects)
    return Problem.build(spec_of(model), data)


def with_constants(side, constants):
    return replace(side, features=replace(side.features, constants=constants))


def with_old_priors(problem):
    """Give each component its own inclusion, and pool no scales, as in formats 1 and 2."""
    rows, cols = (
        with_constants(replace(side, pooling=None), {"alpha": 0.6, "beta": 1.5})
        for side in problem.sides
    )
    return replace(problem, rows=rows, cols=cols)


def ties(problem, state, named):
    """Give functions that would change if a variable kept its law but lost its hold on another."""
    found = {
        f"{each.name} in its scales": named[each.name] / each.law.given(named)["sigma"]
        for each in problem.variables
        if each.law and not each.law.is_fixed
    }
    for side in problem.sides:
        name, hyper = side.matrix_name, side.hyper(state)
        if "density" in hyper:
            slab = side.prior.in_slab(side.coefficients(state) / side.entry_sd(state), hyper)
            found[f"{name}_inclusion less density"] = hyper["inclusion"] - hyper["density"]
            found[f"{name} in slab less inclusion"] = slab - hyper["inclusion"]
            found[f"{name} in slab less density"] = slab - hyper["density"]
    return found


def statistics(chain):
    """Give bounded functions of the state and y, since the priors have heavy tails."""
    state = chain.state()
    values = chain.problem.named(state)
    values |= ties(chain.problem, state, values)
    values |= {"x": chain.x, "fit": np.array(chain.log_likelihood() / chain.x.size)}
    values["error"] = chain.x - chain._outcome.y
    found = {}
    for name, value in values.items():
        squashed = value / (1 + np.abs(value))
        found[name], found[f"|{name}|"] = squashed.mean(), np.abs(squashed).mean()
        if name in "PQ":
            found[f"{name} is 0"] = (value == 0).mean()
            found[f"first of {name}"] = abs(squashed.flat[0])
    return found


def as_recorded(outcome, y):
    """Censor the values, if the data have a column for it, at limits that differ by line."""
    if "censored" not in outcome.at.columns:
        return replace(outcome, y=y)
    low = np.linspace(-0.5, 1.5, y.size)
    recorded = np.clip(y, low, low + 2)
    columns = {**outcome.at.columns, "censored": np.sign(y - recorded).astype(np.int8)}
    return replace(outcome, y=recorded, at=replace(outcome.at, columns=columns))


def learned_surrogate(rng, problem, outcome):
    """Learn from another chain, which knows y alone. Unlearned, most proposals are refused."""
    guide, surrogate = Chain(problem, rng), Surrogate(replace(problem, outcome=outcome))
    guide._outcome = outcome
    guide.load(problem.draw_prior(rng))
    for _ in range(10):
        guide.sweep()
    surrogate.reset(guide.x, guide._params)
    for k in range(10):
        guide.sweep()
        surrogate.learn(guide.x, guide._params, 1 / (2 + k))
    return surrogate


def z_scores(problem, replicates, sweeps, sampled=None, corrects=False):
    rng = np.random.default_rng(1)
    likelihood, outcome = problem.likelihood, problem.outcome
    with pytest.MonkeyPatch.context() as patch:
        if corrects:
            patch.setattr("imc_prob._gibbs.chain.is_corrected", lambda _: True)
        chain = Chain(sampled or problem, rng)
    if chain._corrected:
        chain._corrected.log_chunks[:], chain._corrected.log_steps[:] = np.log(2), np.log(0.6)
        for half in chain._halves:
            half.keep[:] = np.linspace(0, 0.9, half.keep.size)
    before, after = [], []
    while len(after) < replicates:
        state = problem.draw_prior(rng)
        chain.load(state)
        params = outcome.at_cells(state, outcome.at)
        y = likelihood.sample(rng, chain.x, params).astype(float)
        if np.abs(y).max() > 1e6:  # choosing by y alone leaves the test valid
            continue
        chain._outcome = as_recorded(outcome, y)
        if chain._corrected:
            chain._corrected.surrogate = Surrogate(replace(problem, outcome=chain._outcome))
        if corrects:
            chain._corrected.surrogate = learned_surrogate(rng, problem, chain._outcome)
        before.append(statistics(chain))
        for _ in range(sweeps):
            chain.sweep()
        after.append(statistics(chain))
    change = pd.DataFrame(after) - pd.DataFrame(before)
    stuck = change.columns[(change != 0).mean() < 0.3]
    assert all("is 0" in name or "first of" in name for name in stuck), stuck
    return (change.mean() / change.sem()).dropna()


QUICK = ["gaussian", "gaussian, one at a time", "gaussian, soft spike", "gaussian, horseshoe"]
QUICK += ["gaussian, rank 5", "hurdle", "each"]
QUICK += ["gaussian, no features", "laplace", "student_t", "logit", "ordinal", "poisson"]


@pytest.mark.parametrize(
    ("case", "replicates", "sweeps"),
    [(case, 1200, 4) for case in QUICK]
    + [pytest.param(case, 12_000, 8, marks=pytest.mark.slow) for case in CASES],
)
def test_sweeps_keep_the_joint_distribution(case, replicates, sweeps):
    z = z_scores(small_problem(*CASES[case]), replicates, sweeps)
    assert z.abs().max() < 4.5, z[z.abs() > 3]


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=[pytest.mark.slow] * (case != "gaussian, both")) for case in KINDS],
)
def test_censoring_precisions_and_trials_keep_it_too(case):
    z = z_scores(small_problem(*KINDS[case]), 1200, 4)
    assert z.abs().max() < 4.5, z[z.abs() > 3]


@pytest.mark.parametrize(
    ("case", "replicates"),
    [("gaussian, censored", 600)]
    + [
        pytest.param(case, 4000, marks=pytest.mark.slow)
        for case in ("logit", "probit", "gaussian, both", "laplace, both")
    ],
)
def test_corrected_sweeps_keep_it_in_place_of_augmentation(case, replicates):
    z = z_scores(small_problem(*(CASES | KINDS)[case]), replicates, 10, corrects=True)
    assert z.abs().max() < 4.5, z[z.abs() > 3]


@pytest.mark.parametrize(
    "case", ["gaussian", *(pytest.param(case, marks=pytest.mark.slow) for case in OLD_CASES)]
)
def test_the_priors_of_formats_1_and_2_keep_it_too(case):
    z = z_scores(with_old_priors(small_problem(*CASES[case])), 1200, 4)
    assert "Q_inclusion" in z and not {"Q_density", "P_constant_sd"} & set(z.index)
    assert z.abs().max() < 4.5, z[z.abs() > 3]


def test_rough_flights_keep_it_only_by_their_acceptance_step(rough_flights, request):
    problem = small_problem(*CASES["poisson, none"])
    assert z_scores(problem, 1200, 12).abs().max() < 4.5
    request.getfixturevalue("careless_flights")
    assert z_scores(problem, 1200, 12).abs().max() > 4.5


def test_joint_moves_of_the_cuts_that_always_stand_are_caught(careless_cuts):
    assert z_scores(small_problem(*CASES["ordinal"]), 600, 4).abs().max() > 4.5


@pytest.mark.parametrize("wrong", ["own_scale", "constant_sd", "alpha", "concentration"])
def test_a_slightly_wrong_prior_is_caught(wrong):
    problem = small_problem(*CASES["gaussian"])

    def changed(side):
        if wrong not in (constants := side.features.constants):
            return replace(side, **{wrong: getattr(side, wrong) * [2, 2, 1]})
        return with_constants(side, constants | {wrong: 2 * constants[wrong]})

    sampled = replace(problem, rows=changed(problem.rows), cols=changed(problem.cols))
    assert z_scores(problem, 600, 4, sampled).abs().max() > 4.5
