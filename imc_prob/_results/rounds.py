"""When a run of the Gibbs sampler stops. The rules read draws and never the clock."""

import math

import numpy as np

from imc_prob._results.check.diagnostics import LEAST_ESS, judge
from imc_prob._results.fit import Fit
from imc_prob._runs.run import Round, Run
from imc_prob._runs.sampling import Resources, sample
from imc_prob._support.warnings import warn

# Without draws=, a run grows until it passes `diagnose`, or has spent its budget.
_MOST_DRAWS = 1000  # of a chain; beyond them it is thinned, so that memory stays bounded
_GROWTH = 1.2, 1.5  # the least and the most, from one round to the next
_EARLIER = 0.8  # this much of the run must pass too, so that one lucky look cannot end it
_BUDGET, _BUDGET_RANGE = 2e9, (2000, 100_000)  # a chain's cells times sweeps, and its sweeps

# With draws= but without thin=, a run that fails doubles its thinning, within these limits.
_MOST_THIN = 16
_MOST_WORK = 1_000_000  # observations times sweeps in a draw
_SHORTEST_TUNE, _FEWEST_JUDGED = 200, 1000  # a shorter run is a trial, and might fail by chance


def finish(run: Run, resources: Resources, last: Round | None = None) -> Fit:
    """Sample in rounds as the run's plan says, or else to the end of one ``last`` round."""
    plan, judged = run.plan, dict[Round, Fit]()
    resources.require_memory(run.problem, plan, last.draws if last else plan.first_draws)
    budget = max(plan.budget, int(np.clip(_BUDGET / run.problem.outcome.y.size, *_BUDGET_RANGE)))
    if last:
        run.begin(last)

    def following(run: Run) -> Round | None:
        if last or run.round.draws < plan.first_draws:
            return None if last else run.round._replace(draws=plan.first_draws)
        judged[run.round] = fit = Fit.of_run(run, resources.cores)
        found = _longer(run, fit, budget) if plan.draws is None else _thinner(run, fit)
        if found:
            judged.clear()  # which frees its draws
        return found

    if not sample(run, following, resources):
        warn("Sampling was interrupted: the result holds the draws so far, and is marked partial.")
    return judged.get(run.round) or Fit.of_run(run, resources.cores)


def _longer(run: Run, fit: Fit, budget: int) -> Round | None:
    now, found = run.round, fit.diagnosis
    if now.sweeps >= budget:
        return None
    earlier = int(_EARLIER * now.draws)
    if found.ok and judge({k: a[:, :earlier] for k, (_, a) in fit.identified.items()})[0].ok:
        return None
    growth = np.clip(LEAST_ESS / _EARLIER / np.fmax(found.min_ess, 1), *_GROWTH)
    sweeps, thin = min(math.ceil(growth * now.sweeps), budget), now.thin
    may_thin = not (run.plan.thin or run.plan.budget)  # an extended fit keeps all its draws
    while may_thin and sweeps > thin * max(_MOST_DRAWS, 2 * run.plan.first_draws):
        thin *= 2
    return Round(math.ceil(sweeps / thin), thin)


def _thinner(run: Run, fit: Fit) -> Round | None:
    plan, now = run.plan, run.round
    is_trial = plan.tune < _SHORTEST_TUNE or plan.chains * now.draws < _FEWEST_JUDGED
    most = min(_MOST_THIN, _MOST_WORK // run.problem.outcome.y.size)
    if plan.thin or is_trial or 2 * now.thin > most or fit.diagnosis.ok:
        return None
    return now._replace(thin=2 * now.thin)
