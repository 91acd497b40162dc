"""When GibbsStep is chosen, when it declines, and how it keeps its state."""

import multiprocessing

import numpy as np
import pymc as pm
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods.compound import CompoundStep, flatten_steps

import imc_prob as ip
from imc_prob._gibbs.chain import Chain
from tests.pymc.cases import QUIET, evaluate, named_values, small_problem

PRICE = np.random.default_rng(2).standard_normal(32)


def with_slope(name="gaussian", prior="laplace", effects="none"):
    data = small_problem(name)[0]
    with pm.Model() as model:
        offset = pm.Normal("slope") * pm.Data("price", PRICE)
        ip.IMC(rank=2, likelihood=name, prior=prior, effects=effects).to_pymc(data, offset=offset)
    return model


def chosen(model, step=None):
    """Name the step class that pm.sample would give each variable."""
    with model:
        _, steps = assign_step_methods(model, step)
    return {model.values_to_rvs[v].name: c.__name__ for c, values in steps.items() for v in values}


def built(model, step=None):
    """Do `chosen` once the steps are built, which is when they are shown the model."""
    steps = instantiate_steppers(model, *assign_step_methods(model, step))
    steps = flatten_steps(CompoundStep(steps) if isinstance(steps, list) else steps)
    return {model.values_to_rvs[v].name: type(each).__name__ for each in steps for v in each.vars}


def test_our_variables_go_to_our_step_and_the_rest_to_nuts():
    steps = chosen(with_slope(prior="spike_slab", effects="full"))
    assert steps.pop("slope") == "NUTS"
    assert set(steps.values()) == {"GibbsStep"}


def adding(extra):
    def edit(model):
        with model:
            extra(model)
        return model

    return edit


HARMLESS = {
    "copy": lambda m: m.copy(),
    "do on the slope": lambda m: pm.do(m, {"slope": 1.0}),
    "observe the slope": lambda m: pm.observe(m, {"slope": 1.0}),
    "new covariate": adding(lambda m: pm.set_data({"price": -PRICE})),
    "deterministic": adding(lambda m: pm.Deterministic("PQ", m["P"] @ m["Q"])),
    "potential on the slope": adding(lambda m: pm.Potential("mine", -(m["slope"] ** 2))),
}


@pytest.mark.filterwarnings("error:imc_prob")
@pytest.mark.parametrize("edit", HARMLESS)
def test_harmless_edits(edit):
    model = HARMLESS[edit](with_slope(prior=("spike_slab", ip.priors.SpikeSlab(spike_ratio=0.1))))
    assert chosen(model)["Q"] == "GibbsStep"


HARMFUL = {
    "potential 'mine' depends on 'P'": adding(lambda m: pm.Potential("mine", -(m["P"].sum() ** 2))),
    "'z' depends on 'sigma'": adding(lambda m: pm.Normal("z", 0, m["sigma"], observed=1.0)),
    "'P_scale' is no longer a free": lambda m: pm.do(m, {"P_scale": np.ones(2)}),
    "'sigma' is no longer a free": lambda m: pm.observe(m, {"sigma": 1.0}),
    "'y' is no longer an observed": lambda m: pm.do(m, {"y": np.zeros(32)}),
    "values of 'y' were changed": lambda m: pm.observe(m, {"y": np.zeros(32)}),
    "transform of 'sigma'": lambda m: remove_value_transforms(m, ["sigma"]),
    "offset depends on 'sigma'": lambda m: pm.do(m, {"slope": 2 * m["sigma"]}),
}


@pytest.mark.filterwarnings("ignore:Intervention")
@pytest.mark.parametrize("reason", HARMFUL)
def test_harmful_edits(reason):
    model = HARMFUL[reason](with_slope())
    with pytest.warns(UserWarning, match=f"declines.*{reason}") as caught:
        assert chosen(model) == {rv.name: "NUTS" for rv in model.free_RVs}
    assert sum("declines" in str(each.message) for each in caught) == 1
    with pytest.raises(ValueError, match=reason):
        ip.GibbsStep(model=model)


def test_an_intervention_on_a_deterministic_is_seen():
    model = pm.do(with_slope(prior="spike_slab"), {"P": np.ones((3, 2))})
    with pytest.warns(UserWarning, match="distribution of 'y' was changed"):
        assert chosen(model)["P_included"] == "BinaryGibbsMetropolis"


def test_our_variables_cannot_be_shared_out():
    with with_slope() as model:
        with pytest.raises(ValueError, match="lacks 'P_scale', 'Q', 'sigma'"):
            ip.GibbsStep([model["P"]])
        with pytest.raises(ValueError, match="did not create 'slope'"):
            ip.GibbsStep(model.free_RVs)
        with pytest.warns(UserWarning, match="another step was given 'sigma'"):
            assert built(model, pm.Slice([model["sigma"]]))["P"] == "NUTS"
    with pm.Model(), pytest.raises(ValueError, match=r"no variables from IMC\.to_pymc"):
        pm.Normal("alone")
        ip.GibbsStep()


@pytest.mark.parametrize("name", ["student_t", "poisson", "ordinal"])
def test_the_point_holds_the_chains_state(name):
    model = with_slope(name, prior="spike_slab", effects="full")
    step, point = ip.GibbsStep(model=model, rng=0), model.initial_point()
    point["slope"] = np.array(0.4)
    new, _ = step.step(point)
    assert list(new) == list(point)
    assert all(new[key].dtype == point[key].dtype for key in point)
    chain = step._blocks[0]._chain
    assert named_values(model, new)["P"] == pytest.approx(chain.state()["row_coef"][:3, :2])
    assert evaluate(model, [model.datalogp], new)[0] == pytest.approx(chain.log_likelihood())


def test_restoring_the_sampling_state_repeats_a_draw():
    model = with_slope("poisson", prior="spike_slab", effects="full")
    step = ip.GibbsStep(model=model, rng=0)
    point, _ = step.step(model.initial_point())
    saved = step.sampling_state
    first, _ = step.step(point)
    step.step(first)
    step.sampling_state = saved
    np.testing.assert_equal(step.step(point)[0], first)


def test_after_tuning_the_step_starts_from_the_point_it_is_given():
    model = with_slope()
    points = [model.initial_point(), model.initial_point()]
    points[1]["Q"] = points[1]["Q"] + 1
    results = []
    for point in points:
        step = ip.GibbsStep(model=model, rng=0)
        step.stop_tuning()
        results.append(step.step(point)[0]["P"])
    assert not np.allclose(*results)


def sample(model, **options):
    return pm.sample(10, tune=10, chains=2, model=model, random_seed=0, **QUIET, **options)


@pytest.mark.parametrize(
    "method", ["fork", *(pytest.param(m, marks=pytest.mark.slow) for m in ("spawn", "forkserver"))]
)
def test_chains_in_sequence_and_in_processes_agree(method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"This platform has no {method}.")
    model = with_slope("poisson", prior="spike_slab")
    serial, parallel = sample(model, cores=1), sample(model, cores=2, mp_ctx=method)
    for name in ("slope", "P_slab", "Q_inclusion"):
        np.testing.assert_allclose(serial.posterior[name], parallel.posterior[name], rtol=1e-6)
        assert not np.allclose(*serial.posterior[name].to_numpy())


def test_options_for_nuts_reach_it_or_are_refused():
    low, high = (sample(with_slope(), cores=1, target_accept=each) for each in (0.6, 0.99))
    assert high.sample_stats["step_size"].mean() < low.sample_stats["step_size"].mean()
    alone = ip.IMC(rank=2).to_pymc(small_problem()[0])
    with pytest.raises(ValueError, match="nuts"):
        sample(alone, cores=1, target_accept=0.9)


def test_an_edit_after_the_step_was_made_is_refused():
    with with_slope() as model:
        step = ip.GibbsStep()
        pm.Potential("mine", -(model["P"].sum() ** 2))
    with pytest.raises(ValueError, match="potential 'mine' depends on 'P'"):
        sample(model, cores=1, step=step)


def test_an_edited_matrix_goes_to_pymc_and_the_other_stays():
    with pm.Model() as model:
        for name in ("edited", "whole"):
            with pm.Model(name=name):
                noise, prior = ip.likelihoods.Gaussian(2), ip.priors.Normal(1)
                ip.IMC(1, likelihood=noise, prior=prior, effects="none").to_pymc(small_problem()[0])
        pm.Potential("mine", -50 * ((model["edited::P"] - 3) ** 2).sum())
    with pytest.warns(UserWarning, match="declines.*'mine' depends on 'edited::P'"):
        idata = pm.sample(10, tune=20, chains=1, model=model, random_seed=0, **QUIET)
    assert abs(idata.posterior["edited::P"] - 3).max() < 0.6  # six sds of the potential
    assert {n.partition("::")[0] for n in idata.sample_stats if "imc" in n} == {"whole"}


@pytest.mark.parametrize(("tune", "told"), [(30, False), (600, False), (10, True)])
def test_the_warm_up_lasts_as_long_as_pymcs(tune, told, monkeypatch):
    calls = []
    monkeypatch.setattr(Chain, "warm_up", lambda _, sweep: calls.append(sweep < tune))
    monkeypatch.setattr(Chain, "start", lambda _, start=Chain.start: calls.append(start(_)))
    with with_slope() as model:
        steps = [ip.GibbsStep(tune=tune if told else None), pm.Metropolis([model["slope"]])]
        pm.sample(2, tune=tune, chains=1, step=steps, random_seed=0, **QUIET)
    assert (calls.count(True), calls.count(None)) == (tune, 2)  # and both starts lie inside it


def test_acceptance_rates_stand_beside_those_of_nuts():
    stats = sample(with_slope("poisson"), cores=1).sample_stats
    for name in ("acceptance_rate", "imc_acceptance_rescale", "imc_acceptance_coefficients"):
        assert stats[name].shape == (2, 10)
        assert 0 <= stats[name].min(skipna=False) < stats[name].max() <= 1


def test_a_step_can_be_used_twice():
    model = ip.IMC(rank=2, likelihood="poisson", effects="none").to_pymc(
        small_problem("poisson")[0]
    )
    step = ip.GibbsStep(model=model)
    first, second = (sample(model, cores=1, step=step).posterior["P_slab"] for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_two_matrices_in_one_model():
    with pm.Model() as model:
        slope = pm.Normal("slope")
        for name, rank in (("gaussian", 1), ("poisson", 2)):
            with pm.Model(name=name):
                imc = ip.IMC(rank=rank, likelihood=name, prior="normal", effects="none")
                imc.to_pymc(small_problem(name)[0], offset=slope * PRICE)
    posterior = sample(model, cores=1).posterior
    for name in ("gaussian::P", "poisson::P"):
        assert (posterior[name].std("draw") > 0).all()
    assert list(chosen(model).values()).count("NUTS") == 1
