"""The solver's compiled loops."""

import math

from imc_prob._compiled.jit import kernel, subroutine
from imc_prob._support.types import Array

_COLLINEAR = 1e-9  # the share of a coefficient's curvature that the others must leave
_LEAST_GAIN = 1e-7


@kernel
def latent_values(rows: Array, cols: Array, u: Array, v: Array, rank: int, out: Array) -> None:
    """Give each cell's u . v, plus both biases if the factors are wider than the rank."""
    for cell in range(out.size):
        i, j, total = rows[cell], cols[cell], 0.0
        for k in range(rank):
            total += u[i, k] * v[j, k]
        for k in range(rank, u.shape[1]):
            total += u[i, k] + v[j, k]
        out[cell] = total


@kernel
def accumulate(
    own: Array, other: Array, design: Array, score: Array, weight: Array, gram: Array, slope: Array
) -> None:
    """Add each cell's weight v v' and score v to the statistics of its own row."""
    for cell in range(own.size):
        i, j = own[cell], other[cell]
        for k in range(design.shape[1]):
            slope[i, k] += score[cell] * design[j, k]
            weighted = weight[cell] * design[j, k]
            for c in range(design.shape[1]):
                gram[i, k, c] += weighted * design[j, c]


@kernel
def eliminate(gram: Array, slope: Array, precision: Array, steps: Array) -> None:
    """Minimise each row's quadratic over its own effects, and record how to recover them."""
    width = slope.shape[1]
    for i in range(slope.shape[0]):
        for e in range(precision.shape[1]):
            k = width - precision.shape[1] + e
            pivot = gram[i, k, k] + precision[i, e]
            steps[i, e, width] = slope[i, k] / pivot
            for a in range(width):
                steps[i, e, a] = gram[i, k, a] / pivot
            for a in range(width):
                entry = steps[i, e, a] * pivot
                slope[i, a] -= entry * steps[i, e, width]
                for b in range(width):
                    gram[i, a, b] -= entry * steps[i, e, b]


@subroutine
def _best_value(pull: float, curvature: float, price: float, l1: float, bound: float) -> float:
    """Minimise curvature t^2 / 2 - pull t + l1 |t| + price [t != 0] over |t| <= bound."""
    excess = abs(pull) - l1
    if excess <= 0.0 or curvature <= 0.0:
        return 0.0
    size = min(excess / curvature, bound)
    return math.copysign(size, pull) if size * (excess - 0.5 * curvature * size) > price else 0.0


@kernel
def coordinate_pass(
    starts: Array,
    rows: Array,
    values: Array,
    gram: Array,
    slope: Array,
    curvature: Array,
    terms: Array,
    coef: Array,
) -> None:
    """Minimise over each coefficient in turn, given the features column by column.

    ``terms`` stacks the prices, l1 weights, ridge precisions and bounds.
    """
    for f in range(coef.shape[0]):
        for k in range(coef.shape[1]):
            pull = curvature[f, k] * coef[f, k]
            for at in range(starts[f], starts[f + 1]):
                pull += values[at] * slope[rows[at], k]
            total = curvature[f, k] + terms[2, f, k]
            new = _best_value(pull, total, terms[0, f, k], terms[1, f, k], terms[3, f, k])
            change, coef[f, k] = new - coef[f, k], new
            if change != 0.0:
                for at in range(starts[f], starts[f + 1]):
                    i, moved = rows[at], change * values[at]
                    for c in range(coef.shape[1]):
                        slope[i, c] -= moved * gram[i, k, c]


@kernel
def gram_descent(hessian: Array, slope: Array, terms: Array, coef: Array, passes: int) -> None:
    """Do `coordinate_pass` on an explicit Hessian, which includes the ridge."""
    for _ in range(passes):
        moved = 0.0
        for j in range(coef.size):
            pull = slope[j] + hessian[j, j] * coef[j]
            new = _best_value(pull, hessian[j, j], terms[0, j], terms[1, j], terms[3, j])
            change, coef[j] = new - coef[j], new
            if change != 0.0:
                moved += change * change * hessian[j, j]
                for c in range(coef.size):
                    slope[c] -= change * hessian[j, c]
        if moved < 0.1 * _LEAST_GAIN:
            break


@subroutine
def _pivot(table: Array, active: Array, j: int) -> None:
    """Move coefficient j into or out of the fit, by the sweep operator."""
    inverse, sign = 1.0 / table[j, j], -1.0 if active[j] else 1.0
    for a in range(active.size):
        if a != j:
            factor = table[a, j] * inverse
            for b in range(active.size + 1):
                table[a, b] -= factor * table[j, b]
            table[a, j] = sign * factor
    for b in range(active.size + 1):
        table[j, b] *= sign * inverse
    table[j, j] = -inverse
    active[j] = not active[j]


@kernel
def stepwise(table: Array, price: Array, wanted: Array, active: Array) -> None:
    """Add, drop and swap coefficients, with exact refits, while that lowers the priced quadratic.

    ``table`` is a Hessian of unit diagonal with the linear term as a last column. That column ends
    up holding the values of the ``active`` coefficients. The search starts from ``wanted``.
    """
    size = price.size
    for j in range(size):
        if wanted[j] and table[j, j] > _COLLINEAR:
            _pivot(table, active, j)
    for _ in range(4 * size):
        best, leaves, enters = _LEAST_GAIN, -1, -1
        for j in range(size):
            if active[j] or table[j, j] > _COLLINEAR:
                gain = 0.5 * table[j, size] ** 2 / table[j, j]  # negative if active
                gain += price[j] if active[j] else -price[j]
                if gain > best:
                    best, leaves, enters = gain, -1, j
        for j in range(size if enters < 0 else 0):
            if not active[j] or price[j] == 0.0:
                continue
            value, variance = table[j, size], -table[j, j]
            saving = price[j] - 0.5 * value * value / variance
            for f in range(size):
                left = table[f, f] + table[j, f] ** 2 / variance
                if not active[f] and left > _COLLINEAR:
                    pull = table[f, size] + table[j, f] * value / variance
                    gain = saving + 0.5 * pull * pull / left - price[f]
                    if gain > best:
                        best, leaves, enters = gain, j, f
        if enters < 0:
            break
        if leaves >= 0:
            _pivot(table, active, leaves)
        _pivot(table, active, enters)
