"""Checkpoints that fail or meet each other, Ctrl-C in a save, and fits on several threads."""

import _thread
import errno
import itertools
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pandas as pd
import pytest
from storage.test_saving import assert_same_draws

import imc_prob as ip
from imc_prob._gibbs.chain import Chain
from imc_prob._storage import netcdf
from imc_prob._support import locks, memory, threads


def failing(code):
    def fail(*arguments, **options):
        raise OSError(code, os.strerror(code))

    return fail


def at_each_start(monkeypatch, action):
    start = Chain.start
    monkeypatch.setattr(Chain, "start", lambda *arguments: (action(), start(*arguments)))


@contextmanager
def ctrl_c_at(number):
    """Press Ctrl-C in one sweep, counted through all chains, and wait until it is noticed."""
    sweep, count = Chain.sweep, itertools.count(1)

    def interrupting(*arguments, **options):
        if next(count) == number:
            _thread.interrupt_main()
            time.sleep(0.4)
        return sweep(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Chain, "sweep", interrupting)
        yield


FAULTS = {
    "disk full": lambda patch, folder: patch.setattr(os, "fsync", failing(errno.ENOSPC)),
    "folder gone": lambda patch, folder: shutil.rmtree(folder, ignore_errors=True),
    "held open": lambda patch, folder: patch.setattr(os, "replace", failing(errno.EACCES)),
    "no memory": lambda patch, folder: patch.setattr(memory, "_available_bytes", lambda: 0),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_checkpoint_that_fails_later_is_a_warning(fault, shop, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_PAUSES", [0])
    expected = shop.fit()
    at_each_start(monkeypatch, lambda: FAULTS[fault](monkeypatch, tmp_path))
    with pytest.warns(UserWarning, match=r"run\.nc") as said:
        post = shop.fit(checkpoint=tmp_path / "run.nc")
    assert len(said) == 1 and not post.partial
    assert_same_draws(post, expected)
    assert [each.name for each in tmp_path.glob("*")] == ["run.nc"] * (fault != "folder gone")


def test_a_checkpoint_that_cannot_be_written_at_first_stops_the_fit(shop, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    at_each_start(monkeypatch, lambda: pytest.fail("No chain should start."))
    with pytest.raises(OSError, match=r"run\.nc' could not be written.*No space left"):
        shop.fit(checkpoint=tmp_path / "run.nc")


@pytest.mark.parametrize("place", ["checkpoint", "store"])
def test_a_disk_without_locks_is_refused(place, shop, tmp_path, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", failing(errno.ENOLCK))
    with pytest.raises(OSError, match="No lock can be taken"):
        shop.fit(**{place: tmp_path / "run"})


@pytest.mark.parametrize("place", ["checkpoint", "store"])
def test_a_rename_waits_for_a_reader(place, shop, tmp_path, monkeypatch):
    replace, turns = os.replace, itertools.cycle([failing(errno.EACCES), None])
    monkeypatch.setattr(os, "replace", lambda *paths: (next(turns) or replace)(*paths))
    post = shop.fit(**{place: tmp_path / "run"})
    assert_same_draws(ip.load(tmp_path / "run"), post)


@pytest.mark.parametrize("prefix", ["", "total_"])
def test_a_container_s_other_processes_count_but_not_its_cache(prefix, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_CGROUPS", {"": (tmp_path, "limit", "usage")})
    (tmp_path / "usage").write_text("3900\n")
    (tmp_path / "memory.stat").write_text(f"anon 3870\n{prefix}inactive_file 30\n")
    (tmp_path / "limit").write_text("max\n")
    assert memory._available_bytes() > 4000
    (tmp_path / "limit").write_text("4000\n")
    assert memory._available_bytes() == 130


def test_a_second_fit_on_a_checkpoint_is_refused(shop, tmp_path, monkeypatch):
    path, expected = tmp_path / "run.nc", shop.fit()
    (tmp_path / "link.nc").symlink_to(path)

    def second():
        for each in (path, tmp_path / "link.nc"):
            with pytest.raises(ValueError, match="still running"):
                shop.fit(checkpoint=each)

    at_each_start(monkeypatch, second)
    shop.fit(checkpoint=path)
    assert_same_draws(ip.load(path), expected)


def test_ctrl_c_stops_a_save_and_leaves_the_old_file(shop, interruptible, tmp_path, monkeypatch):
    class CleanUp:
        def __del__(self):  # as in h5py; Python ignores what is raised here
            _thread.interrupt_main()
            threading.Event().wait(0.01)

    path, encode = tmp_path / "fit.nc", netcdf._encode
    path.write_bytes(b"old")
    monkeypatch.setattr(netcdf, "_encode", lambda *parts: (bool(CleanUp()), encode(*parts))[1])
    post = shop.fit()
    with pytest.raises(KeyboardInterrupt):
        post.save(path)
    assert os.listdir(tmp_path) == ["fit.nc"] and path.read_bytes() == b"old"


class Libraries:
    """Two BLAS libraries: one keeps a limit for the process, and one for each thread."""

    def __init__(self):
        self.shared, self.own = 4, threading.local()

    def limits(self):
        return self.shared, getattr(self.own, "limit", 4)

    @contextmanager
    def limit(self, limits):
        before, self.shared, self.own.limit = self.limits(), limits, limits
        yield
        self.shared, self.own.limit = before


def test_overlapping_fits_leave_both_kinds_of_blas_limit_as_they_were(shop, monkeypatch):
    libraries, seen = Libraries(), []
    first_began, second_began, first_ended = (threading.Event() for _ in range(3))
    monkeypatch.setattr(threads, "ThreadpoolController", lambda: libraries)

    def overlap():  # the first to begin is also the first to end
        began, awaited = (second_began, first_ended) if seen else (first_began, second_began)
        seen.append(libraries.limits())
        began.set()
        assert awaited.wait(300)
        seen.append(libraries.limits())

    at_each_start(monkeypatch, overlap)
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        first = one.submit(shop.fit, chains=1)
        first.add_done_callback(lambda _: first_ended.set())
        assert first_began.wait(300)
        other.submit(shop.fit, chains=1).result()
        first.result()
        assert [each.submit(libraries.limits).result() for each in (one, other)] == [(4, 4)] * 2
    assert seen == [(1, 1)] * 4


SCRIPT = """
import imc_prob as ip
data = ip.simulate(shape=(30, 20), n_features=(3, 3), rank=1, n_observed=200).data
post = ip.IMC(1).fit(data, draws=20, tune=20, cores=2, compute_convergence_checks=False)
assert not post.partial
"""


@pytest.mark.slow
def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT + "print('once')")
    assert (
        subprocess.check_output([sys.executable, tmp_path / "script.py"], timeout=600) == b"once\n"
    )


@pytest.mark.slow
def test_a_notebook_kernel_does_not_hang():
    import nbclient
    import nbformat

    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(SCRIPT + "7")])
    nbclient.execute(notebook, timeout=600)
    assert notebook.cells[0].outputs[-1]["data"]["text/plain"] == "7"


def test_a_new_process_predicts_alike_from_a_saved_fit(shop, tmp_path):
    post, cells = shop.fit(), shop.warm_and_cold
    post.save(tmp_path / "fit.nc")
    code = f"import imc_prob as ip; ip.load('fit.nc').predict({cells.to_dict('list')})"
    subprocess.run([sys.executable, "-c", code + ".to_csv('x.csv')"], cwd=tmp_path, check=True)
    found = pd.read_csv(tmp_path / "x.csv", index_col=0)
    pd.testing.assert_frame_equal(found, post.predict(cells), rtol=1e-12)
