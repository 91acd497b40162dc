"""Each feature works with each of the others, or refuses it by name."""

from functools import partial

import numpy as np
import pandas as pd
import pytensor
import pytest
from pandas.testing import assert_frame_equal

import imc_prob as ip

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SHORT = {"draws": 20, "tune": 10, "chains": 2, "cores": 1, "progressbar": False}
SHORT["compute_convergence_checks"] = False


def horseshoe(shop):
    return ip.IMC(2, prior="horseshoe"), shop.data(), shop.warm_and_cold


def horseshoe_for_counts(shop):
    model = ip.IMC(2, likelihood="poisson", prior=("spike_slab", "horseshoe"), effects="none")
    return model, shop.data(), shop.warm_and_cold


def censored_means(shop):
    table = shop.observations.assign(n=1 + shop.observations["item"] % 3)
    table["side"] = np.select([table["value"] == 0, table["value"] > 3], ["left", "right"], "none")
    model = ip.IMC(2, likelihood=ip.likelihoods.StudentT(scale_by="col"))
    return model, shop.data(table, censored="side", precision="n"), shop.warm_and_cold.assign(n=2)


def binomial(shop):
    table = shop.observations.assign(n=shop.observations["value"].clip(lower=8))
    return (
        ip.IMC(2, likelihood="binomial"),
        shop.data(table, trials="n"),
        shop.warm_and_cold.assign(n=5),
    )


def feature_groups(shop):
    users, items, groups = shop.row_features, shop.col_features, ip.features
    age = users["age"].to_numpy()
    kernel = pd.DataFrame(np.exp(-abs(age[:, None] - age) / 9), users["user"], users["user"])
    tagged = items.assign(tags=["a|b", "b", "c|a", ""] * 3 + ["a|unseen"])
    data = shop.data(
        row_features=[users, groups.Kernel(kernel), groups.Smooth("age")],
        col_features=[tagged, groups.Tags("tags"), groups.Pattern()],
    )
    return ip.IMC(2, likelihood="poisson"), data, shop.warm_and_cold


def cold_ids(model, data, cells, tmp_path):
    new = pd.DataFrame({"user": ["u20"], "age": [33.0], "town": ["unseen"]})
    return model.fit(data, **SHORT).predict(cells, row_features=new)[["mean", "sd", "upper"]]


def prior_draws(model, data, cells, tmp_path):
    return model.sample_prior(data, draws=20).sample_cells(cells)


def point_estimate(model, data, cells, tmp_path):
    return model.fit_map(data).predict(cells)["mean"]


def saving(model, data, cells, tmp_path):
    model.fit(data, **SHORT).save(tmp_path / "fit.nc")
    found = ip.load(tmp_path / "fit.nc").extend(5, progressbar=False).predict(cells)
    assert_frame_equal(found, model.fit(data, **SHORT | {"draws": 25}).predict(cells))
    return found["mean"]


def loo(model, data, cells, tmp_path):
    return model.fit(data, **SHORT).loo()["elpd"]


def reading(model, data, cells, tmp_path):
    post = model.fit(data, **SHORT)
    tables = post.inclusion()["importance"], post.coefficients()["mean"], post.top_k(k=1)["score"]
    return np.concatenate([*tables, post.aligned_factors(rank=1)["U"][:, 0]])


def acting(model, data, cells, tmp_path):
    model.fit(data, **SHORT, thin=1).save(tmp_path / "fit.nc")
    post = ip.load(tmp_path / "fit.nc")
    found = [post.next_cells(3)["score"], post.variance_explained()["upper"]]
    found += [
        post.next_cells(2, goal=goal, candidates=cells)["score"] for goal in ("learn", "maximum")
    ]
    return np.concatenate([*found, post.similar(cells["user"], side="row")["similarity"]])


def associations(model, data, cells, tmp_path):
    return model.fit(data, **SHORT, thin=1).associations(ids=cells["item"])["upper"]


def cross_validation(model, data, cells, tmp_path):
    table = ip.cross_validate(
        partial(model.fit, **SHORT), data, by="row", folds=2, progressbar=False
    )
    return table[["log_predictive", "pit_coverage"]]


def updating(model, data, cells, tmp_path):
    lines = data.to_frame()[:2].assign(user="u20")
    return model.fit(data, **SHORT).update(lines).predict(cells)["mean"]


def pymc(model, data, cells, tmp_path):
    import pymc as pm

    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""), model.to_pymc(data):
        idata = pm.sample(**SHORT, step=ip.GibbsStep(), random_seed=0, quiet=True)
    post = model.from_pymc(idata, data)
    np.testing.assert_allclose(post.idata.factors["P"], idata.posterior["P"])
    return [
        *post.predict(cells)["mean"],
        *post.next_cells(1)["score"],
        *post.variance_explained()["mean"],
    ]


FEATURES = [censored_means, binomial, feature_groups, horseshoe, horseshoe_for_counts]
USES = [cold_ids, prior_draws, point_estimate, saving, loo, reading, cross_validation, pymc]
USES += [acting, associations, updating]
REFUSED = {
    (horseshoe_for_counts, associations): 'effects="full"',
    (horseshoe_for_counts, updating): 'effects="none"',
    (horseshoe, point_estimate): "horseshoe",
    (horseshoe_for_counts, point_estimate): "horseshoe",
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("feature", FEATURES)
def test_a_pair_works_or_is_refused(feature, use, shop, tmp_path):
    if (feature, use) in REFUSED:
        with pytest.raises(ValueError, match=REFUSED[feature, use]):
            use(*feature(shop), tmp_path)
    else:
        assert np.isfinite(np.asarray(use(*feature(shop), tmp_path), dtype=float)).all()
