"""The progress bar counts sweeps, and tells the time that is left."""

import io

import pytest

from imc_prob._results.fit import fit_of
from imc_prob._runs.bar import Bar, Tally, seconds_left, sweeps_left
from imc_prob._runs.pilot import Course
from imc_prob._runs.run import Plan, Progress, Run

PLAN = Plan(seed=0, tune=500, draws=1000, thin=None, memory_gb=1, stride=1)


def test_chains_that_have_not_warmed_up_have_the_course_ahead_of_them():
    tallies = [Tally(1500, 8400, 9, 80), Tally(700, 0, 0, 80), Tally(0, 0, 0)]
    assert sweeps_left(1000, Course(1500, 9), tallies) == [600, 800 + 9000, 80 + 1500 + 9000]
    assert sweeps_left(1000, Course(1500, 0), tallies[1:]) == [800 + 1000, 80 + 1500 + 1000]


def test_the_time_left_is_that_of_the_last_chain_to_end():
    assert seconds_left([0, 100, 300], at_once=1, rate=10) == 40
    assert seconds_left([100, 100, 100, 1000], at_once=4, rate=40) == 100
    assert seconds_left([100, 100, 100], at_once=2, rate=20) == 20
    assert seconds_left([0, 0, 100], at_once=4, rate=10) == 10


def shown(steps, **options):
    """Give the bar's text after each (seconds, sweeps, thin) of one chain in two."""
    clock, run, texts = [0.0], Run(PLAN, [Progress(0), Progress(1)], {}), []
    with Bar(run, Course(500, 0), 1, file=io.StringIO(), **options) as bar:
        bar._time, bar.start_t, bar.last_print_t = lambda: clock[0], 0.0, 0.0
        for seconds, sweeps, thin in steps:
            bar.course = Course(500, thin)
            clock[0] += seconds
            for _ in range(sweeps):
                bar.tallies[0].tick(thin)
            bar.catch_up()
            texts.append(str(bar).rpartition("| ")[2])
    return texts


def test_the_time_leaves_out_compilation_and_is_a_lower_bound_until_the_thinning_is_chosen():
    assert shown([(60, 100, 0), (40, 400, 0), (50, 500, 5)]) == [
        "100/3000 sweeps [01:00, ? left]",
        "500/3000 sweeps [01:40, at least 04:10 left]",
        "1000/11000 sweeps [02:30, 16:40 left]",
    ]


def test_chains_that_report_only_as_they_end_are_timed_by_the_mean_rate():
    assert shown([(50, 500, 0)], smoothing=0) == ["500/3000 sweeps [00:50, at least 04:10 left]"]


@pytest.mark.parametrize("options", [{"thin": 3}, {"tune": 200}])
def test_the_bar_ends_at_the_sweeps_that_were_taken(options, shop, capsys, monkeypatch):
    starts, tick = [], Tally.tick
    monkeypatch.setattr(
        Tally, "tick", lambda self, thin=0: (starts.append(thin is None), tick(self, thin))
    )
    post = shop.fit(progressbar=True, **options)
    total = sum(starts) + sum(each.tuned + each.sweeps for each in fit_of(post).run.chains)
    last = capsys.readouterr().err.rpartition("\r")[2]
    assert any(starts) and f" {total}/{total} sweeps" in last and "done" in last
