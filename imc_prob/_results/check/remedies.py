"""What each failed check means, and which argument mends it."""

import numpy as np
import pandas as pd

from imc_prob._model.problem import Problem
from imc_prob._results.check.residuals import Limit
from imc_prob.likelihoods._robust import tame

_WORDS = {"row": "rows", "col": "columns"}
_MOST_LEVELS = 11  # of a rating


def remedies(problem: Problem, failed: pd.DataFrame, limits: tuple[Limit, Limit]) -> list[str]:
    """Give a line of advice for each fault, from the failed lines of `Check.table`."""
    lines = [
        _pile(problem, word, side, limit, failed.loc[f"{word}_limit", "observed"])
        for word, side, limit in zip(("lower", "upper"), ("left", "right"), limits, strict=True)
        if f"{word}_limit" in failed.index
    ]
    if which := _sides(failed, "effects"):
        lines.append(f'The {_named(which)} have levels of their own. Use effects="full" or "bias".')
    if which := _sides(failed, "factors"):
        lines.append(
            f'The {_named(which)} differ in ways that the features miss. Use effects="full".'
        )
    if {"structure", "feature_structure"} & set(failed.index):
        lines.append(_structure(problem, "feature_structure" in failed.index))
    advice = problem.likelihood.advice
    if "dispersion" in failed.index:
        word, misfit = (
            ("more", "wider") if failed.loc["dispersion", "score"] > 0 else ("less", "narrower")
        )
        lines.append(f"The values scatter {word} than the likelihood allows. {advice(misfit)}")
    if "zeros" in failed.index:
        lines.append(f"There are more zeros than the likelihood allows. {advice('zeros')}")
    if which := _sides(failed, "noise"):
        wanted = {*which, *(each.dim for each in problem.outcome.by_id)}
        remedy = advice("uneven").format(by="both" if len(wanted) > 1 else which[0])
        lines.append(f"Some {_named(which)} are noisier than others. {remedy}")
    if "tails" in failed.index:
        misfit = "heavier" if failed.loc["tails", "score"] > 0 else "lighter"
        lines.append(f"The tails are {misfit} than the likelihood's. {advice(misfit)}")
    if "skew" in failed.index:
        lines.append(_skew(failed.loc["skew", "score"] > 0))
    return lines


def _sides(failed: pd.DataFrame, check: str) -> list[str]:
    return [side for side in _WORDS if f"{side}_{check}" in failed.index]


def _named(sides: list[str]) -> str:
    return " and ".join(_WORDS[side] for side in sides)


def _pile(problem: Problem, word: str, side: str, limit: Limit, count: float) -> str:
    value = problem.likelihood.decode(np.array(limit.value))
    found = f"{count:,.0f} values are piled at the {word} limit, {value:g}."
    if problem.likelihood.support.discrete:
        return f"{found} {problem.likelihood.advice('pile')}"
    y = problem.outcome.y
    if limit.value in y[~tame(y)]:
        return f"{found} It is far from the rest: if it is a code for a missing value, use NaN."
    if (levels := problem.outcome.distinct[0].size) <= _MOST_LEVELS:
        return f'{found} With only {levels} distinct values, use likelihood="ordinal".'
    return (
        f'{found} If they only say "this or beyond", mark them "{side}" in a column, and name it '
        'in Data(..., censored="side"). For counts, use likelihood="negative_binomial".'
    )


def _structure(problem: Problem, in_features: bool) -> str:
    rank, found = problem.spec.rank, "A pattern is left in the residuals"
    if problem.spec.effects == "full" or in_features:
        return f"{found}, so intervals for the mean are too narrow. Raise rank= above {rank}."
    return f'{found}, outside the features. Use effects="full", then raise rank= above {rank}.'


def _skew(right: bool) -> str:
    return (
        f"The noise is skewed to the {'right' if right else 'left'}, so intervals miss more often "
        f"{'above' if right else 'below'}. Give Data a value= that is transformed, as by a "
        f"{'logarithm or a root' if right else 'square'} after a shift to positive numbers."
    )
