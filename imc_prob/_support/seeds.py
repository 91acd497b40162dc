"""One form for every kind of seed."""

import numpy as np

from imc_prob._support.checks import check_count
from imc_prob._support.types import Seed


def as_entropy(random_seed: Seed) -> int:
    """Give a whole number that stands for the seed. A Generator is advanced; None is fresh."""
    if random_seed is None or isinstance(random_seed, np.random.Generator):
        return int(np.random.default_rng(random_seed).integers(2**63))
    check_count("random_seed, unless it is a NumPy Generator or None,", random_seed, 0)
    return int(random_seed)
