"""The chains choose their thinning together, and the same wherever and however they run."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from scipy import signal
from storage.test_saving import SAVED, assert_same_draws

from imc_prob._results.fit import fit_of
from imc_prob._runs import schedule, thinning
from imc_prob._runs.pilot import Course
from imc_prob._runs.run import PILOT, Plan, Progress, Run
from imc_prob._runs.thinning import next_course, slowest_time, sweeps_needed
from imc_prob._storage import format_1, netcdf

PLAN = Plan(seed=0, tune=500, draws=1000, thin=None, memory_gb=1, stride=1)


def autoregression(time, sweeps, quantities=20):
    """Give four chains of unit variance, with this autocorrelation time."""
    lag = (time - 1) / (time + 1)
    noise = np.random.default_rng(0).normal(size=(4, 1000 + sweeps, quantities))
    return signal.lfilter([np.sqrt(1 - lag**2)], [1, -lag], noise, axis=1)[:, 1000:]


def traced(traces):
    chains = [Progress(c, len(each), snapshot={PILOT: each}) for c, each in enumerate(traces)]
    return Run(PLAN, chains, {})


def test_an_autoregression_s_time_is_recovered():
    times = [slowest_time(each.T[..., None]) for each in autoregression(19, 4000, 50).T]
    assert abs(np.mean(times) - 19) < 4 * np.std(times) / np.sqrt(50)
    assert slowest_time(np.full((4, 100, 3), 0.1)) == 1


def test_a_faint_slow_direction_shows_between_the_chains():
    traces = autoregression(6, 1000) + 0.3 * autoregression(2000, 1000)[::-1]
    assert max(sweeps_needed(each[None]) for each in traces) < sweeps_needed(traces)


def test_chains_in_separate_modes_get_no_sweeps_that_they_cannot_use():
    traces = autoregression(1, 1000) + np.array([0, 0, 5, 5])[:, None, None]
    assert slowest_time(traces) > 500
    assert sweeps_needed(traces) == 1


def test_the_course_follows_the_mixing():
    quick, slow = autoregression(2, 500), autoregression(100, 1500)
    assert next_course(traced(quick[:, :499]), 1000) == Course(500, 0)
    assert next_course(traced(quick), 1000) == Course(500, 1)
    assert next_course(traced(slow[:, :500]), 1000) == Course(1500, 0)
    assert next_course(traced(slow), 1000).thin >= 100 / 20
    assert next_course(traced(slow), 300_000) == Course(1500, 3)
    for plan, m, thin in [(PLAN, 600_000, 1), (replace(PLAN, thin=7), 1000, 7)]:
        assert next_course(Run(plan, [Progress(0)], {}), m) == Course(500, thin)


def test_chains_that_were_saved_before_the_choice_follow_one_that_was_saved_after():
    run = traced(autoregression(100, 1500))
    run.chains[1] = Progress(1, 1500, 10, 6)
    assert next_course(run, 1000) == Course(1500, 6)


@pytest.mark.parametrize("place", ["checkpoint", "store"])
def test_cores_executors_and_resumes_choose_alike(shop, tmp_path, monkeypatch, place):
    monkeypatch.setattr(thinning, "_QUICK_TIME", 0)
    monkeypatch.setattr(thinning, "_WANTED_TIME", 1)
    options = {"tune": 200, "chains": 3, "draws": 10}
    whole = shop.fit(**options)
    ((tuned, thin),) = {(each.tuned, each.thin) for each in fit_of(whole).run.chains}
    assert tuned == 600 and thin > 1
    with ThreadPoolExecutor(2) as executor:
        assert_same_draws(shop.fit(executor=executor, **options), whole)

    advance, options[place] = schedule.advance, tmp_path / "run"

    def briefly(problem, layout, plan, course, progress, keep, stop, tick):
        if next(turns) == 2:
            raise KeyboardInterrupt
        steps = iter(range(10**6))
        return advance(
            problem, layout, plan, course, progress, keep, lambda _: next(steps) > 150, tick
        )

    with monkeypatch.context() as patch:
        patch.setattr(schedule, "advance", briefly)
        for _ in range(6):  # to stop in both parts of the warm-up
            turns = iter(range(10**6))
            with pytest.raises(KeyboardInterrupt):
                shop.fit(**options)
    assert_same_draws(shop.fit(cores=2, **options), whole)


def test_a_pilot_of_format_1_begins_again():
    _, metadata, groups = netcdf.read(SAVED / "posterior_v1.nc")
    first, second = metadata["chains"]
    first |= {"tuned": 300, "sweeps": 0, "thin": 0}
    groups["chain_0"]["pilot"], tuned = np.zeros((1500, 201)), second["tuned"]
    metadata, groups = format_1.migrate(metadata, groups)
    assert [each["tuned"] for each in metadata["chains"]] == [0, tuned]
    assert PILOT not in groups["chain_0"]
