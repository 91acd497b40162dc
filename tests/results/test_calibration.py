import numpy as np
import pandas as pd
import pytest
from scipy import stats

import imc_prob as ip
from imc_prob._data import records_of
from imc_prob._results.fit import fit_of
from imc_prob._results.predict.prediction import pit_range

L = ip.likelihoods
NOISES = [
    L.Gaussian(0.5),
    L.Laplace(0.5),
    L.StudentT(0.5, nu=4),
    L.Poisson(),
    L.NegativeBinomial(2.0),
    L.Bernoulli(),
    L.Ordinal(cutpoints=[-1.0, -0.3, 0.4, 1.2]),
]


def coverage_with_own_effects(likelihood, method, rng):
    """Give the coverage of warm cells, cold rows, cold columns and doubly cold cells."""
    a, b = rng.normal(size=(2, 80, 3))
    u, v = (0.7 * each[:, :1] + rng.normal(0, 0.4, (80, 1)) for each in (a, b))
    x = 1 + u @ v.T + rng.normal(0, 0.5, (80, 1)) + rng.normal(0, 0.5, 80)
    y = rng.poisson(np.exp(x)) if likelihood == "poisson" else rng.normal(x, 0.4)
    i, j = np.divmod(rng.choice(x.size, 3000, replace=False), 80)
    frame, group = pd.DataFrame({"row": i, "col": j, "value": y[i, j]}), (i >= 40) + 2 * (j >= 40)
    kept = (group == 0) & (rng.random(i.size) < 0.6)
    train = ip.Data(frame[kept], row_features=a, col_features=b)
    fit = method(2, likelihood, chains=1)(train)
    cells = records_of(train).cells(frame[~kept], with_values=True)
    covered = np.abs(rng.uniform(*pit_range(fit_of(fit).predictor(), cells)) - 0.5) < 0.45
    return [covered[group[~kept] == code].mean() for code in range(4)]


@pytest.mark.parametrize(
    "likelihood", ["gaussian", pytest.param("poisson", marks=pytest.mark.slow)]
)
def test_intervals_cover_rows_that_differ_from_what_their_features_say(likelihood, method):
    rng = np.random.default_rng(0)
    shares = [coverage_with_own_effects(likelihood, method, rng) for _ in range(12)]
    mean, error = np.mean(shares, axis=0), stats.sem(shares)  # cells of one data set are dependent
    assert (np.abs(mean - 0.9) < 4 * error).all(), (mean, error)
    assert error.max() < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("noise", NOISES, ids=lambda noise: noise.name)
def test_ninety_percent_intervals_cover_warm_and_cold_cells(noise, simulate, method):
    """The default model, with all noise parameters learned. A group's standard error is 0.4%."""
    rng, inside = np.random.default_rng(0), {}
    for seed in range(3):
        sim = simulate(shape=(160, 160), n_observed=12_000, likelihood=noise, random_seed=seed)
        frame = sim.data.to_frame()
        kept = (frame["row"] < 100) & (frame["col"] < 100) & (rng.random(len(frame)) < 0.6)
        train = ip.Data(frame[kept], row_features=sim.truth.A, col_features=sim.truth.B.T)
        fit = method(4, noise.name, draws=150, tune=200)(train)
        cells = records_of(train).cells(frame[~kept], with_values=True)
        low, high = pit_range(fit_of(fit).predictor(), cells)
        covered = np.abs(rng.uniform(low, high) - 0.5) < 0.45
        group = (cells.frame["row"] >= 100) + 2 * (cells.frame["col"] >= 100)
        for code, name in enumerate(["warm", "cold row", "cold col", "cold both"]):
            inside.setdefault(name, []).extend(covered[group == code])
    shares = {name: round(float(np.mean(each)), 4) for name, each in inside.items()}
    print(noise.name, shares)
    assert all(0.88 <= share <= 0.92 for share in shares.values()), shares
