"""Keep a run's checkpoint or store, and resume from it if it is the same run."""

import glob
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from imc_prob._model.problem import Problem
from imc_prob._results.loading import interpreting, read_problem, read_run
from imc_prob._runs.run import Plan, Run
from imc_prob._storage import netcdf
from imc_prob._storage.netcdf import FilePath, Groups
from imc_prob._storage.resolved import model_from_arrays
from imc_prob._storage.saving import save_run
from imc_prob._storage.store import HEAD, StoredRun, folder_of, holding, require_disk
from imc_prob._support.locks import exclusively
from imc_prob._support.seeds import unmarked
from imc_prob._support.warnings import warn


@contextmanager
def checkpointed(
    path: FilePath, problem: Problem, plan: Plan, chains: int, seed: int
) -> Iterator[tuple[Problem, Run, int, Callable[[], None]]]:
    """Hold the file, and give the problem, the run, the predictions' seed and a way to save them.

    Without a file, a new run is written at once, so that any trouble shows early.
    """
    target, warned = netcdf.target_of(path), False

    def save() -> None:
        nonlocal warned
        try:
            save_run(target, problem, run, seed)
        except (OSError, ValueError, MemoryError) as error:
            if not warned:
                warned = True
                warn(
                    f"The checkpoint {str(path)!r} could not be written ({error}). The fit goes "
                    "on, and tries again, but the file may lag behind: call save on the result."
                )

    refusal = (
        f"The checkpoint {str(path)!r} is in use by a fit that is still running. Wait, or give "
        "another path."
    )
    with exclusively(target.with_name(f".{target.name}.lock"), refusal):
        if target.is_file():
            problem, run, seed = _resume(path, problem, plan, chains)
        else:
            run = Run.new(problem, plan, chains)
            save()
        netcdf.remove_drafts(target.parent, glob.escape(target.name))
        yield problem, run, seed, save


@contextmanager
def stored(
    path: FilePath, problem: Problem, plan: Plan, chains: int, seed: int
) -> Iterator[tuple[Problem, Run, int, Callable[[], None]]]:
    """Do as `checkpointed` does, with a folder that the draws go to."""
    folder, title = folder_of(path), f"The store {str(path)!r}"
    if not (folder / HEAD).is_file():
        require_disk(folder, problem, chains * plan.draws)
        folder.mkdir(exist_ok=True)
    with holding(folder):
        if (folder / HEAD).is_file():
            ending = "Give another folder, or delete this one to start again."
            begun, head, groups = read_problem(folder / HEAD, in_store=True)
            problem = _as_begun(begun, head, groups, problem, title, ending)
            del begun, groups  # a second copy of the data
            with interpreting(path):
                run, seed = StoredRun(folder, problem, head), head["seed"]
            _require_same(
                _settings(run.plan, len(run.chains)), _settings(plan, chains), title, ending
            )
        else:
            run = StoredRun.begin(folder, problem, plan, chains, seed)
        run.take_up(replace(plan, seed=run.plan.seed))
        yield problem, run, seed, run.save


def _resume(path: FilePath, problem: Problem, plan: Plan, chains: int) -> tuple[Problem, Run, int]:
    """Read the run in a file. It keeps the priors and the seeds that it began with."""
    begun, metadata, groups = read_problem(path)
    title = f"The checkpoint {str(path)!r}"
    ending = "Give another checkpoint path, or delete the file to start again."
    if metadata["kind"] != "run":
        raise ValueError(f"{str(path)!r} holds a fit that the sampler cannot go on from. {ending}")
    problem = _as_begun(begun, metadata, groups, problem, title, ending)
    with interpreting(path):
        run = read_run(problem, metadata, groups)
    saved, wanted = _settings(run.plan, len(run.chains)), _settings(plan, chains)
    saved |= {"memory_gb": run.plan.memory_gb, "draws": run.plan.draws}
    # More draws are welcome.
    wanted |= {"memory_gb": plan.memory_gb, "draws": min(run.plan.draws, plan.draws)}
    _require_same(saved, wanted, title, ending)
    plan = replace(plan, seed=run.plan.seed)
    return problem, run if plan == run.plan else run.replanned(problem, plan), metadata["seed"]


def _as_begun(
    begun: Problem,
    metadata: dict[str, Any],
    groups: Groups,
    problem: Problem,
    title: str,
    ending: str,
) -> Problem:
    """Require the same data and model, and give them with the priors that the run began with."""
    if begun.records.fingerprint() != problem.records.fingerprint():
        raise ValueError(f"{title} is of other data. {ending}")
    if begun.spec != problem.spec:
        raise ValueError(f"{title} is of another model: {begun.spec.fields()}. {ending}")
    # The same observations may now come with other names, or with more ids listed.
    return model_from_arrays(begun.spec, problem.data, metadata["resolved"], groups["resolved"])


def _settings(plan: Plan, chains: int) -> dict[str, Any]:
    """Name the arguments that decide the draws."""
    return {
        "random_seed": unmarked(plan.seed),
        "chains": chains,
        "tune": plan.tune,
        "thin": plan.thin,
    }


def _require_same(saved: dict[str, Any], wanted: dict[str, Any], title: str, ending: str) -> None:
    for name, value in saved.items():
        if value != wanted[name]:
            raise ValueError(
                f"{title} has {name}={value}, not {wanted[name]}, so it needs that value. {ending}"
            )
