"""Draws for a problem with more observations, from the draws of the one before it."""
