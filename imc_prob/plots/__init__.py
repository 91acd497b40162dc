"""Plots. Each draws on ``ax`` if given one, and returns the axes."""
