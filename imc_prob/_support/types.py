"""Type aliases shared by all layers."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a 2-d NumPy array or a SciPy CSR array
Table: TypeAlias = Any  # a pandas or Polars data frame
Seed: TypeAlias = int | np.random.Generator | None
Params: TypeAlias = Mapping[str, Any]
# One value of everything unknown, by `Parameter.key`; or draws of it, with leading axes.
State: TypeAlias = dict[str, Any]
Pair: TypeAlias = tuple[Array, Array]
Dims: TypeAlias = tuple[str, ...]
Describe: TypeAlias = Callable[[int], str]  # names the k-th id or cell for a message
