"""Zeros beside positive values: Pr(y > 0) = Phi(a + b (x - pivot)), and ln y ~ Normal(x, sigma)."""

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
    **prior: Any,
) -> pm.Model:
    """Build the model. See `latent` for the other arguments."""
    positive = y > 0
    logs = np.log(y[positive])
    spread = np.sqrt(np.mean(logs**2))
    with pm.Model() as model:
        x = latent(A, B, rows, cols, rank=rank, spread=spread, **prior)
        sigma = pm.InverseGamma("sigma", alpha=1, beta=0.2 * spread)
        level = pm.Normal("chance_level", 0, 2.5)
        slope = pm.LogNormal("chance_slope", -np.log(spread), 1)
        chance = pm.math.invprobit(level + slope * (x - logs.mean()))
        pm.Bernoulli("positive", p=chance, observed=positive)
        pm.LogNormal("amount", mu=x[positive], sigma=sigma, observed=y[positive])
    return model
