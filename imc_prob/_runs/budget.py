"""Fit the stored draws into their budget, and refuse a fit that cannot fit in memory."""

import numpy as np

from imc_prob._gibbs.choice import may_correct
from imc_prob._gibbs.tiling import may_tile
from imc_prob._model.problem import Problem
from imc_prob._support.memory import GB, NotEnoughMemoryError, require_memory

_FEWEST_STORED = 10  # for each chain
_BLOCK_BYTES, _LONGEST_BLOCK = 32_000_000, 1000  # of a file in a store


def bytes_per_draw(problem: Problem) -> int:
    """Give the size of one stored draw."""
    return sum(each.start.size * np.dtype(each.stored_as).itemsize for each in problem.parameters)


def block_length(problem: Problem) -> int:
    """Give the number of draws that a chain gathers before they leave memory for a store."""
    return min(max(_BLOCK_BYTES // bytes_per_draw(problem), 1), _LONGEST_BLOCK)


def held_beside_store(problem: Problem, chains: int, draws: int, memory_gb: float) -> int:
    """Give the most draws of each chain, or their equal in bytes, that a store leaves in memory."""
    cached = min(draws, memory_gb * GB / (chains * bytes_per_draw(problem)))
    return int(cached) + min(draws, block_length(problem))


def storage_stride(problem: Problem, chains: int, draws: int, memory_gb: float) -> int:
    """Give the least power of two such that storing every stride-th draw keeps to the budget.

    A power of two lets a longer run keep a subset of what a shorter one kept.
    """
    size, stride = chains * bytes_per_draw(problem), 1
    while draws // stride * size > memory_gb * GB:
        stride *= 2
    fewest = min(draws, _FEWEST_STORED)
    if draws // stride < fewest:
        needed = min(draws, 2 * _FEWEST_STORED) * size / GB
        raise NotEnoughMemoryError(
            f"memory_gb={memory_gb:g} cannot hold {fewest} draws of each chain. Raise it to about "
            f"{needed:.2g}, or keep the draws on disk with store=, or use fewer chains, a lower "
            'rank or effects="bias".'
        )
    return stride


def working_bytes(problem: Problem, chains: int, at_once: int) -> int:
    """Estimate what the sampler needs beside the data and the stored draws."""
    m, corrects = problem.response.y.size, may_correct(problem)
    shared, running, paused = 24 * m, 8 * m * (20 if corrects else 4), 56 * m * corrects
    if may_tile(problem):  # an observation has up to four lanes, in both sides together
        shared, running = shared + 64 * m, running + 120 * m * corrects
    for side in problem.sides:
        matrix = side.matrix
        shared += 64 * getattr(matrix, "nnz", matrix.size)
        matrices = 3 if side.first_own < side.width else 1
        running += (
            8
            * side.width
            * (side.size * (matrices * side.width + 10 + 6 * corrects) + 4 * matrix.shape[1])
        )
        paused += 16 * side.size * side.width
    return shared + at_once * running + chains * paused


def require_sampler_memory(problem: Problem, chains: int, at_once: int, stored: int) -> None:
    """Refuse a run of which ``at_once`` chains work here at a time, each storing some draws."""
    draws = chains * stored * bytes_per_draw(problem)
    working = working_bytes(problem, chains, at_once)
    require_memory(
        draws + working,
        "This fit",
        f"Stored draws take {draws / GB:.3g} GB: lower memory_gb or draws, and keep the rest on "
        f"disk with store=. The sampler works in {working / GB:.3g} GB, which grows with the "
        "square of the rank: lower rank or cores.",
    )
