"""Draws on disk are indexed as NumPy indexes an array, and only the part in use is read."""

import numpy as np
import pytest

from imc_prob._model.disk_draws import DiskDraws
from imc_prob._model.parameters import select_draws
from imc_prob._support import memory

WHOLE = np.arange(2 * 5 * 4 * 3, dtype=np.float32).reshape(2, 5, 4, 3)


def on_disk(read):
    def fetch(numbers):
        read.extend(numbers)
        return (WHOLE.reshape(10, 4, 3)[number] for number in numbers)

    return DiskDraws(fetch, np.arange(10).reshape(2, 5), (4, 3), np.float32)


def random_key(rng):
    def item(n):
        a, b = rng.integers(-n, n + 1, 2)
        return [
            int(a),
            slice(a, b, rng.choice([1, 2, -1])),
            slice(None),
            rng.integers(-n, n, 3),
            rng.integers(n, size=(2, 1)).tolist(),
            rng.random(n) < 0.5,
            [],
        ][rng.choice(7, p=[0.2, 0.2, 0.2, 0.2, 0.1, 0.07, 0.03])]

    key = [item(n) for n in WHOLE.shape[: rng.integers(5)]]
    for extra in (None, ...):
        if rng.random() < 0.3:
            key.insert(rng.integers(len(key) + 1), extra)
    return tuple(key)


def test_any_index_gives_what_numpy_gives():
    rng, draws, refused = np.random.default_rng(0), on_disk([]), 0
    for key in [*(random_key(rng) for _ in range(1500)), WHOLE > 7, WHOLE[..., 0, 0] > 20, -1]:
        try:
            expected = WHOLE[key]
        except IndexError:
            refused += 1
            with pytest.raises(IndexError):
                draws[key]
        else:
            np.testing.assert_array_equal(draws[key], expected, strict=True, err_msg=repr(key))
    assert 50 < refused < 750


def test_only_the_draws_in_use_are_read():
    read = []
    flat = on_disk(read).reshape(-1, 4, 3)
    some = select_draws({"a": flat}, None, slice(None, None, 3))["a"]
    assert (some.shape, len(some), some.nbytes, read) == ((1, 4, 4, 3), 1, 192, [])
    np.testing.assert_array_equal(some[0, [2, 1, 2], 3], WHOLE.reshape(10, 4, 3)[[6, 3, 6], 3])
    assert read == [3, 6]
    assert type(select_draws({"a": flat}, 7)["a"]) is np.ndarray


def test_all_else_reads_the_whole_and_nothing_writes():
    draws = on_disk([])
    for use in (np.sort, lambda a: 2 - a * a, lambda a: a.T, lambda a: a.reshape(6, -1).mean(0)):
        np.testing.assert_array_equal(use(draws), use(WHOLE), strict=True)
    with pytest.raises(TypeError):
        draws[0] = 1
    with pytest.raises(ValueError, match="read-only"):
        draws += 1
    with pytest.raises(ValueError, match="read-only"):
        draws.sort()


def test_a_read_that_cannot_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "_available_bytes", lambda: 10**9)
    with pytest.raises(MemoryError, match=r"80 GB .* on disk"):
        np.asarray(DiskDraws(iter, np.arange(100), (10**8,), float))
