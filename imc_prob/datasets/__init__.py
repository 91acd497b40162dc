"""Real data that comes with the package."""

from imc_prob.datasets._flights import Flights, load_flights

__all__ = ["Flights", "load_flights"]
