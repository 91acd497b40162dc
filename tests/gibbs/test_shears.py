"""The moves between sparse bases: exact on their own, and able to leave a dense basis."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import imc_prob as ip
from imc_prob._data.data import with_gaps
from imc_prob._gibbs import shears
from imc_prob._gibbs.chain import Chain
from imc_prob._imc import spec_of
from imc_prob._model.problem import Problem


@pytest.fixture(autouse=True)
def however_weak_the_data(monkeypatch):
    monkeypatch.setattr(shears, "_LEAST_SHARPNESS", 0.0)


def z_scores(effects, replicates, blind=False, gaps=0):
    """Geweke's test of shears alone, on data that are precise enough for them to be tried."""
    rng = np.random.default_rng(0)
    rank, units = (3, [0.2, 1, 5]) if effects == "bias" else (2, 1)
    features = {
        "row_features": units * rng.normal(size=(8, 3)),
        "col_features": rng.normal(size=(7, 3)),
    }
    features["row_features"][:gaps, 0] = np.nan
    data = ip.Data.from_matrix((1 + 9 * (effects == "bias")) * rng.normal(size=(8, 7)), **features)
    prior = ip.priors.SpikeSlab(0.6, 1.0), ip.priors.SpikeSlab(slab_sd=0.7)
    prior = ("spike_slab", prior[0]) if effects == "bias" else prior
    model = ip.IMC(rank, likelihood=ip.likelihoods.Gaussian(1.5), prior=prior, effects=effects)
    problem = Problem.build(spec_of(model), with_gaps(data))
    small = {"own_scale": 0.1 * problem.rows.own_scale}
    problem = replace(
        problem, rows=replace(problem.rows, **small), cols=replace(problem.cols, **small)
    )
    chain, changes = Chain(problem, rng), []
    fit = chain.log_likelihood
    if blind:
        chain.log_likelihood = lambda: 0.0

    def statistics():
        p, q = (chain.state()[name][:3, :rank] for name in ("row_coef", "col_coef"))
        sizes = [np.tanh(np.abs(each)).sum() for each in (p, q)]
        return np.array([np.sum(p != 0), np.sum(q != 0), *sizes, fit()])

    while len(changes) < replicates:
        state = problem.draw_prior(rng)
        if state["col_coef"][:3, :rank].any():
            chain.load(state)
            chain._outcome = replace(problem.outcome, y=rng.normal(chain.x, 1.5))
            before = statistics()
            chain.shear()
            changes.append(statistics() - before)
    changes = pd.DataFrame(changes)
    assert (changes != 0).mean().min() > 0.1
    return (changes.mean() / changes.sem()).abs()


@pytest.mark.parametrize(
    "effects", ["full", *(pytest.param(each, marks=pytest.mark.slow) for each in ("none", "bias"))]
)
@pytest.mark.parametrize("replicates", [400, pytest.param(6000, marks=pytest.mark.slow)])
def test_shears_keep_the_joint_distribution(effects, replicates):
    assert z_scores(effects, replicates).max() < 4.5


@pytest.mark.slow
def test_they_leave_the_effects_for_gaps_alone():
    assert z_scores("none", 1000, gaps=2).max() < 4.5


@pytest.mark.slow
def test_they_fail_without_the_likelihood():
    assert z_scores("none", 400, blind=True).max() > 4.5


@pytest.mark.parametrize("shearing", [True, False])
def test_they_alone_lead_from_a_dense_basis_to_the_sparse_one(shearing):
    sizes = {"shape": (60, 60), "n_features": (8, 8), "n_observed": 3000}
    sim = ip.simulate(**sizes, rank=3, density=0.4, likelihood=ip.likelihoods.Gaussian(0.1))
    rng, model = np.random.default_rng(0), ip.IMC(3, effects="none")
    chain, turn = Chain(Problem.build(spec_of(model), sim.data), rng), rng.normal(size=(3, 3))
    dense = {"row_coef": sim.truth.P @ turn, "col_coef": np.linalg.solve(turn, sim.truth.Q).T}
    chain.load(chain.state() | dense | {"sigma": 0.1})
    chain._shears, counts = shearing and chain._shears, []
    for iteration in range(300):
        chain.warm_up(iteration)
        counts.append(sum(np.count_nonzero(chain.state()[name]) for name in dense))
    assert (np.median(counts[-50:]) <= sum(sim.truth.nonzeros) + 2) == shearing
