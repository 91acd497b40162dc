"""How far the law of y under a fit is from the truth's, at the observed cells."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from imc_prob._results.fit import Fit
from imc_prob._support.types import Array, Params
from imc_prob._theory.reference import ObservedTruth
from imc_prob.likelihoods._location_scale import LocationScale
from imc_prob.likelihoods._protocols import bounded

_MOST_VALUES = 20_000_000  # draws times cells; beyond it the draws are thinned
_FEWEST_DRAWS = 200
_GAPS = np.r_[0, np.geomspace(0.01, 1000, 63)]  # in true scales
_NODES, _TAIL = 32, 40  # of each piece of an integral; the outer pieces' length in scales


class Distances(NamedTuple):
    """Means over a fit's draws."""

    divergence: float  # D
    gain: float  # G: the log-likelihood, less the truth's
    variance: float  # V: of x, averaged over the cells


def distances(fit: Fit, observed: ObservedTruth, own_noise: bool) -> Distances:
    """Measure a fit at its own cells, under its own likelihood or else the truth's."""
    truth: Any = observed.likelihood
    count = observed.x.size
    law: Any = fit.problem.likelihood if own_noise else truth
    predictor = fit.predictor().thinned(max(_MOST_VALUES // count, _FEWEST_DRAWS))
    divergence, gain, variance, table = 0.0, -observed.log_density.sum(), 0.0, None
    for index, x, learned in predictor.blocks(fit.records.own_cells()):
        true, params = observed.x[index, None], {**learned, **law.fixed_parameters()}
        if law == truth or not law.scale_name:  # counts or bits under two links meet at the mean
            same = x if law == truth else truth.mean_link.to_x(law.mean(x, params))
            h = bounded(truth).hellinger_divergence(true, same)
        else:
            table = _by_gap(truth, law, params) if table is None else table
            gaps = np.abs(x - true) / truth.fixed_parameters()[truth.scale_name]
            low = np.searchsorted(_GAPS[1:-1], gaps)
            below, above = (np.take_along_axis(table, low + k, axis=0) for k in (0, 1))
            h = below + (above - below) * (gaps**2 - _GAPS[low] ** 2) / np.diff(_GAPS**2)[low]
        divergence += h.mean(axis=1).sum()
        gain += law.log_density(observed.y[index, None], x, params).mean(axis=1).sum()
        variance += x.var(axis=1).sum()
    return Distances(float(divergence / count), float(gain), float(variance / count))


def _by_gap(truth: LocationScale, law: LocationScale, params: Params) -> Array:
    """Give -2 ln affinity (gaps, draws) by quadrature, in pieces that end at the two modes."""
    fixed, (nodes, weights) = truth.fixed_parameters(), special.roots_sh_legendre(_NODES)
    true_scale, scale = fixed[truth.scale_name], np.ravel(params[law.scale_name])
    tail, zero, table = _TAIL / (1 / true_scale + 1 / scale), np.zeros(1), []
    for gap in _GAPS * true_scale:
        pieces = (0, -tail), (0, np.full(tail.size, gap)), (gap, tail)
        y = np.vstack([start + np.outer(nodes, length) for start, length in pieces])
        widths = np.vstack([np.outer(weights, abs(length)) for _, length in pieces])
        both = truth.log_density(y, zero, fixed) + law.log_density(y, zero + gap, params)
        # Those are densities of the user's values, which for a lognormal are not y.
        jacobian = truth.log_density(y, y, fixed) - truth.log_density(zero, zero, fixed)
        table.append(-2 * special.logsumexp(both / 2 - jacobian, b=widths, axis=0))
    return np.array(table)
