"""Keep a run's checkpoint, and resume from it if it is the same run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from imc_prob._model.problem import Problem
from imc_prob._runs.run import Plan, Run
from imc_prob._storage import netcdf
from imc_prob._storage.loading import interpreting, read_problem, read_run
from imc_prob._storage.netcdf import FilePath
from imc_prob._storage.resolved import model_from_arrays
from imc_prob._storage.saving import save_run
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
        netcdf.remove_drafts(target)
        yield problem, run, seed, save


def _resume(path: FilePath, problem: Problem, plan: Plan, chains: int) -> tuple[Problem, Run, int]:
    """Read the run in a file. It keeps the priors and the seeds that it began with."""
    begun, metadata, groups = read_problem(path)
    ending = "Give another checkpoint path, or delete the file to start again."
    if metadata["kind"] != "run":
        raise ValueError(f"{str(path)!r} holds a fit that the sampler cannot go on from. {ending}")
    if begun.records.fingerprint() != problem.records.fingerprint():
        raise ValueError(f"The checkpoint {str(path)!r} is of other data. {ending}")
    if begun.spec != problem.spec:
        raise ValueError(
            f"The checkpoint {str(path)!r} is of another model: {begun.spec.fields()}. {ending}"
        )
    # The same observations may now come with other names, or with more ids listed.
    problem = model_from_arrays(begun.spec, problem.data, metadata["resolved"], groups["resolved"])
    with interpreting(path):
        run = read_run(problem, metadata, groups)
    for name, saved, wanted in (
        ("random_seed", unmarked(run.plan.seed), unmarked(plan.seed)),
        ("chains", len(run.chains), chains),
        ("tune", run.plan.tune, plan.tune),
        ("thin", run.plan.thin, plan.thin),
        ("memory_gb", run.plan.memory_gb, plan.memory_gb),
        ("draws", run.plan.draws, min(run.plan.draws, plan.draws)),  # more are welcome
    ):
        if saved != wanted:
            raise ValueError(
                f"The checkpoint {str(path)!r} has {name}={saved}, not {wanted}. Use that value, "
                "give another path, or delete the file to start again."
            )
    plan = replace(plan, seed=run.plan.seed)
    return problem, run if plan == run.plan else run.replanned(problem, plan), metadata["seed"]
