"""Time and memory at scale, and at start-up. Each part runs in a process of its own."""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

import imc_prob as ip
from benchmarks import measure
from benchmarks.measure import QUIET, Line, T, cpu_seconds, show

MODEL = ip.IMC(10, likelihood="gaussian")
LARGE = (100_000, 20_000)
TIMED_SWEEPS = 20


def in_new_process(work: Callable[..., T], *arguments: Any) -> T:
    """Make a call where nothing is compiled yet, and the peak of memory is its own."""
    quieten = {"initializer": warnings.simplefilter, "initargs": ("ignore", UserWarning)}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), **quieten) as pool:
        return pool.submit(work, *arguments).result()


def peak_gb() -> float:
    """Give the most memory that this process has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e9 * (1 if sys.platform == "darwin" else 1024)


class Stages(list[Line]):
    """A line for each call made through it, with its time and the process's peak so far."""

    def run(self, name: str, work: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """Make a call."""
        result, seconds = cpu_seconds(work, *arguments, **options)
        self.append({"stage": name, "CPU s": seconds, "peak GB": peak_gb()})
        return result


def sweep_seconds(data: ip.Data) -> float:
    """Give the time of a sweep of the default model, from two fits that differ only in sweeps."""

    def seconds(sweeps: int) -> float:
        return cpu_seconds(MODEL.fit, data, draws=1, tune=0, chains=1, thin=sweeps, **QUIET)[1]

    with threadpool_limits(1):
        seconds(1)  # A first fit also imports.
        return (seconds(1 + TIMED_SWEEPS) - seconds(1)) / TIMED_SWEEPS


def sweeps(shrink: int) -> None:
    """Time a sweep at 1 and 10 million observations."""
    lines = []
    for (rows, cols), size in (((10_000, 2_000), 10**6), (LARGE, 10**6), (LARGE, 10**7)):
        shape, m = (rows // shrink, cols), size // shrink
        seconds = sweep_seconds(ip.simulate(shape=shape, n_observed=m).data)
        lines.append({"shape": shape, "m": m, "ms/sweep": 1e3 * seconds, "ns": 1e9 * seconds / m})
    show("A sweep, and its cost for each observation", lines)


def wide(shrink: int) -> None:
    """Time a sweep over 20,000 x 50,000 sparse features, as their non-zeros grow."""
    rng, lines = np.random.default_rng(0), []
    n, width, m = 20_000 // shrink, 50_000, 200_000 // shrink
    table = pd.DataFrame({"row": np.arange(m) % n, "col": rng.integers(500, size=m)})
    b = rng.normal(size=(500, 10))
    for per_row in (25, 50, 100):
        a = sparse.random_array((n, width), density=per_row / width, rng=rng, format="csr").sign()
        u = a @ (rng.normal(size=width) * (rng.random(width) < 0.02))
        table["value"] = u[table["row"]] * b[table["col"], 0] + rng.normal(size=m)
        seconds = sweep_seconds(ip.Data(table, row_features=a, col_features=b))
        lines.append({"non-zeros": a.nnz, "ms/sweep": 1e3 * seconds, "peak GB": peak_gb()})
    show("Wide sparse features", lines)


def kernel(shrink: int) -> None:
    """Fit 20,000 rows that a kernel describes, briefly, and predict 500 new ones."""
    rng, n, known, stages = np.random.default_rng(0), 20_500 // shrink, 20_000 // shrink, Stages()
    points, similarity = rng.normal(size=(n, 3)), np.empty((n, n))
    for start in range(0, n, 100):
        similarity[start : start + 100] = np.exp(-cdist(points[start : start + 100], points))
    ids = pd.Index([f"id{k}" for k in range(n)])
    x = np.sin(2 * points) @ rng.normal(size=(3, 50))
    i, j = np.repeat(np.arange(n), 5), rng.integers(50, size=5 * n)
    table = pd.DataFrame({"row": ids[i], "col": j, "value": rng.normal(x[i, j], 0.5)})
    frame = pd.DataFrame(similarity, ids, ids, copy=False)
    train = table[i < known]
    data = stages.run("Data", lambda: ip.Data(train, row_features=ip.features.Kernel(frame)))
    post = stages.run("fit", MODEL.fit, data, draws=30, tune=30, chains=1, thin=1, **QUIET)
    stages.run("predict", post.predict, table[i >= known])
    beyond = [line | {"peak GB": line["peak GB"] - similarity.nbytes / 1e9} for line in stages]
    show(f"Beyond a kernel of {similarity.nbytes / 1e9:.1f} GB", beyond)


def store(shrink: int) -> None:
    """Fit 10 million observations with 400 draws on disk, diagnose, and predict a million cells.

    The chains are too short to converge: more sweeps would take time, but no memory.
    """
    shape, m, stages = (LARGE[0] // shrink, LARGE[1] // shrink), 10**7 // shrink, Stages()
    options = {"chains": 4, "cores": 2, "tune": 20, "draws": 100, "thin": 1, "memory_gb": 1.0}
    sim = stages.run("simulate", ip.simulate, shape=shape, n_observed=m)
    cells = measure.random_cells(shape, m // 10)
    with tempfile.TemporaryDirectory(dir=".") as folder:  # The usual place may itself be memory.
        post = stages.run("fit", MODEL.fit, sim.data, store=folder, **options, **QUIET)
        result = stages.run("diagnose", measure.convergence, post)
        found = stages.run(f"predict {len(cells):,} cells", post.predict, cells)
        result["RMSE of x"] = np.sqrt(np.mean((found["mean"] - sim.truth.latent(cells)) ** 2))
        del sim, post
        again = stages.run("load, and predict 1%", lambda: ip.load(folder).predict(cells[::100]))
        result["same when loaded"] = again.equals(found[::100])
        result["folder GB"] = sum(each.stat().st_size for each in Path(folder).iterdir()) / 1e9
    show(f"{m:,} observations, with a store", stages)
    show("Its result", [result])


def first_fit_seconds(likelihood: Any) -> float:
    """Time a tiny fit of the standard problem, compilation included."""
    data, model = ip.simulate(likelihood=likelihood).data, ip.IMC(5, likelihood=likelihood.name)
    with threadpool_limits(1):
        began = time.process_time()
        model.fit(data, draws=1, tune=50, chains=1, thin=1, **QUIET)
        return time.process_time() - began


def first_fits() -> Iterator[Line]:
    """Time a process's first fit, with an empty Numba cache and then a full one."""
    for likelihood in (ip.likelihoods.Gaussian(0.5), ip.likelihoods.Poisson()):
        with (
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache),
        ):
            empty, full = (in_new_process(first_fit_seconds, likelihood) for _ in range(2))
        yield {"noise": likelihood.name, "empty cache, CPU s": empty, "full cache, CPU s": full}


SIZED = {each.__name__: each for each in (sweeps, wide, kernel, store)}


def parser() -> argparse.ArgumentParser:
    """Describe the command line."""
    parser = measure.parser_of_parts(__doc__, [*SIZED, "compilation"])
    parser.add_argument("--shrink", type=int, default=1, help="divides the problems' sizes")
    return parser


def main() -> None:
    options = parser().parse_args()
    measure.describe_machine()
    for part in options.parts:
        if part in SIZED:
            in_new_process(SIZED[part], options.shrink)
        else:
            show("A first fit", first_fits())


if __name__ == "__main__":
    main()
