"""Whether to trust a fit: convergence, misfits and leave-one-out densities."""
