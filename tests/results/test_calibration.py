import numpy as np
import pytest

import imc_prob as ip
from imc_prob._data import records_of
from imc_prob._results.fit import fit_of
from imc_prob._results.scores import pit_range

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
        low, high = pit_range(fit_of(fit).latent(), cells)
        covered = np.abs(rng.uniform(low, high) - 0.5) < 0.45
        group = (cells.frame["row"] >= 100) + 2 * (cells.frame["col"] >= 100)
        for code, name in enumerate(["warm", "cold row", "cold col", "cold both"]):
            inside.setdefault(name, []).extend(covered[group == code])
    shares = {name: round(float(np.mean(each)), 4) for name, each in inside.items()}
    print(noise.name, shares)
    assert all(0.88 <= share <= 0.92 for share in shares.values()), shares
