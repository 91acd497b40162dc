import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import imc_prob as ip


@pytest.fixture(scope="module")
def priced(sim):
    """A price in odd units that follows the row, so that it competes with the row's bias."""
    rng, lines = np.random.default_rng(0), sim.data.to_frame()
    lines["price"] = 5000 + 1000 * (
        rng.normal(size=40)[lines["row"]] + rng.normal(0, 0.3, len(lines))
    )
    lines["day"] = rng.choice(["mon", "tue"], len(lines))
    lines["value"] += -0.0007 * lines["price"] + 0.5 * (lines["day"] == "tue")
    features = {"row_features": sim.truth.A, "col_features": sim.truth.B.T}
    return ip.Data(lines, cell_features=["price", "day"], **features)


@pytest.fixture(scope="module")
def fit(priced, method):
    return method(draws=200)(priced)


def test_coefficients_are_recovered_in_raw_units(fit):
    table = fit.cell_coefficients()
    assert table.columns.tolist() == ["mean", "sd", "lower", "upper"]
    assert abs(table.loc["price", "mean"] + 0.0007) < 4 * table.loc["price", "sd"] < 0.0003
    draws = fit.idata.posterior["cell_weights"]
    gap = draws.sel(cell_feature="day=tue") - draws.sel(cell_feature="day=mon")
    assert abs(gap.mean() - 0.5) < 4 * gap.std() < 0.3


def test_predictions_follow_the_cells_features(fit, priced):
    cells = priced.to_frame().head(3)
    change = (
        fit.predict(cells.assign(price=cells["price"] + 100))["mean"] - fit.predict(cells)["mean"]
    )
    assert_allclose(change, 100 * fit.cell_coefficients().loc["price", "mean"])
    unseen = fit.sample_cells(cells.assign(day="sun"))
    assert (
        unseen.std(["chain", "draw"]) > 2 * fit.sample_cells(cells).std(["chain", "draw"])
    ).all()


def test_a_point_estimate_uses_them(fit, priced):
    cells = priced.to_frame()
    gap = ip.IMC(3).fit_map(priced).predict(cells)["mean"] - fit.predict(cells)["mean"]
    assert gap.std() < 0.2


def test_a_fit_without_any_says_so(post):
    with pytest.raises(ValueError, match="cell_features="):
        post.cell_coefficients()


@pytest.mark.parametrize("likelihood", ["gaussian", "negative_binomial"])
def test_intervals_carry_a_missing_cell_feature(likelihood):
    rng = np.random.default_rng(0)
    row, col = np.divmod(np.arange(6000) % 200, 10)
    price = rng.normal(size=row.size)
    value = rng.normal(3 * price, 0.3) if likelihood == "gaussian" else rng.poisson(20 * 2**price)
    lines = pd.DataFrame({"row": row, "col": col, "value": value, "price": price})
    train, test = lines[:2000].copy(), lines[2000:2600].assign(price=np.nan)
    train.loc[::20, "price"] = np.nan
    post = ip.IMC(1, likelihood=likelihood, effects="bias").fit(
        ip.Data(train, cell_features=["price"]),
        **{"draws": 200, "tune": 100, "chains": 1, "random_seed": 0, "progressbar": False},
        compute_convergence_checks=False,
    )
    found = post.predict(test)
    assert 0.85 < test["value"].between(found["lower"], found["upper"]).mean() < 0.96
    assert abs(found["mean"].mean() - train["value"][::20].mean()) < 0.1 * value.std()
    assert_allclose(post.predict(test[5:6])["mean"], found["mean"][5:6])
