"""Means of held-out scores, with standard errors that respect how the cells were held out."""

import numpy as np
import pandas as pd

from imc_prob._support.types import Array

# A score, and each observation's first-order effect on it times the number of observations.
Estimate = tuple[float, Array]


def standard_error(influence: Array, clusters: list[Array]) -> float:
    """Give the standard error of a mean whose terms are dependent within a cluster.

    With rows and columns both as clusters the two variances are added, which errs on the high side.
    """
    variance = 0.0
    for labels in clusters:
        count = int(np.count_nonzero(np.bincount(labels)))
        variance += np.sum(np.bincount(labels, influence) ** 2) * count / max(count - 1, 1)
    return float(np.sqrt(variance)) / influence.size


def _mean(values: Array) -> Estimate:
    return float(values.mean()), values - values.mean()


def _root_mean_square(errors: Array) -> Estimate:
    square, influence = _mean(errors**2)
    return square**0.5, influence / (2 * square**0.5 or 1.0)


def auc(scores: Array, positive: Array) -> Estimate:
    """Give Pr(a one outscores a zero), ties counting half, with DeLong's placements."""
    if positive.all() or not positive.any():
        return np.nan, np.full(scores.size, np.nan)
    placement = np.empty(scores.size)
    for group in (positive, ~positive):
        others = np.sort(scores[~group])
        below = sum(np.searchsorted(others, scores[group], side) for side in ("left", "right"))
        placement[group] = below / (2 * others.size)
    placement[~positive] = 1 - placement[~positive]
    area, share = float(placement[positive].mean()), positive.mean()
    return area, (placement - area) / np.where(positive, share, 1 - share)


def estimates(
    lines: pd.DataFrame, y: Array, prob: float, *, discrete: bool, one_bit: bool
) -> dict[str, Estimate]:
    """Give every score of one method's held-out predictions."""
    column = {name: lines[name].to_numpy() for name in lines.columns}
    found = {
        "log_predictive": _mean(column["log_predictive"]),
        "rmse": _root_mean_square(y - column["mean"]),
        "mae": _mean(np.abs(y - column["median"])),
        "crps": _mean(column["crps"]),
        "coverage": _mean((column["lower"] <= y) & (y <= column["upper"])),
        "pit_coverage": _mean(np.abs(column["pit"] - 0.5) <= prob / 2),
        "width": _mean(column["upper"] - column["lower"]),
    }
    if one_bit:
        found["log_loss"] = _mean(-column["log_predictive"] * (1 if discrete else np.nan))
        found["auc"] = auc(column["mean"], y == 1)
    return found


def tabulate(
    scores: dict[str, dict[str, Estimate]], clusters: list[Array], *, rank_by: str
) -> pd.DataFrame:
    """Give a line for each method, best first, with its paired differences from the best."""
    sign = -1 if rank_by == "log_predictive" else 1
    names = sorted(scores, key=lambda name: sign * scores[name][rank_by][0])
    lines = []
    for name in names:
        own = dict(scores[name])
        for score in ("log_predictive", "rmse", "crps"):
            (value, influence), best = own[score], scores[names[0]][score]
            own[f"{score}_diff"] = value - best[0], influence - best[1]
        line: dict[str, float] = {}
        for score, (value, influence) in own.items():
            line |= {score: value, f"{score}_se": standard_error(influence, clusters)}
        lines.append(line)
    table = pd.DataFrame(lines, index=pd.Index(names, name="model"))
    table.attrs["ranked_by"] = rank_by
    return table
