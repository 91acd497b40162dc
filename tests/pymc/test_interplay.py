"""Fits and graphs in the hands of PyMC's and ArviZ's own functions."""

import pickle
import tracemalloc

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import imc_prob as ip
from imc_prob._support.arviz import native
from tests.pymc.cases import QUIET, small_problem


def factors_of(post):
    group = post.idata["factors"]
    return group if isinstance(group, xr.Dataset) else group.to_dataset()


@pytest.mark.parametrize(
    ("name", "prior", "effects"),
    [("gaussian", "spike_slab", "full"), ("poisson", ("laplace", "spike_slab"), "bias")],
)
def test_pymc_reads_the_factors_as_the_fit_does(name, prior, effects, shop):
    model, data = ip.IMC(2, likelihood=name, prior=prior, effects=effects), shop.data()
    post = shop.fit(model, draws=20)
    factors, cells = factors_of(post), data.to_frame()
    with model.to_pymc(data) as graph:
        assert {rv.name for rv in graph.free_RVs} <= set(factors)
        density = pm.compute_log_likelihood(
            native({"posterior": factors}), extend_inferencedata=False, progressbar=False
        )
        drawn = pm.sample_posterior_predictive(factors, random_seed=0, progressbar=False)
    assert_allclose(density["y"], post.to_idata(log_likelihood=True).log_likelihood["y"], 1e-5)
    mean = post.sample_cells(cells, kind="mean").to_numpy()
    variance = mean if name == "poisson" else factors["sigma"].to_numpy()[..., None] ** 2
    squares = ((drawn["posterior_predictive"]["y"].to_numpy() - mean) ** 2 / variance).ravel()
    assert abs(squares.mean() - 1) < 4.5 * stats.sem(squares)


def test_helpers_take_no_memory_until_read_and_then_behave_as_arrays(shop, tmp_path):
    data = ip.simulate(shape=(1500, 10), n_features=(2, 2), rank=1, n_observed=5000).data
    post = shop.fit(ip.IMC(5), data, draws=100, tune=5, chains=1)
    size = post.to_idata().factors["row_residual"].nbytes
    tracemalloc.start()
    post.to_idata()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size / 2

    post = shop.fit()
    factors = factors_of(post)
    assert_array_equal(factors["P_slab"] * factors["P_included"], factors["P"])
    last = factors.isel(draw=[-1, 0], chain=1)
    assert_allclose(last["row_residual_z"] * last["row_residual_sd"], last["row_residual"])
    factors.to_netcdf(tmp_path / "factors.nc", engine="h5netcdf")
    for copy in (pickle.loads(pickle.dumps(factors)), xr.load_dataset(tmp_path / "factors.nc")):
        assert_array_equal(copy["Q_slab"], post.to_idata().factors["Q_slab"])


@pytest.mark.parametrize(("precision", "size"), [("float64", 3e9), ("float32", 1e5)])
@pytest.mark.parametrize("name", ["poisson", "negative_binomial"])
def test_large_counts_reach_pymc_exactly(name, precision, size):
    counts = np.random.default_rng(0).poisson(size, (4, 3))
    with pytensor.config.change_flags(floatX=precision):
        graph = ip.IMC(1, likelihood=name).to_pymc(ip.Data.from_matrix(counts))
    assert_array_equal(graph.rvs_to_values[graph["y"]].data, counts.ravel())


def test_counts_that_single_precision_would_round_are_refused():
    data = ip.Data.from_matrix([[1, 2**24 + 1], [2, 3]])
    with pytensor.config.change_flags(floatX="float32"), pm.Model() as model:
        with pytest.raises(ValueError, match=r"round the count 16777217.*float64"):
            ip.IMC(1, likelihood="poisson").to_pymc(data)
        assert not model.named_vars


@pytest.mark.parametrize(
    ("precision", "unit"), [("float32", "ns"), ("float64", "s"), ("float64", "us")]
)
def test_from_pymc_in_single_precision_and_with_dates_as_ids(precision, unit):
    table = small_problem()[0].to_frame()
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(table["row"], "D")
    data, model = ip.Data(table.assign(row=days.dt.as_unit(unit))), ip.IMC(1, effects="bias")
    with pytensor.config.change_flags(floatX=precision), model.to_pymc(data):
        idata = pm.sample(25, tune=5, chains=1, random_seed=0, **QUIET)
        expected = pm.compute_log_likelihood(idata, extend_inferencedata=False, progressbar=False)
    found = model.from_pymc(idata, data).to_idata(log_likelihood=True).log_likelihood["y"]
    assert_allclose(found, expected["y"], rtol=1e-3)
    with pytest.raises(ValueError, match="reordered along 'row'"):
        model.from_pymc(idata.isel(row=slice(None, None, -1), missing_dims="ignore"), data)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["gibbs", "nuts"])
def test_arviz_plots_the_idata_as_it_is(sampler, shop):
    plt.switch_backend("agg")
    model = ip.IMC(1, likelihood="gaussian", prior="normal", effects="none")
    idata = shop.fit(model, sampler=sampler).idata
    assert len(az.summary(idata)) == 202
    for plot in [az.plot_trace, az.plot_forest, *[az.plot_energy] * (sampler == "nuts")]:
        plot(idata)
        assert any(axes.has_data() for axes in plt.gcf().axes)
        plt.close("all")
