"""The trial fits by which ``likelihood="auto"`` judges the shape of the noise."""

import warnings
from dataclasses import replace

import numpy as np
from scipy import special

from imc_prob._data import Data, records_of
from imc_prob._gibbs.chain import Chain
from imc_prob._model.problem import Problem
from imc_prob._model.spec import Spec, as_prior_pair
from imc_prob._runs.budget import require_sampler_memory
from imc_prob._support.threads import single_threaded_blas
from imc_prob._support.types import Array
from imc_prob.likelihoods._base import Likelihood

_RANK, _IDS_PER_COMPONENT = 15, 3  # more components than this would pass for noise
_SWEEPS = 20  # after the chain's start; the later half is scored
_LEAST_TAIL = 1e-15


def with_likelihood(spec: Spec, data: Data) -> Spec:
    """Settle "auto", from the data alone: no seed or other argument has a say."""
    records = records_of(data)
    rank = int(
        np.clip(min(len(side.ids) for side in records.sides) // _IDS_PER_COMPONENT, 1, _RANK)
    )

    def trial(likelihood: Likelihood) -> tuple[float, Array]:
        # A flexible mean, so that what a smaller model would miss is not taken for noise.
        with warnings.catch_warnings(action="ignore"), single_threaded_blas():
            problem = Problem.build(
                Spec(rank, likelihood, as_prior_pair("spike_slab"), "full"), data
            )
            require_sampler_memory(problem, 1, 1, 1.0, 1)
            chain, outcome, totals = Chain(problem, np.random.default_rng(0)), problem.outcome, []
            chain.start()
            for sweep in range(_SWEEPS):
                chain.warm_up(sweep)
                totals.append(chain.log_likelihood())
        params = outcome.at_cells(chain.state(), outcome.at)
        places = np.mean(outcome.likelihood.places(outcome.y, chain.x, params), axis=0)
        z = np.empty(places.size)
        z[outcome.index] = special.ndtri(np.clip(places, _LEAST_TAIL, 1 - _LEAST_TAIL))
        return float(np.mean(totals[_SWEEPS // 2 :])) / z.size, z

    return replace(spec, likelihood=spec.likelihood.chosen(records, trial))
