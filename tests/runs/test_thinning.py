"""A run that doubles its thinning equals a fixed one, wherever and however it runs."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest
from runs.test_faults import ctrl_c_at
from storage.test_saving import assert_same_draws

import imc_prob as ip
from imc_prob._results import rounds
from imc_prob._storage import store

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def thin_of(post):
    return int(re.search(r"sweeps per draw\D+(\d+)", repr(post))[1])


def test_the_thinning_doubles_until_the_diagnosis_passes(shop):
    fit = partial(shop.fit, ip.IMC(2, likelihood="gaussian", effects="none"), tune=200, draws=500)
    post = fit()
    thin = thin_of(post)
    assert thin > 1 and (post.diagnose().ok or thin == 16)
    assert_same_draws(post, fit(thin=thin))
    assert not fit(thin=thin // 2).diagnose().ok
    assert [thin_of(fit(**trial)) for trial in ({"tune": 199}, {"draws": 499})] == [1, 1]


@pytest.fixture
def fit(shop, monkeypatch):
    """Give a fit that is too short to pass, and so doubles twice. Its number of draws is odd."""
    for name, value in {"_SHORTEST_TUNE": 0, "_FEWEST_JUDGED": 0, "_MOST_THIN": 4}.items():
        monkeypatch.setattr(rounds, name, value)
    monkeypatch.setattr(store, "_LONGEST_BLOCK", 8)
    return partial(shop.fit, draws=11, tune=10)


def test_many_observations_limit_the_thinning(fit, shop, monkeypatch):
    monkeypatch.setattr(rounds, "_MOST_WORK", 3 * len(shop.observations))
    assert thin_of(fit()) == 2


def test_cores_executors_and_temporary_files_double_alike(fit):
    fixed = fit(thin=4)
    with ThreadPoolExecutor(2) as pool:
        small = {"memory_gb": 1e-5}
        for options in ({}, {"cores": 2}, small, {"executor": pool}, {"executor": pool} | small):
            assert_same_draws(fit(**options), fixed)
    assert_same_draws(fit().extend(2, progressbar=False), fit(thin=4, draws=13))


@pytest.mark.parametrize("place", ["checkpoint", "store"])
def test_a_run_that_is_interrupted_in_each_round_resumes(fit, place, interruptible, tmp_path):
    fixed, kept = fit(thin=4), {place: tmp_path / "run"}
    # In warm-up, in the first round, between the second's draws, and in the last round's chains.
    for sweeps, thin in [(4, None), (30, 1), (11, 2), (24, 4), (22, 4)]:
        with ctrl_c_at(sweeps), suppress(KeyboardInterrupt):
            post = fit(**kept)
        if thin:
            assert post.partial and thin_of(post) == thin
            assert_same_draws(ip.load(kept[place]), post)
    with ThreadPoolExecutor(2) as pool:
        assert_same_draws(fit(executor=pool, **kept), fixed)
    assert not ip.load(kept[place]).partial
    assert_same_draws(ip.load(kept[place]), fixed)


@pytest.mark.parametrize("place", ["checkpoint", "store"])
def test_extend_finishes_the_rounds(fit, place, interruptible, tmp_path):
    with ctrl_c_at(45):
        post = fit(**{place: tmp_path / "run"})
    assert post.partial and thin_of(post) == 2
    for each in (ip.load(tmp_path / "run"), post):
        assert_same_draws(each.extend(progressbar=False), fit(thin=4))
