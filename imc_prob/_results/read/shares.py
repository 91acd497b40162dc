"""The shares of the matrix's variance, by the part of the model that they come from."""

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from imc_prob._model.problem import Problem
from imc_prob._results.predict import matrix
from imc_prob._results.predict.noise import noise_variance
from imc_prob._results.predict.predictor import Predictor
from imc_prob._results.read.components import Interaction
from imc_prob._support.checks import check_probability
from imc_prob._support.types import Array, State

_MOST_DRAWS = 1000
_MOST_CELLS = 20_000
_AGREEMENT = 0.2  # of a component that counts as found; spare ones reach about 0.1
_FEATURE_PAIRS, _OWN_PAIRS = "feature interactions", "own interactions"
_CELL_FEATURES = "cell features"


def variance_explained(predictor: Predictor, prob: float) -> pd.DataFrame:
    check_probability("prob", prob)
    predictor = predictor.thinned(_MOST_DRAWS)
    problem, sample = predictor.problem, matrix.sampled_cells(predictor.problem)
    noise = noise_variance(predictor, sample, np.zeros(len(sample), dtype=np.intp))[0]
    splits = [_Split(problem, 0), _Split(problem, 1)]
    cells = _CellTerm(problem) if problem.cell_features else None
    states = map(predictor.draws.state, range(predictor.size))
    table = pd.DataFrame([_variances(splits, cells, state) for state in states]).assign(noise=noise)
    order = [each.features for each in splits] + [_FEATURE_PAIRS, _CELL_FEATURES]
    order += [name for each in splits for name in each.groups] + [each.own for each in splits]
    rows, cols = splits
    with_own = {
        _owners(splits, *pair)[0]: pair
        for pair in ((rows.features, cols.own), (rows.own, cols.features), (rows.own, cols.own))
        if pair[0] in rows.interacting and pair[1] in cols.interacting
    }
    table = table[[name for name in (*order, *with_own, "noise") if name in table]]
    shares = table.div(table.sum(axis=1), axis=0).rename_axis(columns="part")
    found = pd.DataFrame(matrix.interval_columns(shares.to_numpy().T, prob), shares.columns)
    # Every spare component takes a little of the noise, and the draws are sure of their sum.
    for name, pair in with_own.items():
        weak = shares[name] * _Pair(predictor, splits, pair).weak_part(predictor)
        found.loc[name, "lower"] = (shares[name] - weak).quantile((1 - prob) / 2)
        shares["noise"] += weak
    found.loc["noise", "upper"] = shares["noise"].quantile((1 + prob) / 2)
    return found


class _Split:
    """One side's factors, as the sum of a mean and of centred parts."""

    def __init__(self, problem: Problem, k: int) -> None:
        side = problem.sides[k]
        self.side, self.factor = side, partial(problem.factor, k)
        self.features, self.own = f"{side.name} features", f"{side.name} effects"
        self.groups = [each.label for each in side.groups]
        self.parts = {each.label: each for each in side.effects if each is not side.constant}
        self.interacting = [label for label, each in self.parts.items() if each.factors]

    def part(self, state: State, name: str) -> Array:
        """Give one summand (ids, width) of theta."""
        return self.parts[name].value(state, self.side.width)


class _Pair(Interaction):
    """The product of one part of the rows' factors and one of the columns'."""

    def __init__(self, predictor: Predictor, splits: list[_Split], names: tuple[str, str]) -> None:
        super().__init__(predictor)
        self._parts = list(zip(splits, names, strict=True))

    def factors(self, state: State) -> list[Array]:
        return [split.part(state, name)[:, : split.side.rank] for split, name in self._parts]

    def centred(self, k: int, factor: Array) -> Array:
        return factor - self.weights[k][:, 0] ** 2 @ factor

    def weak_part(self, predictor: Predictor) -> Array:
        """Give the share (draws,) of its variance beyond the components that the draws agree on."""
        found, weak = int(np.cumprod(self.agreement() > _AGREEMENT).sum()), np.ones(predictor.size)
        for draw in range(predictor.size if found else 0):
            u, v = map(_spread, self.factors(predictor.draws.state(draw)))
            squares = np.sort(np.abs(np.linalg.eigvals(u @ v)))[::-1]
            weak[draw] = squares[found:].sum() / (squares.sum() or 1.0)
        return weak


class _CellTerm:
    """The cell features' term, on a sample of the observations."""

    def __init__(self, problem: Problem) -> None:
        assert problem.cell_features is not None
        self._at = problem.outcome.at.take(matrix.some(len(problem.outcome.at), _MOST_CELLS))
        design = problem.cell_features.design(self._at)
        self._design = design - design.mean(axis=0)

    def regression(self, state: State, u: Array, v: Array) -> tuple[Array, float]:
        """Regress it on the rows' means, the columns' means and the rest, each of variance 1.

        Gives the three slopes, and the variance that is left.
        """
        u_mean, v_mean = u.mean(axis=0), v.mean(axis=0)
        rows, cols = u[self._at.rows] - u_mean, v[self._at.cols] - v_mean
        strata = np.column_stack([rows @ v_mean, cols @ u_mean, np.einsum("ck,ck->c", rows, cols)])
        sds = strata.std(axis=0)
        strata = (strata - strata.mean(axis=0)) / np.where(sds > 0, sds, 1.0)
        term = self._design @ state["cell_weights"]
        slopes = np.linalg.lstsq(strata, term, rcond=None)[0]
        return slopes, float(np.var(term - strata @ slopes))


def _owners(splits: list[_Split], a: str, b: str) -> list[str]:
    """Name the parts that share the interaction of the rows' part a and the columns' part b."""
    rows, cols = splits
    if groups := [name for name in (a, b) if name in rows.groups + cols.groups]:
        return groups
    alike = {(rows.features, cols.features): _FEATURE_PAIRS, (rows.own, cols.own): _OWN_PAIRS}
    return [alike.get((a, b), f"{a} x {b}")]


def _spread(factor: Array) -> Array:
    centred = factor - factor.mean(axis=0)
    return centred.T @ centred / len(factor)


def _variances(splits: list[_Split], cells: _CellTerm | None, state: State) -> dict[str, float]:
    """Split one draw's variance of x over the whole matrix.

    The rows' means, the columns' means and the rest are orthogonal, so each has its exact variance.
    Within each, parts may overlap, and they share it in proportion to their own variances.
    """
    rows, cols = splits
    factors = [each.factor(each.side.theta(state)) for each in splits]
    u_parts, v_parts = ({n: _spread(s.factor(s.part(state, n))) for n in s.parts} for s in splits)
    (u_mean, u), (v_mean, v) = ((each.mean(axis=0), _spread(each)) for each in factors)
    pairs: dict[str, float] = defaultdict(float)
    for a in rows.interacting:
        for b in cols.interacting:
            for name in (owners := _owners(splits, a, b)):
                pairs[name] += np.sum(u_parts[a] * v_parts[b]) / len(owners)
    strata: list[tuple[Any, dict[str, Any]]] = [
        (v_mean @ u @ v_mean, {name: v_mean @ a @ v_mean for name, a in u_parts.items()}),
        (u_mean @ v @ u_mean, {name: u_mean @ a @ u_mean for name, a in v_parts.items()}),
        (np.sum(u * v), pairs),
    ]
    found: dict[str, Any] = defaultdict(float)
    slopes = np.zeros(len(strata))
    if cells is not None:
        slopes, found[_CELL_FEATURES] = cells.regression(state, *factors)
    for (total, parts), slope in zip(strata, slopes, strict=True):
        if slope:  # the cell features add to this stratum, or cancel it
            joint = (np.sqrt(max(total, 0.0)) + slope) ** 2 / (total + slope**2)
            found[_CELL_FEATURES] += joint * slope**2
            total *= joint
        for name, variance in parts.items():
            found[name] += total * variance / (sum(parts.values()) or 1.0)
    return found
