import io
from functools import partial

import numpy as np
import pytest
from matplotlib.figure import Figure

import imc_prob as ip

pytestmark = pytest.mark.filterwarnings("ignore::imc_prob.ConvergenceWarning")

MODEL = ip.IMC(rank=1, likelihood=ip.likelihoods.Gaussian(0.5), effects="none")
BASE = dict(shape=(40, 30), n_features=(5, 5), rank=1)
AWKWARD = r"_cost $\nonsense$"


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.savefig(io.BytesIO())  # fails if a name is read as mathematics


@pytest.mark.parametrize("has_truth", [True, False])
def test_error_distribution_marks_each_figure_in_its_lane(ax, has_truth):
    sim = ip.simulate(**BASE, n_observed=400, random_seed=0)
    post = MODEL.fit(
        sim.data, draws=50, tune=50, chains=2, cores=1, progressbar=False, random_seed=0
    )
    fits = {AWKWARD: post, "map": MODEL.fit_map(sim.data, random_seed=0)}
    result = ip.compare_to_bound(fits, sim.truth if has_truth else None)
    assert ip.plots.error_distribution(result, ax=ax) is ax
    drawn = {(np.mean(line.get_ydata()), line.get_xdata()[0]) for line in ax.lines}
    columns = ["error", "own_error", "floor", "bound", "direct_bound", "zero_error", "sharp_bound"]
    lanes = result.table[columns].reset_index(drop=True).stack().dropna()
    assert drawn == {(lane, value) for (lane, _), value in lanes.items()}
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert ("error of each draw" in labels) == has_truth
    assert ("sharp bound (a yardstick)" in labels) == has_truth
    ax.clear()
    if has_truth:
        ip.plots.error_distribution(result, of="divergence", ax=ax)
        figures = result.table[["divergence", "divergence_bound", "zero_divergence"]]
        assert {line.get_xdata()[0] for line in ax.lines} == set(figures.stack())
    else:
        with pytest.raises(ValueError, match="needs a truth"):
            ip.plots.error_distribution(result, of="divergence", ax=ax)


def test_error_scaling_draws_the_means_and_names_the_slopes(ax):
    settings = dict(BASE, n_observed=[200, 800], density=[0.2, 0.8])
    study = ip.run_study({AWKWARD: MODEL.fit_map}, settings, replicates=2, progressbar=False)
    ip.plots.error_scaling(study, "nonzeros", ax=ax)
    assert list(ax.lines[0].get_xdata()) == [2, 8]
    assert list(ax.lines[0].get_ydata()) == list(study.table["error"][:2])
    label = ax.get_legend().get_texts()[0].get_text()
    assert label.startswith("_cost") and "n_observed=200" in label
    assert f"slope {study.slopes('nonzeros')['slope'][0]:.2f}" in label
    with pytest.raises(ValueError, match="numeric column"):
        ip.plots.error_scaling(study, "method", ax=ax)
    with pytest.raises(ValueError, match="finite 'own_error'"):
        ip.plots.error_scaling(study, y="own_error", ax=ax)


@pytest.fixture(scope="module")
def study():
    methods = {"grid": partial(MODEL.fit_map, penalty="direct", grid_bits=4), "auto": MODEL.fit_map}
    return ip.run_study(
        methods, dict(BASE, density=0.4, n_observed=[200, 800]), replicates=1, progressbar=False
    )


@pytest.mark.parametrize(
    ("y", "bound"), [("error", "sharp_bound"), ("divergence", "divergence_bound")]
)
def test_each_method_has_its_own_sharp_bound_and_the_legend_covers_nothing(ax, study, y, bound):
    ip.plots.error_scaling(study, y=y, ax=ax)
    drawn = [list(line.get_ydata()) for line in ax.lines]
    assert all(list(points[bound]) in drawn for _, points in study.table.groupby("method"))
    assert pytest.approx(list(study.table[f"zero_{y}"][::2])) in drawn
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert ["yardstick" in label for label in labels[:4]] == [False, False, False, True]
    assert "covers all runs" in labels[1]
    ax.figure.draw_without_rendering()
    assert ax.get_legend().get_window_extent().y1 < ax.xaxis.label.get_window_extent().y0
