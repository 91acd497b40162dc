"""Counts: y ~ Poisson(exp(x)), or Poisson(max(x, x_min)) under the identity link."""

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
    x_min: float | None = None,
    **prior: Any,
) -> pm.Model:
    """Build the model; an x_min selects the identity link. See `latent` for the other arguments."""
    spread = 1.0 if x_min is None else max(np.sqrt(np.mean(y**2)), x_min)
    with pm.Model() as model:
        x = latent(A, B, rows, cols, rank=rank, spread=spread, **prior)
        rate = pm.math.exp(x) if x_min is None else pm.math.maximum(x, x_min)
        pm.Poisson("y", mu=rate, observed=y)
    return model
