"""A chain's start, and the acceptance rates that it reports."""

import copy

import numpy as np
import pytest

import imc_prob as ip
from imc_prob._gibbs import corrected
from imc_prob._gibbs.chain import _DENSE_SWEEPS, Chain
from imc_prob._imc import spec_of
from imc_prob._model.problem import Problem


def test_a_chain_that_has_run_starts_again_with_dense_sweeps(sim):
    problem = Problem.build(spec_of(ip.IMC(3, effects="none")), sim.data)
    chain, zeros = Chain(problem, np.random.default_rng(0)), []

    def count_zeros():
        zeros.append(sum(np.sum(chain.state()[f"{side}_coef"] == 0) for side in ("row", "col")))

    chain.start()
    count_zeros()
    assert zeros.pop() > 5
    chain.start(count_zeros)
    assert not any(zeros[: _DENSE_SWEEPS + 1])


def test_a_second_start_may_use_the_features_that_the_first_left_out(sim):
    problem = Problem.build(spec_of(ip.IMC(3, effects="none")), sim.data)
    chain = Chain(problem, np.random.default_rng(0))
    chain.load(chain.state() | {"row_inclusion": 1e-300})
    chain.start()
    assert chain.state()["row_coef"].any()


@pytest.mark.parametrize(
    ("likelihood", "effects", "moves"),
    [
        ("gaussian", "full", ["rescale"]),
        ("poisson", "none", ["rescale", "hamiltonian", "coefficients"]),
        ("poisson", "full", ["rescale", "hamiltonian", "coefficients", "sds", "residuals"]),
    ],
)
def test_sample_stats_hold_the_rates_of_each_draw_s_last_sweep(
    likelihood, effects, moves, shop, monkeypatch
):
    reported, sweep = [], Chain.sweep

    def recording(*arguments, **options):
        reported.append(sweep(*arguments, **options))
        return reported[-1]

    monkeypatch.setattr(Chain, "sweep", recording)
    model = ip.IMC(2, likelihood=likelihood, effects=effects)
    stats = shop.fit(model, chains=1, draws=20, thin=3).idata.sample_stats
    assert set(stats.data_vars) == set(reported[-1]) >= {f"acceptance_{move}" for move in moves}
    for name, rates in stats.data_vars.items():
        assert rates.values.tolist() == [[each[name] for each in reported[-58::3]]]
        assert 0 <= rates.min() <= rates.max() <= 1
        assert rates.min() < rates.max() or name == "acceptance_shears"  # too few data to need any


@pytest.mark.parametrize(("level", "corrects"), [(0.0, False), (-2.0, True)])
def test_rare_bits_get_gradient_moves_and_keep_them_after_a_pause(level, corrects):
    rng = np.random.default_rng(0)
    y = level + 0.3 * rng.normal(size=(60, 1)) + rng.normal(size=(60, 40)) > 0
    model = ip.IMC(1, likelihood=ip.likelihoods.Bernoulli("probit"))
    problem = Problem.build(spec_of(model), ip.Data.from_matrix(y.astype(float)))
    chain = Chain(problem, rng)
    chain.start()
    for iteration in range(20):
        chain.warm_up(iteration)
    twin = Chain(problem, copy.deepcopy(rng))
    twin.restore(chain.snapshot())
    for _ in range(5):
        rates = chain.sweep()
        np.testing.assert_equal(twin.sweep(), rates)
        assert np.isfinite(rates.get("acceptance_hamiltonian", np.nan)) == corrects
    np.testing.assert_equal(twin.snapshot(), chain.snapshot())


@pytest.mark.parametrize("move", ["hamiltonian", "sds"])
def test_a_rate_is_how_often_its_variables_move(move, shop, rough_flights, monkeypatch):
    monkeypatch.setattr(corrected, "draw_sds_given_effects", lambda *_: None)  # has no rate
    rng = np.random.default_rng(0)
    # So few counts that the Gaussian proposals are often refused.
    y = rng.poisson(0.5 * np.exp(rng.normal(size=(7, 1)) + rng.normal(size=6)))
    features = {"row_features": rng.normal(size=(7, 2)), "col_features": rng.normal(size=(6, 2))}
    effects = "bias" if move == "sds" else "none"
    model = ip.IMC(1, likelihood="poisson", prior="normal", effects=effects)
    idata = shop.fit(model, ip.Data.from_matrix(y, **features), chains=1, draws=800, thin=1).idata
    if move == "sds":
        traces = [idata.factors[f"{side}_bias_sd"].values[0] for side in ("row", "col")]
    else:  # rescaling leaves the ratio of two coefficients alone
        traces = [np.divide(*idata.factors[name].values.reshape(-1, 2).T) for name in "PQ"]
    moved = np.abs(np.diff(traces) / np.array(traces)[:, 1:]) > 1e-9
    rate = idata.sample_stats[f"acceptance_{move}"].values[0, 1:].mean()
    error = np.sqrt(rate * (1 - rate) / moved.size)
    assert abs(moved.mean() - rate) < 4 * error < (1 - rate) / 2


def test_a_chain_without_warm_up_still_moves_every_part(shop):
    counts = ip.simulate(shape=(60, 50), n_features=(6, 6), n_observed=2500, likelihood="poisson")
    post = shop.fit(ip.IMC(5, likelihood="poisson"), counts.data, chains=1, tune=0, draws=40)
    assert post.idata.sample_stats["acceptance_residuals"].min() > 0.2
    assert (np.diff(post.idata.posterior["x"].values[0], axis=0) != 0).mean() > 0.9


@pytest.mark.parametrize("likelihood", ["skew_t", "poisson"])
def test_a_stray_sd_returns_though_the_surrogate_is_poor(likelihood):
    rng = np.random.default_rng(0)
    x = 2 + 0.5 * rng.normal(size=(80, 1)) + np.zeros(20)
    y = rng.poisson(np.exp(x)) if likelihood == "poisson" else x + 0.3 * rng.gumbel(size=x.shape)
    model = ip.IMC(1, likelihood=likelihood, effects="bias")
    chain = Chain(Problem.build(spec_of(model), ip.Data.from_matrix(y)), rng)
    chain.start()
    for iteration in range(100):
        chain.warm_up(iteration)
    # Every proposal of this surrogate moves the effects far from the data, and is refused.
    chain._corrected.surrogate.z += 3 * rng.normal(size=80).repeat(20)
    chain.load(chain.state() | {"row_residual_sd": 10.0})
    for _ in range(10):
        chain.sweep()
    bias_sd = chain.state()["row_residual_sd"][-1]
    assert bias_sd == pytest.approx(0.5, abs=4 * 0.5 / np.sqrt(2 * 80))
