"""A user's own matrices, and a user's own pattern of cells."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import imc_prob as ip
from imc_prob import likelihoods as lk

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(30, 4)), RNG.normal(size=(3, 20))
P, Q = np.array([[3.0, 0], [0, 0], [-1, 0], [0, 0.5]]), np.array([[0, 0.2, 0], [1.0, 0, 2]])
NOISE = lk.Gaussian(0.1)
MODEL = ip.IMC(2, likelihood=NOISE, effects="none")


def truth_of(likelihood=NOISE, **changes):
    return ip.Truth(**{"A": A, "P": P, "Q": Q, "B": B} | changes, likelihood=likelihood)


def test_it_is_put_in_the_theorem_s_units_and_copied():
    own = P.copy()
    truth = truth_of(A=pd.DataFrame(A), P=own, Q=sparse.csr_array(Q), B=B.tolist())
    assert np.array_equal(own, P) and own.flags.writeable
    assert list(np.abs(truth.P).max(axis=0)) == [1, 1] and truth.nonzeros == (3, 3)
    x = A @ P @ Q @ B
    assert truth.latent({"row": [29, 0], "col": [1, 19]}) == pytest.approx(x[[29, 0], [1, 19]])
    assert [truth.zero_error, truth.error(P, Q)] == pytest.approx([np.mean(x**2), 0])
    with pytest.raises(ValueError, match="depends on the observed cells"):
        _ = truth.floor


def test_a_simulation_s_truth_gives_that_simulation_again(sim):
    again = ip.simulate(truth=sim.truth, n_observed=500)
    pd.testing.assert_frame_equal(again.data.to_frame(), sim.data.to_frame())
    assert again.truth.floor == sim.truth.floor
    assert ip.simulate(truth=sim.truth, n_observed=100).truth.floor > 3 * sim.truth.floor


def test_a_pattern_is_observed_as_listed_with_fresh_noise_for_repeats():
    cells = pd.DataFrame({"row": np.tile(np.arange(10), 90), "col": np.arange(900) % 19})
    truth = truth_of()
    sim = ip.simulate(truth=truth, cells=cells)
    frame = sim.data.to_frame()
    assert np.array_equal(frame[["row", "col"]], cells) and sim.data.shape == (30, 20)
    noise = frame["value"] - truth.latent(cells)
    assert noise.nunique() == 900 and abs(noise.std() - 0.1) < 4 * 0.1 / np.sqrt(1800)
    assert ip.simulate(shape=(30, 20), cells=cells).data.n_observed == 900


def test_the_paper_s_bound_does_not_cover_a_pattern_and_ours_does():
    truth = truth_of()
    sim = ip.simulate(truth=truth, cells={"row": np.arange(300) % 11, "col": np.arange(300) % 19})
    fit = MODEL.fit_map(
        sim.data, penalty="direct", x_max=truth.x_max, q_max=truth.q_max, round_to_grid=True
    )
    for each in (truth, sim.truth):
        line = ip.compare_to_bound(fit, each).table.iloc[0]
        assert line.divergence_covered and not line.covered
        assert [line.error, line.floor] == pytest.approx(
            [truth.error(fit.P, fit.Q), sim.truth.floor]
        )
    with pytest.raises(ValueError, match="not made on this truth"):
        ip.compare_to_bound(fit, truth_of(A=A[::-1]))
    wrong = ip.compare_to_bound(fit, truth_of(P=-P)).table.iloc[0]
    assert not wrong.divergence_covered and "do not look like" in wrong.divergence_reason


def test_a_truth_of_zero():
    sim = ip.simulate(truth=truth_of(P=0 * P), n_observed=300)
    line = ip.compare_to_bound(MODEL.fit_map(sim.data), sim.truth).table.iloc[0]
    assert line.floor == line.zero_divergence == 0 and 0 < line.divergence_bound < 0.02


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"B": B.T}, r"pass B\.T"),
        ({"P": P.T}, "A has 4 columns but P has 2 rows"),
        ({"Q": Q[0]}, "Q must be a matrix"),
        ({"A": np.where(A[2, 1] == A, np.nan, A)}, r"A\[2, 1\] is nan"),
        ({"A": A.astype(str).astype(object) + "kg"}, "A must be a matrix of real numbers"),
        ({"P": P * 1j}, "complex"),
        ({"likelihood": "gaussian"}, "Truth needs a fixed sigma"),
        ({"likelihood": lk.Poisson("identity", x_min=0.1)}, "at least x_min"),
        ({"likelihood": "poisson", "Q": 100 * Q}, "Scale Q down"),
    ],
)
def test_an_impossible_truth_is_refused(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        truth_of(**changes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rank": 3, "n_observed": 100}, "leave out rank"),
        ({"likelihood": lk.Gaussian(0.5), "n_observed": 100}, "leave out likelihood"),
        ({}, "600 cells"),
        ({"cells": {"row": [0], "col": [0]}, "n_observed": 10}, "not both"),
        ({"cells": {"row": [30], "col": [0]}}, "outside the matrix"),
        ({"cells": {"row": [-1], "col": [0]}}, "outside the matrix"),
        ({"cells": {"row": [0.5], "col": [0]}}, "outside the matrix"),
        ({"cells": {"row": [0]}}, "col"),
        ({"cells": {"row": [], "col": []}}, "no observations"),
        ({"truth": A}, "must be a Truth"),
    ],
)
def test_arguments_that_do_not_go_with_a_truth(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ip.simulate(**{"truth": truth_of()} | arguments)
