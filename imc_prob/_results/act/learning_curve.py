"""The table of `Posterior.learning_curve`: the posterior's spread after simulated observations.

A posterior draw is taken as the truth, and gives the further values. It is then also a draw from
the posterior given all the values, so a chain that starts there has little to burn in.
"""

import threading
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from imc_prob._data import as_data
from imc_prob._data.joining import joined
from imc_prob._model.draws import Draws
from imc_prob._model.problem import Problem
from imc_prob._results.act.update import coded_alike, settings
from imc_prob._results.fit import Fit
from imc_prob._results.predict import matrix
from imc_prob._results.predict.noise import detection_limits
from imc_prob._results.predict.prediction import cell_draws
from imc_prob._results.predict.predictor import Predictor
from imc_prob._runs.run import Progress, Round
from imc_prob._runs.sampling import advance
from imc_prob._storage.resolved import with_data
from imc_prob._support.checks import check_count
from imc_prob._support.memory import require_memory
from imc_prob._support.seeds import marked
from imc_prob._support.threads import workers
from imc_prob._support.types import State
from imc_prob._tables.marks import read_marks
from imc_prob._tables.observations import as_column

_TRUTHS = 2, 4  # the fewest and the most; between them, one for each of the fit's chains
_SHARE, _FEWEST_SWEEPS = 5, 64  # a simulated chain is this many times as short as the fit's
_KEPT = 16  # draws of a simulated chain, after its first quarter has tuned the proposals
_IDS, _MOST_DRAWS = 300, 400
_DETECTED, _FADED = 2.0, 0.2  # posterior sds from zero; the share of an sd that is left otherwise
_CREDIBLE = 0.95
_BYTES_PER_OBSERVATION = 1000


def learning_curve(fit: Fit, sizes: Any, seed: int, progressbar: bool) -> pd.DataFrame:
    sizes, records, whole = _checked(fit, sizes), fit.records, fit.predictor()
    cells = matrix.sampled_cells(fit.problem)
    now = float(cell_draws(whole.thinned(_MOST_DRAWS), cells, "latent").var(axis=(0, 1)).mean())
    count, stopped = int(np.clip(fit.draws.shape[0], *_TRUTHS)), threading.Event()
    truths = _truths(whole, count)
    larger = sorted(set(sizes) - {len(records)})
    tasks = [(size, k) for size in larger for k in range(len(truths))]
    plan = settings(fit).plan
    length = plan.tune + (fit.run.round.sweeps if fit.run else fit.draws.shape[1])
    sweeps = max(length // _SHARE, _FEWEST_SWEEPS)
    plan, goal = replace(plan, tune=sweeps // 4), Round(_KEPT, 3 * sweeps // 4 // _KEPT)

    def spread_after(task: tuple[int, int]) -> float:
        """Give x's mean posterior variance at a size, with one of the draws as the truth."""
        rng, truth = np.random.default_rng(marked(seed, "curve", *task)), truths[task[1]]
        problem, kept = _enlarged(fit, task[0], truth, rng), list[State]()
        snapshot = {name: np.asarray(value) for name, value in truth.items()}
        at = Progress(0, rng_state=dict(rng.bit_generator.state), snapshot=snapshot)
        advance(problem, plan, goal, at, lambda _, s: kept.append(s), lambda: not stopped.is_set())
        # Draws half a chain apart are nearly independent. The chain's own variance is too small.
        early, late = np.split(cell_draws(_predictor(problem, kept, rng), cells, "latent")[0], 2)
        return float(np.mean((late - early) ** 2) / 2)

    with workers(fit.cores) as run:
        try:
            ended = run(spread_after, tasks)
            found = list(tqdm(ended, "Simulating", len(tasks), disable=not progressbar))
        finally:
            stopped.set()  # or Ctrl-C would wait for whole chains
    errors = pd.DataFrame(np.reshape(found, (-1, len(truths))), larger)
    errors.loc[len(records)] = now
    usual = errors.iloc[:, :count]
    table = pd.DataFrame({"own_error": usual.mean(axis=1), "own_error_se": usual.sem(axis=1)})
    table["pessimistic"] = np.fmax(table["own_error"], errors.iloc[:, count:].max(axis=1))
    table = table.loc[sizes].rename_axis("n_observed")
    table.attrs["fitted"] = len(records), now
    return table


def _checked(fit: Fit, sizes: Any) -> list[int]:
    if fit.source == "prior":
        raise ValueError("These are prior draws, but learning_curve needs a posterior: use fit.")
    fit.check_exact("This posterior has no learning_curve")
    sizes, records = list(sizes) if pd.api.types.is_list_like(sizes) else [sizes], fit.records
    if not sizes:
        raise ValueError("sizes is empty: give totals of observations, such as twice the fit's.")
    for size in sizes:
        check_count("Each of sizes, a total that includes the fitted data,", size, len(records))
    if set(records.at.columns.get("censored", ())) - {0, *detection_limits(records)}:
        raise ValueError(
            "learning_curve cannot tell which new values would be censored, since these data have "
            "no single limit on each side. Refit on parts of the data to see how the error falls."
        )
    require_memory(_BYTES_PER_OBSERVATION * max(sizes), "This learning curve", "Lower sizes.")
    return [int(size) for size in sizes]


def _truths(predictor: Predictor, count: int) -> list[State]:
    """Give ``count`` draws; and one more for the worst case, if own effects are in doubt.

    Where the data do not tell own effects from zero, a draw still has them, just below the size
    that would show. More data would learn those slowly, but only shrink ones that are not there.
    So they are faded in these draws, and the last one has them as large as is credible.
    """
    some = predictor.thinned(_MOST_DRAWS // 2)
    states = [some.draws.state((k + 1) * some.size // count - 1) for k in range(count)]
    sides, variance, keys = some.problem.sides, np.zeros(some.size), []
    for k in (k for k, side in enumerate(sides) if side.has_own_effects):
        ids = matrix.observed_ids(sides[1 - k])
        other = some.factors(1 - k, ids, matrix.some(len(ids.ids), _IDS))
        met = other[:, some.problem.factor_columns(k)[sides[k].first_own :]]
        keys += [sides[k].key("own"), sd := sides[k].key("own_sd")]
        variance += np.einsum("ikd,dk->d", met**2, some.draws[sd] ** 2) / len(met)
    if variance.mean() >= _DETECTED * variance.std():
        return states
    worst = some.draws.state(int(np.argsort(variance)[int(_CREDIBLE * some.size)]))
    return [*(state | {key: state[key] * _FADED for key in keys} for state in states), worst]


def _predictor(problem: Problem, states: list[State], rng: np.random.Generator) -> Predictor:
    arrays = {each.key: np.array([s[each.key] for s in states]) for each in problem.parameters}
    return Predictor(problem, Draws((1, len(states)), arrays), int(rng.integers(2**63)), cores=1)


def _enlarged(fit: Fit, size: int, truth: State, rng: np.random.Generator) -> Problem:
    """Give the same model and priors, with further observations that one draw simulates."""
    records = replace(fit.records, marks=read_marks(None, True))
    (rows, cols), at, added = records.sides, records.at, size - len(records)
    total = len(rows.ids) * len(cols.ids)
    chosen = rng.choice(total, min(size, total), replace=False)
    chosen = chosen[~np.isin(chosen, at.numbers(len(cols.ids)))][:added]
    i, j = np.divmod(np.r_[chosen, rng.integers(total, size=added - chosen.size)], len(cols.ids))
    # A new line has the offset, trials, precision and cell features of an old one in its column.
    counts = np.bincount(at.cols)
    donors = np.argsort(at.cols, kind="stable")[counts.cumsum()[j] - 1 - rng.integers(counts[j])]
    table = records.frame(donors).assign(**{rows.name: rows.ids[i], cols.name: cols.ids[j]})
    source = _predictor(fit.problem, [truth], rng)
    values, sides = cell_draws(source, records.cells(table), "observation").ravel(), np.zeros(added)
    for side, limit in detection_limits(records).items():
        lost = side * (values - limit) >= 0
        values[lost], sides[lost] = limit, side
    table[records.value_name] = values
    if name := records.column_names.get("censored"):
        table[name] = as_column("censored", sides.astype(np.int8))
    return with_data(fit.problem, as_data(coded_alike(fit, joined(records, table, None, None))))
