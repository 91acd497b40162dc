"""Real values, of which some are only known to lie beyond a limit, each with its own precision."""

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
    side: np.ndarray,
    spread: float,
    precision: np.ndarray | float = 1.0,
    noise: str = "gaussian",
    **prior: Any,
) -> pm.Model:
    """Build the model. Where side is "left" or "right", y is the limit.

    spread is the root mean square of the true values. noise is "gaussian", "laplace" or
    "student_t", and its variance is divided by the precision. See `latent` for the rest.
    """
    with pm.Model() as model:
        x = latent(A, B, rows, cols, rank=rank, spread=spread, **prior)
        size = spread * np.sqrt(np.median(precision))
        common = pm.InverseGamma("sigma" if noise == "gaussian" else "scale", 1, 0.2 * size)
        scale = common / np.sqrt(precision)
        if noise == "student_t":
            true = pm.StudentT.dist(pm.Pareto("nu", alpha=1, m=2), mu=x, sigma=scale)
        else:
            true = pm.Normal.dist(x, scale) if noise == "gaussian" else pm.Laplace.dist(x, scale)
        lower, upper = np.where(side == "left", y, -np.inf), np.where(side == "right", y, np.inf)
        pm.Censored("y", true, lower=lower, upper=upper, observed=y)
    return model
