"""Overdispersed counts, with mean mu = exp(x) and variance mu + mu^2 / dispersion."""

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
    dispersion: float | None = None,
    **prior: Any,
) -> pm.Model:
    """Build the model; dispersion is learned if None. See `latent` for the other arguments."""
    with pm.Model() as model:
        x = latent(A, B, rows, cols, rank=rank, spread=1.0, **prior)
        if dispersion is None:
            dispersion = pm.LogNormal("dispersion", mu=1, sigma=2)
        pm.NegativeBinomial("y", mu=pm.math.exp(x), alpha=dispersion, observed=y)
    return model
