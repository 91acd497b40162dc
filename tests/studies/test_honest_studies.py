"""A study's print and plots say what each bound is worth, and its differences are fair."""

from dataclasses import replace
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import imc_prob as ip

MODEL = ip.IMC(rank=1, likelihood=ip.likelihoods.Gaussian(0.5), effects="none")
POSTERIOR = partial(MODEL.fit, draws=200, tune=50, chains=1, thin=1, progressbar=False)
BASE = dict(shape=(40, 30), n_features=(5, 5), rank=1, density=0.4)
QUICK = {"progressbar": False, "compute_convergence_checks": False}


@pytest.fixture(scope="module")
def study():
    methods = {"posterior": POSTERIOR, "auto": MODEL.fit_map}
    methods["paper"], methods["direct"] = (
        partial(MODEL.fit_map, penalty=p) for p in ("paper", "direct")
    )
    methods["l1"] = replace(MODEL, prior="laplace").fit_map
    return ip.run_study(methods, dict(BASE, n_observed=[20, 800]), replicates=2, **QUICK)


def test_the_print_says_which_bounds_cover_which_runs_and_which_are_vacuous(study):
    text = repr(study)
    lines = {tuple(each.split()[:2]): each.split() for each in text.splitlines()}
    methods = ["posterior", "auto", "paper", "direct", "l1"]
    paper = [lines["800", method][-4].lstrip("0123456789.e+") for method in methods]
    assert paper == ["~!", "~!", "!", "~!", "-"]
    ours = [
        lines[key][-1]
        for key in [("20", "posterior"), ("800", "posterior"), ("800", "auto"), ("800", "l1")]
    ]
    assert [each.lstrip("0123456789.") for each in ours] == ["!", "", "~", "-"]
    for note in (
        "posterior: divergence_bound covers 4 of 4",
        "direct: bound covers 0 of 4",
        "an l1",
    ):
        assert note in text and note in study._repr_html_()
    assert "not fitted on a known grid" in text


def test_a_difference_of_divergences_is_between_two_estimates(study):
    runs, gaps = study.runs.query("method == 'posterior' and n_observed == 800"), []
    for seed in runs["seed"]:
        sim = ip.simulate(**BASE, n_observed=800, random_seed=seed)
        cells = sim.data.to_frame()
        fits = [
            fit(sim.data, random_seed=seed + 1)
            for fit in (partial(POSTERIOR, **QUICK), MODEL.fit_map)
        ]
        errors = [
            np.mean((fit.predict(cells)["mean"] - sim.truth.latent(cells)) ** 2) for fit in fits
        ]
        gaps.append((errors[1] - errors[0]) / (4 * 0.5**2))  # the Gaussian divergence
    line = study.table.query("method == 'auto' and n_observed == 800").iloc[0]
    assert line.divergence_diff == pytest.approx(np.mean(gaps), rel=1e-3)
    assert (runs["point_divergence"] < runs["divergence"]).all()


def test_many_curves_go_into_panels_and_a_distant_bound_leaves_the_axis(study):
    far = study.table.assign(density=0.8, bound=study.table["bound"] * 1e20)
    near, other = ip.plots.error_scaling(pd.concat([study.table, far]))
    assert [near.get_title(), other.get_title()] == ["density=0.4", "density=0.8"]
    assert len(near.containers) == len(other.containers) == 5
    assert other.get_ylim()[1] < 1e6
    labels = " ".join(text.get_text() for text in other.get_legend().get_texts())
    assert "paper's bound (covers only paper, vacuous): off scale" in labels
    plt.close("all")


@pytest.mark.slow
def test_the_papers_study_is_one_call_and_one_figure():
    found = ip.paper_study(dict(BASE, n_observed=[400, 1000]), replicates=1, **QUICK)
    table = found.table
    assert len(table) == 32 and not table["n_failed"].any()
    bounded = table[table["method"] != "l1 estimate"]
    assert (bounded["divergence_covered"] == 1).all() and table["divergence_bound"].count() == 24
    axes = ip.plots.error_scaling(found, y=["divergence", "error"])
    assert [len(each.containers) for each in axes] == [4] * 8
    plt.close("all")
