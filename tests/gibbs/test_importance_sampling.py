"""Hold `fit` to importance sampling from the prior, written here with SciPy alone."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import imc_prob as ip
from imc_prob import likelihoods as lk
from imc_prob._support.arviz import mcse

A = np.array([[1.0, 0.8], [-0.5, -0.7], [1.2, 0.6]])  # correlated, so drawn as a block
B = np.array([[1.0, 0.3], [-0.4, 1.1], [0.7, -0.6]])  # not, so drawn one at a time
ROWS, COLS = np.array([0, 0, 1, 1, 2, 2, 0]), np.array([0, 1, 1, 2, 0, 2, 0])
EVERY_CELL = pd.DataFrame({"row": np.repeat(range(3), 3), "col": np.tile(range(3), 3)})
REAL = [1.1, -0.3, 0.4, 0.1, 1.8, 0.5, 0.7]
COUNTS, BITS = [3, 0, 1, 0, 4, 2, 2], [1, 0, 1, 0, 1, 1, 1]
EDGES = np.array([-np.inf, -0.5, 0.2, 0.6, 1.4, np.inf])
SAMPLES = 300_000

LIKELIHOODS = {
    "gaussian": (lk.Gaussian(0.7), REAL, lambda y, x: stats.norm.pdf(y, x, 0.7)),
    "laplace": (lk.Laplace(0.6), REAL, lambda y, x: stats.laplace.pdf(y, x, 0.6)),
    "student_t": (lk.StudentT(0.6, nu=3), REAL, lambda y, x: stats.t.pdf(y, 3, x, 0.6)),
    "poisson": (lk.Poisson(), COUNTS, lambda y, x: stats.poisson.pmf(y, np.exp(x))),
    "poisson identity": (
        lk.Poisson("identity", x_min=0.5),
        COUNTS,
        lambda y, x: stats.poisson.pmf(y, np.maximum(x, 0.5)),
    ),
    "negative_binomial": (
        lk.NegativeBinomial(1.5),
        COUNTS,
        lambda y, x: stats.nbinom.pmf(y, 1.5, 1.5 / (1.5 + np.exp(x))),
    ),
    "logit": (lk.Bernoulli(), BITS, lambda y, x: special.expit((2 * y - 1) * x)),
    "probit": (lk.Bernoulli("probit"), BITS, lambda y, x: special.ndtr((2 * y - 1) * x)),
    "ordinal": (
        lk.Ordinal(cutpoints=EDGES[1:-1]),
        COUNTS,
        lambda y, x: special.ndtr(EDGES[y + 1] - x) - special.ndtr(EDGES[y] - x),
    ),
    "skew_t": (  # SciPy's law, at the scale 0.6 * 4ab / (a + b)^2 and with its mode at x
        lk.SkewT(0.6, nu=3, skew=-np.log(3)),
        REAL,
        lambda y, x: stats.jf_skew_t.pdf(y, 1.5, 4.5, x + 0.45 * 3 * np.sqrt(6 / 40), 0.45),
    ),
}

SIDES = np.array(["none", "left", "left", "right", "right", "none", "left"])
PRECISION, TRIALS = np.array([1, 3, 0.5, 2, 1, 0.3, 4]), np.array([4, 2, 6, 1, 5, 12, 2])


def censored(law, precision=1.0):
    def density(y, x):
        z = (y - x) * np.sqrt(precision)
        exact = law.pdf(z) * np.sqrt(precision)
        return np.where(SIDES == "none", exact, law.cdf(np.where(SIDES == "left", z, -z)))

    return density


BOTH = {"censored": "side", "precision": "precision"}
KINDS = {
    "gaussian, censored": (
        lk.Gaussian(0.7),
        REAL,
        censored(stats.norm(0, 0.7)),
        {"censored": "side"},
    ),
    "gaussian, precision": (
        lk.Gaussian(0.9),
        REAL,
        lambda y, x: stats.norm.pdf(y, x, 0.9 / np.sqrt(PRECISION)),
        {"precision": "precision"},
    ),
    "laplace, both": (lk.Laplace(0.6), REAL, censored(stats.laplace(0, 0.6), PRECISION), BOTH),
    "student_t, both": (
        lk.StudentT(0.6, nu=3),
        REAL,
        censored(stats.t(3, 0, 0.6), PRECISION),
        BOTH,
    ),
    "binomial": (
        lk.Binomial(),
        COUNTS,
        lambda y, x: stats.binom.pmf(y, TRIALS, special.expit(x)),
        {"trials": "trials"},
    ),
}


def horseshoe(rng, size):
    tau = 1.1 * 0.6 * np.abs(rng.standard_cauchy(size[:3]))
    by_component = np.stack(np.broadcast_arrays(tau[0][:, None, :], tau[1][:, :, None]))
    return rng.normal(0, (1.1**-2 + (by_component * rng.standard_cauchy(size)) ** -2) ** -0.5)


PRIORS = {
    "point mass": (
        ip.priors.SpikeSlab(0.4, 0.9),
        lambda rng, size: rng.normal(0, 0.9, size) * (rng.random(size) < 0.4),
    ),
    "soft spike": (
        ip.priors.SpikeSlab(0.4, 0.9, spike_ratio=0.2),
        lambda rng, size: rng.normal(0, np.where(rng.random(size) < 0.4, 0.9, 0.18)),
    ),
    "horseshoe": (ip.priors.Horseshoe(1.1, 0.6), horseshoe),
    "laplace": (ip.priors.Laplace(0.5), lambda rng, size: rng.laplace(0, 0.5, size)),
    "normal": (ip.priors.Normal(0.7), lambda rng, size: rng.normal(0, 0.7, size)),
}


@cache
def prior_matrices(prior):
    p, q = PRIORS[prior][1](np.random.default_rng(0), (2, SAMPLES, 2, 2))
    return A @ p @ q @ B.T


# The quick pairs meet every likelihood and every prior.
@pytest.mark.parametrize(
    ("name", "prior"),
    [
        pytest.param(name, prior, marks=[pytest.mark.slow] * (i > 0 and (i + 3) % len(PRIORS) != j))
        for i, name in enumerate(LIKELIHOODS)
        for j, prior in enumerate(PRIORS)
    ],
)
def test_means_and_sds_of_every_cell(name, prior, augments):
    assert largest_error(name, prior, *LIKELIHOODS[name]) < 4.5


@pytest.mark.parametrize(
    ("name", "prior"),
    [
        ("laplace, both", "normal"),
        ("binomial", "normal"),
        *(pytest.param(name, "point mass", marks=pytest.mark.slow) for name in KINDS),
    ],
)
def test_censoring_precisions_and_trials(name, prior, augments):
    assert largest_error(name, prior, *KINDS[name]) < 4.5


@pytest.mark.parametrize(
    ("name", "prior"),
    [
        ("probit", "point mass"),
        *(
            pytest.param(name, prior, marks=pytest.mark.slow)
            for name in ("logit", "gaussian, censored", "laplace, both")
            for prior in ("soft spike", "laplace")
        ),
    ],
)
def test_corrected_sweeps_in_place_of_augmentation(name, prior, corrects):
    draws = 10_000 if name == "laplace, both" else 2500  # to reach its tails, and so see its error
    assert largest_error(name, prior, *(LIKELIHOODS | KINDS)[name], draws=draws) < 4.5


def test_rough_flights_are_right_only_by_their_acceptance_step(rough_flights, request):
    assert largest_error("poisson", "normal", *LIKELIHOODS["poisson"]) < 4.5
    request.getfixturevalue("careless_flights")
    assert largest_error("poisson", "normal", *LIKELIHOODS["poisson"]) > 4.5


def learned_cuts(y, x):
    rng = np.random.default_rng(1)
    steps = np.hstack([rng.normal(0, 2.5, (SAMPLES, 1)), rng.lognormal(-0.5, 1, (SAMPLES, 1))])
    edges = np.pad(steps.cumsum(axis=1), [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
    return special.ndtr(edges[:, y + 1] - x) - special.ndtr(edges[:, y] - x)


LEARNED_CUTS = ("ordinal", "normal", lk.Ordinal(), [2, 0, 1, 0, 2, 2, 2], learned_cuts)


@pytest.mark.parametrize("draws", [2500, pytest.param(10_000, marks=pytest.mark.slow)])
def test_learned_cuts(draws):
    assert largest_error(*LEARNED_CUTS, draws=draws) < 4.5


def learned_skew(y, x):
    rng = np.random.default_rng(1)
    nu, skew = 2 / rng.random((SAMPLES, 1)), rng.normal(size=(SAMPLES, 1))
    a, b = nu / 2 * np.exp(np.maximum(skew, 0)), nu / 2 * np.exp(np.maximum(-skew, 0))
    mode = (a - b) * np.sqrt((a + b) / (2 * a + 1) / (2 * b + 1))
    scale = 0.6 * 4 * a * b / (a + b) ** 2
    t = mode + (y - x) / scale
    slope = (a + b) / (a + b + t * t) ** 1.5 / 2
    return stats.beta.pdf((1 + t / np.sqrt(a + b + t * t)) / 2, a, b) * slope / scale


def learned_dispersions(y, x):
    rng = np.random.default_rng(1)
    logs = np.abs(rng.standard_t(4, (SAMPLES, 1))) * rng.normal(size=(SAMPLES, 3))
    r = np.exp((rng.normal(1, 2, (SAMPLES, 1)) + logs[:, COLS]).clip(-25, 25))
    return stats.nbinom.pmf(y, r, r / (r + np.exp(x)))


@pytest.mark.parametrize(
    "case",
    [
        ("skew_t", "normal", lk.SkewT(0.6), [2.9, -0.3, 0.4, 0.1, 3.8, 0.5, 0.7], learned_skew),
        (
            "dispersions",
            "normal",
            lk.NegativeBinomial(scale_by="col"),
            [9, 1, 1, 0, 14, 2, 0],
            learned_dispersions,
        ),
    ],
    ids=lambda case: case[0],
)
@pytest.mark.slow
def test_learned_shapes_of_the_noise(case):
    assert largest_error(*case) < 4.5


@pytest.mark.slow
def test_joint_moves_of_the_cuts_that_always_stand_are_caught(careless_cuts):
    assert largest_error(*LEARNED_CUTS, draws=10_000) > 4.5


def hurdle(y, x):
    rng, logs = np.random.default_rng(1), np.log(y[y > 0])
    slope = rng.lognormal(-np.log(np.sqrt(np.mean(logs**2))), 1, (SAMPLES, 1))
    own = 0.5 * abs(rng.standard_t(4, (SAMPLES, 1))) * rng.normal(size=(SAMPLES, 3))
    gate = rng.normal(0, 2.5, (SAMPLES, 1)) + own[:, COLS] + slope * (x - logs.mean())
    amount = stats.lognorm.pdf(y, 0.8, scale=np.exp(x))
    return np.where(y > 0, special.ndtr(gate) * amount, special.ndtr(-gate))


def by_column(first):
    def density(y, x):
        second = stats.lognorm.pdf(y, 0.9, scale=np.exp(1 + 2 * x))
        return np.choose(COLS, [first(y, x - 0.5), second, special.expit((2 * y - 1) * 1.5 * x)])

    return density


def each(first):
    families = {0: first, 1: lk.LogNormal(0.9), 2: "bernoulli"}
    return lk.Each(families, units={"0": [-0.5, 1.0], "1": [1.0, 2.0], "2": [0.0, 1.5]})


MIXED = [2, 0.6, 7.0, 1, 0, 0, 3]
COMPOSED = {
    "hurdle": (lk.Hurdle(lk.LogNormal(0.8), chance_by="col"), [3, 0, 0.4, 0, 5, 2, 0], hurdle),
    "each": (each(lk.Gaussian(2.0)), MIXED, by_column(lambda y, x: stats.norm.pdf(y, x, 2))),
    "each, poisson": (each("poisson"), MIXED, by_column(LIKELIHOODS["poisson"][2])),
    "each, counts": (
        each(lk.NegativeBinomial(1.5)),
        MIXED,
        by_column(LIKELIHOODS["negative_binomial"][2]),
    ),
}


@pytest.mark.parametrize("name", COMPOSED)
def test_hurdles_and_a_likelihood_for_each_column(name):
    assert largest_error(name, "normal", *COMPOSED[name]) < 4.5


def largest_error(name, prior, likelihood, values, density, columns=(), draws=2500):
    """Give the worst cell's error in its mean or variance, in Monte Carlo standard errors."""
    matrices = prior_matrices(prior)
    weights = density(np.array(values), matrices[:, ROWS, COLS]).prod(axis=1)
    weights /= weights.sum()

    table = pd.DataFrame({"row": ROWS, "col": COLS, "value": values})
    table = table.assign(side=SIDES, precision=PRECISION, trials=TRIALS)
    model = ip.IMC(2, likelihood=likelihood, prior=PRIORS[prior][0], effects="none")
    data = ip.Data(table, row_features=A, col_features=B, **dict(columns))
    # Augmented chains reach a tail seldom, and a run that misses it understates its own error.
    # So it is with the identity link's plateau.
    thin = 4 if (hasattr(likelihood, "augment") and name != "gaussian") or "identity" in name else 1
    post = model.fit(data, draws=draws, tune=200, chains=2, thin=thin, cores=1, progressbar=False)
    sampled, reference = post.sample_cells(EVERY_CELL).values, matrices.reshape(-1, 9)

    mean, errors = weights @ reference, []
    for power in (1, 2):
        ours, theirs = (sampled - mean) ** power, (reference - mean) ** power
        expected = weights @ theirs
        error = np.hypot(mcse(ours), np.sqrt(weights**2 @ (theirs - expected) ** 2))
        errors.append((ours.mean(axis=(0, 1)) - expected) / error)
    return np.abs(errors).max()
