"""The PyMC model as a citizen of PyMC: names, starts, predictive sampling and bad input."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import sparse, special, stats

import imc_prob as ip
from imc_prob._imc import spec_of
from imc_prob._model.free import FreeVariables
from imc_prob._model.problem import Problem
from tests.pymc.cases import evaluate, named_values, random_point, small_problem

SOFT = ip.priors.SpikeSlab(spike_ratio=0.1)


def test_names_and_dims():
    model = ip.IMC(rank=2).to_pymc(small_problem()[0])
    dims = model.named_vars_to_dims
    assert tuple(dims["P"]) == ("row_feature", "component")
    assert tuple(dims["Q_included"]) == ("component", "col_feature")
    assert tuple(dims["col_residual"]) == ("col", "component")
    assert tuple(dims["y"]) == ("observation",)
    assert model.coords["row_feature"] == ("x0", "x1", "x2")
    assert all(each.type.shape != (6, 5) for each in model.deterministics)


@pytest.mark.parametrize("effects", ["none", "bias", "full"])
def test_a_state_has_the_values_of_the_graph(effects):
    data = small_problem(features="rows only")[0]
    imc = ip.IMC(rank=2, likelihood="student_t", effects=effects)
    model, problem = imc.to_pymc(data), Problem.build(spec_of(imc), data)
    values = named_values(model, random_point(model))
    state = FreeVariables(problem).to_state({rv.name: values[rv.name] for rv in model.free_RVs})
    named = problem.named(state)
    for name, value in named.items():
        np.testing.assert_allclose(value, values[name])
    stacked = problem.packed({name: np.stack([v, v])[None] for name, v in named.items()})
    for key, value in state.items():
        np.testing.assert_allclose(stacked[key][0, 1], value)


@pytest.mark.parametrize(("prior", "name"), [("spike_slab", "P_slab"), (SOFT, "P")])
def test_the_start_is_not_a_saddle(prior, name):
    model = ip.IMC(rank=2, prior=prior, effects="none").to_pymc(small_problem()[0])
    gradient = pt.grad(model.datalogp, model.rvs_to_values[model[name]])
    assert np.all(evaluate(model, [gradient], model.initial_point())[0] != 0)


def test_sparse_features_stay_sparse():
    n = 100_000  # a dense copy would take 80 GB
    matrix = sparse.csr_array((np.arange(n) % 3 + 1.0, (np.arange(n), np.arange(n) % 2)))
    data = ip.Data.from_matrix(matrix, row_features=sparse.eye_array(n, format="csr"))
    model = ip.IMC(rank=1, prior="normal", effects="none").to_pymc(data)
    assert model["P"].type.shape == (n, 1)


@pytest.mark.parametrize("name", ["gaussian", "negative_binomial", "bernoulli", "ordinal"])
def test_predictive_sampling(name):
    data = small_problem(name)[0]
    with ip.IMC(rank=2, likelihood=name, prior=("spike_slab", SOFT), effects="none").to_pymc(data):
        prior = pm.sample_prior_predictive(20, random_seed=0)
        replicates = pm.sample_posterior_predictive(
            xr.Dataset(dict(prior.prior.data_vars)), random_seed=0, progressbar=False
        )
    assert replicates.posterior_predictive["y"].sizes == {"chain": 1, "draw": 20, "observation": 32}
    assert len(np.unique(prior.prior["Q"])) == prior.prior["Q"].size
    np.testing.assert_array_equal(prior.observed_data["y"], data.to_frame()["value"])


def test_prior_draws_follow_the_prior():
    imc = ip.IMC(rank=2, prior=ip.priors.SpikeSlab(0.3, 2.0), effects="none")
    draws = pm.draw(imc.to_pymc(small_problem()[0])["P"], 500, random_seed=0).ravel()
    assert abs(np.mean(draws != 0) - 0.3) < 4 * np.sqrt(0.3 * 0.7 / draws.size)
    assert stats.kstest(draws[draws != 0], stats.norm(0, 2).cdf).pvalue > 1e-4


@pytest.mark.parametrize("use", ["to_pymc", "latent"])
def test_the_gradient_is_right_where_an_inclusion_rounds_to_0_or_1(use):
    data, imc = small_problem()[0], ip.IMC(rank=2, prior=SOFT, effects="none")
    with pm.Model() as model:
        getattr(imc, use)(data)
    point = random_point(model) | {"P_inclusion_logodds__": np.array([-800.0, 40.0, 800.0])}
    gradients = model.dlogp([model["P_inclusion"]]), model.dlogp()
    own, whole = model.compile_fn(gradients, inputs=model.value_vars)(point)
    size = Problem.build(spec_of(imc), data).rows.features.constants["concentration"]
    density = special.expit(point["P_density_logodds__"])
    np.testing.assert_allclose(own, size * (density - [0, 1, 1]), rtol=1e-6)
    assert np.isfinite(whole).all()


@pytest.mark.parametrize("name", ["sigma", "y", "component"])
def test_a_name_clash_is_refused_before_anything_is_added(name):
    data = small_problem()[0]
    with pm.Model() as model:
        pm.Normal(name)
        with pytest.raises(ValueError, match=f"already uses '{name}'"):
            ip.IMC(rank=2).to_pymc(data)
        assert list(model.named_vars) == [name]
        with pm.Model(name="imc"):
            ip.IMC(rank=2).to_pymc(data)
    assert tuple(model.named_vars_to_dims["imc::P"]) == ("imc::row_feature", "imc::component")


def test_other_labels_for_a_dim_are_refused():
    with pm.Model(coords={"row": ["a"]}), pytest.raises(ValueError, match="already uses 'row'"):
        ip.IMC(rank=2).to_pymc(small_problem()[0])


def test_bad_offsets():
    data, imc = small_problem()[0], ip.IMC(rank=2)
    with pytest.raises(ValueError, match=r"32 lines.*\(32, 1\)"):
        imc.to_pymc(data, offset=np.zeros((32, 1)))
    with pytest.raises(ValueError, match="not finite on line 3"):
        imc.to_pymc(data, offset=np.where(np.arange(32) == 3, np.nan, 0))
    with pytest.raises(TypeError, match="offset='exposure'"):
        imc.to_pymc(data, offset="exposure")
    with pm.Model(), pytest.raises(ValueError, match="but it has 31"):
        imc.to_pymc(data, offset=pm.Normal("slope") * pm.Data("price", np.ones(31)))


def test_latent_needs_a_model_and_a_soft_spike():
    data = small_problem()[0]
    with pytest.raises(TypeError, match="inside `with pm"):
        ip.IMC(rank=2, prior=SOFT).latent(data)
    with pm.Model(), pytest.raises(ValueError, match="spike_ratio"):
        ip.IMC(rank=2, prior=ip.priors.SpikeSlab(0.3)).latent(data)


def test_latent_has_the_same_density_and_starts_near_the_truth():
    sim = ip.simulate(
        shape=(40, 40),
        n_features=(6, 6),
        rank=1,
        density=0.5,
        n_observed=800,
        likelihood=ip.likelihoods.Gaussian(0.3),
        random_seed=0,
    )
    y = sim.data.to_frame()["value"].to_numpy()
    imc = ip.IMC(rank=2, likelihood=ip.likelihoods.Gaussian(0.3), prior=SOFT)
    with pm.Model() as model:
        x = imc.latent(sim.data, random_seed=0)
        pm.Normal("y", x, 0.3, observed=y)
    start = model.initial_point()
    assert np.std(y - evaluate(model, [x], start)[0]) < 0.35 < np.std(y) / 2

    values = named_values(model, start)
    densities = []
    for each in (model, imc.to_pymc(sim.data)):
        plain = pm.model.transform.conditioning.remove_value_transforms(each)
        densities += evaluate(plain, [plain.logp()], values)
    assert densities[0] == pytest.approx(densities[1])
