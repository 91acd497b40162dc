"""kappa, against a dense generalised eigensolver."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, sparse

import imc_prob as ip
from imc_prob._data import records_of
from imc_prob._theory import kappa

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(30, 5)), RNG.normal(size=(20, 4))
ROWS, COLS = RNG.integers(30, size=150), RNG.integers(20, size=150)  # with repeats
ONE_HOT = np.eye(5)[np.arange(30) % 5]


def data_of(a, b, rows, cols):
    table = pd.DataFrame({"row": rows, "col": cols, "value": np.cos(np.arange(len(rows)))})
    return ip.Data(table, row_features=a, col_features=b)


def found(*arguments):
    return kappa.kappa_of(records_of(data_of(*arguments)))


def dense(a, b, rows, cols):
    whole = np.kron(a, b)
    seen = whole[rows * len(b) + cols]
    return linalg.eigh(whole.T @ whole / len(whole), seen.T @ seen / len(seen))[0][-1]


@pytest.mark.parametrize(
    "case",
    [
        (A, B, ROWS, COLS),
        (B, A, COLS, ROWS),
        (A, B, ROWS[:22], COLS[:22]),  # barely more cells than unknowns
        (A, B, ROWS // 4, COLS),  # most rows have no observations
        (A[:, :1], B[:, :1], ROWS, COLS),
        (A.cumsum(axis=1) + 5, B, ROWS, COLS),
    ],
)
def test_against_a_dense_eigensolver(case):
    assert found(*case).value == pytest.approx(dense(*case), 1e-4)


def test_only_the_span_of_the_features_matters():
    expected = dense(A, B, ROWS, COLS)
    collinear = np.hstack([A * [1e6, 1, 1, 1e-6, 1], A[:, :2] @ [[1], [2]], np.zeros((30, 1))])
    assert found(collinear, B, ROWS, COLS).value == pytest.approx(expected, 1e-4)
    # Here m < r1 r2, and kappa is finite all the same.
    assert found(np.tile(A, 9), B, ROWS, COLS).value == pytest.approx(expected, 1e-4)
    marks = found(sparse.csr_array(ONE_HOT), B, ROWS, COLS)
    assert marks.value == pytest.approx(dense(ONE_HOT, B, ROWS, COLS), 1e-4)


def test_a_side_without_features_has_the_identity():
    rows, cols = np.divmod(np.r_[:600, :100], 20)
    assert found(None, B, rows, cols).value == pytest.approx(dense(np.eye(30), B, rows, cols), 1e-4)
    assert found(None, None, rows[:600], cols[:600]).value == pytest.approx(1)


def test_cells_that_leave_a_direction_free():
    few = found(A, B, np.tile(ROWS[:19], 5), np.tile(COLS[:19], 5))
    assert few.value == np.inf and "cannot fix 20" in few.reason
    unseen = ROWS % 5 > 0  # enough cells, but none in the first category
    assert found(ONE_HOT, B, ROWS[unseen], COLS[unseen]).value == np.inf


def test_limits_give_a_reason_and_never_a_guess(monkeypatch):
    monkeypatch.setattr(kappa, "_MOST_STEPS", 5)
    assert np.isnan((slow := found(A, B, ROWS, COLS)).value) and "settle" in slow.reason
    monkeypatch.setattr(kappa, "MOST_FEATURES", 4)
    monkeypatch.setattr(kappa, "_SKETCH", 3)
    assert np.isnan((wide := found(A, B, ROWS, COLS)).value) and "at most 4" in wide.reason
    assert found(A, B, ROWS[:10], COLS[:10]).value == np.inf


def test_no_array_of_the_matrix_s_size_or_of_the_form_s():
    sim = ip.simulate(shape=(5000, 5000), n_features=(60, 60), n_observed=20_000)
    found(A, B, ROWS, COLS)  # compiles
    tracemalloc.start()
    value = kappa.kappa_of(records_of(sim.data)).value
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # The edge of the Marchenko-Pastur law is 3.0; products of features have heavier tails.
    assert 3 < value < 4 and peak < 8 * 3600**2 / 4


def test_it_needs_no_truth_but_the_paper_s_model(sim, post):
    fit = ip.IMC(2, likelihood=ip.likelihoods.Gaussian(0.5), effects="none").fit_map(sim.data)
    frame = sim.data.to_frame()
    expected = dense(sim.truth.A, sim.truth.B.T, frame["row"].to_numpy(), frame["col"].to_numpy())
    result = ip.compare_to_bound({"none": fit, "full": post})
    assert result.table.loc["none", "kappa"] == pytest.approx(expected, 1e-4)
    assert np.isnan(result.table.loc["full", "kappa"]) and 'effects="none"' in repr(result)
