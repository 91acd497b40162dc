"""The study of the paper's own models, ready made."""

from functools import partial
from typing import Any

from imc_prob import likelihoods
from imc_prob._imc import IMC
from imc_prob._studies.study import run_study
from imc_prob._studies.study_tables import Study

_NOISES = [likelihoods.Gaussian(0.5), likelihoods.Laplace(0.5), likelihoods.Poisson()]
_SETTINGS = {"shape": (200, 200), "n_features": (12, 12), "rank": 2, "density": 0.25}
_SETTINGS |= {"likelihood": [*_NOISES, likelihoods.Bernoulli()], "n_observed": [1000, 4000, 16_000]}


def paper_study(settings: dict[str, Any] | None = None, **options: Any) -> Study:
    """Study both sparse priors under the paper's four likelihoods, against the number of cells.

    Each prior gives a posterior (2 chains of 500 draws) and a point estimate: estimator (4), on the
    grid and at the penalty that its bound needs, and its l1 relaxation. All have
    ``effects="none"``, and know the rank and the noise. The figure is
    ``plots.error_scaling(study, y=["divergence", "error"])``.

    Parameters
    ----------
    settings : dict, optional
        Changes to the settings, which are a 200 x 200 matrix of rank 2, with 12 features a side,
        a density of 0.25, and 1,000, 4,000 and 16,000 cells.
    **options
        For `run_study`, such as ``replicates``, ``executor`` and ``path``.
    """
    sparse, laplace = (IMC(prior=each, effects="none") for each in ("spike_slab", "laplace"))
    sampling: dict[str, Any] = {"draws": 500, "tune": 200, "chains": 2}
    methods = {
        "spike-and-slab posterior": partial(sparse.fit, **sampling),
        "Laplace posterior": partial(laplace.fit, **sampling),
        "estimator (4)": partial(sparse.fit_map, penalty="direct", grid_bits=8),
        "l1 estimate": laplace.fit_map,
    }
    return run_study(methods, _SETTINGS | (settings or {}), match=["likelihood", "rank"], **options)
