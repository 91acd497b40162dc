"""The jump to the sparse basis, and recovery from a start far out in a tail."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import imc_prob as ip
from imc_prob._compiled.scales import draw_noise_scale
from imc_prob._data import records_of
from imc_prob._model.sparse_basis import sparse_basis
from imc_prob.likelihoods import Gaussian
from imc_prob.likelihoods._noise_scales import update_factors


def test_factors_without_full_rank_do_not_collapse_the_basis():
    rng = np.random.default_rng(0)
    for _ in range(50):
        left, right = rng.normal(size=(rng.integers(1, 6), 3)), rng.normal(size=(2, 3))
        to_left, to_right = sparse_basis(left, right)
        assert_allclose(to_left @ to_right.T, np.eye(3), atol=1e-8)
        assert (np.linalg.norm(to_left, axis=0) * np.linalg.norm(to_right, axis=0)).max() < 101


def test_a_scale_far_below_its_residuals_catches_up():
    rng, scale = np.random.default_rng(0), 1.0
    for _ in range(100):
        scale = draw_noise_scale(rng, scale, (100.0, 1e42, 1.0), 0.2)
    assert 0.5e40 < scale < 2e40


def test_a_huge_spread_of_noise_factors_does_not_overflow():
    rng, rows = np.random.default_rng(0), np.arange(80) % 2
    data = ip.Data(pd.DataFrame({"row": rows, "col": 0, "value": rng.normal(size=80)}))
    outcome = Gaussian(scale_by="row").resolve(records_of(data), has_intercept=False)
    spreads = []
    for start in np.geomspace(0.4, 1e7, 200):  # a step has a limited reach
        params = {"row_log_scale": np.zeros(2), "row_log_scale_sd": start}
        result = update_factors(rng, outcome, "row", np.full(80, 1e-4), 2.0, 1.0, 0.2, params)
        assert np.isfinite(result).all()
        spreads.append(params["row_log_scale_sd"])
    assert max(spreads) > 1e4
