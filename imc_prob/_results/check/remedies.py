"""What each failed check means, and which argument mends it."""

import pandas as pd

from imc_prob._model.problem import Problem
from imc_prob._results.check.residuals import Limit
from imc_prob.likelihoods._robust import tame

_WORDS = {"row": "rows", "col": "columns"}
_FIXABLE = ("sigma", "scale", "nu", "dispersion", "cutpoints")  # the likelihoods' arguments
_MOST_LEVELS = 11  # of a rating
_DEPENDENT_TRIALS = (
    "The trials of a line seem not to be independent. Raise rank=, or fit each line's share with "
    'likelihood="student_t" and Data(..., precision=) for the trials.'
)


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
    if "dispersion" in failed.index:
        lines.append(_dispersion(problem, failed.loc["dispersion", "score"] > 0))
    if "zeros" in failed.index:
        lines.append(_zeros(problem))
    if which := _sides(failed, "noise"):
        lines.append(_noise(problem, which))
    if "tails" in failed.index:
        lines.append(_tails(problem, failed.loc["tails", "score"] > 0))
    if "skew" in failed.index:
        lines.append(_skew(failed.loc["skew", "score"] > 0))
    return lines


def _sides(failed: pd.DataFrame, check: str) -> list[str]:
    return [side for side in _WORDS if f"{side}_{check}" in failed.index]


def _named(sides: list[str]) -> str:
    return " and ".join(_WORDS[side] for side in sides)


def _pile(problem: Problem, word: str, side: str, limit: Limit, count: float) -> str:
    found = f"{count:,.0f} values are piled at the {word} limit, {limit.value:g}."
    if problem.likelihood.name == "binomial":
        return f"{found} {_DEPENDENT_TRIALS}"
    if problem.likelihood.discrete:
        return f'{found} If the counts stop there, use likelihood="ordinal".'
    y = problem.response.y
    if limit.value in y[~tame(y)]:
        return f"{found} It is far from the rest: if it is a code for a missing value, use NaN."
    if (levels := problem.response.distinct[0].size) <= _MOST_LEVELS:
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


def _dispersion(problem: Problem, wider: bool) -> str:
    likelihood = problem.likelihood
    found = f"The values scatter {'more' if wider else 'less'} than the likelihood allows."
    if fixed := [name for name in _FIXABLE if getattr(likelihood, name, None) is not None]:
        return f"{found} Leave out {'= and '.join(fixed)}=, so that the fit learns the noise."
    if likelihood.name == "binomial":
        return f"{found} {_DEPENDENT_TRIALS}"
    if likelihood.name == "poisson" and wider:
        return f'{found} Use likelihood="negative_binomial".'
    if likelihood.name in ("poisson", "negative_binomial") and not wider:
        return f'{found} With few distinct values use likelihood="ordinal", or else "gaussian".'
    return f"{found} Try another likelihood=, and choose with compare()."


def _zeros(problem: Problem) -> str:
    found = "There are more zeros than the likelihood allows."
    if problem.likelihood.name == "poisson":
        return f'{found} Use likelihood="negative_binomial".'
    return (
        f'{found} If some mean "not measured", drop those lines. If not, fit value > 0 with '
        'likelihood="bernoulli" for the chance of a zero.'
    )


def _noise(problem: Problem, sides: list[str]) -> str:
    likelihood, found = problem.likelihood, f"Some {_named(sides)} are noisier than others."
    if not likelihood.discrete:
        wanted = {*sides, *(each.dim for each in problem.response.noise if each.dim in _WORDS)}
        by = "both" if len(wanted) > 1 else sides[0]
        return f'{found} Use ip.likelihoods.{type(likelihood).__name__}(scale_by="{by}").'
    if likelihood.name == "poisson":
        return f'{found} Use likelihood="negative_binomial".'
    return (
        f"{found} This likelihood has one noise level, so their intervals are too narrow. Only "
        'the real-valued ones take scale_by=, as in Gaussian(scale_by="both").'
    )


def _tails(problem: Problem, heavier: bool) -> str:
    name = problem.likelihood.name
    found = f"The tails are {'heavier' if heavier else 'lighter'} than the likelihood's."
    if heavier and name == "poisson":
        return f'{found} Use likelihood="negative_binomial".'
    if heavier and name in ("gaussian", "laplace"):
        by = getattr(problem.likelihood, "scale_by", None)
        wanted = f'ip.likelihoods.StudentT(scale_by="{by}")' if by else '"student_t"'
        return f"{found} Use likelihood={wanted}."
    if not heavier and name in ("laplace", "student_t"):
        return f'{found} Use likelihood="gaussian", or "student_t" with nu learned.'
    if heavier:
        return f"{found} Look for faulty values among those with the lowest elpd in loo()."
    return f"{found} Wide intervals are then on the safe side, and narrow ones cover too little."


def _skew(right: bool) -> str:
    return (
        f"The noise is skewed to the {'right' if right else 'left'}, so intervals miss more often "
        f"{'above' if right else 'below'}. Give Data a value= that is transformed, as by a "
        f"{'logarithm or a root' if right else 'square'} after a shift to positive numbers."
    )
