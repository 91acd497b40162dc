"""Ordered levels 0, 1, ...: Pr(y <= k) = Phi(cutpoints[k] - x)."""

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
    cutpoints: np.ndarray | None = None,
    **prior: Any,
) -> pm.Model:
    """Build the model; cutpoints are learned if None. See `latent` for the other arguments."""
    with pm.Model() as model:
        x = latent(A, B, rows, cols, rank=rank, spread=1.0, **prior)
        if cutpoints is None:
            first = pm.Normal("first_cut", 0, 2.5)
            gaps = pm.LogNormal("cut_gaps", -0.5, 1, shape=int(y.max()) - 1) if y.max() > 1 else []
            cutpoints = first + pm.math.concatenate([[0.0], gaps]).cumsum()
        pm.OrderedProbit("y", eta=x, cutpoints=cutpoints, compute_p=False, observed=y)
    return model
