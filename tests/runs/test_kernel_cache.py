"""A fault in Numba's cache costs a compilation and nothing else."""

import errno
import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

from imc_prob._compiled.jit import kernel


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Give one kernel anew at each call, as a new process would meet it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def build():
        def twice(x):
            return 2 * x

        return kernel(twice)

    return build


def answer_and_hits(function, x=21):
    return function(x), len(function.stats.cache_hits)


def flip_a_bit(content):
    place = content.index(b"twice", len(content) // 4) if len(content) > 2000 else 20
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", [lambda _: b"", lambda whole: whole[:99], flip_a_bit])
def test_a_damaged_cache_is_rebuilt(suffix, damage, fresh, tmp_path):
    assert answer_and_hits(fresh()) == (42, 0)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert [answer_and_hits(fresh()) for _ in range(2)] == [(42, 0), (42, 1)]


def test_a_full_disk_is_no_error_and_leaves_no_wrong_entry(fresh, tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    fresh()(np.ones(2))
    next(tmp_path.rglob("*.nbi")).unlink()  # so the next entry takes the name of that code
    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, "_save_data", full)
        assert answer_and_hits(fresh()) == (42, 0)
    assert [answer_and_hits(fresh()) for _ in range(2)] == [(42, 0), (42, 1)]


def test_without_the_compiler_the_error_names_the_fix():
    code = "import imc_prob as ip; ip.IMC(1).fit(ip.simulate(n_observed=99).data, cores=1)"
    env = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    ended = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert "NUMBA_DISABLE_JIT is set. Unset it" in ended.stderr.splitlines()[-1]


def test_a_second_process_compiles_no_scorer_again(tmp_path):
    code = """
from imc_prob._compiled.simd import aligned_zeros as zeros
from imc_prob.likelihoods._scoring import ScoredCells, poisson_log
poisson_log.address(ScoredCells(zeros(3, 8), zeros(1), zeros(8), zeros(8)))
"""
    env, written = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, []
    for _ in range(2):
        subprocess.run([sys.executable, "-c", code], env=env, check=True)
        written.append({file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.nbc")})
    assert written[0] == written[1] != {}
