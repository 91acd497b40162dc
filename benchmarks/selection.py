"""Feature selection on pure noise and on the standard problem, and fits of overlapping supports."""

import argparse
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import imc_prob as ip
from benchmarks.measure import QUIET, random_cells, show

SHORT = QUIET | {"draws": 300, "tune": 150, "chains": 1, "thin": 1}


def pure_noise(seeds: int) -> Iterator[dict[str, Any]]:
    """Count the features above 0.5 among 30, for a 60 x 50 matrix of noise."""
    for likelihood in ("gaussian", "bernoulli"):
        for rank in (3, 10, 20):
            counts = []
            for rng in map(np.random.default_rng, range(seeds)):
                y, a, b = (rng.normal(size=shape) for shape in ((60, 50), (60, 15), (50, 15)))
                y = y if likelihood == "gaussian" else y > 0
                data = ip.Data.from_matrix(y, row_features=a, col_features=b)
                post = ip.IMC(rank, likelihood=likelihood).fit(data, **SHORT)
                counts.append((post.inclusion()["inclusion"] > 0.5).sum())
            yield {"noise": likelihood, "rank": rank, "mean": np.mean(counts), "most": max(counts)}


def discoveries(seeds: int) -> Iterator[dict[str, Any]]:
    """Give the realised rate and the recall of ``select(fdr=0.1)`` under the default model."""
    for sigma in (0.5, 4.0):
        runs = []
        for seed in range(seeds):
            sim = ip.simulate(likelihood=ip.likelihoods.Gaussian(sigma), random_seed=seed)
            true = np.r_[sim.truth.P.any(axis=1), sim.truth.Q.any(axis=0)]
            found = true[ip.IMC().fit(sim.data, **SHORT).select(fdr=0.1).index]
            runs.append((np.sum(~found) / max(found.size, 1), found.sum() / true.sum()))
        yield dict(zip(("sigma", "false share", "found"), (sigma, *np.mean(runs, 0)), strict=True))


def overlapping(seeds: int, effects: str = "none") -> Iterator[dict[str, Any]]:
    """Fit, at the defaults, a truth of rank 4 that draws 3 of 8 features for each factor."""
    for seed in range(seeds):
        sizes = {"shape": (200, 200), "n_features": (8, 8), "n_observed": 8000}
        sim = ip.simulate(**sizes, rank=4, density=0.4, random_seed=seed)
        post = ip.IMC(effects=effects).fit(sim.data, **QUIET)
        cells, found = random_cells(sim.data.shape, 3000), post.diagnose()
        error = np.mean(
            (post.sample_cells(cells).mean(["chain", "draw"]) - sim.truth.latent(cells)) ** 2
        )
        line = {"seed": seed, "ok": found.ok, "R-hat": found.max_rhat, "ESS": found.min_ess}
        yield line | {"error / floor": float(error) / sim.truth.floor}


if __name__ == "__main__":
    parts = {
        "noise": (pure_noise, 20),
        "discoveries": (discoveries, 4),
        "overlap": (overlapping, 8),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=list(parts), default=list(parts))
    warnings.simplefilter("ignore", UserWarning)
    for name in parser.parse_args().only:
        measure, seeds = parts[name]
        show(name, list(measure(seeds)))
