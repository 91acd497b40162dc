"""Errors on the standard problem, and held-out scores on real data."""

import argparse
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

import imc_prob as ip
from benchmarks import measure, real_data
from benchmarks.measure import QUIET, Line, show
from benchmarks.real_data import RealSet
from imc_prob.features import Pattern, Smooth

SPLITS = ("test", "cold_row", "cold_col")
GIVEN = 8  # cells of each new row in an update


def standard_problem(seeds: int, **lengths: int) -> Iterator[Line]:
    """Give the posterior mean's error over the floor, and the R-hat of cells."""
    for rank, correlation in ((5, 0.0), (10, 0.0), (5, 0.9), (10, 0.9)):
        runs = []
        for seed in range(seeds):
            sim = ip.simulate(correlation=correlation, random_seed=seed)
            post = ip.IMC(rank, effects="none").fit(sim.data, random_seed=seed, **lengths, **QUIET)
            p, q = (post.idata.factors[name].values for name in "PQ")
            product = np.einsum("cdfk,cdkg->fg", p, q, optimize=True) / p[..., 0, 0].size
            error = sim.truth.error(product, np.eye(len(product.T))) / sim.truth.floor
            draws = post.sample_cells(measure.random_cells(sim.data.shape)).values
            runs.append((error, measure.mixing(draws, 1)["R-hat"]))
        errors, rhats = np.array(runs).T
        yield {
            "rank": rank,
            "correlation": correlation,
            "error / floor": errors.mean(),
            "mean R-hat": rhats.mean(),
            "worst R-hat": rhats.max(),
        }


def estimator(seeds: int, **changes: Any) -> Line:
    """Give the error of `fit_map` over the floor, on the standard problem with these changes."""
    setting = {"likelihood": ip.likelihoods.Gaussian(0.5)} | changes
    model, errors = ip.IMC(5, likelihood=setting["likelihood"], effects="none"), []
    for seed in range(seeds):
        sim = ip.simulate(**setting, random_seed=seed)
        fit = model.fit_map(sim.data)
        errors.append(sim.truth.error(fit.P, fit.Q) / sim.truth.floor)
    return {"error / floor": np.mean(errors), "standard error": pd.Series(errors).sem()}


def scores(post: ip.Posterior, lines: pd.DataFrame, name: str) -> Line:
    """Score held-out lines. The MAE is that of the predictive median."""
    y, result = lines["value"], {"log predictive": post.log_predictive(lines).mean()}
    if name == "davis":  # The screen reports any affinity below 5 as 5.
        reported = np.maximum(post.sample_cells(lines, kind="observation"), 5)
        return result | {"MSE": np.mean((reported.mean(["chain", "draw"]).to_numpy() - y) ** 2)}
    found = post.predict(lines)
    mean = found["mean"]
    result |= {
        "RMSE": np.sqrt(np.mean((mean - y) ** 2)),
        "MAE": np.abs(found["median"] - y).mean(),
        "90% coverage": y.between(found["lower"], found["upper"]).mean(),
    }
    if name in ("ants", "beetles"):
        result["deviance"] = 2 * np.mean(special.kl_div(y, mean))
    return result


def variants(real: RealSet) -> dict[str, dict[str, Any]]:
    """Give the arguments of `Data` for each fit of a set."""
    found: dict[str, dict[str, Any]] = {"its features": {}}
    if real.name == "insteval":
        by_col = {
            "cell_features": ["semesters_ago", "service"],
            "col_features": [real.cols, Pattern()],
        }
        found["cell features, columns' pattern"] = by_col
        found["cell features, both patterns"] = by_col | {"row_features": [real.rows, Pattern()]}
    if real.name == "flights":
        routes = [Smooth("dest_lat", "dest_lon"), Smooth("mean_departure_hour")]
        days = [Smooth(name) for name in ("precip_in", "visibility_miles", "temp_f")]
        found["precision, smooths"] = {
            "precision": "n_flights",
            "row_features": [real.rows, *routes],
            "col_features": [real.cols, *days],
        }
    return found


def held_out(real: RealSet, **lengths: int) -> Iterator[Line]:
    """Fit each variant to the training cells, and score the other splits."""
    model = real.model()
    for label, changes in variants(real).items():
        post = model.fit(real.train(**changes), **lengths, **QUIET)
        for split in (each for each in SPLITS if each in real.splits):
            found = scores(post, real.splits[split], real.name)
            yield {"with": label, "split": split} | found | measure.convergence(post)


def without_arguments(real: RealSet, **lengths: int) -> Iterator[Line]:
    """Fit ``IMC()``, and score each split, with the share of values in each tail of 90%."""
    post, seconds = measure.cpu_seconds(ip.IMC().fit, real.train(), **lengths, **QUIET)
    print(f"\n{post}\n{seconds:.0f} CPU seconds", flush=True)
    sds = pd.concat(real.splits.values()).groupby("col")["value"].std()
    for split in (each for each in SPLITS if each in real.splits):
        lines = real.splits[split]
        y, found = lines["value"], post.predict(lines, prob=0.9)
        errors = found["mean"] - y
        line = {"split": split} | scores(post, lines, real.name) | {"bias": errors.mean()}
        line |= {"below": (y < found["lower"]).mean(), "above": (y > found["upper"]).mean()}
        if real.name == "pbc":
            line["RMSE / sd"] = ((errors**2).groupby(lines["col"]).mean() ** 0.5 / sds).mean()
        if real.name == "kelp":
            drawn = post.sample_cells(lines, kind="observation").to_numpy().reshape(-1, len(y))
            excess, shares = np.sort(drawn, axis=0) - y.to_numpy(), np.arange(len(drawn)) + 0.5
            line["CRPS"] = 2 * np.mean(excess * ((excess > 0) - shares[:, None] / len(drawn)))
        yield line | {"least limit": found["lower"].min()}


def links(real: RealSet, **lengths: int) -> Iterator[Line]:
    """Give the average precision of ``IMC()`` for new drugs and targets, as a mean over folds."""
    lines = pd.concat(real.splits.values(), ignore_index=True)
    for folds in ("fold_drug", "fold_target"):
        found = []
        for _, held in lines.groupby(folds):
            data = ip.Data(lines.drop(held.index), row_features=real.rows, col_features=real.cols)
            chance = ip.IMC().fit(data, **lengths, **QUIET).predict(held, prob=None)["mean"]
            ranks = np.flatnonzero(held["value"].to_numpy()[np.argsort(-chance.to_numpy())]) + 1
            if ranks.size:
                found.append(np.mean(np.arange(1, ranks.size + 1) / ranks))
        yield {"folds": folds, "average precision": np.mean(found)}


def quick_update(real: RealSet, **lengths: int) -> Line:
    """Give each cold row a few of its cells, and take the mean log predictive of its others."""
    lines = real.splits["cold_row"].sample(frac=1, random_state=0)
    lines = lines[lines.groupby("row")["row"].transform("size") > GIVEN]
    is_given = lines.groupby("row").cumcount() < GIVEN
    given, rest = lines[is_given], lines[~is_given]
    post = real.model().fit(real.train(), random_seed=0, **lengths, **QUIET)
    fits = post, *(post.update(given, refit=each, progressbar=False) for each in (False, True))
    before, quick, refit = (each.log_predictive(rest).mean() for each in fits)
    share = (quick - before) / (refit - before)
    return {"before": before, "quick": quick, "refit": refit, "share of the gain": share}


def parser() -> argparse.ArgumentParser:
    """Describe the command line."""
    parts = ["standard", "estimator", "real", "auto", "links", "update"]
    parser = measure.parser_of_parts(__doc__, parts)
    parser.add_argument("--replicates", type=int, help="simulations: 10, or 20 for the estimator")
    real_data.add_options(parser)
    measure.add_length_options(parser)
    return parser


def main() -> None:
    options = parser().parse_args()
    parts, lengths = options.parts, measure.lengths(options)
    warnings.simplefilter("ignore", UserWarning)  # of categories that only cold ids have
    measure.describe_machine()
    if "standard" in parts:
        show("Standard problem, posterior", standard_problem(options.replicates or 10, **lengths))
    if "estimator" in parts:
        show("Standard problem, fit_map", [estimator(options.replicates or 20)])
    if "real" in parts:
        for real in real_data.chosen(options):
            show(real.name, held_out(real, **lengths))
    if "auto" in parts:
        for real in real_data.chosen(options):
            show(real.name, without_arguments(real, **lengths))
    if "links" in parts:
        for real in real_data.chosen(options, ["receptors"]):
            show(real.name, links(real, **lengths))
    if "update" in parts:
        for real in real_data.chosen(options, ["insteval"]):
            show(f"{real.name}: new rows, given {GIVEN} cells", [quick_update(real, **lengths)])


if __name__ == "__main__":
    main()
