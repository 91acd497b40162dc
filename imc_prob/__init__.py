"""Bayesian inductive matrix completion."""

from imc_prob import likelihoods, priors
from imc_prob._data import Data
from imc_prob._theory.bound import error_bound
from imc_prob._theory.simulation import simulate

__all__ = ["Data", "error_bound", "likelihoods", "priors", "simulate"]
