"""Positive values: ln y ~ Normal(x, sigma)."""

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
    sigma: float | None = None,
    **prior: Any,
) -> pm.Model:
    """Build the model; sigma is learned if None. See `latent` for the other arguments."""
    spread = np.sqrt(np.mean(np.log(y) ** 2))
    with pm.Model() as model:
        x = latent(A, B, rows, cols, rank=rank, spread=spread, **prior)
        if sigma is None:
            sigma = pm.InverseGamma("sigma", alpha=1, beta=0.2 * spread)
        pm.LogNormal("y", mu=x, sigma=sigma, observed=y)
    return model
