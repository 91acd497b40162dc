"""Successes out of trials: y is binomial, with the chance 1 / (1 + exp(-x))."""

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
    trials: np.ndarray,
    **prior: Any,
) -> pm.Model:
    """Build the model, for y successes in the trials. See `latent` for the other arguments."""
    with pm.Model() as model:
        x = latent(A, B, rows, cols, rank=rank, spread=np.pi / np.sqrt(3), **prior)
        pm.Binomial("y", n=trials.astype(int), logit_p=x, observed=y)
    return model
