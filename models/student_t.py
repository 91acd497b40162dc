"""Heavy-tailed noise: (y - x) / scale is Student-t with nu degrees of freedom."""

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
    **prior: Any,
) -> pm.Model:
    """Build the model; scale and nu are learned if None. See `latent` for the other arguments."""
    spread = np.sqrt(np.mean(y**2))
    with pm.Model() as model:
        x = latent(A, B, rows, cols, rank=rank, spread=spread, **prior)
        if scale is None:
            scale = pm.InverseGamma("scale", alpha=1, beta=0.2 * spread)
        if nu is None:
            nu = pm.Pareto("nu", alpha=1, m=2)  # 1 / nu is uniform on (0, 1/2)
        pm.StudentT("y", nu=nu, mu=x, sigma=scale, observed=y)
    return model
