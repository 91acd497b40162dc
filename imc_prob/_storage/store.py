"""A folder that a run's draws go to as they are made. docs/file-format.md has the layout."""

import errno
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from imc_prob._model.draws import Draws
from imc_prob._model.problem import Problem
from imc_prob._runs.budget import bytes_per_draw, require_disk
from imc_prob._runs.run import Plan, Progress, Round, Run, Sink, room_for_draws
from imc_prob._storage import files, netcdf
from imc_prob._storage.netcdf import FilePath, Groups
from imc_prob._support.locks import exclusively
from imc_prob._support.memory import GB
from imc_prob._support.types import Array, State

HEAD = "store.nc"  # the model and the data
_BLOCK_BYTES, _LONGEST_BLOCK = 32_000_000, 1000
_NO_ROOM = "Make room, or ask for fewer draws with a larger thin."


def stamp(path: Path) -> tuple[int, ...]:
    """Give what changes when a file is replaced or written to."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


class BlockFile:
    """A chain's consecutive draws. An array is checked when first read, and after any change."""

    def __init__(self, path: Path, checksums: dict[str, int]) -> None:
        self.path, self.checksums = path, checksums
        self._known: tuple[tuple[int, ...], dict[str, netcdf.Extent], set[str]] = (), {}, set()

    def __getitem__(self, name: str) -> Array:
        """Map an array (draw, ...) into memory, for as long as the result is kept."""
        try:
            now = stamp(self.path)
            if now != self._known[0]:
                self._known = now, netcdf.extents(self.path, "draws"), set()
            _, extents, checked = self._known
            values = netcdf.mapped(self.path, extents[name])
            if name not in checked and zlib.crc32(values.data) != self.checksums[name]:
                raise ValueError(f"{name} fails its checksum")
        except (OSError, KeyError, ValueError, RuntimeError) as error:
            raise ValueError(
                f"{str(self.path)!r} is missing, damaged or of another fit ({error}). A posterior "
                "reads its draws from its store, so keep the folder whole. If it has moved, load "
                "it from its new place."
            ) from error
        checked.add(name)
        return values


class BlockSource:
    """One array of some chains' draws, as a `Source`."""

    def __init__(self, blocks: list[list[Any]], places: Array, name: str) -> None:
        """Take each chain's blocks, and the places (chain, draw) of its draws; -1 for zeros."""
        self._blocks, self._places, self._name = blocks, places, name
        last = blocks[0][-1][name]
        self._length, self.each, self.dtype = len(last), last.shape[1:], last.dtype

    def read(self, draws: Array, ids: Any) -> Array:
        """Give some ids' values in some draws, touching only the pages that hold them."""
        out = np.zeros((draws.size, *np.broadcast_to(0, self.each)[ids].shape), self.dtype)
        chains, places = draws // self._places.shape[1], self._places.ravel()[draws]
        numbers, lines = np.divmod(places, self._length)
        for chain, number in np.unique([chains, numbers], axis=1).T:
            if number >= 0:
                values = self._blocks[chain][number][self._name]
                for k in np.flatnonzero((chains == chain) & (numbers == number)):
                    out[k] = values[lines[k]][ids]
        return out


class Store(Sink):
    """Holds one block of each chain's draws in memory, and the earlier ones on disk.

    A chain's file names the blocks before it, and is replaced in one step after they are written.
    So the folder is a whole run at every moment. A thinner round skips draws, and rewrites none.
    """

    is_saved = True

    def __init__(self, folder: Path, head: Mapping[str, Any]) -> None:
        self._folder, self._stamp, self._length = folder, stamp(folder / HEAD), head["block_length"]
        self._head = {name: head[name] for name in ("id", "plan", "seed", "block_length")}
        self._blocks: list[list[Any]] = []  # each chain's `BlockFile`s, and then its last draws
        self._sweeps: list[list[int]] = []  # at which it made those draws
        self._saved: dict[int, tuple[Progress, Round, bool, Plan]] = {}
        self._begun: set[int] = set()  # the chains that some chain's file knows to have one

    def open(self, problem: Problem) -> Run:
        """Give the run as the folder has it now."""
        plan = Plan(**self._head["plan"])
        chains = [self._read_chain(problem, chain) for chain in range(plan.chains)]
        needed = [block.path for blocks in self._blocks for block in blocks[:-1]]
        needed += [self._folder / f"chain_{chain}.nc" for chain in self._begun]
        for path in (each for each in needed if not each.is_file()):
            raise ValueError(
                f"The store {str(self._folder)!r} lacks its file {path.name}. Restore it, or fit "
                "again in another folder."
            )
        found = [each[1:] for each in self._saved.values()]
        unstarted = Round(0, plan.thin or 1), False, plan
        last, _, plan = max([*found, unstarted], key=lambda each: each[0][::-1])
        ended = [each[:2] for each in found] == [(last, True)] * plan.chains
        return Run(problem, plan, self._head["seed"], last, chains, self, ended)

    def prepare(self, run: Run, following: Round) -> None:
        more = sum(following.draws - each.sweeps // following.thin for each in run.chains)
        require_disk(self._folder, more * bytes_per_draw(run.problem), _NO_ROOM)
        netcdf.remove_drafts(self._folder, "*.nc")

    def append(self, run: Run, chain: int, sweep: int, draw: State) -> None:
        blocks, (number, line) = self._blocks[chain], divmod(len(self._sweeps[chain]), self._length)
        last = blocks[number]
        for name, value in draw.items():
            last[name][line] = value
        if line + 1 == self._length:
            path = self._block_path(chain, number)
            details = {"kind": "store_block", "chain": chain, "first": number * self._length}
            self._write(run, path, details, {"draws": last}, mappable=True)
            block = BlockFile(path, {name: zlib.crc32(values) for name, values in last.items()})
            blocks[number:] = [block, room_for_draws(run.problem, (self._length,), saved=last)]
        self._sweeps[chain].append(sweep)

    def commit(self, run: Run) -> None:
        """Write the file of each chain that has none, or has moved."""
        for progress in list(run.chains):
            chain, saved = progress.chain, self._saved.get(progress.chain)
            if saved and saved[0] is progress and saved[1:] == (run.round, run.ended, run.plan):
                continue
            sweeps = np.array(self._sweeps[chain], dtype=np.int64)
            sweeps = sweeps[sweeps <= progress.sweeps]
            (full, rest), blocks = divmod(sweeps.size, self._length), self._blocks[chain]
            details = {"kind": "store_chain", "id": self._head["id"], "progress": progress.counts}
            details |= {"round": run.round, "ended": run.ended, "begun": sorted(self._saved)}
            details["plan"] = asdict(run.plan)
            details["blocks"] = [each.checksums for each in blocks[:full]]
            draws = {name: blocks[full][name][:rest] for name in blocks[-1]}
            groups = {"state": progress.snapshot, "draws": draws, "kept": {"sweeps": sweeps}}
            self._write(run, self._folder / f"chain_{chain}.nc", details, groups)
            self._saved[chain] = progress, run.round, run.ended, run.plan

    def draws(self, run: Run, chains: Array, length: int) -> Draws:
        """Read the smallest arrays, as far as ``memory_gb`` goes, and leave the rest on disk."""
        places = np.full((chains.size, length), -1)
        for line, chain in enumerate(chains):
            kept = np.flatnonzero(np.array(self._sweeps[chain]) % run.round.thin == 0)[:length]
            places[line, : kept.size] = kept
        blocks, arrays = [list(self._blocks[chain]) for chain in chains], dict[str, Any]()
        last, room = blocks[0][-1], run.plan.memory_gb * GB
        by_id = [each.name for each in run.problem.outcome.by_id]
        # Only the chains that an earlier release began have the rates of its moves.
        names = [name for name in last if all(name in each[-1] for each in blocks)]
        for name in sorted(names, key=lambda name: last[name].nbytes):
            room -= places.size * last[name][0].nbytes
            source = BlockSource(blocks, places, name)
            stays = room < 0 and (len(source.each) > 1 or name in by_id)
            arrays[name] = source if stays else source.read(np.arange(places.size), ...)
        return Draws((chains.size, length), arrays)

    @contextmanager
    def continued(self, run: Run) -> Iterator[Run]:
        """Go on in the same folder. This run stays as it is, since no full block ever changes."""
        if not (self._folder / HEAD).is_file() or not any(self._folder.glob("chain_*.nc")):
            raise ValueError(
                f"The store {str(self._folder)!r} has gone. If it has moved, load it from there."
            )
        with _holding(self._folder):
            yield replace(Store(self._folder, self._head).open(run.problem), plan=run.plan)

    def write_head(self, problem: Problem) -> None:
        files.write(self._folder / HEAD, problem, {"kind": "store"} | self._head, {}, {})
        self._stamp = stamp(self._folder / HEAD)

    def _block_path(self, chain: int, number: int) -> Path:
        return self._folder / f"draws_{chain}_{number:05}.nc"

    def _read_chain(self, problem: Problem, chain: int) -> Progress:
        path = self._folder / f"chain_{chain}.nc"
        if not path.exists():
            self._blocks.append([room_for_draws(problem, (self._length,))])
            self._sweeps.append([])
            return Progress(chain)
        details, groups = files.read_contents(path)
        if details.get("id") != self._head["id"] or details["progress"]["chain"] != chain:
            raise ValueError(f"{str(path)!r} is of another fit, or of another chain.")
        checksums = details["blocks"]
        full = [BlockFile(self._block_path(chain, k), sums) for k, sums in enumerate(checksums)]
        self._begun.update(details.get("begun", []))
        last = room_for_draws(problem, (self._length,), saved=groups["draws"])
        for name, values in groups["draws"].items():
            last[name][: len(values)] = values
        self._blocks.append([*full, last])
        self._sweeps.append(groups["kept"]["sweeps"].tolist())
        progress = Progress(**details["progress"], snapshot=groups["state"])
        plan = Plan(**(details["plan"] or self._head["plan"]))
        self._saved[chain] = progress, Round(*details["round"]), details["ended"], plan
        return progress

    def _write(
        self, run: Run, path: Path, details: dict[str, Any], groups: Groups, mappable: bool = False
    ) -> None:
        try:
            if stamp(self._folder / HEAD) != self._stamp:
                raise OSError(errno.EEXIST, "it has been replaced since this fit began")
            netcdf.write(path, details, groups, {}, mappable=mappable)
        except OSError as error:
            kept = sum(each.sweeps // last.thin for each, last, *_ in list(self._saved.values()))
            raise OSError(
                error.errno,
                f"The store {str(self._folder)!r} could not be written ({error.strerror}), so the "
                f"fit has stopped. What was written is kept: {kept:,} of "
                f"{len(run.chains) * run.round.draws:,} draws, which load() opens. Once it can "
                "be written again, the same call goes on from there.",
            ) from error


def read_store(folder: Path) -> Run:
    if not (folder / HEAD).is_file():
        raise ValueError(f"The folder {str(folder)!r} is no store: it has no {HEAD}.")
    problem, head, _ = files.read(folder / HEAD, in_store=True)
    with files.interpreting(folder):
        return Store(folder, head).open(problem)


@contextmanager
def stored(path: FilePath, run: Run, start: Callable[[], Run]) -> Iterator[Run]:
    """Hold a folder, and give the run asked for as the folder has it, or else from ``start``."""
    folder, title = Path(path).expanduser().resolve(), f"The store {str(path)!r}"
    if folder.is_file() or not folder.parent.is_dir():
        raise ValueError(f"{title} must be a folder, inside one that exists.")
    others = sorted(each.name for each in folder.glob("[!.]*"))
    if others and not (folder / HEAD).is_file():
        raise ValueError(
            f"The folder {str(path)!r} is no store, and holds other files, such as {others[0]!r}. "
            "Give a new or an empty one."
        )
    if not others:  # before the folder is bound to these settings
        needed = run.plan.chains * run.plan.first_draws * bytes_per_draw(run.problem)
        require_disk(folder if folder.exists() else folder.parent, needed, _NO_ROOM)
    folder.mkdir(exist_ok=True)
    with _holding(folder):
        if (folder / HEAD).is_file():
            ending = "Give another folder, or delete this one to start again."
            run = files.resumed(begun := read_store(folder), run, title, ending)
            if files.is_stale(begun.problem, run.problem):
                cast(Store, run.sink).write_head(run.problem)
            del begun  # a second copy of the data
            yield run
            return
        run = start()
        head = {"kind": "store", "id": uuid.uuid4().hex, "seed": run.seed, "plan": asdict(run.plan)}
        fitting = _BLOCK_BYTES // bytes_per_draw(run.problem)
        head["block_length"] = min(max(fitting, 1), _LONGEST_BLOCK)
        try:
            files.write(folder / HEAD, run.problem, head, {}, {})
        except OSError as error:
            problem = f"{title} could not be written ({error.strerror})."
            raise OSError(error.errno, problem) from error
        yield Store(folder, head).open(run.problem)


def _holding(folder: Path) -> AbstractContextManager[None]:
    """Keep other fits out of a folder."""
    in_use = f"The store {str(folder)!r} is in use by a fit that is still running."
    return exclusively(folder / ".imc_prob.lock", f"{in_use} Wait, or give another folder.")
