"""What the benchmarks share: timing, effective sample sizes and tables."""

import argparse
import platform
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import psutil
from arviz_stats.base import array_stats

import imc_prob as ip
from imc_prob._results.arviz import rhat
from imc_prob._results.fit import fit_of

T = TypeVar("T")
_LENGTHS = ("draws", "tune", "chains", "thin", "cores")
QUIET: dict[str, Any] = {"progressbar": False, "compute_convergence_checks": False}


def cpu_seconds(work: Callable[[], T]) -> tuple[T, float]:
    """Give the result, and the CPU time of all this process's threads."""
    began = time.process_time()
    result = work()
    return result, time.process_time() - began


def add_length_options(parser: argparse.ArgumentParser) -> None:
    """Let the command line shorten the fits."""
    for name in _LENGTHS:
        parser.add_argument(f"--{name}", type=int, help="as for IMC.fit")


def lengths(arguments: argparse.Namespace) -> dict[str, int]:
    """Give the arguments of `IMC.fit` that the command line set."""
    return {name: getattr(arguments, name) for name in _LENGTHS if getattr(arguments, name)}


def random_cells(shape: tuple[int, int], count: int = 100) -> pd.DataFrame:
    """Choose the cells whose mixing is measured."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {"row": rng.integers(shape[0], size=count), "col": rng.integers(shape[1], size=count)}
    )


def mixing(draws: np.ndarray, seconds: float) -> dict[str, float]:
    """Summarise draws (chain, draw, cell) that took this much CPU time."""
    if not draws.std(axis=1).all():
        raise RuntimeError("A chain never moved, and ArviZ would count all its draws as effective.")
    axes = {"chain_axis": 0, "draw_axis": 1}
    bulk = array_stats.ess(draws, **axes)
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes)
    return {
        "CPU s": seconds,
        "R-hat": rhat(draws).max(),
        "worst ESS": bulk.min(),
        "median ESS": np.median(bulk),
        "worst tail ESS": tail.min(),
        "ESS/s": bulk.min() / seconds,
    }


def sweeps_taken(post: ip.Posterior) -> int:
    """Count all chains' sweeps, warm-up included."""
    return sum(chain.tuned + chain.sweeps for chain in fit_of(post).run.chains)


def show(title: str, lines: list[dict[str, Any]]) -> None:
    """Print a table."""
    text = pd.DataFrame(lines).to_string(index=False, float_format="{:.4g}".format, na_rep="")
    print(f"\n{title}\n{text}", flush=True)


def describe_machine(*packages: str) -> None:
    """Print the hardware and the versions."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    memory = psutil.virtual_memory().total / 2**30
    processor = names[0] if names else platform.processor()
    print(f"{processor}, {psutil.cpu_count()} CPUs, {memory:.0f} GiB")
    versions = [f"{name} {metadata.version(name)}" for name in ("numba", "numpy", *packages)]
    print(f"Python {platform.python_version()},", ", ".join(versions), flush=True)
