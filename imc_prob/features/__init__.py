"""Groups of features beyond a table's columns.

Give them in ``row_features`` or ``col_features`` of `Data`, alone or in a list with a table. The
coefficients of a group share one normal prior, whose scale is learned. Every basis is learned from
the training data alone, and again in each split or fold.
"""

from imc_prob.features._kernel import Kernel
from imc_prob.features._pattern import Pattern
from imc_prob.features._smooth import Smooth
from imc_prob.features._tags import Tags

__all__ = ["Kernel", "Pattern", "Smooth", "Tags"]
