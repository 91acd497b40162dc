"""A Metropolis step for a few parameters that the observations tie closely together."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from imc_prob._support.types import Array

_NUDGE = 1e-6  # of finite differences, whose errors only shape the proposal
_DF = 8.0  # a normal proposal could not lead back to a far start, and so could not leave it
_STEEPEST = 6.0  # in root mean squares; an outlier's slope would overstate the curvature
_LONGEST = 1.0  # of the move to the proposal's centre


def newton_step(rng: Generator, terms: Callable[[Array], Array], old: Array) -> Array:
    """Move a point whose log density is the sum of ``terms``, and whose prior sds are about 1.

    The proposal is a Student-t around a Newton step. Its precision is the sum of the outer products
    of the terms' gradients, so with many terms it is close to an independent draw. Steep terms
    make its steps short, so far from the peak it needs bounded slopes, as heavy tails give.
    """

    def survey(point: Array) -> tuple[float, Array, Array]:
        here, unit = terms(point), np.eye(point.size)
        slopes = np.array([terms(point + _NUDGE * each) - here for each in unit]) / _NUDGE
        most = _STEEPEST * np.sqrt(np.einsum("kc,kc->k", slopes, slopes)[:, None] / here.size)
        usual = np.clip(slopes, -most, most)
        curvatures, axes = np.linalg.eigh(usual @ usual.T)
        root = axes * (np.maximum(curvatures, 0) + 1) ** -0.5
        step = root @ (slopes.sum(axis=1) @ root)
        return here.sum(), point + step / max(1, np.abs(step).max() / _LONGEST), root

    def log_proposal(point: Array, centre: Array, root: Array) -> float:
        white = np.linalg.solve(root, point - centre)
        return -np.linalg.slogdet(root)[1] - (_DF + old.size) / 2 * np.log1p(white @ white / _DF)

    before, centre, root = survey(old)
    new = centre + root @ rng.standard_normal(old.size) * np.sqrt(_DF / rng.chisquare(_DF))
    after, *back = survey(new)
    gain = after - before + log_proposal(old, *back) - log_proposal(new, centre, root)
    return new if gain > -rng.standard_exponential() else old
