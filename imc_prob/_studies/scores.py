"""Means of held-out scores, with standard errors that respect how the cells were held out."""

import numpy as np
import pandas as pd
from scipy import special

from imc_prob._compiled.jit import kernel
from imc_prob._support.types import Array

# A score, and each observation's first-order effect on it times the number of observations.
Estimate = tuple[float, Array]
Limits = tuple[float, float, float]  # an estimate, and its lower and upper limit


def standard_error(influence: Array, clusters: list[Array]) -> float:
    """Give the standard error of a mean whose terms are dependent within a cluster.

    With rows and columns both as clusters the two variances are added, which errs on the high side.
    """
    variance = 0.0
    for labels in clusters:
        count = int(np.count_nonzero(np.bincount(labels)))
        variance += np.sum(np.bincount(labels, influence) ** 2) * count / max(count - 1, 1)
    return float(np.sqrt(variance)) / influence.size


def effective_units(clusters: list[Array]) -> float:
    """Give the number of equal clusters that would be worth as much."""
    return clusters[0].size ** 2 / float(sum(np.sum(np.bincount(each) ** 2) for each in clusters))


def mean_limits(values: Array, clusters: list[Array], confidence: float, step: float) -> Limits:
    """Give a mean of losses, and its approximate confidence limits.

    Student's limits have fewer degrees of freedom where a few clusters decide the variance. A
    sample that lacks the large losses has both a low mean and a low variance, so the upper limit
    also allows for skew, by Hall's cubic transformation. Both allow for a loss of ``step`` that is
    too rare to have been seen.
    """
    (mean, influence), unseen = _mean(values), -step * np.log((1 - confidence) / 2) / values.size
    if (error := standard_error(influence, clusters)) == 0:
        return mean, mean - unseen, mean + unseen
    sums = np.concatenate([np.bincount(labels, influence) for labels in clusters])
    sums = sums / np.linalg.norm(sums)
    df = min(effective_units(clusters) - 1, 2 / np.sum(sums**4))
    t, skew = special.stdtrit(df, (1 + confidence) / 2), max(np.sum(sums**3), 1e-6)
    above = max(t, 3 / skew * (1 - np.cbrt(1 - skew * (t + skew / 6))))
    return mean, mean - max(t * error, unseen), mean + max(above * error, unseen)


def share_limits(hits: Array, clusters: list[Array], confidence: float) -> Limits:
    """Give a share with Clopper and Pearson's limits, at the number of trials that it is worth."""
    (share, influence), tail = _mean(hits.astype(float)), (1 - confidence) / 2
    size = effective_units(clusters)
    if size < hits.size and (error := standard_error(influence, clusters)):
        caution = special.ndtri(tail) / special.stdtrit(size - 1, tail)
        size = min(share * (1 - share) * (caution / error) ** 2, hits.size)
    inside, outside = share * size, (1 - share) * size
    lower = special.betaincinv(inside, outside + 1, tail) if inside else 0.0
    upper = special.betaincinv(inside + 1, outside, 1 - tail) if outside else 1.0
    return share, float(lower), float(upper)


def _mean(values: Array) -> Estimate:
    with np.errstate(invalid="ignore"):  # a log loss may be infinite
        return float(values.mean()), values - values.mean()


def estimates(
    lines: pd.DataFrame, y: Array, prob: float, *, masses: int | None, one_bit: bool
) -> dict[str, Estimate]:
    """Give every score of one method's held-out predictions; NaN for those that it cannot give.

    ``masses`` counts the values that have one. It is None if the method gives means alone, which
    then stand for the medians too.
    """
    column = {name: lines[name].to_numpy(float) for name in lines.columns}
    mean, known = column["mean"], np.nan if masses is None else 1.0
    square, influence = _mean((y - mean) ** 2)
    found = {
        "log_predictive": _mean(column["log_predictive"]),
        "rmse": (square**0.5, influence / (2 * square**0.5 or 1.0)),
        "mae": _mean(np.abs(y - (mean if masses is None else column["median"]))),
        "crps": _mean(column["crps"]),
        "coverage": _mean(known * ((column["lower"] <= y) & (y <= column["upper"]))),
        "pit_coverage": _mean(known * (np.abs(column["pit"] - 0.5) <= prob / 2)),
        "width": _mean(column["upper"] - column["lower"]),
    }
    ordering = _mean(mean * np.nan) if np.isnan(mean).any() else concordance(mean, y)
    if one_bit:
        loss = -column["log_predictive"] * (1 if masses else np.nan)
        if masses is None and y.min() >= 0 and ((mean >= 0) & (mean <= 1)).all():
            with np.errstate(divide="ignore"):  # a probability is the whole distribution
                loss = -np.log(np.where(y == 1, mean, 1 - mean))
        found |= {"log_loss": _mean(loss), "auc": ordering}
    return found | {"concordance": ordering}


def censored(scores: dict[str, Estimate], y: Array, sides: Array) -> dict[str, Estimate]:
    """Blank the scores that would take a limit for a value. Exact lines alone would be biased."""
    in_order = (y[sides < 0] == y.min()).all() and (y[sides > 0] == y.max()).all()
    unknown = ["rmse", "mae", "crps", "coverage"] + ([] if in_order else ["concordance"])
    return scores | dict.fromkeys(unknown, _mean(y * np.nan))


def tabulate(
    scores: dict[str, dict[str, Estimate]], clusters: list[Array], *, rank_by: str
) -> pd.DataFrame:
    """Give a line for each method, best first, with its paired differences from the best."""
    sign = -1 if rank_by in ("log_predictive", "concordance") else 1
    order = np.argsort([sign * each[rank_by][0] for each in scores.values()], kind="stable")
    names, lines = [list(scores)[place] for place in order], []
    for name in names:
        own = dict(scores[name])
        for score in ("log_predictive", "rmse", "crps", "concordance"):
            given = (scores[each][score] for each in names if not np.isnan(scores[each][score][0]))
            (value, influence), best = own[score], next(given, own[score])
            own[f"{score}_diff"] = value - best[0], influence - best[1]
        line: dict[str, float] = {}
        for score, (value, influence) in own.items():
            line |= {score: value, f"{score}_se": standard_error(influence, clusters)}
        lines.append(line)
    table = pd.DataFrame(lines, index=pd.Index(names, name="model"))
    table.attrs["ranked_by"] = rank_by
    return table


def concordance(predicted: Array, true: Array) -> Estimate:
    """Give the share of pairs that predictions put in the right order, in time m log m.

    Only pairs whose true values differ count, and a tie in the prediction counts half.
    """
    size = true.size
    _, levels, counts = np.unique(true, return_inverse=True, return_counts=True)
    if counts.size < 2:
        return np.nan, np.full(size, np.nan)
    ranks = np.unique(predicted, return_inverse=True)[1]
    agreement = _against_lower(ranks, levels) + _against_lower(ranks.max() - ranks, -levels)
    pairs = size - counts[levels]
    lead = agreement.sum() / pairs.sum()
    return float(1 + lead) / 2, (agreement - lead * pairs) / pairs.mean()


def _against_lower(ranks: Array, levels: Array) -> Array:
    """Among those of a lower level, count the lower ranks less the higher ones."""
    order, out = np.argsort(levels), np.empty(ranks.size)
    lower = np.searchsorted(levels[order], levels[order])
    out[order] = _count(ranks[order], lower)
    return out


@kernel
def _count(ranks: Array, lower: Array) -> Array:
    tree, out, entered = np.zeros(ranks.size + 1, np.int64), np.empty(ranks.size), 0  # Fenwick's
    for k in range(ranks.size):
        while entered < lower[k]:
            place = ranks[entered] + 1
            while place < tree.size:
                tree[place] += 1
                place += place & -place
            entered += 1
        total = -entered
        for place in (ranks[k], ranks[k] + 1):  # those below, then those not above
            while place > 0:
                total += tree[place]
                place -= place & -place
        out[k] = total
    return out
