"""What a saved fit or a checkpoint holds, in today's format. See docs/file-format.md."""

import glob
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from imc_prob._data import as_data
from imc_prob._model.problem import Problem
from imc_prob._model.spec import Spec
from imc_prob._runs.run import Memory, Plan, Progress, Round, Run
from imc_prob._storage import format_1, format_2, netcdf
from imc_prob._storage.netcdf import FilePath, Groups, Labelled
from imc_prob._storage.records import records_from_arrays, records_to_arrays
from imc_prob._storage.resolved import model_from_arrays, model_to_arrays, with_data
from imc_prob._support.locks import exclusively
from imc_prob._support.seeds import unmarked
from imc_prob._support.warnings import warn

_MIGRATIONS = (format_1.migrate, format_2.migrate)


class SavedFile(NamedTuple):
    """A file's resolved model, and all that it holds."""

    problem: Problem
    metadata: dict[str, Any]
    groups: Groups

    def run(self) -> Run:
        """Give the run of a file of that kind. It has no room for further draws yet."""
        details, groups = self.metadata, self.groups
        chains = [Progress(**c, snapshot=groups[f"chain_{c['chain']}"]) for c in details["chains"]]
        plan, last = Plan(**details["plan"]), Round(*details["round"])
        sink = Memory(groups["draws"])
        return Run(self.problem, plan, details["seed"], last, chains, sink, details["ended"])


@contextmanager
def interpreting(path: FilePath) -> Iterator[None]:
    """Report a missing part, or a name that this release lacks, as the file's fault."""
    try:
        yield
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{str(path)!r} is damaged, or from a newer imc_prob, in which case upgrade ({error})."
        ) from error


def read_contents(path: FilePath) -> tuple[dict[str, Any], Groups]:
    """Give a file's metadata and groups, in today's format."""
    version, metadata, groups = netcdf.read(path)
    with interpreting(path):
        for migrate in _MIGRATIONS[version - 1 :]:
            metadata, groups = migrate(metadata, groups)
    return metadata, groups


def read(path: FilePath, in_store: bool = False) -> SavedFile:
    """Read a file that holds a model and its data."""
    metadata, groups = read_contents(path)
    with interpreting(path):
        if in_store and metadata["kind"] != "store":
            raise ValueError(f"The folder of {str(path)!r} is no store: that is another file.")
        if not in_store and metadata["kind"].startswith("store"):
            raise ValueError(f"{str(path)!r} is only one file of a store: give its folder.")
        data = as_data(records_from_arrays(metadata["data"], groups["data"]))
        left = {name: metadata[name] for name in ("grows", "chooses")}
        spec = replace(Spec.from_json(metadata["model"]), **left)
        problem = model_from_arrays(spec, data, metadata["resolved"], groups["resolved"])
    return SavedFile(problem, metadata, groups)


def write(
    path: FilePath, problem: Problem, details: dict[str, Any], groups: Groups, arviz: Labelled
) -> None:
    data, data_arrays = records_to_arrays(problem.records)
    resolved, resolved_arrays = model_to_arrays(problem)
    metadata = details | {"model": problem.spec.to_json(), "resolved": resolved, "data": data}
    metadata |= {"grows": problem.spec.grows, "chooses": problem.spec.chooses}
    netcdf.write(path, metadata, {"data": data_arrays, "resolved": resolved_arrays} | groups, arviz)


def write_run(path: FilePath, run: Run, arviz: Labelled) -> None:
    """Write a run of the Gibbs sampler, which may have no draws yet."""
    details = {"kind": "run", "seed": run.seed, "plan": asdict(run.plan), "round": run.round}
    details |= {"ended": run.ended, "chains": [each.counts for each in run.chains]}
    groups = {f"chain_{each.chain}": each.snapshot for each in run.chains}
    write(path, run.problem, details, groups | {"draws": run.sink.whole(run)}, arviz)


def resumed(begun: Run, asked: Run, title: str, ending: str) -> Run:
    """Require that a saved run is the one asked for. It keeps its priors, bases and seeds."""
    problem, plan = begun.problem, asked.plan
    # The same observations may now come with other names, or with other ids listed.
    records = asked.problem.records.with_bases_of(problem.records)
    if problem.records.fingerprint() != records.fingerprint():
        raise ValueError(f"{title} is of other data. {ending}")
    spec = asked.problem.spec
    if spec.grows and problem.spec.grows:
        spec = replace(spec, rank=problem.spec.rank)
    # In formats 1 and 2, which have no pooling, the defaults were a nominal rank and likelihood.
    if spec.chooses and (problem.spec.chooses or not problem.rows.pooling):
        spec = replace(spec, likelihood=problem.likelihood)
    if problem.spec != spec or (spec.grows and not problem.spec.grows and problem.rows.pooling):
        raise ValueError(f"{title} is of another model: {problem.spec.fields()}. {ending}")
    saved, wanted = (asdict(p) | {"random_seed": unmarked(p.seed)} for p in (begun.plan, plan))
    for name in ("random_seed", "chains", "tune", "thin"):
        if (value := saved[name]) != wanted[name]:
            raise ValueError(
                f"{title} has {name}={value}, not {wanted[name]}, so it needs that value. {ending}"
            )
    problem = with_data(problem, as_data(records))
    kept = replace(begun.plan, draws=plan.draws, memory_gb=plan.memory_gb)
    run = replace(begun, problem=problem, plan=kept)
    following = run.round._replace(draws=plan.draws or run.round.draws)
    if not run.ended or following != run.round or bool(plan.draws) != bool(begun.plan.draws):
        run.begin(following)
    return run


def is_stale(saved: Problem, asked: Problem) -> bool:
    """Say whether a file would hold other data, such as the features of unobserved ids."""
    (meta, old), (other, new) = (records_to_arrays(each.records) for each in (saved, asked))
    return json.dumps(meta, default=str) != json.dumps(other, default=str) or not all(
        np.array_equal(values, new.get(name, []), equal_nan=True) for name, values in old.items()
    )


class Checkpoint(Memory):
    """Draws in memory, with a file that is rewritten as the run goes on."""

    is_saved = True

    def __init__(self, path: FilePath, describe: Callable[[Run], Labelled]) -> None:
        super().__init__()
        self._path, self._describe = path, describe
        self._has_written = self._warned = False

    def commit(self, run: Run) -> None:
        try:
            write_run(self._path, run, self._describe(run) if run.taken.any() else {})
        except (OSError, ValueError, MemoryError) as error:
            problem = f"The checkpoint {str(self._path)!r} could not be written ({error})."
            if not self._has_written:
                raise OSError(f"{problem} Mend that, or give another path, or a store.") from error
            if not self._warned:
                self._warned = True
                warn(
                    f"{problem} The fit goes on, and tries again, but the file may lag: call save "
                    "on the result."
                )
        self._has_written = True


@contextmanager
def checkpointed(
    path: FilePath, run: Run, start: Callable[[], Run], describe: Callable[[Run], Labelled]
) -> Iterator[Run]:
    """Hold a file, and give the run asked for as the file has it, or else from ``start``.

    ``describe`` gives the groups that the file holds for ArviZ.
    """
    target, title = netcdf.target_of(path), f"The checkpoint {str(path)!r}"
    ending = "Give another checkpoint path, or delete the file to start again."
    refusal = f"{title} is in use by a fit that is still running. Wait, or give another path."
    name = netcdf.short_name(target)
    with exclusively(target.with_name(f".{name}.lock"), refusal):
        sink = Checkpoint(target, describe)
        if target.is_file():
            saved = read(path)
            if saved.metadata["kind"] != "run":
                raise ValueError(
                    f"{str(path)!r} holds a fit that the sampler cannot go on from. {ending}"
                )
            with interpreting(path):
                begun, sink.arrays = replace(saved.run(), sink=sink), saved.groups["draws"]
            del saved  # a second copy of the data
            run = resumed(begun, run, title, ending)
            if run.ended and is_stale(begun.problem, run.problem):
                sink.commit(run)
        else:
            run = start()
        netcdf.remove_drafts(target.parent, glob.escape(name))
        yield (run := replace(run, sink=sink))
        run.sink = Memory(sink.arrays)  # the result needs no file, and can be pickled
