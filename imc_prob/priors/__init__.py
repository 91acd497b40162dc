"""Priors on the entries of P and Q.

`IMC` takes one of these objects, its name (``"spike_slab"``, ``"horseshoe"``, ``"laplace"`` or
``"normal"``) or a pair, for P and for Q. A number is fixed, in the raw units of the features and
the response. None is learned, relative to the size of each feature and of the response.
Their constructors and fields are public; their methods serve the engines and may change.
"""

from imc_prob.priors._horseshoe import Horseshoe
from imc_prob.priors._laplace import Laplace
from imc_prob.priors._normal import Normal
from imc_prob.priors._spike_slab import SpikeSlab

__all__ = ["Horseshoe", "Laplace", "Normal", "SpikeSlab"]
