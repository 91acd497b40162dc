"""from_pymc, and fit(sampler="nuts")."""

import subprocess
import sys

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special

import imc_prob as ip
from imc_prob._data import records_of
from imc_prob._results.fit import fit_of
from imc_prob._support.arviz import mcse
from tests.pymc.cases import QUIET, small_problem

PRICE = np.random.default_rng(2).standard_normal(32)
SOFT = ip.priors.SpikeSlab(spike_ratio=0.2)
BRIEF = {"draws": 20, "tune": 5, "chains": 2, "cores": 1, "random_seed": 0}


def run(name="gaussian", *, slope):
    data, imc = small_problem(name, offset=True)[0], ip.IMC(rank=2, likelihood=name)
    with pm.Model():
        own = pm.Normal("slope") if slope else None
        with pm.Model(name="imc"):
            imc.to_pymc(data, offset=own * PRICE if slope else None)
        idata = pm.sample(**BRIEF, **QUIET, step=pm.Metropolis([own]) if slope else None)
        pm.compute_log_likelihood(idata, progressbar=False)
    return imc, data, idata


@pytest.mark.parametrize("name", ["student_t", "ordinal"])
def test_the_posterior_has_pymcs_log_likelihood(name):
    imc, data, idata = run(name, slope=False)
    ours = imc.from_pymc(idata, data).to_idata(log_likelihood=True).log_likelihood["y"]
    # PyMC takes the log of a probability, which near 1 is only good to rounding.
    np.testing.assert_allclose(ours, idata.log_likelihood["imc::y"], rtol=1e-5, atol=1e-14)


@pytest.mark.filterwarnings("ignore:.*Pareto k")
def test_a_users_offset_is_asked_for_and_never_dropped(tmp_path):
    imc, data, idata = run(slope=True)
    post, cells = imc.from_pymc(idata, data), data.to_frame()
    offset = xr.DataArray(PRICE, dims="cell") * idata.posterior["slope"]
    expected = idata.log_likelihood["imc::y"].to_numpy()
    np.testing.assert_allclose(
        post.log_predictive(cells, offset=offset),
        special.logsumexp(expected, axis=(0, 1)) - np.log(40),
    )
    shift = post.predict(cells, offset=offset)["mean"] - post.predict(cells, offset=0)["mean"]
    np.testing.assert_allclose(shift, offset.mean(["chain", "draw"]))
    assert set(post.idata.posterior.data_vars) == {"sigma", "x"}

    complete = imc.from_pymc(idata, data, offset=offset)
    np.testing.assert_allclose(complete.to_idata(log_likelihood=True).log_likelihood["y"], expected)
    assert ip.compare({"slope": complete})["elpd"].item() < expected.mean(axis=(0, 1)).sum()
    assert post.effective_rank <= 2 and len(post.coefficients()) == 12
    for call in (
        lambda: post.loo(),
        lambda: next(fit_of(post).predictor().thinned(20).blocks(records_of(data).cells(data))),
        lambda: complete.predict(cells),
        lambda: post.sample_cells(cells),
        lambda: post.log_predictive(cells),
        lambda: post.to_idata(log_likelihood=True),
        lambda: post.to_idata(posterior_predictive=True),
    ):
        with pytest.raises(ValueError, match="offset of your own"):
            call()
    with pytest.raises(ValueError, match=r"\(2, 20, 5\), not \(2, 20, 32\)"):
        post.predict(cells[:5], offset=offset)
    with pytest.raises(TypeError, match="not a function"):
        post.predict(cells, offset=lambda cells: offset)
    with pytest.raises(ValueError, match="to_netcdf"):
        post.save(tmp_path / "fit.nc")


def test_an_offset_that_was_not_sampled_is_refused():
    imc, data, idata = run(slope=True)
    offset = idata.posterior["slope"].to_numpy()[..., None] * PRICE
    swapped = offset[..., [1, 0, *range(2, 32)]]
    for wrong in (swapped, offset[::-1], offset + 0.01, offset.mean(axis=(0, 1)), 0):
        with pytest.raises(ValueError, match="not the offset that was sampled"):
            imc.from_pymc(idata, data, offset=wrong)
    imc.from_pymc(idata.isel(draw=slice(5, None)), data, offset=offset[:, 5:].astype("float32"))
    del idata.posterior["imc::imc_offset_mean"]  # as in the draws of an earlier release
    imc.from_pymc(idata, data, offset=offset)


def test_each_matrix_has_its_own_record_of_a_random_offset():
    data, imc = small_problem()[0], ip.IMC(rank=1, likelihood="gaussian", effects="none")
    with pm.Model():
        own = pm.Normal("own")
        for name, offset in {"level": own, "slope": own * PRICE, "fixed": PRICE}.items():
            with pm.Model(name=name):
                imc.to_pymc(data, offset=offset)
        idata = pm.sample(**BRIEF, **QUIET, step=pm.Metropolis([own]))
    assert "fixed::imc_offset_mean" not in idata.posterior
    level = idata.posterior["own"].to_numpy()[..., None]
    for name, offset in {"level": level, "slope": level * PRICE, "fixed": PRICE}.items():
        imc.from_pymc(idata, data, offset=offset, name=name)
    with pytest.raises(ValueError, match="not the offset that was sampled"):
        imc.from_pymc(idata, data, offset=level, name="slope")


def test_other_draws_are_refused():
    data, imc = small_problem()[0], ip.IMC(rank=2, prior="normal", effects="none")
    model = imc.to_pymc(data)
    idata = pm.sample(**BRIEF, **QUIET, model=model)
    with pytest.raises(ValueError, match="another IMC or other data"):
        ip.IMC(rank=2, prior="laplace", effects="none").from_pymc(idata, data)
    with pytest.raises(ValueError, match="another IMC or other data"):
        imc.from_pymc(idata, small_problem(offset=True)[0])
    with pytest.raises(TypeError, match=r"whole result of pm\.sample"):
        imc.from_pymc(idata.posterior, data)
    with pytest.raises(ValueError, match="and these are not"):
        imc.from_pymc(idata, data, offset=0)
    with pytest.raises(ValueError, match="reordered along 'row_feature'"):
        imc.from_pymc(idata.isel(row_feature=[2, 1, 0]), data)
    with pytest.raises(ValueError, match="lacks 'P_scale', 'sigma'"):
        imc.from_pymc(pm.sample(**BRIEF, **QUIET, model=model, var_names=["P", "Q"]), data)
    idata.observed_data["y"][0] = 99
    with pytest.raises(ValueError, match="not observed at the values"):
        imc.from_pymc(idata, data)


def test_draws_of_the_latent_term_give_x_and_nothing_more():
    data, imc = small_problem(offset=True)[0], ip.IMC(rank=1, prior="normal", effects="none")
    with pm.Model():
        x = pm.Deterministic("x", imc.latent(data))
        pm.Logistic("y", x, 1.0, observed=data.to_frame()["value"])
        idata = pm.sample(**BRIEF, **QUIET, step=pm.NUTS(max_treedepth=2, early_max_treedepth=2))
    post = imc.from_pymc(idata, data)
    np.testing.assert_allclose(post.sample_cells(data.to_frame()), idata.posterior["x"])
    assert "your own" in repr(post)
    for call in (post.predict, post.log_predictive, lambda c: post.sample_cells(c, kind="mean")):
        with pytest.raises(ValueError, match="likelihood is yours"):
            call(data.to_frame())


def test_nuts_refuses_a_point_mass():
    with pytest.raises(ValueError, match=r"SpikeSlab\(spike_ratio="):
        ip.IMC(rank=2).fit(small_problem()[0], sampler="nuts")


def test_nuts_without_draws_refuses_to_answer_unless_it_converged(monkeypatch, tmp_path):
    data, imc = small_problem()[0], ip.IMC(rank=1, likelihood="gaussian", prior="normal")
    good, cells = fit_of(imc.fit(data, progressbar=False, cores=1)).draws, data.to_frame()

    def fit(divergences, **options):
        stats = {"diverging": np.arange(good.size).reshape(good.shape) < divergences}
        arrays = {each: good.by_chain(each) for each in good}
        monkeypatch.setattr("imc_prob._pymc.nuts.sample_nuts", lambda *_: (arrays, stats))
        return imc.fit(data, sampler="nuts", **options)

    expected = fit(0).predict(cells)["mean"]
    with pytest.warns(ip.ConvergenceWarning, match="will refuse"):
        post = fit(3)
    post.save(tmp_path / "fit.nc")
    for each in (post, ip.load(tmp_path / "fit.nc")):
        with pytest.raises(ip.NotConvergedError, match=r"target_accept\. The ways on: post.check"):
            each.predict(cells)
    np.testing.assert_allclose(post.allow_unconverged().predict(cells)["mean"], expected)
    with pytest.warns(ip.ConvergenceWarning, match=r"not converged\."):
        np.testing.assert_allclose(fit(3, draws=1000).predict(cells)["mean"], expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::imc_prob.ConvergenceWarning")
def test_nuts_agrees_with_gibbs_and_repeats_itself():
    data = small_problem("poisson", offset=True)[0]
    imc = ip.IMC(rank=1, likelihood="poisson", prior=("laplace", SOFT))
    options = {"chains": 2, "draws": 800, "tune": 400, "progressbar": False}
    nuts, gibbs = (imc.fit(data, sampler=each, cores=2, **options) for each in ("nuts", "gibbs"))
    first, second = (each.sample_cells(data.to_frame()).to_numpy() for each in (nuts, gibbs))
    for f in (np.positive, np.square):
        z = (f(first) - f(second)).mean(axis=(0, 1)) / np.hypot(mcse(f(first)), mcse(f(second)))
        assert np.abs(z).max() < 4
    print(f"largest |z|: {np.abs(z).max():.2f}")
    assert (nuts.idata.sample_stats["n_steps"] > 0).all()
    again = imc.fit(data, sampler="nuts", cores=1, **options | {"draws": 10})
    np.testing.assert_array_equal(again.sample_cells(data.to_frame()), first[:, :10])


SCRIPT = """
import multiprocessing
import os
import numpy as np
import imc_prob as ip

multiprocessing.set_start_method("spawn", force=True)
os.fork = None
print("ran")
data = ip.Data.from_matrix(np.arange(12.0).reshape(4, 3))
model = ip.IMC(rank=1, prior="normal", effects="none")
model.fit(data, sampler="nuts", draws=10, tune=10, chains=2, cores=2, progressbar=False)
"""


@pytest.mark.slow
def test_nuts_needs_no_main_guard_and_no_fork(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, check=True)
    assert done.stdout.count("ran") == 1
