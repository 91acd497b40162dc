"""The trial fits by which ``likelihood="auto"`` judges the shape of the noise."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from imc_prob._data import Data, records_of
from imc_prob._gibbs.chain import Chain
from imc_prob._model.problem import Problem
from imc_prob._model.spec import Spec, as_prior_pair
from imc_prob._runs.budget import require_sampler_memory
from imc_prob._support.threads import single_threaded_blas
from imc_prob.likelihoods._base import Likelihood, Trial, as_likelihood

_RANK, _IDS_PER_COMPONENT = 15, 3  # more components than this would pass for noise
_SWEEPS, _SCORED = 30, 20  # after the chain's start, and the last of those
_HELD_OUT = 0.2  # since a flexible mean flatters some likelihoods more than others


def with_likelihood(spec: Spec, data: Data) -> Spec:
    """Settle "auto", from the data alone: no seed or other argument has a say."""
    return replace(spec, likelihood=spec.likelihood.chosen(records_of(data), partial(_trial, data)))


def after_trials(problem: Problem) -> Problem:
    """Settle "auto" in a problem that was built without trials."""
    if not problem.spec.chooses:
        return problem
    spec = with_likelihood(replace(problem.spec, likelihood=as_likelihood("auto")), problem.data)
    return problem if spec == problem.spec else Problem.build(spec, problem.data)


def _trial(data: Data, likelihood: Likelihood) -> Trial:
    """Fit a flexible mean, so that what a smaller model would miss is not taken for noise."""
    fewest = min(len(side.ids) for side in records_of(data).sides)
    rank = int(np.clip(fewest // _IDS_PER_COMPONENT, 1, _RANK))
    with warnings.catch_warnings(action="ignore"):
        problem = Problem.build(Spec(rank, likelihood, as_prior_pair("normal"), "full"), data)
    require_sampler_memory(problem, 1, 1, 1.0, 1)
    whole, likelihood, rng = problem.outcome, problem.likelihood, np.random.default_rng(0)
    is_held = rng.random(whole.y.size) < _HELD_OUT
    for ids in whole.ids:
        is_held[np.unique(ids, return_index=True)[1]] = False
    fitted, held = (
        replace(whole.part(likelihood, lines, whole.y[lines]), noise=whole.noise)
        for lines in (~is_held, is_held)
    )
    chain, densities = Chain(replace(problem, outcome=fitted), rng), np.full(held.y.size, -np.inf)
    with single_threaded_blas():
        chain.start()
        for sweep in range(_SWEEPS):
            chain.warm_up(sweep)
            if sweep >= _SWEEPS - _SCORED:
                state = chain.state()
                x = problem.latent_at(state, held.at)
                density = likelihood.log_density(held.y, x, whole.at_cells(state, held.at))
                densities = np.logaddexp(densities, density)
    residuals = (fitted.y - chain.x) * np.sqrt(fitted.at.columns.get("precision", 1))
    return Trial(densities, residuals, fitted.at)
