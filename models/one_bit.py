"""One-bit values: Pr(y = 1) = F(x), for the logistic or the standard normal F."""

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
    link: str = "logit",
    **prior: Any,
) -> pm.Model:
    """Build the model, for y of 0 and 1. See `latent` for the other arguments."""
    spread = {"logit": np.pi / np.sqrt(3), "probit": 1.0}[link]
    with pm.Model() as model:
        x = latent(A, B, rows, cols, rank=rank, spread=spread, **prior)
        if link == "probit":  # as log odds, since F(x) itself rounds to 1 beyond x = 8
            x = pm.logcdf(pm.Normal.dist(), x) - pm.logcdf(pm.Normal.dist(), -x)
        pm.Bernoulli("y", logit_p=x, observed=y)
    return model
