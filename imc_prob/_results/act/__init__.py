"""What to do after a fit: choose the next cells, and take in their values."""
