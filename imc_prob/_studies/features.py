"""The features of some cells as one table, for a rival that knows nothing of matrices."""

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._data import Data, records_of
from imc_prob._support.memory import require_memory
from imc_prob._support.types import Table


def feature_table(data: Data, cells: Table | None = None) -> pd.DataFrame:
    """Give each cell's row features and column features, as numbers on one line.

    They are encoded as for a fit of ``data``, but not centred or scaled. Use it to give the same
    inputs to a rival, such as a scikit-learn model, in `run_study` or `cross_validate`. Groups
    of `imc_prob.features` and the features of single cells are not in it.

    Parameters
    ----------
    data : Data
    cells : DataFrame, optional
        With the data's id columns. By default the observations, in the order of `Data.to_frame`.

    Returns
    -------
    pandas.DataFrame
        A line for each cell, with columns such as ``"row:age"`` and ``"col:carrier=AA"``.
    """
    records = records_of(data)
    found = records.cells(records.frame() if cells is None else cells)
    names = [f"{side.side}:{name}" for side in records.sides for name in side.feature_names]
    if not names:
        raise ValueError("The data have no row_features and no col_features.")
    require_memory(16 * len(found) * len(names), "This table", "Ask for fewer cells at a time.")
    parts = [
        each.features[each.index] for each in (found.rows, found.cols) if each.features is not None
    ]
    dense = [part.toarray() if sparse.issparse(part) else part for part in parts]
    return pd.DataFrame(np.hstack(dense), columns=names, copy=False)
