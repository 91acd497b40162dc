"""Lay out fits and runs as the metadata and groups of a file. docs/saving.md has the format."""

from dataclasses import asdict
from typing import Any

import numpy as np

from imc_prob._model.parameters import select_draws
from imc_prob._model.problem import Problem
from imc_prob._results.fit import Fit
from imc_prob._results.read.inference_data import id_labels
from imc_prob._runs.run import Progress, Run
from imc_prob._storage import netcdf
from imc_prob._storage.netcdf import FilePath, Groups, Labelled
from imc_prob._storage.records import records_to_arrays
from imc_prob._storage.resolved import model_to_arrays

_SAMPLE = ("chain", "draw")


def save_fit(path: FilePath, fit: Fit) -> None:
    """Write a posterior or a point estimate."""
    if fit.run is not None:
        _write(path, fit.problem, *_run_parts(fit.run, fit.seed), _arviz_groups(fit))
    elif fit.is_point:
        details: dict[str, Any] = {"kind": "point_estimate", "report": fit.report}
        _write(path, fit.problem, details, {"draws": fit.draws}, {})
    else:
        details = {"kind": "draws", "source": fit.source, "seed": fit.seed}
        if fit.held is not None:
            details["held"] = fit.held._asdict() | {"plan": asdict(fit.held.plan)}
        draws = {name: np.asarray(values) for name, values in fit.draws.items()}
        groups = {"draws": draws, "sample_stats": dict(fit.sample_stats)}
        _write(path, fit.problem, details, groups, _arviz_groups(fit))


def save_run(path: FilePath, problem: Problem, run: Run, seed: int) -> None:
    """Write a run of the Gibbs sampler, which may have no draws yet."""
    if run.has_draws:
        save_fit(path, Fit.of_run(problem, run, seed))
    else:
        _write(path, problem, *_run_parts(run, seed), {})


def save_model(path: FilePath, problem: Problem, details: dict[str, Any]) -> None:
    """Write a model and its data, with no draws."""
    _write(path, problem, details, {}, {})


def counts_of(progress: Progress) -> dict[str, Any]:
    """Give the part of a chain's progress that goes in the metadata."""
    return {name: value for name, value in vars(progress).items() if name != "snapshot"}


def _run_parts(run: Run, seed: int) -> tuple[dict[str, Any], Groups]:
    longest = max(run.stored(each) for each in run.chains)
    chains = [counts_of(each) for each in run.chains]
    groups = {f"chain_{each.chain}": each.snapshot for each in run.chains}
    groups["draws"] = select_draws(run.draws, slice(None), slice(longest))
    return {"kind": "run", "seed": seed, "plan": asdict(run.plan), "chains": chains}, groups


def _arviz_groups(fit: Fit) -> Labelled:
    groups: Labelled = {
        "posterior": {name: (_SAMPLE + dims, a) for name, (dims, a) in fit.identified.items()},
        "constant_data": {name: ((dim,), a) for name, (dim, a) in id_labels(fit.watched).items()},
        "sample_stats": {name: (_SAMPLE, a) for name, a in fit.sample_stats.items()},
    }
    return {name: variables for name, variables in groups.items() if variables}


def _write(
    path: FilePath, problem: Problem, details: dict[str, Any], groups: Groups, arviz: Labelled
) -> None:
    data, data_arrays = records_to_arrays(problem.records)
    resolved, resolved_arrays = model_to_arrays(problem)
    metadata = details | {"model": problem.spec.to_json(), "resolved": resolved, "data": data}
    netcdf.write(path, metadata, {"data": data_arrays, "resolved": resolved_arrays} | groups, arviz)
