"""Runs of several Gibbs chains: one sampling loop, and the memory that it needs."""
