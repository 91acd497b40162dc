"""The sharper bounds' columns of `compare_to_bound`, and whether their theorems cover a fit."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from imc_prob._model import grid
from imc_prob._results.fit import Fit
from imc_prob._support.types import Array, Params
from imc_prob._theory import costs, low_rank, premises
from imc_prob._theory.evidence import log_evidence
from imc_prob._theory.kappa import Kappa, kappa_of, listed_features
from imc_prob._theory.reference import ObservedTruth, Reference, has_features
from imc_prob._theory.truth import Truth
from imc_prob.likelihoods._location_scale import LocationScale
from imc_prob.likelihoods._protocols import Bounded, bounded

_ROUNDING = 1e-9
_MOST_VALUES = 20_000_000  # draws times cells; beyond it the draws are thinned
_FEWEST_DRAWS = 200
_GAPS = np.r_[0, np.geomspace(0.01, 1000, 63)]  # in true scales
_NODES, _TAIL = 32, 40  # of each piece of an integral; the outer pieces' length in scales
Kappas = dict[int, Kappa]  # by the id of the records, so that fits of the same data share one


class Distances(NamedTuple):
    """Means over a fit's draws."""

    divergence: float  # D
    gain: float  # G: the log-likelihood, less the truth's
    variance: float  # V: of x, averaged over the cells


class _Bound(NamedTuple):
    """A theorem's right-hand side, times m."""

    divergence: float
    squared_error: float  # over sigma squared, for Gaussian noise
    unmet: str  # the first premise that the fit does not meet, if any


def sharp_figures(fit: Fit, truth: Truth | None, kappas: Kappas, seed: int) -> dict[str, Any]:
    """Give those of the columns from ``divergence`` to ``sharp_bound`` that apply."""
    if fit.problem.spec.effects != "none":
        kappa = Kappa(math.nan, 'it needs effects="none"')
    elif extra := premises.beyond_the_model(fit, allow_offsets=True):
        kappa = Kappa(math.nan, extra)
    else:
        kappa = kappas[id(fit.records)] = kappas.get(id(fit.records)) or kappa_of(fit.records)
    line = {"kappa": kappa.value, "kappa_reason": kappa.reason, "divergence_covered": False}
    if truth is None:
        return line | {"divergence_reason": "it needs a truth"}
    if extra := premises.beyond_the_model(fit):
        return line | {"divergence_reason": f"no bound applies ({extra})"}
    observed, count = ObservedTruth(fit.records, truth), len(fit.records)
    try:
        line["zero_divergence"] = observed.divergence(np.zeros(count))
        other, needs_own = _other_noise(fit, truth), premises.in_other_units(fit, truth)
        if other and needs_own:
            raise ValueError(other)
        measured = _distances(fit, observed, own_noise=needs_own or not (fit.is_point or other))
        line["divergence"] = measured.divergence
        if refusal := premises.other_penalty(fit) if fit.is_point else other:
            raise ValueError(refusal)
        if fit.is_point:
            bound = _estimator_bound(fit, observed, measured)
        else:
            bound = _posterior_bound(fit, observed, measured, seed)
    except ValueError as error:  # how a likelihood or a prior says that it has no bound
        return line | {"divergence_reason": f"no bound applies ({str(error).rstrip('.')})"}
    line["divergence_bound"] = bound.divergence / count
    has_true_noise = fit.is_point or fit.problem.likelihood == truth.likelihood
    if truth.likelihood.quadratic and has_true_noise and _spans(fit, truth):
        variance = truth.likelihood.fixed_parameters()["sigma"] ** 2
        line["sharp_bound"] = kappa.value * variance * bound.squared_error / count
    unmet, is_drawn = bound.unmet, premises.is_drawn_with(fit.records, truth)
    if not (is_drawn or observed.looks_drawn_from_truth()):
        unmet = "the values do not look like draws from this truth and its noise"
    if unmet:
        return line | {"divergence_reason": f"{unmet}, so the figure is a yardstick"}
    whose = "the global minimum on this grid" if fit.is_point else "the exact posterior"
    reason = f"the bound holds for {whose}, on average over data sets"
    if not is_drawn:
        reason += ", if the cells were chosen without looking at the values"
    return line | {"divergence_covered": True, "divergence_reason": reason}


def _distances(fit: Fit, observed: ObservedTruth, own_noise: bool) -> Distances:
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


def _spans(fit: Fit, truth: Truth) -> bool:
    """Tell whether the fit's error is ``A D B`` over the truth's cells, as kappa supposes."""
    for side, true in zip(fit.records.sides, (truth.A, truth.B.T), strict=True):
        if len(side.listed_ids) != len(true):
            return False
        if side.features is not None and not (
            has_features(side, true) and abs(listed_features(side) - true).max() <= _ROUNDING
        ):
            return False
    return True


def _other_noise(fit: Fit, truth: Truth) -> str:
    """Say why a fit's law of y cannot be set against the truth's, if it cannot."""
    law, true = fit.problem.likelihood, truth.likelihood
    if not isinstance(law, Bounded):
        return f"there is none for the {law.name} likelihood"
    if others := [each.name for each in fit.problem.outcome.noise if each.name != law.scale_name]:
        return f"it learns the noise's {others[-1]}"
    if law.support is not true.support or (true.mean_link.floor and law != true):
        return f"the data come from {true!r}, which is too unlike {law!r}"
    return ""


def _posterior_bound(fit: Fit, observed: ObservedTruth, measured: Distances, seed: int) -> _Bound:
    problem, count = fit.problem, len(fit.records)
    choices, unmet = costs.of_choices(problem, observed), ""
    if fit.source == "prior":
        unmet = "these are draws from the prior"
    elif fit.quick_update is not None:
        unmet = "the draws come from a quick update, which is an approximation"
    elif fit.source == "pymc":
        unmet = "the draws come from a PyMC model that may differ from this one"
    elif problem.rows.pooling is None and any(each.law for each in problem.variables):
        unmet = "its priors were sized by the rules of an earlier release"
    # An F or G below zero counts as zero: the bound stands, and a lost chain cannot lower it.
    cost = max(-log_evidence(problem, observed, np.random.default_rng(seed)), 0.0)
    total = 2 * (cost + choices) + max(measured.gain, 0.0)
    if choices or not observed.likelihood.quadratic:  # Stein's identity needs a fixed prior
        return _Bound(total, 4 * total, unmet)
    sigma = observed.likelihood.fixed_parameters()["sigma"]
    return _Bound(total, 2 * cost + measured.variance * count / sigma**2, unmet)


def _estimator_bound(fit: Fit, observed: ObservedTruth, measured: Distances) -> _Bound:
    if bare := [side.name for side in fit.problem.sides if not side.n_features]:
        raise ValueError(f"The fit has no {bare[0]}_features, and so no P Q.")
    reference = Reference(fit.problem, observed)
    own, unmet = _on_own_grid(fit, reference, measured)
    if own is None:
        own = costs.on_best_grid(reference)
        unmet += f' (the bound shown is for penalty="direct" and grid_bits={own.bits})'
    return _Bound(own.cost, 4 * own.cost, unmet)


def _on_own_grid(
    fit: Fit, reference: Reference, measured: Distances
) -> tuple[costs.Candidate | None, str]:
    """Give the cheapest candidate under the fit's own grid, prices and limits, if it has them."""
    report, observed, sides = fit.report, reference.observed, fit.problem.sides
    if not report["is_estimator_4"]:
        return None, premises.NOT_ESTIMATOR_4
    if fit.problem.likelihood != observed.likelihood:
        return None, f"the data come from {observed.likelihood!r}, not {fit.problem.likelihood!r}"
    if fit.problem.spec.grows:
        return None, "its rank was chosen from the data"
    if not (bits := report.get("grid_bits")):
        return None, "it was not fitted on a known grid"
    prices, rank = report["penalty"], fit.problem.spec.rank
    widths = sides[0].n_features, sides[1].n_features
    least = grid.least_prices(bits, n_features=widths, rank=rank)
    if any(price < each * (1 - _ROUNDING) for price, each in zip(prices, least, strict=True)):
        return None, "its penalty is below the {:.4g} and {:.4g} that its grid needs".format(*least)
    a, b = (listed_features(side) for side in fit.records.sides)
    low = fit.problem.likelihood.mean_link.floor or -report["x_max"]
    candidates = costs.candidates(reference, bits, prices, report["q_max"])
    for each in sorted(candidates, key=lambda each: each.cost):
        u, v = a @ each.coef[0], b @ each.coef[1]
        if -low_rank.largest_entry(-u, v) < low or low_rank.largest_entry(u, v) > report["x_max"]:
            continue
        counts = [np.count_nonzero(fit.draws[side.key("coef")]) for side in sides]
        objective = np.dot(prices, counts) - measured.gain
        rival = each.penalty - observed.gain(reference.x(each.coef))
        if objective > rival + 1e-6 * (1 + abs(rival)):
            return each, "the solver missed the global minimum: the rounded truth beats it"
        return each, ""
    return None, "the rounded truth lies outside its limits on x"
