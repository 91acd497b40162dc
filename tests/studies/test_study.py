import json
import multiprocessing
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from threading import Event
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import imc_prob as ip
from imc_prob import likelihoods as lk
from imc_prob._studies import study_runs

pytestmark = pytest.mark.filterwarnings("ignore::imc_prob.ConvergenceWarning")

MODEL = ip.IMC(rank=1, likelihood=lk.Gaussian(0.5), effects="none")
MODELS = {"post": partial(MODEL.fit, draws=40, tune=40, chains=2, cores=1), "map": MODEL.fit_map}
BASE = dict(shape=(40, 30), n_features=(5, 5), rank=1, density=0.4)
SETTINGS = dict(BASE, n_observed=[200, 800])
run = partial(ip.run_study, replicates=2, progressbar=False)


@pytest.fixture(scope="module")
def serial():
    return run(MODELS, SETTINGS)


@pytest.fixture
def measured(monkeypatch):
    """The runs that are carried out."""
    calls, measure = [], study_runs.measure
    monkeypatch.setattr(
        study_runs, "measure", lambda each, **kw: calls.append(each) or measure(each, **kw)
    )
    return calls


def assert_same(first, second):
    pd.testing.assert_frame_equal(*(each.runs.drop(columns="seconds") for each in (first, second)))
    pd.testing.assert_frame_equal(first.table, second.table, rtol=1e-9)


def test_a_run_can_be_repeated_by_hand_and_the_table_holds_its_means(serial):
    runs = serial.runs.query("method == 'map' and n_observed == 800")
    errors = []
    for seed in runs["seed"]:
        sim = ip.simulate(**BASE, n_observed=800, random_seed=seed)
        fit = MODEL.fit_map(sim.data, random_seed=seed + 1)
        errors.append(sim.truth.error(fit.P, fit.Q))
    line = serial.table.query("method == 'map' and n_observed == 800").iloc[0]
    assert [line.error, line.error_se] == pytest.approx([np.mean(errors), np.ptp(errors) / 2])
    assert (line.n_runs, line.nonzeros, line.noise) == (2, 4, 0.5)
    assert serial.runs["seed"].nunique() == 4 and "8 runs, 0 failed" in repr(serial)


def test_seeds_depend_on_the_setting_and_not_its_place_or_spelling(serial):
    alone = run({"other": MODEL.fit_map}, dict(n_observed=np.array([800.0]), signal_sd=1, **BASE))
    expected = serial.runs.query("method == 'map' and n_observed == 800")["error"]
    assert list(alone.runs["error"]) == list(expected)
    assert not set(run(MODEL.fit_map, SETTINGS, random_seed=1).runs["seed"]) & {
        *serial.runs["seed"]
    }


def test_match_and_the_truths_limits():
    noises = [lk.Gaussian(0.25), lk.Gaussian(1.0), "bernoulli"]
    method, settings = partial(MODEL.fit_map, penalty="direct"), dict(BASE, n_observed=800)
    study = run(method, settings | {"likelihood": noises}, match="likelihood")
    assert list(study.table["covered"]) == [1, 1, 1]
    assert list(study.slopes("noise")["likelihood"]) == ["Gaussian"]


def test_a_pair_of_penalties_may_be_an_array():
    pairs = {"array": np.array([3.0, 4.0]), "tuple": (3.0, 4.0)}
    methods = {name: partial(MODEL.fit_map, penalty=pair) for name, pair in pairs.items()}
    first, second = run(methods, dict(BASE, n_observed=200), replicates=1).table["error"]
    assert first == second


def test_slopes_and_their_standard_errors(serial):
    m = np.array([100, 400, 1600, 6400])
    error = np.array([9, 1 / 4, 1 / 16, 1 / 64])
    table = pd.DataFrame({"n_observed": m, "method": "a", "error": error, "error_se": error / 10})
    found = replace(serial, table=table).slopes(last=3).iloc[0]
    assert [found.slope, found.slope_se] == pytest.approx([-1, 0.1 * np.sqrt(2) / np.log(16)])
    with pytest.raises(ValueError, match="does not vary"):
        serial.slopes("noise")
    points = serial.table.query("method == 'map'")
    with pytest.raises(ValueError, match="finite 'own_error'"):
        replace(serial, table=points).slopes(y="own_error")


def test_resuming_after_an_interruption_in_mid_write(tmp_path, measured, monkeypatch):
    whole = run(MODEL.fit_map, SETTINGS)
    dump, written = json.dump, []

    def dies_on_the_third(record, file):
        written.append(record)
        if len(written) == 3:
            file.write('{"error": 0.')
            raise KeyboardInterrupt
        dump(record, file)

    monkeypatch.setattr(json, "dump", dies_on_the_third)
    with pytest.raises(KeyboardInterrupt):
        run(MODEL.fit_map, SETTINGS, path=tmp_path)
    measured.clear()
    assert_same(run(MODEL.fit_map, SETTINGS, path=tmp_path), whole)
    assert len(measured) == 3  # the identity and one run had been written

    next(each for each in tmp_path.glob("*.json") if each.stem != "study").write_text('{"err')
    measured.clear()
    assert len(run(MODEL.fit_map, SETTINGS, path=tmp_path, replicates=3).runs) == 6
    assert len(measured) == 1 + 2


def test_another_studys_folder_is_refused(tmp_path):
    study = dict(models={"map": MODEL.fit_map}, settings=SETTINGS, path=tmp_path / "a")
    run(**study, replicates=1)
    changes = {
        "models": {"map": partial(MODEL.fit_map, penalty=3)},
        "settings": SETTINGS | {"density": 0.6},
        "random_seed": 1,
        "match": "rank",
    }
    for name, value in changes.items():
        with pytest.raises(ValueError, match=f"differs in {name}"):
            run(**study | {name: value})
    with pytest.raises(ValueError, match="other files"):
        run(**study | {"path": tmp_path})


def test_a_failure_loses_no_other_run_and_is_retried(serial, tmp_path, measured):
    models = {"map": MODEL.fit_map, "counts": ip.IMC(rank=1, likelihood="poisson").fit_map}
    for expected_runs in (8, 12):
        with pytest.warns(UserWarning, match="4 of 8 runs failed.*whole counts"):
            study = run(models, SETTINGS, path=tmp_path)
        assert len(measured) == expected_runs
    assert list(study.table["n_failed"]) == [0, 2, 0, 2]
    assert list(study.table["error"][::2]) == list(serial.table["error"][1::2])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"models": {"a": "gaussian"}}, r"models\['a'\]"),
        ({"models": partial(MODEL.fit, drawz=3)}, "drawz"),
        ({"models": partial(MODEL.fit, random_seed=3)}, "random_seed"),
        ({"settings": {"n_obs": [100]}}, "n_obs"),
        ({"settings": dict(BASE, n_observed=[100, 10**6])}, "n_observed"),
        ({"settings": {"rank": []}}, "rank"),
        ({"settings": {"shape": [400, 300]}}, "one pair as a tuple"),
        ({"executor": ThreadPoolExecutor}, "executor"),
        ({"match": "prior"}, "match"),
    ],
)
def test_bad_input_is_refused_before_any_run(change, message, measured):
    with pytest.raises((ValueError, TypeError), match=message):
        run(**{"models": MODELS, "settings": SETTINGS, **change})
    assert not measured


def test_runs_are_taken_as_they_end_and_an_error_cancels_the_rest():
    futures = []

    def submit(task):
        futures.append(Future())
        if len(futures) == 2:
            futures[-1].set_exception(KeyboardInterrupt())
        return futures[-1]

    with pytest.raises(KeyboardInterrupt):
        run(MODEL, SETTINGS, executor=SimpleNamespace(submit=submit))
    assert [each.cancelled() for each in futures] == [True, False, True, True]


def test_a_pool_that_takes_no_work_fails_each_run():
    pool = ThreadPoolExecutor(1)
    pool.shutdown()
    with pytest.warns(UserWarning, match="4 of 4 runs failed.*after shutdown"):
        run(MODEL, SETTINGS, executor=pool)


@pytest.mark.slow
def test_processes_equal_serial(serial):
    with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn")) as pool:
        assert_same(run(MODELS, SETTINGS, executor=pool), serial)


@pytest.mark.slow
def test_dask_equals_serial_also_when_a_worker_is_killed(serial, tmp_path):
    import os

    import psutil

    distributed = pytest.importorskip("distributed")
    options = dict(n_workers=2, threads_per_worker=1, local_directory=str(tmp_path))
    loopback = dict(host="127.0.0.1", dashboard_address=None)
    loopback["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with distributed.LocalCluster(**options, **loopback) as cluster, cluster.get_client() as client:
        pids = client.run(os.getpid)

        def kill_a_busy_worker():
            for _ in range(3000):
                for address in [name for name, keys in client.processing().items() if keys]:
                    psutil.Process(pids[address]).kill()
                    return pids[address]
                Event().wait(0.02)

        with ThreadPoolExecutor(1) as killer:
            killed = killer.submit(kill_a_busy_worker)
            assert_same(run(MODELS, SETTINGS, executor=client), serial)
        assert killed.result() in pids.values()
        client.wait_for_workers(2, timeout=60)
        assert killed.result() not in client.run(os.getpid).values()
        assert_same(run(MODELS, SETTINGS, executor=client), serial)


def test_threads_and_leaving_out_the_checks_change_no_error(serial):
    with ThreadPoolExecutor(2) as pool:
        options = {"executor": pool, "compute_convergence_checks": False}
        runs = run(MODELS, SETTINGS, replicates=1, **options).runs
    assert list(runs["converged"].isna()) == [True, False] * 2
    assert list(runs["error"]) == list(serial.runs["error"][::2])
    assert serial.runs["converged"].notna().all()
