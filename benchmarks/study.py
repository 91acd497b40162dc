"""Regenerate the figures and tables of docs/studies.md: python benchmarks/study.py

Finished runs are kept in --path, so an interrupted call resumes. Delete it to start afresh.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import imc_prob as ip
from imc_prob import likelihoods
from imc_prob._studies.study import Study

ROOT = Path(__file__).resolve().parents[1]
RANK = 3
BASE = {"shape": (300, 300), "rank": RANK, "features": "sign", "coefficient_range": (0.5, 1.0)}
SIZES = {**BASE, "n_features": (24, 24), "density": 4 / 24, "n_observed": [500, 2000, 8000, 32_000]}
LARGE_END = 3  # the slopes against m use this many of the largest m
NOISES = {
    "Gaussian": {"likelihood": likelihoods.Gaussian(sigma=0.5)},
    "Laplace": {"likelihood": likelihoods.Laplace(scale=0.5)},
    "Poisson": {"likelihood": likelihoods.Poisson()},
    # One bit says little about a weak signal, so this one is stronger.
    "Bernoulli": {"likelihood": likelihoods.Bernoulli(), "signal_sd": 2.0},
}
SPARSITY = {**BASE, "n_features": (64, 64), "n_observed": 16_000}
SPARSITY["density"] = [count / 64 for count in (2, 4, 8, 16)]
INFORMATIVE = {
    "shape": (1000, 1000),
    "n_features": (20, 20),
    "rank": 1,
    "features": "sign",
    "coefficient_range": (1, 1),
    "signal_sd": None,
    "n_observed": 500_000,
}


def model(prior: str, rank: int = RANK) -> ip.IMC:
    return ip.IMC(rank=rank, likelihood=likelihoods.Gaussian(0.5), prior=prior, effects="none")


def methods() -> dict:
    short = {"chains": 2, "tune": 200, "draws": 300, "cores": 1}
    return {
        "spike-and-slab posterior": partial(model("spike_slab").fit, **short),
        "Laplace posterior": partial(model("laplace").fit, **short),
        "estimator (4)": model("spike_slab").fit_map,
        "l1 estimator": model("laplace").fit_map,
    }


def draw_rates(study: Study, folder: Path) -> None:
    figure = Figure(figsize=(11, 8.5), layout="constrained")
    for name, ax in zip(NOISES, figure.subplots(2, 2).flat, strict=True):
        lines = study.table[study.table["likelihood"].str.startswith(name)]
        ip.plots.error_scaling(lines, last=LARGE_END, bounds=False, ax=ax)
        ax.set_title(lines["likelihood"].iloc[0])
    figure.savefig(folder / "study_rates.png", dpi=90)


def draw_sparsity_and_bounds(sparsity: Study, rates: Study, folder: Path) -> None:
    figure = Figure(figsize=(11, 5), layout="constrained")
    left, right = figure.subplots(1, 2)
    ip.plots.error_scaling(sparsity, "nonzeros", bounds=False, ax=left)
    lines = rates.table.query("method == 'estimator (4)' and noise == 0.5")
    ip.plots.error_scaling(
        lines[lines["likelihood"].str.startswith("Gauss")], last=LARGE_END, ax=right
    )
    right.get_legend().set_loc((0.47, 0.27))
    left.set_title("Gaussian noise: error against sparsity")
    right.set_title("Gaussian noise: error against the bounds")
    figure.savefig(folder / "study_sparsity.png", dpi=90)


def report(name: str, study: Study, x: str, last: int | None, folder: Path) -> None:
    study.table.to_csv(folder / f"study_{name}.csv", index=False, float_format="%.4g")
    table = study.table.assign(over_floor=study.table["error"] / study.table["floor"])
    keys = [each for each in ("likelihood", "method") if each in table]
    print(f"\n== {name}")
    print(
        table.pivot(index=keys, columns=x, values=["over_floor", "coverage", "converged"]).round(2)
    )
    if table[x].nunique() > 1:
        print(study.slopes(x, last=last)[[*keys, "slope", "slope_se"]].round(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=7)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--path", type=Path, default=ROOT / "build" / "study")
    parser.add_argument("--figures", type=Path, default=ROOT / "docs" / "figures")
    given = parser.parse_args()
    given.figures.mkdir(parents=True, exist_ok=True)
    pd.set_option("display.width", 160, "display.max_columns", None)

    spawn = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(given.workers, spawn) if given.workers > 1 else nullcontext()
    with pool as executor:
        run = partial(ip.run_study, replicates=given.replicates, executor=executor)
        grids = [SIZES | noise for noise in NOISES.values()]
        rates = run(methods(), grids, match="likelihood", path=given.path / "rates")
        run = partial(run, replicates=2 * given.replicates)  # the rest are cheap
        sparsity = run(methods(), SPARSITY, path=given.path / "sparsity")
        fit_map = model("spike_slab", rank=1).fit_map
        prescribed = {rule: partial(fit_map, penalty=rule) for rule in ("paper", "direct")}
        informative = run(prescribed, INFORMATIVE, path=given.path / "informative")

    report("rates", rates, "n_observed", LARGE_END, given.figures)
    report("sparsity", sparsity, "nonzeros", None, given.figures)
    report("informative", informative, "n_observed", None, given.figures)
    print(informative)
    draw_rates(rates, given.figures)
    draw_sparsity_and_bounds(sparsity, rates, given.figures)
    print(f"{time.process_time():.0f} CPU seconds in this process")


if __name__ == "__main__":
    main()
