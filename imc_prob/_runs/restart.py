"""Start the chains of a problem where those of a smaller one stand."""

import numpy as np
import pandas as pd
from scipy.sparse.linalg import lsqr

from imc_prob._model.labels import coords
from imc_prob._model.parameters import starting_state
from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side
from imc_prob._support.types import Array, State

_DAMPING = 1.0  # keeps a group's coefficients small along directions that the ids hardly span


def carried_over(old: Problem, state: State, new: Problem, places: tuple[Array, ...]) -> State:
    """Give a state of ``new`` with nearly the same x. ``places`` has the old ids among the new.

    Features, centres and bases were learned again, so values go by their labels, and what the
    old problem lacked has its usual start.
    """
    had, values = old.named(state), new.named(starting_state(new.parameters))
    before, labels = coords(old), coords(new)
    moves = {
        dim: pd.Index(labels[dim]).get_indexer(before[dim])
        for dim in before.keys() & labels.keys() - {"row", "col"}
    }
    for side, place in zip(new.sides, places, strict=True):
        moves[side.name] = place
        moves |= {f"{side.name}_feature": place} if side.features.is_identity else {}
    # Fits of format 1 or 2 have an inclusion of the same name along other dims.
    for name, dims in {each[:2] for each in old.variables} & {each[:2] for each in new.variables}:
        kept = [np.flatnonzero(moves[dim] >= 0) for dim in dims]
        targets = [moves[dim][lines] for dim, lines in zip(dims, kept, strict=True)]
        values[name][np.ix_(*targets)] = had[name][np.ix_(*kept)]
    start = new.packed(values)
    for earlier, side, place in zip(old.sides, new.sides, places, strict=True):
        theta = earlier.theta(state)
        theta[:, side.rank :] += (old.outcome.centre - new.outcome.centre) * (side.name == "row")
        _match(side, start, place, theta)
    return start


def _match(side: Side, state: State, ids: Array, theta: Array) -> None:
    """Set the constant, the groups and the own effects so that some ids have this theta."""
    coef, own = state[side.key("coef")], state[side.key("own")]
    free = np.arange(side.n_features, side.n_lines)
    coef[free[side.has_constant :]] = 0
    if free.size:
        gap, design = theta - side.theta(state)[ids], side.matrix[ids][:, free]
        for k in range(side.width):
            # The columns' bias has no constant: the intercept is the rows'.
            skip = int(side.has_constant and side.constant_sd[k] == 0)
            if free.size > skip:
                coef[free[skip:], k] += lsqr(design[:, skip:], gap[:, k], _DAMPING)[0]
    own[ids] += (theta - side.theta(state)[ids])[:, side.first_own :]
