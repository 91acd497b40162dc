"""The error bound, simulated problems with a known truth, and fits set against both."""
