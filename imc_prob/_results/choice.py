"""The trial fits that choose what a model leaves open: the shape of the noise, and the rank."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from imc_prob._data import Data, records_of
from imc_prob._gibbs.chain import Chain
from imc_prob._model.problem import Problem, identity
from imc_prob._model.spec import LARGEST_RANK, Spec, as_prior_pair
from imc_prob._results.fit import Fit
from imc_prob._results.read.coefficients import total_information
from imc_prob._runs.budget import require_sampler_memory
from imc_prob._runs.run import Plan, Round, Run
from imc_prob._runs.sampling import Resources, sample
from imc_prob._support.seeds import marked
from imc_prob._support.threads import single_threaded_blas
from imc_prob.likelihoods._base import Likelihood, Trial, as_likelihood

_RANK, _IDS_PER_COMPONENT = 15, 3  # more components than this would pass for noise
_SWEEPS, _SCORED = 30, 20  # after the chain's start, and the last of those
_HELD_OUT = 0.2  # since a flexible mean flatters some likelihoods more than others

_SMALLEST = 7
_TUNE, _ROUND = 100, Round(50, 2)  # of the one chain at each rank that is tried
_AGREEMENT = 0.3  # of a component's square, that its mean holds if the data determine it at all
_DETECTABLE = 2.0  # times the square at which a component starts to stand out from noise
_LEAST_SHARE = 0.01  # of the interaction's variance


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


def with_enough_rank(
    problem: Problem, seed: int, resources: Resources, memory_gb: float = 1.0, least: int = 0
) -> Problem:
    """Double the rank on one short chain until some components are to spare. A given one stays."""
    if not problem.spec.grows:
        return problem
    # No interaction has more components than this.
    most = min(side.size if side.has_own_factors else side.n_lines for side in problem.sides)
    rank = least = max(least, _SMALLEST)
    while rank < most:
        used = _components_used(problem.with_rank(rank), seed, resources, memory_gb)
        if (needed := used + max(2, used // 5)) <= rank:
            return problem.with_rank(max(needed, least))
        if rank == LARGEST_RANK:
            raise ValueError(
                f"These data use nearly all of {LARGEST_RANK} components, which is the largest "
                "rank, so intervals would be too narrow. To fit them anyway, give rank=."
            )
        least, rank = max(least, needed), min(2 * rank + 1, most, LARGEST_RANK)
    return problem.with_rank(rank)


def _components_used(problem: Problem, seed: int, resources: Resources, memory_gb: float) -> int:
    plan = Plan(marked(seed, identity(problem), "rank"), 1, _TUNE, *_ROUND, memory_gb)
    resources.require_memory(problem, plan, _ROUND.draws)
    run, title = Run.new(problem, plan, plan.seed), f"Trying rank {problem.spec.rank}"
    run.begin(_ROUND)
    if not sample(run, lambda _: None, resources, title):
        raise KeyboardInterrupt
    interaction = Fit.of_run(run, resources.cores).interaction
    # A component whose direction is uncertain still widens the intervals, if it is surely there.
    squares, edge = interaction.squares(), np.sqrt(problem.rows.size * problem.cols.size)
    is_there = squares * total_information(interaction.predictor) > _DETECTABLE * edge
    matters = is_there & (squares > _LEAST_SHARE * squares.sum())
    return int(max(np.sum(interaction.agreement() > _AGREEMENT), matters.sum()))
