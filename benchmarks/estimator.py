"""Measure `IMC.fit_map`: error over the oracle floor, the bound, large problems and real data."""

import argparse
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import kl_div, xlogy

import imc_prob as ip
from benchmarks.real_data import load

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
    arguments = parser.parse_args()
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
