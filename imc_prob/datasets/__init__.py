"""Real data that comes with the package."""

from imc_prob.datasets._flights import load_flights

__all__ = ["load_flights"]
