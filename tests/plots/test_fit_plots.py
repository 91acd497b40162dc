import itertools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import imc_prob as ip

pytestmark = pytest.mark.filterwarnings("ignore:.*(Pareto k|did not converge)")


@pytest.fixture
def ax():
    return Figure().subplots()


def test_the_heat_map_holds_the_coefficients(post, ax):
    assert ip.plots.interactions(post, value="mean", ax=ax) is ax
    assert_allclose(ax.images[0].get_array().ravel(), post.coefficients()["mean"])
    assert [text.get_text() for text in ax.get_yticklabels()] == post.data.row_feature_names


@pytest.mark.parametrize("prior", ["spike_slab", "normal"])
@pytest.mark.parametrize("plot", ["interactions", "inclusion"])
def test_fifty_awkward_names_stay_apart_on_prior_draws(plot, prior, sim):
    rng, names = np.random.default_rng(0), [f"$\\bad{{{k}$" for k in range(60)]
    rows, cols = (pd.DataFrame(rng.normal(size=(n, 60)), columns=names) for n in (40, 30))
    data = ip.Data(sim.data.to_frame(), row_features=rows, col_features=cols)
    plt.switch_backend("agg")
    ax = getattr(ip.plots, plot)(ip.IMC(2, prior=prior).sample_prior(data, draws=20))
    ax.figure.canvas.draw()
    assert len(ax.get_yticklabels()) == 50
    for labels in (ax.get_xticklabels(), ax.get_yticklabels()):
        boxes = [each.get_window_extent() for each in labels]
        assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))
        assert min(each.get_fontsize() for each in labels) >= 7
    plt.close(ax.figure)


def test_calibration_separates_warm_from_cold(sim, method, ax):
    frame = sim.data.to_frame()
    kept = (frame["row"] > 7) & (frame.index % 4 > 0)
    fit = method()(ip.Data(frame[kept], row_features=sim.truth.A, col_features=sim.truth.B.T))
    test = frame[~kept].assign(value=lambda lines: lines["value"] + 100 * (lines["row"] <= 7))
    ip.plots.calibration(fit, test, ax=ax)
    warm, cold = (line.get_ydata()[90] for line in ax.lines[:2])
    table = fit.predict(test)
    inside = test["value"].between(table["lower"], table["upper"])[~table["cold_row"]]
    assert cold == 0 and warm == pytest.approx(inside.mean(), abs=2 / inside.size)
    with pytest.raises(TypeError, match="held-out"):
        ip.plots.calibration(fit)


def test_the_pit_of_one_bit_values_is_randomised(simulate, ax):
    data = simulate(likelihood="bernoulli").data
    prior = ip.IMC(2, likelihood="bernoulli", effects="none").sample_prior(data)
    ip.plots.calibration(prior, data, kind="pit", ax=ax)
    assert_allclose(ax.patches[-1].get_data().values, 1, atol=4 * 3 / data.n_observed**0.5)


def test_predictions_are_sorted_and_keep_their_values(sim, post, ax):
    frame = sim.data.to_frame()[:30]
    ip.plots.predictions(post, frame, ax=ax)
    means = post.predict(frame)["mean"]
    assert_allclose(ax.lines[0].get_ydata(), np.sort(means))
    places, values = ax.lines[1].get_data()
    assert_allclose(values, frame["value"].values[np.argsort(means)][places])
    prior = ip.IMC(2).sample_prior(sim.data, draws=20)
    other = ip.plots.predictions(prior, frame[["row", "col"]], max_cells=9, ax=Figure().subplots())
    assert [len(line.get_xdata()) for line in other.lines] == [9]


def test_comparison_takes_both_tables(sim, post, method, ax):
    table = ip.compare({"a": post, "b": method(rank=1)(sim.data)})
    assert_allclose(ip.plots.comparison(table, ax=ax).lines[0].get_xdata(), table["elpd"])
    models = {"a": method(), "b": method(rank=1)}
    table, lines = ip.cross_validate(models, sim.data, folds=2, return_predictions=True)
    other = ip.plots.comparison(table, "rmse", ax=Figure().subplots())
    assert_allclose(other.lines[0].get_xdata(), table["rmse"])
    with pytest.raises(ValueError, match="one model"):
        ip.plots.calibration(lines)
    other = ip.plots.calibration(lines[lines["model"] == "a"], ax=Figure().subplots())
    assert other.lines[0].get_ydata()[90] == pytest.approx(table["pit_coverage"]["a"])
