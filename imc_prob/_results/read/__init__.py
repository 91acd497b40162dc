"""What a fit says of the model: coefficients, components, shares and ArviZ's groups."""
