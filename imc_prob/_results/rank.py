"""The rank of a model that was given none: it grows until some components are to spare."""

import numpy as np

from imc_prob._model.identity import identity
from imc_prob._model.problem import Problem
from imc_prob._model.spec import LARGEST_RANK
from imc_prob._results.fit import Fit
from imc_prob._results.read.selection import total_information
from imc_prob._runs.run import Plan, Round, Run
from imc_prob._runs.sampling import Resources, sample
from imc_prob._support.seeds import marked

_SMALLEST = 7
_TUNE, _ROUND = 100, Round(50, 2)  # of the one chain at each rank that is tried
_AGREEMENT = 0.3  # of a component's square, that its mean holds if the data determine it at all
_DETECTABLE = 2.0  # times the square at which a component starts to stand out from noise
_LEAST_SHARE = 0.01  # of the interaction's variance


def with_enough_rank(
    problem: Problem, seed: int, resources: Resources, memory_gb: float = 1.0, least: int = 0
) -> Problem:
    """Try doubling ranks on one short chain, whose draws are dropped. A given rank stays."""
    if not problem.spec.grows:
        return problem
    # No interaction has more components than this.
    most = min(side.size if side.has_own_factors else side.n_lines for side in problem.sides)
    rank = least = max(least, _SMALLEST)
    while rank < most:
        needed = _with_spare(_components_used(problem.with_rank(rank), seed, resources, memory_gb))
        if needed <= rank:
            return problem.with_rank(max(needed, least))
        if rank == LARGEST_RANK:
            raise ValueError(
                f"These data use nearly all of {LARGEST_RANK} components, which is the largest "
                "rank, so intervals would be too narrow. To fit them anyway, give rank=."
            )
        least, rank = max(least, needed), min(2 * rank + 1, most, LARGEST_RANK)
    return problem.with_rank(rank)


def _with_spare(used: int) -> int:
    return used + max(2, used // 5)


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
