"""The two promises: released programs keep working, and saved files keep opening."""

import json
import shutil
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from released import cases

import imc_prob as ip
from imc_prob._model import sizing
from imc_prob._results.fit import fit_of
from imc_prob._results.predict.prediction import cell_seeds
from imc_prob.likelihoods import _location_scale

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PINS = Path(__file__).parent / "e399e9f"
MANUAL = json.loads((PINS / "manual.json").read_text())
RUNS = [name for name, (method, *_) in cases.FITS.items() if method is cases.fit]
SIMULATED = ("poisson", "negative_binomial")


def test_every_name_and_argument_is_still_there():
    now = cases.surface()
    for name, released in json.loads((PINS / "surface.json").read_text()).items():
        assert name in now
        if released is None:
            continue
        by_position = [each for each in released if each[1] == "POSITIONAL_OR_KEYWORD"]
        assert now[name][: len(by_position)] == by_position, name
        assert all(each in now[name] for each in released), name
        assert all("empty" not in each[2] for each in now[name] if each not in released), name


def with_exact_count_quantiles(name, post, pinned):
    """The release took them from one simulated count for each draw. Today's draws give the same."""
    latent, expected, probs = fit_of(post).predictor(), pinned.copy(), np.array([0.05, 0.5, 0.95])
    table = cases.CELLS[:4].assign(site=[1, 11, 2, 11]) if name == "poisson" else cases.CELLS
    cells, likelihood = fit_of(post).records.cells(table), latent.problem.likelihood
    seeds, columns = cell_seeds(cells, latent.seed), ["lower", "median", "upper"]
    ((index, x, params),) = latent.blocks(cells)
    for cell, draws in zip(index, x, strict=True):
        counts = np.sort(likelihood.sample(np.random.default_rng(seeds[cell]), draws, params))
        assert counts[np.ceil(probs * 24).astype(int) - 1].tolist() == [*pinned.loc[cell, columns]]
        cdf = likelihood.cdf(np.arange(1000.0)[:, None], draws, params).mean(axis=1)
        expected.loc[cell, columns] = np.searchsorted(cdf, probs)
    return expected


@pytest.mark.parametrize("name", cases.FITS)
def test_a_file_predicts_as_it_did_and_again_in_today_s_format(name, tmp_path):
    fit, expected = ip.load(PINS / f"{name}.nc"), pd.read_csv(PINS / f"{name}.csv")
    fit.save(tmp_path / "fit.nc")
    if name in SIMULATED:
        expected = with_exact_count_quantiles(name, fit, expected)
    for each in (fit, ip.load(tmp_path / "fit.nc")):
        assert_frame_equal(cases.predictions(name, each), expected, rtol=1e-7)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_extends(name):
    old = ip.load(PINS / f"{name}.nc")
    longer = old.extend(8, progressbar=False).idata
    np.testing.assert_allclose(longer.posterior["x"][:, :12], old.idata.posterior["x"])
    assert np.isfinite(longer.posterior["x"]).all()
    assert longer.sample_stats["acceptance_rescale"].notnull().sum() == 2 * 8


def test_a_checkpoint_resumes_under_the_priors_that_it_began_with(tmp_path):
    path = shutil.copy(PINS / "checkpoint.nc", tmp_path)
    model, kind = cases.CHECKPOINT
    resumed = cases.fit(model, cases.survey(kind), draws=20, checkpoint=path)
    extended = ip.load(PINS / "checkpoint.nc").extend(8, progressbar=False)
    assert resumed.idata.posterior["x"].equals(extended.idata.posterior["x"])
    assert fit_of(resumed).problem.outcome.spread > 1000  # the wild value set it


def test_a_checkpoint_resumes_in_warm_up(tmp_path):
    path = shutil.copy(PINS / "checkpoint_in_warm_up.nc", tmp_path)
    with pytest.raises(ValueError, match="no draws yet"):
        ip.load(path)
    cases.fit(ip.IMC(2, likelihood="poisson"), cases.survey("counts"), tune=200, checkpoint=path)
    assert ip.load(path).idata.posterior["x"].shape[:2] == (2, 12)


def test_a_study_goes_on(tmp_path):
    folder = shutil.copytree(PINS / "study", tmp_path / "study")
    records = [json.loads(path.read_text()) for path in folder.glob("*.json")]
    runs = ip.run_study(**cases.STUDY, replicates=2, path=folder).runs
    assert set(runs.query("replicate == 0")["seconds"]) == {
        r["seconds"] for r in records if "error" in r
    }
    assert runs["error"].count() == 8


def test_a_later_default_cannot_reach_a_saved_fit(tmp_path, monkeypatch):
    post = cases.fit(ip.IMC(2), cases.survey("counts"))
    post.save(tmp_path / "fit.nc")
    expected = post.extend(5, progressbar=False).predict(cases.CELLS[:4])
    monkeypatch.setattr(sizing, "_CONSTANT_SD", 3.0)
    monkeypatch.setattr(_location_scale, "_SCALE_PRIOR", 9.0)
    monkeypatch.setattr("imc_prob._data.entities.Encoder", None)
    found = ip.load(tmp_path / "fit.nc").extend(5, progressbar=False).predict(cases.CELLS[:4])
    assert_frame_equal(found, expected, check_exact=True)


@pytest.mark.parametrize("name", ["ordinal", "nuts", "prior"])
def test_arviz_opens_a_saved_fit(name, tmp_path):
    post = ip.load(PINS / f"{name}.nc")
    post.save(tmp_path / "fit.nc")
    opened = az.from_netcdf(tmp_path / "fit.nc")
    assert_frame_equal(az.summary(opened), az.summary(post.idata))
    assert list(opened.constant_data["cell_row"]) == list(post.idata.constant_data["cell_row"])


@pytest.mark.slow
@pytest.mark.parametrize("page", MANUAL)
def test_the_released_manual_s_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    exec(compile(MANUAL[page], page, "exec"), {"__name__": "__main__"})
    plt.close("all")
