"""Choosing cells against random choice, and the memory that choosing and `similar` take.

Fits are short: 2 chains of 200 draws, after 200 of warm-up. ``--data`` is the folder of
real_features.py, and adds the search for strong binders in ``davis``.
"""

import argparse
import tracemalloc
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import imc_prob as ip
from benchmarks.measure import (
    QUIET,
    add_length_options,
    cpu_seconds,
    describe_machine,
    lengths,
    show,
)

Lines = Iterator[dict[str, Any]]
SHORT = {"draws": 200, "tune": 200, "chains": 2, "thin": 1, "cores": 1}
START, BATCH, ROUNDS = 500, 50, 3
RANDOM_SIZES = (0, 150, 300, 600, 1200, 2400)
DAVIS_START, DAVIS_BATCH, DAVIS_ROUNDS, STRONG = 1700, 60, 5, 7.0


def uneven(seed: int, own_sd: float) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Give all cells of a 150 x 120 matrix in random order, and features of lognormal sizes."""
    rng = np.random.default_rng(seed)
    a, b = (rng.normal(size=(n, 8)) * rng.lognormal(0, 0.7, (n, 1)) for n in (150, 120))
    u, v = (each @ rng.normal(size=(8, 3)) for each in (a, b))
    u, v = (each / each.std() + rng.normal(0, own_sd, each.shape) for each in (u, v))
    x = u @ v.T / np.sqrt(3)
    i, j = np.divmod(rng.permutation(x.size), x.shape[1])
    cells = pd.DataFrame({"row": i, "col": j, "x": x[i, j], "value": rng.normal(x[i, j], 0.5)})
    return cells, {"row_features": a, "col_features": b}


def learning(seed: int, own_sd: float, options: dict[str, Any]) -> dict[str, Any]:
    """Give how many times as many random cells reach the error of the chosen ones."""
    cells, features = uneven(seed, own_sd)

    def fit(lines: Any) -> ip.Posterior:
        data = ip.Data(cells.loc[lines, ["row", "col", "value"]], **features)
        return ip.IMC(4).fit(data, random_seed=seed, **QUIET, **options)

    def error(post: ip.Posterior) -> float:
        means = post.sample_cells(cells).mean(["chain", "draw"]).to_numpy()
        return float(np.mean((means - cells["x"]) ** 2))

    def widest(post: ip.Posterior, left: pd.DataFrame) -> pd.Index:
        variance = post.sample_cells(left).var(["chain", "draw"]).to_numpy()
        return left.index[np.argsort(-variance)[:BATCH]]

    def learn(post: ip.Posterior, left: pd.DataFrame) -> pd.Index:
        return post.next_cells(BATCH, candidates=left).index

    first = fit(cells.index[:START])
    curve = [error(fit(cells.index[: START + n]) if n else first) for n in RANDOM_SIZES]
    falling = np.log(np.minimum.accumulate(curve))[::-1]
    line = {"own sd": own_sd, "seed": seed, "MSE at start": curve[0], "MSE, random": curve[1]}
    for choose in (learn, widest):
        post, lines = first, cells.index[:START]
        for _ in range(ROUNDS):
            lines = lines.append(choose(post, cells.drop(lines)))
            post = fit(lines)
        line[f"MSE, {choose.__name__}"] = reached = error(post)
        needed = np.interp(np.log(reached), falling, RANDOM_SIZES[::-1])
        line[f"ratio, {choose.__name__}"] = needed / (ROUNDS * BATCH)
    return line


def davis(place: Path, seed: int, options: dict[str, Any]) -> Lines:
    """Count the strong binders found so far, after each round."""
    cells = pd.read_csv(place / "observations.csv.gz").sample(frac=1, random_state=seed)
    kernels = {
        f"{side}_features": ip.features.Kernel(
            pd.read_csv(place / f"{side}_similarity.csv.gz", index_col=0)
        )
        for side in ("row", "col")
    }

    def fit(lines: pd.Index) -> ip.Posterior:
        data = ip.Data(cells.loc[lines], censored="censored", **kernels)
        return ip.IMC().fit(data, random_seed=seed, **QUIET, **options)

    def maximum(post: ip.Posterior, left: pd.DataFrame) -> pd.Index:
        return post.next_cells(DAVIS_BATCH, goal="maximum", candidates=left).index

    def greedy(post: ip.Posterior, left: pd.DataFrame) -> pd.Index:
        means = post.sample_cells(left).mean(["chain", "draw"]).to_numpy()
        return left.index[np.argsort(-means)[:DAVIS_BATCH]]

    start, strong = cells.index[:DAVIS_START], cells["value"] >= STRONG
    first, rounds = fit(start), range(1, DAVIS_ROUNDS + 1)
    rate = strong.drop(start).mean()
    yield {"by": "random, expected"} | {f"round {n}": rate * DAVIS_BATCH * n for n in rounds}
    for choose in (maximum, greedy):
        lines, line = start, {"by": choose.__name__}
        for n in rounds:
            picks = choose(fit(lines) if n > 1 else first, cells.drop(lines))
            if n == 1:
                line["most on one drug"] = cells.loc[picks, "col"].value_counts().max()
            lines = lines.append(picks)
            line[f"round {n}"] = strong[lines[DAVIS_START:]].sum()
        picked = cells.loc[lines[DAVIS_START:]]
        line["of the largest 1%"] = (picked["value"] >= cells["value"].quantile(0.99)).sum()
        yield line | {"kinases": picked["row"].nunique(), "drugs": picked["col"].nunique()}


def memory() -> Lines:
    """Measure the peak of allocated memory beyond the fit. Prior draws take as much as any."""
    for shape, draws in (((1000, 1000), 800), ((100_000, 300), 200)):
        rng = np.random.default_rng(0)
        i = np.arange(max(shape[0], 20_000)) % shape[0]
        table = {
            "row": i,
            "col": rng.integers(shape[1], size=i.size),
            "value": rng.normal(size=i.size),
        }
        a, b = (rng.normal(size=(n, 10)) for n in shape)
        data = ip.Data(table, row_features=a, col_features=b)
        post = ip.IMC().sample_prior(data, draws=draws, random_seed=0)
        i, j = np.divmod(rng.choice(shape[0] * shape[1], 10**6, replace=False), shape[1])
        choose = partial(post.next_cells, 100, candidates=pd.DataFrame({"row": i, "col": j}))
        for name, work in (
            ("learn", partial(choose, goal="learn")),
            ("maximum", partial(choose, goal="maximum")),
            ("similar", partial(post.similar, range(1000), side="row")),
        ):
            tracemalloc.start()
            seconds = cpu_seconds(work)[1]
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            yield {"shape": shape, "draws": draws, "call": name, "GB": peak / 1e9, "CPU s": seconds}


if __name__ == "__main__":
    parts = ["learn", "davis", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real data sets")
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    parser.add_argument("--seeds", type=int, default=10, help="davis takes half as many")
    add_length_options(parser)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    describe_machine()
    options = SHORT | lengths(arguments)
    for own_sd in (0.0, 0.3) if "learn" in arguments.only else ():
        found = [learning(seed, own_sd, options) for seed in range(arguments.seeds)]
        show("Learning", [*found, dict(pd.DataFrame(found).median()) | {"seed": "median"}])
    if "davis" in arguments.only and arguments.data:
        starts = range(-(-arguments.seeds // 2))
        found = [line for n in starts for line in davis(arguments.data / "davis", n, options)]
        show("davis, by start", found)
        show(
            "davis, mean", pd.DataFrame(found).groupby("by").mean().reset_index().to_dict("records")
        )
    if "memory" in arguments.only:
        show("A million candidates, and the neighbours of 1,000 rows", list(memory()))
