"""The progress bar: sweeps taken, sweeps to come, and the time that those will take."""

import heapq
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from imc_prob._runs.pilot import Course
from imc_prob._runs.run import Progress, Run

_LOOK = "{l_bar}{bar}| {n_fmt}/{total_fmt} sweeps [{elapsed}, {left}]"


@dataclass
class Tally:
    """One chain's sweeps. Only its own thread counts them, so it needs no lock."""

    tuned: int
    sweeps: int  # since warm-up
    thin: int  # 0 until warm-up ends
    starting: int = 0  # before warm-up

    @classmethod
    def of(cls, progress: Progress) -> "Tally":
        """Count what a chain has done so far."""
        return cls(progress.tuned, progress.sweeps, progress.thin)

    def tick(self, thin: int | None = 0) -> None:
        """Count a sweep, as `advance` reports it."""
        if thin is None:
            self.starting += 1
        elif thin:
            self.thin, self.sweeps = thin, self.sweeps + 1
        else:
            self.tuned += 1


def sweeps_left(draws: int, course: Course, tallies: list[Tally]) -> list[int]:
    """Give each chain's sweeps to come, or the fewest while the thinning is not chosen."""
    start = max(each.starting for each in tallies)

    def left(own: Tally) -> int:
        if own.thin:
            return draws * own.thin - own.sweeps
        starting = 0 if own.tuned else start - own.starting
        return starting + max(course.warm_up - own.tuned, 0) + draws * (course.thin or 1)

    return [left(each) for each in tallies]


def seconds_left(left: list[int], at_once: int, rate: float) -> float:
    """Give the time until the last chain ends, if all that run now make ``rate`` sweeps a second.

    Chains take the free cores in turn, and a long one that runs alone gains nothing from the rest.
    """
    waiting = [each for each in left if each]
    cores = [0] * min(at_once, len(waiting))
    for sweeps in waiting:
        heapq.heapreplace(cores, cores[0] + sweeps)
    return max(cores, default=0) * len(cores) / rate


class Bar(tqdm):
    """Shows a run's sweeps, of which ``at_once`` chains work at a time."""

    n: int

    def __init__(self, run: Run, course: Course, at_once: int, **options: Any) -> None:
        self.tallies = [Tally.of(each) for each in run.chains]
        self.course, self._draws, self._at_once = course, run.plan.draws, at_once
        self._kept_before, self._is_compiled = self.lasting, False
        total = self.taken + sum(self._left)
        look = {"desc": "Sampling", "bar_format": _LOOK, "mininterval": 0.5, "miniters": 1}
        super().__init__(total=total, initial=self.taken, **look | options)

    @property
    def taken(self) -> int:
        """The sweeps of all chains so far."""
        return self.lasting + sum(each.starting for each in self.tallies)

    @property
    def lasting(self) -> int:
        """Those of them that a pause would keep."""
        return sum(each.tuned + each.sweeps for each in self.tallies)

    @property
    def _left(self) -> list[int]:
        return sweeps_left(self._draws, self.course, self.tallies)

    def catch_up(self) -> None:
        """Show the tallies as they are now."""
        taken = self.taken
        if self.disable or taken <= self.n:
            return
        self.total = taken + sum(self._left)
        if self._is_compiled:
            self.update(taken - self.n)
            return
        # Up to the first whole sweep, the time goes on compiling or loading kernels.
        self._is_compiled = self.lasting > self._kept_before
        self.n, self.last_print_n, self.last_print_t = taken, taken, self._time()
        self.refresh()

    @property
    def format_dict(self) -> dict[str, Any]:
        """What tqdm fills `_LOOK` with."""
        fields, left = super().format_dict, self._left
        if not any(left):
            return fields | {"left": "done"}
        rate = fields["rate"]
        if fields["elapsed"] and not self.smoothing:  # tqdm then leaves the mean to its formatter
            rate = (self.n - self.initial) / fields["elapsed"]
        if not rate:
            return fields | {"left": "? left"}
        time = self.format_interval(round(seconds_left(left, self._at_once, rate)))
        return fields | {"left": f"{time} left" if self.course.thin else f"at least {time} left"}
