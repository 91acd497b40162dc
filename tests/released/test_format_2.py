"""The two promises: files of format 2 keep opening, and the latest manual's code keeps running."""

import json
import tarfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from estimates import assert_same_means
from gibbs.test_joint_distribution import with_old_priors
from pandas.testing import assert_frame_equal
from released import cases_2 as cases

import imc_prob as ip
from imc_prob._gibbs import corrected
from imc_prob._imc import spec_of
from imc_prob._model.problem import Problem
from imc_prob._results.act.update import carried_over
from imc_prob._results.fit import fit_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PINS = Path(__file__).parent / "ed891b1"
MANUAL = json.loads((PINS / "manual.json").read_text())
PREDICTIONS = pd.read_csv(PINS / "predictions.csv", index_col=["fit", "cell"])
PARTIAL = ["checkpoint_in_sampling", "store_in_sampling"]
# These hold the state of moves that the sampler need not keep, so their new draws are held to the
# posterior. The others' are pinned: a few sweeps from a saved state and generator do not amplify
# a processor's rounding to anything near the tolerance.
UNPINNED = ["corrected_levels", "corrected_limits", "rare_bits", "tiled", "checkpoint_of_rare_bits"]
UNPINNED += ["checkpoint_in_pilot", "checkpoint_in_long_pilot"]
UNPINNED += ["cell_features"]  # drawn along eigenvectors, whose signs vary with the library


@pytest.fixture
def folder(tmp_path):
    with tarfile.open(PINS / "files.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def pinned_sweep(name, monkeypatch):
    """Leave out the one draw that the pins' sweep lacks, so that they still check the state."""
    if name not in UNPINNED:
        monkeypatch.setattr(corrected, "draw_sds_given_effects", lambda *_: None)


def assert_as_pinned(fitted, name, tolerance=1e-7):
    expected = PREDICTIONS.loc[name].dropna(axis=1, how="all").rename_axis(None).astype(float)
    found = cases.predictions(fitted)
    assert_frame_equal(found, expected, check_like=True, rtol=tolerance, atol=tolerance)


def warm_draws(post):
    return post.sample_cells(cases.CELLS[:2]).to_numpy()


def under_priors_of(old, fit, **options):
    """Fit afresh, but with the priors that an old file holds."""
    problem = fit_of(old).problem
    assert problem.rows.pooling is None and "concentration" not in problem.rows.features.constants
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Problem, "build", lambda *_: problem)
        return fit(**options)


def assert_same_posterior(first, second):
    def moments(post):
        x = warm_draws(post)
        return np.concatenate(
            [x, x**2, post.idata.posterior["total_log_likelihood"].values[..., None]], axis=2
        )

    assert_same_means(moments(first), moments(second))


@pytest.mark.parametrize("name", [*cases.FITS, *PARTIAL, "point_estimate", "update"])
def test_a_file_predicts_as_it_did_and_again_once_saved(name, folder):
    fit = ip.load(cases.path_of(folder, name))
    assert_as_pinned(fit, name)
    fit.save(folder / "again.nc")
    assert_as_pinned(ip.load(folder / "again.nc"), name)


@pytest.mark.parametrize("name", cases.FITS)
def test_a_run_extends(name, folder, pinned_sweep):
    old = ip.load(cases.path_of(folder, name))
    before = warm_draws(old)
    longer = old.extend(1000 if name in UNPINNED else 3, progressbar=False)
    np.testing.assert_allclose(warm_draws(longer)[:, : before.shape[1]], before)
    if name in UNPINNED:
        assert_same_posterior(longer, under_priors_of(old, cases.FITS[name], draws=1000, tune=100))
    else:
        assert_as_pinned(longer, f"{name} extended", 1e-4)


@pytest.mark.parametrize("name", cases.STOPPED)
def test_an_interrupted_run_resumes(name, folder, pinned_sweep):
    fit, path = cases.STOPPED[name][0], cases.path_of(folder, name)
    if name in PARTIAL:
        assert ip.load(path).partial
    else:
        with pytest.raises(ValueError, match="no draws yet"):
            ip.load(path)
    if name in UNPINNED:
        resumed = fit(draws=1000, **cases.kept_in(folder, name))
        assert_same_posterior(resumed, under_priors_of(resumed, fit, draws=1000, random_seed=1))
    else:
        resumed = fit(**cases.kept_in(folder, name))
        assert_as_pinned(resumed, f"{name} resumed", 1e-4)
    assert not resumed.partial
    np.testing.assert_array_equal(warm_draws(ip.load(path)), warm_draws(resumed))


@pytest.mark.parametrize("name", PARTIAL)
def test_extend_finishes_an_interrupted_run(name, folder, pinned_sweep):
    finished = ip.load(cases.path_of(folder, name)).extend(progressbar=False)
    assert_as_pinned(finished, f"{name} resumed", 1e-4)


def test_a_quick_update_is_updated_again(folder):
    post = ip.load(folder / "update.nc")
    assert_as_pinned(post.update(cases.LATER), "update updated", 1e-4)
    with pytest.raises(ValueError, match="refit=True"):
        post.loo()
    exact = post.update(cases.LATER, refit=True, progressbar=False)
    assert exact.data.n_observed == 95
    assert warm_draws(exact).shape == warm_draws(post).shape


@pytest.mark.parametrize("features", [1, 3])
def test_a_refit_carries_no_component_s_inclusion_over_to_a_feature(features):
    rng = np.random.default_rng(0)
    data = ip.Data.from_matrix(rng.normal(size=(6, 5)), row_features=rng.normal(size=(6, features)))
    new = Problem.build(spec_of(ip.IMC(2)), data)
    old = with_old_priors(new)
    start = carried_over(old, old.draw_prior(rng), new, (np.arange(6), np.arange(5)))
    assert np.array_equal(start["row_inclusion"], new.rows.hyperparameters[1].start)


def test_a_study_goes_on(folder):
    runs = ip.run_study(**cases.STUDY, replicates=1, path=folder / "study").runs
    columns = ["n_observed", "error", "divergence", "seconds"]
    before = pd.read_csv(folder / "study.csv")[columns]
    np.testing.assert_allclose(runs.query("replicate == 0")[columns], before, rtol=1e-9)
    with pytest.warns(UserWarning, match="priors have changed, so 4 runs are redone"):
        longer = ip.run_study(**cases.STUDY, replicates=2, path=folder / "study").runs
    fresh = ip.run_study(**cases.STUDY, replicates=2).runs
    np.testing.assert_allclose(longer["error"], fresh["error"], rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("page", MANUAL)
def test_the_released_manual_s_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    exec(compile(MANUAL[page], page, "exec"), {"__name__": "__main__"})
    plt.close("all")
