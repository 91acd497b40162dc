"""Resume a run from its checkpoint, if it is the same run."""

from pathlib import Path

from imc_prob._model.problem import Problem
from imc_prob._runs.run import Plan, Run
from imc_prob._storage import netcdf
from imc_prob._storage.loading import interpreting, read_problem, read_run
from imc_prob._storage.netcdf import FilePath
from imc_prob._storage.resolved import model_from_arrays
from imc_prob._storage.saving import save_run


def open_checkpoint(
    path: FilePath, problem: Problem, plan: Plan, chains: int, seed: int
) -> tuple[Problem, Run, int]:
    """Give the problem, the run and the predictions' seed in the file, or else start a new run.

    A resumed run keeps the priors that it began with. A new one is written at once, to prove the
    path.
    """
    if not Path(path).expanduser().is_file():
        run = Run.new(problem, plan, chains)
        netcdf.remove_drafts(path)
        save_run(path, problem, run, seed)
        return problem, run, seed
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
        ("random_seed", run.plan.seed, plan.seed),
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
    netcdf.remove_drafts(path)
    return problem, run if plan == run.plan else run.replanned(problem, plan), metadata["seed"]
