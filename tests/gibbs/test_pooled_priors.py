"""The default priors, restated with SciPy alone. Only their sizes are read from the problem."""

import numpy as np
import pandas as pd
import pytest
from gibbs.test_groups_and_cell_features import small_problem as grouped_problem
from gibbs.test_importance_sampling import COLS, EVERY_CELL, LIKELIHOODS, ROWS, A, B
from scipy import special, stats

import imc_prob as ip
from imc_prob._gibbs import corrected
from imc_prob._gibbs.chain import Chain
from imc_prob._gibbs.hyper import update_pools
from imc_prob._imc import spec_of
from imc_prob._model.problem import Problem
from imc_prob._support.arviz import mcse

SAMPLES, RANK = 400_000, 3


def draw_side(rng, side, raw, n):
    """Give n prior draws of u (n, ids, rank), of alpha (n, ids), and of some variables by name."""

    def half_t(scale, shape=(1, 1), df=4):
        return scale * np.abs(rng.standard_t(df, (n, *shape)))

    def normal(sd, *shape):
        return sd * rng.standard_normal((n, *shape))

    (ids, r), rank, (share, df) = raw.shape, side.rank, side.pooling
    name, constants, features = side.matrix_name, side.features.constants, side.features
    density = rng.beta(constants["alpha"], constants["beta"], (n, 1, 1))
    shapes = constants["concentration"] * np.array([density, 1 - density])
    inclusion = rng.beta(*shapes, (n, r, 1))
    scale = half_t(side.scale[0]) if side.learns_scale[0] else side.scale[0]
    kept = np.where(rng.random((n, r, rank)) < inclusion, 1, side.prior.spike_ratio)
    matrix = normal(scale, r, rank) * kept / features.size[:, None]
    u, alpha = (raw - features.centre) @ matrix, np.zeros((n, ids))
    named = {f"{name}_density": density[:, 0, 0], f"{name}_inclusion": inclusion[..., 0]}
    named[name] = matrix if name == "P" else matrix.swapaxes(1, 2)
    if side.has_constant:
        constant_sd = half_t(share * side.constant_sd[0], df=df)
        pool = half_t(share * side.own_scale[0], df=df)
        own_sd = half_t(pool, (1, rank))
        u += normal(constant_sd, 1, rank) + normal(own_sd, ids, rank)
        weights = normal(half_t(side.scale[rank]), r, 1) / features.size[:, None]
        alpha = (raw - features.centre) @ weights + normal(half_t(side.own_scale[rank]), ids, 1)
        alpha = alpha[..., 0]
        named[f"{name}_constant_sd"] = constant_sd[:, 0, 0]
        named[f"{side.name}_residual_scale"] = pool[:, 0, 0]
        named[f"{side.name}_residual_sd"] = own_sd[:, 0]
    return u, alpha, named


def set_up(name, spike_ratio, effects):
    """Give a model, its data, and prior draws of x (SAMPLES, 9) and of some variables."""
    likelihood, values, _ = LIKELIHOODS[name]
    table = pd.DataFrame({"row": ROWS, "col": COLS, "value": values})
    data = ip.Data(table, row_features=A, col_features=B)
    prior = ip.priors.SpikeSlab(spike_ratio=spike_ratio)
    model = ip.IMC(RANK, likelihood=likelihood, prior=prior, effects=effects)
    problem, rng = Problem.build(spec_of(model), data), np.random.default_rng(0)
    u, alpha, named = draw_side(rng, problem.rows, A, SAMPLES)
    v, beta, more = draw_side(rng, problem.cols, B, SAMPLES)
    x = u @ v.swapaxes(1, 2) + alpha[:, :, None] + beta[:, None]
    if effects != "none":
        x += rng.normal(problem.outcome.centre, problem.rows.constant_sd[RANK], (SAMPLES, 1, 1))
    return model, data, named | more | {"x": x.reshape(-1, 9)}


def assert_matches(post, reference, weights):
    """Compare two bounded functions of each entry, since the priors have heavy tails."""
    sampled = {name: post.idata.factors[name].values for name in reference if name != "x"}
    sampled["x"] = post.sample_cells(EVERY_CELL).values
    for name, values in reference.items():
        size = np.abs(values[:5000]).mean()
        for statistic in (np.tanh, lambda t: np.tanh(t**2)):
            ours = statistic(sampled[name] / size).reshape(*sampled[name].shape[:2], -1)
            theirs = statistic(values / size).reshape(SAMPLES, -1)
            expected = weights @ theirs
            error = np.hypot(mcse(ours), np.sqrt(weights**2 @ (theirs - expected) ** 2))
            z = (ours.mean(axis=(0, 1)) - expected) / error
            assert np.abs(z).max() < 4.5, (name, z)


@pytest.mark.parametrize(
    ("name", "spike_ratio", "effects"),
    [
        ("gaussian", 0, "none"),
        ("logit", 0.2, "full"),
        pytest.param("gaussian", 0, "full", marks=pytest.mark.slow),
        pytest.param("gaussian", 0.2, "none", marks=pytest.mark.slow),
        pytest.param("poisson", 0, "full", marks=pytest.mark.slow),
    ],
)
def test_a_fit_matches_importance_sampling(name, spike_ratio, effects):
    (model, data, reference), (_, y, density) = (
        set_up(name, spike_ratio, effects),
        LIKELIHOODS[name],
    )
    x = np.minimum(reference["x"][:, 3 * ROWS + COLS], 30)
    weights = density(np.array(y), x).prod(axis=1)
    options = {"progressbar": False, "compute_convergence_checks": False}
    post = model.fit(data, draws=2500, tune=200, chains=2, thin=4, cores=1, **options)
    assert_matches(post, reference, weights / weights.sum())


def test_prior_draws_have_the_same_law():
    model, data, reference = set_up("gaussian", 0, "full")
    assert_matches(model.sample_prior(data, draws=3000), reference, np.full(SAMPLES, 1 / SAMPLES))


def assert_moments(draws, grid, log_density):
    """Hold a chain's first two moments to those of a density on an even grid."""
    weights, draws = special.softmax(log_density), np.asarray(draws)[None]
    mean = weights @ grid
    for power in (1, 2):
        ours = (draws - mean) ** power
        assert abs(ours.mean() - weights @ (grid - mean) ** power) < 4.5 * mcse(ours)


@pytest.mark.parametrize("likelihood", ["gaussian", "bernoulli"])
def test_each_pool_is_drawn_from_its_conditional_law(likelihood):
    problem, rng = grouped_problem(likelihood, "normal", "full"), np.random.default_rng(0)
    chain, state = Chain(problem, rng), problem.draw_prior(rng)
    # Far in the prior's tail, where the degrees of freedom matter.
    chain.load(state | {key: 20 * state[key] for key in ("row_coef", "row_residual_sd")})
    state, draws = chain.state(), []
    for _ in range(4000):
        update_pools(rng, chain._halves, True)
        draws.append([half.coefficients.pools.copy() for half in chain._halves])
    grid = np.linspace(-15, 8, 2000)
    for side, pools in zip(problem.sides, zip(*draws, strict=True), strict=True):
        share, df = side.pooling
        assert (df > 4) == (likelihood == "bernoulli")
        members = [
            (stats.norm, state[side.key("coef")][side.n_features], side.constant_sd),
            (stats.t(4), state[side.key("own_sd")], side.own_scale),
        ]
        groups = zip(state[side.key("group_sd")], side.group_scale, strict=True)
        members += [(stats.t(4), *each) for each in groups]
        for (law, values, size), pool in zip(members, np.transpose(pools), strict=True):
            prior = stats.t.logpdf(np.exp(grid), df, scale=share * size[0]) + grid
            fit = law.logpdf(values[: side.rank, None] / np.exp(grid)) - grid
            assert_moments(np.log(pool[20:]), grid, prior + fit.sum(axis=0))


def test_the_density_and_the_inclusions_are_drawn_from_their_conditional_law():
    rng, rank, counts = np.random.default_rng(0), 6, np.array([0, 0, 0, 0, 1, 2, 5, 6])
    data = ip.Data.from_matrix(rng.normal(size=(9, 4)), row_features=rng.normal(size=(9, 8)))
    problem = Problem.build(spec_of(ip.IMC(rank, effects="none")), data)
    chain, ones, draws = Chain(problem, rng), np.ones(36), []
    chain.load(chain.state() | {"row_coef": 1.0 * (np.arange(rank) < counts[:, None])})
    for _ in range(6000):
        corrected._begin(rng, *chain._halves, ones, ones, chain._base)  # which moves no entry
        state = chain._halves[0].coefficients
        draws.append(np.r_[state.density, state.inclusion[:, 0]])
    density, *inclusions = np.transpose(draws)[:, 20:]

    grid, constants = np.linspace(0, 1, 2001)[1:-1], problem.rows.features.constants
    size = constants["concentration"]
    fit = stats.betabinom.logpmf(counts[:, None], rank, size * grid, size * (1 - grid))
    prior = stats.beta.logpdf(grid, constants["alpha"], constants["beta"])
    assert_moments(density, grid, prior + fit.sum(axis=0))
    for count, inclusion in zip(counts, inclusions, strict=True):
        law = stats.beta(size * density + count, size * (1 - density) + rank - count)
        for power in (1, 2):
            gap = inclusion**power - law.moment(power)
            assert abs(gap.mean()) < 4.5 * stats.sem(gap)


def test_a_new_feature_is_drawn_as_the_others_are():
    rng, n = np.random.default_rng(0), 20_000
    data = ip.Data.from_matrix(np.eye(3), row_features=A, col_features=B)
    side = Problem.build(spec_of(ip.IMC(4, effects="none")), data).rows
    draws = {"row_scale": np.ones((n, 4)), "row_density": np.full((n, 1), 0.3)}
    counts = np.count_nonzero(side.draw_new_feature(rng, draws), axis=1)
    size = side.features.constants["concentration"]
    chance = stats.betabinom.pmf(range(5), 4, 0.3 * size, 0.7 * size)
    error = np.sqrt(chance * (1 - chance) / n)
    assert (np.abs(np.bincount(counts) / n - chance) < 4.5 * error).all()
