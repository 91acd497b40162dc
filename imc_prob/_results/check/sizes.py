"""How much each misfit matters: what it does to a tail's coverage, and to the predicted mean.

These are approximations from the fitted cells, whose residuals the fit has partly absorbed. So the
tolerances lie below what should be caught: 2 points of coverage, or 10% of the error.
"""

import numpy as np
import pandas as pd
from scipy import special

from imc_prob._model.problem import Problem
from imc_prob._results.check.misfits import Residuals
from imc_prob._support.types import Array

TOLERANCES = pd.Series({"coverage": 0.015, "error": 0.05})
_TAILS = np.array([0.025, 0.05, 0.1, 0.25])
_LEVELS = np.r_[_TAILS, 1 - _TAILS[::-1]]
_ERRORS = 2.0  # standard errors of an id's share that are put down to chance


class Sizes:
    """Sums over the draws' residuals, and the sizes that follow from them."""

    def __init__(self, problem: Problem) -> None:
        self._problem, records, self._draws = problem, problem.records, 0
        # Ids with laws of their own are judged apart, since the rest would hide a wrong one.
        ids = {"row": records.at.rows, "col": records.at.cols, None: np.zeros(len(records), int)}
        self._group = ids[problem.likelihood.along]
        self._sums = np.zeros((3 + _LEVELS.size, len(records)))

    def add(self, found: Residuals) -> None:
        """Count a batch of draws."""
        below = (found.z < edge for edge in special.ndtri(_LEVELS))
        terms = found.means, found.middle, found.middle**2, *below
        self._sums += [each.sum(axis=1) for each in terms]
        self._draws += found.z.shape[1]

    def _by_group(self, values: Array) -> Array:
        return np.bincount(self._group, values) / np.bincount(self._group)

    def of_shapes(self) -> pd.DataFrame:
        """Give each group's worst tail, the part of that which is lopsided, and its mean's bias."""
        records, counts = self._problem.records, np.bincount(self._group)
        chance = _ERRORS * (counts.size > 1) / np.sqrt(counts)
        gaps = np.array([self._by_group(each) for each in self._sums[3:]]).T / self._draws - _LEVELS
        worst = (np.abs(gaps) - np.outer(chance, np.sqrt(_LEVELS * (1 - _LEVELS)))).max(axis=1)
        lopsided = np.minimum(worst, np.abs(gaps + gaps[:, ::-1]).max(axis=1))
        errors = records.values - self._sums[0] / self._draws
        with np.errstate(invalid="ignore"):  # a limit is no value, and a mean may be infinite
            bias = np.abs(self._by_group(errors)) / np.sqrt(self._by_group(errors**2)) - chance
        bias *= np.nan if np.any(records.at.columns.get("censored", 0)) else 1
        return pd.DataFrame({"worst": worst, "lopsided": lopsided, "bias": bias}).clip(lower=0)

    def of_checks(self, table: pd.DataFrame, shapes: pd.Series) -> pd.DataFrame:
        """Give the columns ``coverage`` and ``error`` of `Check.table`, given the worst shapes."""
        count = len(self._problem.records)
        _, middle, square = self._sums[:3] / self._draws
        doubt = max(float(np.mean(square - middle**2)), 1 / count)  # of x, in units of the noise
        lines = []
        for name, observed, expected in table[["observed", "expected"]].itertuples():
            excess, size = max(observed - expected, 0), (shapes["worst"], shapes["bias"])
            if name.endswith("_limit") and not self._problem.likelihood.support.discrete:
                size = excess / count, np.nan
            elif name.endswith(("_limit", "zeros")):
                size = max(excess / count, size[0]), size[1]
            elif name == "dispersion" and not self._problem.outcome.noise:
                # With no noise to learn, the factors chase the excess.
                size = size[0], max(size[1], np.sqrt(1 + 2 * excess / doubt) - 1)
            elif name == "skew":
                size = shapes["lopsided"], shapes["bias"]
            elif name.endswith("_persistence"):  # of a long total, if the noise is AR(1)
                size = _added_misses(np.arctanh(min(excess, 0.99))), np.nan
            elif name not in ("dispersion", "tails"):
                # By chance, a pattern takes 1 / count of the variance for each free number.
                ratio = (1 + excess / expected) ** 2 if expected else 1.0
                share = (ratio - 1) * self._free_numbers(name) / count
                if name.endswith("_noise"):  # z^2 has variance 2, and goes as the scale squared
                    size = _added_misses(np.sqrt(2 * share) / 2), np.nan
                else:
                    size = np.nan, np.sqrt(1 + share / doubt) - 1
            lines.append(size)
        return pd.DataFrame(lines, table.index, TOLERANCES.index)

    def _free_numbers(self, name: str) -> float:
        sides = self._problem.sides
        if name.endswith("structure"):  # the square of a random matrix's largest singular value
            widths = [(name != "structure" and each.n_features) or each.size for each in sides]
            return float(np.sqrt(np.minimum(widths, [each.size for each in sides])).sum() ** 2)
        side = sides[name.startswith("col")]
        return side.size * (side.rank if name.endswith("_factors") else 1)


def _added_misses(log_scale: float) -> float:
    """Give what a 5% tail gains if normal noise is wider than thought by this logarithm."""
    return float(special.ndtr(special.ndtri(0.05) * np.exp(-log_scale)) - 0.05)
