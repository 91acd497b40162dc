"""Similarities that are not covariances: uneven ones, and the basis of nearest neighbours."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import imc_prob as ip
from imc_prob._data import records_of
from imc_prob.features import Kernel, _similarities

SHORT = {"draws": 150, "tune": 100, "chains": 1, "thin": 1, "progressbar": False}
SHORT |= {"compute_convergence_checks": False}


def covariance(n, seed=0):
    place = np.random.default_rng(seed).normal(size=(n, 2))
    return np.exp(-np.sum((place[:, None] - place) ** 2, axis=2) / 3)


def rows_of(kernel, n):
    seen = pd.DataFrame({"row": range(n), "col": 0, "value": 1.0})
    return records_of(ip.Data(seen, row_features=Kernel(kernel))).rows


def test_nearly_symmetric_similarities_are_averaged():
    k = (covariance(30) + np.eye(30)) / 2
    k -= 0.08 * np.triu(np.random.default_rng(1).random(k.shape) < 0.05, 1)
    uneven, even = (rows_of(each[:25, :25], 25) for each in (k, (k + k.T) / 2))
    for found, expected in zip(uneven.bases, even.bases, strict=True):
        assert_array_equal(found.values, expected.values)
    # The fit's own similarities may come again, beside those of new ids.
    again, alone = (
        uneven.lookup(range(30), Kernel(pd.DataFrame(k).iloc[part]))
        for part in (np.s_[::-1], np.s_[25:])
    )
    assert_allclose(again.bases[0].values[again.index], alone.bases[0].values, atol=1e-12)


@pytest.mark.parametrize("block", [60, 10**6])
def test_one_triangle_of_small_similarities_is_not_halved(monkeypatch, block):
    monkeypatch.setattr(_similarities, "_BLOCK", block)
    with pytest.raises(ValueError, match=r"not symmetric.*one triangle"):
        rows_of(np.triu(0.1 * covariance(20), 1) + np.eye(20), 20)


def test_the_basis_is_that_of_the_weights_on_the_nearest_ids():
    k, weights = covariance(20), np.zeros((20, 16))
    for i in range(20):
        line = k[i, :16].copy()
        if i < 16:
            line[i] = np.delete(line, i).max()
        weights[i] = np.maximum(line - sorted(line)[-10], 0)
    squares = np.sum(weights**2, axis=1, keepdims=True)
    weights /= np.sqrt(squares + 0.01 * squares[:16].mean())
    gram = weights @ weights[:16].T
    found = rows_of(k, 16).lookup(range(20)).bases[1].values
    assert_allclose(found @ found[:16].T, gram / np.diag(gram).mean(), atol=0.01)


def test_a_nugget_and_a_common_level_do_not_change_the_neighbours():
    k = covariance(20)
    plain, weak = (
        rows_of(each, 16).lookup(range(20)).bases[1] for each in (k, 0.1 * k + 0.3 + np.eye(20))
    )
    assert_allclose(weak.values, plain.values, atol=1e-8)


def test_an_id_like_no_other_borrows_nothing():
    k = covariance(20)
    k[19, :19] = k[:19, 19] = 1e-5 * k[19, :19]
    found = rows_of(k, 16).lookup([19]).bases[1]
    assert abs(found.values).max() < 0.01 and found.leftover[0] > 0.99
    assert [each.name for each in rows_of(np.eye(5), 5).bases] == ["kernel"]


def cold_errors(similarity):
    """Give the squared errors (seeds, 2) for new rows, without the neighbours and with them."""
    errors = np.empty((6, 2))
    for seed, neighbours in np.ndindex(errors.shape):
        rng, k = np.random.default_rng(seed), covariance(80, seed)
        u = np.linalg.cholesky(k + 1e-8 * np.eye(80)) @ rng.normal(size=(80, 3))
        x = u @ rng.normal(size=(3, 12))
        y = x + 0.5 * rng.normal(size=x.shape)
        y[40:] = np.nan
        kernel = Kernel(similarity(k), neighbours=bool(neighbours))
        data = ip.Data.from_matrix(y, row_features=kernel)
        post = ip.IMC(3, likelihood="gaussian").fit(data, **SHORT | {"draws": 400})
        i, j = np.nonzero(np.isnan(y))
        found = post.predict({"row": i, "col": j}, prob=None)["mean"]
        errors[seed, neighbours] = np.mean((found - x[i, j]) ** 2)
    return errors


@pytest.mark.slow
def test_the_fit_learns_how_much_passes_to_new_ids():
    weak = cold_errors(lambda k: 0.2 * k + 0.8 * np.eye(len(k)))
    true = cold_errors(lambda k: k)
    assert np.mean(weak[:, 1] / weak[:, 0]) < 0.8
    assert np.mean(true[:, 1] / true[:, 0]) < 1.1


def test_a_run_begun_without_neighbours_goes_on_without(tmp_path):
    y, k = np.random.default_rng(0).normal(size=(12, 4)), covariance(12)

    def fit(neighbours, name, draws):
        data = ip.Data.from_matrix(y, row_features=Kernel(k, neighbours=neighbours))
        options = SHORT | {"draws": draws, "tune": 10, "checkpoint": tmp_path / name}
        return ip.IMC(1, likelihood="gaussian").fit(data, **options)

    fit(False, "without.nc", 10)
    assert list(fit(True, "without.nc", 20).inclusion()["feature"]) == ["kernel"]
    assert list(fit(True, "with.nc", 10).inclusion()["feature"]) == ["kernel", "kernel neighbours"]
    with pytest.raises(ValueError, match="other data"):
        fit(False, "with.nc", 20)
