"""Feature groups: the memory for a large kernel, and tags in a field against tags as columns."""

import argparse
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

import imc_prob as ip
from benchmarks.measure import QUIET, T, cpu_seconds, describe_machine, show
from benchmarks.scale import peak_gb

N_IDS, N_COLD = 20_000, 500


def large_kernel() -> None:
    """Give the peak memory beyond the kernel, after each step of a short fit."""
    rng = np.random.default_rng(0)
    points, n = rng.normal(size=(N_IDS + N_COLD, 3)), N_IDS + N_COLD
    kernel = np.empty((n, n))
    for start in range(0, n, 100):
        kernel[start : start + 100] = np.exp(-cdist(points[start : start + 100], points))
    ids = [f"id{k}" for k in range(n)]
    frame = pd.DataFrame(kernel, ids, ids, copy=False)
    x = np.sin(2 * points) @ rng.normal(size=(3, 50))
    i, j = np.repeat(np.arange(n), 5), rng.integers(50, size=5 * n)
    table = pd.DataFrame({"row": frame.index[i], "col": j})
    table["value"] = x[i, j] + 0.5 * rng.normal(size=len(i))
    train, test, lines = table[i < N_IDS], table[i >= N_IDS], []

    def step(name: str, work: Callable[[], T]) -> T:
        result, seconds = cpu_seconds(work)
        lines.append({"step": name, "CPU s": seconds, "peak GB": peak_gb() - kernel.nbytes / 1e9})
        return result

    data = step("Data", lambda: ip.Data(train, row_features=ip.features.Kernel(frame)))
    post = step("fit", lambda: ip.IMC().fit(data, draws=30, tune=30, chains=1, thin=1, **QUIET))
    found = step("predict", lambda: post.predict(test))
    with tempfile.TemporaryDirectory() as folder:
        step("save", lambda: post.save(Path(folder) / "fit.nc"))
        size = (Path(folder) / "fit.nc").stat().st_size / 1e9
    show(f"Beyond a kernel of {kernel.nbytes / 1e9:.1f} GB", lines)
    error = np.sqrt(np.mean((found["mean"] - test["value"]) ** 2))
    print(f"{data}\nThe file has {size:.2f} GB.")
    print(f"Cold rows' RMSE is {error:.2f}; their values' sd is {test['value'].std():.2f}.")


def tags() -> None:
    """Score cold columns whose factors are sums of their tags' effects, and some noise."""
    lines = []
    for seed, share in enumerate([1.0, 1.0, 1.0, 0.2, 0.2, 0.2]):
        rng = np.random.default_rng(seed)
        marks = rng.random((300, 30)) < np.geomspace(0.4, 0.02, 30)
        effects = rng.normal(size=(30, 3)) * (np.arange(30) % round(1 / share) == 0)[:, None]
        v = marks @ effects / (marks @ effects).std() + 0.3 * rng.normal(size=(300, 3))
        y = rng.normal(size=(100, 3)) @ v.T + rng.normal(size=(100, 300))
        y[rng.random(y.shape) > 0.3] = np.nan
        table = ip.Data.from_matrix(y).to_frame()
        train, test = table[table["col"] < 220], table[table["col"] >= 220]
        columns = pd.DataFrame(marks).add_prefix("tag")
        field = pd.DataFrame({"tags": ["|".join(columns.columns[line]) for line in marks]})
        line = {"tags that matter": share, "seed": seed}
        forms = {"field": [field, ip.features.Tags("tags")], "columns": columns, "none": None}
        for name, features in forms.items():
            data = ip.Data(train, col_features=features)
            post = ip.IMC(5).fit(data, draws=300, tune=200, chains=1, thin=1, **QUIET)
            found = post.predict(test)
            line[f"RMSE, {name}"] = np.sqrt(np.mean((found["mean"] - test["value"]) ** 2))
            if name != "none":
                inside = test["value"].between(found["lower"], found["upper"])
                line[f"coverage, {name}"] = inside.mean()
        lines.append(line)
    show("Cold columns, with 90% intervals", lines)
    means = pd.DataFrame(lines).drop(columns="seed").groupby("tags that matter").mean()
    show("Their means", means.reset_index().to_dict("records"))


if __name__ == "__main__":
    parts = {"kernel": large_kernel, "tags": tags}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(parts))
    warnings.simplefilter("ignore", UserWarning)
    if only := parser.parse_args().only:
        parts[only]()
    else:
        describe_machine()
        for name in parts:  # A process of its own keeps each part's peak apart.
            subprocess.run([sys.executable, "-m", "benchmarks.groups", "--only", name], check=True)
