"""Lay out fits and runs as the metadata and groups of a file. docs/saving.md has the format."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from imc_prob._data import Data
from imc_prob._gibbs.run import Plan, Progress, Run, new_store
from imc_prob._problem import Problem, State, select_draws
from imc_prob._results import netcdf
from imc_prob._results.netcdf import FilePath, Groups
from imc_prob._spec import Spec


def save_fit(
    path: FilePath,
    data: Data,
    spec: Spec,
    draws: State,
    details: dict[str, Any],
    groups: Groups | None = None,
) -> None:
    """Write what all fits have, with the ``details`` (its kind first) and groups of this one."""
    data_metadata, arrays = data._to_arrays()
    metadata = details | {"model": spec.to_json(), "data": data_metadata}
    netcdf.write(path, metadata, {"data": arrays, "draws": draws} | (groups or {}))


def save_run(path: FilePath, data: Data, spec: Spec, run: Run) -> None:
    """Write a run of the Gibbs sampler, finished or not."""
    longest = max(run.stored(each) for each in run.chains)
    chains = [{k: v for k, v in vars(each).items() if k != "snapshot"} for each in run.chains]
    details = {"kind": "run", "plan": asdict(run.plan), "chains": chains}
    snapshots = {f"chain_{each.chain}": each.snapshot for each in run.chains}
    draws = select_draws(run.draws, slice(None), slice(longest))
    save_fit(path, data, spec, draws, details, snapshots)


@contextmanager
def interpreting(path: FilePath) -> Iterator[None]:
    """Report a missing part, or a name that this release lacks, as the file's fault."""
    try:
        yield
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{str(path)!r} is damaged, or from a newer imc_prob, in which case upgrade ({error})."
        ) from error


def read_model(metadata: dict[str, Any], groups: Groups) -> tuple[Data, Spec]:
    """Give a file's data and model."""
    return Data._from_arrays(metadata["data"], groups["data"]), Spec.from_json(metadata["model"])


def read_run(problem: Problem, metadata: dict[str, Any], groups: Groups) -> Run:
    """Undo `save_run`."""
    plan, draws = Plan(**metadata["plan"]), groups["draws"]
    chains = [Progress(**c, snapshot=groups[f"chain_{c['chain']}"]) for c in metadata["chains"]]
    if (length := draws["row_coef"].shape[1]) < plan.stored:
        draws = new_store(problem, len(chains), plan.stored)
        for name, values in groups["draws"].items():
            draws[name][:, :length] = values
    return Run(plan, chains, draws)
