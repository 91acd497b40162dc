"""PyMC sees the lognormal's values, and never their logarithms."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import imc_prob as ip
from tests.pymc.cases import QUIET, small_problem


@pytest.mark.parametrize("limits", [False, True])
def test_draws_densities_and_predictions_are_of_the_values(limits):
    table = small_problem("lognormal")[0].to_frame()
    y, side = (
        table["value"].to_numpy(),
        np.resize(["none", "left", "none", "right"][: 1 + 3 * limits], 32),
    )
    data = ip.Data(table.assign(side=side), censored="side" if limits else None)
    imc = ip.IMC(1, likelihood="lognormal", prior="normal", effects="none")
    with imc.to_pymc(data):
        idata = pm.sample(20, tune=5, chains=2, cores=1, random_seed=0, **QUIET)
        pm.compute_log_likelihood(idata, progressbar=False)
        new = pm.sample_posterior_predictive(idata, random_seed=0, progressbar=False)
    assert_allclose(idata.observed_data["y"], y)
    post, sigma = imc.from_pymc(idata, data), idata.posterior["sigma"].to_numpy()[..., None]
    x = (idata.posterior["P"].values @ idata.posterior["Q"].values)[..., table["row"], table["col"]]
    law = stats.lognorm(sigma, scale=np.exp(x))
    expected = np.select(
        [side == "left", side == "right"], [law.logcdf(y), law.logsf(y)], law.logpdf(y)
    )
    assert_allclose(idata.log_likelihood["y"], expected, rtol=1e-6)
    ours = post.to_idata(log_likelihood=True, posterior_predictive=True)
    assert_allclose(ours.log_likelihood["y"], expected, rtol=1e-5)
    assert_allclose(ours.observed_data["y"], y)
    assert_allclose(post.sample_cells(table, kind="mean"), law.mean(), rtol=1e-5)
    for each in (new, ours):
        places = law.cdf(each.posterior_predictive["y"].to_numpy())[..., side == "none"]
        assert stats.kstest(places.ravel(), "uniform").pvalue > 1e-4
