"""Saved fits and checkpoints, with one module for each old format."""
