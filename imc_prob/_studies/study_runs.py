"""One run of a study: simulate, fit, and score the result against the truth."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from imc_prob._data import Data, Records, records_of
from imc_prob._model.grid import METHODS
from imc_prob._results.fit import Fit, fit_of
from imc_prob._results.point_estimate import PointEstimate
from imc_prob._results.posterior import Posterior
from imc_prob._results.predict.prediction import point_values
from imc_prob._studies.identity import digest
from imc_prob._studies.methods import Method, Rival, fit_method, predicted_columns
from imc_prob._studies.scores import concordance
from imc_prob._studies.study_tables import MEANS, SHARES, TEXTS
from imc_prob._support.types import Array
from imc_prob._theory import low_rank, premises
from imc_prob._theory.comparison import compare_to_bound
from imc_prob._theory.reference import ObservedTruth
from imc_prob._theory.truth import Truth, floor_of, observed_cells, true_factors, with_sample

SCORED_CELLS = 2000  # behind `value_error` and `concordance`
RIVAL_CELLS = 250_000  # behind a rival's `error`, if the matrix has more
_SCORED_DRAWS = 1000


class BadSimulationError(TypeError):
    """The simulator's result is of no use, so neither is the rest of the study."""


@dataclass(frozen=True)
class StudyTask:
    """One method on one data set."""

    name: str
    method: Method | Rival
    simulator: Callable[..., Any]
    setting: dict[str, Any]
    matched: list[str]
    replicate: int
    seed: int

    @property
    def key(self) -> str:
        """Its name in a study's folder."""
        return digest(self.name, self.setting, self.replicate)


def measure(run: StudyTask, *, shares_cores: bool, checks: bool) -> dict[str, Any]:
    """Carry out a run, and give the figures that apply to it."""
    data, truth = _checked(run.simulator(**run.setting, random_seed=run.seed))
    start = time.perf_counter()
    result = fit_method(_given_truth(run, truth), data, run.seed + 1, shares_cores)
    record: dict[str, Any] = {"seconds": time.perf_counter() - start}
    record["nonzeros"] = sum(truth.nonzeros)
    rng = np.random.default_rng(run.seed + 3)
    cells = _some_cells(rng, truth, SCORED_CELLS)
    if isinstance(result, Posterior | PointEstimate):
        line = compare_to_bound(result, truth, random_seed=run.seed + 2).table.iloc[0]
        record |= {name: float(line[name]) for name in [*MEANS, *SHARES] if name in line}
        record |= {name: line[name] for name in TEXTS if name in line}
        fit = fit_of(result)
        if not np.isnan(line["divergence"] + line["error"]):
            x = fit.predictor().means(fit.records.own_cells())
            record["point_divergence"] = ObservedTruth(fit.records, truth).divergence(x)
        means = _own_means(fit, cells)
        if isinstance(result, PointEstimate):
            record["converged"] = float(result.converged)
        elif checks:
            record["converged"] = float(result.diagnose().ok)
    else:
        means, figures = _score_rival(result, ObservedTruth(records_of(data), truth), cells, rng)
        record |= figures
    if means is None:
        return record
    law = truth.likelihood
    true = law.mean(low_rank.entries(*true_factors(truth), *cells), law.fixed_parameters())
    error = float(np.mean((means - true) ** 2))
    return record | {"value_error": error, "concordance": concordance(means, true)[0]}


def _checked(simulation: Any) -> tuple[Data, Truth]:
    """Give a simulator's data, and its truth as their source."""
    for name, kind in (("data", Data), ("truth", Truth)):
        if not isinstance(getattr(simulation, name, None), kind):
            raise BadSimulationError(
                f"The simulator's result must have .{name}, an imc_prob.{kind.__name__}, as that "
                f"of simulate has. It gave {type(simulation).__name__}."
            )
    records, truth = records_of(simulation.data), simulation.truth
    if not premises.has_positions(records, truth):
        raise BadSimulationError(
            "The ids of the simulator's data must be positions, from 0, in its truth's "
            "{:,} x {:,} matrix.".format(*truth.shape)
        )
    if not premises.is_drawn_with(records, truth):
        truth = with_sample(truth, records, None, is_simulated=False)
    return simulation.data, truth


def _given_truth(run: StudyTask, truth: Truth) -> Method | Rival:
    """Tell a model what it may know of the truth."""
    method = run.method
    if isinstance(method, Rival):
        return method
    true: dict[str, Any] = {"likelihood": truth.likelihood, "rank": truth.P.shape[1]}
    model = replace(method.model, **{name: true[name] for name in run.matched})
    options = method.options
    if isinstance(penalty := options.get("penalty"), str) and penalty in METHODS:
        options = {"x_max": truth.x_max, "q_max": truth.q_max} | options
    return Method(model, method.call, options)


def _some_cells(rng: np.random.Generator, truth: Truth, most: int) -> tuple[Array, Array]:
    size = truth.shape[0] * truth.shape[1]
    places = np.arange(size) if size <= most else rng.choice(size, most, replace=False)
    return np.divmod(places, truth.shape[1])


def _as_table(records: Records, cells: tuple[Array, Array]) -> pd.DataFrame:
    return pd.DataFrame({records.rows.name: cells[0], records.cols.name: cells[1]})


def _own_means(fit: Fit, cells: tuple[Array, Array]) -> Array | None:
    if fit.records.column_names:  # the truth does not say what they are at other cells
        return None
    found, means = fit.records.cells(_as_table(fit.records, cells)), np.empty(cells[0].size)
    if fit.is_point:
        return np.asarray(point_values(fit.predictor(), found)["mean"])
    for index, x, params in fit.predictor().thinned(_SCORED_DRAWS).blocks(found):
        means[index] = fit.problem.likelihood.mean(x, params).mean(axis=1)
    return means


def _score_rival(
    result: Any, observed: ObservedTruth, cells: tuple[Array, Array], rng: np.random.Generator
) -> tuple[Array, dict[str, float]]:
    """Give its means at the cells, and the figures that follow from means alone."""
    records, truth = observed.records, observed.truth
    whole = _some_cells(rng, truth, RIVAL_CELLS)
    tables = [_as_table(records, each) for each in (cells, whole, observed_cells(records))]
    means = predicted_columns(result, pd.concat(tables, ignore_index=True))["mean"]
    at_cells, *others = np.split(means, np.cumsum([len(each) for each in tables[:2]]))
    to_x = truth.likelihood.mean_link.to_x or (lambda mean: np.full(mean.shape, np.nan))
    with np.errstate(divide="ignore", invalid="ignore"):  # NaN where no x has that mean
        x, x_observed = map(to_x, others)
    figures = {
        "error": float(np.mean((x - low_rank.entries(*true_factors(truth), *whole)) ** 2)),
        "floor": floor_of(truth, records),
        "zero_error": truth.zero_error,
    }
    with suppress(ValueError):  # the likelihood has no divergence
        figures["divergence"] = figures["point_divergence"] = observed.divergence(x_observed)
        figures["zero_divergence"] = observed.divergence(np.zeros(len(records)))
    return at_cells, figures
