"""What a quick update gains beside a refit, and what it costs: on real data, and by its size."""

import argparse
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import imc_prob as ip
from benchmarks import real_data
from benchmarks.measure import (
    QUIET,
    add_length_options,
    cpu_seconds,
    describe_machine,
    lengths,
    show,
)

LIKELIHOODS = {"insteval": "gaussian", "fungi": ip.likelihoods.Bernoulli("probit")}
GIVEN = 8  # cells of each new row
REFIT: dict[str, Any] = {"refit": True, "cores": 1, "progressbar": False}


def new_rows(folder: str, name: str, options: dict[str, int]) -> dict[str, Any]:
    """Give each held-out row that has more cells 8 of them, and score the rest."""
    train, splits = real_data.load(folder, name)
    lines = splits["cold_row"].sample(frac=1, random_state=0)
    lines = lines[lines.groupby("row")["row"].transform("size") > GIVEN]
    is_given = lines.groupby("row").cumcount() < GIVEN
    given, rest = lines[is_given], lines[~is_given]
    model = ip.IMC(likelihood=LIKELIHOODS[name])
    # Compile everything before the clock starts.
    model.fit(train, draws=2, tune=0, chains=1, **QUIET).update(given[:GIVEN])
    post, fit_time = cpu_seconds(lambda: model.fit(train, random_seed=0, **QUIET, **options))
    rows = [own for _, own in given.groupby("row")][:10]
    row_time = np.median([cpu_seconds(lambda own=own: post.update(own))[1] for own in rows])
    quick, quick_time = cpu_seconds(lambda: post.update(given))
    refit, refit_time = cpu_seconds(lambda: post.update(given, **REFIT))
    before, after, best = (each.log_predictive(rest).mean() for each in (post, quick, refit))
    found = quick.predict(rest)
    return {
        "data": name,
        "rows": given["row"].nunique(),
        "before": before,
        "quick": after,
        "refit": best,
        "share of gain": (after - before) / (best - before),
        "90% coverage": rest["value"].between(found["lower"], found["upper"]).mean(),
        "fit, s": fit_time,
        "fit / one row": fit_time / row_time,
        "fit / all rows": fit_time / quick_time,
        "refit, s": refit_time,
    }


def known_ids(seeds: int) -> Iterator[dict[str, Any]]:
    """Add random cells to a fit of 1,000 cells of an 80 x 50 matrix of rank 3, without features."""
    scores = []
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        row, col = np.divmod(rng.permutation(80 * 50), 50)
        x = np.sum(rng.normal(size=(80, 3))[row] * rng.normal(size=(50, 3))[col], axis=1)
        table = pd.DataFrame({"row": row, "col": col, "value": rng.normal(x, 1)})
        short = {"draws": 300, "tune": 100, "chains": 2, "thin": 1, "cores": 1, "random_seed": seed}
        post, test = ip.IMC(4).fit(ip.Data(table[:1000]), **short, **QUIET), table[2000:]
        before = post.log_predictive(test).mean()
        for added in (100, 250, 1000):
            lines = table[1000 : 1000 + added]
            quick, refit = post.update(lines), post.update(lines, **REFIT)
            found = quick.predict(test)
            covered = test["value"].between(found["lower"], found["upper"]).mean()
            gains = [each.log_predictive(test).mean() - before for each in (quick, refit)]
            scores.append((added, *gains, covered))
    for added, (quick, refit, covered) in pd.DataFrame(scores).groupby(0).mean().iterrows():
        yield {"added": added, "share of gain": quick / refit, "90% coverage": covered}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="the folder of real data sets; see real_data.py")
    parser.add_argument("--sets", nargs="*", default=list(LIKELIHOODS))
    parser.add_argument("--seeds", type=int, default=3, help="of the simulation")
    add_length_options(parser)
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    describe_machine()
    if options.seeds:
        show("Random cells of known rows and columns", list(known_ids(options.seeds)))
    for name in options.sets if options.data else []:
        show(
            f"New rows, given {GIVEN} cells each", [new_rows(options.data, name, lengths(options))]
        )
