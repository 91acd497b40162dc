"""With nutpie installed, which PyMC 6 prefers wherever NUTS would own every variable."""

import numpy as np
import pymc as pm
import pytensor
import pytest

import imc_prob as ip
from tests.pymc.cases import QUIET, small_problem

MODEL = ip.IMC(rank=1, likelihood=ip.likelihoods.Gaussian(1.0), prior="normal", effects="none")
POOLED = ip.IMC(rank=2, prior=ip.priors.SpikeSlab(spike_ratio=0.4))


def test_nutpie_is_not_preferred_to_our_step():
    with MODEL.to_pymc(small_problem()[0]):
        idata = pm.sample(5, tune=5, chains=1, random_seed=0, **QUIET)
    assert idata.posterior.attrs["inference_library"] == "pymc"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*GibbsStep")
@pytest.mark.parametrize("model", [MODEL, POOLED], ids=["plain", "pooled"])
def test_nutpie_samples_the_posterior_that_the_gibbs_sampler_does(model, shop):
    data = small_problem()[0]
    with model.to_pymc(data), pytensor.config.change_flags(mode="NUMBA"):
        idata = pm.sample(
            1000, tune=300, chains=2, cores=1, nuts_sampler="nutpie", random_seed=0, **QUIET
        )
    assert idata.posterior.attrs["inference_library"] == "nutpie"
    fits = model.from_pymc(idata, data), shop.fit(model, data, draws=1000, thin=2)
    x = [fit.idata.posterior["x"].to_numpy().reshape(40, 50, -1) for fit in fits]
    batches = np.mean(x, axis=2)  # (sampler, batch, cell)
    error = np.sqrt(batches.var(axis=1, ddof=1).sum(axis=0) / 40)
    assert np.abs(np.subtract(*batches.mean(axis=1)) / error).max() < 4.5
