"""Under a log link, what is not known of a cold id soon gives rates that cannot be."""

import math

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._data import CellPositions, Lookup
from imc_prob._model.draws import Draws
from imc_prob._model.problem import Problem
from imc_prob._support.types import Array, Matrix
from imc_prob._support.warnings import warn
from imc_prob._tables.columns import show

_ROOM = math.log(5)  # above `Outcome.ceiling`, so ten times the largest observed rate
_DRAWS, _ACROSS = 32, 2000  # about how many draws, and ids of the other side, decide


def ceilings(problem: Problem, rows: Lookup, cols: Lookup, at: CellPositions) -> Array | None:
    """Give the largest credible x of some cells. Where one id is cold, the other's values say."""
    if side := problem.likelihood.along:
        k = int(side == "col")
        places = (rows, cols)[k].position[(at.rows, at.cols)[k]]
        return problem.outcome.id_ceilings[k][places] + at.offset
    if (ceiling := problem.outcome.ceiling) is None:
        return None
    if not problem.rows.pooling:  # fits of formats 1 and 2 predict as they did
        return ceiling + at.offset
    i, j = rows.position[at.rows], cols.position[at.cols]
    of_rows, of_cols = problem.outcome.id_ceilings
    own = np.where(i < 0, of_cols[j], of_rows[i])
    return np.asarray(np.where((i < 0) == (j < 0), ceiling, own) + at.offset)


def held_back(problem: Problem, draws: Draws, k: int, ids: pd.Index, design: Matrix) -> Matrix:
    """Move side k's lines towards the training range, until their typical rates are credible."""
    side, other = problem.sides[k], problem.sides[1 - k]
    ceiling: Array | float | None = problem.outcome.ceiling
    some = slice(None, None, 1 + other.size // _ACROSS)
    if problem.likelihood.along == other.name:
        ceiling = problem.outcome.id_ceilings[1 - k][some]
    if ceiling is None or side.entities.features is None:
        return design
    names, marks, limits = side.features.names, side.entities.lines.marks, side.entities.range
    ends = side.features.basis(np.array([limits.low, limits.high]))
    excess = sparse.csr_array(design[:, : len(names)])
    excess.data -= excess.data.clip(*ends[:, excess.indices])
    excess.eliminate_zeros()
    excess = excess @ sparse.diags_array([float(not marks.is_real(name)) for name in names])
    if not (far := np.unique(excess.nonzero()[0])).size:
        return design
    excess.resize(design.shape)
    states = [draws.state(d) for d in range(0, draws.size, 1 + draws.size // _DRAWS)]
    v = np.hstack([problem.factor(1 - k, other.theta(each)[some]) for each in states])
    whole, edge = (
        np.hstack([problem.factor(k, lines @ each[side.key("coef")]) for each in states])
        @ (v.T / len(states))
        for lines in (design[far], design[far] - excess[far])
    )
    over, back = whole - np.maximum(edge, ceiling + _ROOM), np.zeros(len(ids))
    back[far] = np.divide(over, whole - edge, out=np.zeros(over.shape), where=over > 1e-9).max(1)
    for line in np.flatnonzero(back)[:1]:
        name = names[np.argmax(abs(excess[[line], : len(names)].toarray()) / side.features.size)]
        warn(
            f"{name!r} of {show(ids[line])} is so far outside the training range that its rates "
            "would pass ten times the largest observed. Such ids are predicted as if nearer. If "
            f"it is skewed, take its log; to follow the straight line, give Data real={name!r}."
        )
    return design - sparse.diags_array(back) @ excess
