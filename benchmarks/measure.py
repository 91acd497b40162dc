"""What the benchmarks share: the command line, timing, effective sample sizes and tables."""

import argparse
import platform
import time
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import psutil
from arviz_stats.base import array_stats
from numba.core import event

import imc_prob as ip

T = TypeVar("T")
Line = dict[str, Any]
QUIET: dict[str, Any] = {"progressbar": False, "compute_convergence_checks": False}
_LENGTHS = ("draws", "tune", "chains", "thin")


def parser_of_parts(description: str, parts: Iterable[str]) -> argparse.ArgumentParser:
    """Start a command line that names the parts to run, or none for all of them."""
    names = list(parts)

    def part(name: str) -> str:
        # Before Python 3.12, `choices` refuses an empty list of positional arguments.
        if name not in names:
            raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(names)}")
        return name

    parser = argparse.ArgumentParser(description=description)
    text = f"of {', '.join(names)}; by default, all"
    parser.add_argument("parts", nargs="*", type=part, default=names, help=text)
    return parser


def add_length_options(parser: argparse.ArgumentParser) -> None:
    """Let the command line shorten the fits."""
    for name in _LENGTHS:
        parser.add_argument(f"--{name}", type=int, help="as for IMC.fit")


def lengths(options: argparse.Namespace) -> dict[str, int]:
    """Give the arguments of `IMC.fit` that the command line set."""
    return {name: value for name in _LENGTHS if (value := getattr(options, name)) is not None}


class _CompilerClock(event.Listener):
    """Adds up the CPU time in which Numba compiles kernels or loads them from its cache."""

    def __init__(self) -> None:
        self.seconds, self.depth = 0.0, 0

    def on_start(self, _: event.Event) -> None:
        self.depth += 1
        if self.depth == 1:
            self.seconds -= time.process_time()

    def on_end(self, _: event.Event) -> None:
        self.depth -= 1
        if self.depth == 0:
            self.seconds += time.process_time()


def cpu_seconds(work: Callable[..., T], *arguments: Any, **options: Any) -> tuple[T, float]:
    """Give a call's result, and the CPU time of all this process's threads, less compilation."""
    with event.install_listener("numba:compiler_lock", _CompilerClock()) as compiler:
        began = time.process_time()
        result = work(*arguments, **options)
        return result, time.process_time() - began - compiler.seconds


def random_cells(shape: tuple[int, int], count: int = 100) -> pd.DataFrame:
    """Choose cells of a simulated matrix."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {"row": rng.integers(shape[0], size=count), "col": rng.integers(shape[1], size=count)}
    )


def mixing(draws: np.ndarray, seconds: float) -> dict[str, float]:
    """Summarise the draws (chain, draw, cell) of two or more chains that took this CPU time."""
    if not draws.std(axis=1).all():
        raise RuntimeError("A chain never moved, and ArviZ would count all its draws as effective.")
    axes = {"chain_axis": 0, "draw_axis": 1}
    bulk = array_stats.ess(draws, **axes)
    return {
        "CPU s": seconds,
        "R-hat": array_stats.rhat(draws, **axes).max(),
        "worst ESS": bulk.min(),
        "median ESS": np.median(bulk),
        "worst ESS/s": bulk.min() / seconds,
        "median ESS/s": np.median(bulk) / seconds,
    }


def convergence(post: ip.Posterior) -> Line:
    """Give the verdict of `diagnose`, and the worst figures behind it."""
    found = post.diagnose()
    return {"converged": found.ok, "diagnose R-hat": found.max_rhat, "diagnose ESS": found.min_ess}


def show(title: str, lines: Iterable[Line]) -> None:
    """Print a table."""
    text = pd.DataFrame(lines).to_string(index=False, float_format="{:.4g}".format, na_rep="")
    print(f"\n{title}\n{text}", flush=True)


def describe_machine() -> None:
    """Print the hardware, the versions, and where the measured package is."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    memory = psutil.virtual_memory().total / 2**30
    processor = names[0] if names else platform.processor()
    print(f"{processor}, {psutil.cpu_count()} CPUs, {memory:.0f} GiB")
    versions = [
        f"{name} {metadata.version(name)}"
        for name in ("numba", "numpy", "pymc", "nutpie", "myfm", "smurff")
        if any(metadata.distributions(name=name))
    ]
    print(f"Python {platform.python_version()},", ", ".join(versions))
    print(f"Measuring {Path(ip.__file__).parent}", flush=True)
