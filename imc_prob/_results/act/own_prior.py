"""The prior of an id's own effects, given the shared parameters."""

import numpy as np
from numpy.random import Generator

from imc_prob._data.joining import unknown_parts
from imc_prob._model.draws import Draws
from imc_prob._model.sides import Side
from imc_prob._support.types import Array
from imc_prob._tables.columns import show_some

_SLIGHT = 0.01  # of a group's prior variance
_TRIES = 16  # draws of an unseen category's coefficients, whose mean square is their variance


class OwnPrior:
    """The variances of some ids' effects.

    What the fit's features cannot say of a late id (an unseen category or tag, or the part of a
    kernel outside its basis) is stored with its own effects, so it adds to their variance.
    """

    def __init__(self, side: Side, ids: Array, is_late: Array) -> None:
        self._side, self._late, self._size = side, np.flatnonzero(is_late), len(ids)
        self._leftover, self._unseen = unknown_parts(side.entities, ids[is_late])
        lost = (self._leftover.sum(axis=1) > _SLIGHT) | (self._unseen > 0)
        if not side.has_own_factors and lost.any():
            raise ValueError(
                f"The fit's features do not describe the {side.name} ids "
                f"{show_some(side.entities.ids[ids[is_late][lost]])} in full (they have an unseen "
                'category or tag, or lie outside a group\'s basis), and under effects="bias" they '
                "have no factors of their own to take up the rest. Use refit=True."
            )

    def sd(self, rng: Generator, draws: Draws) -> Array:
        """Give the standard deviations (ids, d, draws), for flat draws."""
        side, first = self._side, self._side.first_own
        variance = np.repeat(draws[side.key("own_sd")].T[None] ** 2, self._size, axis=0)
        if side.groups:
            by_group = draws[side.key("group_sd")][..., first:].transpose(1, 2, 0) ** 2
            variance[self._late] += np.tensordot(self._leftover, by_group, 1)
        if self._unseen.any():
            squares = sum(side.draw_new_feature(rng, draws) ** 2 for _ in range(_TRIES))
            variance[self._late] += np.multiply.outer(self._unseen, np.transpose(squares) / _TRIES)
        return np.sqrt(variance)
