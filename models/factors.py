"""X = A P Q B at the observed cells, with a sparse or a dense prior on P and Q."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

PRIORS = ("spike_slab", "horseshoe", "laplace", "normal")


def latent(
    A: np.ndarray,
    B: np.ndarray,
    rows: np.ndarray,
    cols: np.ndarray,
    *,
    rank: int,
    spread: float,
    prior: str = "spike_slab",
    prior_scale: float | None = None,
    inclusion: float | None = None,
    spike_ratio: float = 0.0,
    alpha: float = 2.0,
    beta: float = 1.0,
    concentration: float = 0.5,
) -> Any:
    """Add P and Q to the enclosing model, and give ``X[rows, cols]``.

    Parameters
    ----------
    A, B : arrays of shape (n1, r1) and (r2, n2)
    rows, cols : integer arrays of shape (m,)
    rank : int
    spread : float
        The typical size of an entry of X, which sizes a learned prior.
    prior : {"spike_slab", "horseshoe", "laplace", "normal"}
    prior_scale : float, optional
        The slab's sd, the Laplace scale or the normal sd. If None, it is relative to the size of
        each feature. P's is then learned and Q's is fixed, since P c and Q / c fit alike.
    inclusion : float, optional
        The probability of the slab. If None, each feature learns its own.
    spike_ratio : float
        The spike's sd over the slab's. 0 is a point mass, which NUTS cannot sample.
    alpha, beta, concentration : float
        Learned inclusions are ``Beta(concentration * d, concentration * (1 - d))``, where the
        matrix's density d is ``Beta(alpha, beta)``.
    """
    if prior not in PRIORS:
        raise ValueError(f"prior must be one of {PRIORS}, not {prior!r}.")
    (_, r1), (r2, _) = A.shape, B.shape
    learns_inclusion = prior == "spike_slab" and inclusion is None
    mean_density = alpha / (alpha + beta) if learns_inclusion else None
    scale_p = scale_q = prior_scale
    if prior_scale is None:
        shape = () if prior in ("spike_slab", "horseshoe") else (rank,)
        size = spread / np.sqrt(rank) / reach(prior, r1, mean_density)
        learned = pm.HalfStudentT("P_scale", nu=4, sigma=size, shape=shape)
        scale_p = learned / np.sqrt(np.mean(A**2, axis=0))[:, None]
        scale_q = 1 / reach(prior, r2, mean_density) / np.sqrt(np.mean(B**2, axis=1))
    weight_p = weight_q = inclusion
    if learns_inclusion:
        weight_p = inclusions("P", r1, alpha, beta, concentration)[:, None]
        weight_q = inclusions("Q", r2, alpha, beta, concentration)[None, :]
    P = factor("P", (r1, rank), prior, scale_p, weight_p, spike_ratio)
    Q = factor("Q", (rank, r2), prior, scale_q, weight_q, spike_ratio)
    return (pt.dot(A, P)[rows] * pt.dot(B.T, Q.T)[cols]).sum(axis=1)


def inclusions(name: str, n_features: int, alpha: float, beta: float, concentration: float) -> Any:
    """Add each feature's probability of the slab, around a density of the whole matrix."""
    density = pm.Beta(f"{name}_density", alpha, beta)
    inside, outside = concentration * density, concentration * (1 - density)
    return pm.Beta(f"{name}_inclusion", inside, outside, shape=n_features)


def reach(prior: str, n_features: int, mean_density: float | None) -> float:
    """Give the size of a'p for features of size 1 and a prior of scale 1."""
    if mean_density is not None:
        return np.sqrt(mean_density * n_features)
    terms = {"spike_slab": min(n_features, 4), "laplace": 2 * n_features, "normal": n_features}
    terms["horseshoe"] = n_features * 4 / (max(n_features, 4) + 4)
    return np.sqrt(terms[prior])


def factor(
    name: str, shape: tuple[int, int], prior: str, scale: Any, inclusion: Any, spike_ratio: float
) -> Any:
    """Add a matrix with independent entries."""
    if prior == "normal":
        return pm.Normal(name, 0, scale, shape=shape)
    if prior == "laplace":
        return pm.Laplace(name, 0, scale, shape=shape)
    if prior == "horseshoe":
        n_features, rank = shape if name == "P" else shape[::-1]
        tau = pm.HalfCauchy(f"{name}_global", min(1, 4 / n_features), shape=rank)
        tau = scale * (tau if name == "P" else tau[:, None])
        local = pm.HalfCauchy(f"{name}_local", 1, shape=shape)
        regularised = pt.sqrt(scale**2 * local**2 / (scale**2 + tau**2 * local**2))
        return pm.Deterministic(name, pm.Normal(f"{name}_z", shape=shape) * tau * regularised)
    if spike_ratio > 0:
        weights = pt.stack([1 - inclusion, inclusion], axis=-1)
        parts = [pm.Normal.dist(0, sd, shape=shape) for sd in (spike_ratio * scale, scale)]
        return pm.Mixture(name, weights, parts, shape=shape)
    slab = pm.Normal(f"{name}_slab", 0, scale, shape=shape)
    included = pm.Bernoulli(f"{name}_included", inclusion, shape=shape)
    return pm.Deterministic(name, slab * included)
