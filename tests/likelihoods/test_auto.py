"""What "auto" chooses, and what follows for a user who gives no argument."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import special

import imc_prob as ip
from imc_prob import likelihoods as lk
from imc_prob._data import records_of
from imc_prob._imc import spec_of
from imc_prob._results.choice import with_likelihood
from imc_prob.likelihoods._base import Likelihood

RUN = {"draws": 150, "tune": 150, "chains": 2, "cores": 1, "progressbar": False}
RUN["compute_convergence_checks"] = False
SHAPE = (100, 30)


def signal(rng, shape=SHAPE):
    u, v = rng.normal(size=(shape[0], 2)), rng.normal(size=(2, shape[1]))
    return (u @ v + rng.normal(size=shape[1])) / 3**0.5


def choice(data):
    return with_likelihood(spec_of(ip.IMC()), data).likelihood


def by_column(*makers):
    return lambda rng, x: np.column_stack(
        [makers[j % len(makers)](rng, x[:, j]) for j in range(x.shape[1])]
    )


def normal(rng, x):
    return rng.normal(x, 0.5)


def bits(rng, x):
    return 1.0 * (rng.random(x.shape) < special.expit(2 * x))


COUNTS = lk.Poisson | lk.NegativeBinomial  # the second includes the first
UNITS = np.logspace(-3, 3, SHAPE[1])
KINDS = {
    "normal": (normal, lk.Gaussian()),
    "all but exact": (lambda rng, x: rng.normal(x, 0.01), lk.Gaussian()),
    "positive and normal": (lambda rng, x: 9 + 1.5 * normal(rng, x), lk.Gaussian()),
    "heights in cm": (lambda rng, x: np.round(170 + 8 * normal(rng, x)), lk.Gaussian()),
    "heights in mm": (lambda rng, x: np.round(1700 + 80 * normal(rng, x)), lk.Gaussian()),
    "marks": (lambda rng, x: np.round(60 + 10 * normal(rng, x)).clip(1), lk.Gaussian()),
    "uneven columns": (
        lambda rng, x: rng.normal(x, np.geomspace(0.2, 0.8, SHAPE[1])),
        lk.Gaussian(scale_by="col"),
    ),
    "heavy tails": (lambda rng, x: x + 0.4 * rng.standard_t(3, x.shape), lk.StudentT),
    "skewed": (lambda rng, x: x + 0.5 * rng.lognormal(0, 0.7, x.shape), lk.SkewT),
    "lognormal": (lambda rng, x: np.exp(normal(rng, x)), lk.LogNormal()),
    "zeros": (lambda rng, x: np.exp(normal(rng, x)) * bits(rng, x), lk.Hurdle()),
    "bits": (bits, lk.Bernoulli),
    "signs": (lambda rng, x: 2 * bits(rng, x) - 1, lk.Bernoulli),
    "stars": (lambda rng, x: np.round(3 + normal(rng, x)).clip(1, 5), lk.Ordinal),
    "from 0 to 4": (lambda rng, x: np.round(1 + normal(rng, x)).clip(0, 4), lk.Ordinal),
    "counts": (lambda rng, x: rng.poisson(np.exp(x)), COUNTS),
    "clumped counts": (
        lambda rng, x: rng.poisson(rng.gamma(1, np.exp(1 + x))),
        lk.NegativeBinomial,
    ),
    "rare counts": (lambda rng, x: rng.poisson(np.exp(x / 2 - 1.5)), COUNTS),
    "rare and common species": (
        lambda rng, x: rng.poisson(np.exp(x / 2 + np.linspace(-4, 5, SHAPE[1]))),
        COUNTS,
    ),
    "large counts": (lambda rng, x: rng.poisson(np.exp(4 + x)), COUNTS),
    "units": (lambda rng, x: normal(rng, x) * UNITS, lk.Each),
    "rows' units": (lambda rng, x: (normal(rng, x) * UNITS).T, lk.Each),
    "bits beside measures": (by_column(normal, bits), lk.Each),
    "so in rows": (lambda rng, x: by_column(normal, bits)(rng, x).T, lk.Each(by="row")),
    "units and a constant": (lambda rng, x: normal(rng, x) * np.r_[0, UNITS[1:]], lk.Each),
    "percentages": (lambda rng, x: (50 + 30 * normal(rng, x)).clip(0, 100), lk.Gaussian()),
    "whole ones": (lambda rng, x: (50 + 33 * normal(rng, x)).clip(0, 100).round(), lk.Gaussian()),
    "a few zeros": (lambda rng, x: np.exp(1.2 * normal(rng, x)).round(1), lk.Hurdle()),
    "hours or none": (lambda rng, x: np.round(38 + 4 * normal(rng, x)) * bits(rng, x), lk.Hurdle()),
}


def is_chosen(kind, seed):
    (make, expected), rng = KINDS[kind], np.random.default_rng(seed)
    values = make(rng, signal(rng)).astype(float)
    values[rng.random(values.shape) < 0.3] = np.nan
    found = choice(ip.Data.from_matrix(values, real=True))
    is_right = (
        found == expected if isinstance(expected, Likelihood) else isinstance(found, expected)
    )
    return is_right or found.code


@pytest.mark.parametrize("kind", KINDS)
def test_simulated_values_get_their_family(kind):
    assert is_chosen(kind, 0) is True


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_so_they_do_in_nine_of_ten_seeds(kind):
    found = [is_chosen(kind, seed) for seed in range(1, 11)]
    assert found.count(True) >= 9, found


def test_a_sparse_truth_with_its_heavy_tailed_values_stays_gaussian():
    assert choice(ip.simulate().data) == lk.Gaussian()


def held_out(values, model=None, seed=1):
    cells = pd.DataFrame(values).rename_axis(index="row", columns="col").stack()
    cells = cells.rename("value").reset_index()
    held = np.random.default_rng(seed).random(len(cells)) < 0.2
    post = (model or ip.IMC(3)).fit(ip.Data(cells[~held]), **RUN)
    return post, post.predict(cells[held], prob=0.9).assign(value=cells["value"])


@pytest.mark.parametrize("side", ["col", "row"])
def test_each_unit_is_imputed_well_with_intervals_of_its_own_size(side):
    rng = np.random.default_rng(0)
    values = normal(rng, signal(rng, (120, 12))) * np.logspace(-3, 3, 12)
    post, found = held_out(values if side == "col" else values.T)
    unit = np.logspace(-3, 3, 12)[found[side]]
    assert np.sqrt(np.mean(((found["mean"] - found["value"]) / unit) ** 2)) < 0.7  # noise is 0.5
    assert ((found["upper"] - found["lower"]) / unit).between(1, 4).all()
    covered = found["value"].between(found["lower"], found["upper"]).mean()
    assert abs(covered - 0.9) < 3 * np.sqrt(0.09 / len(found))
    with pytest.raises(ValueError, match=f"each {side} has a likelihood and units of its own"):
        post.predict({"row": [0], "col": [0]} | {side: [999]})


def test_cover_that_is_mostly_zero_is_predicted_from_0_up():
    rng = np.random.default_rng(0)
    _, found = held_out(np.clip(10 * (normal(rng, signal(rng)) - 0.7), 0, None).round(1))
    assert found["lower"].min() == 0 and found["mean"].min() >= 0
    assert (found["value"] <= found["upper"]).mean() > 0.92


def test_a_hurdle_learns_chances_that_the_amounts_do_not_show():
    rng = np.random.default_rng(0)
    chance = special.ndtr(rng.normal(size=(SHAPE[0], 1)) + rng.normal(size=SHAPE[1]))
    values = np.exp(normal(rng, signal(rng))) * (rng.random(SHAPE) < chance)
    post, found = held_out(values)
    predicted = post.predict(found, above=0)["prob_above"]
    assert np.corrcoef(predicted, chance[found["row"], found["col"]])[0, 1] > 0.9


@pytest.fixture(scope="module")
def clinic():
    rng = np.random.default_rng(0)
    x = signal(rng, (150, 4))
    table = {"bili": np.exp(normal(rng, x[:, 0])), "ascites": bits(rng, x[:, 1])}
    table |= {"stage": np.round(2.5 + normal(rng, x[:, 2])).clip(1, 4), "z": normal(rng, x[:, 3])}
    return pd.DataFrame(table)


def test_mixed_columns_are_predicted_in_their_support_and_print_as_code(clinic):
    post, found = held_out(clinic)
    by_name = dict(list(found.groupby("col")))
    assert by_name["ascites"]["mean"].between(0, 1).all() and by_name["bili"]["lower"].min() > 0
    assert by_name["stage"][["lower", "upper"]].isin([1, 2, 3, 4]).all(axis=None)
    line = next(each for each in repr(post).splitlines() if "likelihood" in each)
    pasted = eval(line.split("likelihood", 1)[1].strip())
    assert [type(each) for each in pasted.values()] == [
        lk.Bernoulli,
        lk.LogNormal,
        lk.Ordinal,
        lk.Gaussian,
    ]
    pd.testing.assert_frame_equal(held_out(clinic, ip.IMC(3, likelihood=pasted))[1], found)
    with pytest.raises(ValueError, match="the column 'bili' has the value -1"):
        post.log_predictive({"row": [0], "col": ["bili"], "value": [-1.0]})
    assert np.isnan(post.log_predictive({"row": [0], "col": ["bili"], "value": [np.nan]})).all()


@pytest.mark.slow
@pytest.mark.parametrize("sigma", [0.6, 0.05])
def test_a_lone_column_s_noise_is_found_and_does_not_collapse(sigma):
    rng = np.random.default_rng(0)
    factor, noise = rng.normal(size=200), sigma * rng.normal(size=(3, 200))
    table = {"z": factor + noise[0], "count": rng.poisson(np.exp(1 + factor / 2))}
    table |= {"a": np.exp(factor + noise[1]), "b": np.exp(noise[2] - factor)}
    model = ip.IMC(3, likelihood={"z": "gaussian", "a": "lognormal", "b": "lognormal"})
    post = model.fit(ip.Data.from_matrix(pd.DataFrame(table)), progressbar=False)
    low, high = post.idata.posterior["gaussian_sigma"].quantile([0.01, 0.99])
    assert sigma / 4 < low < sigma < high < 1.5 * sigma


def test_a_checkpoint_resumes_with_its_choice_and_no_trials(tmp_path, monkeypatch):
    rng, path = np.random.default_rng(0), tmp_path / "run.nc"
    data = ip.Data.from_matrix(np.exp(normal(rng, signal(rng, (40, 15)))))
    assert "LogNormal" in repr(ip.IMC(2).fit(data, **RUN, checkpoint=path))
    monkeypatch.delattr("imc_prob._results.choice._trial")
    assert "LogNormal" in repr(ip.IMC(2).fit(data, **RUN | {"draws": 160}, checkpoint=path))
    with pytest.raises(ValueError, match="another model"):
        ip.IMC(2, likelihood="gaussian").fit(data, **RUN, checkpoint=path)


def test_a_new_column_arrives_by_a_refit(clinic):
    post = ip.IMC(2).fit(ip.Data.from_matrix(clinic.drop(columns="bili")), **RUN)
    new = pd.DataFrame({"row": range(30), "col": "bili", "value": clinic["bili"][:30]})
    with pytest.raises(ValueError, match="A new col needs a likelihood"):
        post.update(new, refit=False)
    with pytest.warns(ip.ConvergenceWarning):
        assert "'bili': ip.likelihoods.LogNormal()" in repr(post.update(new, progressbar=False))


@pytest.mark.parametrize(
    ("likelihood", "message"),
    [
        ({"billi": "lognormal"}, "names 'billi', but no observed column"),
        ({"z": "lognormal"}, "In the column 'z': The lognormal likelihood needs values above 0"),
        ({"z": "binomial"}, "cannot be the likelihood of 'z'"),
        (lk.Hurdle(), "needs values of 0 or more"),
    ],
)
def test_a_named_likelihood_that_cannot_be_is_refused(clinic, likelihood, message):
    with pytest.raises(ValueError, match=message):
        ip.IMC(2, likelihood=likelihood).fit(ip.Data.from_matrix(clinic), **RUN)


@pytest.mark.parametrize("likelihood", [{0: "gaussian"}, lk.Hurdle()])
def test_censoring_is_refused_by_name(likelihood):
    table = pd.DataFrame({"row": range(9), "col": 0, "value": np.arange(9) / 2, "side": "none"})
    with pytest.raises(ValueError, match=r"does not take Data\(..., censored=\)"):
        ip.IMC(2, likelihood=likelihood).fit(ip.Data(table, censored="side"), **RUN)


def test_a_zero_s_mass_is_not_ranked_against_a_density():
    rng = np.random.default_rng(0)
    data = ip.Data.from_matrix(KINDS["zeros"][0](rng, signal(rng, (30, 10))))
    fits = {name: ip.IMC(2, likelihood=name).fit(data, **RUN) for name in ("auto", "gaussian")}
    with pytest.raises(ValueError, match="'auto' a mass function for some values"):
        ip.compare(fits)


def test_an_offset_in_the_values_units_is_not_put_under_a_log():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"row": np.arange(400) // 20, "col": np.arange(400) % 20})
    table["baseline"] = rng.lognormal(1.5, 1, 400)
    table = table.assign(value=rng.poisson(table["baseline"]), log=np.log(table["baseline"]))
    assert isinstance(choice(ip.Data(table, offset="log")), COUNTS)
    assert choice(ip.Data(table, offset="baseline")).mean_link.name in ("identity", "shifted")


def test_one_s_own_terms_need_a_named_likelihood_unless_x_is_in_the_values_units(shop):
    with pytest.raises(ValueError, match="name the likelihood"):
        ip.IMC(2).latent(shop.data())


def test_cross_validation_chooses_from_the_training_cells(monkeypatch):
    rng, sizes, chosen = np.random.default_rng(0), [], lk._auto.Auto.chosen

    def watched(self, records, trial):
        sizes.extend([len(records)] * (trial is not None))
        return chosen(self, records, trial)

    monkeypatch.setattr(lk._auto.Auto, "chosen", watched)
    data = ip.Data.from_matrix(np.exp(normal(rng, signal(rng, (20, 10)))))
    method = partial(ip.IMC(2).fit, **RUN | {"draws": 30, "tune": 30})
    ip.cross_validate({"auto": method}, data, folds=2, progressbar=False)
    assert sizes == [100, 100]


def labs(rng, x):
    return np.round(140 + 3 * normal(rng, x))


def skewed(rng, x):
    return np.exp(normal(rng, x))


def families(*makers, **roles):
    """Give the family of each column of a table."""
    rng = np.random.default_rng(0)
    values = by_column(*makers)(rng, signal(rng, (200, len(makers))))
    cells = pd.DataFrame(values).rename_axis(index="row", columns="col").stack()
    data = ip.Data(cells.rename("value").reset_index().assign(known=140.0), **roles)
    return list(choice(data).resolve(records_of(data), True).likelihood.families.values())


@pytest.mark.filterwarnings("ignore:Some values")
@pytest.mark.parametrize(
    ("others", "make", "expected"),
    [
        (labs, lambda rng, x: rng.random(x.size) < 0.1, lk.Bernoulli),
        (labs, lambda rng, x: 1 + (rng.random(x.size) < 0.1), lk.Ordinal),
        (labs, lambda rng, x: rng.poisson(np.exp(x / 2)), COUNTS),
        (labs, lambda rng, x: skewed(rng, x) * bits(rng, x), lk.Hurdle),
        (skewed, lambda rng, x: rng.poisson(np.exp(x / 2)), COUNTS),
        (bits, lambda rng, x: np.r_[np.zeros(150), rng.normal(size=49), 14], lk.Gaussian),
    ],
)
def test_one_column_does_not_decide_for_the_others(others, make, expected):
    *found, last = families(others, others, others, make)
    assert isinstance(last, expected)
    assert all(isinstance(each, lk.Bernoulli if others is bits else lk.Gaussian) for each in found)


def test_a_column_s_offset_in_its_units_is_not_put_under_a_log():
    assert families(bits, skewed)[1] == lk.LogNormal()
    assert families(bits, skewed, offset="known")[1] == lk.Gaussian()


def test_a_log_exposure_is_known_for_one_where_no_count_is_small():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"row": np.arange(400) // 20, "col": np.arange(400) % 20})
    table["log"] = rng.normal(6, 1, 400)
    found = choice(ip.Data(table.assign(value=rng.poisson(np.exp(table["log"]))), offset="log"))
    assert found.mean_link.name == "log"


def test_one_species_at_the_top_of_its_range_leaves_counts_as_counts():
    values = np.random.default_rng(0).negative_binomial(1, 0.1, (22, 10)).clip(0, 20)
    values[:, 0] = np.repeat([0, 1, 4, 5, 6, 10, 17, 18, 19, 20], [2, 2, 1, 1, 2, 1, 4, 2, 1, 6])
    assert isinstance(choice(ip.Data.from_matrix(values)), COUNTS)


def test_a_constant_column_is_predicted_as_it_is(clinic):
    _, found = held_out(clinic.assign(dose=5.0))
    assert np.allclose(found.query("col == 'dose'")[["lower", "upper"]], 5, atol=0.1)


def test_columns_of_three_values_allow_for_their_doubtful_spread():
    """They cover more than with their own mean and sd taken as known, though not yet 90%."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(60, 120))
    seen = (rng.random(values.shape).argsort(axis=0) < 3) | (np.arange(120) < 90)
    values[~seen], covered = np.nan, []
    known = {str(j): [np.nanmean(y), np.nanstd(y)] for j, y in enumerate(values.T)}
    for units in ({}, known):
        model = ip.IMC(1, likelihood=lk.Each(dict.fromkeys(known, "gaussian"), units=units))
        post = model.fit(ip.Data.from_matrix(values), **RUN)
        found = post.predict({"row": [0] * 30, "col": range(90, 120)}, prob=0.9)
        covered.append(special.ndtr(found["upper"]) - special.ndtr(found["lower"]))
    gain = covered[0] - covered[1]
    assert gain.mean() > 0.05 + 3 * gain.sem()


@pytest.mark.parametrize("likelihood", ["auto", {"stage": "ordinal"}])
def test_cross_validation_scores_a_value_that_the_training_cells_rule_out(clinic, likelihood):
    table = clinic.copy()
    table.loc[0, ["bili", "stage"]] = 0.0
    method = partial(ip.IMC(2, likelihood=likelihood).fit, **RUN | {"draws": 30, "tune": 30})
    with warnings.catch_warnings(action="ignore", category=ip.ConvergenceWarning):
        found = ip.cross_validate(method, ip.Data.from_matrix(table), folds=2, progressbar=False)
    assert np.isfinite(found["log_predictive"]).all()


def test_values_tied_at_a_floor_get_no_scale_that_could_collapse():
    rng = np.random.default_rng(0)
    values = np.maximum(5, 4 + 2 * normal(rng, signal(rng)))
    assert getattr(choice(ip.Data.from_matrix(values)), "scale_by", "each") is None


@pytest.mark.parametrize("airport", ["EWR", "JFK"])
def test_a_month_of_delays_gets_one_heavy_tailed_likelihood(airport):
    """Units for each route would beat Gaussian noise too, but could predict no new route."""
    flights = ip.datasets.load_flights()
    lines = flights.observations.query("day < '2013-02-01' and split == 'train'")
    lines = lines[lines["route"].str.contains(f"_{airport}_")]
    features = {"row_features": flights.routes, "col_features": flights.days}
    data = ip.Data(lines, row="route", col="day", value="delay", **features)
    assert isinstance(choice(data), lk.StudentT | lk.SkewT)
