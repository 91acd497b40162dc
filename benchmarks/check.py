"""How often `Posterior.check` flags each misfit and a right model, and what it costs.

Each case is fitted briefly for several seeds. The cost is set against a default fit's.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

import imc_prob as ip
from benchmarks.measure import QUIET, cpu_seconds, show

LIKELIHOODS = {"real": "gaussian", "counts": "poisson", "bits": "bernoulli"}
# A bit says less than a number, so bits get more cells and a larger signal.
OBSERVED = {"real": 2000, "counts": 2000, "bits": 4000}
SIGNAL = {"real": 1.0, "counts": 0.8, "bits": 2.5}
SHAPE, FEATURES, RANK = (90, 60), 6, 3
SHORT: dict[str, Any] = {"draws": 100, "tune": 150, "chains": 1, "thin": 1, "cores": 1}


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


def fitted(case: Case, seed: int, folder: Path | None = None) -> Any:
    """Give a short fit, kept in the folder if there is one."""
    path = folder and folder / f"{''.join(filter(str.isalnum, case.name))}_{seed}.nc"
    if path and path.exists():
        return ip.load(path)
    post = case.imc().fit(case.data(seed), random_seed=seed, **SHORT | QUIET)
    if path:
        post.save(path)
    return post


def rates(case: Case, seeds: range, fit: Callable[[Case, int], Any]) -> dict[str, Any]:
    """Count the seeds in which the case's own checks fail; for a right model, any check."""
    tables = [fit(case, seed).check().table for seed in seeds]
    own = [table.loc[list(case.checks or table.index)] for table in tables]
    others = Counter(name for t in tables for name in t.index[~t["ok"]] if name not in case.checks)
    return {
        "case": case.name,
        "model is": "wrong" if case.checks else "right",
        "flagged": f"{sum(not table['ok'].all() for table in own)}/{len(seeds)}",
        "median score": np.median([table["score"].max() for table in own]),
        "other checks": ", ".join(f"{name} {count}" for name, count in others.most_common(3)),
    }


def cost(name: str, model: ip.IMC, data: ip.Data) -> dict[str, Any]:
    """Set the CPU time of a check against the least that a default fit takes: with thin=1."""
    model.fit(data, **SHORT | QUIET).check()  # compiles
    post, fitting = cpu_seconds(lambda: model.fit(data, thin=1, cores=1, progressbar=False))
    checking = cpu_seconds(post.check)[1]
    return {"case": name, "fit s": fitting, "check s": checking, "ratio": checking / fitting}


def costs() -> list[dict[str, Any]]:
    """Measure the cost for each kind of value, and for the fastest fits."""
    lines = [cost(case.name, case.imc(), case.data(0)) for case in CASES[:21:7]]
    for shape, size in (((20, 15), 150), ((400, 300), 20_000)):
        sim = ip.simulate(shape=shape, n_features=(5, 5), rank=2, density=0.4, n_observed=size)
        lines.append(
            cost(f"{size} cells, rank=2 effects=none", ip.IMC(2, effects="none"), sim.data)
        )
    return lines


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--fits", type=Path, help="a folder that keeps the fits")
    options = parser.parse_args()
    seeds = range(options.seeds)
    show("Flags", [rates(c, seeds, lambda *key: fitted(*key, options.fits)) for c in CASES])
    show("Cost", costs())
