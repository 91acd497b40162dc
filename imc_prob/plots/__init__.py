"""Plots. Each draws on ``ax`` if given one, and returns the axes."""

from imc_prob.plots._bounds import error_distribution, error_scaling
from imc_prob.plots._check import check
from imc_prob.plots._comparison import comparison
from imc_prob.plots._features import inclusion, interactions
from imc_prob.plots._predictions import calibration, predictions
from imc_prob.plots._structure import associations, variance_explained

__all__ = [
    "associations",
    "calibration",
    "check",
    "comparison",
    "error_distribution",
    "error_scaling",
    "inclusion",
    "interactions",
    "predictions",
    "variance_explained",
]
