"""The PyMC engine. Importing it loads PyMC, and offers `GibbsStep` to ``pm.sample``."""

from imc_prob._pymc.generations import register
from imc_prob._pymc.step import GibbsStep

register(GibbsStep)
