"""Plots. Each draws on ``ax`` if given one, and returns the axes."""

from imc_prob.plots._bounds import error_distribution, error_scaling

__all__ = ["error_distribution", "error_scaling"]
