"""Data drawn from the paper's model, with the truth behind them."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import sparse

from imc_prob._data import Data, records_of
from imc_prob._support import checks
from imc_prob._support.display import Summarised
from imc_prob._support.memory import require_memory
from imc_prob._support.seeds import as_entropy
from imc_prob._support.types import Array, Seed, Table
from imc_prob._theory import low_rank
from imc_prob._theory.bound import check_observed
from imc_prob._theory.truth import Truth, drawn_truth, read_positions, true_factors, with_sample
from imc_prob.likelihoods import Gaussian
from imc_prob.likelihoods._base import Likelihood, as_likelihood

_STANDARD_NOISE = Gaussian(sigma=0.5)
_BYTES_PER_OBSERVATION, _BYTES_PER_ENTRY = 75, 25  # at the peak, as measured
_NO_SETTINGS = ("truth", "cells", "random_seed")
_INSIDE = 1 - 1e-12  # keeps rounding from carrying X past its limit


@dataclass(frozen=True, repr=False, eq=False)
class Simulation(Summarised):
    """What `simulate` returns.

    Attributes
    ----------
    data : Data
        Its ids are positions, and its columns ``row``, ``col`` and ``value``.
    truth : Truth
    """

    data: Data
    truth: Truth

    def _summary(self) -> tuple[str, Mapping[str, str], list[str]]:
        of_truth = self.truth._summary()[1]  # noqa: SLF001  (the hook that both classes have)
        fields = {"observed": f"{self.data.n_observed:,} cells", **of_truth}
        return "Simulation: {:,} x {:,}".format(*self.truth.shape), fields, []


def simulate(
    *,
    shape: tuple[int, int] = (500, 500),
    n_features: tuple[int, int] = (50, 50),
    rank: int = 5,
    density: float | tuple[float, float] = 0.1,
    n_observed: float = 20_000,
    likelihood: str | Likelihood = _STANDARD_NOISE,
    features: str = "normal",
    correlation: float = 0.0,
    coefficient_range: tuple[float, float] = (0.3, 1.0),
    signal_sd: float | None = 1.0,
    x_max: float | None = None,
    truth: Truth | None = None,
    cells: Table | None = None,
    random_seed: Seed = 0,
) -> Simulation:
    """Draw ``X = A P Q B`` with sparse P and Q, and observe some of its cells with noise.

    Parameters
    ----------
    shape : (int, int)
        n1 and n2. No array of this shape is formed.
    n_features : (int, int)
        r1 and r2.
    rank : int
        The number of components.
    density : float or (float, float)
        The share of the features that each component of P, and of Q, uses: rounded, and at
        least one feature. 1 gives a dense factor.
    n_observed : float
        m. Each cell is observed independently with probability ``m / (n1 n2)``, so the actual
        number varies.
    likelihood : str or likelihood
        Any likelihood whose parameters are all fixed.
    features : {"normal", "sign"}
        The entries of A and B are standard normal, or their signs (+1 or -1).
    correlation : float
        Normal features f and g have correlation ``correlation ** |f - g|``.
    coefficient_range : (float, float)
        Before scaling, a non-zero has a random sign and a size uniform in this range.
    signal_sd : float or None
        Q is scaled to give X this standard deviation over all cells. None leaves it alone.
    x_max : float, optional
        The theorem's limit: Q is scaled down, if need be, until ``|X| <= x_max / 2``.
    truth : Truth, optional
        Your own matrices and likelihood. Of the arguments above, only ``n_observed`` then applies.
    cells : DataFrame, dict of columns or Data, optional
        Your own pattern in place of ``n_observed``: positions in the columns ``row`` and ``col``.
        A cell that is listed twice is observed twice.
    random_seed : int, Generator or None
        One seed gives the same truth at every ``n_observed`` and noise level.

    Returns
    -------
    Simulation
        With ``.data`` and ``.truth``.

    Notes
    -----
    ``Poisson(link="identity")`` needs a positive X. The first feature of each side is then the
    constant 1, and the first component is a baseline that lifts the least rate to ``2 x_min``.
    At rank 1 the constant is added to the only component instead, which is scaled up if its
    least rate would be lower.
    """
    given = dict(locals())
    _refuse_unused(given)
    truth_rng, cell_rng, noise_rng = np.random.default_rng(as_entropy(random_seed)).spawn(3)
    if truth is None:
        # With cells of the user's own, any number that the theorem allows will do for the checks.
        likelihood = _check(given if cells is None else given | {"n_observed": 4})
        truth = _draw_truth(truth_rng, given | {"likelihood": likelihood})
    if cells is None:
        check_observed(n_observed, truth.shape)
        _check_size(truth.shape, (truth.P.shape[0], truth.Q.shape[1]), len(truth.Q), n_observed)
        rows, cols = _draw_cells(cell_rng, truth.shape, n_observed)
    else:
        rows, cols = read_positions(truth, cells)
    law, x = truth.likelihood, low_rank.entries(*true_factors(truth), rows, cols)
    values = law.decode(law.sample(noise_rng, x, law.fixed_parameters()))
    observed = sparse.coo_array((values, (rows, cols)), shape=truth.shape)
    data = Data.from_matrix(observed, row_features=truth.A, col_features=truth.B.T, real=True)
    size = n_observed if cells is None else None
    return Simulation(data, with_sample(truth, records_of(data), size, is_simulated=True))


_SIGNATURE = inspect.signature(simulate).parameters
_DEFAULTS = {name: each.default for name, each in _SIGNATURE.items() if name not in _NO_SETTINGS}


def _refuse_unused(given: Mapping[str, Any]) -> None:
    if not isinstance(given["truth"], Truth | None):
        raise TypeError(f"truth must be a Truth or None, not {type(given['truth']).__name__}.")
    changed = [name for name, default in _DEFAULTS.items() if given[name] is not default]
    if given["cells"] is not None and "n_observed" in changed:
        raise ValueError("Give cells or n_observed, not both.")
    if (truth := given["truth"]) is not None:
        if "likelihood" in changed and as_likelihood(given["likelihood"]) == truth.likelihood:
            changed.remove("likelihood")
        if unused := [name for name in changed if name != "n_observed"]:
            raise ValueError(
                f"truth has its own matrices and likelihood, so leave out {', '.join(unused)}."
            )


def _draw_truth(rng: Generator, given: Mapping[str, Any]) -> Truth:
    likelihood, widths = given["likelihood"], given["n_features"]
    x_min = likelihood.mean_link.floor
    a, b = (
        _draw_features(rng, n, width, given["features"], given["correlation"])
        for n, width in zip(given["shape"], widths, strict=True)
    )
    sizes, first = given["coefficient_range"], int(x_min is not None)
    p, q = (
        _draw_factor(rng, width, given["rank"], share, sizes, first)
        for width, share in zip(widths, _densities(given["density"]), strict=True)
    )
    limit = math.inf if given["x_max"] is None else given["x_max"] / 2 * _INSIDE
    if x_min is None:
        q *= _scale(a @ p, b @ q, given["signal_sd"], limit)
    else:
        _make_positive(a, p, q, b, given["signal_sd"], least=2 * x_min, limit=limit)
    return drawn_truth(a, p, q.T, b.T, likelihood)


def complete_setting(setting: Mapping[str, Any]) -> dict[str, Any]:
    """Check some of `simulate`'s arguments, and add the defaults of the rest but the seed."""
    if own := [name for name in setting if name in ("truth", "cells")]:
        raise ValueError(
            f"{own[0]} cannot be a setting. Give run_study a simulator that calls "
            f"simulate({own[0]}=..., random_seed=random_seed)."
        )
    for name in setting:
        checks.check_choice("Each name in settings", name, list(_DEFAULTS))
    complete = _DEFAULTS | dict(setting)
    return complete | {"likelihood": _check(complete)}


def _check(given: Mapping[str, Any]) -> Likelihood:
    """Check the arguments of `simulate`, and give the likelihood as an object."""
    shape = checks.as_counts("shape", given["shape"])
    check_observed(given["n_observed"], shape)
    n_features = checks.as_counts("n_features", given["n_features"])
    checks.check_count("rank", given["rank"])
    _check_size(shape, n_features, given["rank"], given["n_observed"])
    _densities(given["density"])
    checks.check_choice("features", given["features"], ["normal", "sign"])
    correlation = given["correlation"]
    if not (isinstance(correlation, Real) and -1 < float(correlation) < 1):
        raise ValueError(f"correlation must lie strictly between -1 and 1, not {correlation!r}.")
    low, high = checks.as_pair("coefficient_range", given["coefficient_range"])
    checks.check_positive("The top of coefficient_range", high)
    if not 0 <= low <= high:
        raise ValueError(f"coefficient_range needs 0 <= low <= high, not {(low, high)!r}.")
    for name in ("signal_sd", "x_max"):
        checks.check_optional_positive(name, given[name])
    likelihood = as_likelihood(given["likelihood"])
    likelihood.require_known("simulate")
    if likelihood.mean_link.floor and min(n_features) < 2:
        raise ValueError("The identity link needs n_features of at least 2: one is a constant.")
    return likelihood


def _check_size(shape: tuple[int, int], widths: tuple[int, int], rank: int, m: float) -> None:
    needed = _BYTES_PER_OBSERVATION * int(m)
    for n, width in zip(shape, widths, strict=True):
        needed += _BYTES_PER_ENTRY * (n * width + int(rank) * (n + width))
    require_memory(needed, "This simulation", "Lower shape, n_features, rank or n_observed.")


def _densities(density: float | tuple[float, float]) -> tuple[float, float]:
    pair = checks.as_pair("density", density if np.ndim(density) else (density, density))
    for share in pair:
        checks.check_positive("density", share)
        if share > 1:
            raise ValueError(f"density is a share of the features, at most 1, not {share!r}.")
    return pair


def _draw_features(rng: Generator, n: int, width: int, kind: str, correlation: float) -> Array:
    values = rng.standard_normal((n, width))
    for feature in range(1, width if correlation else 0):
        values[:, feature] *= math.sqrt(1 - correlation**2)
        values[:, feature] += correlation * values[:, feature - 1]
    return np.copysign(1.0, values) if kind == "sign" else values


def _draw_factor(
    rng: Generator, width: int, rank: int, density: float, sizes: tuple[float, float], first: int
) -> Array:
    """Draw P or Q' (width, rank), with non-zeros among the features from ``first`` on."""
    count = min(max(1, round(density * width)), width - first)
    factor = np.zeros((width, rank))
    for component in range(rank):
        used = first + rng.choice(width - first, count, replace=False)
        factor[used, component] = rng.choice([-1.0, 1.0], count) * rng.uniform(*sizes, count)
    return factor


def _scale(u: Array, v: Array, signal_sd: float | None, limit: float) -> float:
    """Give the multiple of ``u v'`` that has this sd, or the largest within the limit."""
    scale = 1.0
    if signal_sd is not None:
        square = low_rank.mean_square(u, v)
        variance = square - (u.mean(axis=0) @ v.mean(axis=0)) ** 2
        if variance <= 1e-12 * square:
            raise ValueError("The drawn X is constant, so signal_sd cannot be met: enlarge shape.")
        scale = signal_sd / math.sqrt(variance)
    return scale if limit == math.inf else min(scale, limit / low_rank.largest_size(u, v))


def _make_positive(
    a: Array, p: Array, q: Array, b: Array, signal_sd: float | None, *, least: float, limit: float
) -> None:
    """Change the factors in place, so that X lies from ``least`` to ``limit``."""
    a[:, 0] = b[:, 0] = 1.0
    if p.shape[1] == 1:
        for features, factor in ((a, p), (b, q)):
            factor[0] = 2 * np.abs(features @ factor).max()
        u, v = a @ p, b @ q
        q *= max(_scale(u, v, signal_sd, limit), least / (u.min() * v.min()))
        fits = u.max() * (b @ q).max() * _INSIDE <= limit
    else:
        p[:, 0] = q[:, 0] = 0.0
        u, v = a @ p, b @ q
        low, high = -low_rank.largest_entry(-u, v), low_rank.largest_entry(u, v)
        scale = min(_scale(u, v, signal_sd, math.inf), (limit - least) / (high - low))
        q *= scale
        p[0, 0], q[0, 0] = 1.0, least - scale * low
        fits = limit > least
    if not fits:
        raise ValueError(
            f"x_max is too small: the rates start at 2 x_min = {least:g}, and must end by "
            f"x_max / 2 = {limit:g}."
        )


def _draw_cells(rng: Generator, shape: tuple[int, int], expected: float) -> tuple[Array, Array]:
    """Keep each cell independently, by drawing the gaps between the kept ones."""
    size, batch = shape[0] * shape[1], int(expected + 6 * math.sqrt(expected))
    places = np.cumsum(rng.geometric(expected / size, batch)) - 1
    while places[-1] < size:
        places = np.append(places, places[-1] + np.cumsum(rng.geometric(expected / size, batch)))
    return np.divmod(places[: np.searchsorted(places, size)], shape[1])
