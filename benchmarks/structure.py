"""How well `associations` and `variance_explained` recover what simulations planted.

Each matrix is 200 x 20, with 70% of its cells observed, and three features on each side. Fits are
short: 2 chains of 200 draws, after 200 of warm-up. The true rank is 4, or 2 without associations.
"""

import argparse
import warnings
from typing import Any

import numpy as np
import pandas as pd

import imc_prob as ip
from benchmarks.measure import QUIET, add_length_options, describe_machine, lengths, show

SHORT = {"draws": 200, "tune": 200, "chains": 2, "thin": 1, "cores": 1}
N_ROWS, N_COLS = 200, 20
LIKELIHOODS = {"gaussian": "gaussian", "probit": ip.likelihoods.Bernoulli("probit")}


def planted(seed: int, own_sd: float, noise: str) -> tuple[ip.Data, np.ndarray, pd.Series]:
    """Give data with noise of variance 1, the pairs' true correlations, and the true shares."""
    rng = np.random.default_rng(seed)
    a, b = (rng.normal(size=(n, 3)) for n in (N_ROWS, N_COLS))
    a, b = a - a.mean(axis=0), b - b.mean(axis=0)
    own, loadings = rng.normal(0, own_sd, (N_ROWS, 2)), rng.normal(size=(N_COLS, 2))
    parts = {
        "row features": a @ [[0.4], [-0.3], [0.0]],
        "col features": (b @ [[0.0], [0.3], [0.3]]).T,
        "feature interactions": 0.5 * a[:, :1] * b[:, 0],
        "row effects": rng.normal(0, 0.4, (N_ROWS, 1)),
        "col effects": rng.normal(0, 0.4, (1, N_COLS)),
    }
    slopes = rng.normal(0, 0.4, N_COLS)
    parts["row features x col effects"] = a[:, 2:] * (slopes - slopes.mean())
    product = own @ loadings.T
    x = sum(parts.values()) + product
    by_row, by_col = product.mean(axis=1, keepdims=True), product.mean(axis=0, keepdims=True)
    parts["row effects"] += by_row
    parts["col effects"] += by_col
    parts["own interactions"] = product - by_row - by_col
    variances = pd.Series({name: each.var() for name, each in parts.items()})
    rows, cols = x.mean(axis=1, keepdims=True), x.mean(axis=0, keepdims=True)
    for total, names in (
        (rows, ["row features", "row effects"]),
        (cols, ["col features", "col effects"]),
        (
            x - rows - cols,
            ["feature interactions", "row features x col effects", "own interactions"],
        ),
    ):
        variances[names] *= total.var() / variances[names].sum()
    variances["noise"] = 1.0
    covariance = own_sd**2 * loadings @ loadings.T
    sd = np.sqrt(np.diag(covariance) + 1)
    y = rng.normal(x)
    i, j = np.nonzero(rng.random(x.shape) < 0.7)
    table = {"row": i, "col": j, "value": (y > 0 if noise == "probit" else y)[i, j]}
    data = ip.Data(table, row_features=a, col_features=b)
    pairs = (covariance / np.outer(sd, sd))[np.triu_indices(N_COLS, 1)]
    return data, pairs, variances / variances.sum()


def recovery(
    seed: int, own_sd: float, noise: str, rank: int, options: dict[str, Any]
) -> dict[str, float]:
    """Hold one fit's tables to the truth. A share that is truly 0 lies below every interval."""
    data, true_pairs, true_shares = planted(seed, own_sd, noise)
    post = ip.IMC(rank, likelihood=LIKELIHOODS[noise]).fit(
        data, random_seed=seed, **QUIET, **options
    )
    pairs, shares = post.associations(), post.variance_explained().loc[true_shares.index]
    covered = true_shares.between(shares["lower"], shares["upper"])[true_shares > 1e-9]
    return {
        "pairs: true size": np.abs(true_pairs).mean(),
        "pairs: error": np.abs(pairs["mean"] - true_pairs).mean(),
        "pairs: covered": np.mean((pairs["lower"] <= true_pairs) & (true_pairs <= pairs["upper"])),
        "pairs: exclude 0": np.mean((pairs["lower"] > 0) | (pairs["upper"] < 0)),
        "shares: error": np.abs(shares["mean"] - true_shares).mean(),
        "own interactions: excess": (shares["mean"] - true_shares)["own interactions"],
        "shares: covered": covered.mean(),
    } | {f"covered: {name}": float(each) for name, each in covered.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--rank", type=int, default=10)
    parser.add_argument("--only", nargs="*", choices=LIKELIHOODS, default=LIKELIHOODS)
    add_length_options(parser)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    describe_machine()
    for noise in arguments.only:
        means = {}
        for label, own_sd in (("planted", 0.6), ("none", 0.0)):
            seeds, options = range(arguments.seeds), SHORT | lengths(arguments)
            found = [recovery(n, own_sd, noise, arguments.rank, options) for n in seeds]
            means[label] = pd.DataFrame(found).mean()
        table = pd.DataFrame(means).reindex(means["planted"].index).rename_axis("mean of")
        show(f"{noise}, {arguments.seeds} seeds", table.reset_index().to_dict("records"))
