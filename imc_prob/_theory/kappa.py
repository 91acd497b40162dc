"""How well the observed cells pin down the matrix: the worst ratio of two squared errors."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from imc_prob._compiled.jit import kernel
from imc_prob._data import Entities, Records
from imc_prob._support.types import Array, Matrix

MOST_FEATURES = 1500  # a side's Gram matrix is decomposed whole
_SKETCH = 256  # directions that stand for a wider side
_NEGLIGIBLE = 1e-11  # of the largest eigenvalue of a Gram matrix
_SINGULAR = 1e-9  # kappa beyond the inverse of this is infinite
_TOLERANCE = 1e-4  # relative
_MOST_PRODUCTS = 3e10  # in all the steps of the eigensolver: some tens of seconds
_MOST_STEPS = 30_000


class Kappa(NamedTuple):
    """The figure, and why it is not a finite number if it is not."""

    value: float
    reason: str = ""


def listed_features(side: Entities) -> Matrix:
    """Give A, or B', for every listed id. It is the identity for a side without features."""
    if side.features is None:
        return sparse.eye_array(len(side.listed_ids), format="csr")
    return side.features if side.observed.all() else side.encoding.encode(side.lines).values


def kappa_of(records: Records) -> Kappa:
    """Give the largest ratio of the mean square of ``A D B`` on all cells to that on the observed.

    It is the inverse of the least eigenvalue of the second form, in bases that make the first
    the identity. Only products with that form are taken, each in time m min(r1, r2).
    """
    rows = np.flatnonzero(records.rows.observed)[records.at.rows]
    cols = np.flatnonzero(records.cols.observed)[records.at.cols]
    a, b = (listed_features(side) for side in records.sides)
    shape = a.shape[0], b.shape[0]
    shares = sparse.csr_array((np.full(rows.size, 1 / rows.size), (rows, cols)), shape=shape)
    is_wide = max(a.shape[1], b.shape[1]) > MOST_FEATURES
    # A sketch spans less than the features do, so it can only show that kappa is infinite.
    (a, to_a), (b, to_b) = (_whitened(_sketched(each)) for each in (a, b))
    unknowns = to_a.shape[1] * to_b.shape[1]
    if unknowns > shares.nnz:
        count = f"at least {unknowns:,}" if is_wide else f"{unknowns:,}"
        return Kappa(math.inf, f"{shares.nnz:,} distinct cells cannot fix {count} entries of P Q")
    if is_wide:
        return Kappa(math.nan, f"it is computed for at most {MOST_FEATURES:,} features a side")
    if unknowns == 0:
        return Kappa(math.nan, "one side's features are all zero")
    if to_a.shape[1] < to_b.shape[1]:
        a, to_a, b, to_b, shares = b, to_b, a, to_a, sparse.csr_array(shares.T)
    narrow = np.ascontiguousarray(b @ to_b)
    starts, places = shares.indptr.astype(np.intp), shares.indices.astype(np.intp)

    def form(vector: Array) -> Array:
        lines = np.ascontiguousarray(a @ (to_a @ vector.reshape(to_a.shape[1], -1)))
        out = np.zeros(lines.shape)
        _through_cells(lines, narrow, starts, places, shares.data, out)
        return (to_a.T @ (a.T @ out)).ravel()

    products = 2 * (shares.nnz + a.size + to_a.size) * narrow.shape[1]
    steps = int(np.clip(_MOST_PRODUCTS / products, 100, _MOST_STEPS))
    least = _least_eigenvalue(form, unknowns, steps)
    if least < _SINGULAR:
        return Kappa(math.inf, "the observed cells leave some direction of P Q free")
    return Kappa(1 / least, f"it did not settle in {steps:,} steps" if math.isnan(least) else "")


def _sketched(features: Matrix) -> Matrix:
    width = features.shape[1]
    if width <= MOST_FEATURES:
        return features
    rng = np.random.default_rng(0)
    entries = rng.standard_normal(width), (np.arange(width), rng.permutation(width) % _SKETCH)
    return _unit_columns(features) @ sparse.csr_array(entries)


def _unit_columns(features: Matrix) -> Matrix:
    size = np.sqrt(np.asarray((features * features).mean(axis=0)).ravel())
    return features @ sparse.diags_array(1 / np.where(size > 0, size, 1))


def _whitened(features: Matrix) -> tuple[Matrix, Array]:
    """Give two factors of a basis of the features' span, orthogonal and with mean squares of 1."""
    features = _unit_columns(features)
    gram = features.T @ features / features.shape[0]
    sizes, directions = np.linalg.eigh(gram.toarray() if sparse.issparse(gram) else gram)
    kept = sizes > _NEGLIGIBLE * sizes[-1]
    return features, directions[:, kept] / np.sqrt(sizes[kept])


@kernel
def _through_cells(
    left: Array, right: Array, starts: Array, cols: Array, shares: Array, out: Array
) -> None:
    """Add ``(shares * (left @ right.T)) @ right`` to out, for shares in CSR form."""
    for i in range(left.shape[0]):
        for cell in range(starts[i], starts[i + 1]):
            j, value = cols[cell], 0.0
            for k in range(left.shape[1]):
                value += left[i, k] * right[j, k]
            value *= shares[cell]
            for k in range(left.shape[1]):
                out[i, k] += value * right[j, k]


def _least_eigenvalue(form: Callable[[Array], Array], size: int, steps: int) -> float:
    """Run Lanczos's recurrence; NaN if it does not settle.

    ARPACK's restarts lose the lower edge of a nearly singular form, and it cannot stop at zero.
    """
    vector = np.random.default_rng(0).standard_normal(size)
    vector, previous = vector / np.linalg.norm(vector), np.zeros(size)
    diagonal, beside, norm, next_check = list[float](), list[float](), 0.0, 10
    for step in range(1, steps + 1):
        image = form(vector) - norm * previous
        diagonal.append(float(vector @ image))
        image -= diagonal[-1] * vector
        norm = float(np.linalg.norm(image))
        if step in (next_check, steps) or norm < _TOLERANCE * _SINGULAR:
            next_check = step + max(10, step // 20)
            (least,), ritz = linalg.eigh_tridiagonal(
                np.array(diagonal), np.array(beside), select="i", select_range=(0, 0)
            )
            # The estimate falls towards the eigenvalue, and lies within its residual of one.
            if least < _SINGULAR or norm * abs(ritz[-1, 0]) < _TOLERANCE * least:
                return float(least)
        beside.append(norm)
        vector, previous = image / norm, vector
    return math.nan
