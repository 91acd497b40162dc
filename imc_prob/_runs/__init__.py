"""Runs of several Gibbs chains: their plans, budgets, thinning and scheduling."""
