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
    by_col: bool = False,
    **prior: Any,
) -> pm.Model:
    """Build the model; dispersion is learned if None. See `latent` for the other arguments.

    With by_col, each column multiplies the dispersion by a partially pooled factor.
    """
    with pm.Model() as model:
        x = latent(A, B, rows, cols, rank=rank, spread=1.0, **prior)
        if dispersion is None:
            dispersion = pm.LogNormal("dispersion", mu=1, sigma=2)
        if by_col:
            sd = pm.HalfStudentT("col_log_scale_sd", nu=4, sigma=1)
            logs = pm.Normal("col_log_scale", 0, sd, shape=B.shape[1])
            dispersion = dispersion * pm.math.exp(logs[cols])
        pm.NegativeBinomial("y", mu=pm.math.exp(x), alpha=dispersion, observed=y)
    return model
