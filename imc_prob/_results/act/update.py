"""`Posterior.update`: take in more observations, quickly or by sampling again."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.linalg import lsqr

from imc_prob._data import Records, as_data
from imc_prob._data.data import with_gaps
from imc_prob._data.entities import Entities
from imc_prob._data.joining import joined, old_places, relearned
from imc_prob._model.parameters import starting_state
from imc_prob._model.problem import Problem, coords, identity
from imc_prob._model.sides import Side
from imc_prob._results.act.redraw import TooDeepError, choose, redraw
from imc_prob._results.choice import with_enough_rank
from imc_prob._results.fit import Fit, QuickUpdate
from imc_prob._results.rounds import finish
from imc_prob._runs.run import Plan, Progress, Run
from imc_prob._runs.sampling import Resources
from imc_prob._storage.resolved import with_data
from imc_prob._support.seeds import as_entropy, marked, unmarked
from imc_prob._support.threads import single_threaded_blas
from imc_prob._support.types import Array, Seed, State, Table
from imc_prob._tables.columns import show_some
from imc_prob.likelihoods._base import Support

_MOST_ADDED = 0.1  # of the fitted observations, beyond which the quick way is past its depth
_CHANCE, _NEARLY_ALL = 1e-6, 0.98  # of lines that repeat old ones
_FEWEST_ROUNDED, _DIGITS = 10, 5  # lines, and digits, that are compared after rounding too
_FEWEST_UNTIED = 300  # values; fewer may lack ties though they are rounded
_COUNTED_TWICE = (
    "and would count twice. Give update only the new lines. If they are true replicates, fit one "
    "table of the old and the new."
)
_REBUILD = "Build the PyMC model again on all the observations, and sample."
_TUNE, _MEMORY_GB = 500, 1.0  # to refit draws that NUTS made
_DAMPING = 1.0  # keeps a group's coefficients small along directions that the ids hardly span


def update(
    fit: Fit, table: Table, features: Any, refit: bool | None, resources: Resources, seed: Seed
) -> Fit:
    if not isinstance(refit, bool | np.bool_ | None):
        raise TypeError(f"refit must be None, True or False, not {refit!r}.")
    if fit.source == "prior":
        raise ValueError("These are prior draws, but update needs a posterior: use fit.")
    if fit.embedding is not None or (refit and fit.source == "pymc"):
        raise ValueError(
            f"{'update(refit=True)' if refit else 'update'} cannot reach the rest of the PyMC "
            f"model that these draws come from. {_REBUILD}"
        )
    seed = unmarked(fit.seed) if seed is None else as_entropy(seed)
    records = coded_alike(fit, joined(fit.records, table, *features))
    check_not_given_again(records, len(fit.records), _COUNTED_TWICE)
    if not refit:
        try:
            return _quick(fit, records, seed)
        except TooDeepError as error:
            if refit is not None or fit.source == "pymc":
                fix = _REBUILD if fit.source == "pymc" else "Use refit=True."
                raise ValueError(f"A quick update would be wrong here. {error} {fix}") from None
    return _refit(fit, records, seed, resources)


def coded_alike(fit: Fit, records: Records) -> Records:
    """Spell new bits as the old ones are spelled: with 0, or with -1."""
    likelihood, old = fit.problem.likelihood, fit.records.values
    if likelihood.support != Support.BITS:
        return records
    bits = likelihood.encode(records.values[old.size :], lambda k: records.describe(old.size + k))
    return replace(records, values=np.append(old, np.where(bits, 1, min(old.min(), 0))))


def check_not_given_again(records: Records, n_before: int, advice: str) -> None:
    """Refuse lines that agree with the old ones of their cells as replicates would not."""
    cells = records.at.numbers(len(records.cols.ids))
    lines = np.flatnonzero(np.isin(cells, np.intersect1d(cells[:n_before], cells[n_before:])))
    if not lines.size:
        return
    own = [each for role, each in records.at.columns.items() if role != "censored"]
    exact = np.column_stack([records.values, *own]) + 0.0
    versions, is_new = [exact], lines >= n_before
    if is_new.sum() >= _FEWEST_ROUNDED:
        versions.append(np.column_stack([_rounded_alike(each, n_before) for each in exact.T]) + 0.0)

    def met_before(columns: Array) -> Array:
        table = pd.DataFrame(columns[lines]).assign(cell=cells[lines])
        keys = pd.util.hash_pandas_object(table, index=False).to_numpy()
        return np.isin(keys[is_new], keys[~is_new])

    for numbers in versions:
        revisits, repeats = met_before(numbers[:, 1:]), met_before(numbers)
        values, ordered = numbers[lines[is_new], 0], np.sort(numbers[:, 0])
        counts = np.searchsorted(ordered, values, "right") - np.searchsorted(ordered, values)
        # Common values, such as bits, often agree by chance. A fraction that is rare does not.
        surprise = np.log(len(records) / counts)
        needed = max(-np.log(_CHANCE), _NEARLY_ALL * surprise[revisits].sum())
        copies = repeats & (counts == 2) & (values % 1 != 0)
        # Where no other values tie, one copy is enough.
        alone = len(records) >= _FEWEST_UNTIED and np.sum(np.diff(ordered) == 0) == copies.sum()
        if surprise[repeats].sum() > needed or copies.sum() > (0 if alone else revisits.sum() / 2):
            raise ValueError(
                f"{repeats.sum():,} of these lines repeat observations that the fit has, such as "
                f"{records.describe(lines[is_new][repeats][0])}, {advice}"
            )


def _rounded_alike(numbers: Array, n_before: int) -> Array:
    """Round away what the old or the new numbers may have lost to float32 or a text file."""
    for decimals in range(1, _DIGITS):
        rounded = numbers.round(decimals)
        if any(part.all() for part in np.split(rounded == numbers, [n_before])):
            return rounded
    unit = 10 ** np.floor(np.log10(np.abs(numbers) + 1e-100))
    return np.asarray((numbers / unit).round(_DIGITS - 2) * unit)


def settings(fit: Fit) -> QuickUpdate:
    """Give what an update of this fit holds, and how it would be sampled again."""
    chains, draws = fit.draws.shape[0], None if fit.must_converge else fit.draws.shape[1]
    plan = fit.run.plan if fit.run else Plan(0, chains, _TUNE, draws, None, _MEMORY_GB)
    return fit.quick_update or QuickUpdate(len(fit.records), plan, fit.partial)


def _has_gaps(side: Entities) -> Array:
    values = side.observed_lines.values  # which may be sparse
    return np.asarray((values != values).sum(axis=0) > 0)


def _quick(fit: Fit, records: Records, seed: int) -> Fit:
    held, n_before = settings(fit), len(fit.records)
    if fit.problem.spec.effects == "none":
        raise TooDeepError('Under effects="none" no id has own effects: there is nothing to draw.')
    if (added := len(records) - held.n_fitted) > _MOST_ADDED * held.n_fitted:
        raise TooDeepError(
            f"{added:,} observations have been added to a fit of {held.n_fitted:,}, and the shared "
            "parameters would learn nothing from them."
        )
    if (own := records.cell_features) and (unseen := own.encoding.encode(own.lines).unseen):
        levels = show_some(f"{name}={label}" for name, label in sorted(unseen))
        raise TooDeepError(f"The fit has no weight for the cell features {levels}.")
    for old, new in zip(fit.records.sides, records.sides, strict=True):
        if new.side == fit.problem.likelihood.along and len(new.ids) > len(old.ids):
            raise TooDeepError(f"A new {new.side} needs a likelihood and units of its own.")
        for k in np.flatnonzero(_has_gaps(new) & ~_has_gaps(old) & old.encoding.used)[:1]:
            name = new.lines.features[k].name
            raise TooDeepError(f"The fit has not learned what a gap in {name!r} means.")
    rows, cols = choose(fit.records, records, held.n_fitted)
    at = records.at.take(slice(n_before, None))
    if (both := np.flatnonzero(rows.late[at.rows] & cols.late[at.cols])).size:
        raise TooDeepError(
            f"New rows meet new columns in {both.size:,} of these observations, such as "
            f"{records.describe(n_before + both[0])}, and each one's effects depend on the other's."
        )
    fit.require_converged()
    problem = with_data(fit.problem, as_data(records))
    rng = np.random.default_rng(marked(seed, fit.seed, identity(problem)))
    with single_threaded_blas():
        draws = redraw(rng, problem, fit.draws, (rows, cols), n_before)
    found = Fit(problem, draws, fit.source, fit.seed, fit.sample_stats, cores=fit.cores)
    return replace(found, quick_update=held)


def _refit(fit: Fit, records: Records, seed: int, resources: Resources) -> Fit:
    spec, resources = fit.problem.spec, replace(resources, cores=resources.cores or fit.cores)
    problem = Problem.build(spec, with_gaps(as_data(relearned(records))))
    plan = settings(fit).plan
    problem = with_enough_rank(problem, seed, resources, plan.memory_gb, least=spec.rank)
    plan = replace(plan, seed=marked(seed, identity(problem), "refit"), budget=0)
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


def carried_over(old: Problem, state: State, new: Problem, places: tuple[Array, ...]) -> State:
    """Give a state of ``new`` with nearly the same x. ``places`` has the old ids among the new.

    Features, centres and bases were learned again, so values go by their labels, and what the
    old problem lacked has its usual start.
    """
    had, values = old.named(state), new.named(starting_state(new.parameters))
    before, labels = coords(old), coords(new)
    moves = {
        dim: pd.Index(labels[dim]).get_indexer(before[dim])
        for dim in before.keys() & labels.keys() - {"row", "col"}
    }
    for side, place in zip(new.sides, places, strict=True):
        moves[side.name] = place
        moves |= {f"{side.name}_feature": place} if side.features.is_identity else {}
    # Fits of format 1 or 2 have an inclusion of the same name along other dims.
    for name, dims in {each[:2] for each in old.variables} & {each[:2] for each in new.variables}:
        kept = [np.flatnonzero(moves[dim] >= 0) for dim in dims]
        targets = [moves[dim][lines] for dim, lines in zip(dims, kept, strict=True)]
        values[name][np.ix_(*targets)] = had[name][np.ix_(*kept)]
    start = new.packed(values)
    for earlier, side, place in zip(old.sides, new.sides, places, strict=True):
        theta = earlier.theta(state)
        theta[:, side.rank :] += (old.outcome.centre - new.outcome.centre) * (side.name == "row")
        _match(side, start, place, theta)
    return start


def _match(side: Side, state: State, ids: Array, theta: Array) -> None:
    """Set the constant, the groups and the own effects so that some ids have this theta."""
    coef, own = state[side.key("coef")], state[side.key("own")]
    free = np.arange(side.n_features, side.n_lines)
    coef[free[side.has_constant :]] = 0
    if free.size:
        gap, design = theta - side.theta(state)[ids], side.matrix[ids][:, free]
        for k in range(side.width):
            # The columns' bias has no constant: the intercept is the rows'.
            skip = int(side.has_constant and side.constant_sd[k] == 0)
            if free.size > skip:
                coef[free[skip:], k] += lsqr(design[:, skip:], gap[:, k], _DAMPING)[0]
    own[ids] += (theta - side.theta(state)[ids])[:, side.first_own :]
