"""Features given at prediction, held against those of the fit."""

import numpy as np
from scipy import sparse

from imc_prob._support.types import Array, Matrix

FAR = 5.0  # training standard deviations beyond the training range


class FeatureRange:
    """The limits and the standard deviation of each encoded feature, over the observed ids."""

    def __init__(self, features: Matrix, is_numeric: Array) -> None:
        if sparse.issparse(features):
            self.low, self.high = (
                end.toarray().ravel() for end in (features.min(axis=0), features.max(axis=0))
            )
            squares = (features * features).mean(axis=0) - features.mean(axis=0) ** 2
            self.sd = np.sqrt(np.maximum(squares, 0))
        else:
            self.low, self.high = features.min(axis=0), features.max(axis=0)
            self.sd = features.std(axis=0)
        # A rare tag has a tiny standard deviation, so sparse features go by their usual size.
        size = np.maximum(abs(self.low), abs(self.high))
        usual = size[~is_numeric & (size > 0)]
        width = np.maximum(size, np.median(usual) if usual.size else np.inf)
        rounding = 1e-6 * abs(self.high) * (self.high == self.low)
        self._margin = FAR * np.where(is_numeric, self.sd + rounding, width)

    def far(self, values: Matrix) -> tuple[Array, Array]:
        """Give the lines and columns of values far outside the range."""
        low, high = self.low - self._margin, self.high + self._margin
        if not sparse.issparse(values):
            lines, columns = np.nonzero((values < low) | (values > high))
            return lines, columns
        entries = values.tocoo()
        far = (entries.data < low[entries.col]) | (entries.data > high[entries.col])
        return entries.row[far], entries.col[far]

    def changed(self, given: Matrix, fitted: Matrix) -> tuple[Array, Array]:
        """Give the lines and columns that differ by more than a trip through text or float32."""
        lines, columns = (given != fitted).nonzero()
        if len(lines) == 0:
            return lines, columns
        new, old, sd = given[lines, columns], fitted[lines, columns], self.sd[columns]
        gap = abs(new - old)
        with np.errstate(over="ignore"):
            narrowed = (new == old.astype(np.float32)) | (old == new.astype(np.float32))
        slight = (gap <= 1e-4 * sd) | (sd <= 1e-12 * abs(old))
        rounded = slight & (narrowed | (gap <= 1e-12 * abs(old)))
        rounded &= (new % 1 != 0) | (old % 1 != 0) | (gap <= np.spacing(abs(old)) * (gap > 1))
        return lines[~rounded], columns[~rounded]
