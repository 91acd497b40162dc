"""Whether the model suits the data: each misfit judged against its replicates, and its remedy."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from imc_prob._model.problem import Problem
from imc_prob._results.check.misfits import (
    COUNTED,
    REPLICATES,
    TWO_SIDED,
    Limit,
    Misfits,
    residuals,
)
from imc_prob._results.predict.prediction import encoded_values
from imc_prob._results.predict.predictor import Predictor
from imc_prob._support.display import Summarised
from imc_prob._support.types import Array
from imc_prob.likelihoods._robust import tame

LEVEL = 0.01  # the chance that a right model fails any check
_DRAWS = 20
_FEWEST_OBSERVATIONS = 30  # with fewer, the statistics are far from normal
_STREAM = 1701  # keeps the generator apart from others of the same seed

_WORDS = {"row": "rows", "col": "columns"}
_MOST_LEVELS = 11  # of a rating


@dataclass(frozen=True, repr=False, eq=False)
class Check(Summarised):
    """A report on whether a model suits its data, from `Posterior.check`.

    Attributes
    ----------
    ok : bool
        Whether every check passed. A right model fails at most about 1 time in 100.
    table : pandas.DataFrame
        For each check: its statistic as ``observed``, and as ``expected`` from replicates;
        ``score``, their difference in standard errors; ``limit``, the largest score that passes;
        an approximate ``p_value``, multiplied by the number of checks; and ``ok``.
    advice : str
        What is wrong and which argument to change, with the likeliest cause first.
    """

    ok: bool
    table: pd.DataFrame
    advice: str

    def _summary(self) -> tuple[str, Mapping[str, str], list[str]]:
        fields = {
            str(name): f"{'ok' if ok else 'FAILED'} (score {score:.1f})"
            for name, ok, score in self.table[["ok", "score"]].itertuples()
        }
        title = "No misfit found" if self.ok else "The model does not suit the data"
        return title, fields, self.advice.splitlines()


def check(predictor: Predictor, seed: int, converged: bool) -> Check:
    """Give the report of `Posterior.check`."""
    problem = predictor.problem
    if predictor.size < _DRAWS:
        raise ValueError(
            f"check() needs at least {_DRAWS} draws, but the fit has {predictor.size}."
        )
    if len(problem.records) < _FEWEST_OBSERVATIONS:
        raise ValueError(
            f"check() needs at least {_FEWEST_OBSERVATIONS} observations, but the data have "
            f"{len(problem.records)}."
        )
    rng, cells = np.random.default_rng([_STREAM, seed]), problem.records.own_cells()
    y = encoded_values(predictor, cells)[0]
    limits = Limit.pair(y, problem.likelihood.support.discrete)
    misfits, statistics = Misfits(problem, y, limits), defaultdict(list)
    for found in residuals(predictor, cells, y, limits, _DRAWS, rng):
        for name, values in misfits.measure(found, rng):
            statistics[name].append(values)
    table = judge({name: np.concatenate(parts) for name, parts in statistics.items()})
    advice = remedies(problem, table[~table["ok"]], limits)
    if len(advice) > 1:
        advice.append("One misfit can bring about those after it: mend the first, and check again.")
    if not converged:
        advice.append("The chains have not converged, so this may change: see diagnose().")
    return Check(bool(table["ok"].all()), table, "\n".join(advice) or "Nothing to change.")


def judge(statistics: Mapping[str, Array]) -> pd.DataFrame:
    """Give `Check.table`, from statistics (draws, 1 + REPLICATES) with those of the data first."""
    lines = {}
    for name, values in statistics.items():
        observed, again, draws = values[:, 0], values[:, 1:], len(values)
        excess = observed - again.mean(axis=1)
        # At one draw, the data's statistic varies as the replicates do. The part of that which is
        # between draws averages out, and to ignore this would make the check conservative. It is
        # a difference of two rough estimates, so it may take away no more than half.
        single = again.var(axis=1, ddof=1).mean()
        between = excess.var(ddof=1)
        lasting = np.clip(single * (1 + 1 / REPLICATES) - between, single / 2, single)
        variance = lasting + min(between, 2 * single) / draws + (name in COUNTED)
        score = excess.mean() / np.sqrt(variance) if variance else 0.0
        # So few replicates cannot give a small p-value by counting, but they do give a t-test.
        freedom, tests = draws * (REPLICATES - 1), len(statistics) * (1 + (name in TWO_SIDED))
        tail = special.stdtr(freedom, -abs(score) if name in TWO_SIDED else -score)
        limit = -special.stdtrit(freedom, LEVEL / tests)
        lines[name] = observed.mean(), again.mean(), score, limit, np.minimum(1.0, tail * tests)
    columns = ["observed", "expected", "score", "limit", "p_value"]
    table = pd.DataFrame.from_dict(lines, orient="index", columns=columns).rename_axis("check")
    return table.assign(ok=table["p_value"] >= LEVEL)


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
        is_wider = failed.loc["dispersion", "score"] > 0
        word, misfit = ("more", "wider") if is_wider else ("less", "narrower")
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
        lines.append(
            _skew(bool(failed.loc["skew", "score"] > 0), problem.likelihood.mean_link.name)
        )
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


def _skew(right: bool, link: str) -> str:
    return (
        f"The noise is skewed to the {'right' if right else 'left'}, so intervals miss more often "
        f"{'above' if right else 'below'}. Give Data a value= that is transformed, as by a "
        f"{'logarithm or a root' if right else 'square'} after a shift to positive numbers."
        + ' For positive values, try likelihood="lognormal".'
        * (right and link != "log")
    )
