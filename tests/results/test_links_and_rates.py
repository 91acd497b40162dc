"""Rankings of full tables of links, and expected counts of cold ids."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import imc_prob as ip

SHORT = {"draws": 200, "tune": 100, "chains": 1, "thin": 1, "progressbar": False}
SHORT |= {"compute_convergence_checks": False}


def test_the_zeros_of_a_full_table_of_links_are_ranked_on_request():
    links = (np.random.default_rng(0).random((12, 8)) < 0.3) * 1
    links[11] = 1
    post = ip.IMC(1, likelihood="bernoulli").fit(ip.Data.from_matrix(links), **SHORT)
    with pytest.raises(ValueError, match=r'No column is left.*exclude_seen="positive"'):
        post.top_k(k=3)
    with pytest.warns(UserWarning, match="No column is left to rank for 11,"):
        found = post.top_k(k=2, exclude_seen="positive")
    zeros = post.predict(dict(zip(("row", "col"), np.nonzero(links == 0), strict=True)))
    best = zeros.sort_values(["row", "mean"], ascending=[True, False]).groupby("row").head(2)
    assert found[["row", "col"]].values.tolist() == best[["row", "col"]].values.tolist()
    with pytest.raises(ValueError, match="exclude_seen must be"):
        post.top_k(exclude_seen="zeros")


def sites(form=pd.DataFrame, **options):
    """Fit counts that grow with the log of an area. Site 0 is vast, 1 large and 2 usual."""
    rng = np.random.default_rng(0)
    area = rng.lognormal(0, 1, 50)
    area[:3] = np.array([10, 1.1, 0.5]) * area[3:].max()
    y = rng.poisson(np.exp(rng.normal(1, 1, 8) + 0.6 * np.log(area)[:, None])).astype(float)
    y[:3] = np.nan
    data = ip.Data.from_matrix(y, row_features=form(area[:, None]), **options)
    return ip.IMC(1, likelihood="poisson").fit(data, **SHORT), np.nanmax(y)


@pytest.mark.parametrize("form", [pd.DataFrame, sparse.csr_array])
def test_counts_do_not_run_away_past_the_training_range(form):
    (post, largest), (straight, _) = sites(form), sites(form, real=True)
    vast, others = {"row": 0, "col": range(8)}, {"row": [1, 2], "col": 0}
    with pytest.warns(UserWarning, match="of 0 is so far outside.*take its log"):
        found, ranked = post.predict(vast), post.top_k([0], k=8)
    assert 5 * largest < found["median"].max() < 20 * largest
    assert found["mean"].max() < 30 * largest and found["upper"].max() < 100 * largest
    assert_allclose(ranked["score"], np.sort(found["mean"])[::-1])
    assert straight.predict(vast)["median"].max() > 1e4 * largest
    assert_allclose(post.predict(others)["mean"], straight.predict(others)["mean"])


def test_a_cold_row_s_rates_are_capped_by_what_each_column_has_shown():
    rng = np.random.default_rng(0)
    place, best = rng.normal(size=(60, 1)), np.linspace(-2, 2, 12)
    y = rng.poisson(np.exp(np.tile([2, 6], 6) - 2 * (place - best) ** 2))
    data = ip.Data.from_matrix(np.vstack([y, np.full(12, np.nan)]))
    post, cells = ip.IMC(3, likelihood="poisson").fit(data, **SHORT), {"row": 60, "col": range(12)}
    rates = post.sample_cells(cells, kind="mean").values.reshape(-1, 12)
    own, overall = 2.0 * (y.max(axis=0) + 1), 2.0 * (y.max() + 1)
    cap = np.maximum(own ** (60 / 65) * overall ** (5 / 65), 3 * np.median(rates, axis=0))
    expected = np.minimum(rates, cap).mean(axis=0)
    assert_allclose(post.predict(cells)["mean"], expected, rtol=1e-3)
    assert_allclose(post.predict(cells, prob=None)["mean"], expected, rtol=1e-3)
    assert_allclose(post.top_k([60], k=12)["score"], np.sort(expected)[::-1], rtol=1e-3)
    assert (np.minimum(rates, overall).mean(axis=0) / expected).max() > 2
