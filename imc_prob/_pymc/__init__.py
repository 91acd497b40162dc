"""The PyMC engine. Importing it loads PyMC, and offers `GibbsStep` to ``pm.sample``."""

from pymc.step_methods import STEP_METHODS

from imc_prob._pymc.step import GibbsStep

STEP_METHODS.insert(0, GibbsStep)  # first, because ties go to the earlier entry
