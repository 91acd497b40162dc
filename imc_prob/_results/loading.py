"""Open a saved fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from imc_prob._data import as_data
from imc_prob._model.parameters import State
from imc_prob._model.problem import Problem
from imc_prob._model.spec import Spec
from imc_prob._results.fit import Fit, QuickUpdate
from imc_prob._results.point_estimate import PointEstimate
from imc_prob._results.posterior import Posterior
from imc_prob._runs.run import Plan, Progress, Run, fill_draws, new_store
from imc_prob._storage import format_1, netcdf
from imc_prob._storage.netcdf import FilePath, Groups
from imc_prob._storage.records import records_from_arrays
from imc_prob._storage.resolved import model_from_arrays
from imc_prob._storage.store import HEAD, StoredRun, check_head


def load(path: FilePath) -> Posterior | PointEstimate:
    """Open a file written by `Posterior.save`, `PointEstimate.save` or a checkpoint, or a store.

    The file holds no code, and needs neither the original data nor the same PyMC. A store's
    draws stay in its folder, so keep it for as long as the result is in use.

    Raises
    ------
    ValueError
        If it is truncated, damaged, not a saved fit, or from a newer release.
    """
    if Path(path).expanduser().is_dir():
        problem, kept, seed = read_store(Path(path).expanduser().resolve())
        if not kept.has_draws:
            raise ValueError(
                f"The store {str(path)!r} has no draws yet: go on with fit(store=...)."
            )
        return Posterior(Fit.of_run(problem, kept, seed))
    problem, metadata, groups = read_problem(path)
    with interpreting(path):
        if metadata["kind"] == "run":
            run = read_run(problem, metadata, groups)
            if not run.has_draws:
                raise ValueError(
                    f"The checkpoint {str(path)!r} has no draws yet: go on with "
                    "fit(checkpoint=...)."
                )
            return Posterior(Fit.of_run(problem, run, metadata["seed"]))
        draws: State = {each.key: groups["draws"][each.key] for each in problem.parameters}
        if metadata["kind"] == "point_estimate":
            return PointEstimate(Fit(problem, draws, "map", seed=0, report=metadata["report"]))
        stats = groups["sample_stats"]
        if held := metadata.get("held"):
            held = QuickUpdate(**held | {"plan": Plan(**held["plan"])})
        fit = Fit(problem, draws, metadata["source"], metadata["seed"], stats, held=held)
        return Posterior(fit)


@contextmanager
def interpreting(path: FilePath) -> Iterator[None]:
    """Report a missing part, or a name that this release lacks, as the file's fault."""
    try:
        yield
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{str(path)!r} is damaged, or from a newer imc_prob, in which case upgrade ({error})."
        ) from error


def read_problem(path: FilePath, in_store: bool = False) -> tuple[Problem, dict[str, Any], Groups]:
    """Give a file's resolved model, with its metadata and groups in today's format."""
    version, metadata, groups = netcdf.read(path)
    with interpreting(path):
        if in_store:
            check_head(Path(path).parent, metadata)
        elif metadata["kind"].startswith("store"):
            raise ValueError(f"{str(path)!r} is only one file of a store: give its folder.")
        if version == 1:
            metadata, groups = format_1.migrate(metadata, groups)
        data = as_data(records_from_arrays(metadata["data"], groups["data"]))
        spec = Spec.from_json(metadata["model"])
        return (
            model_from_arrays(spec, data, metadata["resolved"], groups["resolved"]),
            metadata,
            groups,
        )


def read_run(problem: Problem, metadata: dict[str, Any], groups: Groups) -> Run:
    """Give the run in a file, with room for all its planned draws."""
    plan = Plan(**metadata["plan"])
    chains = [Progress(**c, snapshot=groups[f"chain_{c['chain']}"]) for c in metadata["chains"]]
    draws = new_store(problem, len(chains), plan.stored)
    fill_draws(draws, groups["draws"], axis=1)
    return Run(plan, chains, draws)


def read_store(folder: Path) -> tuple[Problem, StoredRun, int]:
    """Give a store's resolved model, its run and the predictions' seed."""
    if not (folder / HEAD).is_file():
        raise ValueError(f"The folder {str(folder)!r} is no store: it has no {HEAD}.")
    problem, head, _ = read_problem(folder / HEAD, in_store=True)
    with interpreting(folder):
        return problem, StoredRun(folder, problem, head), head["seed"]
