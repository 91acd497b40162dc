import numpy as np
import pytest
from scipy import signal

import imc_prob as ip
from imc_prob._results.check.diagnostics import diagnose


def chains(correlation, seed=0, shape=(4, 500, 50)):
    """Give stationary autoregressive chains of variance 1."""
    shocks = np.random.default_rng(seed).normal(size=shape)
    shocks[:, 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], shocks, axis=1)


def report(traces, **options):
    return diagnose(traces, can_extend=True, divergences=0, hint="A hint.", **options)


@pytest.mark.parametrize("correlation", [0.95, 0.99, 0.9999])
@pytest.mark.parametrize("count", [2, 4])
def test_chains_that_creep_are_told_to_draw_more(correlation, count):
    found = report({"x": chains(correlation)[:count]})
    assert not found.ok
    assert "mix slowly" in found.advice
    assert "post.extend" in found.advice


@pytest.mark.parametrize("correlation", [0.0, 0.8])
def test_one_chain_in_another_mode_is_not_told_to_draw_more(correlation):
    x = chains(correlation)
    x[2, :, 7] += 3
    found = report({"x": x})
    assert not found.ok
    assert "separate modes: each has settled, but on its own x[7]" in found.advice
    assert "A hint." in found.advice
    assert "extend" not in found.advice


def test_as_many_more_draws_as_advised_are_enough():
    advice = report({"x": chains(0.95, shape=(4, 300, 5))}).advice
    times = int(advice.split("Expect to need ")[1].split()[0])
    assert report({"x": chains(0.95, shape=(4, 300 * times, 5))}).ok


def test_a_small_scale_alone_is_no_failure():
    sigma = 1e-4 * np.exp(0.1 * chains(0.0)[..., 0])
    assert report({"sigma": sigma}, scale=("sigma", 1.0)).ok


def test_a_scale_that_collapses_onto_ties_is_named(sim, method):
    table = sim.data.to_frame()
    table["value"] = table["value"].clip(lower=table["value"].quantile(0.8))
    table["value"] += np.random.default_rng(0).normal(0, 1e-7, len(table))  # exact ties are refused
    found = method(likelihood="student_t")(ip.Data(table)).diagnose()
    assert not found.ok
    assert "collapsed: scale" in found.advice
    assert 'censored="side"' in found.advice
    assert "extend" not in found.advice


def test_a_diagnosis_says_what_it_does_not_judge(post):
    assert "check()" in repr(post.diagnose())
