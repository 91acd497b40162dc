"""Whether the chains have converged, judged on quantities that the data identify."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from imc_prob._support.arviz import ess, rhat
from imc_prob._support.display import Summarised
from imc_prob._support.types import Array

_WORST_RHAT, _GOOD_RHAT = 1.05, 1.01
_FAR_RHAT = 1.7  # beyond this the chains hardly overlap, and their ESS says nothing
LEAST_ESS, _GOOD_ESS = 100, 400
_COLLAPSED = 0.005  # a learned noise scale, relative to the spread of the values
_PARTS = 8  # of a chain, whose means show how far it wanders
_APART = 4.0  # the gap between modes, in standard deviations of those means


class ConvergenceWarning(UserWarning):
    """The chains of a fit have not converged."""


class NotConvergedError(ValueError):
    """A default fit, or `IMC.fit_map`, ran out of sweeps before it converged: it has no answers."""


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Summarised):
    """A convergence report on the noise parameters, the log-likelihood and 200 random cells.

    It does not say whether the model suits the data: `Posterior.check` does.

    Attributes
    ----------
    ok : bool
        Whether every R-hat is at most 1.05, every bulk ESS at least 100, and NUTS (if used) did
        not diverge.
    max_rhat, min_ess : float
        The worst of each. NaN if there are too few draws to tell.
    advice : str
        What is wrong (slow mixing, separate modes or a collapsed scale) and what to try. It speaks
        up from an R-hat of 1.01.
    table : pandas.DataFrame
        ``rhat`` and ``ess`` of each quantity.
    """

    ok: bool
    max_rhat: float
    min_ess: float
    advice: str
    table: pd.DataFrame

    def _summary(self) -> tuple[str, Mapping[str, str], list[str]]:
        fields = {"largest R-hat": f"{self.max_rhat:.3f}", "least ESS": f"{self.min_ess:.0f}"}
        scope = "This judges only the chains. For whether the model suits the data, see check()."
        return "Converged" if self.ok else "Not converged", fields, [self.advice, scope]


def judge(traces: Mapping[str, Array]) -> tuple[Diagnosis, Array]:
    """Give the verdict on named traces (chain, draw, ...), without advice, and them as one."""
    names = [
        name if values.ndim == 2 else f"{name}[{k}]"
        for name, values in traces.items()
        for k in range(values[0, 0].size)
    ]
    stacked = np.concatenate([np.atleast_3d(values) for values in traces.values()], axis=2)
    # A value that never varies has no R-hat, and is no fault. Chains stuck apart have a huge one.
    constant = (stacked == stacked[:1, :1]).all(axis=(0, 1)) & (stacked.shape[1] >= 4)
    table = pd.DataFrame({"rhat": np.where(constant, 1, rhat(stacked)), "ess": ess(stacked)}, names)
    max_rhat, min_ess = float(np.max(table["rhat"].values)), float(np.min(table["ess"].values))
    ok = max_rhat <= _WORST_RHAT and min_ess >= LEAST_ESS
    return Diagnosis(ok, max_rhat, min_ess, "", table), stacked


def diagnose(
    traces: Mapping[str, Array],
    *,
    can_extend: bool,
    divergences: int,
    hint: str,
    scale: tuple[str, float] = ("", 0.0),
) -> Diagnosis:
    """Judge named traces (chain, draw, ...). ``hint`` is the model's own advice for bad mixing.

    ``scale`` has the name of the trace that is the noise's scale, and the spread of the values.
    """
    found, stacked = judge(traces)
    (chains, draws, _), table = stacked.shape, found.table
    ok, max_rhat, min_ess = found.ok and not divergences, found.max_rhat, found.min_ess

    more = "Draw more, with post.extend(draws) or a larger draws= or thin=."
    if not can_extend:
        more = "For more draws, fit or sample again."
    # Twice the least that passes, since R-hat is seldom low enough by then.
    need = f"Expect to need {np.ceil(2 * LEAST_ESS / min(min_ess, LEAST_ESS)):.0f} times as many."
    advice = []
    if np.isnan(max_rhat + min_ess):
        advice.append(f"{draws} draws for each chain are too few to judge. {more}")
    elif not ok and (collapse := _collapse(traces, *scale)):
        advice.append(collapse)
    elif (apart := table["rhat"][(table["rhat"] > _WORST_RHAT) & _in_modes(stacked)]).size:
        advice.append(
            f"The chains sit in separate modes: each has settled, but on its own {apart.idxmax()} "
            f"(R-hat {apart.max():.3g}). Do not trust the intervals, and do not expect more draws "
            "to help. A model that misses the data is the usual cause, so follow check(). If a "
            f"pattern is left, the chains have kept different components: raise rank=. "
            f"{hint}".rstrip()
        )
    elif max_rhat > _WORST_RHAT:
        doubt = "If they stay this far apart, they are in separate modes: try another rank=."
        outlook = doubt if max_rhat > _FAR_RHAT else need
        advice.append(
            f"The chains mix slowly: they disagree on {table['rhat'].idxmax()} (R-hat "
            f"{max_rhat:.3g}), but are still moving. Do not trust the intervals yet. {more} "
            f"{outlook} A model that misses the data can mix slowly too: see check()."
        )
    elif min_ess < LEAST_ESS:
        advice.append(
            f"The chains mix slowly: {table['ess'].idxmin()} has only {int(min_ess)} effective "
            f"draws. {more} {need}"
        )
    elif max_rhat > _GOOD_RHAT or min_ess < _GOOD_ESS:
        advice.append(
            "Good enough for means and 90% intervals. For finer work, aim at an R-hat under "
            f"{_GOOD_RHAT} and an ESS over {_GOOD_ESS}. {more}"
        )
    if divergences:
        fix = "Try the Gibbs sampler, or raise target_accept."
        advice.append(f"NUTS diverged {divergences} times, which may bias it. {fix}")
    if chains == 1:
        advice.append("One chain cannot reveal other modes: use chains=4 to check.")
    return Diagnosis(ok, max_rhat, min_ess, " ".join(advice) or "Nothing to change.", table)


def _collapse(traces: Mapping[str, Array], name: str, spread: float) -> str:
    """Give advice if a learned noise scale has fallen to almost nothing in some chain."""
    least = np.median(traces[name], axis=1).min() if name in traces else np.inf
    if not least < _COLLAPSED * spread:
        return ""
    return (
        f"The noise has collapsed: {name} is {least:.2g}, for values that spread over "
        f"{spread:.2g}. The chains can then hardly move, and more draws will not help. If many "
        'values are tied at a limit, use Data(..., censored="side"), or else '
        'likelihood="gaussian". If the values are truly that exact, fix '
        f"{name}={10 * _COLLAPSED * spread:.1g} in the likelihood: the chains then move, though "
        "intervals are too wide and check() will say so."
    )


def _in_modes(stacked: Array) -> Array:
    """Mark the quantities on which the chains are much further apart than any of them wanders."""
    chains, draws, count = stacked.shape
    if chains == 1 or draws < 2 * _PARTS:
        return np.zeros(count, bool)
    length = draws // _PARTS
    parts = stacked[:, draws - _PARTS * length :].reshape(chains, _PARTS, length, count)
    means = parts.mean(axis=2)
    gap = np.ptp(means.mean(axis=1), axis=0)
    wander = means.std(axis=1, ddof=1).max(axis=0)
    # A chain that only creeps does not wander far either, but its parts' means then hold most of
    # its variance. In a mode, most is within the parts.
    settled = means.var(axis=1).sum(axis=0) <= parts.var(axis=2).mean(axis=1).sum(axis=0) / 4
    return settled & (gap > _APART * wander) & (gap > parts.std(axis=(1, 2)).mean(axis=0))
