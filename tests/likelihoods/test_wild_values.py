import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import imc_prob as ip
from imc_prob._results.fit import fit_of
from imc_prob.likelihoods._robust import centre_and_spread

RNG = np.random.default_rng(0)
USUAL = {
    "normal": RNG.normal(5, 2, 1000),
    "skewed": RNG.lognormal(0, 1, 1000),
    "mostly tied": np.where(RNG.random(1000) < 0.9, 5, RNG.normal(7, 1, 1000)),
    "bits": (RNG.random(1000) < 0.01) * 1.0,
}


@pytest.mark.parametrize("wild", [[], [999_999], [-9999] * 5, [1e4, -1e9, 1e50]])
@pytest.mark.parametrize("name", USUAL)
def test_wild_values_do_not_set_the_sizes(name, wild):
    values = USUAL[name]
    assert_allclose(centre_and_spread(np.r_[values, wild]), (values.mean(), values.std()))


def test_nor_does_a_frequent_missing_value_code():
    values = USUAL["normal"]
    assert_allclose(centre_and_spread(np.r_[values, [-999] * 400])[1], values.std())


def test_a_real_minority_counts():
    values = np.r_[USUAL["normal"], 1e4 + USUAL["normal"][:150]]
    assert_allclose(centre_and_spread(values), (values.mean(), values.std()))


def test_check_names_a_code_that_was_called_real(shop):
    y = np.where(np.arange(200) % 20, USUAL["normal"][:200], -999).reshape(20, 10)
    post = shop.fit(ip.IMC(1, likelihood="student_t"), ip.Data.from_matrix(y, real=-999))
    assert "code for a missing value" in post.check().advice.splitlines()[0]


def survey(first=None):
    rng = np.random.default_rng(0)
    depth, mass = rng.normal(size=(41, 1)), rng.normal(size=(21, 1))
    y = depth @ mass.T + rng.normal(0, 0.2, (41, 21))
    y[0, 0], y[40], y[:, 20] = first or y[0, 0], np.nan, np.nan
    return ip.Data.from_matrix(y, row_features=depth, col_features=mass, real=first)


@pytest.mark.parametrize("call", ["fit", "fit_map"])
def test_one_wild_value_leaves_other_cells_alone_under_student_t(shop, call):
    cells = pd.DataFrame({"row": [5, 40, 5, 40], "col": [5, 5, 20, 20]})
    model = ip.IMC(2, likelihood="student_t")
    fit = (
        model.fit_map
        if call == "fit_map"
        else lambda data: shop.fit(model, data, draws=300, tune=100)
    )
    clean, spoilt = (fit(survey(first)).predict(cells) for first in (None, 812_345))
    assert_allclose(spoilt["mean"], clean["mean"], atol=0.05)
    if call == "fit":
        assert_allclose(spoilt.eval("upper - lower"), clean.eval("upper - lower"), rtol=0.2)


@pytest.mark.parametrize("likelihood", ["gaussian", "laplace"])
def test_other_noise_warns_of_it(shop, likelihood):
    with pytest.warns(UserWarning, match="812345.*missing=.*student_t"):
        shop.fit(ip.IMC(1, likelihood=likelihood), survey(812_345), draws=1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(6, 5), (30, 12)])
def test_auto_is_neither_spoilt_nor_warned_wherever_a_wild_value_lies(shape):
    for place in range(shape[1] + 1, shape[1] + 9):  # the trials hold out some of these
        y = np.random.default_rng(0).normal(size=shape)
        y.flat[place] = 812
        data = ip.Data.from_matrix(y)
        likelihood = fit_of(ip.IMC(1).sample_prior(data, draws=1)).problem.likelihood
        assert likelihood.ignores_outliers


@pytest.mark.filterwarnings("error")
def test_nor_is_a_column_of_its_own():
    y = np.column_stack([np.r_[5123, USUAL["normal"][:99] + 100], np.arange(100) % 2])
    found = fit_of(ip.IMC(1).sample_prior(ip.Data.from_matrix(y), draws=1)).problem.likelihood
    assert found.families["0"].ignores_outliers
