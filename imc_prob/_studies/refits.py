"""Leave-one-out densities where importance sampling fails, from refits without those lines."""

import math
import warnings
from functools import partial

import numpy as np

from imc_prob._data import as_data
from imc_prob._model.problem import Problem
from imc_prob._results.fit import Fit
from imc_prob._results.predict.prediction import log_predictive
from imc_prob._results.rounds import finish
from imc_prob._runs.run import Plan, Round, Run
from imc_prob._runs.sampling import Resources
from imc_prob._storage.resolved import with_data
from imc_prob._studies.tasks import run_tasks
from imc_prob._support.seeds import marked
from imc_prob._support.types import Array

_FEWEST_FOLDS = 4  # so that a refit keeps most outliers, and with them its noise scale
_LARGEST_SHARE = 0.1  # of the observations, that one refit goes without
_CHAINS = 2
_TUNE, _THIN, _MEMORY_GB = 500, 4, 1.0  # to refit draws that NUTS made
_UNSUITED = "its file's priors do not suit the features that remain: fit it again"


def held_out_densities(fit: Fit, lines: Array, title: str | None) -> Array:
    """Give each line's log density under a refit without it. ``title`` is the progress bar's."""
    records, size = fit.records, lines.size
    count = min(size, max(_FEWEST_FOLDS, math.ceil(size / len(records) / _LARGEST_SHARE)))
    # Dealt out id by id on the thinner side, so that an id loses few lines to any one fold.
    rows, cols, at = *records.sides, records.at.take(lines)
    ids = rows.keys[at.rows] if len(rows.ids) >= len(cols.ids) else cols.keys[at.cols]
    dealt = np.lexsort((np.random.default_rng(0).random(size), ids))
    tasks = {k: partial(_refit, fit, lines[dealt[k::count]], k) for k in range(count)}
    out = np.empty(size)
    run_tasks(tasks, lambda k, result: out.put(dealt[k::count], result()), None, title)
    return out


def _refit(fit: Fit, held: Array, fold: int) -> Array:
    """Sample the fit's model again, at its rank and for as long, and score the held lines."""
    with warnings.catch_warnings(action="ignore"):  # the fit has made its remarks on these data
        kept = fit.records.subset(np.delete(np.arange(len(fit.records)), held))
        problem = Problem.build(fit.problem.spec, as_data(kept))
        if not fit.problem.rows.pooling:  # a file of format 1 or 2, whose defaults are not today's
            for old, new in zip(fit.problem.sides, problem.sides, strict=True):
                if (old.features.names, len(old.groups)) != (new.features.names, len(new.groups)):
                    raise ValueError(_UNSUITED)
            problem = with_data(fit.problem, problem.data)
        cells = kept.cells(fit.records.frame(held), with_values=True)
    (chains, draws), run = fit.draws.shape, fit.run
    last = Round(draws, run.round.thin if run else _THIN)
    tune, memory_gb = (run.plan.tune, run.plan.memory_gb) if run else (_TUNE, _MEMORY_GB)
    plan = Plan(marked(fit.seed, "fold", fold), min(chains, _CHAINS), tune, *last, memory_gb)
    refitted = finish(Run.new(problem, plan, plan.seed), Resources(fit.cores, None, False), last)
    if refitted.partial:  # it caught a Ctrl-C that was meant for us
        raise KeyboardInterrupt
    return log_predictive(refitted.predictor(), cells)
