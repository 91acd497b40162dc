"""The data: positions, values and encoded features, and splitting or adding to them."""

# ruff: noqa: F401  (for the layers above)
from imc_prob._data.cells import CellPositions, Cells
from imc_prob._data.data import Data, as_data
from imc_prob._data.entities import Entities, Lookup
from imc_prob._data.records import Records, records_of
from imc_prob._data.splits import train_test_split
