"""States of old runs that no pinned file has, made by editing copies of those."""

import json
import shutil

import h5py
import numpy as np
import pytest
from released import cases_2 as cases
from released.test_format_2 import folder, under_priors_of, warm_draws  # noqa: F401
from released.test_release import PINS

import imc_prob as ip
from imc_prob._storage import netcdf

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def rewrite(path, metadata, groups):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(netcdf, "FORMAT_VERSION", 2)
        netcdf.write(path, metadata, groups, {})


def test_a_stride_becomes_part_of_the_thinning(folder):  # noqa: F811
    path = folder / "gaussian.nc"
    every = warm_draws(ip.load(path).extend(6, progressbar=False))
    _, metadata, groups = netcdf.read(path)
    metadata["plan"]["stride"] = 2
    groups["draws"] = {name: values[:, 1::2] for name, values in groups["draws"].items()}
    rewrite(path, metadata, groups)
    old = ip.load(path)
    assert not old.partial
    np.testing.assert_allclose(warm_draws(old), every[:, 1:12:2])
    np.testing.assert_allclose(warm_draws(old.extend(3, progressbar=False)), every[:, 1::2])


def test_chains_of_format_1_with_unequal_thinnings_go_on_at_the_largest(tmp_path):
    def noise(post):
        return post.idata.posterior["sigma"].values

    path = shutil.copy(PINS / "gaussian.nc", tmp_path)
    metadata = netcdf.read(path)[1]
    assert [each["thin"] for each in metadata["chains"]] == [1, 1]
    every = noise(ip.load(path).extend(12, progressbar=False))
    metadata["chains"][1] |= {"thin": 3, "sweeps": 36}
    with h5py.File(path, "a") as file:
        del file["metadata"]
        file["metadata"] = np.frombuffer(json.dumps(metadata).encode(), np.uint8)
    old = ip.load(path)
    assert not old.partial
    expected = np.hstack([every[:, :12], every[:, 14::3]])
    np.testing.assert_array_equal(noise(old.extend(4, progressbar=False)), expected)


def test_a_store_that_stopped_in_warm_up_keeps_the_thinning_asked_for(folder):  # noqa: F811
    store = folder / "store_in_sampling"
    (store / "chain_1.nc").unlink()
    _, head, groups = netcdf.read(store / "store.nc")
    head["plan"]["thin"] = 3
    rewrite(store / "store.nc", head, groups)
    _, details, groups = netcdf.read(store / "chain_0.nc")
    details["progress"] |= {"tuned": 10, "sweeps": 0, "thin": 0}
    groups["draws"] = {name: values[:0] for name, values in groups["draws"].items()}
    groups["draws"]["acceptance_of_another_move"] = np.zeros(0)
    rewrite(store / "chain_0.nc", details, groups)
    fit = cases.STOPPED["store_in_sampling"][0]
    # The second chain had not started, so it is that of a new fit.
    resumed = fit(thin=3, store=store)
    fresh = under_priors_of(resumed, fit, thin=3)
    np.testing.assert_array_equal(warm_draws(resumed)[1], warm_draws(fresh)[1])
