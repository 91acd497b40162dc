"""Bayesian inductive matrix completion."""

from importlib import import_module as _import_module
from typing import Any as _Any

from imc_prob import datasets, features, likelihoods, priors
from imc_prob._data import Data, train_test_split
from imc_prob._imc import IMC, load
from imc_prob._results.check.diagnostics import ConvergenceWarning, NotConvergedError
from imc_prob._results.point_estimate import PointEstimate
from imc_prob._results.posterior import Posterior
from imc_prob._studies.certify import certify
from imc_prob._studies.compare import compare
from imc_prob._studies.cross_validation import cross_validate
from imc_prob._studies.methods import feature_table
from imc_prob._studies.study import paper_study, run_study
from imc_prob._theory.bound import error_bound
from imc_prob._theory.comparison import compare_to_bound
from imc_prob._theory.simulation import simulate
from imc_prob._theory.truth import Truth

__all__ = [
    "IMC",
    "ConvergenceWarning",
    "Data",
    "NotConvergedError",
    "PointEstimate",
    "Posterior",
    "Truth",
    "certify",
    "compare",
    "compare_to_bound",
    "cross_validate",
    "datasets",
    "error_bound",
    "feature_table",
    "features",
    "likelihoods",
    "load",
    "paper_study",
    "priors",
    "run_study",
    "simulate",
    "train_test_split",
]


def __getattr__(name: str) -> _Any:
    # These load PyMC or matplotlib, so they wait until they are asked for.
    if name == "GibbsStep":
        return _import_module("imc_prob._pymc.step").GibbsStep
    if name == "pymc_cells":
        return _import_module("imc_prob._pymc.cells").pymc_cells
    if name == "plots":
        return _import_module("imc_prob.plots")
    raise AttributeError(f"module 'imc_prob' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "GibbsStep", "plots", "pymc_cells"]
