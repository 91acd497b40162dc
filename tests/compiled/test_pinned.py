"""Bundles of arrays that kernels take by one pointer."""

import copy
import pickle

import numba
import numpy as np
import pytest

from imc_prob._compiled.pinned import Pinned


class Inner(Pinned):
    values: np.ndarray
    pair: tuple


class Outer(Pinned):
    inner: Inner
    count: int
    negate: bool


@numba.njit
def write(outer):
    first, second = outer.inner.pair
    outer.inner.values[1, outer.count] += -first * second if outer.negate else 0.0


@pytest.mark.parametrize("twin", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_kernel_reads_every_field_and_a_copy_has_its_own_arrays(twin):
    outer = Outer(Inner(np.zeros((2, 3)), (0.5, -3)), 2, True)
    write(outer)
    other = twin(outer)
    write(other)
    assert outer.inner.values.tolist() == [[0, 0, 0], [0, 0, 1.5]]
    assert other.inner.values.tolist() == [[0, 0, 0], [0, 0, 3.0]]
