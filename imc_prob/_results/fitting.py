"""The ways to a `Fit` of a resolved model: the Gibbs sampler, NUTS, PyMC's draws and the prior."""

from dataclasses import replace
from typing import Any

import numpy as np

from imc_prob._model.draws import Draws
from imc_prob._model.parameters import starting_state
from imc_prob._model.problem import Problem, identity
from imc_prob._results.choice import after_trials, with_enough_rank
from imc_prob._results.embedding import Embedding, UnknownLikelihood, offset_draws
from imc_prob._results.fit import Fit
from imc_prob._results.rounds import finish
from imc_prob._results.saving import arviz_groups
from imc_prob._runs.budget import bytes_per_draw
from imc_prob._runs.run import Plan, Run
from imc_prob._runs.sampling import Resources
from imc_prob._storage.files import checkpointed
from imc_prob._storage.netcdf import FilePath
from imc_prob._storage.store import stored
from imc_prob._support.memory import require_memory
from imc_prob._support.seeds import marked

_NUTS_DRAWS = 1000


def _seeded(problem: Problem, plan: Plan, sampler: str) -> tuple[Plan, int]:
    """Give the plan this problem's own seed, and give the predictions' default seed.

    Neither depends on the number of draws, so a run that is extended equals a longer one.
    """
    plan = replace(plan, seed=marked(plan.seed, identity(problem)))
    return plan, marked(plan.seed, sampler, plan.tune, plan.thin)


def by_gibbs(
    problem: Problem,
    plan: Plan,
    resources: Resources,
    checkpoint: FilePath | None,
    store: FilePath | None,
) -> Fit:
    """Run the compiled sampler, from the checkpoint or the store if there is one."""
    if checkpoint is not None and store is not None:
        raise ValueError("Give store or checkpoint, not both: a store resumes by itself.")
    resources.require_memory(problem, plan, plan.first_draws)  # before any file is made

    def start() -> Run:
        grown = with_enough_rank(after_trials(problem), plan.seed, resources, plan.memory_gb)
        return Run.new(grown, *_seeded(grown, plan, "gibbs"))

    if checkpoint is None and store is None:
        return finish(start(), resources)
    asked = Run.new(problem, *_seeded(problem, plan, "gibbs"))
    if store is not None:
        kept: Any = stored(store, asked, start)
    elif checkpoint is not None:
        kept = checkpointed(
            checkpoint, asked, start, lambda run: arviz_groups(Fit.of_run(run, resources.cores))
        )
    with kept as run:
        return finish(run, resources)


def by_nuts(problem: Problem, plan: Plan, resources: Resources, target_accept: float | None) -> Fit:
    from imc_prob._pymc.build import require_gradients
    from imc_prob._pymc.nuts import sample_nuts

    require_gradients(problem, 'sampler="nuts"')
    must_converge, plan = not plan.draws, replace(plan, draws=plan.draws or _NUTS_DRAWS)
    problem = with_enough_rank(after_trials(problem), plan.seed, resources, plan.memory_gb)
    needed = 2 * plan.chains * plan.first_draws * bytes_per_draw(problem)  # PyMC's copy and ours
    require_memory(needed, "This fit", 'Lower draws or chains, or use sampler="gibbs".')
    plan, seed = _seeded(problem, plan, "nuts")
    draws, stats = sample_nuts(problem, plan, resources, target_accept)
    fit = Fit(problem, Draws.of_chains(draws), "nuts", seed, stats, cores=resources.cores)
    return replace(fit, must_converge=must_converge)


def from_prior(problem: Problem, draws: int, seed: int) -> Fit:
    require_memory(2 * draws * bytes_per_draw(problem), "These draws", "Ask for fewer.")
    seed = marked(seed, identity(problem), "prior")
    rng, found = np.random.default_rng(seed), starting_state(problem.parameters, draws)
    for draw in range(draws):
        for name, value in problem.draw_prior(rng).items():
            found[name][draw] = value
    return Fit(problem, Draws((1, draws), found), "prior", seed)


def from_pymc(problem: Problem, idata: Any, offset: Any, name: str | None, seed: int) -> Fit:
    from imc_prob._pymc.build import Use, check_offset, find_model, read_draws

    problem, prefix, use = find_model(problem, idata, name)
    if offset is not None and use != Use.WITH_OFFSET:
        raise ValueError("offset= is for draws of to_pymc(data, offset=...), and these are not.")
    if use == Use.LATENT:
        outcome = replace(problem.outcome, likelihood=UnknownLikelihood(), noise=())
        spec = replace(problem.spec, likelihood=outcome.likelihood)
        problem = replace(problem, spec=spec, outcome=outcome)
    arrays, stats = read_draws(problem, idata, prefix)
    # The first draw stands for pm.sample's own seed and settings.
    seed = marked(seed, identity(problem), *(a[0, 0].tobytes().hex() for a in arrays.values()))
    draws, records = Draws.of_chains(arrays), problem.records
    known = None if offset is None else offset_draws(offset, draws.shape, len(records))
    if known is not None:
        check_offset(idata, prefix, known)
    embedding = None if use == Use.WHOLE else Embedding(records, use != Use.LATENT, known)
    return Fit(problem, draws, "pymc", seed, stats, embedding=embedding)
