"""The time of a sweep, and of the first compilation, beside those of a released commit.

Each side runs in its own processes, with its own empty Numba cache, and the two take turns.
"""

import argparse
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measure import describe_machine, show

ROOT, RELEASE = Path(__file__).parent.parent, "e399e9f"
# Each with a shift of x. Rare bits take the Hamiltonian move, and so compile the most.
NOISES = ("Gaussian(0.5), 0", "Laplace(0.5), 0", "Poisson(), 0", "Bernoulli('probit'), -3")
# Only public names, so that it runs under both. It prints the first fit's time, then a sweep's.
WORKER = """
import sys, time
import numpy as np
import imc_prob as ip
noise, level = eval("ip.likelihoods." + sys.argv[1])
sim = ip.simulate(likelihood=noise)
data, lines = sim.data, sim.data.to_frame()
if level:
    x = sim.truth.latent(lines) + level
    lines["value"] = (x + np.random.default_rng(0).normal(size=len(x)) > 0).astype(int)
    data = ip.Data(lines, row_features=sim.truth.A, col_features=sim.truth.B.T)
model = ip.IMC(5, likelihood=noise if level else noise.name)
def seconds(draws):
    began = time.process_time()
    model.fit(data, draws=draws, tune=50, chains=1, thin=1, progressbar=False,
              compute_convergence_checks=False)
    return time.process_time() - began
first, short = seconds(1), min(seconds(1) for _ in range(3))
print(first, (min(seconds(301) for _ in range(3)) - short) / 300)
"""


def export(commit: str, folder: Path) -> Path:
    """Unpack a commit's package into a folder."""
    archive = subprocess.check_output(["git", "archive", commit, "imc_prob"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def run(package: Path, script: str, threads: int, *arguments: Any, **variables: Any) -> str:
    """Run a script on a copy of the package, and give what it prints."""
    limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), threads)
    variables |= limits | {"PYTHONPATH": package.resolve()}
    env = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.check_output(command, cwd=package, env=env, text=True)


def measure(package: Path, cache: Path, noise: str) -> list[float]:
    """Give the CPU seconds of a process's first fit, and of one sweep."""
    return [float(each) for each in run(package, WORKER, 1, noise, NUMBA_CACHE_DIR=cache).split()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default=RELEASE)
    parser.add_argument("--turns", type=int, default=1)
    options, lines = parser.parse_args(), []
    describe_machine()
    with tempfile.TemporaryDirectory() as name:
        packages = {"release": export(options.commit, Path(name)), "now": ROOT}
        for k, noise in enumerate(NOISES):
            runs: dict[str, list[list[float]]] = {label: [] for label in packages}
            for label in [*packages] * options.turns:
                runs[label].append(measure(packages[label], Path(name) / label / str(k), noise))
            compiling = {label: each[0][0] for label, each in runs.items()}
            sweep = {label: 1e3 * min(run[1] for run in each) for label, each in runs.items()}
            for what, figures in (("first fit, s", compiling), ("sweep, ms", sweep)):
                ratio = figures["now"] / figures["release"]
                lines.append({"noise": noise, "figure": what, **figures, "ratio": ratio})
    show(f"The standard problem, against {options.commit}", lines)
