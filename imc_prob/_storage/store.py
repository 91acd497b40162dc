"""A run whose draws go to a folder as they are made. docs/saving.md has the layout."""

import errno
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from imc_prob._model.disk_draws import DiskDraws
from imc_prob._model.parameters import State, select_draws
from imc_prob._model.problem import Problem
from imc_prob._runs.budget import block_length, bytes_per_draw
from imc_prob._runs.run import Plan, Progress, Run, fill_draws, new_store, put_draw
from imc_prob._storage import netcdf
from imc_prob._storage.blocks import BlockFile, checksums, stamp
from imc_prob._storage.netcdf import FilePath, Groups
from imc_prob._storage.saving import counts_of, save_model
from imc_prob._support.locks import exclusively
from imc_prob._support.memory import GB
from imc_prob._support.types import Array

STORE_VERSION = 1
HEAD = "store.nc"  # the model and the data, written once


def folder_of(path: FilePath) -> Path:
    """Give the folder that a path stands for, which must be a store, or empty, or new."""
    folder = Path(path).expanduser().resolve()
    if folder.is_file() or not folder.parent.is_dir():
        raise ValueError(f"The store {str(path)!r} must be a folder, inside one that exists.")
    others = sorted(each.name for each in folder.glob("[!.]*"))
    if others and not (folder / HEAD).is_file():
        raise ValueError(
            f"The folder {str(path)!r} is no store, and holds other files, such as {others[0]!r}. "
            "Give a new or an empty one."
        )
    return folder


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Keep other fits out of a folder."""
    refusal = (
        f"The store {str(folder)!r} is in use by a fit that is still running. Wait, or give "
        "another folder."
    )
    with exclusively(folder / ".imc_prob.lock", refusal):
        yield


def require_disk(folder: Path, problem: Problem, draws: int) -> None:
    """Refuse to take this many more draws, in all chains, unless the disk has room for them."""
    needed = draws * bytes_per_draw(problem)
    free = shutil.disk_usage(folder if folder.is_dir() else folder.parent).free
    if needed > free:
        raise OSError(
            errno.ENOSPC,
            f"The draws would need {needed / GB:.3g} GB in the store {str(folder)!r}, but its disk "
            f"has {free / GB:.3g} GB free. Make room, or ask for fewer draws with a larger thin.",
        )


def check_head(folder: FilePath, head: Mapping[str, Any]) -> None:
    """Refuse the metadata of anything but a store that this release can read."""
    if head["kind"] != "store":
        raise ValueError(f"The folder {str(folder)!r} is no store: its {HEAD} is another file.")
    if head["store_version"] > STORE_VERSION:
        raise ValueError(
            f"The store {str(folder)!r} has version {head['store_version']}, from a newer "
            f"imc_prob. This one reads up to version {STORE_VERSION}: upgrade it."
        )


class StoredRun(Run):
    """A run that holds one block of each chain's draws in memory, and the earlier ones on disk.

    A chain's file names the blocks before it, and is replaced in one step after they are written.
    So the folder is a whole run at every moment.
    """

    def __init__(
        self, folder: Path, problem: Problem, head: Mapping[str, Any], plan: Plan | None = None
    ) -> None:
        """Open the run as its folder has it now, by default with the plan that it last had."""
        self.folder, self._problem, self._length = folder, problem, head["block_length"]
        self._head = {name: head[name] for name in ("id", "plan", "chains", "block_length")}
        self._stamp = stamp(folder / HEAD)
        self._blocks: list[list[BlockFile | State]] = []
        self._saved: dict[int, tuple[Progress, int]] = {}  # with the draws that were asked for
        chains = [self._read_chain(chain) for chain in range(head["chains"])]
        if plan is None:
            plan = Plan(**head["plan"])
            plan = replace(
                plan, draws=max((n for _, n in self._saved.values()), default=plan.draws)
            )
        super().__init__(plan, chains, {})
        self._lay_out()

    @classmethod
    def begin(
        cls, folder: Path, problem: Problem, plan: Plan, chains: int, seed: int
    ) -> "StoredRun":
        """Make an empty folder the store of a new run."""
        head = {"kind": "store", "store_version": STORE_VERSION, "id": uuid.uuid4().hex}
        head |= {"seed": seed, "plan": asdict(plan), "chains": chains}
        head["block_length"] = block_length(problem)
        try:
            save_model(folder / HEAD, problem, head)
        except OSError as error:
            message = f"The store {str(folder)!r} could not be written ({error.strerror})."
            raise OSError(error.errno, message) from error
        return cls(folder, problem, head)

    def take_up(self, plan: Plan) -> None:
        """Get ready to go on under this plan. The caller holds the folder."""
        taken = [each.draws for each in self.chains]
        if plan.draws < max(taken):
            raise ValueError(
                f"The store {str(self.folder)!r} has a chain of {max(taken)} draws, so it cannot "
                f"end at draws={plan.draws}. Ask for at least that many, or load the folder."
            )
        netcdf.remove_drafts(self.folder, "*.nc")
        require_disk(self.folder, self._problem, len(taken) * plan.draws - sum(taken))
        self.plan = plan
        self._lay_out()
        self.save()

    @contextmanager
    def continued(self, problem: Problem, plan: Plan) -> Iterator[tuple[Run, Callable[[], None]]]:
        """Go on in the same folder. This run stays as it is, since no full block ever changes."""
        if not (self.folder / HEAD).is_file() or not any(self.folder.glob("chain_*.nc")):
            raise ValueError(
                f"The store {str(self.folder)!r} has gone. If it has moved, load it from there."
            )
        with holding(self.folder):
            longer = StoredRun(self.folder, problem, self._head)
            longer.take_up(plan)
            yield longer, longer.save

    @property
    def on_disk(self) -> bool:
        return True

    def keep(self, chain: int, place: int, values: State) -> None:
        blocks, (number, line) = self._blocks[chain], divmod(place, self._length)
        last = blocks[number]
        assert isinstance(last, dict)
        put_draw(last, line, values)
        if line + 1 == self._length:
            path = self._block_path(chain, number)
            details = {"kind": "store_block", "chain": chain, "first": number * self._length}
            self._write(path, details, {"draws": last}, mappable=True)
            block = BlockFile(path, self._length, checksums(last))
            blocks[number:] = [block, new_store(self._problem, self._length)]

    def save(self) -> None:
        """Write the file of each chain that has moved."""
        for progress in list(self.chains):
            chain, (saved, asked) = progress.chain, self._saved.get(progress.chain, (None, 0))
            if progress.rng_state is None or (saved is progress and asked == self.plan.draws):
                continue
            full, rest = divmod(progress.draws, self._length)
            blocks: list[Any] = self._blocks[chain]
            details = {"kind": "store_chain", "id": self._head["id"], "draws": self.plan.draws}
            details["progress"] = counts_of(progress)
            details["blocks"] = [each.checksums for each in blocks[:full]]
            draws = {name: blocks[full][name][:rest] for name in self.draws}
            self._write(
                self._chain_path(chain), details, {"state": progress.snapshot, "draws": draws}
            )
            self._saved[chain] = progress, self.plan.draws

    def usable_draws(self) -> State:
        """Read the smallest arrays, as far as ``memory_gb`` goes, and leave the rest on disk."""
        draws, room = select_draws(self.draws, *self.usable()), self.plan.memory_gb * GB
        by_id = [each.name for each in self._problem.response.noise if each.dim in ("row", "col")]
        for name in sorted(draws, key=lambda name: draws[name].nbytes):
            room -= draws[name].nbytes
            if room >= 0 or (draws[name].ndim < 4 and name not in by_id):
                draws[name] = draws[name][...]
        return draws

    def _chain_path(self, chain: int) -> Path:
        return self.folder / f"chain_{chain}.nc"

    def _block_path(self, chain: int, number: int) -> Path:
        return self.folder / f"draws_{chain}_{number:05}.nc"

    def _read_chain(self, chain: int) -> Progress:
        path, last = self._chain_path(chain), new_store(self._problem, self._length)
        if not path.exists():
            self._blocks.append([last])
            return Progress(chain)
        _, details, groups = netcdf.read(path)
        if details.get("id") != self._head["id"] or details["progress"]["chain"] != chain:
            raise ValueError(f"{str(path)!r} is of another fit, or of another chain.")
        progress = Progress(**details["progress"], snapshot=groups["state"])
        full = [
            BlockFile(self._block_path(chain, number), self._length, each)
            for number, each in enumerate(details["blocks"])
        ]
        if missing := [each.path for each in full if not each.path.is_file()]:
            raise ValueError(f"The store {str(self.folder)!r} lacks its file {missing[0].name}.")
        fill_draws(last, groups["draws"], axis=0)
        self._blocks.append([*full, last])
        self._saved[chain] = progress, details["draws"]
        return progress

    def _lay_out(self) -> None:
        """Show the blocks as arrays (chain, draw, ...)."""
        shape = len(self.chains), self.plan.draws
        numbers = np.arange(shape[0] * shape[1]).reshape(shape)
        self.draws = {
            name: DiskDraws(
                partial(_fetch, self._blocks, self._length, self.plan.draws, name),
                numbers,
                values.shape[1:],
                values.dtype,
            )
            for name, values in new_store(self._problem, 0).items()
        }

    def _write(
        self, path: Path, details: dict[str, Any], groups: Groups, mappable: bool = False
    ) -> None:
        try:
            if stamp(self.folder / HEAD) != self._stamp:
                raise OSError(errno.EEXIST, "it has been replaced since this fit began")
            netcdf.write(path, details, groups, {}, mappable=mappable)
        except OSError as error:
            kept = sum(progress.draws for progress, _ in list(self._saved.values()))
            raise OSError(
                error.errno,
                f"The store {str(self.folder)!r} could not be written ({error.strerror}), so the "
                f"fit has stopped. What was written is kept: {kept:,} of "
                f"{len(self.chains) * self.plan.draws:,} draws, which load() opens. Once it can "
                "be written again, the same call goes on from there.",
            ) from error


def _fetch(
    blocks: list[list[BlockFile | State]],
    length: int,
    draws: int,
    name: str,
    numbers: Sequence[int],
) -> Iterator[Array]:
    """Yield an array's draws, numbered chain by chain. One that is yet to be taken is zero."""
    places = ((number // draws, *divmod(number % draws, length)) for number in numbers)
    for (chain, number), group in groupby(places, lambda place: place[:2]):
        own = blocks[chain]
        values = own[number][name] if number < len(own) else np.zeros_like(own[-1][name])
        for *_, line in group:
            yield values[line, ...]
