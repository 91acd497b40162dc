"""Skewed, heavy-tailed noise: the skew t of Jones and Faddy, with its mode at x."""

from typing import Any

import numpy as np
import pymc as pm

from models.factors import latent


def build(
    A: np.ndarray,
    B: np.ndarray,
    rows: np.ndarray,
    cols: np.ndarray,
    y: np.ndarray,
    *,
    rank: int,
    scale: float | None = None,
    nu: float | None = None,
    skew: float | None = None,
    **prior: Any,
) -> pm.Model:
    """Build the model; scale, nu and skew are learned if None. See `latent` for the rest."""
    spread = np.sqrt(np.mean(y**2))
    with pm.Model() as model:
        x = latent(A, B, rows, cols, rank=rank, spread=spread, **prior)
        if scale is None:
            scale = pm.InverseGamma("scale", alpha=1, beta=0.2 * spread)
        if nu is None:
            nu = pm.Pareto("nu", alpha=1, m=2)  # 1 / nu is uniform on (0, 1/2)
        if skew is None:
            skew = pm.Normal("skew", 0, 1)
        # The left tail has 2a degrees of freedom and the right 2b. The fewer of the two is nu.
        a = nu / 2 * pm.math.exp(pm.math.maximum(skew, 0))
        b = nu / 2 * pm.math.exp(pm.math.maximum(-skew, 0))
        sigma = scale * 4 * a * b / (a + b) ** 2
        mode = (a - b) * pm.math.sqrt((a + b) / ((2 * a + 1) * (2 * b + 1)))
        pm.SkewStudentT("y", a=a, b=b, mu=x - sigma * mode, sigma=sigma, observed=y)
    return model
