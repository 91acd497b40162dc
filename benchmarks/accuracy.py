"""Accuracy at the default settings: on the standard problem, and on real data in a named folder."""

import argparse
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

import imc_prob as ip
from benchmarks import real_data
from benchmarks.measure import (
    QUIET,
    add_length_options,
    cpu_seconds,
    describe_machine,
    lengths,
    mixing,
    random_cells,
    show,
)
from imc_prob._results.fit import fit_of

L = ip.likelihoods
# Each set's first likelihood is the plain one. Where there are more, LOO on train chooses.
CANDIDATES = {
    "insteval": [L.Gaussian()],
    "flights": [L.Laplace(), L.StudentT(scale_by="both")],
    "fungi": [L.Bernoulli("probit")],
    "ants": [L.Poisson(), L.NegativeBinomial()],
    "beetles": [L.NegativeBinomial()],
}


def standard_problem(seeds: int) -> Iterator[dict[str, Any]]:
    """Give each setting's mean error over the floor, and its R-hat."""
    for rank, correlation in ((5, 0.0), (10, 0.0), (5, 0.9), (10, 0.9)):
        runs = []
        for seed in range(seeds):
            sim = ip.simulate(correlation=correlation, random_seed=seed)
            post = ip.IMC(rank, effects="none").fit(sim.data, random_seed=seed, **QUIET)
            p, q = (post.idata.factors[name].values for name in "PQ")
            product = np.einsum("cdfk,cdkg->fg", p, q, optimize=True) / p[..., 0, 0].size
            error = sim.truth.error(product, np.eye(len(product.T))) / sim.truth.floor
            draws = post.sample_cells(random_cells(sim.data.shape)).values
            runs.append((error, mixing(draws, 1)["R-hat"]))
        errors, rhats = np.array(runs).T
        yield {
            "rank": rank,
            "correlation": correlation,
            "error / floor": errors.mean(),
            "mean R-hat": rhats.mean(),
            "worst R-hat": rhats.max(),
        }


def scores(post: ip.Posterior, lines: pd.DataFrame, name: str) -> dict[str, float]:
    """Score held-out lines. The MAE is that of the predictive median."""
    found, y = post.predict(lines), lines["value"]
    mean = found["mean"]
    result = {
        "log predictive": post.log_predictive(lines).mean(),
        "RMSE": np.sqrt(np.mean((mean - y) ** 2)),
        "MAE": np.abs(found["median"] - y).mean(),
        "90% coverage": y.between(found["lower"], found["upper"]).mean(),
    }
    if name in ("ants", "beetles"):
        result["deviance"] = 2 * np.mean(special.xlogy(y, y / mean) - y + mean)
        result["largest mean"] = mean.max()
    return result


def real_set(folder: str, name: str, options: dict[str, int]) -> None:
    """Fit each candidate on train, and print its convergence and scores."""
    train, splits = real_data.load(folder, name)
    fits, reports, lines = {}, [], []
    for likelihood in CANDIDATES[name]:
        model = ip.IMC(likelihood=likelihood)
        post, seconds = cpu_seconds(lambda model=model: model.fit(train, **QUIET, **options))
        fits[likelihood.name], found = post, post.diagnose()
        reports.append(
            {
                "model": likelihood,
                "CPU s": seconds,
                "thin": [c.thin for c in fit_of(post).run.chains],
            }
            | {"ok": found.ok, "R-hat": found.max_rhat, "ESS": found.min_ess}
        )
        for split in ("test", "cold_row", "cold_col"):
            label = {"model": likelihood.name, "split": split}
            lines.append(label | scores(post, splits[split], name))
    show(f"{name}: fits", reports)
    show(f"{name}: scores", lines)
    if len(fits) > 1:
        print("LOO on train chooses", ip.compare(fits).index[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="the folder of real data sets; see real_data.py")
    parser.add_argument("--sets", nargs="*", default=list(CANDIDATES))
    parser.add_argument("--seeds", type=int, default=10, help="of the standard problem")
    add_length_options(parser)
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # of categories that only cold rows have
    describe_machine()
    if options.seeds:
        show("Standard problem, spike-and-slab", list(standard_problem(options.seeds)))
    for name in options.sets if options.data else []:
        real_set(options.data, name, lengths(options))
