"""One form for every kind of seed, and seeds that belong to one fit.

A *marked* seed has the user's seed in its low bits, and above them a hash of what it is for. So
two fits that were given one seed share no random numbers. Seeds in format 1 have no mark.
"""

import hashlib

import numpy as np

from imc_prob._support.checks import check_count
from imc_prob._support.types import Seed

_MARK = 2**128


def as_entropy(random_seed: Seed) -> int:
    """Give a whole number that stands for the seed. A Generator is advanced; None is fresh."""
    if random_seed is None or isinstance(random_seed, np.random.Generator):
        return int(np.random.default_rng(random_seed).integers(2**63))
    check_count("random_seed, unless it is a NumPy Generator or None,", random_seed, 0)
    return int(random_seed)


def marked(seed: int, *purpose: str | int | None) -> int:
    """Mark a seed, which may have a mark already, by what it is for."""
    digest = hashlib.sha256(repr((seed, purpose)).encode()).digest()
    return int.from_bytes(digest[:8]) * _MARK + unmarked(seed)


def unmarked(seed: int) -> int:
    """Give the seed that the user gave."""
    return seed % _MARK


def with_mark_of(other: int, seed: int) -> int:
    return other - unmarked(other) + seed


def as_uint64(seed: int) -> np.uint64:
    """Fold a seed and its mark into 64 bits."""
    return np.uint64((seed + seed // _MARK) % 2**64)
