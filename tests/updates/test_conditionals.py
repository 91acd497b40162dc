"""Hold the quick update's draws to closed forms and to quadrature."""

import numpy as np
import pandas as pd
import pytest
from remade import chains_of, with_chains
from scipy import special, stats

import imc_prob as ip
from imc_prob._results.act import redraw, update
from imc_prob._results.fit import fit_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
L = ip.likelihoods
DRAWS = 3000
V, BETA = np.array([1.0, -0.7, 0.4]), np.array([0.2, -0.3, 0.1])
HELD = {
    "P_constant": 0.0,
    "Q_constant": 0.0,
    "intercept": 0.5,
    "row_residual": 0.0,
    "row_bias": 0.0,
    "row_residual_sd": 1.2,
    "row_bias_sd": 0.8,
    "col_residual": V[:, None],
    "col_bias": BETA,
    "col_residual_sd": 1.0,
    "col_bias_sd": 0.6,
    "row_log_scale": 0.0,
    "row_log_scale_sd": 0.5,
}


@pytest.fixture(autouse=True)
def quick_at_any_depth(monkeypatch):
    monkeypatch.setattr(update, "_MOST_ADDED", np.inf)
    monkeypatch.setattr(redraw, "_EXTREME", 0.0)
    monkeypatch.delattr(update, "_refit")


def repeated(model, data, **values):
    """Give a posterior whose draws are all the same, so that an update draws from one law."""
    prior = model.sample_prior(data, draws=1)
    problem = fit_of(prior).problem
    named = {
        name: np.broadcast_to((HELD | values).get(name, value[0, 0]), (1, DRAWS, *value.shape[2:]))
        for name, value in problem.named(chains_of(prior)).items()
    }
    return with_chains(prior, problem.packed(named), source="nuts")


def assert_law(draws, grids, log_density):
    """Compare the means, the variances and two tail masses, in standard errors."""
    weights = special.softmax(log_density)
    for drawn, grid in zip(draws, np.broadcast_arrays(*grids), strict=True):
        mean = np.sum(weights * grid)
        sd = np.sqrt(np.sum(weights * (grid - mean) ** 2))
        for f in (lambda z: z, np.square, lambda z: special.expit(4 * (np.abs(z) - 2))):
            exact = f((grid - mean) / sd)
            expected = np.sum(weights * exact)
            error = np.sqrt(np.sum(weights * (exact - expected) ** 2) / drawn.size)
            assert abs(f((drawn - mean) / sd).mean() - expected) < 4 * error


def censored_normal(y, x, line):
    side = {"left": stats.norm.logcdf, "right": stats.norm.logsf, "none": stats.norm.logpdf}
    return side[line.censored](y, x, 0.3)


def ordinal(y, x, line):
    edges = [-np.inf, 0.0, 1.0, np.inf]
    return np.log(
        stats.norm.cdf(edges[int(y) + 1] - x) - stats.norm.cdf(edges[int(y)] - x) + 1e-300
    )


# The likelihood, the new values, the lines' own columns, and the log density by SciPy.
CASES = {
    "precision and offset": (
        L.Gaussian(0.7),
        [2, -1, 0.5],
        {"precision": [9, 1, 0.2], "offset": [1, 0, -2]},
        lambda y, x, line: stats.norm.logpdf(y, x + line.offset, 0.7 / line.precision**0.5),
    ),
    "censored": (
        L.Gaussian(0.3),
        [0, 0, 1],
        {"censored": ["left", "left", "right"]},
        censored_normal,
    ),
    "laplace": (L.Laplace(0.3), [2, -1, 4], {}, lambda y, x, _: stats.laplace.logpdf(y, x, 0.3)),
    "student_t, with two modes": (
        L.StudentT(0.2, nu=3),
        [1, 0, 3.5],
        {},
        lambda y, x, _: stats.t.logpdf(y, 3, x, 0.2),
    ),
    "probit": (
        L.Bernoulli("probit"),
        [0, 0, 1],
        {},
        lambda y, x, _: stats.norm.logcdf((2 * y - 1) * x),
    ),
    "logit": (L.Bernoulli("logit"), [1, 1, 1], {}, lambda y, x, _: special.log_expit(x)),
    "binomial": (
        L.Binomial(),
        [0, 30, 2],
        {"trials": [20, 30, 3]},
        lambda y, x, line: stats.binom.logpmf(y, line.trials, special.expit(x)),
    ),
    "poisson": (L.Poisson(), [60, 0, 9], {}, lambda y, x, _: stats.poisson.logpmf(y, np.exp(x))),
    "poisson, identity link": (
        L.Poisson("identity", x_min=0.1),
        [3, 0, 0],
        {},
        lambda y, x, _: stats.poisson.logpmf(y, np.maximum(x, 0.1)),
    ),
    "negative binomial": (
        L.NegativeBinomial(2.0),
        [40, 0, 0],
        {},
        lambda y, x, _: stats.nbinom.logpmf(y, 2, 2 / (2 + np.exp(x))),
    ),
    "ordinal": (L.Ordinal(levels=[0, 1, 2], cutpoints=[0, 1]), [2, 0, 1], {}, ordinal),
}


def tables(values, columns):
    """Give 60 rows with three columns each, and the lines of a new row."""
    new = pd.DataFrame({"row": 99, "col": [0, 1, 2], "value": values} | columns)
    return pd.concat([new.assign(row=k) for k in range(60)]), new


def own_effects(post, side, id_, *names):
    fit = fit_of(post)
    named, place = fit.problem.named(fit.draws), -1 if id_ == 99 else id_
    return [named[f"{side}_{name}"][:, place].ravel() for name in names]


@pytest.mark.parametrize("in_two_steps", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES)
def test_a_new_row_is_drawn_as_quadrature_says(case, in_two_steps):
    likelihood, values, columns, log_density = CASES[case]
    old, new = tables(values, columns)
    post = repeated(
        ip.IMC(1, likelihood=likelihood), ip.Data(old, real=True, **{k: k for k in columns})
    )
    post = post.update(new[:1]).update(new[1:]) if in_two_steps else post.update(new)
    u, alpha = np.ix_(np.linspace(-7, 7, 281), np.linspace(-5, 5, 201))
    total = stats.norm.logpdf(u, 0, 1.2) + stats.norm.logpdf(alpha, 0, 0.8)
    for line in new.itertuples():
        total += log_density(line.value, 0.5 + alpha + BETA[line.col] + u * V[line.col], line)
    assert_law(own_effects(post, "row", 99, "residual", "bias"), (u, alpha), total)


def test_a_new_row_learns_its_own_noise_scale():
    old, new = tables([2, -1, 4], {})
    post = repeated(ip.IMC(1, likelihood=L.Gaussian(0.7, scale_by="row")), ip.Data(old))
    u, alpha, log = np.ix_(np.linspace(-6, 6, 81), np.linspace(-4, 4, 61), np.linspace(-2, 3, 51))
    total = -((u / 1.2) ** 2 + (alpha / 0.8) ** 2 + (log / 0.5) ** 2) / 2
    for y, v, beta in zip(new["value"], V, BETA, strict=True):
        total += stats.norm.logpdf(y, 0.5 + alpha + beta + u * v, 0.7 * np.exp(log))
    found = own_effects(post.update(new), "row", 99, "residual", "bias", "log_scale")
    assert_law(found, (u, alpha, log), total)


@pytest.mark.parametrize("likelihood", [L.Gaussian(1.0), L.Poisson()], ids=lambda each: each.name)
def test_two_known_ids_with_as_many_observations_are_drawn_together(likelihood):
    old = pd.DataFrame({"row": [0, 0, 1, 1], "col": [0, 1, 0, 1], "value": [1, 2, 0, 3]})
    features = {f"{side}_features": np.array([[0.0], [1.0]]) for side in ("row", "col")}
    model = ip.IMC(1, likelihood=likelihood, effects="bias", prior="normal")
    zeros = dict.fromkeys(["P", "Q", "row_weights", "col_weights", "col_bias"], 0.0)
    post = repeated(model, ip.Data(old, **features), **zeros)
    post = post.update({"row": [0], "col": [0], "value": [6]})
    alpha, beta = np.ix_(*[np.linspace(-4, 4, 161)] * 2)
    total = stats.norm.logpdf(alpha, 0, 0.8) + stats.norm.logpdf(beta, 0, 0.6)
    for y, x in (1, alpha + beta), (6, alpha + beta), (2, alpha), (0, beta):
        is_count = likelihood.support.discrete
        total += stats.poisson.logpmf(y, np.exp(0.5 + x)) if is_count else -((y - 0.5 - x) ** 2) / 2
    found = own_effects(post, "row", 0, "bias") + own_effects(post, "col", 0, "bias")
    assert_law(found, (alpha, beta), total)


@pytest.mark.slow
@pytest.mark.parametrize("side", ["row", "col"])
@pytest.mark.parametrize(
    "kind", ["plain", "kernel", "tags", "pattern", "category", "cell features"]
)
def test_gaussian_noise_gives_the_closed_form(side, kind):
    """Given the shared parameters, cold cells are jointly normal, and an update conditions them."""
    rng, other = np.random.default_rng(0), "col" if side == "row" else "row"
    ids, t = np.arange(31), rng.normal(size=31)
    table = pd.DataFrame(
        {side: ids, "t": t, "c": [*"ab" * 15, "new" if kind == "category" else "a"]}
    )
    groups = {
        "kernel": ip.features.Kernel(np.exp(-30 * abs(t[:, None] - t))),
        "tags": ip.features.Tags("tags"),
        "pattern": ip.features.Pattern(),
    }
    table = table.assign(tags=["x|y", "y"] * 15 + ["x|new|newer"]) if kind == "tags" else table
    old = pd.DataFrame({side: np.repeat(ids[:30], 6), other: np.tile(np.arange(6), 30)})
    old = old.assign(value=rng.normal(size=180), z=rng.normal(size=180)).sample(160, random_state=0)
    options = {f"{side}_features": [table, groups.get(kind)]}
    data = ip.Data(old, **options, cell_features=["z"] * (kind == "cell features"))
    values = {"col_residual": rng.normal(size=(6 if side == "row" else 30, 3)), "col_bias": 0.1}
    values |= {"row_residual": rng.normal(size=(30 if side == "row" else 6, 3))}
    values |= {f"{side}_residual_sd": 0.3, f"{side}_bias_sd": 0.3}
    post = repeated(ip.IMC(3, likelihood=L.Gaussian(0.5), prior="normal"), data, **values)
    cells = pd.DataFrame({side: 30, other: np.arange(6), "z": rng.normal(size=6)})
    prior = np.vstack([post.sample_cells(cells, random_seed=k)[0] for k in range(30)])
    mean, covariance = prior.mean(axis=0), np.cov(prior.T)
    y = mean[:3] + np.array([1.0, -1.0, 0.5])
    gain = covariance[:, :3] @ np.linalg.inv(covariance[:3, :3] + 0.25 * np.eye(3))
    mean, covariance = mean + gain @ (y - mean[:3]), covariance - gain @ covariance[:3]
    first = post.update(cells[:2].assign(value=y[:2]))
    drawn = first.update(cells[2:3].assign(value=y[2:])).sample_cells(cells, random_seed=1)[0]
    z = (drawn.to_numpy() - mean) / np.sqrt(np.diag(covariance))
    assert np.abs(z.mean(axis=0)).max() < 4.2 / np.sqrt(DRAWS)
    assert np.abs(z.var(axis=0) - 1).max() < 4.2 * np.sqrt(2 / DRAWS)


def test_each_draw_is_conditioned_on_its_own_shared_parameters(sim, post):
    n_cols = sim.data.shape[1]
    old = sim.data.to_frame().query("row == 3")
    new = pd.DataFrame({"row": 3, "col": np.arange(n_cols), "value": 1.0})
    updated = post.update(new)
    fit, lines = fit_of(updated), pd.concat([old, new])
    rows, cols = fit.problem.sides
    whitened = []
    for state in map(fit.draws.state, range(fit.draws.size)):
        theta = cols.theta(state)[lines["col"]]
        design = np.column_stack([theta[:, :-1], np.ones(len(theta))])
        rest = (
            theta[:, -1]
            + fit.problem.outcome.centre
            + design @ (rows.matrix[3] @ state["row_coef"])
        )
        precision = design.T @ design / state["sigma"] ** 2 + np.diag(
            state["row_residual_sd"] ** -2
        )
        mean = np.linalg.solve(precision, design.T @ (lines["value"] - rest)) / state["sigma"] ** 2
        whitened.append(np.linalg.cholesky(precision).T @ (state["row_residual"][3] - mean))
    assert stats.kstest(np.ravel(whitened), "norm").pvalue > 1e-4
