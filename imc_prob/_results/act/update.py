"""`Posterior.update`: take in more observations, quickly or by sampling again."""

from dataclasses import replace
from typing import Any

import numpy as np

from imc_prob._data import Records, as_data
from imc_prob._data.joining import joined, old_places, relearned
from imc_prob._model.identity import identity
from imc_prob._model.problem import Problem
from imc_prob._results.act.redraw import choose, redraw
from imc_prob._results.fit import Fit, QuickUpdate
from imc_prob._results.rank import with_enough_rank
from imc_prob._results.rounds import finish
from imc_prob._runs.restart import carried_over
from imc_prob._runs.run import Plan, Progress, Run
from imc_prob._runs.sampling import Resources
from imc_prob._storage.resolved import model_from_arrays, model_to_arrays
from imc_prob._support.seeds import as_entropy, marked, unmarked
from imc_prob._support.threads import single_threaded_blas
from imc_prob._support.types import Seed, Table
from imc_prob._support.warnings import warn
from imc_prob._tables.columns import show_some

_MOST_ADDED = 0.1  # of the fitted observations, beyond which the quick way warns
_TUNE, _MEMORY_GB = 500, 1.0  # to refit draws that NUTS made


def update(
    fit: Fit,
    observations: Table,
    features: tuple[Any, Any],
    refit: bool,
    resources: Resources,
    random_seed: Seed,
) -> Fit:
    """Do `Posterior.update`."""
    _check_possible(fit, refit)
    seed = unmarked(fit.seed) if random_seed is None else as_entropy(random_seed)
    records = joined(fit.records, observations, *features)
    if notes := _repeats(records, len(fit.records)):
        warn(" ".join(notes))
    return _refit(fit, records, seed, resources) if refit else _quick(fit, records, seed)


def _check_possible(fit: Fit, refit: bool) -> None:
    if not isinstance(refit, bool | np.bool_):
        raise TypeError(f"refit must be True or False, not {refit!r}.")
    if fit.source == "prior":
        raise ValueError("These are prior draws, but update needs a posterior: use fit.")
    if fit.embedding is not None or (refit and fit.source == "pymc"):
        raise ValueError(
            f"{'update(refit=True)' if refit else 'update'} cannot reach the rest of the PyMC "
            "model that these draws come from. Build it again on all the observations, and sample."
        )
    if fit.problem.spec.effects == "none" and not refit:
        raise ValueError(
            'Under effects="none" rows and columns have no effects of their own, so a quick update '
            'has nothing to draw. Use refit=True, or fit with effects="full".'
        )


def _repeats(records: Records, n_before: int) -> list[str]:
    keys = records.observation_keys()
    repeated = np.isin(keys[n_before:], keys[:n_before])
    if repeated.mean() <= 0.5:
        return []
    return [
        f"{repeated.sum():,} of the {repeated.size:,} new observations equal ones that the fit "
        "has, and now count twice. Unless they are replicates, give update only the new lines."
    ]


def _settings(fit: Fit) -> QuickUpdate:
    """Give what an update of this fit holds, and how it would be sampled again."""
    chains, draws = fit.draws.shape
    plan = fit.run.plan if fit.run else Plan(0, chains, _TUNE, draws, None, _MEMORY_GB)
    return fit.quick_update or QuickUpdate(len(fit.records), plan)


def _quick(fit: Fit, records: Records, seed: int) -> Fit:
    fit.require_converged()
    held, n_before = _settings(fit), len(fit.records)
    if (own := records.cell_features) and (unseen := own.encoding.encode(own.lines).unseen):
        levels = show_some(f"{name}={label}" for name, label in sorted(unseen))
        raise ValueError(
            f"The fit has no weight for the cell features {levels}, and a quick update cannot "
            "learn one, since all cells share it. Use refit=True."
        )
    problem = model_from_arrays(fit.problem.spec, as_data(records), *model_to_arrays(fit.problem))
    rows, cols = choose(fit.records, records, held.n_fitted)
    rng = np.random.default_rng(marked(seed, fit.seed, identity(problem)))
    with single_threaded_blas():
        draws, troubles = redraw(rng, problem, fit.draws, (rows, cols), n_before)
    doubts = []
    if (added := len(records) - held.n_fitted) > _MOST_ADDED * held.n_fitted:
        doubts.append(
            f"{added:,} observations have been added to a fit of {held.n_fitted:,}. That is many "
            "for a quick update, in which the shared parameters learn nothing from them."
        )
    at = records.at.take(slice(n_before, None))
    if (both := np.flatnonzero(rows.late[at.rows] & cols.late[at.cols])).size:
        doubts.append(
            f"New rows meet new columns in {both.size:,} of these observations, such as "
            f"{records.describe(n_before + both[0])}. A quick update may not draw their effects "
            "well, since each side's depend on the other's."
        )
    if doubts := doubts + troubles:
        warn(" ".join([*doubts, "refit=True is exact."]))
    return Fit(
        problem, draws, fit.source, fit.seed, fit.sample_stats, quick_update=held, cores=fit.cores
    )


def _refit(fit: Fit, records: Records, seed: int, resources: Resources) -> Fit:
    spec, resources = fit.problem.spec, replace(resources, cores=resources.cores or fit.cores)
    problem = Problem.build(spec, as_data(relearned(records)))
    problem = with_enough_rank(problem, seed, resources, least=spec.rank)
    plan = replace(_settings(fit).plan, seed=marked(seed, identity(problem), "refit"))
    run = Run.new(problem, plan, marked(plan.seed, "gibbs"))
    places = old_places(fit.records, records)
    chains, length = fit.draws.shape
    for chain in range(plan.chains if problem.spec.rank == spec.rank else 0):  # or start afresh
        state = fit.draws.state((chain % chains + 1) * length - 1)
        with single_threaded_blas():
            start = carried_over(fit.problem, state, problem, places)
        rng_state = dict(np.random.default_rng([chain, plan.seed]).bit_generator.state)
        snapshot = {name: np.asarray(value) for name, value in start.items()}
        run.chains[chain] = Progress(chain, rng_state=rng_state, snapshot=snapshot)
    refitted = finish(run, resources)
    refitted.warn_unless_converged()
    return refitted
