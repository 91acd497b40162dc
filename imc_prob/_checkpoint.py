"""Resume a run from its checkpoint, if it is the same run."""

from pathlib import Path

from imc_prob._data import Data
from imc_prob._gibbs.run import Plan, Run
from imc_prob._problem import Problem
from imc_prob._results import netcdf
from imc_prob._results.netcdf import FilePath
from imc_prob._results.saving import interpreting, read_model, read_run, save_run


def open_checkpoint(path: FilePath, data: Data, problem: Problem, plan: Plan, chains: int) -> Run:
    """Give the run in the file, or a new one, which is written at once to prove the path."""
    if not Path(path).expanduser().is_file():
        run = Run.new(problem, plan, chains)
        netcdf.remove_drafts(path)
        save_run(path, data, problem.spec, run)
        return run
    metadata, groups = netcdf.read(path)
    ending = "Give another checkpoint path, or delete the file to start again."
    if metadata["kind"] != "run":
        raise ValueError(f"{str(path)!r} holds a fit that the sampler cannot go on from. {ending}")
    with interpreting(path):
        saved_data, spec = read_model(metadata, groups)
    if saved_data._fingerprint() != data._fingerprint():
        raise ValueError(f"The checkpoint {str(path)!r} is of other data. {ending}")
    if spec != problem.spec:
        raise ValueError(
            f"The checkpoint {str(path)!r} is of another model: {spec.fields()}. {ending}"
        )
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
    return run if plan == run.plan else run.replanned(problem, plan)
