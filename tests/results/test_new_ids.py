"""What is unknown of a new id reaches its predictions, and separate answers are independent."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import imc_prob as ip
from imc_prob._data import records_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
N_OLD, N_NEW = 400, 400


def survey(correlation=0.0):
    """Give features, a matrix that follows a and kind, and the cells of its new rows."""
    rng, n = np.random.default_rng(0), N_OLD + N_NEW
    a, kind = rng.normal(size=n), rng.integers(2, size=n)
    b = correlation * a + np.sqrt(1 - correlation**2) * rng.normal(size=n)
    y = rng.normal((2 * a + 4 * kind)[:, None] * np.linspace(0.5, 1.5, 6), 0.3)
    table = pd.DataFrame({"a": a, "b": b, "kind": np.array(["x", "y"], dtype=object)[kind]})
    return table, y, pd.DataFrame({"row": range(N_OLD, n), "col": 5})


def fitted(method, table, y):
    hidden = np.where(np.arange(len(y))[:, None] < N_OLD, y, np.nan)
    return method(rank=1)(ip.Data.from_matrix(hidden, row_features=table))


def coverage(found, y):
    return np.mean((found["lower"] <= y[N_OLD:, 5]) & (y[N_OLD:, 5] <= found["upper"]))


@pytest.mark.parametrize("names", [["a"], ["kind"], ["a", "b", "kind"]])
@pytest.mark.parametrize("gaps_in_training", [0, 10])
def test_intervals_cover_where_a_feature_is_missing(method, names, gaps_in_training):
    table, y, cells = survey()
    table.loc[(table.index >= N_OLD) | (table.index < gaps_in_training), names] = np.nan
    post = fitted(method, table, y)
    found = post.predict(cells)
    assert 0.85 < coverage(found, y) < 0.99
    assert_allclose(post.predict(cells, prob=None)["mean"], found["mean"])
    assert_allclose(post.sample_cells(cells[7:8])[..., 0], post.sample_cells(cells)[..., 7])


def test_other_features_tell_of_a_missing_one(method):
    table, y, cells = survey(correlation=0.95)
    table.loc[N_OLD:, "a"] = np.nan
    found = fitted(method, table, y).predict(cells)
    assert 0.85 < coverage(found, y) < 0.95
    assert found["sd"].mean() == pytest.approx(np.hypot(3 * np.sqrt(1 - 0.95**2), 0.3), rel=0.15)


def test_a_gap_in_wide_sparse_features():
    features = sparse.lil_array((5, 300))
    features[:, 0] = [[1], [2], [3], [6], [np.nan]]
    data = ip.Data.from_matrix(np.c_[[1, 2, 3, 4, np.nan]], row_features=features)
    found = records_of(data).rows.lookup([0, 4])
    assert found.features[:, [0]].toarray().ravel().tolist() == [1, 3]
    assert sorted(found.gaps[1].errors.ravel()) == [-2, -1, 0, 3]


def test_a_far_feature_is_refused_unless_it_is_real(method):
    table, y, _ = survey()
    table["row"] = table.index
    cell, new = {"row": [0], "col": [0]}, table[:1].assign(a=1234.5)
    old = pd.DataFrame({"row": range(1, N_OLD), "col": 0, "value": y[1:N_OLD, 0]})
    fit = method(rank=1)
    with pytest.raises(ValueError, match=r"'a' = 1234.5 for id 0, far outside.*real='a'"):
        fit(ip.Data(old, row_features=table[1:])).predict(cell, row_features=new)
    post = fit(ip.Data(old, row_features=pd.concat([new, table[1:]]), real="a"))
    assert post.predict(cell)["mean"].item() == pytest.approx(1234.5, rel=0.1)


@pytest.mark.parametrize("law", ["normal", "exponential", "lognormal", "standard_cauchy"])
def test_a_feature_s_own_tail_is_not_refused(law):
    features = getattr(np.random.default_rng(0), law)(size=(250, 3))
    data = ip.Data.from_matrix(np.c_[np.r_[:200, [np.nan] * 50]], row_features=features)
    assert_allclose(records_of(data).rows.lookup(range(250)).features, features)


def test_a_point_estimate_averages_over_a_new_column_s_effect():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.exp(rng.normal(2, 1, 60)), (15, 60))
    estimate = ip.IMC(1, likelihood="poisson", effects="bias").fit_map(
        ip.Data(
            pd.DataFrame(counts).melt(var_name="col", ignore_index=False).reset_index(names="row")
        )
    )
    new = estimate.predict({"row": 0, "col": range(100, 120)})["mean"]
    assert new.mean() == pytest.approx(counts.mean(), rel=0.15)  # its median is 0.6 of that


def test_calls_for_different_cells_have_independent_noise(method):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"row": np.arange(200) % 5, "col": np.arange(200) % 4})
    table = table.assign(price=rng.random(200), hours=rng.random(200), value=rng.normal(size=200))
    post = method(rank=1)(ip.Data(table, cell_features="price", offset="hours"))
    plan = pd.DataFrame({"row": [0, 1], "col": [0, 1], "price": 0.5, "hours": 0.0})

    def noise(cells):
        drawn = post.sample_cells(cells, kind="observation") - post.sample_cells(cells)
        return drawn.values.ravel()

    assert_allclose(noise(plan), noise(plan))
    for other in (plan.assign(col=[1, 0]), plan.assign(price=0.6), plan.assign(hours=1)):
        assert abs(np.corrcoef(noise(plan), noise(other))[0, 1]) < 0.2


def test_thompson_picks_are_fresh_unless_seeded(post):
    first, second = (post.top_k(k=1, by="thompson") for _ in range(2))
    assert not first.equals(second)
    first, second = (post.top_k(k=1, by="thompson", random_seed=3) for _ in range(2))
    assert first.equals(second)


def test_the_default_split_is_the_same_in_every_call(sim):
    assert ip.train_test_split(sim.data)[1].equals(ip.train_test_split(sim.data)[1])


def test_an_offset_that_the_fit_lacks_is_refused(sim, post):
    shifted = ip.Data(sim.data.to_frame().assign(shift=5.0), offset="shift")
    for method in (post.log_predictive, post.predict):
        with pytest.raises(ValueError, match="have offset=, but the fitted data had not"):
            method(shifted)


@pytest.mark.parametrize(
    ("role", "size"), [("cell_features", 1e160), ("cell_features", 1e-170), ("offset", 1e200)]
)
def test_columns_beyond_floating_point_are_refused_by_name(sim, role, size):
    table = sim.data.to_frame()
    with pytest.raises(ValueError, match=r"'dose'.*1e100"):
        ip.Data(table.assign(dose=np.linspace(1, 3, len(table)) * size), **{role: "dose"})
