"""Effective samples per CPU second, of default fits and against other samplers; and prediction.

Every sampler runs its chains one after another on one thread. Times include warm-up, and leave out
compilation. ESS is the bulk effective sample size of x at 100 cells.
"""

import argparse
import importlib
import re
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import imc_prob as ip
from benchmarks import measure, peers, real_data
from benchmarks.measure import QUIET, Line, cpu_seconds, mixing, show
from benchmarks.real_data import RealSet
from imc_prob.likelihoods import Bernoulli, Gaussian, Laplace, Poisson

CONTEST = {"chains": 2, "tune": 500, "draws": 1000}
FUNGI_DRAWS = 4000  # The peers mix too slowly there for fewer to show an ESS.
SHORT_RUNS = 5  # A run of a few seconds is at the mercy of the machine, so their median is taken.
# The file in models/, the likelihood that simulates, and the one that is fitted.
NOISES = {
    "gaussian": (Gaussian(0.5), Gaussian()),
    "laplace": (Laplace(0.5), Laplace()),
    "poisson": (Poisson(), Poisson()),
    "one_bit": (Bernoulli(), Bernoulli()),
}


def watched_cells(real: RealSet) -> pd.DataFrame:
    """Choose the test cells whose mixing is measured."""
    test = real.splits["test"]
    return test.iloc[np.random.default_rng(0).choice(len(test), 100, replace=False)]


def timed_fit(model: ip.IMC, data: ip.Data, **options: Any) -> tuple[ip.Posterior, float]:
    """Fit on one core, after a tiny fit that imports what a fit needs."""
    quiet = {"cores": 1, "progressbar": False}
    replace(model, rank=2).fit(data, draws=10, tune=1, chains=2, thin=1, **quiet)
    return cpu_seconds(model.fit, data, **quiet | options)


def default_fit(real: RealSet, seed: int, **lengths: int) -> Line:
    """Fit with the usual likelihood and no other argument, and score the test cells."""
    post, seconds = timed_fit(real.model(), real.train(), random_seed=seed, **lengths)
    shown = dict(re.findall(r"(rank|draws|sweeps per draw)  +([\d x,]*\d)", repr(post)))
    return (
        {"data": real.name, "seed": seed}
        | shown
        | mixing(post.sample_cells(watched_cells(real)).values, seconds)
        | measure.convergence(post)
        | {"log predictive": post.log_predictive(real.splits["test"]).mean()}
    )


def contestant(sampler: str, draws: np.ndarray, seconds: float, lengths: dict[str, int]) -> Line:
    """Summarise a run that took one sweep for each draw."""
    sweeps = lengths["chains"] * (lengths["tune"] + lengths["draws"])
    return {"sampler": sampler, "ms/sweep": 1e3 * seconds / sweeps} | mixing(draws, seconds)


def with_ratio(own: Line, *others: Line) -> list[Line]:
    """Add our ESS per second over the best other sampler's, at the worst and the median cell."""
    ratios = {
        f"{cell} ratio": own[f"{cell} ESS/s"] / max(each[f"{cell} ESS/s"] for each in others)
        for cell in ("worst", "median")
    }
    return [own | ratios, *others]


def against_nutpie(noise: str, **changes: int) -> list[Line]:
    """Sample the standard problem, with a Laplace prior, by both samplers."""
    import nutpie

    sim, lengths, runs = ip.simulate(likelihood=NOISES[noise][0]), CONTEST | changes, []
    cells, a, b = measure.random_cells(sim.data.shape), sim.truth.A, sim.truth.B
    model = ip.IMC(5, likelihood=NOISES[noise][1], prior="laplace", effects="none")
    for seed in range(SHORT_RUNS):
        post, seconds = timed_fit(model, sim.data, random_seed=seed, thin=1, **lengths, **QUIET)
        runs.append(contestant("imc_prob", post.sample_cells(cells).values, seconds, lengths))
    own = sorted(runs, key=lambda run: run["worst ESS/s"])[SHORT_RUNS // 2]

    columns = (sim.data.to_frame()[name].to_numpy() for name in ("row", "col", "value"))
    build = importlib.import_module(f"models.{noise}").build
    # nutpie's own jitter makes x so large that a Poisson chain never moves, so it starts small.
    rng = np.random.default_rng(0)
    start = {"P": rng.normal(0, 0.03, (50, 5)), "Q": rng.normal(0, 0.03, (5, 50))}
    compiled = nutpie.compile_pymc_model(
        build(a, b, *columns, rank=5, prior="laplace"), initial_points=start, jitter_rvs=set()
    )
    trace, seconds = cpu_seconds(
        nutpie.sample, compiled, cores=1, seed=0, progress_bar=False, **lengths
    )
    u = a[cells["row"]] @ trace.posterior["P"].values
    v = trace.posterior["Q"].values @ b[:, cells["col"]]
    draws = np.einsum("cdnk,cdkn->cdn", u, v)
    return with_ratio(own, {"sampler": "nutpie"} | mixing(draws, seconds))


def against_peers(real: RealSet, **changes: int) -> list[Line]:
    """Sample a real set by all three samplers. The score is the RMSE, or the log-loss of bits."""
    train, test, watched = real.train(), real.splits["test"], watched_cells(real)
    y, one_bit = test["value"].to_numpy(), real.name == "fungi"
    lengths = CONTEST | ({"draws": FUNGI_DRAWS} if one_bit else {}) | changes

    def score(mean: np.ndarray) -> Line:
        if one_bit:
            return {"score": -np.log(np.where(y == 1, mean, 1 - mean)).mean()}
        return {"score": np.sqrt(np.mean((mean - y) ** 2))}

    options = {"random_seed": 0, "thin": 1, "memory_gb": 4.0} | lengths | QUIET
    post, seconds = timed_fit(real.model(peers.RANK), train, **options)
    own = contestant("imc_prob", post.sample_cells(watched).values, seconds, lengths)
    lines = [own | score(post.predict(test, prob=None)["mean"].to_numpy())]
    task = peers.Task.of(train, test, watched.index.to_numpy(), one_bit)
    for name, chain in (("myFM", peers.myfm_chain), ("Macau", peers.macau_chain)):
        runs = [chain(task, lengths["tune"], lengths["draws"], n) for n in range(lengths["chains"])]
        draws, times, means = map(np.array, zip(*runs, strict=True))
        lines.append(contestant(name, draws, times.sum(), lengths) | score(means.mean(axis=0)))
    return with_ratio(*lines)


def two_cores(**changes: int) -> Iterator[Line]:
    """Compare the wall time of two chains on two threads with that of the same on one."""
    flights = ip.datasets.load_flights()
    features = {"row_features": flights.routes, "col_features": flights.days}
    real = ip.Data(flights.observations, row="route", col="day", value="delay", **features)
    for label, model, data, draws in (
        ("standard problem", ip.IMC(5, effects="none"), ip.simulate().data, 5000),
        ("flights, Laplace", ip.IMC(likelihood="laplace"), real, 300),
    ):
        lengths = {"draws": draws, "tune": 100, "chains": 2, "thin": 1} | changes
        seconds: dict[int, list[float]] = {1: [], 2: []}
        for cores in (1, 2) * 3:
            began = time.perf_counter()
            model.fit(data, cores=cores, **lengths, **QUIET)
            seconds[cores].append(time.perf_counter() - began)
        one, two = np.median(seconds[1]), np.median(seconds[2])
        yield {"problem": label, "one core s": one, "two cores s": two, "ratio": one / two}


def prediction(real: RealSet, **changes: int) -> Iterator[Line]:
    """Time `predict` and `check` at rank 10, as the best of three, and `compare` with rank 2."""
    options = {"tune": 100, "thin": 1} | changes | {"progressbar": False}
    fits = {f"rank {rank}": real.model(rank).fit(real.train(), **options) for rank in (10, 2)}
    post = fits["rank 10"]
    cold = pd.concat([lines for split, lines in real.splits.items() if split.startswith("cold")])
    for name, cells in (("test", real.splits["test"]), ("cold", cold)):
        for prob in (0.9, None):
            seconds = min(cpu_seconds(post.predict, cells, prob=prob)[1] for _ in range(3))
            task = f"predict {len(cells):,} {name} cells, prob={prob}"
            yield {"task": task, "CPU s": seconds, "cells/s": len(cells) / seconds}
    # Only once, since a fit remembers its LOO.
    yield {"task": "compare", "CPU s": cpu_seconds(ip.compare, fits)[1]}
    yield {"task": "check", "CPU s": min(cpu_seconds(post.check)[1] for _ in range(3))}


def parser() -> argparse.ArgumentParser:
    """Describe the command line."""
    parts = ["defaults", "nutpie", "peers", "cores", "prediction"]
    parser = measure.parser_of_parts(__doc__, parts)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="of default fits")
    parser.add_argument("--noises", nargs="+", choices=NOISES, default=NOISES, help="for nutpie")
    real_data.add_options(parser)
    measure.add_length_options(parser)
    return parser


def main() -> None:
    options = parser().parse_args()
    parts, lengths = options.parts, measure.lengths(options)
    unthinned = {name: value for name, value in lengths.items() if name != "thin"}
    warnings.simplefilter("ignore", UserWarning)
    measure.describe_machine()
    if "defaults" in parts:
        for real in real_data.chosen(options):
            show("Default fits", [default_fit(real, seed, **lengths) for seed in options.seeds])
    if "nutpie" in parts:
        for noise in options.noises:
            show(f"Standard problem, {noise} noise", against_nutpie(noise, **unthinned))
    if "peers" in parts:
        for real in real_data.chosen(options, ["insteval", "fungi"]):
            show(real.name, against_peers(real, **unthinned))
    if "cores" in parts:
        show("Two chains", two_cores(**lengths))
    if "prediction" in parts:
        for real in real_data.chosen(options, ["insteval"]):
            show(f"{real.name}: after the fit", prediction(real, **lengths))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
