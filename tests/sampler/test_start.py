"""The jump to the sparse basis, and recovery from a start far out in a tail."""

import numpy as np
from numpy.testing import assert_allclose

from imc_prob._sparse_basis import sparse_basis
from imc_prob.likelihoods._noise_scales import draw_common_scale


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
        scale = draw_common_scale(rng, scale, 100.0, 1e42, 1.0, 0.2)
    assert 0.5e40 < scale < 2e40
