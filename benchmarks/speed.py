"""Effective samples per CPU second against nutpie, myFM and Macau, and the gain from two cores.

Every sampler runs its chains one after another on one thread, each for 500 + 1,000 iterations, or
500 + 4,000 on fungi, where the peers mix too slowly for fewer to show an ESS. Times include
warm-up. Compilation is reported apart. ESS is the bulk ESS of x at 100 cells.
"""

import argparse
import importlib
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import imc_prob as ip
from benchmarks import peers, real_data
from benchmarks.measure import (
    QUIET,
    cpu_seconds,
    describe_machine,
    mixing,
    random_cells,
    show,
    sweeps_taken,
)

L = ip.likelihoods
CHAINS, TUNE, DRAWS, LONG_DRAWS = 2, 500, 1000, 4000
SHORT_RUNS = 5  # a run of a few seconds is at the mercy of the machine, so their median is taken
# The file in models/, the likelihood that simulates, and the one that is fitted.
NOISE = {
    "gaussian": (L.Gaussian(0.5), L.Gaussian()),
    "laplace": (L.Laplace(0.5), L.Laplace()),
    "poisson": (L.Poisson(), L.Poisson()),
    "one_bit": (L.Bernoulli(), L.Bernoulli()),
}


def ours(
    model: ip.IMC, data: ip.Data, cells: Any, draws: int = DRAWS, seed: int = 0
) -> tuple[ip.Posterior, dict]:
    """Fit with one sweep for each draw, after a tiny fit that loads or compiles the kernels."""
    _, compiling = cpu_seconds(lambda: model.fit(data, draws=1, tune=1, chains=1, **QUIET))
    lengths = {"draws": draws, "tune": TUNE, "thin": 1, "chains": CHAINS, "memory_gb": 4.0}
    post, seconds = cpu_seconds(
        lambda: model.fit(data, cores=1, random_seed=seed, **lengths, **QUIET)
    )
    line = {
        "sampler": "imc_prob",
        "compile s": compiling,
        "ms/sweep": 1e3 * seconds / sweeps_taken(post),
    }
    return post, line | mixing(post.sample_cells(cells).values, seconds)


def against_nutpie(name: str) -> list[dict[str, Any]]:
    """Sample the standard problem, with a Laplace prior, by both samplers."""
    import nutpie

    sim = ip.simulate(likelihood=NOISE[name][0])
    cells, table, a, b = random_cells(sim.data.shape), sim.data.to_frame(), sim.truth.A, sim.truth.B
    model = ip.IMC(5, likelihood=NOISE[name][1], prior="laplace", effects="none")
    runs = [ours(model, sim.data, cells, seed=seed)[1] for seed in range(SHORT_RUNS)]
    own = sorted(runs, key=lambda run: run["ESS/s"])[SHORT_RUNS // 2]
    own["compile s"] = runs[0]["compile s"]

    columns = (table[column].to_numpy() for column in ("row", "col", "value"))
    reference = importlib.import_module(f"models.{name}").build(
        a, b, *columns, rank=5, prior="laplace"
    )
    # nutpie's own jitter makes x so large that a Poisson chain never moves, so it starts small.
    rng = np.random.default_rng(0)
    start = {"P": rng.normal(0, 0.03, (50, 5)), "Q": rng.normal(0, 0.03, (5, 50))}
    compiled, compiling = cpu_seconds(
        lambda: nutpie.compile_pymc_model(reference, initial_points=start, jitter_rvs=set())
    )
    options = {"draws": DRAWS, "tune": TUNE, "chains": CHAINS, "cores": 1, "seed": 0}
    trace, seconds = cpu_seconds(lambda: nutpie.sample(compiled, progress_bar=False, **options))
    u = a[cells["row"]] @ trace.posterior["P"].values
    v = trace.posterior["Q"].values @ b[:, cells["col"]]
    draws = np.einsum("cdnk,cdkn->cdn", u, v)
    peer = {"sampler": "nutpie", "compile s": compiling} | mixing(draws, seconds)
    return [own | {"ratio": own["ESS/s"] / peer["ESS/s"]}, peer]


def against_peers(folder: str, name: str) -> list[dict[str, Any]]:
    """Sample a real data set at rank 10. The score is the RMSE, or the log-loss of bits."""
    train, splits = real_data.load(folder, name)
    test, one_bit = splits["test"], name == "fungi"
    y = test["value"].to_numpy()
    watched = np.random.default_rng(0).choice(len(test), 100, replace=False)

    def score(mean: np.ndarray) -> float:
        if one_bit:
            return -np.log(np.where(y == 1, mean, 1 - mean)).mean()
        return np.sqrt(np.mean((mean - y) ** 2))

    model = ip.IMC(peers.RANK, likelihood=L.Bernoulli("probit") if one_bit else "gaussian")
    length = LONG_DRAWS if one_bit else DRAWS
    post, own = ours(model, train, test.iloc[watched], length)
    lines = [own | {"score": score(post.predict(test)["mean"].to_numpy())}]
    task = peers.Task.of(train, test, watched, one_bit)
    for label, chain in (("myFM", peers.myfm_chain), ("Macau", peers.macau_chain)):
        draws, seconds, means = zip(
            *(chain(task, TUNE, length, seed) for seed in range(CHAINS)), strict=True
        )
        line = {"sampler": label, "ms/sweep": 1e3 * sum(seconds) / CHAINS / (TUNE + length)}
        line |= mixing(np.array(draws), sum(seconds))
        lines.append(line | {"score": score(np.mean(means, axis=0))})
    lines[0]["ratio"] = own["ESS/s"] / max(line["ESS/s"] for line in lines[1:])
    return lines


def two_cores() -> Iterator[dict[str, Any]]:
    """Compare the wall time of two chains on two threads with that of the same on one."""
    flights = ip.datasets.load_flights()
    features = {"row_features": flights.routes, "col_features": flights.days}
    real = ip.Data(flights.observations, row="route", col="day", value="delay", **features)
    for label, model, data, draws in (
        ("standard problem", ip.IMC(5, effects="none"), ip.simulate().data, 5000),
        ("flights, Laplace", ip.IMC(likelihood="laplace"), real, 300),
    ):
        seconds = {1: [], 2: []}
        for cores in (1, 2) * 3:
            began = time.perf_counter()
            model.fit(data, draws=draws, tune=100, chains=2, thin=1, cores=cores, **QUIET)
            seconds[cores].append(time.perf_counter() - began)
        one, two = np.median(seconds[1]), np.median(seconds[2])
        yield {"problem": label, "one core s": one, "two cores s": two, "ratio": one / two}


if __name__ == "__main__":
    parts = [*NOISE, "insteval", "fungi", "cores"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="the folder of real data sets; see real_data.py")
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    describe_machine("pymc", "nutpie", "myfm", "smurff")
    with threadpool_limits(1):
        for part in arguments.only:
            if part in NOISE:
                show(f"Standard problem, Laplace prior, {part} noise", against_nutpie(part))
            elif part == "cores":
                show("Two chains", list(two_cores()))
            elif arguments.data:
                show(part, against_peers(arguments.data, part))
            else:
                print(f"\n{part} is skipped: name the folder of data sets with --data.")
