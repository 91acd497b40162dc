"""Simulated data with one fault each, and the checks of `Posterior.check` that should see it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

import imc_prob as ip

LIKELIHOODS = {"real": "gaussian", "counts": "poisson", "bits": "bernoulli"}
# A bit says less than a number, so bits get more cells and a larger signal.
OBSERVED = {"real": 2000, "counts": 2000, "bits": 4000}
SIGNAL = {"real": 1.0, "counts": 0.8, "bits": 2.5}
SHAPE, FEATURES, RANK = (90, 60), 6, 3
SHORT: dict[str, Any] = {"draws": 100, "tune": 150, "chains": 1, "thin": 1, "cores": 1}
QUIET = {"progressbar": False, "compute_convergence_checks": False}


@dataclass(frozen=True)
class Case:
    """A kind of value, a fault in the data, the model's arguments, and the checks that see it."""

    kind: str
    fault: str
    checks: tuple[str, ...] = ()
    model: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """Say all of that."""
        return " ".join([self.kind, self.fault, *(f"{k}={v}" for k, v in self.model.items())])

    def imc(self) -> ip.IMC:
        """Give the model."""
        return ip.IMC(**{"rank": 5, "likelihood": LIKELIHOODS[self.kind]} | self.model)

    def data(self, seed: int) -> ip.Data:
        """Simulate sparse factors of rank 3 in the features, with the fault."""
        rng, size = np.random.default_rng(seed), OBSERVED[self.kind]
        features = [rng.normal(size=(n, FEATURES)) for n in SHAPE]
        u, v = (
            sum(each[:, rng.permutation(FEATURES)].reshape(-1, 2, RANK).swapaxes(0, 1)) / 2**0.5
            for each in features
        )
        if self.fault == "own factors":
            u, v = (0.8 * each + 0.6 * rng.normal(size=each.shape) for each in (u, v))
        at = np.divmod(rng.choice(SHAPE[0] * SHAPE[1], size, replace=False), SHAPE[1])
        x = (u[at[0]] * v[at[1]]).sum(axis=1) / RANK**0.5
        side = int("col" in self.fault)
        own = rng.normal(size=SHAPE[side])[at[side]]
        x = SIGNAL[self.kind] * (x + 0.4 * own * self.fault.endswith("effects"))
        y = self._values(rng, x, np.exp(0.4 * own * self.fault.endswith("noise")))
        table = pd.DataFrame({"row": at[0], "col": at[1], "value": y})
        return ip.Data(table, row_features=features[0], col_features=features[1])

    def _values(self, rng: np.random.Generator, x: np.ndarray, scale: np.ndarray) -> np.ndarray:
        fault = self.fault
        if self.kind == "bits":
            return rng.random(x.size) < special.expit(x)
        if self.kind == "real":
            noise = rng.standard_t(3, x.size) if fault == "tails" else rng.normal(size=x.size)
            y = x + 0.5 * scale * (rng.exponential(size=x.size) - 1 if fault == "skew" else noise)
            y = np.round(2 * y) / 2 if fault == "rounded" else y
            return np.maximum(y, np.quantile(y, 0.1)) if fault == "limit" else y
        rate = np.exp(x + 1.5)
        if fault == "overdispersed" or fault.endswith("noise"):
            rate *= rng.gamma(3 / scale**4, scale**4 / 3)
        if fault == "tails":
            rate *= np.where(rng.random(x.size) < 0.02, 10, 1)
        y = rng.poisson(rate) * (rng.random(x.size) >= 0.15 * (fault == "zeros"))
        return np.minimum(y, int(np.quantile(y, 0.9))) if fault == "limit" else y


_NB = {"likelihood": "negative_binomial"}
CASES = [
    *(
        case
        for kind in LIKELIHOODS
        for case in (
            Case(kind, "plain"),
            Case(kind, "own factors"),
            Case(kind, "row effects", model={"effects": "bias"}),
            Case(kind, "plain", ("structure", "feature_structure"), {"rank": 2}),
            Case(kind, "row effects", ("row_effects",), {"effects": "none"}),
            Case(kind, "col effects", ("col_effects",), {"effects": "none"}),
            Case(kind, "own factors", ("row_factors", "col_factors"), {"effects": "bias"}),
        )
    ),
    Case("real", "rounded"),
    Case("real", "tails", model={"likelihood": "student_t"}),
    Case("real", "row noise", model={"likelihood": ip.likelihoods.Gaussian(scale_by="row")}),
    Case("real", "tails", ("tails",)),
    Case("real", "skew", ("skew",)),
    Case("real", "limit", ("lower_limit",)),
    Case("real", "row noise", ("row_noise",)),
    Case("real", "col noise", ("col_noise",)),
    Case("counts", "overdispersed", model=_NB),
    Case("counts", "overdispersed", ("dispersion",)),
    Case("counts", "zeros", ("zeros",)),
    Case("counts", "zeros", ("zeros",), _NB),
    Case("counts", "tails", ("tails",), _NB),
    Case("counts", "limit", ("upper_limit",)),
    Case("counts", "row noise", ("row_noise",), _NB),
    Case("counts", "col noise", ("col_noise",), _NB),
]


def times_flagged(case: Case, seeds: int) -> int:
    """Count the short fits in which the case's own checks fail; for a right model, any check."""
    fits = (case.imc().fit(case.data(n), random_seed=n, **SHORT | QUIET) for n in range(seeds))
    tables = (post.check().table for post in fits)
    return sum(not table.loc[list(case.checks or table.index), "ok"].all() for table in tables)
