"""Tables and matrices in; positions, values and encoded features out."""

from imc_prob._data.bases import Basis, BasisLines
from imc_prob._data.cells import Cells
from imc_prob._data.data import Data, as_data
from imc_prob._data.entities import Entities, Lookup
from imc_prob._data.positions import CellPositions
from imc_prob._data.records import Records, records_of
from imc_prob._data.splits import folds, train_test_split

__all__ = [
    "Basis",
    "BasisLines",
    "CellPositions",
    "Cells",
    "Data",
    "Entities",
    "Lookup",
    "Records",
    "as_data",
    "folds",
    "records_of",
    "train_test_split",
]
