"""Whether the chains have converged, judged on quantities that the data identify."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from imc_prob._results.arviz import ess, rhat
from imc_prob._support.display import Summarised
from imc_prob._support.types import Array

_WORST_RHAT, _GOOD_RHAT = 1.05, 1.01
_LEAST_ESS, _GOOD_ESS = 100, 400
_FEWEST_JUDGED = 250  # draws in all; with fewer, even independent ones often fail by chance


class ConvergenceWarning(UserWarning):
    """The chains of a fit have not converged."""


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Summarised):
    """A convergence report on the noise parameters, the log-likelihood and 200 random cells.

    Attributes
    ----------
    ok : bool
        Whether every R-hat is at most 1.05, every bulk ESS at least 100, and NUTS (if used) did
        not diverge.
    max_rhat, min_ess : float
        The worst of each. NaN if there are too few draws to tell.
    advice : str
        What is wrong and what to try. It speaks up from an R-hat of 1.01.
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
        return "Converged" if self.ok else "Not converged", fields, [self.advice]


def diagnose(
    traces: Mapping[str, Array], *, stride: int | None, divergences: int, hint: str
) -> Diagnosis:
    """Judge named traces (chain, draw, ...). ``hint`` is the model's own advice for bad mixing.

    ``stride`` is that of the Gibbs run behind them, or None if there is none to extend.
    """
    names = [
        name if values.ndim == 2 else f"{name}[{k}]"
        for name, values in traces.items()
        for k in range(values[0, 0].size)
    ]
    stacked = np.concatenate([np.atleast_3d(values) for values in traces.values()], axis=2)
    chains, draws = stacked.shape[:2]
    # A value that never varies has no R-hat, and is no fault. Chains stuck apart have a huge one.
    constant = (stacked == stacked[:1, :1]).all(axis=(0, 1)) & (draws >= 4)
    table = pd.DataFrame({"rhat": np.where(constant, 1, rhat(stacked)), "ess": ess(stacked)}, names)
    max_rhat, min_ess = float(np.max(table["rhat"].values)), float(np.min(table["ess"].values))
    ok = max_rhat <= _WORST_RHAT and min_ess >= _LEAST_ESS and not divergences

    more = "Draw more, with post.extend(draws) or a larger draws= or thin=."
    if stride is None:
        more = "Sample again, with more draws."
    elif stride > 1:
        more += f" Only one draw in {stride} was stored: a larger memory_gb= keeps more."
    advice = []
    if np.isnan(max_rhat + min_ess):
        advice.append(f"{draws} draws for each chain are too few to judge. {more}")
    elif not ok and (stride or 1) > 1 and chains * draws < _FEWEST_JUDGED:
        advice.append(
            f"Only one draw in {stride} was stored, and {draws} for each chain are too few to "
            "judge: even independent ones would often fail. Fit again with a larger memory_gb=."
        )
    elif max_rhat > _WORST_RHAT:
        advice.append(
            f"The chains disagree: R-hat is {max_rhat:.3g} for {table['rhat'].idxmax()}. Do not "
            f"trust the intervals yet. {more} If that does not help, the chains may sit in "
            f"different modes: try a longer tune= or a lower rank. {hint}".rstrip()
        )
    elif min_ess < _LEAST_ESS:
        advice.append(f"{table['ess'].idxmin()} has only {int(min_ess)} effective draws. {more}")
    elif max_rhat > _GOOD_RHAT or min_ess < _GOOD_ESS:
        advice.append(
            "Good enough for means and 90% intervals. For finer work, aim at an R-hat under "
            f"{_GOOD_RHAT} and an ESS over {_GOOD_ESS}. {more}"
        )
    if divergences:
        advice.append(
            f"NUTS diverged {divergences} times, which may bias it. Try the Gibbs sampler."
        )
    if chains == 1:
        advice.append("One chain cannot reveal other modes: use chains=4 to check.")
    return Diagnosis(ok, max_rhat, min_ess, " ".join(advice) or "Nothing to change.", table)
