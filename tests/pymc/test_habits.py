"""What a user of PyMC expects: pm.set_data, predictive draws, shared factors and verdicts."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import imc_prob as ip
from imc_prob import likelihoods as lk
from tests.pymc.cases import QUIET, evaluate, small_problem
from tests.pymc.test_interplay import factors_of

pytestmark = pytest.mark.filterwarnings("ignore::imc_prob.ConvergenceWarning")

BRIEF = {"draws": 40, "tune": 20, "chains": 1, "random_seed": 0} | QUIET
SHORT = {"draws": 100, "tune": 50, "chains": 1, "thin": 1, "progressbar": False}
PLAIN = ip.IMC(1, likelihood="gaussian", prior="normal", effects="none")


def table(seed, size):
    rng = np.random.default_rng(seed)
    rows, cols = rng.permutation(np.arange(size) % 6), rng.permutation(np.arange(size) % 5)
    frame = pd.DataFrame({"row": np.array(list("fedcba"))[rows], "col": 40 - 10 * cols})
    frame["known"], frame["price"] = rng.normal(0, 2, (2, size))
    frame["n"] = rng.integers(1, 30, size)
    frame["value"] = rng.binomial(frame["n"], (rows + 1) / 8)
    return frame


def predictive(draws):
    found = pm.sample_posterior_predictive(draws, random_seed=0, progressbar=False)
    return found.posterior_predictive["y"].to_numpy()


@pytest.mark.parametrize("size", [40, 17])
@pytest.mark.parametrize(
    ("likelihood", "roles"),
    [
        (lk.Gaussian(scale_by="row"), {"precision": "n", "cell_features": ["price"]}),
        ("binomial", {"trials": "n", "offset": "known"}),
    ],
)
def test_set_data_predicts_as_the_posterior_does(likelihood, roles, size):
    data, cells = ip.Data(table(0, 40), **roles), table(1, size).drop(columns="value")
    model = ip.IMC(2, likelihood=likelihood)
    post = model.fit(data, **SHORT)
    with model.to_pymc(data):
        pm.set_data(ip.pymc_cells(cells))
        drawn = predictive(factors_of(post))
    # Given a draw of the parameters, both are noise around the same mean, and of the same size.
    mean = post.sample_cells(cells, kind="mean").to_numpy()
    theirs, ours = drawn - mean, post.sample_cells(cells, kind="observation").to_numpy() - mean
    spread = post.predict(cells)["sd"].to_numpy()
    assert np.abs(theirs.mean(axis=(0, 1)) / spread).max() < 4.5 / np.sqrt(100)
    gaps = ((theirs**2 - ours**2) / spread**2).ravel()
    assert abs(gaps.mean()) < 4.5 * stats.sem(gaps)


def test_set_data_goes_with_an_offset_of_data_in_a_nested_model():
    lines, cells = table(0, 40), table(1, 9)
    data, model = ip.Data(lines), ip.IMC(1, likelihood=lk.Gaussian(1e-3), effects="bias")
    with pm.Model():
        offset = pm.Normal("slope") * pm.Data("price", lines["price"])
        with pm.Model(name="imc"):
            model.to_pymc(data, offset=offset)
        idata = pm.sample(**BRIEF, step=pm.Metropolis([pm.modelcontext(None)["slope"]]))
        pm.set_data(ip.pymc_cells(cells, name="imc") | {"price": cells["price"]})
        drawn = pm.sample_posterior_predictive(idata, progressbar=False).posterior_predictive
    term = idata.posterior["slope"].to_numpy()[..., None] * cells["price"].to_numpy()
    expected = model.from_pymc(idata, data).sample_cells(cells, offset=term)
    assert_allclose(drawn["imc::y"], expected, atol=6e-3)


def test_what_set_data_cannot_serve_is_refused():
    lines = table(0, 40)
    data, censored = ip.Data(lines), lines.assign(side=["left", "none"] * 20)
    for graph, cause in [
        (PLAIN.to_pymc(ip.Data(censored, censored="side")), "censored"),
        (PLAIN.to_pymc(data, offset=lines["price"].to_numpy()), "offset"),
    ]:
        with pytest.raises(ValueError, match=f"cannot serve.*{cause}"):
            ip.pymc_cells(lines, model=graph)
        with pytest.raises(KeyError):
            pm.set_data({"row_index": np.zeros(40, int)}, model=graph)
    with pytensor.config.change_flags(floatX="float32"):
        graph = PLAIN.to_pymc(ip.Data.from_matrix(np.sin(np.arange(80_000)).reshape(-1, 2)))
        with pytest.raises(ValueError, match="too many ids"):
            ip.pymc_cells({"row": [39_000], "col": [0]}, model=graph)
    with PLAIN.to_pymc(data) as graph:
        with pytest.raises(ValueError, match=r"'z'.*without observations"):
            ip.pymc_cells(lines.assign(row="z"))
        pm.set_data({"row_index": [-1], "col_index": [0]})
        with pytest.raises(ValueError, match="must be positions"):
            pm.draw(graph["y"])


def test_the_values_are_not_fitted_at_other_cells():
    data = ip.Data(table(0, 40))
    with PLAIN.to_pymc(data) as graph:
        pm.set_data(ip.pymc_cells(table(1, 40)))
        with pytest.raises(ValueError, match="'row_index' was changed"):
            pm.sample(**BRIEF)
        idata = pm.sample(**BRIEF | {"draws": 2, "tune": 0}, step=pm.Metropolis())
        with pytest.raises(ValueError, match="'row_index' was changed"):
            PLAIN.from_pymc(idata, data)
        pm.set_data(ip.pymc_cells(data))
    assert ip.GibbsStep(model=graph).vars


@pytest.mark.parametrize("name", ["gaussian", "bernoulli"])
def test_predictive_draws_never_take_the_factors_from_the_prior(name):
    data, model = small_problem(name)[0], ip.IMC(2, likelihood=name)
    post = model.fit(data, **SHORT | {"draws": 5})
    with model.to_pymc(data):
        with pytest.raises(ValueError, match=r"from its prior.*post\.idata\.factors"):
            predictive(post.idata)
        assert predictive(post.idata.factors).shape == (1, 5, 32)


def test_from_pymc_judges_the_draws_as_fit_does(recwarn):
    data = small_problem()[0]
    with PLAIN.to_pymc(data):
        short, long = (pm.sample(**BRIEF | {"draws": n}) for n in (20, 1500))
        variational = pm.fit(1, progressbar=False, random_seed=0).sample(1000, random_seed=0)
    recwarn.clear()
    assert PLAIN.from_pymc(long, data).diagnose().ok
    PLAIN.from_pymc(short, data, compute_convergence_checks=False)
    assert not recwarn.list
    with pytest.warns(ip.ConvergenceWarning, match="has not converged"):
        assert len(PLAIN.from_pymc(short, data).predict(data)) == 32
    with pytest.warns(ip.ConvergenceWarning, match="variational"):
        post = PLAIN.from_pymc(variational, data)
    found = post.diagnose()
    assert found.max_rhat < 1.05 and found.min_ess > 100 and not found.ok
    assert "Approximate" in repr(post)


@pytest.mark.parametrize("effects", ["none", "bias", "full"])
def test_the_factors_multiply_to_the_latent_term_under_the_default_prior(effects):
    data, model = ip.Data(table(0, 40)), ip.IMC(2, likelihood="gaussian", effects=effects)
    with pm.Model() as whole:
        x = model.latent(data)
    with pm.Model() as graph:
        u, v = model.factors(data)
        prior = pm.sample_prior_predictive(3, random_seed=0)
    assert all(rv.dtype == "float64" for rv in graph.free_RVs)  # so NUTS can take them all
    point, lines = whole.initial_point(), data.to_frame()
    matrix = pd.DataFrame(
        evaluate(graph, [u @ v.T], point)[0], *map(graph.coords.get, lines.columns[:2])
    )
    expected = evaluate(whole, [x], point)[0]
    assert_allclose([matrix.loc[i, j] for i, j in lines[["row", "col"]].to_numpy()], expected)
    assert prior.prior["row_factors"].dims == ("chain", "draw", "row", "factor")
    with pm.Model(), pytest.raises(ValueError, match="no place for an offset"):
        model.factors(ip.Data(table(0, 40), offset="known"))


@pytest.mark.slow
def test_two_matrices_that_share_their_rows_beat_separate_fits():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(40, 3))
    true_u = features[:, :2] / 2 + rng.normal(size=(40, 2))
    truths = [true_u @ rng.normal(size=(2, n)) for n in (20, 8)]
    seen = [
        np.where(rng.random(x.shape) < p, rng.normal(x, 0.5), np.nan)
        for x, p in zip(truths, (0.6, 0.3), strict=True)
    ]
    first, second = (ip.Data.from_matrix(y, row_features=features) for y in seen)
    model, lines = ip.IMC(rank=2, likelihood="gaussian"), second.to_frame()
    with pm.Model() as joint:
        u, v = model.factors(first)
        x = (u[joint["row_index"]] * v[joint["col_index"]]).sum(axis=1)
        pm.Normal("y", x, pm.HalfNormal("sigma"), observed=first.to_frame()["value"])
        x2 = pm.Deterministic("x2", u @ pm.Normal("w", shape=(4, 8)))
        at = lines["row"].to_numpy(), lines["col"].to_numpy()
        pm.Normal("y2", x2[at], pm.HalfNormal("sigma2"), observed=lines["value"])
        idata = pm.sample(300, tune=300, chains=2, cores=1, random_seed=0, **QUIET)
    post = model.from_pymc(idata, first)
    cells = [dict(zip(("row", "col"), np.nonzero(np.isnan(y)), strict=True)) for y in seen]
    shared = [
        post.sample_cells(cells[0]).mean(["chain", "draw"]),
        idata.posterior["x2"].mean(["chain", "draw"]).to_numpy()[np.isnan(seen[1])],
    ]
    alone = [
        model.fit(data, cores=1, progressbar=False).predict(at)["mean"]
        for data, at in zip((first, second), cells, strict=True)
    ]
    held = [x[np.isnan(y)] for x, y in zip(truths, seen, strict=True)]
    squares = [
        [(np.asarray(a) - b) ** 2 for a, b in zip(each, held, strict=True)]
        for each in (shared, alone)
    ]
    assert post.diagnose().max_rhat < 1.05
    gain = np.concatenate(squares[1]) - np.concatenate(squares[0])
    assert gain.mean() > 3 * stats.sem(gain)
