"""Regenerate the figures and tables of docs/bounds.md: python -m benchmarks.study [NAME ...]

Finished runs are kept in --path, so an interrupted call resumes. Delete it to start afresh.
"""

import argparse
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import imc_prob as ip
from benchmarks.measure import parser_of_parts
from imc_prob import likelihoods, priors

ROOT = Path(__file__).resolve().parents[1]
Runner = Callable[..., Any]  # `run_study`, with a path and an executor
GAUSSIAN = likelihoods.Gaussian(sigma=0.5)
NOISES = [GAUSSIAN, likelihoods.Laplace(scale=0.5), likelihoods.Poisson(), likelihoods.Bernoulli()]
SPIKE_SLAB = priors.SpikeSlab(inclusion=0.1, slab_sd=0.3)
SIGNS = {"shape": (300, 300), "rank": 3, "features": "sign", "coefficient_range": (0.5, 1.0)}


def model(rank: int, prior: Any = SPIKE_SLAB) -> ip.IMC:
    return ip.IMC(rank=rank, likelihood=GAUSSIAN, prior=prior, effects="none")


def posterior(rank: int, prior: Any = SPIKE_SLAB, sweeps: int = 200) -> Any:
    options = {"chains": 1, "tune": sweeps, "draws": sweeps, "thin": 1, "cores": 1}
    return partial(model(rank, prior).fit, **options, progressbar=False)


def on_a_grid(rank: int, bits: int) -> Any:
    return partial(model(rank).fit_map, penalty="direct", grid_bits=bits, restarts=1)


def with_ratios(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(
        over_floor=table["error"] / table["floor"],
        ratio=table["divergence_bound"] / table["divergence"],
        sharp_ratio=table["sharp_bound"] / table["error"],
    )


def show(table: pd.DataFrame, *columns: str) -> None:
    print(with_ratios(table)[list(columns)].to_string(index=False, float_format="{:.3g}".format))


def panels(count: int, height: float = 5.0) -> tuple[Figure, Any]:
    figure = Figure(figsize=(11, height), layout="constrained")
    return figure, figure.subplots(count // 2, 2).flat


def standard(run: Runner, figures: Path) -> pd.DataFrame:
    """How far each bound lies above its divergence, on `simulate`'s default problem."""
    methods = {"posterior": posterior(5), "estimator (4)": on_a_grid(5, 5)}
    table = run(methods, {"likelihood": NOISES}, match="likelihood", replicates=2).table
    show(
        table, "likelihood", "method", "divergence", "divergence_bound", "ratio", "zero_divergence"
    )
    show(
        table,
        "method",
        "divergence_covered",
        "error",
        "kappa",
        "sharp_bound",
        "sharp_ratio",
        "bound",
    )
    return table


# Each case: the prior, and what differs from a 60 x 50 problem of rank 2 with 600 cells.
SPARSE = priors.SpikeSlab(inclusion=0.3, slab_sd=0.7)
CASES: dict[str, tuple[Any, dict[str, Any]]] = {
    "plain": (SPARSE, {}),
    "30 cells": (SPARSE, {"n_observed": 30}),
    "weak signal": (SPARSE, {"signal_sd": 0.1}),
    "features correlated 0.95": (SPARSE, {"correlation": 0.95}),
    "uneven pattern, with repeats": (SPARSE, {"pattern": "uneven"}),
    "one corner only": (SPARSE, {"pattern": "corner"}),
    "rank 6 for 2": (SPARSE, {"fitted_rank": 6}),
    "rank 1 for 2": (SPARSE, {"fitted_rank": 1}),
    "dense truth, narrow slab": (priors.SpikeSlab(0.05, 0.1), {"density": 1}),
    "learned inclusion, Laplace noise": (priors.SpikeSlab(slab_sd=0.7), {"likelihood": NOISES[1]}),
    "Poisson, uneven pattern": (SPARSE, {"likelihood": NOISES[2], "pattern": "uneven"}),
    "one-bit, 150 cells": (SPARSE, {"likelihood": NOISES[3], "n_observed": 150, "signal_sd": 2}),
}
WITH_ESTIMATOR = ("30 cells", "weak signal", "uneven pattern, with repeats")  # it costs more


def hard_case(random_seed: int, case: str) -> Any:
    sizes = {"shape": (60, 50), "n_features": (6, 6), "rank": 2, "density": 0.5}
    setting = sizes | {"n_observed": 600} | CASES[case][1]
    setting.pop("fitted_rank", None)
    if pattern := setting.pop("pattern", None):
        u = np.random.default_rng([1, random_seed]).random((2, setting.pop("n_observed")))
        rows, cols = (u**4 if pattern == "uneven" else u / 6) * [[60], [50]]
        setting["cells"] = {"row": rows.astype(int), "col": cols.astype(int)}
    return ip.simulate(**setting, random_seed=random_seed)


def holds(run: Runner, figures: Path) -> pd.DataFrame:
    """Whether the bounds hold as means, where they are most likely to fail."""
    tables = []
    for number, (case, (prior, changes)) in enumerate(CASES.items()):
        rank = changes.get("fitted_rank", 2)
        methods = {"posterior": posterior(rank, prior, 100)}
        if case in WITH_ESTIMATOR:
            methods["estimator (4)"] = on_a_grid(rank, 3)
        options = {"simulator": hard_case, "match": "likelihood", "replicates": 30}
        tables.append(run(methods, {"case": case}, **options, part=str(number)).table)
    table = pd.concat(tables)
    columns = ["divergence", "divergence_se", "ratio", "sharp_ratio", "divergence_covered", "kappa"]
    show(table, "case", "method", "n_runs", *columns, "divergence_bound", "zero_divergence")
    return table


def rates(run: Runner, figures: Path) -> pd.DataFrame:
    """Error and bounds against m."""
    sizes = SIGNS | {"n_features": (24, 24), "density": 4 / 24}
    sizes["n_observed"] = [2000, 8000, 32_000]
    # One bit says little about a weak signal, so that one is stronger.
    grids = [sizes | {"likelihood": each, "signal_sd": 1 + (each == NOISES[3])} for each in NOISES]
    study = run(posterior(3, sweeps=150), grids, match="likelihood", replicates=2)
    table = study.table
    show(table, "likelihood", "n_observed", "method", "over_floor", "coverage", "ratio", "bound")
    for y in ("error", "divergence_bound", "sharp_bound"):
        print(y, study.slopes(y=y).drop(columns="signal_sd").round(2), sep="\n")

    figure, axes = panels(4, 9.5)
    for (name, lines), ax in zip(table.groupby("likelihood", sort=False), axes, strict=True):
        ip.plots.error_scaling(lines, y="divergence", ax=ax).set_title(name)
    figure.savefig(figures / "study_rates.png", dpi=85)
    figure = Figure(figsize=(7, 5.8), layout="constrained")
    lines = table[table["likelihood"].str.startswith("Gauss") & (table["method"] == "posterior")]
    ip.plots.error_scaling(lines, ax=figure.subplots())
    figure.savefig(figures / "study_bounds.png", dpi=90)
    return table


def sparsity(run: Runner, figures: Path) -> pd.DataFrame:
    """Error and bounds against the number of non-zeros."""
    sizes = SIGNS | {"n_features": (64, 64), "n_observed": 16_000}
    methods = {
        "spike-and-slab posterior": posterior(3, priors.SpikeSlab(slab_sd=0.3)),
        "Laplace posterior": posterior(3, priors.Laplace(0.05)),
    }
    study = run(methods, sizes | {"density": [k / 64 for k in (2, 6, 18)]}, replicates=2)
    show(study.table, "nonzeros", "method", "over_floor", "divergence_bound", "ratio")
    for y in ("error", "divergence_bound"):
        print(y, study.slopes("nonzeros", y=y).round(2), sep="\n")
    figure, (left, right) = panels(2)
    ip.plots.error_scaling(study, "nonzeros", bounds=False, ax=left)
    posteriors = study.table[study.table["method"].str.endswith("posterior")]
    ip.plots.error_scaling(posteriors, "nonzeros", y="divergence", ax=right)
    figure.savefig(figures / "study_sparsity.png", dpi=85)
    return study.table


def growing(random_seed: int, n: int, factors: str) -> Any:
    """An n x n matrix with n / 5 features a side, and 20 cells a row."""
    density = 1 if factors == "dense" else 3 / (n // 5)
    sizes = {"shape": (n, n), "n_features": (n // 5, n // 5), "n_observed": 20 * n}
    return ip.simulate(**sizes, rank=2, density=density, random_seed=random_seed)


def plain_completion(data: ip.Data) -> ip.Posterior:
    return posterior(2, "normal")(ip.Data(data.to_frame()), compute_convergence_checks=False)


def growth(run: Runner, figures: Path) -> pd.DataFrame:
    """The paper's claims: sparse factors beat dense ones, and features beat none."""
    methods = {"inductive": posterior(2, "spike_slab"), "plain": plain_completion}
    settings = {"n": [50, 150, 450], "factors": ["sparse", "dense"]}
    study = run(methods, settings, simulator=growing, replicates=2)
    show(
        study.table, "n", "factors", "method", "error", "error_diff", "error_diff_se", "over_floor"
    )
    print(study.slopes("n").round(2))
    figure = Figure(figsize=(7.5, 5), layout="constrained")
    ax = ip.plots.error_scaling(
        study.table.drop(columns="floor"), "n", bounds=False, ax=figure.subplots()
    )
    ax.set_xlabel("rows and columns, n")
    figure.savefig(figures / "study_growth.png", dpi=90)
    return study.table


def informative(run: Runner, figures: Path) -> pd.DataFrame:
    """A regime in which the paper's own bound is not vacuous."""
    sizes = {"shape": (1000, 1000), "n_features": (20, 20), "rank": 1, "n_observed": 500_000}
    signs = {"features": "sign", "coefficient_range": (1, 1), "signal_sd": None}
    methods = {rule: partial(model(1).fit_map, penalty=rule) for rule in ("paper", "direct")}
    table = run(methods, sizes | signs, replicates=14).table
    show(table, "method", "error", "error_se", "floor", "direct_bound", "bound", "zero_error")
    return table


STUDIES = {each.__name__: each for each in (standard, holds, rates, sparsity, growth, informative)}


def parser() -> argparse.ArgumentParser:
    """Describe the command line."""
    parser = parser_of_parts(__doc__, STUDIES)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--path", type=Path, default=ROOT / "build" / "study")
    parser.add_argument("--figures", type=Path, default=ROOT / "docs" / "figures")
    return parser


def main() -> None:
    given = parser().parse_args()
    given.figures.mkdir(parents=True, exist_ok=True)

    spawn = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(given.workers, spawn) if given.workers > 1 else nullcontext()
    with pool as executor:

        def run(name: str, *arguments: Any, part: str = "", **options: Any) -> Any:
            path = given.path / f"{name}{part}"
            options["compute_convergence_checks"] = False  # they cost more than these fits
            return ip.run_study(*arguments, **options, executor=executor, path=path)

        for name in given.parts:
            print(f"\n== {name}", flush=True)
            table = STUDIES[name](partial(run, name), given.figures)
            table.to_csv(given.figures / f"study_{name}.csv", index=False, float_format="%.4g")
            print(f"{time.process_time():.0f} CPU seconds so far in this process", flush=True)


if __name__ == "__main__":
    main()
