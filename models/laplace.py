"""Laplace noise: p(y | x) = exp(-|y - x| / scale) / (2 scale)."""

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
    **prior: Any,
) -> pm.Model:
    """Build the model; scale is learned if None. See `latent` for the other arguments."""
    spread = np.sqrt(np.mean(y**2))
    with pm.Model() as model:
        x = latent(A, B, rows, cols, rank=rank, spread=spread, **prior)
        if scale is None:
            scale = pm.InverseGamma("scale", alpha=1, beta=0.2 * spread)
        pm.Laplace("y", mu=x, b=scale, observed=y)
    return model
