"""Run a `Run`'s chains on threads or on an executor, with progress, pauses and Ctrl-C."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

from imc_prob._gibbs.workspace import build_layout
from imc_prob._model.parameters import State
from imc_prob._model.problem import Problem
from imc_prob._runs.bar import Bar, Tally
from imc_prob._runs.pilot import Course
from imc_prob._runs.run import Plan, Progress, Run, advance, new_store, put_draw
from imc_prob._runs.thinning import next_course
from imc_prob._support.threads import single_threaded_blas

_POLL_SECONDS = 0.05
_FIRST_SAVE_SECONDS = 2.0
_WORK_PER_SAVE = 10.0  # sampling runs this many times as long as the last save took


def complete(
    problem: Problem,
    run: Run,
    *,
    cores: int,
    executor: Any,
    progressbar: bool,
    save: Callable[[], None] | None,
) -> None:
    """Finish the run in place, calling ``save`` now and then.

    After a KeyboardInterrupt the run holds all that was sampled.
    """
    course = next_course(run, problem.response.y.size)
    if executor is not None:
        # Chains report only as they end, so only the mean rate so far says anything.
        with Bar(run, course, 1, smoothing=0, disable=not progressbar) as bar:
            while run.unfinished:
                _on_executor(problem, run, executor, bar, save)
        return
    with (
        Bar(run, course, cores, smoothing=0.1, disable=not progressbar) as bar,
        single_threaded_blas(),
    ):
        _on_threads(problem, run, cores, bar, save)


def _on_threads(
    problem: Problem, run: Run, cores: int, bar: Bar, save: Callable[[], None] | None
) -> None:
    layout, interrupted = build_layout(problem), threading.Event()
    initial, interval, deadline = bar.lasting, _FIRST_SAVE_SECONDS, float("inf")

    def stop(resumable: bool) -> bool:
        return interrupted.is_set() or (resumable and time.monotonic() > deadline)

    def work(course: Course, progress: Progress) -> None:
        if not stop(True):
            keep, tick = partial(run.keep, progress.chain), bar.tallies[progress.chain].tick
            with single_threaded_blas():
                run.chains[progress.chain] = advance(
                    problem, layout, run.plan, course, progress, keep, stop, tick
                )

    while run.unfinished:
        bar.course = course = next_course(run, problem.response.y.size)
        before = bar.lasting
        if save:
            deadline = time.monotonic() + interval
        pool, futures = ThreadPoolExecutor(cores, thread_name_prefix="imc_prob"), []
        try:
            futures += [pool.submit(work, course, each) for each in run.behind(course)]
            pending = set(futures)
            while pending:
                finished, pending = wait(pending, _POLL_SECONDS)
                bar.catch_up()
                for future in finished:
                    future.result()
        except BaseException:
            interrupted.set()
            # Otherwise there is nothing to keep, and a compilation to wait for.
            if bar.lasting > initial:
                wait(futures)
            raise
        finally:
            pool.shutdown(wait=False)
        if save:
            began = time.monotonic()
            save()
            shortest = _FIRST_SAVE_SECONDS if bar.lasting > before else 2 * interval
            interval = max(shortest, _WORK_PER_SAVE * (time.monotonic() - began))


def _remote_chain(
    problem: Problem, plan: Plan, course: Course, progress: Progress
) -> tuple[Progress, State]:
    store = new_store(problem, plan.stored if course.thin else 0)
    with single_threaded_blas():
        return advance(problem, None, plan, course, progress, partial(put_draw, store)), store


def _on_executor(
    problem: Problem, run: Run, executor: Any, bar: Bar, save: Callable[[], None] | None
) -> None:
    bar.course = course = next_course(run, problem.response.y.size)
    pending = [
        executor.submit(_remote_chain, problem, run.plan, course, each)
        for each in run.behind(course)
    ]
    try:
        while pending:
            time.sleep(_POLL_SECONDS)
            for future in [each for each in pending if each.done()]:
                progress, store = future.result()
                pending.remove(future)
                old = run.chains[progress.chain]
                new = slice(run.stored(old), run.stored(progress))
                for name, values in store.items():
                    run.draws[name][progress.chain, new] = values[new]
                run.chains[progress.chain] = progress
                bar.tallies[progress.chain] = Tally.of(progress)
                bar.catch_up()
                if save:
                    save()
    finally:
        for future in pending:
            future.cancel()
