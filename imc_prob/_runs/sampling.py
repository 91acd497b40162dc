"""The one sampling loop: rounds of sweeps, on threads or an executor, until a rule says stop."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from tqdm import tqdm

from imc_prob._gibbs.chain import Chain
from imc_prob._gibbs.workspace import Layout, build_layout
from imc_prob._model.problem import Problem
from imc_prob._runs.budget import bytes_per_draw, require_sampler_memory
from imc_prob._runs.run import LOG_LIKELIHOOD, Plan, Progress, Round, Run
from imc_prob._support.checks import check_count
from imc_prob._support.memory import GB
from imc_prob._support.threads import processors, single_threaded_blas
from imc_prob._support.types import State

# Gives a run's next round, or None to end it. It reads the draws, and never the clock.
StopRule = Callable[[Run], Round | None]

_POLL_SECONDS = 0.05
_FIRST_SAVE_SECONDS = 2.0
_WORK_PER_SAVE = 10.0  # sampling runs this many times as long as the last save took


@dataclass(frozen=True)
class Resources:
    """Where chains run. None of this changes a draw."""

    cores: int | None
    executor: Any
    progressbar: bool

    def __post_init__(self) -> None:
        if self.cores is not None:
            check_count("cores", self.cores)
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise TypeError(f"executor must have a submit method, but is {self.executor!r}.")

    def threads(self, chains: int) -> int:
        """Give the number of chains that run at once on this machine."""
        return min(chains, self.cores or processors())

    def require_memory(self, problem: Problem, plan: Plan, draws: int) -> None:
        """Refuse a run to this many draws that cannot fit on this machine."""
        at_once = self.threads(plan.chains) if self.executor is None else 0
        require_sampler_memory(problem, plan.chains, at_once, plan.memory_gb, draws)


def sample(run: Run, stop: StopRule, resources: Resources, title: str = "Sampling") -> bool:
    """Take a run to its end, and say if it got there. Ctrl-C is raised again if it has no draws."""
    quiet = not resources.progressbar
    bar = tqdm(desc=title, unit=" sweeps", initial=_sweeps(run), mininterval=1, disable=quiet)
    remote = partial(_on_executor, run, resources.executor, bar)
    work = _Threads(run, resources, bar) if resources.executor is None else remote
    try:
        with bar, single_threaded_blas():
            if run.unfinished:  # a saved run may have been given a further goal
                run.sink.commit(run)
            while not run.ended:
                bar.total = len(run.chains) * (run.plan.tune + run.round.sweeps)
                if run.unfinished:
                    work()
                if not run.unfinished:
                    if following := stop(run):
                        run.begin(following)
                    run.ended = following is None
                run.sink.commit(run)
    except KeyboardInterrupt:
        run.sink.commit(run)
        if not run.taken.any():
            raise
    return run.ended


def _sweeps(run: Run) -> int:
    return sum(min(each.tuned, run.plan.tune) + each.sweeps for each in run.chains)


class _Threads:
    """Runs the unfinished chains here, until the round ends or it is time to save."""

    def __init__(self, run: Run, resources: Resources, bar: tqdm) -> None:
        self._run, self._bar, self._cores = run, bar, resources.threads(len(run.chains))
        self._layout, self._interrupted = build_layout(run.problem), threading.Event()
        self._interval, self._paused, self._deadline = _FIRST_SAVE_SECONDS, 0.0, float("inf")
        self._before, self._swept = _sweeps(run), [0] * len(run.chains)  # each thread has its own

    def __call__(self) -> None:
        run, before = self._run, sum(self._swept)
        if run.sink.is_saved:
            saving = time.monotonic() - (self._paused or time.monotonic())
            self._deadline = time.monotonic() + max(self._interval, _WORK_PER_SAVE * saving)
        pool = ThreadPoolExecutor(self._cores, thread_name_prefix="imc_prob")
        futures: list[Future[None]] = []
        try:
            futures.extend(pool.submit(self._work, each) for each in run.unfinished)
            pending = set(futures)
            while pending:
                finished, pending = wait(pending, _POLL_SECONDS)
                self._bar.update(self._before + sum(self._swept) - self._bar.n)
                for future in finished:
                    future.result()
        except BaseException:
            self._interrupted.set()
            if any(self._swept):  # or there is nothing to keep, and a compilation to wait for
                wait(futures)
            raise
        finally:
            pool.shutdown(wait=False)
        self._interval = _FIRST_SAVE_SECONDS if sum(self._swept) > before else 2 * self._interval
        self._paused = time.monotonic()

    def _work(self, progress: Progress) -> None:
        run, chain = self._run, progress.chain

        def check_start() -> None:
            if self._interrupted.is_set():
                raise InterruptedError  # the start is short, so it is simply taken again

        def goes_on() -> bool:
            if self._interrupted.is_set() or time.monotonic() > self._deadline:
                return False
            self._swept[chain] += 1
            return True

        if time.monotonic() < self._deadline:
            keep = partial(run.sink.append, run, chain)
            arguments = run.problem, run.plan, run.round, progress, keep, goes_on
            run.chains[chain] = advance(*arguments, check_start, self._layout)


def _on_executor(run: Run, executor: Any, bar: tqdm) -> None:
    """Run the unfinished chains there, for as many draws as fit in ``memory_gb``."""
    most = max(1, int(run.plan.memory_gb * GB / (len(run.chains) * bytes_per_draw(run.problem))))
    pending = []
    try:
        for each in run.unfinished:
            part = run.round._replace(draws=min(run.round.draws, run.taken[each.chain] + most))
            pending.append(executor.submit(_remote_chain, run.problem, run.plan, part, each))
        while pending:
            time.sleep(_POLL_SECONDS)
            for future in [each for each in pending if each.done()]:
                progress, draws = future.result()
                pending.remove(future)
                for sweep, draw in draws.items():
                    run.sink.append(run, progress.chain, sweep, draw)
                run.chains[progress.chain] = progress
                bar.update(_sweeps(run) - bar.n)
                if pending:
                    run.sink.commit(run)
    finally:
        for future in pending:
            future.cancel()


def _remote_chain(
    problem: Problem, plan: Plan, part: Round, progress: Progress
) -> tuple[Progress, dict[int, State]]:
    draws, kinds = dict[int, State](), {each.key: each.stored_as for each in problem.parameters}

    def keep(sweep: int, draw: State) -> None:
        draws[sweep] = {name: np.asarray(a, kinds.get(name)) for name, a in draw.items()}

    return advance(problem, plan, part, progress, keep), draws


@single_threaded_blas()
def advance(
    problem: Problem,
    plan: Plan,
    goal: Round,
    progress: Progress,
    keep: Callable[[int, State], None],
    goes_on: Callable[[], bool] = lambda: True,
    check_start: Callable[[], None] = lambda: None,
    layout: Layout | None = None,
) -> Progress:
    """Run one chain to the end of a round, and give its draws to ``keep(sweep, draw)``.

    ``goes_on`` is asked before each sweep. ``check_start`` is called during the chain's start.
    """
    rng = np.random.default_rng(np.random.SeedSequence(plan.seed, spawn_key=(progress.chain,)))
    chain, tuned, sweeps = Chain(problem, rng, layout), progress.tuned, progress.sweeps
    if progress.rng_state is None:
        chain.start(check_start)
    else:
        chain.restore(progress.snapshot)
        rng.bit_generator.state = progress.rng_state
    while tuned < plan.tune and goes_on():
        chain.warm_up(tuned)
        tuned += 1
    while tuned >= plan.tune and sweeps < goal.sweeps and goes_on():
        rates = chain.sweep()
        sweeps += 1
        if sweeps % goal.thin == 0:
            keep(sweeps, chain.state() | rates | {LOG_LIKELIHOOD: chain.log_likelihood()})
    if not np.isfinite(chain.x).all():
        raise FloatingPointError(
            "The sampler overflowed. Check for extreme values, offsets or fixed scales."
        )
    return Progress(progress.chain, tuned, sweeps, dict(rng.bit_generator.state), chain.snapshot())
