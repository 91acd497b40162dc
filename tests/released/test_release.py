"""Files of format 1 keep opening."""

import json
import shutil
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from released import cases

import imc_prob as ip
from imc_prob._data import entities
from imc_prob._results.fit import fit_of
from imc_prob._storage.resolved import model_to_arrays
from imc_prob._studies import refits

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PINS = Path(__file__).parent / "e399e9f"
RUNS = [name for name, (method, *_) in cases.FITS.items() if method is cases.fit]
# That release simulated the quantiles of counts. These are the exact ones, given the same draws.
EXACT = {
    "poisson": {"lower": [0, 0, 0, 0], "median": [3, 4, 3, 8], "upper": [6, 250, 8, 133]},
    "negative_binomial": {
        "lower": [0, 0, 0, 0, 0],
        "median": [3, 2, 3, 3, 3],
        "upper": [7, 7, 8, 9, 7],
    },
}


@pytest.mark.parametrize("name", cases.FITS)
def test_a_file_predicts_as_it_did_and_again_in_today_s_format(name, tmp_path, monkeypatch):
    # That release took the filling of a cold id's gap for its true value.
    monkeypatch.setattr(entities, "fill_gaps", lambda values, *_: (values, {}))
    fit, expected = ip.load(PINS / f"{name}.nc"), pd.read_csv(PINS / f"{name}.csv")
    fit.save(tmp_path / "fit.nc")
    expected = expected.assign(**EXACT.get(name, {})).astype(float)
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
    # The wild value made the prior of the noise's scale thousands wide.
    assert resumed.to_idata(log_prior=True).log_prior["scale"].max() < -np.log(1000)


def test_folds_are_refitted_under_the_file_s_priors(monkeypatch):
    old, problems, finish = fit_of(ip.load(PINS / "gaussian.nc")), [], refits.finish
    monkeypatch.setattr(
        refits, "finish", lambda run, *rest: problems.append(run.problem) or finish(run, *rest)
    )
    assert np.isfinite(refits.held_out_densities(old, np.array([3]), None)).all()
    np.testing.assert_equal(model_to_arrays(problems[0]), model_to_arrays(old.problem))
    assert len(problems[0].records) == len(old.records) - 1
    loam = old.records.frame()["site"].isin(["s4", "s10"])
    with pytest.raises(ValueError, match="fit it again"):
        refits._refit(old, np.flatnonzero(loam), 0)


def test_a_checkpoint_resumes_in_warm_up(tmp_path):
    path = shutil.copy(PINS / "checkpoint_in_warm_up.nc", tmp_path)
    with pytest.raises(ValueError, match="no draws yet"):
        ip.load(path)
    cases.fit(ip.IMC(2, likelihood="poisson"), cases.survey("counts"), tune=200, checkpoint=path)
    assert ip.load(path).idata.posterior["x"].shape[:2] == (2, 12)


def test_a_study_goes_on(tmp_path):
    folder = shutil.copytree(PINS / "study", tmp_path / "study")
    records = [json.loads(path.read_text()) for path in folder.glob("*.json")]
    runs = ip.run_study(**cases.STUDY, replicates=1, path=folder).runs
    assert set(runs.query("replicate == 0")["seconds"]) == {
        r["seconds"] for r in records if "error" in r
    }
    with pytest.warns(UserWarning, match="4 runs are redone"):
        assert ip.run_study(**cases.STUDY, replicates=2, path=folder).runs["error"].count() == 8
    kept = [json.loads(path.read_text()).get("earlier") for path in folder.glob("*.json")]
    assert all(each in kept for each in records if "error" in each)


@pytest.mark.parametrize("name", ["ordinal", "nuts", "prior"])
def test_arviz_opens_a_saved_fit(name, tmp_path):
    post = ip.load(PINS / f"{name}.nc")
    post.save(tmp_path / "fit.nc")
    opened = az.from_netcdf(tmp_path / "fit.nc")
    assert_frame_equal(az.summary(opened), az.summary(post.idata))
    assert list(opened.constant_data["cell_row"]) == list(post.idata.constant_data["cell_row"])
