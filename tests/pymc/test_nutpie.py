"""With nutpie installed, which PyMC 6 prefers wherever NUTS would own every variable."""

import pymc as pm
import pytest

import imc_prob as ip
from tests.pymc.cases import QUIET, small_problem
from tests.pymc.test_step import sample, with_slope

MODEL = ip.IMC(rank=1, likelihood=ip.likelihoods.Gaussian(1.0), prior="normal", effects="none")


def test_nutpie_is_not_preferred_to_our_step():
    with MODEL.to_pymc(small_problem()[0]):
        idata = pm.sample(5, tune=5, chains=1, random_seed=0, **QUIET)
    assert idata.posterior.attrs["inference_library"] == "pymc"


@pytest.mark.slow
def test_an_external_sampler_gets_every_variable():
    idata = sample(with_slope(), cores=1, nuts_sampler="nutpie")
    assert idata.posterior["P"].shape == (2, 10, 3, 2)
