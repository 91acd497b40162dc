import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import imc_prob as ip
from imc_prob._model import grid
from imc_prob.likelihoods import Bernoulli, Gaussian, Laplace, Poisson, StudentT

GRID = dict(shape=(1000, 1000), n_features=(20, 20), rank=2, a_max=1, b_max=1, q_max=1, x_max=4)
WORKED = dict(GRID, nonzeros=(6, 6), n_observed=500_000)


@pytest.mark.parametrize(
    ("likelihood", "c_d", "penalty", "paper", "direct"),
    [
        (Gaussian(0.5), 128, 3231.45, 0.493796, 0.0590070),
        (Laplace(0.5), 16, 436.683, 5.19270, 0.661787),
        (Poisson("identity", x_min=0.5), 12.25, 343.108, 0.795501, 0.103423),
        (Poisson(), 436.785, 10936.7, 366.571, 44.2017),
        (Bernoulli(), 8, 237.056, 7.56671, 1.02669),
        (Bernoulli("probit"), 32, 835.935, 887.582, 109.050),
    ],
)
def test_worked_values(likelihood, c_d, penalty, paper, direct):
    bound, sharper = (ip.error_bound(likelihood, **WORKED, method=m) for m in ("paper", "direct"))
    found = [bound.c_d, *bound.penalty, bound.mse, *sharper.penalty, sharper.mse]
    assert found == pytest.approx([c_d, penalty, penalty, paper, 37.4299, 37.4299, direct], 5e-6)
    assert bound.grid_bits == 21
    for each in (bound, sharper):
        assert grid.prescribed_penalties(likelihood, **GRID, method=each.method) == each.penalty


def test_gaussian_terms_match_the_closed_form_on_unequal_sides():
    sizes = dict(shape=(300, 2000), n_features=(5, 40), rank=3, nonzeros=(4, 90), n_observed=9000)
    bound = ip.error_bound(Gaussian(2.0), **sizes, a_max=2, b_max=3, q_max=0.5, x_max=7)
    # K = 1800, so n 8 K / x = 4.11e6 and l = 22. The places take 4 and 7 bits.
    bits = 3 + 4 * 26 + 90 * 29
    assert bound.terms == pytest.approx(
        {
            "sampling": 64 * 49 * math.log(9000) / 9000,
            "rounding": 6 * (3600 / (2**22 - 1)) ** 2,
            "complexity": 8 * math.log(2) * (3 * 4 + 8 * 49) * bits / 9000,
        }
    )
    assert bound.penalty[0] / bound.penalty[1] == pytest.approx(26 / 29)
    assert bound.delta <= 7 / (2 * 2000)
    assert f"{bound.mse:.6g}" in repr(bound)


@pytest.mark.parametrize(("n", "bits"), [(2**10, 10), (2**29, 29), (2**10 + 1, 11)])
def test_grid_bits_at_powers_of_two(n, bits):
    assert grid.grid_bits(**GRID | {"shape": (n, 4), "x_max": 1e9}) == bits


def divergences(first, second):
    """KL(first || second) and -2 ln affinity of two SciPy laws, by summing or by quadrature."""
    if hasattr(first, "logpmf"):
        y = np.arange(2 if first.dist.name == "bernoulli" else 400)
        p, q = first.logpmf(y), second.logpmf(y)
        return np.exp(p) @ (p - q), -2 * special.logsumexp((p + q) / 2)
    low, high = sorted([first.mean(), second.mean()])
    pieces = [(low - 25, low), (low, high), (high, high + 25)]
    y = np.array([np.linspace(*piece, 4001) for piece in pieces])
    p, q = first.logpdf(y), second.logpdf(y)
    kl, affinity = (
        integrate.simpson(f, dx=1).dot(y[:, 1] - y[:, 0])
        for f in (np.exp(p) * (p - q), np.exp((p + q) / 2))
    )
    return kl, -2 * np.log(affinity)


@pytest.mark.parametrize("x_max", [1.0, 4.0])
@pytest.mark.parametrize(
    ("likelihood", "law"),
    [
        (Gaussian(0.7), lambda x: stats.norm(x, 0.7)),
        (Laplace(0.7), lambda x: stats.laplace(x, 0.7)),
        (Poisson("identity", x_min=0.5), stats.poisson),
        (Poisson(), lambda x: stats.poisson(np.exp(x))),
        (Bernoulli(), lambda x: stats.bernoulli(special.expit(x))),
        (Bernoulli("probit"), lambda x: stats.bernoulli(special.ndtr(x))),
    ],
)
def test_constants_against_numerical_integration(likelihood, law, x_max):
    low = getattr(likelihood, "x_min", None) or -x_max
    points = [*np.linspace(low, x_max, 7), low + 0.02, x_max - 0.02, (low + x_max) / 2 + 0.02]
    laws = {x: law(x) for x in points}
    pairs = [(x, other) for x in points for other in points if x != other]
    kl, hellinger = np.array([divergences(laws[x], laws[other]) for x, other in pairs]).T
    squares = np.diff(pairs).ravel() ** 2
    k_up, k_lo, c_d = likelihood.bound_constants(x_max)
    # Each constant holds and is nearly the best possible, but for Laplace's k_lo: its distance
    # grows like d / b, so a quadratic bound gives away up to 2 x / b.
    slack = 2 + 2 * x_max / 0.7 if isinstance(likelihood, Laplace) else 4
    assert 0.5 < np.max(kl / squares) / k_up <= 1 + 1e-6
    assert 1 - 1e-6 <= np.min(hellinger / squares) / k_lo < slack
    assert 0.25 < kl.max() / c_d <= 1 + 1e-6


@pytest.mark.parametrize("likelihood", [Poisson(), Bernoulli("probit")])
def test_constants_beyond_floating_point_give_an_infinite_bound(likelihood):
    assert ip.error_bound(likelihood, **WORKED | {"x_max": 1000}).mse == math.inf


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"likelihood": "gaussian"}, "needs a fixed sigma"),
        ({"likelihood": StudentT(1.0, nu=4)}, "no error bound"),
        ({"n_observed": 3}, "n_observed"),
        ({"n_observed": 10**6 + 1}, "n_observed"),
        ({"nonzeros": (6, 41)}, "Q 41"),
        ({"nonzeros": 6}, "nonzeros"),
        ({"q_max": 0}, "q_max"),
        ({"likelihood": Poisson("identity", x_min=3)}, "twice x_min"),
        ({"method": "best"}, "method"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ip.error_bound(**{"likelihood": Gaussian(0.5), **WORKED, **change})
