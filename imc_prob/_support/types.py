"""Type aliases shared by all layers."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a 2-d NumPy array or a SciPy CSR array
Table: TypeAlias = Any  # a pandas or Polars data frame
Seed: TypeAlias = int | np.random.Generator | None
Params: TypeAlias = Mapping[str, Any]
