"""Whether the model suits the data: each misfit judged against its replicates, and its remedy."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from imc_prob._model.problem import Problem
from imc_prob._results.check import misfits
from imc_prob._results.check.misfits import COUNTED, REPLICATES, TOLERANCES, TWO_SIDED, Limit
from imc_prob._results.predict.prediction import encoded_values
from imc_prob._results.predict.predictor import Predictor
from imc_prob._support.display import Summarised
from imc_prob._support.types import Array
from imc_prob._tables.columns import show
from imc_prob.likelihoods._base import Support, as_likelihood
from imc_prob.likelihoods._robust import tame

LEVEL = 0.01  # the chance that a right model fails any check
_DRAWS = 20
_FEWEST_OBSERVATIONS = 30  # with fewer, the statistics are far from normal
_STREAM = 1701  # keeps the generator apart from others of the same seed

_WORDS = {"row": "rows", "col": "columns"}


@dataclass(frozen=True, repr=False, eq=False)
class Check(Summarised):
    """A report on whether a model suits its data, from `Posterior.check`.

    Attributes
    ----------
    ok : bool
        Whether no misfit matters. A right model fails at most about 1 time in 100.
    table : pandas.DataFrame
        For each check: its statistic as ``observed``, and as ``expected`` from replicates;
        ``score``, their difference in standard errors; ``limit``, the largest score that chance
        explains; an approximate ``p_value``, multiplied by the number of checks; the misfit's
        approximate size, as the share of values by which it moves a tail's ``coverage``, and as a
        share of the ``error``; ``minor``, for one past the limit whose sizes are within 0.015 and
        0.05; and ``ok``, for one that is minor or within the limit.
    advice : str
        What is wrong and which argument to change, with the likeliest cause first.
    """

    ok: bool
    table: pd.DataFrame
    advice: str

    def _summary(self) -> tuple[str, Mapping[str, str], list[str]]:
        fields = {
            str(name): f"{'minor' if minor else 'ok' if ok else 'FAILED'} (score {score:.1f})"
            for name, ok, minor, score in self.table[["ok", "minor", "score"]].itertuples()
        }
        title = "No misfit that matters" if self.ok else "The model does not suit the data"
        return title, fields, self.advice.splitlines()


def check(predictor: Predictor, seed: int, converged: bool) -> Check:
    problem, size = predictor.problem, predictor.size
    if size < _DRAWS:
        raise ValueError(f"check() needs at least {_DRAWS} draws, but the fit has {size}.")
    if len(problem.records) < _FEWEST_OBSERVATIONS:
        raise ValueError(
            f"check() needs at least {_FEWEST_OBSERVATIONS} observations, but the data have "
            f"{len(problem.records)}."
        )
    rng, cells = np.random.default_rng([_STREAM, seed]), problem.records.own_cells()
    y = encoded_values(predictor, cells)[0]
    limits = Limit.pair(y, problem.likelihood.support.discrete)
    measures, sizes = misfits.Misfits(problem, y, limits), misfits.Sizes(problem)
    statistics = defaultdict(list)
    for found in misfits.residuals(predictor, cells, y, limits, _DRAWS, rng):
        sizes.add(found)
        for name, values in measures.measure(found, rng):
            statistics[name].append(values)
    table = judge({name: np.concatenate(parts) for name, parts in statistics.items()})
    shapes = sizes.of_shapes()
    is_chance, table = table.pop("ok"), table.join(sizes.of_checks(table, shapes.max()))
    is_small = ~(table[TOLERANCES.index] > TOLERANCES).any(axis=1)
    table = table.assign(minor=is_small & ~is_chance, ok=is_small | is_chance)
    advice = remedies(problem, table[~table["ok"]], limits, int(shapes["worst"].argmax()))
    if len(advice) > 1:
        advice.append("One misfit can bring about those after it: mend the first, and check again.")
    if minor := ", ".join(table.index[table["minor"]]):
        advice.append(f"Minor, since they hardly move the intervals or the mean: {minor}.")
    if not converged:
        advice.append("The chains have not converged, so this may change: see diagnose().")
    return Check(bool(table["ok"].all()), table, "\n".join(advice) or "Nothing to change.")


def judge(statistics: Mapping[str, Array]) -> pd.DataFrame:
    """Begin `Check.table`, from statistics (draws, 1 + REPLICATES) with those of the data first."""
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


def remedies(problem: Problem, failed: pd.DataFrame, limits: list[Limit], worst: int) -> list[str]:
    """Give a line of advice for each failed line of `Check.table`.

    Where ids have laws of their own, ``worst`` is the place of the one whose tails miss most.
    """
    lines = [
        _pile(problem, word, side, limit, failed.loc[f"{word}_limit", "observed"])
        for word, side, limit in zip(("lower", "upper"), ("left", "right"), limits, strict=True)
        if f"{word}_limit" in failed.index
    ]
    noise = _noise(problem, failed, worst)
    if (lines or noise) and problem.likelihood.support in (Support.REAL, Support.POSITIVE):
        called = as_likelihood("auto").chosen(problem.records, None)
        if called.support is not Support.REAL:  # which explains all of those
            choice = "one for each column" if called.along else f'"{called.name}"'
            fix = f'Use likelihood="auto", which chooses {choice}.'
            lines, noise = [f"The values are not all continuous. {fix}"], []
    if which := _sides(failed, "effects"):
        lines.append(f'The {_named(which)} have levels of their own. Use effects="full" or "bias".')
    if which := _sides(failed, "factors"):
        lines.append(
            f'The {_named(which)} differ in ways that the features miss. Use effects="full".'
        )
    # A level that is left out persists too.
    for side in [] if _sides(failed, "effects") else _sides(failed, "persistence"):
        noise.insert(
            0,
            f"The noise persists along the {_WORDS[side]}, with a correlation of "
            f"{failed.loc[f'{side}_persistence', 'observed']:.2f} from one to the next, so "
            "intervals for totals over them are too narrow. Fit the totals themselves. To predict "
            "one step ahead, give the previous value in Data(..., cell_features=).",
        )
    # A pattern and a misfit of the noise each bring about the other, so the larger goes first.
    sizes = failed[TOLERANCES.index] / TOLERANCES
    if len(pattern := sizes["error"].filter(like="structure")):
        place = len(noise) if sizes["coverage"].max() > pattern.max() else 0
        fix = ', outside the features. Use effects="full", then raise'
        if problem.spec.effects == "full" or "feature_structure" in failed.index:
            fix = ", so intervals for the mean are too narrow. Raise"
        rank = problem.spec.rank
        noise.insert(place, f"A pattern is left in the residuals{fix} rank= above {rank}.")
    return lines + noise


def _noise(problem: Problem, failed: pd.DataFrame, worst: int) -> list[str]:
    likelihood, score, found = problem.likelihood, failed["score"], {}
    if "dispersion" in score:
        word, misfit = ("more", "wider") if score["dispersion"] > 0 else ("less", "narrower")
        found[misfit] = f"The values scatter {word} than the likelihood allows."
    if "zeros" in score:
        found["zeros"] = "There are more zeros than the likelihood allows."
    if which := _sides(failed, "noise"):
        found["uneven"] = f"Some {_named(which)} are noisier than others."
    if "skew" in score:
        side, misses = ("right", "above") if score["skew"] > 0 else ("left", "below")
        needs_transform = {"censored", "precision"} & set(problem.records.column_names)
        misfit = "transform" if needs_transform else "skew"
        found[misfit] = f"The noise is skewed to the {side}, so intervals miss more often {misses}."
    # Symmetric heavy tails would take the mean of skewed noise further from the truth.
    elif "tails" in score:
        misfit = "heavier" if score["tails"] > 0 else "lighter"
        found[misfit] = f"The tails are {misfit} than the likelihood's."
    wanted = {*which, *(e.dim for e in problem.outcome.by_id if "chance" not in e.name)}
    by = "both" if len(wanted) > 1 else "".join(which)
    key = show(problem.records.sides[likelihood.along == "col"].ids[worst])
    return [f"{text} {likelihood.advice(k).format(by=by, id=key)}" for k, text in found.items()]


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
    return (
        f'{found} If they only say "this or beyond", mark them "{side}" in a column, and name it '
        'in Data(..., censored="side"). Predictions may then lie beyond the limit.'
    )
