"""Open a saved fit."""

from typing import Any

from imc_prob._problem import Problem
from imc_prob._results import netcdf
from imc_prob._results.netcdf import FilePath, Groups
from imc_prob._results.point_estimate import PointEstimate
from imc_prob._results.posterior import Posterior
from imc_prob._results.saving import interpreting, read_model, read_run


def load(path: FilePath) -> Posterior | PointEstimate:
    """Open a file written by `Posterior.save`, `PointEstimate.save` or a checkpoint.

    The file holds no code, and needs neither the original data nor the same PyMC.

    Raises
    ------
    ValueError
        If it is truncated, damaged, not a saved fit, or from a newer release.
    """
    metadata, groups = netcdf.read(path)
    with interpreting(path):
        return _rebuild(path, metadata, groups)


def _rebuild(path: FilePath, metadata: dict[str, Any], groups: Groups) -> Posterior | PointEstimate:
    data, spec = read_model(metadata, groups)
    problem, kind = Problem.build(spec, data), metadata["kind"]
    if kind == "point_estimate":
        return PointEstimate(data, problem, groups["draws"], metadata["report"])
    if kind == "run":
        run = read_run(problem, metadata, groups)
        if not any(run.stored(each) for each in run.chains):
            raise ValueError(
                f"The checkpoint {str(path)!r} has no draws yet: go on with fit(checkpoint=...)."
            )
        return Posterior._from_run(data, problem, run)
    return Posterior._from_draws(
        data,
        problem,
        groups["draws"],
        source=metadata["source"],
        seed=metadata["seed"],
        sample_stats=groups["sample_stats"],
    )
