"""A missing feature widens the intervals of its id, fitted or not, to cover the true cells."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse

import imc_prob as ip
from imc_prob._data import records_of
from imc_prob._data.data import with_gaps

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
N, M = 600, 20
ROW = np.arange(N * M) // M


def survey(curve=0.0):
    """Give all cells, marks of those seen (3 in every fifth row, else 8), and the features."""
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(N, 2)), rng.normal(size=(M, 2))
    x = np.outer(a[:, 0] + curve * np.sin(2 * a[:, 0]), b[:, 0]) + 0.3 * np.outer(a[:, 1], b[:, 1])
    cells = pd.DataFrame(
        {"row": ROW, "col": np.arange(N * M) % M, "value": rng.normal(x.ravel(), 0.2)}
    )
    seen = rng.random((N, M)).argsort(axis=1).ravel() < np.where(ROW % 5, 8, 3)
    return cells, seen, pd.DataFrame(a, columns=["a", "b"]), b


def assert_covers(post, cells):
    found = post.predict(cells)
    hits = cells["value"].between(found["lower"], found["upper"]).groupby(cells["row"]).mean()
    assert abs(hits.mean() - 0.9) < 4 * hits.sem()


@pytest.mark.parametrize("effects", ["full", "bias", "none"])
def test_a_fitted_id_s_intervals_cover_and_the_others_are_not_widened(method, effects):
    cells, seen, table, b = survey()
    table.loc[::5, "a"] = np.nan
    post = method(effects=effects)(ip.Data(cells[seen], row_features=table, col_features=b))
    assert_covers(post, cells[~seen & (ROW % 5 == 0)])
    assert_covers(post, cells[~seen & (ROW % 5 == 1)])


def test_so_do_those_of_a_quick_update(method, tmp_path):
    cells, seen, table, b = survey()
    table.loc[::5, "a"] = np.nan
    late = (ROW % 5 == 0) & (ROW >= N / 3)
    post = method()(ip.Data(cells[seen & ~late], row_features=table, col_features=b))
    post = post.update(cells[seen & late], refit=False)
    assert_covers(post, cells[~seen & late])
    post.save(tmp_path / "fit.nc")
    assert_frame_equal(ip.load(tmp_path / "fit.nc").predict(cells[-99:]), post.predict(cells[-99:]))


def test_so_do_those_of_a_cold_id_that_lacks_a_smooth_s_column(method):
    cells, seen, table, b = survey(curve=2.0)
    table.loc[N / 2 :, "a"] = np.nan
    features = {"row_features": [table, ip.features.Smooth("a")], "col_features": b}
    post = method()(ip.Data(cells[seen & (ROW < N / 2)], **features))
    assert_covers(post, cells[seen & (ROW >= N / 2)])


@pytest.mark.parametrize("wide", [False, True])
def test_columns_that_the_same_ids_lack_share_a_group_and_so_do_the_rarest(wide):
    features = np.random.default_rng(0).normal(size=(30, 300 if wide else 20))
    for k in range(19):
        features[: 20 - max(k, 1), k] = np.nan
    given = sparse.csr_array(features) if wide else features
    data = with_gaps(ip.Data.from_matrix(np.ones((30, 1)), row_features=given))
    variances = [(each.values**2).sum(axis=1) for each in records_of(data).rows.bases]
    assert len(variances) == 16
    assert_array_equal(variances[0].round(9), 2 * np.isnan(features[:, 0]))
    assert_array_equal(np.sum(variances, axis=0).round(9), np.isnan(features).sum(axis=1))


def test_gaps_go_through_a_checkpoint_a_refit_and_a_point_estimate(method, tmp_path):
    cells, seen, table, b = survey()
    table.loc[[0, 41], ["a", "b"]] = [[np.nan, 1], [1, np.nan]]
    data = ip.Data(cells[seen & (ROW < 40)], row_features=table, col_features=b)
    fit = method(effects="bias", checkpoint=tmp_path / "run.nc")
    post = fit(data)
    assert_frame_equal(fit(data).predict(cells[:M]), post.predict(cells[:M]))
    assert repr(post.data) == repr(data)
    with pytest.warns(ip.ConvergenceWarning):
        refitted = post.update(cells[seen & (ROW == 41)], progressbar=False)
    assert "gaps(a), gaps(b)" in repr(refitted)
    assert ip.IMC(2, likelihood="gaussian", effects="bias").fit_map(post.data).P.shape == (3, 2)
