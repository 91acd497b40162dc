"""Bounds on the expected mean squared error of estimator (4)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from imc_prob._model import grid
from imc_prob._support.checks import as_counts, check_count, check_positive
from imc_prob._support.display import Summarised
from imc_prob.likelihoods._base import Likelihood, as_likelihood


@dataclass(frozen=True, repr=False)
class ErrorBound(Summarised):
    """What `error_bound` returns.

    Attributes
    ----------
    mse : float
        The bound on ``E |X^ - X*|_F^2 / (n1 n2)``: the sum of `terms`.
    terms : dict of str to float
        ``"sampling"`` (the ``ln(m) / m`` term; 0 for the direct method), ``"rounding"`` (of the
        truth to the grid) and ``"complexity"`` (the truth's code length over m).
    penalty : (float, float)
        lambda_P and lambda_Q, the prices of a non-zero at which the bound holds.
    method : {"paper", "direct"}
    c_d : float
        C_D, the largest KL divergence of a candidate from the truth at one cell.
    grid_bits : int
        l. A non-zero takes one of ``2**l`` levels.
    delta : float
        The most that rounding the truth to the grid moves a cell of X.
    """

    mse: float
    terms: dict[str, float]
    penalty: tuple[float, float]
    method: str
    c_d: float
    grid_bits: int
    delta: float

    def _summary(self) -> tuple[str, Mapping[str, str], list[str]]:
        fields = {f"{name} term": f"{value:.4g}" for name, value in self.terms.items()}
        fields["penalty"] = "lambda_P = {:.6g}, lambda_Q = {:.6g}".format(*self.penalty)
        fields["C_D"] = f"{self.c_d:.6g}"
        fields["grid"] = f"2^{self.grid_bits} levels"
        note = "It holds on average over data sets, for the global minimiser at this penalty."
        return f"Error bound ({self.method}): expected MSE <= {self.mse:.6g}", fields, [note]


def error_bound(
    likelihood: str | Likelihood,
    *,
    shape: tuple[int, int],
    n_features: tuple[int, int],
    rank: int,
    nonzeros: tuple[int, int],
    n_observed: float,
    a_max: float,
    b_max: float,
    q_max: float,
    x_max: float,
    method: str = "paper",
) -> ErrorBound:
    """Bound the expected mean squared error of estimator (4) on ``X = A P Q B``.

    With ``pen`` the truth's code length in bits, and ``xi`` the price of a bit::

        paper:   [8 C_D ln(m) / m + 3 k_up delta^2 + 3 (xi + 4 ln2 C_D / 3) pen / m] / k_lo
        direct:  (1 + C_D / 2) [k_up delta^2 + xi pen / m] / k_lo

    Parameters
    ----------
    likelihood : str or likelihood
        Gaussian or Laplace with a fixed scale, Poisson or Bernoulli.
    shape : (int, int)
        n1 and n2.
    n_features : (int, int)
        r1 and r2.
    rank : int
        r, the rank that the estimator is given.
    nonzeros : (int, int)
        The numbers of non-zeros in the true P and Q. A dense factor counts all its entries.
    n_observed : float
        m, the expected number of observed cells, from 4 to ``n1 n2``.
    a_max, b_max, q_max : float
        Limits on the entries of A, B and Q in size, when those of P are at most 1.
    x_max : float
        The limit on the candidates' entries of X: at least twice the truth's largest.
    method : {"paper", "direct"}
        The bound of Soni, Chevalier and Jain, or one, usually sharper, at a far smaller penalty.

    Returns
    -------
    ErrorBound
        With ``.mse``, its separate ``.terms``, and the ``.penalty`` at which it holds.
    """
    shape, n_features = as_counts("shape", shape), as_counts("n_features", n_features)
    check_count("rank", rank)
    nonzeros = as_counts("nonzeros", nonzeros, 0)
    for name, count, width in zip("PQ", nonzeros, n_features, strict=True):
        if count > width * rank:
            raise ValueError(f"nonzeros gives {name} {count}, but it has {width * rank} entries.")
    check_observed(n_observed, shape)
    amplitudes = {"a_max": a_max, "b_max": b_max, "q_max": q_max, "x_max": x_max}
    for name, value in amplitudes.items():
        check_positive(name, value)

    likelihood = as_likelihood(likelihood)
    k_up, k_lo, c_d = grid.constants(likelihood, x_max)
    if x_max < 2 * (x_min := likelihood.mean_link.floor or 0.0):
        raise ValueError(
            f"x_max ({x_max:g}) must be at least twice x_min ({x_min:g}): the bound is for true "
            "rates from x_min to x_max / 2."
        )
    xi = grid.price_of_a_bit(c_d, method)
    level_bits = grid.grid_bits(shape=shape, n_features=n_features, rank=rank, **amplitudes)
    bits_p, bits_q = grid.code_lengths(level_bits, n_features=n_features, rank=rank)
    reach = rank * n_features[0] * n_features[1] * a_max * b_max * q_max
    delta = 2 * reach / (2**level_bits - 1)
    bits_per_cell = (grid.KRAFT_BITS + bits_p * nonzeros[0] + bits_q * nonzeros[1]) / n_observed
    if method == "paper":
        sampling, factor = 8 * c_d * math.log(n_observed) / n_observed, 3.0
        complexity = (xi + 4 * math.log(2) * c_d / 3) * bits_per_cell
    else:
        sampling, factor, complexity = 0.0, 1 + c_d / 2, xi * bits_per_cell
    rounding, complexity = factor * k_up * delta**2, factor * complexity
    terms = {"sampling": sampling, "rounding": rounding, "complexity": complexity}
    for name, value in terms.items():  # from Hellinger divergence to squared error
        terms[name] = float(value / k_lo) if k_lo else (math.inf if value else 0.0)
    penalty = (xi * bits_p, xi * bits_q)
    return ErrorBound(sum(terms.values()), terms, penalty, method, c_d, level_bits, float(delta))


def check_observed(n_observed: float, shape: tuple[int, int]) -> None:
    check_positive("n_observed", n_observed)
    if not 4 <= n_observed <= shape[0] * shape[1]:  # the range that the theorem allows
        raise ValueError(
            f"n_observed must be from 4 to the {shape[0] * shape[1]:,} cells of a "
            f"{shape[0]} x {shape[1]} matrix, not {n_observed:,}."
        )
