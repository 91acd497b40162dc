"""Censored values and trials inside PyMC: gradients, predictive draws and NUTS."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import imc_prob as ip
from imc_prob import likelihoods as lk
from imc_prob._support.arviz import mcse
from tests.pymc.cases import PYTHON, QUIET, evaluate, log_density, random_point, small_problem


def data_for(name):
    data, a, b = small_problem("poisson" if name == "binomial" else name)
    table = data.to_frame().assign(n=9 + np.arange(32) % 3)
    table["side"] = np.resize(["left", "none", "right", "none"], 32)
    columns = {"trials": "n"} if name == "binomial" else {"censored": "side", "precision": "n"}
    return ip.Data(table, row_features=a, col_features=b, **columns)


@pytest.mark.parametrize("likelihood", [lk.Gaussian(0.1), lk.Laplace(0.01), lk.StudentT(0.1, nu=4)])
def test_the_gradient_holds_far_into_both_tails(likelihood):
    imc = ip.IMC(1, likelihood=likelihood, prior=ip.priors.Normal(1.0), effects="none")
    model = imc.to_pymc(data_for(likelihood.name))
    point = random_point(model)
    gradient = evaluate(model, [pt.grad(model.logp(), model.rvs_to_values[model["P"]])], point)[0]
    up, down = (log_density(model, point | {"P": point["P"] + step}) for step in (1e-5, -1e-5))
    assert gradient.sum() == pytest.approx((up - down) / 2e-5, rel=1e-4)


@pytest.mark.parametrize("nu", [0.5, 3.0, 40.0, 1e6])
def test_the_student_t_tail_is_scipys(nu):
    z = np.array([-30, -4, -0.3, -1e-6, 1e-3, 1, 9])
    found = lk.StudentT()._pymc_log_cdf(pt.constant(z), {"nu": nu}).eval(mode=PYTHON)
    np.testing.assert_allclose(found, stats.t.logcdf(z, nu), atol=1e-6)


def test_a_copy_is_still_sampled_by_gibbs_and_predicts_true_values():
    data = data_for("gaussian")
    with ip.IMC(1).to_pymc(data).copy():
        idata = pm.sample(30, tune=5, chains=1, step=ip.GibbsStep(), random_seed=0, **QUIET)
        new = pm.sample_posterior_predictive(idata, random_seed=0, progressbar=False)
    draws, limits = new.posterior_predictive["y"].to_numpy(), data.to_frame()["value"].to_numpy()
    assert (draws < limits)[..., ::4].any()
    assert (draws > limits)[..., 2::4].any()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gaussian", "student_t", "binomial"])
def test_nuts_agrees_with_gibbs(name):
    data, imc = data_for(name), ip.IMC(1, likelihood=name, prior="normal", effects="none")
    options = {"draws": 800, "tune": 400, "chains": 2, "cores": 1, "progressbar": False}
    options["compute_convergence_checks"] = False
    first, second = (
        imc.fit(data, sampler=sampler, **options).sample_cells(data).to_numpy()
        for sampler in ("gibbs", "nuts")
    )
    for power in (1, 2):
        gap = (first**power - second**power).mean(axis=(0, 1))
        assert np.abs(gap / np.hypot(mcse(first**power), mcse(second**power))).max() < 4.5
