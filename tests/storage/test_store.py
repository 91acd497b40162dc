"""`fit(store=folder)`: the same draws as in memory, whatever happens to the run or the folder."""

import errno
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal
from runs.test_faults import at_each_start, ctrl_c_at, failing
from storage.test_saving import assert_same_draws

import imc_prob as ip
from imc_prob._gibbs.chain import Chain
from imc_prob._model.draws import Draws
from imc_prob._results.fit import fit_of
from imc_prob._storage import netcdf, store
from imc_prob._support import memory

pytestmark = pytest.mark.filterwarnings("ignore::imc_prob.ConvergenceWarning")
MODEL = ip.IMC(2, likelihood=ip.likelihoods.Gaussian(scale_by="row"))
ON_DISK = {"memory_gb": 1e-9}  # so that no array of ids or features is held in memory


@pytest.fixture(scope="module", autouse=True)
def short_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "_LONGEST_BLOCK", 16)
        yield


@pytest.fixture(scope="module")
def fit(shop):
    return partial(shop.fit, MODEL, thin=1)


@pytest.fixture(scope="module")
def plain(fit):
    return fit()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return tmp_path_factory.mktemp("kept")


@pytest.fixture(scope="module")
def kept(fit, original, short_blocks):
    return fit(store=original, cores=2, **ON_DISK)


@pytest.fixture
def folder(kept, original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


def on_disk(post):
    return {name for name in fit_of(post).draws if not fit_of(post).draws.is_held(name)}


def test_every_draw_is_kept_and_only_small_arrays_are_held(kept, plain, folder, fit):
    assert_same_draws(kept, plain)
    assert_same_draws(ip.load(folder), plain)
    assert_same_draws(pickle.loads(pickle.dumps(kept)), plain)
    assert on_disk(kept) >= {"row_coef", "row_residual", "col_residual", "row_log_scale"}
    assert "sigma" not in on_disk(kept)
    size = sum(each.nbytes for each in fit_of(plain).run.draws().values())
    assert len(on_disk(fit(store=folder, memory_gb=(size - 1) / 1e9))) == 1
    assert not on_disk(fit(store=folder))


def test_the_folder_is_as_documented(folder, plain):
    blocks = [f"draws_{chain}_0000{number}.nc" for chain in (0, 1) for number in (0, 1)]
    assert sorted(os.listdir(folder)) == ["chain_0.nc", "chain_1.nc", *blocks, "store.nc"]
    parts = [
        xr.load_dataset(folder / name, group="imc_prob/draws", engine="h5netcdf")["row_residual"]
        for name in (*blocks[2:], "chain_1.nc")
    ]
    np.testing.assert_array_equal(
        np.concatenate(parts), fit_of(plain).draws.by_chain("row_residual")[1]
    )


READERS = {
    "predict": lambda post, cells: post.predict(cells),
    "sample_cells": lambda post, cells: post.sample_cells(cells, kind="observation").to_series(),
    "log_predictive": lambda post, cells: post.log_predictive(cells.assign(value=1.0)),
    "diagnose": lambda post, cells: post.diagnose().table,
    "check": lambda post, cells: post.check().table,
    "loo": lambda post, cells: post.loo(),
    "top_k": lambda post, cells: post.top_k(k=2, by="thompson", random_seed=0),
    "update": lambda post, cells: post.update(cells[:1].assign(value=1.0)).predict(cells),
    "next_cells": lambda post, cells: post.next_cells(5),
    "associations": lambda post, cells: post.associations(),
    "variance_explained": lambda post, cells: post.variance_explained(),
    "similar": lambda post, cells: post.similar([0]),
    "inclusion": lambda post, cells: post.inclusion(),
    "coefficients": lambda post, cells: post.coefficients(),
    "aligned_factors": lambda post, cells: post.aligned_factors(rank=1)["U"].values,
    "log_prior": lambda post, cells: post.to_idata(log_prior=True).log_prior["P_scale"].values,
}


@pytest.mark.parametrize("reader", READERS)
def test_a_reader_gives_the_same_and_never_reads_all_effects(
    reader, kept, plain, shop, monkeypatch
):
    whole = fit_of(plain).draws["row_residual"]
    held = Draws.__getitem__

    def watched(self, name):
        assert self.is_held(name) or self.size * np.prod(self.arrays[name].each) < whole.size
        return held(self, name)

    monkeypatch.setattr(Draws, "__getitem__", watched)
    found, expected = (READERS[reader](each, shop.warm_and_cold) for each in (kept, plain))
    assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected), rtol=1e-9)


def test_idata_reads_what_is_asked_of_it(kept, plain):
    found, expected = kept.idata.factors, plain.idata.factors
    assert list(found.data_vars) == list(expected.data_vars)
    for name in expected.data_vars:
        for part in ({"chain": 1, "draw": [33, 2]}, {"draw": slice(0)}, {}):
            xr.testing.assert_identical(found[name].isel(part), expected[name].isel(part))


def test_a_read_that_cannot_fit_in_memory_is_refused(kept, monkeypatch):
    effects = kept.idata.factors["row_residual"]
    monkeypatch.setattr("imc_prob._model.draws._UNCHECKED_BYTES", 0)
    monkeypatch.setattr(memory, "_available_bytes", lambda: 1000)
    with pytest.raises(MemoryError, match="Select a part"):
        effects.to_numpy()
    with pytest.raises(MemoryError, match="fewer at a time"):
        fit_of(kept).draws["row_residual"]


def test_an_executor_fills_a_store_in_parts(fit, plain, tmp_path):
    with ThreadPoolExecutor(2) as executor:
        post = fit(store=tmp_path, draws=30, executor=executor, memory_gb=3e-5)
        post.extend(10, executor=executor, progressbar=False)
    assert_same_draws(ip.load(tmp_path), plain)


def test_save_gives_a_file_that_needs_no_folder(folder, plain, tmp_path):
    ip.load(folder).save(tmp_path / "fit.nc")
    shutil.rmtree(folder)
    assert_same_draws(ip.load(tmp_path / "fit.nc"), plain)


def test_draws_in_memory_are_saved_after_their_folder_has_gone(fit, folder, plain, tmp_path):
    post = fit(store=folder)
    shutil.rmtree(folder)
    post.save(tmp_path / "fit.nc")
    assert_same_draws(ip.load(tmp_path / "fit.nc"), plain)


@pytest.mark.parametrize("name", ["chain_0.nc", "chain_1.nc"])
def test_a_store_that_lacks_a_chain_is_refused(name, folder):
    (folder / name).unlink()
    with pytest.raises(ValueError, match=f"lacks its file {name}"):
        ip.load(folder)


def test_extend_goes_on_in_the_folder_and_leaves_the_first_result(folder, plain, fit):
    first, expected = ip.load(folder), fit(draws=48)
    for _ in range(2):  # as when a notebook's cell is run again
        assert_same_draws(first.extend(8, progressbar=False), expected)
    assert_same_draws(ip.load(folder), expected)
    assert_same_draws(first, plain)
    with pytest.raises(ValueError, match="a chain of 48 draws"):
        first.extend(1)
    assert_same_draws(fit(store=folder, draws=50), fit(draws=50))


def test_ctrl_c_keeps_the_draws(fit, interruptible, tmp_path):
    with ctrl_c_at(50), pytest.warns(UserWarning, match="interrupted"):
        post = fit(store=tmp_path, draws=10_000, **ON_DISK)
    assert post.partial and ip.load(tmp_path).partial
    assert_same_draws(ip.load(tmp_path), post)
    post.save(tmp_path / "partial.nc")
    assert_same_draws(ip.load(tmp_path / "partial.nc"), post)
    post.update(post.data.to_frame()[:1].assign(value=1.5), refit=False).save(tmp_path / "new.nc")
    assert ip.load(tmp_path / "new.nc").partial
    finished = post.extend(1, progressbar=False)
    assert not finished.partial and not ip.load(tmp_path).partial
    assert_same_draws(finished, fit(draws=fit_of(finished).draws.shape[1]))


def failing_after(count, error, monkeypatch):
    """Let so many files be written whole."""
    replace, written = os.replace, iter(range(10**9))
    monkeypatch.setattr(os, "replace", lambda *a: replace(*a) if next(written) < count else error())


@pytest.mark.slow
@pytest.mark.parametrize("files", [0, 2, 5, 6])
def test_a_run_that_ends_after_any_file_resumes(files, fit, plain, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(OSError, match="could not be written"):
        failing_after(files, failing(errno.EIO), patch)
        fit(store=tmp_path)
    (tmp_path / f".chain_0.nc.{'a' * 32}.draft").write_bytes(b"as a kill leaves it")
    assert_same_draws(fit(store=tmp_path), plain)
    assert not list(tmp_path.glob(".*"))


def test_a_full_disk_keeps_what_was_written_and_says_so(folder, fit, plain, monkeypatch):
    with monkeypatch.context() as patch:
        at_each_start(patch, lambda: pytest.fail("The chains must go on, not start again."))
        sweep, full = Chain.sweep, partial(patch.setattr, os, "fsync", failing(errno.ENOSPC))
        patch.setattr(Chain, "sweep", lambda self: (full(), sweep(self))[1])
        with pytest.raises(OSError, match=r"No space left.* kept: 80 of 120 draws") as caught:
            fit(store=folder, draws=60)
    assert caught.value.errno == errno.ENOSPC and ip.load(folder).partial
    assert_same_draws(ip.load(folder), plain)
    assert_same_draws(fit(store=folder, draws=44), fit(draws=44))


def test_what_cannot_fit_on_the_disk_is_refused_at_once(fit, folder, tmp_path):
    before = contents(folder)
    for each in (tmp_path / "new", folder):
        with pytest.raises(OSError, match=r"would need .* GB in .* GB free"):
            fit(store=each, draws=10**13, **ON_DISK)
    assert not (tmp_path / "new").exists() and contents(folder) == before


def test_a_second_fit_is_refused(fit, plain, tmp_path, monkeypatch):
    def second():
        with pytest.raises(ValueError, match="still running"):
            fit(store=tmp_path)
        with pytest.raises(ValueError, match="no draws yet"):
            ip.load(tmp_path)

    at_each_start(monkeypatch, second)
    fit(store=tmp_path, draws=5, chains=1)
    np.testing.assert_array_equal(
        fit_of(ip.load(tmp_path)).draws["sigma"], fit_of(plain).draws["sigma"][:5]
    )


def test_another_fit_is_refused_and_the_folder_left_alone(shop, fit, folder):
    before = contents(folder)
    for change, message in (
        ({"random_seed": 1}, "random_seed=0"),
        ({"chains": 3}, "chains=2"),
        ({"tune": 31}, "tune=30"),
        ({"thin": 2}, "thin=1"),
        ({"draws": 39}, "draws=39"),
        ({"data": shop.data(shop.observations[1:])}, "other data"),
    ):
        with pytest.raises(ValueError, match=message):
            fit(store=folder, **change)
    with pytest.raises(ValueError, match="another model"):
        shop.fit(store=folder)
    assert contents(folder) == before


def test_a_folder_that_is_replaced_during_the_fit_is_left_alone(fit, folder, tmp_path, monkeypatch):
    def swap():
        shutil.rmtree(tmp_path / "new")
        shutil.copytree(folder, tmp_path / "new")

    at_each_start(monkeypatch, swap)
    with pytest.raises(OSError, match="replaced"):
        fit(store=tmp_path / "new", random_seed=1, chains=1)
    assert contents(tmp_path / "new") == contents(folder)


def test_other_files_are_never_overwritten(fit, plain, tmp_path):
    (tmp_path / "chain_0.nc").write_text("mine")
    for path, message in (
        (tmp_path, "holds other files"),
        (tmp_path / "chain_0.nc", "must be a folder"),
        (tmp_path / "a" / "b", "inside one that exists"),
    ):
        with pytest.raises(ValueError, match=message):
            fit(store=path)
    with pytest.raises(ValueError, match="is no store"):
        ip.load(tmp_path)
    plain.save(tmp_path / "store.nc")
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="is no store"):
        fit(store=tmp_path)
    assert contents(tmp_path) == before and len(before) == 2


def test_a_damaged_folder_is_never_read_as_draws(folder, shop, plain):
    post, block = ip.load(folder), folder / "draws_0_00001.nc"
    post.predict(shop.warm_and_cold)
    content = bytearray(block.read_bytes())
    offset, *_ = netcdf.extents(block, "draws")["row_residual"]
    content[offset + 5] ^= 1
    for damaged in (content, content[:5000], (folder / "draws_1_00001.nc").read_bytes()):
        block.unlink()
        block.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"draws_0_00001\.nc' is missing, damaged or of anoth"):
            post.predict(shop.warm_and_cold)
    block.unlink()
    with pytest.raises(ValueError, match=r"lacks its file draws_0_00001\.nc"):
        ip.load(folder)
    with pytest.raises(ValueError, match="only one file of a store"):
        ip.load(folder / "chain_0.nc")
    _, head, groups = netcdf.read(folder / "store.nc")
    netcdf.write(folder / "store.nc", head | {"id": "other"}, groups, {})
    with pytest.raises(ValueError, match="of another fit"):
        ip.load(folder)
    with h5netcdf.File(folder / "store.nc", "a") as file:
        file.attrs["imc_prob_format_version"] = netcdf.FORMAT_VERSION + 1
    with pytest.raises(ValueError, match="from a newer"):
        ip.load(folder)
    shutil.rmtree(folder)
    with pytest.raises(ValueError, match="has gone"):
        post.extend(1)


def test_what_does_not_go_with_a_store_is_refused_by_name(shop, tmp_path):
    for other in ({"checkpoint": tmp_path / "a.nc"}, {"sampler": "nuts"}):
        with pytest.raises(ValueError, match=f"store.* {next(iter(other))}"):
            shop.fit(store=tmp_path / "run", **other)
    method = partial(MODEL.fit, store=tmp_path / "run")
    with pytest.raises(ValueError, match="sets store"):
        ip.cross_validate(method, shop.data())
    with pytest.raises(ValueError, match="sets store"):
        ip.run_study(method, {"n_observed": [500]})
    assert not os.listdir(tmp_path)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_draws(shop, tmp_path):
    rng, n = np.random.default_rng(0), 10_000
    table = pd.DataFrame({"row": np.arange(n), "col": np.arange(n) % 50, "value": rng.random(n)})
    data, peaks = ip.Data(table), []
    for draws in (20, 60, 400):  # the first imports and compiles
        tracemalloc.start()
        post = shop.fit(
            ip.IMC(5), data, draws=draws, thin=1, store=tmp_path / f"{draws}", **ON_DISK
        )
        post.diagnose(), post.predict(table[:50]), post.idata.factors["row_residual"][0, 0].values
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < fit_of(post).draws["row_residual"].nbytes / 5


KILLED = """
import sys
import imc_prob as ip
from imc_prob._runs import sampling
from imc_prob._storage import store
sampling._FIRST_SAVE_SECONDS, sampling._WORK_PER_SAVE, store._LONGEST_BLOCK = 0.05, 0.3, 50
data, model = ip.load(sys.argv[1]).data, ip.IMC(2, likelihood="poisson")
model.fit(data, draws=600, tune=300, chains=3, cores=2, store=sys.argv[2])
"""


@pytest.mark.slow
def test_a_killed_process_resumes_to_the_same_draws(shop, tmp_path):
    options = {"draws": 600, "tune": 300, "chains": 3}
    model, folder = ip.IMC(2, likelihood="poisson"), tmp_path / "run"
    whole = shop.fit(model, **options)
    whole.save(tmp_path / "whole.nc")
    # In the first write, in warm-up, in a block's write, in a chain's, and late.
    for seen in (".store*", "chain_0.nc", ".draws_*", ".chain_*", "draws_1_00007.nc"):
        command = [sys.executable, "-c", KILLED, tmp_path / "whole.nc", folder]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while not any(folder.glob(seen)) and process.poll() is None:
                time.sleep(0.0002)
            if seen == "chain_0.nc":
                with pytest.raises(ValueError, match="still running"):
                    shop.fit(model, store=folder, **options)
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert_same_draws(shop.fit(model, store=folder, **options), whole)
    assert not list(folder.glob(".*"))
