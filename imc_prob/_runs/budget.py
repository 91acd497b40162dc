"""The memory that a run needs, and a refusal if there is too little."""

import errno
import math
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from imc_prob._gibbs.chain import is_corrected
from imc_prob._model.problem import Problem
from imc_prob._support.memory import GB, require_memory
from imc_prob._support.types import Array


def bytes_per_draw(problem: Problem) -> int:
    return sum(each.start.size * np.dtype(each.stored_as).itemsize for each in problem.parameters)


def require_disk(folder: Path, needed: int, advice: str) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise OSError(
            errno.ENOSPC,
            f"The draws would need {needed / GB:.3g} GB in {str(folder)!r}, but its disk has "
            f"{free / GB:.3g} GB free. {advice}",
        )


def allocate(shape: tuple[int, ...], dtype: Any, on_disk: bool) -> Array:
    """Give zeros, in memory or in a temporary file that goes when they do."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not (on_disk and size):
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:
        # Written out now, since a write to a mapped hole in a full disk would end the process.
        for first in range(0, size, 2**20):
            file.write(bytes(min(2**20, size - first)))
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


def working_bytes(problem: Problem, chains: int, at_once: int) -> int:
    """Estimate what the sampler needs beside the data and the stored draws."""
    m, corrects = problem.outcome.y.size, is_corrected(problem)
    shared, running, paused = 24 * m, 8 * m * (20 if corrects else 4), 56 * m * corrects
    for side in problem.sides:
        matrix = side.matrix
        shared += 64 * getattr(matrix, "nnz", matrix.size)
        matrices = 3 if side.has_own_effects else 1
        each_id = matrices * side.width + 10 + 6 * corrects
        running += 8 * side.width * (side.size * each_id + 4 * matrix.shape[1])
        paused += 16 * side.size * side.width
    return shared + at_once * running + chains * paused


def require_sampler_memory(
    problem: Problem, chains: int, at_once: int, memory_gb: float, draws: int
) -> None:
    """Refuse a run of which ``at_once`` chains work here at a time, each for some draws."""
    held = int(min(chains * draws * bytes_per_draw(problem), memory_gb * GB))
    working = working_bytes(problem, chains, at_once)
    require_memory(
        held + working,
        "This fit",
        f"Stored draws take {held / GB:.3g} GB: lower memory_gb, and the rest go to disk. "
        f"The sampler works in {working / GB:.3g} GB, which grows with the "
        "square of the rank: lower rank or cores.",
    )
