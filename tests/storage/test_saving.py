import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal

import imc_prob as ip
from imc_prob._imc import spec_of
from imc_prob._results.fit import fit_of
from imc_prob._storage import netcdf

pytestmark = pytest.mark.filterwarnings("ignore::imc_prob.ConvergenceWarning")
SAVED = Path(__file__).parents[1] / "released" / "e399e9f" / "gaussian.nc"


def assert_same_draws(first, second):
    assert fit_of(first).draws.shape == fit_of(second).draws.shape
    assert fit_of(first).draws.keys() == fit_of(second).draws.keys()
    for name, values in fit_of(first).draws.items():
        np.testing.assert_array_equal(values, fit_of(second).draws[name], err_msg=name)


@pytest.mark.parametrize(
    "model",
    [
        ip.IMC(2),
        ip.IMC(np.int64(2), likelihood="negative_binomial", prior=("laplace", "normal")),
        ip.IMC(2, likelihood="ordinal", effects="none"),
        ip.IMC(1, likelihood=ip.likelihoods.StudentT(scale_by="col"), effects="bias"),
    ],
    ids=lambda model: spec_of(model).likelihood.name,
)
def test_a_loaded_posterior_predicts_and_goes_on_alike(shop, model, tmp_path):
    post = shop.fit(model, random_seed=2**70)
    post.save(tmp_path / "fit.nc")
    loaded = ip.load(tmp_path / "fit.nc")
    assert_frame_equal(loaded.predict(shop.warm_and_cold), post.predict(shop.warm_and_cold))
    longer = shop.fit(model, random_seed=2**70, draws=60)
    assert_same_draws(loaded.extend(20, progressbar=False), longer)


def test_prior_draws_and_point_estimates_round_trip(shop, tmp_path):
    for fit in (ip.IMC(2).sample_prior(shop.data(), draws=20), ip.IMC(2).fit_map(shop.data())):
        fit.save(tmp_path / "fit.nc")
        loaded = ip.load(tmp_path / "fit.nc")
        assert repr(loaded) == repr(fit)
        assert_frame_equal(loaded.predict(shop.warm_and_cold), fit.predict(shop.warm_and_cold))


@pytest.mark.parametrize(
    "ids",
    [
        pd.Index(["a/b", "é", " x"]),
        pd.date_range("2020-01-01", periods=3, tz="Europe/Paris"),
        pd.CategoricalIndex(["low", "mid", "high"]),
        pd.Index([2**62, -1, 0]),
    ],
)
def test_ids_come_back_as_they_were(shop, ids, tmp_path):
    data = ip.Data(pd.DataFrame({"row": ids.repeat(2), "col": [0, 1] * 3, "value": range(6)}))
    shop.fit(data=data).save(tmp_path / "fit.nc")
    assert_frame_equal(ip.load(tmp_path / "fit.nc").data.to_frame(), data.to_frame())


def test_the_file_is_plain_netcdf(shop, tmp_path):
    post = shop.fit()
    post.save(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as tree:
        np.testing.assert_array_equal(
            tree["imc_prob/draws"]["sigma"], post.idata.posterior["sigma"]
        )


def test_bad_files_get_clear_errors(shop, tmp_path):
    path, post = tmp_path / "fit.nc", shop.fit()
    post.save(path)
    whole = path.read_bytes()
    flipped = bytearray(whole)
    flipped[whole.index(fit_of(post).draws["sigma"].tobytes()[:64])] ^= 1
    for content in (whole[: len(whole) // 2], whole[:-1], b"", b"row,col\n", flipped):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated, damaged"):
            ip.load(path)
    xr.Dataset({"a": 1}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="not a saved fit"):
        ip.load(path)
    with h5netcdf.File(path, "w") as file:
        file.attrs["imc_prob_format_version"] = netcdf.FORMAT_VERSION + 1
    with pytest.raises(ValueError, match="newer imc_prob"):
        ip.load(path)
    with pytest.raises(FileNotFoundError):
        ip.load(tmp_path / "absent.nc")


def test_unknown_or_missing_parts_get_a_clear_error(tmp_path):
    ip.load(SAVED).save(tmp_path / "fit.nc")
    _, metadata, groups = netcdf.read(tmp_path / "fit.nc")
    newer = metadata | {"model": metadata["model"] | {"likelihood": {"name": "tweedie"}}}
    for parts in (
        (newer, groups),
        (metadata, {n: groups[n] for n in ("data", "resolved", "draws")}),
    ):
        netcdf.write(tmp_path / "fit.nc", *parts, {})
        with pytest.raises(ValueError, match=r"damaged, or from a newer.*(tweedie|chain_0)"):
            ip.load(tmp_path / "fit.nc")


FULL_DISK = """
import gc, resource, sys
import imc_prob as ip
post = ip.load(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
try:
    post.save(sys.argv[1])
except OSError:
    print("failed")
gc.collect()
"""


def test_a_failed_save_leaves_the_old_file_and_the_process(tmp_path):
    path, before = tmp_path / "fit.nc", SAVED.read_bytes()
    path.write_bytes(before)
    assert subprocess.check_output([sys.executable, "-c", FULL_DISK, path]) == b"failed\n"
    assert os.listdir(tmp_path) == ["fit.nc"]
    assert path.read_bytes() == before


def test_a_private_file_stays_private(shop, tmp_path):
    path = tmp_path / "fit.nc"
    path.touch(0o600)
    shop.fit().save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_write_protected_file_is_kept(shop, tmp_path):
    path = tmp_path / "fit.nc"
    path.write_bytes(b"the only copy")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        shop.fit().save(path)
    assert path.read_bytes() == b"the only copy"


def test_the_longest_name_can_be_written(shop, tmp_path):
    path = tmp_path / ("é" * 126 + ".nc")
    post = shop.fit(checkpoint=path)
    assert_same_draws(ip.load(path), post)


def test_editing_idata_leaves_the_fit_alone(shop):
    post = shop.fit()
    idata, twin = post.to_idata(), shop.fit()
    for group in ("posterior", "sample_stats", "factors", "observed_data", "constant_data"):
        for variable in idata[group].data_vars.values():
            if (values := variable.values).flags.writeable:
                values[...] = 7
    assert (idata.posterior["sigma"] == 7).all()
    assert_same_draws(post, twin)
    for group in ("posterior", "sample_stats", "factors", "observed_data", "constant_data"):
        xr.testing.assert_identical(post.to_idata()[group], twin.idata[group])


@pytest.mark.parametrize("place", ["checkpoint", "store"])
def test_a_resumed_run_saves_the_corrected_features(place, shop, tmp_path):
    where, users = {place: tmp_path / "run"}, shop.row_features.copy()
    before = shop.fit(**where).predict(shop.warm_and_cold)
    users.loc[20, "age"] += 9  # which has no observations
    data = shop.data(row_features=users)
    expected = shop.fit(data=data).predict(shop.warm_and_cold)
    assert not expected.equals(before)
    for post in (shop.fit(data=data, **where), ip.load(tmp_path / "run")):
        assert_frame_equal(post.predict(shop.warm_and_cold), expected)


@pytest.mark.parametrize("place", ["checkpoint", "store"])
def test_a_run_goes_on_with_its_own_bases(place, shop, tmp_path, monkeypatch):
    users, where = shop.row_features, {place: tmp_path / "run"}
    age, features = users["age"].to_numpy(), ip.features
    kernel = pd.DataFrame(np.exp(-abs(age[:, None] - age) / 9), users["user"], users["user"])

    def data(kernel=kernel):
        groups = features.Kernel(kernel), features.Smooth("age"), features.Pattern()
        return shop.data(row_features=[users, *groups])

    expected = shop.fit(data=data(), draws=20)
    shop.fit(data=data(), draws=10, **where)
    modules = features._kernel, features._smooth, features._pattern
    for module in modules:  # another processor
        monkeypatch.setattr(module, "signs_of", lambda values: -features._axes.signs_of(values))
    for post in (shop.fit(data=data(), draws=20, **where), ip.load(tmp_path / "run")):
        assert_frame_equal(post.predict(shop.warm_and_cold), expected.predict(shop.warm_and_cold))
    with pytest.raises(ValueError, match="other data"):
        shop.fit(data=data(kernel**2), draws=20, **where)


def test_another_run_s_checkpoint_is_refused_and_kept(shop, tmp_path):
    path = tmp_path / "run.nc"
    post = shop.fit(checkpoint=path)
    assert_same_draws(pickle.loads(pickle.dumps(post)), post)
    before = path.read_bytes()
    for options, message in [
        ({"data": shop.data(shop.observations[1:])}, "other data"),
        ({"model": ip.IMC(3)}, "another model"),
        ({"random_seed": 1}, "random_seed=0, not 1"),
        ({"draws": 10}, "a chain of 40 draws, so it cannot end at draws=10"),
    ]:
        with pytest.raises(ValueError, match=message):
            shop.fit(checkpoint=path, **options)
    assert path.read_bytes() == before
    assert_same_draws(shop.fit(checkpoint=path, draws=50), shop.fit(draws=50))
    with pytest.raises(ValueError, match="folder that exists"):
        shop.fit(checkpoint=tmp_path / "absent" / "run.nc")


KILLED = """
import sys
import imc_prob as ip
from imc_prob._runs import sampling
sampling._FIRST_SAVE_SECONDS, sampling._WORK_PER_SAVE = 0.05, 1
data = ip.load(sys.argv[1]).data
ip.IMC(2, likelihood="poisson").fit(
    data, draws=600, tune=300, chains=3, thin=None, cores=2, checkpoint=sys.argv[2]
)
"""


@pytest.mark.slow
def test_a_killed_process_resumes_to_the_same_draws(shop, tmp_path):
    options = {"draws": 600, "tune": 300, "chains": 3}
    model, path = ip.IMC(2, likelihood="poisson"), tmp_path / "run.nc"
    whole = shop.fit(model, **options)
    whole.save(tmp_path / "whole.nc")

    def steps_taken():
        chains = netcdf.read(path)[1]["chains"] if path.exists() else []
        return sum(chain["tuned"] + chain["sweeps"] for chain in chains)

    for steps in (50, 900):  # once in warm-up, and once after it
        command = [sys.executable, "-c", KILLED, tmp_path / "whole.nc", path]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while steps_taken() < steps and process.poll() is None:
                time.sleep(0.02)
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert_same_draws(shop.fit(model, checkpoint=path, **options), whole)
    assert sorted(os.listdir(tmp_path)) == ["run.nc", "whole.nc"]
