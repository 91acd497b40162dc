"""Bayesian inductive matrix completion."""
