"""Time and memory at scale, and at start-up. Each part runs in a process of its own."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import threadpool_limits

import imc_prob as ip
from benchmarks.measure import QUIET, cpu_seconds, describe_machine, random_cells, show
from imc_prob._gibbs.chain import Chain
from imc_prob._imc import spec_of
from imc_prob._model.problem import Problem
from imc_prob._results.fit import fit_of

LARGE = (100_000, 20_000)


def peak_gb() -> float:
    """Give the most memory that this process has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e9 * (1 if sys.platform == "darwin" else 1024)


def sweep_seconds(data: ip.Data) -> float:
    """Give the median time of a sweep of the default model."""
    with threadpool_limits(1):
        chain = Chain(Problem.build(spec_of(ip.IMC()), data), np.random.default_rng(0))
        chain.start()
        return float(np.median([cpu_seconds(chain.sweep)[1] for _ in range(9)]))


def sweeps() -> None:
    """Compare a sweep's cost for each observation at 1 and 10 million."""
    lines = []
    for shape, m in (((10_000, 2_000), 10**6), (LARGE, 10**6), (LARGE, 10**7)):
        seconds = sweep_seconds(ip.simulate(shape=shape, n_observed=m).data)
        lines.append(
            {"shape": shape, "m": m, "ms/sweep": 1e3 * seconds, "ns/cell": 1e9 * seconds / m}
        )
    show(
        "Sweeps", [line | {"last / this": lines[-1]["ns/cell"] / line["ns/cell"]} for line in lines]
    )


def large_fit() -> None:
    """Fit 10 million observations with 400 stored draws, diagnose, and predict a million cells."""
    with tempfile.TemporaryDirectory(dir=".") as folder:  # the usual place may itself be memory
        stored_fit(Path(folder), LARGE, 10**7)


def stored_fit(folder: Path, shape: tuple[int, int], m: int, memory_gb: float = 1.0) -> None:
    """Show each stage's time, and the process's peak so far.

    The warm-up is short and nothing is thinned, so the chains need not converge: more sweeps would
    take time, but no memory.
    """
    lines = []

    def stage(name: str, work: Callable[[], Any]) -> Any:
        began = time.perf_counter()
        result, seconds = cpu_seconds(work)
        wall = time.perf_counter() - began
        lines.append({"stage": name, "wall s": wall, "CPU s": seconds, "peak GB": peak_gb()})
        return result

    lengths: dict[str, Any] = {"chains": 4, "cores": 2, "tune": 20, "draws": 100, "thin": 1}
    sim = stage("simulate", lambda: ip.simulate(shape=shape, n_observed=m))
    fit = partial(ip.IMC(10).fit, sim.data, store=folder, memory_gb=memory_gb, **lengths | QUIET)
    post, cells = stage("fit", fit), random_cells(shape, m // 10)
    diagnosis = stage("diagnose", post.diagnose)
    found = stage(f"predict {len(cells):,} cells", partial(post.predict, cells))
    size, truth = fit_of(post).latent().size, sim.truth.latent(cells)
    del sim, fit, post
    again = stage("load, and predict 1% again", lambda: ip.load(folder).predict(cells[::100]))
    show(f"{m:,} observations, with a store", lines)
    line = {
        "stored draws": size,
        "folder GB": sum(each.stat().st_size for each in folder.iterdir()) / 1e9,
        "R-hat": diagnosis.max_rhat,
        "ESS": diagnosis.min_ess,
        "RMSE of x": np.sqrt(np.mean((found["mean"] - truth) ** 2)),
        "same when loaded": again.equals(found[::100]),
    }
    show("Its result", [line])


def prediction() -> None:
    """Predict a million cells from the default 4,000 draws."""
    sim = ip.simulate(shape=(1000, 1000))
    post, cells = ip.IMC().fit(sim.data, thin=1, **QUIET), random_cells((1000, 1000), 10**6)
    tracemalloc.start()
    with threadpool_limits(1):
        _, seconds = cpu_seconds(lambda: post.predict(cells))
    extra = tracemalloc.get_traced_memory()[1] / 1e9
    show("A million cells, 4,000 draws", [{"predict GB": extra, "cells/s": len(cells) / seconds}])


def wide() -> None:
    """Time a sweep over 20,000 x 50,000 sparse features, as their non-zeros grow."""
    rng, lines, (n, r1, m) = np.random.default_rng(0), [], (20_000, 50_000, 200_000)
    table = pd.DataFrame({"row": np.arange(m) % n, "col": rng.integers(500, size=m)})
    b = rng.normal(size=(500, 10))
    for per_row in (25, 50, 100):
        a = sparse.random_array((n, r1), density=per_row / r1, rng=rng, format="csr").sign()
        u = a @ (rng.normal(size=r1) * (rng.random(r1) < 0.02))
        table["value"] = u[table["row"]] * b[table["col"], 0] + rng.normal(size=m)
        data = ip.Data(table, row_features=a, col_features=b)
        seconds = sweep_seconds(data)
        lines.append(
            {"non-zeros": a.nnz, "ms/sweep": 1e3 * seconds, "ns/non-zero": 1e9 * seconds / a.nnz}
            | {"peak GB": peak_gb()}
        )
    show("Wide sparse features (8 GB if dense)", lines)


_FIRST_DRAW = """
import time
began = time.perf_counter()
import numpy as np
import imc_prob as ip
imported = time.perf_counter()
data = ip.Data.from_matrix(np.eye(9), row_features=np.eye(9))
ip.IMC(likelihood={likelihood!r}).fit(
    data, draws=1, tune=1, chains=1, progressbar=False, compute_convergence_checks=False
)
print(imported - began, time.perf_counter() - began)
"""


def start_up() -> None:
    """Time a new process up to its first draw, with an empty cache and then a full one."""
    lines = []
    for likelihood in ("gaussian", "poisson"):
        with tempfile.TemporaryDirectory() as cache:
            for state in ("empty", "full"):
                command = [sys.executable, "-c", _FIRST_DRAW.format(likelihood=likelihood)]
                output = subprocess.check_output(
                    command, env=os.environ | {"NUMBA_CACHE_DIR": cache}
                )
                importing, total = map(float, output.split())
                label = {"likelihood": likelihood, "cache": state}
                lines.append(label | {"import s": importing, "first draw s": total})
    show("Start-up", lines)


PARTS = {each.__name__: each for each in (start_up, sweeps, wide, prediction, large_fit)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS)
    if part := parser.parse_args().part:
        warnings.simplefilter("ignore", UserWarning)
        PARTS[part]()
    else:
        describe_machine()
        for part in PARTS:
            subprocess.run([sys.executable, "-m", "benchmarks.scale", part], check=True)
