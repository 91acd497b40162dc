"""What ArviZ users look for: draws of P Q, the log prior, NUTS's target and outside models."""

import arviz_stats
import numpy as np
import pytest
from arviz_base import from_dict
from scipy import stats

import imc_prob as ip
from imc_prob import likelihoods as lk
from imc_prob import priors

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_draws_of_pq_are_labelled_and_match_the_factors(shop):
    post = shop.fit()
    draws = post.sample_coefficients(row_names=["town", "age"], col_names="price")
    assert draws.dims == ("chain", "draw", "row_feature", "col_feature")
    assert list(draws["row_feature"]) == ["town=a", "town=b", "town=c", "age"]
    factors = post.idata.factors
    product = (factors["P"] * factors["Q"]).sum("component")
    np.testing.assert_allclose(draws, product.sel(draws.coords).transpose(*draws.dims), atol=1e-12)
    assert len(arviz_stats.summary(post.sample_coefficients(top=2))) == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        ip.IMC(2, likelihood=lk.StudentT(scale_by="row"), prior="laplace"),
        ip.IMC(2, likelihood="negative_binomial", prior=priors.Normal(0.3), effects="bias"),
        ip.IMC(2, likelihood="ordinal", prior=priors.SpikeSlab(spike_ratio=0.1)),
    ],
)
def test_the_log_prior_is_pymc_s_for_every_top_level_variable(shop, model):
    import pymc as pm
    from pytensor.graph.traversal import ancestors

    table = shop.observations.assign(hour=np.arange(170) % 7)
    if isinstance(model.likelihood, lk.StudentT):  # which refuses ties
        table["value"] += np.random.default_rng(0).random(170)
    features = [shop.row_features, ip.features.Smooth("age")]
    data = shop.data(table, row_features=features, cell_features=["hour"])
    idata, graph = shop.fit(model, data).to_idata(log_prior=True), model.to_pymc(data)
    roots = [
        rv.name
        for rv in graph.free_RVs
        if not set(ancestors(rv.owner.inputs)) & set(graph.free_RVs) and not rv.name.endswith("_z")
    ]
    assert set(roots) <= set(idata.log_prior.data_vars)
    assert set(idata.log_prior.data_vars) - set(roots) <= {"Q"}  # given its inclusion
    for name in roots:
        found = idata.log_prior[name][0, :3].to_numpy()
        values = idata.factors[name][0, :3].to_numpy()
        expected = np.array(
            [pm.logp(graph[name], each).sum().eval(mode="FAST_COMPILE") for each in values]
        )
        if name in "PQ":  # in other units
            found, expected = found - found[0], expected - expected[0]
        assert found == pytest.approx(expected), name


def test_psense_tells_a_prior_that_fights_the_data_from_one_that_does_not(simulate, method):
    data, found = simulate(n_observed=200).data, {}
    for sd in (0.05, 2.0):
        post = method(2, lk.Gaussian(0.5), priors.Normal(sd), "none", draws=300)(data)
        idata = post.to_idata(log_prior=True, log_likelihood=True)
        found[sd] = arviz_stats.psense(idata, var_names="total_log_likelihood", group="prior")
    assert found[0.05]["total_log_likelihood"] > 2 * found[2.0]["total_log_likelihood"]
    assert len(arviz_stats.psense_summary(idata, var_names="total_log_likelihood")) == 1


def test_the_log_prior_of_a_point_mass_and_its_refusal_for_the_horseshoe(sim, method):
    idata = method(2, prior=priors.SpikeSlab(0.2, 0.5), effects="none")(sim.data).to_idata(
        log_prior=True
    )
    p = idata.factors["P"].to_numpy()
    expected = np.where(p == 0, np.log(0.8), np.log(0.2) + stats.norm.logpdf(p / 0.5))
    np.testing.assert_allclose(idata.log_prior["P"], expected.sum(axis=(2, 3)))
    assert set(idata.log_prior.data_vars) == {"sigma", "P", "Q"}
    with pytest.raises(ValueError, match="horseshoe"):
        ip.IMC(2, prior="horseshoe").sample_prior(sim.data, draws=5).to_idata(log_prior=True)


def test_target_accept_is_checked(sim):
    with pytest.raises(ValueError, match='needs sampler="nuts"'):
        ip.IMC(1).fit(sim.data, target_accept=0.95)
    with pytest.raises(ValueError, match="between 0 and 1"):
        ip.IMC(1).fit(sim.data, sampler="nuts", target_accept=95)


@pytest.mark.slow
def test_a_higher_target_accept_takes_smaller_steps(sim):
    model = ip.IMC(1, prior="normal", effects="none")
    options = dict(sampler="nuts", draws=50, tune=150, chains=1, cores=1, progressbar=False)
    low, high = (model.fit(sim.data, target_accept=t, **options).idata for t in (0.6, 0.99))
    assert high.sample_stats["step_size"].mean() < low.sample_stats["step_size"].mean() / 2


def pooled(y, **changes):
    """Give the exact posterior of one mean for all cells, with a noise sd of 1."""
    mu = np.random.default_rng(0).normal(y.mean(), y.size**-0.5, (2, 200))
    groups = {"posterior": {"mu": mu}, "observed_data": {"v": y}}
    groups["log_likelihood"] = {"v": stats.norm.logpdf(y, mu[..., None])}
    return from_dict({name: each for name, each in (groups | changes).items() if each})


def test_an_outside_model_stands_beside_ours(sim, method):
    post = method(2, effects="none", draws=500)(sim.data)  # which has no high Pareto k
    frame = sim.data.to_frame()
    y, features = frame["value"].to_numpy(), {"row_features": sim.truth.A}
    reversed_fit = method()(ip.Data(frame[::-1], **features))
    exported = post.to_idata(log_likelihood=True)  # of the installed ArviZ's own type
    table = ip.compare(
        {"reversed": reversed_fit, "pooled": pooled(y), "ours": post, "same": exported}
    )
    others = (y.sum() - y) / (y.size - 1)
    exact = stats.norm.logpdf(y, others, np.sqrt(1 + 1 / (y.size - 1)))
    assert table.loc["pooled", "elpd"] == pytest.approx(exact.sum(), abs=0.5)
    gaps = exact - post.loo()["elpd"]
    assert table.loc["pooled", "dse"] == pytest.approx(np.sqrt(y.size) * gaps.std(), 0.02)
    assert table.loc["same", "elpd"] == pytest.approx(table.loc["ours", "elpd"], abs=0.3)
    assert table.index[-1] == "pooled"


def test_an_outside_model_that_cannot_be_lined_up_is_refused(sim, post):
    y = sim.data.to_frame()["value"].to_numpy()
    two = {name: np.zeros((2, 200, y.size)) for name in "vw"}
    cases = {
        "another order": pooled(y[::-1]),
        "values must be": pooled(y[1:]),
        "compute_log_likelihood": pooled(y, log_likelihood=None),
        "no observed_data": pooled(y, observed_data=None),
        "one variable": pooled(y, log_likelihood=two),
    }
    for message, idata in cases.items():
        with pytest.raises(ValueError, match=message):
            ip.compare({"ours": post, "theirs": idata})
    with pytest.raises(TypeError, match=r"arviz\.compare"):
        ip.compare({"theirs": pooled(y)})


def test_an_outside_density_for_counts_is_refused(shop):
    post = shop.fit(ip.IMC(2, likelihood="poisson"))
    with pytest.raises(ValueError, match="'theirs' gives a density"):
        ip.compare({"ours": post, "theirs": pooled(shop.observations["value"].to_numpy())})
