"""The PyMC model's log-density, against models/ and against SciPy."""

import itertools

import numpy as np
import pytest
from scipy import stats

import imc_prob as ip
from imc_prob import likelihoods as lk
from imc_prob._imc import spec_of
from imc_prob._model.problem import Problem
from models import (
    binomial,
    censored,
    factors,
    gaussian,
    hurdle,
    laplace,
    lognormal,
    negative_binomial,
    one_bit,
    ordinal,
    poisson,
    skew_t,
    student_t,
)
from tests.pymc.cases import log_density, named_values, random_point, small_problem

NOISE = {
    "gaussian": (lk.Gaussian(), gaussian, {}),
    "gaussian fixed": (lk.Gaussian(0.7), gaussian, {"sigma": 0.7}),
    "laplace": (lk.Laplace(), laplace, {}),
    "student_t": (lk.StudentT(), student_t, {}),
    "poisson": (lk.Poisson(), poisson, {}),
    "poisson identity": (lk.Poisson("identity", x_min=0.1), poisson, {"x_min": 0.1}),
    "negative_binomial": (lk.NegativeBinomial(), negative_binomial, {}),
    "logit": (lk.Bernoulli(), one_bit, {}),
    "probit": (lk.Bernoulli("probit"), one_bit, {"link": "probit"}),
    "ordinal": (lk.Ordinal(), ordinal, {}),
    "lognormal": (lk.LogNormal(), lognormal, {}),
    "hurdle": (lk.Hurdle(chance_by=None), hurdle, {}),
    "skew_t": (lk.SkewT(), skew_t, {}),
    "skew_t fixed": (lk.SkewT(nu=3, skew=-1.2), skew_t, {"nu": 3, "skew": -1.2}),
    "dispersions": (lk.NegativeBinomial(scale_by="col"), negative_binomial, {"by_col": True}),
}
PRIORS = {
    "point mass": ("spike_slab", {}),
    "soft": (ip.priors.SpikeSlab(spike_ratio=0.1), {"spike_ratio": 0.1}),
    "laplace": ("laplace", {"prior": "laplace"}),
    "normal": ("normal", {"prior": "normal"}),
    "point mass fixed": (ip.priors.SpikeSlab(0.3, 0.8), {"inclusion": 0.3, "prior_scale": 0.8}),
    "soft fixed": (
        ip.priors.SpikeSlab(0.3, 0.8, spike_ratio=0.1),
        {"inclusion": 0.3, "prior_scale": 0.8, "spike_ratio": 0.1},
    ),
    "horseshoe": ("horseshoe", {"prior": "horseshoe"}),
    "laplace fixed": (ip.priors.Laplace(0.6), {"prior": "laplace", "prior_scale": 0.6}),
    "normal fixed": (ip.priors.Normal(0.6), {"prior": "normal", "prior_scale": 0.6}),
}
# The log density is the sum of theirs, so it is enough to meet each likelihood and each prior.
PAIRS = list(zip(NOISE, itertools.cycle(PRIORS)))


def numbers(imc, data):
    return dict(Problem.build(spec_of(imc), data).rows.features.constants)


def test_the_plain_model_has_the_same_default_numbers():
    ours = numbers(ip.IMC(rank=2), small_problem()[0])
    assert ours == {name: factors.latent.__kwdefaults__[name] for name in ours}


@pytest.mark.parametrize(("noise", "prior"), PAIRS)
def test_matches_the_plain_model(noise, prior):
    (likelihood, module, noise_options), (own_prior, options) = NOISE[noise], PRIORS[prior]
    data, a, b = small_problem(likelihood.name)
    rows, cols, y = (column.to_numpy() for _, column in data.to_frame().items())
    imc = ip.IMC(rank=2, likelihood=likelihood, prior=own_prior, effects="none")
    ours = imc.to_pymc(data)
    options = options | (numbers(imc, data) if "prior" not in options else {})
    plain = module.build(a, b.T, rows, cols, y, rank=2, **noise_options, **options)
    point = random_point(ours)
    assert set(point) == {each.name for each in plain.value_vars}
    expected = log_density(plain, point)
    assert np.isfinite(expected)
    assert log_density(ours, point) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("name", ["gaussian", "laplace", "student_t", "binomial"])
def test_censoring_precisions_and_trials_match_the_plain_model(name):
    data, a, b = small_problem("poisson" if name == "binomial" else name)
    table, rng = data.to_frame(), np.random.default_rng(2)
    rows, cols, y = (column.to_numpy() for _, column in table.items())
    side, n = rng.choice(["left", "none", "right"], y.size), rng.integers(1, 9, y.size)
    if name == "binomial":
        table, columns = table.assign(n=y + n), {"trials": "n"}
    else:
        table, columns = table.assign(side=side, n=n), {"censored": "side", "precision": "n"}
    imc = ip.IMC(rank=2, likelihood=name, effects="none")
    data = ip.Data(table, row_features=a, col_features=b, **columns)
    options = numbers(imc, data)
    if name == "binomial":
        plain = binomial.build(a, b.T, rows, cols, y, rank=2, trials=y + n, **options)
    else:
        options |= {"side": side, "precision": n, "noise": name}
        options["spread"] = Problem.build(spec_of(imc), data).outcome.spread
        plain = censored.build(a, b.T, rows, cols, y, rank=2, **options)
    ours = imc.to_pymc(data)
    point = random_point(ours)
    point |= {key: np.array(2.0) for key in ("sigma_log__", "scale_log__") if key in point}
    assert set(point) == {each.name for each in plain.value_vars}
    expected = log_density(plain, point)
    assert np.isfinite(expected)
    assert log_density(ours, point) == pytest.approx(expected, rel=1e-7)


def half_t(value, scale, df=4):
    return np.sum(np.log(2) + stats.t.logpdf(value, df, scale=scale))


def normal(value, sd, mean=0.0):
    return np.sum(stats.norm.logpdf(value, mean, sd))


def matrix_density(side, name, v):
    """Give the log prior of P or Q, and its value as (feature, component)."""

    def get(key):
        return v[key] if name == "P" else v[key].T

    scale, total = side.scale[0], 0.0
    if side.learns_scale[0]:
        scale, total = v[f"{name}_scale"], half_t(v[f"{name}_scale"], side.scale[0])
    sd = side.unit[:, None] * scale
    if side.prior.name != "spike_slab":
        family = stats.laplace if side.prior.name == "laplace" else stats.norm
        return total + family.logpdf(get(name), scale=sd).sum(), get(name)
    density, inclusion = v[f"{name}_density"], v[f"{name}_inclusion"][:, None]
    alpha, beta, size = (side.features.constants[k] for k in ("alpha", "beta", "concentration"))
    total += stats.beta.logpdf(density, alpha, beta)
    total += stats.beta.logpdf(inclusion, size * density, size * (1 - density)).sum()
    if side.prior.spike_ratio:
        slab, spike = (stats.norm.pdf(get(name), 0, sd * k) for k in (1, side.prior.spike_ratio))
        return total + np.log(inclusion * slab + (1 - inclusion) * spike).sum(), get(name)
    slab, included = get(f"{name}_slab"), get(f"{name}_included")
    total += normal(slab, sd) + stats.bernoulli.logpmf(included, inclusion).sum()
    return total, slab * included


def side_density(side, raw, v, effects):
    """Give the log prior of one side, with its u and alpha."""
    own, name, rank = side.name, "PQ"[side.name == "col"], side.rank
    (share, df), sd, z = side.pooling, v[f"{name}_constant_sd"], v[f"{name}_constant_z"]
    total = half_t(sd, share * side.constant_sd[0], df) + normal(z, 1)
    total += half_t(v[f"{own}_bias_sd"], side.own_scale[rank]) + normal(v[f"{own}_bias_z"], 1)
    u, alpha = sd * z, v[f"{own}_bias_sd"] * v[f"{own}_bias_z"]
    if raw is not None:
        shifted, sd = raw - side.features.centre, v[f"{own}_weights_sd"]
        prior, matrix = matrix_density(side, name, v)
        total += prior + half_t(sd, side.scale[rank])
        total += normal(v[f"{own}_weights"], sd / side.features.size)
        u, alpha = u + shifted @ matrix, alpha + shifted @ v[f"{own}_weights"]
    if effects == "full" or raw is None:
        sd, z = v[f"{own}_residual_sd"], v[f"{own}_residual_z"]
        pool = v[f"{own}_residual_scale"]
        total += half_t(pool, share * side.own_scale[0], df) + half_t(sd, pool) + normal(z, 1)
        u = u + sd * z
    return total, u, alpha


@pytest.mark.parametrize(
    ("effects", "features", "prior"),
    [
        ("bias", "dense", ("laplace", "spike_slab")),
        ("full", "dense", ("spike_slab", ip.priors.SpikeSlab(spike_ratio=0.2))),
        ("full", "sparse", (ip.priors.Normal(0.5), "laplace")),
        ("bias", "rows only", "normal"),
    ],
)
def test_effects_match_scipy(effects, features, prior):
    data, a, b = small_problem(features=features, offset=True)
    imc = ip.IMC(rank=2, likelihood=lk.Gaussian(scale_by="col"), prior=prior, effects=effects)
    own_offset = np.linspace(-1, 1, data.n_observed)
    model, problem = imc.to_pymc(data, offset=own_offset), Problem.build(spec_of(imc), data)
    point = random_point(model)
    v = named_values(model, point)
    rows, cols, y, exposure = (column.to_numpy() for _, column in data.to_frame().items())

    row_prior, u, alpha = side_density(problem.rows, a, v, effects)
    col_prior, w, beta = side_density(
        problem.cols, None if features == "rows only" else b, v, effects
    )
    x = own_offset + exposure + v["intercept"] + (alpha[:, None] + beta + u @ w.T)[rows, cols]
    spread = np.std(y - exposure)
    expected = row_prior + col_prior + normal(v["intercept"], 5 * spread, np.mean(y - exposure))
    expected += stats.invgamma.logpdf(v["sigma"], 1, scale=0.2 * spread)
    expected += half_t(v["col_log_scale_sd"], 0.5) + normal(
        v["col_log_scale"], v["col_log_scale_sd"]
    )
    expected += normal(y, v["sigma"] * np.exp(v["col_log_scale"])[cols], x)
    assert log_density(model, point, jacobian=False) == pytest.approx(expected, rel=1e-7)


def test_a_side_without_features_is_the_identity():
    data, a, _ = small_problem(features="rows only")
    rows, cols, y = (column.to_numpy() for _, column in data.to_frame().items())
    ours = ip.IMC(rank=2, prior=ip.priors.Laplace(0.6), effects="none").to_pymc(data)
    plain = gaussian.build(a, np.eye(5), rows, cols, y, rank=2, prior="laplace", prior_scale=0.6)
    point = random_point(ours)
    assert log_density(ours, point) == pytest.approx(log_density(plain, point), rel=1e-7)
