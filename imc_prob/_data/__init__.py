"""Tables and matrices in; positions, values and encoded features out."""

from imc_prob._data.cells import Cells
from imc_prob._data.data import Data
from imc_prob._data.entities import Entities, Lookup
from imc_prob._data.splits import folds, train_test_split

__all__ = ["Cells", "Data", "Entities", "Lookup", "folds", "train_test_split"]
