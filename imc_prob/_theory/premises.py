"""What goes into a fit's bound, from the truth, and whether the theorem applies."""

from typing import Any

import numpy as np
import pandas as pd

from imc_prob._data import Records
from imc_prob._results.fit import Fit
from imc_prob._tables.ids import keys_of
from imc_prob._theory import low_rank
from imc_prob._theory.bound import ErrorBound
from imc_prob._theory.reference import has_features
from imc_prob._theory.truth import Truth, sample_of, true_factors

NOT_ESTIMATOR_4 = 'it is not estimator (4), which has effects="none" and a known noise scale'
_ROUNDING = 1e-9
_FOREIGN = (
    "The fit was not made on this truth's matrix: pass the truth of the simulation whose "
    "data it was given, or truth=None. The data's ids must be positions in the truth's matrix."
)


def is_own_data(records: Records, truth: Truth) -> bool:
    """Tell whether these are the truth's data, and refuse those of another problem."""
    if not has_positions(records, truth):
        raise ValueError(_FOREIGN)
    sample = sample_of(truth)
    if sample and (
        records is sample.records or records.fingerprint() == sample.records.fingerprint()
    ):
        return True
    # Allow some of the truth's observations, or other values with the truth's features. A truth
    # without data of its own also goes with data that have no features.
    if sample and np.isin(records.observation_keys(), sample.records.observation_keys()).all():
        return False
    if all(
        sample is None
        if side.features is None
        else len(side.listed_ids) == len(true) and has_features(side, true)
        for side, true in zip(records.sides, (truth.A, truth.B.T), strict=True)
    ):
        return False
    raise ValueError(_FOREIGN)


def has_positions(records: Records, truth: Truth) -> bool:
    """Tell whether the ids are positions in the truth's matrix."""
    sides = zip(records.sides, truth.shape, strict=True)
    return all(key.isdecimal() and int(key) < n for side, n in sides for key in keys_of(side.ids))


def is_drawn_with(records: Records, truth: Truth) -> bool:
    """Tell whether each observation is a different one of those that `simulate` drew."""
    if (sample := sample_of(truth)) is None or not sample.is_simulated:
        return False
    if records is sample.records:
        return True
    own = pd.Series(records.observation_keys()).value_counts()
    drawn = pd.Series(sample.records.observation_keys()).value_counts()
    return bool((own <= drawn.reindex(own.index, fill_value=0)).all())


def beyond_the_model(fit: Fit, *, allow_offsets: bool = False) -> str:
    """Name what a fit has that ``X = A P Q B`` and its noise lack, if anything."""
    allowed = ["offset"] if allow_offsets else []
    if fit.embedding is not None and not allow_offsets:
        return "the fit is part of a larger PyMC model"
    if roles := [role for role in fit.problem.outcome.at.columns if role not in allowed]:
        return f"the theory has no place for the cells' own {roles[0]!r}"
    if names := [basis.name for side in fit.records.sides for basis in side.bases]:
        return f"the theory has no place for groups of features with priors of their own: {names}"
    return ""


def in_other_units(fit: Fit, truth: Truth) -> bool:
    """Tell whether the fit's x and the truth's stand for different things, as under two links."""
    links = {each.mean_link.name for each in (fit.problem.likelihood, truth.likelihood)}
    return fit.has_likelihood and len(links) > 1 and not links <= {"identity", "shifted", "floored"}


def from_truth(fit: Fit, truth: Truth, own_data: bool) -> dict[str, Any]:
    """Give `error_bound`'s arguments: the truth's, or the fit's rank and limits where larger."""
    limits, sample = fit.report, sample_of(truth)
    return {
        "likelihood": truth.likelihood,
        "shape": truth.shape,
        "n_features": (truth.P.shape[0], truth.Q.shape[1]),
        "rank": max(fit.problem.spec.rank, truth.P.shape[1]),
        "nonzeros": truth.nonzeros,
        "n_observed": (own_data and sample and sample.expected_size) or len(fit.records),
        "a_max": truth.a_max,
        "b_max": truth.b_max,
        "q_max": max(truth.q_max, limits.get("q_max") or 0.0),
        "x_max": max(truth.x_max, limits.get("x_max") or 0.0),
    }


def other_penalty(estimate: Fit) -> str:
    """Name a point estimate's penalty, unless it counts non-zeros as the bounds suppose."""
    degree = max(side.prior.penalty_degree() for side in estimate.problem.sides)
    return f"the bounds are for an l0 penalty, and this fit has an l{degree}" if degree else ""


def theorem_covers(
    fit: Fit, truth: Truth, own_data: bool, bounds: dict[str, ErrorBound]
) -> tuple[str | None, str]:
    """Name the method of the bound whose premises a fit meets, if any, and say why."""
    if not fit.is_point:
        return None, "they are about estimator (4), so for a posterior they are a yardstick"
    spec, limits = fit.problem.spec, fit.report
    if not limits["is_estimator_4"]:
        return None, NOT_ESTIMATOR_4
    if not own_data:
        return None, "its data are not the simulation's own"
    if (sample := sample_of(truth)) is None or sample.expected_size is None:
        return None, "its cells are not known to be drawn uniformly"
    if spec.likelihood != truth.likelihood:
        return None, f"the data come from {truth.likelihood!r}, not {spec.likelihood!r}"
    if spec.grows:
        return None, "its rank was chosen from the data"
    if spec.rank < truth.P.shape[1]:
        return None, f"its rank is below the truth's {truth.P.shape[1]}"
    for name, least in (("x_max", truth.x_max), ("q_max", truth.q_max)):
        if (limits[name] or 0.0) < least * (1 - _ROUNDING):
            return None, f"it was not held to an {name} of at least the truth's {least:.4g}"
    if x_min := truth.likelihood.mean_link.floor:
        u, v = true_factors(truth)
        if -low_rank.largest_entry(-u, v) < x_min + bounds["paper"].delta:
            return None, "the truth comes within a grid step of x_min"
    for method, bound in bounds.items():
        if np.allclose(limits["penalty"], bound.penalty, rtol=_ROUNDING, atol=0):
            grid = "" if limits["rounded"] else " (it was not rounded to the grid)"
            return method, (
                f"the {method} bound holds on average over data sets, if the solver finds the "
                f"global minimum{grid}"
            )
    wanted = " or ".join(f"{bound.penalty[0]:.5g} ({method})" for method, bound in bounds.items())
    return None, f"its penalty is not the prescribed lambda_P = {wanted}"
