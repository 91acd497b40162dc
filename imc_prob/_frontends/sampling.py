"""The ways to draw from a resolved model."""

from dataclasses import replace

import numpy as np

from imc_prob._model.identity import identity
from imc_prob._model.parameters import empty_draws
from imc_prob._model.prior_draws import draw_state
from imc_prob._model.problem import Problem
from imc_prob._results.fit import Fit
from imc_prob._runs.budget import bytes_per_draw
from imc_prob._runs.run import Plan, Run
from imc_prob._runs.sampling import Resources, budgeted, sample
from imc_prob._storage.checkpoint import checkpointed, stored
from imc_prob._storage.netcdf import FilePath
from imc_prob._support.memory import require_memory
from imc_prob._support.seeds import marked


def _seeded(problem: Problem, plan: Plan, sampler: str) -> tuple[Plan, int]:
    """Give the plan this problem's own seed, and give the predictions' default seed.

    Neither depends on the number of draws, so a run that is extended equals a longer one.
    """
    plan = replace(plan, seed=marked(plan.seed, identity(problem)))
    return plan, marked(plan.seed, sampler, plan.tune, plan.thin)


def by_gibbs(
    problem: Problem,
    plan: Plan,
    chains: int,
    resources: Resources,
    checkpoint: FilePath | None,
    store: FilePath | None,
) -> Fit:
    """Run the compiled sampler, from the checkpoint or the store if there is one."""
    if checkpoint is not None and store is not None:
        raise ValueError("Give store or checkpoint, not both: a store resumes by itself.")
    plan = budgeted(problem, plan, chains, resources, on_disk=store is not None)
    plan, seed = _seeded(problem, plan, "gibbs")
    keeper, path = (checkpointed, checkpoint) if store is None else (stored, store)
    if path is None:
        sample(problem, run := Run.new(problem, plan, chains), resources)
    else:
        with keeper(path, problem, plan, chains, seed) as (problem, run, seed, save):
            sample(problem, run, resources, save)
    return Fit.of_run(problem, run, seed)


def by_nuts(
    problem: Problem, plan: Plan, chains: int, resources: Resources, target_accept: float | None
) -> Fit:
    """Run PyMC's NUTS."""
    needed = 2 * chains * plan.draws * bytes_per_draw(problem)  # PyMC's copy and ours
    require_memory(needed, "This fit", 'Lower draws or chains, or use sampler="gibbs".')
    from imc_prob._pymc.nuts import sample_nuts

    plan, seed = _seeded(problem, plan, "nuts")
    draws, stats = sample_nuts(
        problem,
        draws=plan.draws,
        tune=plan.tune,
        chains=chains,
        cores=resources.threads(chains),
        seed=plan.seed,
        progressbar=resources.progressbar,
        target_accept=target_accept,
    )
    return Fit(problem, draws, "nuts", seed, stats)


def from_prior(problem: Problem, draws: int, seed: int) -> Fit:
    """Draw one chain from the prior."""
    require_memory(draws * bytes_per_draw(problem), "These draws", "Ask for fewer.")
    seed = marked(seed, identity(problem), "prior")
    rng, found = np.random.default_rng(seed), empty_draws(problem.parameters, 1, draws)
    for draw in range(draws):
        for name, value in draw_state(rng, problem).items():
            found[name][0, draw] = value
    return Fit(problem, found, "prior", seed)
