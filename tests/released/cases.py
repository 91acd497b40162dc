"""The data and models that are pinned in format 1, in the folder ``e399e9f``.

``checkpoint_in_warm_up.nc`` is a Poisson fit with ``tune=200``, stopped by Ctrl-C.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

import imc_prob as ip

L, P = ip.likelihoods, ip.priors
SHORT = {"draws": 12, "tune": 20, "chains": 2, "cores": 1, "progressbar": False}
SHORT["compute_convergence_checks"] = False
DAYS = pd.date_range("2024-02-26", periods=8)
# Warm, a cold row, a cold column, both, and a row that only prediction lists.
CELLS = pd.DataFrame({"site": ["s1", "s11", "s2", "s11", "new"], "day": DAYS[[3, 3, 7, 7, 0]]})
CELLS["effort"] = [0.1, -0.2, 0.0, 0.3, 0.2]
NEW_SITE = pd.DataFrame({"site": ["new"], "depth": [np.nan], "soil": ["peat"]})
NEW_SITE["opened"] = pd.Timestamp("2021-06-01")


def survey(kind, features="table"):
    """Give 12 x 8 data with dates, categories, gaps, offsets and, if real, one wild value."""
    rng = np.random.RandomState(0)  # its stream never changes
    sites = pd.DataFrame({"site": [f"s{k}" for k in range(12)], "depth": rng.normal(30, 8, 12)})
    sites.loc[[2, 5], "depth"] = np.nan
    sites["soil"] = ["Clay", "sand", "Clay", None, "loam", "sand"] * 2
    sites["opened"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.randint(900, size=12), "D")
    days = pd.DataFrame({"day": DAYS, "rain": rng.gamma(2, size=8)})
    days["shift"] = pd.Categorical([1, 2] * 4)
    i, j = np.divmod(rng.choice(77, 60, replace=False), 7)
    x = (np.nan_to_num(sites["depth"], nan=30)[i] - 30) / 8 * (days["rain"].to_numpy()[j] - 2) / 2
    values = {
        "real": np.where(np.arange(60) == 17, 9999, x + rng.normal(0, 0.3, 60)),
        "counts": rng.poisson(np.exp(x / 2 + 1)),
        "bits": x + rng.normal(size=60) > 0,
        "levels": np.digitize(x + rng.normal(size=60), [-1, 0, 1]) + 1,
    }[kind]
    lines = {"site": sites["site"].to_numpy()[i], "day": DAYS[j], "value": values}
    lines["effort"] = rng.normal(0, 0.2, 60)
    if features == "wide":
        marks = rng.normal(size=(12, 300)) * (rng.random_sample((12, 300)) < 0.05)
        marks[3, 7] = np.nan
        lines["site"], sites = i, sparse.csr_array(marks)
    return ip.Data(
        pd.DataFrame(lines),
        row="site",
        col="day",
        offset="effort",
        real=9999,
        row_features=None if features == "none" else sites,
        col_features=days,
    )


def fit(model, data, **options):
    return model.fit(data, **SHORT | options)


SOFT = P.SpikeSlab(spike_ratio=0.1)
FITS = {
    "gaussian": (fit, ip.IMC(2), "real", "table"),
    "laplace": (fit, ip.IMC(2, likelihood=L.Laplace(scale_by="row"), prior=SOFT), "real", "table"),
    "student_t": (fit, ip.IMC(2, likelihood=L.StudentT(scale_by="both")), "real", "table"),
    "poisson": (fit, ip.IMC(2, likelihood="poisson", prior="laplace"), "counts", "wide"),
    "negative_binomial": (fit, ip.IMC(2, likelihood="negative_binomial"), "counts", "none"),
    "logit": (fit, ip.IMC(2, likelihood="bernoulli", effects="bias"), "bits", "table"),
    "ordinal": (
        fit,
        ip.IMC(2, likelihood="ordinal", prior=("normal", P.Laplace(0.3)), effects="none"),
        "levels",
        "table",
    ),
    "nuts": (partial(fit, sampler="nuts"), ip.IMC(1, prior="normal"), "counts", "table"),
    "prior": (partial(ip.IMC.sample_prior, draws=24), ip.IMC(2), "real", "table"),
    "point_estimate": (ip.IMC.fit_map, ip.IMC(2, likelihood="student_t"), "real", "table"),
}
CHECKPOINT = ip.IMC(2, likelihood="student_t"), "real"
STUDY = {
    "models": {
        "posterior": partial(ip.IMC(1, effects="none").fit, draws=20, tune=20, chains=1),
        "estimate": ip.IMC(1, likelihood=L.Gaussian(0.5), effects="none").fit_map,
    },
    "settings": {"shape": (20, 20), "n_features": (4, 4), "rank": 1, "n_observed": [100, 200]},
    "progressbar": False,
}


def predictions(name, fitted):
    """Give the numbers that a fit predicts at warm and cold cells."""
    features = FITS[name][3]
    cells = CELLS[:4].assign(site=[1, 11, 2, 11]) if features == "wide" else CELLS
    found = fitted.predict(cells, **({"row_features": NEW_SITE} if features == "table" else {}))
    return found.drop(columns=["site", "day"]).astype(float)
