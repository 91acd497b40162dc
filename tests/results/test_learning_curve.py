"""The forecast of the error, against a closed form and against real refits."""

import numpy as np
import pandas as pd
import pytest

import imc_prob as ip


@pytest.fixture(scope="module")
def post(method):
    """A full matrix of biases alone, whose error is known: sigma^2 (rows + columns - 1) / m."""
    rng = np.random.default_rng(0)
    y = 3 * rng.normal(size=(40, 1)) + 3 * rng.normal(size=30) + rng.normal(size=(40, 30))
    return method(1, ip.likelihoods.Gaussian(1.0), effects="bias")(ip.Data.from_matrix(y))


def test_the_error_of_biases_falls_as_least_squares_says(post):
    curve = post.learning_curve([4800, 1200, 2400], progressbar=False)
    assert list(curve.index) == [4800, 1200, 2400]
    # Two chains give 16 squared distances in 69 dimensions; uneven counts add up to 2%.
    expected = 69 / curve.index.to_numpy()
    np.testing.assert_allclose(curve["own_error"], expected, rtol=0.02 + 4 * np.sqrt(2 / 69 / 16))
    assert post.learning_curve(2400, progressbar=False).equals(curve.loc[[2400]])
    ax = ip.plots.learning_curve(curve)
    assert np.array_equal(ax.lines[0].get_xydata(), curve["own_error"].sort_index().reset_index())


def test_own_effects_that_do_not_show_give_two_forecasts(post, simulate, method):
    """This truth has none, so the error should fall about as 1 / m."""
    assert post.learning_curve(2400, progressbar=False).eval("pessimistic == own_error").all()
    data = simulate(shape=(80, 80), n_observed=800).data
    curve = method(2)(data).learning_curve([data.n_observed, 6400], progressbar=False)
    now, later = curve["own_error"] * curve.index
    assert 1 / 2 < later / now < 2 < curve.loc[6400, "pessimistic"] * 6400 / now


def test_what_cannot_be_forecast_is_refused(post, shop):
    for sizes, said in (([600], "at least 1200"), ([], "empty"), ([10**13], "Lower sizes")):
        with pytest.raises((ValueError, MemoryError), match=said):
            post.learning_curve(sizes)
    sides = np.resize(["none", "none", "right"], len(shop.observations))
    censored = shop.data(shop.observations.assign(side=sides), censored="side")
    with pytest.raises(ValueError, match="which new values would be censored"):
        shop.fit(ip.IMC(2, likelihood="gaussian"), censored).learning_curve([400])
    with pytest.raises(TypeError, match="learning_curve"):
        ip.plots.learning_curve(pd.DataFrame())


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", [ip.likelihoods.Gaussian(0.5), "bernoulli"])
def test_the_forecast_is_near_real_refits(simulate, method, likelihood):
    def fit(size):
        found = simulate(shape=(100, 100), n_observed=size, likelihood=likelihood, signal_sd=2.0)
        return method(3, likelihood, draws=300, tune=300)(found.data)

    first = fit(1500)
    for refit in map(fit, (3000, 6000)):
        size = refit.data.n_observed
        forecast, real = (each.learning_curve(size)["own_error"].item() for each in (first, refit))
        assert 1 / 1.5 < forecast / real < 1.5
