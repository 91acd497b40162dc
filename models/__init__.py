"""The model X = A P Q B in plain PyMC, with one file for each noise model."""
