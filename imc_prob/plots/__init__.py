"""Plots. Each draws on ``ax`` if given one, and returns the axes."""

from imc_prob.plots._bounds import error_distribution, error_scaling
from imc_prob.plots._predictions import calibration, predictions
from imc_prob.plots._scores import check, comparison, learning_curve
from imc_prob.plots._structure import associations, inclusion, interactions, variance_explained

__all__ = [
    "associations",
    "calibration",
    "check",
    "comparison",
    "error_distribution",
    "error_scaling",
    "inclusion",
    "interactions",
    "learning_curve",
    "predictions",
    "variance_explained",
]
