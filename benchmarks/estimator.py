"""Measure `IMC.fit_map`: error over the oracle floor, the bound, large problems and real data."""

import argparse
import itertools
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import kl_div, logit, xlogy

import imc_prob as ip
from benchmarks.real_data import load
from imc_prob._map import assembly

L = ip.likelihoods
# Changes to the standard problem, which is what `simulate` gives by default.
CASES: dict[str, dict[str, Any]] = {
    "gaussian": {"likelihood": L.Gaussian(0.5)},
    "laplace": {"likelihood": L.Laplace(0.5)},
    "poisson, log": {"likelihood": L.Poisson()},
    "poisson, identity": {"likelihood": L.Poisson("identity", x_min=0.5), "n_observed": 100_000},
    "one-bit, logit": {"likelihood": L.Bernoulli(), "n_observed": 40_000},
    "one-bit, probit": {"likelihood": L.Bernoulli("probit")},
}
HARDER: dict[str, dict[str, Any]] = {
    "gaussian, sd 3": {"likelihood": L.Gaussian(3.0)},
    "gaussian, correlation 0.9": CASES["gaussian"] | {"correlation": 0.9},
    "gaussian, l1": CASES["gaussian"] | {"prior": "laplace"},
    "gaussian, ridge": CASES["gaussian"] | {"prior": "normal"},
}
REAL = {
    "insteval": ("gaussian", "RMSE"),
    "flights": ("laplace", "MAE"),
    "fungi": ("bernoulli", "log-loss"),
    "ants": ("negative_binomial", "Poisson deviance"),
}
INFLATIONS = (1.0, 1.5, 2.0, 3.0, 4.0)
# The likelihood that is fitted, the one that draws the data, and a multiple of x.
NOISES = {
    "gaussian, sd 0.5": ("gaussian", L.Gaussian(0.5), 1.0),
    "gaussian, sd 1.5": ("gaussian", L.Gaussian(1.5), 1.0),
    "laplace": ("laplace", L.Laplace(0.7), 1.0),
    "poisson": ("poisson", L.Poisson(), 0.7),
    "negative binomial": ("negative_binomial", L.NegativeBinomial(2.0), 0.7),
    "one-bit": ("bernoulli", L.Bernoulli(), 1.5),
}


def timed(model: ip.IMC, data: ip.Data, **options: Any) -> tuple[Any, float]:
    """Give a fit and its CPU seconds."""
    start = time.process_time()
    return model.fit_map(data, **options), time.process_time() - start


def measure(case: dict[str, Any], seeds: Iterable[int]) -> pd.DataFrame:
    """Fit one simulation for each seed, at the automatic penalty."""
    settings, lines = dict(case), []
    prior = settings.pop("prior", "spike_slab")
    model = ip.IMC(rank=5, likelihood=case["likelihood"], prior=prior, effects="none")
    for seed in seeds:
        sim = ip.simulate(**settings, random_seed=seed)
        fit, seconds = timed(model, sim.data)
        lines.append((sim.truth.error(fit.P, fit.Q) / sim.truth.floor, seconds))
    return pd.DataFrame(lines, columns=["error / floor", "seconds"])


def under_the_bound(seeds: Iterable[int]) -> pd.DataFrame:
    """Fit at the paper's penalty, where its bound is below the error of predicting zero."""
    noise, limits, lines = L.Gaussian(0.5), {"x_max": 8, "q_max": 1}, []
    sizes = {"shape": (1000, 1000), "n_features": (20, 20), "rank": 1, "n_observed": 500_000}
    bound = ip.error_bound(noise, **sizes, **limits, nonzeros=(2, 2), a_max=1, b_max=1).mse
    signs = {"features": "sign", "coefficient_range": (1, 1), "signal_sd": None}
    model = ip.IMC(rank=1, likelihood=noise, effects="none")
    for seed in seeds:
        sim = ip.simulate(**sizes, **signs, likelihood=noise, random_seed=seed)
        fit, seconds = timed(model, sim.data, penalty="paper", round_to_grid=True, **limits)
        lines.append((sim.truth.error(fit.P, fit.Q), bound, sim.truth.zero_error, seconds))
    return pd.DataFrame(lines, columns=["error", "bound", "zero", "seconds"])


def wide() -> str:
    """Fit 20,000 rows with 50,000 sparse features, 50 in each row."""
    rng, m = np.random.default_rng(0), 500_000
    a = sparse.random_array((20_000, 50_000), density=1e-3, rng=rng, format="csr")
    a.data[:] = 1
    b, p, q = rng.normal(size=(500, 50)), np.zeros((50_000, 5)), np.zeros((5, 50))
    for k in range(5):
        p[rng.choice(50_000, 20, replace=False), k] = rng.choice([-1, 1], 20)
        q[k, rng.choice(50, 5, replace=False)] = rng.choice([-1, 1], 5)
    rows, cols = rng.integers(20_000, size=m), rng.integers(500, size=m)
    x = np.einsum("ck,ck->c", (a @ p)[rows], (b @ q.T)[cols])
    table = pd.DataFrame({"row": rows, "col": cols, "value": rng.normal(x, 0.5)})
    model = ip.IMC(rank=5, likelihood=L.Gaussian(0.5), effects="none")
    fit, seconds = timed(model, ip.Data(table, row_features=a, col_features=b))
    error = np.mean((fit.predict(table)["mean"] - x) ** 2) / (0.25 * (125 - 5) / m)
    return (
        f"{seconds:.1f} s, {np.count_nonzero(fit.P)} non-zeros for 100, error / floor {error:.2f}"
    )


def beyond_the_features(noise: str, density: float, free: float, seed: int) -> tuple[Any, Any]:
    """Give data, and x at every cell. A share ``free`` of each factor's variance has no feature."""
    rng, (_, likelihood, size), sides = np.random.default_rng(seed), NOISES[noise], []
    for n in (150, 100):
        features, coef = rng.normal(size=(n, 10)), np.zeros((10, 4))
        for k in range(4):  # three components and a bias
            coef[rng.choice(10, 3, replace=False), k] = rng.normal(size=3)
        coef *= np.sqrt(1 - free) / np.linalg.norm(coef, axis=0)
        sides.append((features, features @ coef + rng.normal(0, np.sqrt(free), (n, 4))))
    (a, u), (b, v) = sides
    x = size * (u[:, :3] * [0.7, 0.5, 0.3] @ v[:, :3].T + 0.4 * np.add.outer(u[:, 3], v[:, 3]))
    y = likelihood.sample(rng, x, likelihood.fixed_parameters()).astype(float)
    rates = np.outer(*(rng.lognormal(0, 0.5, n) for n in x.shape))  # some ids are seen more often
    y[rng.random(x.shape) > density * rates / rates.mean()] = np.nan
    return ip.Data.from_matrix(y, row_features=a, col_features=b), x


def error_at(inflation: float, noise: str, data: ip.Data, x: Any) -> float:
    """Give the default model's error in x, under this multiple of the free factors' ridge."""
    likelihood = NOISES[noise][0]
    with mock.patch.object(assembly, "_INFLATION", inflation):
        fit = ip.IMC(likelihood=likelihood).fit_map(data)
    rows, cols = np.indices(x.shape).reshape(2, -1)
    mean = fit.predict({"row": rows, "col": cols})["mean"].to_numpy()
    links = {"bernoulli": logit, "poisson": np.log, "negative_binomial": np.log}
    return float(np.mean((links.get(likelihood, np.array)(mean) - x.ravel()) ** 2))


def inflations() -> pd.DataFrame:
    """Try every multiple on two draws of each problem."""
    lines, grid = {}, itertools.product(range(2), NOISES, (0.05, 0.15, 0.4), (0.2, 0.7))
    for seed, (_, noise, density, free) in enumerate(grid):
        data, x = beyond_the_features(noise, density, free, seed)
        lines[noise, density, free, seed] = {c: error_at(c, noise, data, x) for c in INFLATIONS}
    return pd.DataFrame(lines).T.rename_axis(["noise", "density", "free", "seed"])


def real(folder: Path) -> pd.DataFrame:
    """Score the default model's point estimate on each real data set."""
    scores = {
        "RMSE": lambda y, mean: np.sqrt(np.mean((y - mean) ** 2)),
        "MAE": lambda y, mean: np.mean(np.abs(y - mean)),
        "log-loss": lambda y, mean: -np.mean(xlogy(y, mean) + xlogy(1 - y, 1 - mean)),
        "Poisson deviance": lambda y, mean: 2 * np.mean(kl_div(y, mean)),
    }
    lines = {}
    for name, (likelihood, score) in REAL.items():
        data, splits = load(folder, name)
        fit, seconds = timed(ip.IMC(rank=10, likelihood=likelihood), data)
        lines[f"{name}, {score}"] = {
            split: scores[score](splits[split]["value"], fit.predict(splits[split])["mean"])
            for split in ("test", "cold_row", "cold_col")
        } | {"seconds": seconds}
    return pd.DataFrame(lines).T


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--data", type=Path, help="the folder of real data sets")
    parser.add_argument("--inflation", action="store_true", help="compare free factors' ridges")
    arguments = parser.parse_args()
    if arguments.inflation:
        errors = inflations()
        ratios = errors.div(errors.min(axis=1), axis=0)
        print("Error over each problem's least:", ratios.round(2).to_string(), sep="\n")
        print("Geometric mean:", np.exp(np.log(ratios).mean()).round(4).to_string(), sep="\n")
        return
    seeds = range(arguments.seeds)
    measure(CASES["gaussian"], [0])  # compiles
    print(f"{'':28}{'m':>8}  error / floor  seconds")
    for name, case in (CASES | HARDER).items():
        runs = measure(case, seeds)
        (ratio, seconds), se = runs.mean(), runs["error / floor"].sem()
        m = case.get("n_observed", 20_000)
        print(f"{name:28}{m:8,}  {ratio:5.2f} +- {se:.2f}  {seconds:7.2f}", flush=True)
    print("At the paper's penalty:", under_the_bound(seeds).mean().to_string(), sep="\n")
    ratio, seconds = measure(
        CASES["gaussian"] | {"shape": (2000, 2000), "n_observed": 5e5}, [0]
    ).mean()
    print(f"500,000 observations: {seconds:.1f} s, error / floor {ratio:.2f}")
    print("Wide sparse features:", wide(), flush=True)
    if arguments.data:
        print(real(arguments.data).round(3))


if __name__ == "__main__":
    main()
