"""What `Posterior.update` takes, keeps and refuses."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from remade import chains_of, with_chains, with_user_offset, without_likelihood
from scipy import sparse

import imc_prob as ip
from imc_prob._data import records_of
from imc_prob._data.joining import old_places
from imc_prob._gibbs.chain import Chain
from imc_prob._model.draws import Draws, Patch
from imc_prob._model.problem import Problem
from imc_prob._results.act import conditional as metropolis
from imc_prob._results.act import redraw, update
from imc_prob._results.act.update import carried_over
from imc_prob._results.fit import fit_of
from imc_prob._results.predict import prediction

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
REFIT = {"refit": True, "cores": 1, "progressbar": False}
LISTED = pd.DataFrame({"user": "u20", "item": [0, 1, 2], "value": [5.0, 0.0, 4.0]})
# This id sorts first, so every other one moves.
STRANGER = pd.DataFrame({"user": ["ann"], "age": [33.0], "town": ["a new town"]})
ANN = LISTED.assign(user="ann")


@pytest.fixture(scope="module")
def fitted(shop):
    return shop.fit(thin=1)


@pytest.fixture(scope="module")
def updated(fitted):
    return fitted.update(ANN, row_features=STRANGER)


def test_the_old_posterior_and_the_other_ids_are_left_alone(shop):
    post, cells = shop.fit(thin=1), pd.concat([shop.observations, shop.warm_and_cold])
    before = post.predict(cells), chains_of(post)
    new = post.update(ANN[:1], row_features=STRANGER)
    assert_frame_equal(new.predict(cells), before[0], rtol=1e-9)
    assert not new.predict(ANN)["cold_row"].any()
    np.testing.assert_equal(chains_of(post), before[1])
    assert post.data.n_observed == new.data.n_observed - 1
    assert not fit_of(new).draws.is_held("row_residual")  # but shared with the old posterior


def test_an_id_is_held_only_if_it_is_far_better_known_and_gains_little(shop):
    table = shop.observations
    fitted = shop.fit(data=shop.data(table.drop(table.index[table["user"] == "u1"][1:])), thin=1)

    def moved(lines):
        new, found = fit_of(fitted.update(lines)), []
        for side in new.problem.sides:
            old, now = (f.draws[f"{side.name}_residual"] for f in (fit_of(fitted), new))
            found.append(side.entities.ids[(old != now).any(axis=(0, 2))].tolist())
        return found

    line = {"user": ["u1"], "item": [3], "value": [2.5]}
    assert moved(line) == [["u1"], []]
    assert moved(line | {"user": ["u2"]}) == [["u2"], [3]]
    assert moved(pd.concat([pd.DataFrame(line)] * 5)) == [["u1"], [3]]


def test_the_approximation_is_named_and_kept_in_a_file(fitted, updated, tmp_path):
    again = updated.update(LISTED)
    again.save(tmp_path / "new.nc")
    loaded = ip.load(tmp_path / "new.nc")
    cells = pd.concat([ANN, LISTED])
    assert_frame_equal(loaded.predict(cells), again.predict(cells))
    attribute = loaded.idata.posterior.attrs["approximation"]
    for text in (repr(loaded), loaded.diagnose().advice, attribute):
        assert "quick update added 6 of" in " ".join(text.split())
    for refused in (loaded.loo, lambda: loaded.extend(5), lambda: ip.compare({"a": loaded})):
        with pytest.raises(ValueError, match="quick update"):
            refused()
    assert not fit_of(fitted).approximation
    first, second = (post.update(ANN[:1]) for post in (again, loaded))
    assert_frame_equal(first.predict(cells), second.predict(cells))
    assert fit_of(loaded).quick_update == fit_of(updated).quick_update


def test_the_log_likelihood_is_that_of_all_the_observations(updated):
    fit = fit_of(updated.update({"user": ["u1", "u20"], "item": [12, 12], "value": [1, 7]}))
    expected = prediction.total_log_likelihood(fit.predictor())
    np.testing.assert_allclose(fit.draws.by_chain("total_log_likelihood"), expected, rtol=1e-5)


@pytest.mark.slow
def test_the_other_methods_read_an_update(updated):
    assert len(updated.top_k(["ann"], k=20)) == 13 - 3
    assert np.isfinite(updated.aligned_factors(rank=1)["U"].sel(row="ann")).all()
    for table in (
        updated.coefficients(),
        updated.variance_explained(),
        updated.associations(side="row"),
    ):
        assert np.isfinite(table["mean"]).all()
    assert len(updated.next_cells(3)) == 3 and len(updated.similar(["ann"], side="row"))
    assert repr(updated.check())
    assert updated.to_idata(log_likelihood=True).log_likelihood["y"].shape[-1] == 173


def test_any_form_and_order_of_the_lines_gives_the_same_draws(shop, fitted, updated):
    import polars as pl

    blank = pd.DataFrame({"user": [None, "u20"], "item": [None, 12], "value": np.nan})
    expected = updated.predict(ANN)
    for lines in (ANN[::-1], pl.DataFrame(ANN.to_dict("list")), pd.concat([blank, ANN])):
        new = fitted.update(lines, row_features=STRANGER)
        assert_frame_equal(new.predict(ANN), expected)
    assert_frame_equal(fitted.update(shop.data(ANN, row_features=STRANGER)).predict(ANN), expected)
    other = fitted.update(ANN, row_features=STRANGER, random_seed=1).predict(ANN)
    assert (other["mean"] != expected["mean"]).all()


def test_draws_are_the_same_law_in_small_batches(fitted, monkeypatch):
    def drawn(seed):
        post = fitted.update(pd.concat([LISTED[:1]] * 400), refit=False, random_seed=seed)
        return post.sample_cells(LISTED[:1]).to_numpy()[..., 0]

    monkeypatch.setattr(update, "_MOST_ADDED", np.inf)
    monkeypatch.setattr(redraw, "_EXTREME", 0.0)
    at_once = drawn(0)
    monkeypatch.setattr(redraw, "_BUDGET", 1)
    largest_sd = chains_of(fitted)["sigma"] / np.sqrt(400)  # of x in one draw, under a flat prior
    assert (np.abs(drawn(1) - at_once) < 4.5 * np.sqrt(2) * largest_sd).all()
    assert abs(np.median(at_once) - 5) < 0.5


def whole(shop, kind):
    """Give old data, new lines with their features, and the data of both."""
    users = pd.concat([shop.row_features, STRANGER], ignore_index=True)
    users["tags"] = ["a|b", "b", "c"] * 7 + ["a|z"]
    old, new = shop.observations.assign(day=["Mo", "Tu"] * 85), ANN.assign(day="Fr")
    parts = {
        "table": lambda t: t.drop(columns="tags"),
        "groups": lambda t: [
            t,
            ip.features.Tags("tags"),
            ip.features.Smooth("age"),
            ip.features.Pattern(),
        ],
        "no features": lambda t: None,
    }[kind]
    given = None if kind == "no features" else users[-1:]
    data = [
        shop.data(lines, row_features=parts(table), cell_features=["day"])
        for lines, table in ((old, users[:-1]), (pd.concat([old, new]), users))
    ]
    return data[0], new, given, data[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "effects"), [("groups", "full"), ("table", "bias"), ("no features", "none")]
)
def test_a_refit_is_a_fit_of_all_the_data_with_the_same_settings(shop, kind, effects, monkeypatch):
    old, lines, features, both = whole(shop, kind)
    post = shop.fit(ip.IMC(2, effects=effects, prior="horseshoe"), old, thin=2)
    monkeypatch.delattr(Chain, "start")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        new = post.update(lines, row_features=features, **REFIT)
    assert not [each for each in caught if "unseen" in str(each.message)]
    assert records_of(new.data).fingerprint() == records_of(both).fingerprint()
    assert_frame_equal(new.data.to_frame(), both.to_frame(), check_dtype=False)
    run = fit_of(new).run
    assert (run.plan.tune, run.plan.thin, fit_of(new).draws.shape) == (30, 2, (2, 40))
    assert "quick" not in repr(new)
    assert len(new.extend(2, progressbar=False).loo()) == 173


@pytest.mark.parametrize("kind", ["table", "groups", "no features"])
def test_a_refit_starts_where_the_chains_stand(shop, kind):
    old, lines, features, _ = whole(shop, kind)
    post = shop.fit(data=old, thin=1, tune=0, draws=5)
    lines = lines.assign(day="Mo", value=30.0)
    fit, data = fit_of(post), post.update(lines, row_features=features, **REFIT).data
    problem, state = Problem.build(fit.problem.spec, data), fit.draws.state(4)
    start = carried_over(fit.problem, state, problem, old_places(fit.records, problem.records))

    def x(problem, state):
        at = problem.records.at.take(slice(170))
        u, v = (problem.factor(k, s.theta(state)[..., None]) for k, s in enumerate(problem.sides))
        return problem.latent_values(u, v, {"cell_weights": state["cell_weights"][None]}, at)

    np.testing.assert_allclose(x(problem, start), x(fit.problem, state), atol=0.02)


@pytest.mark.slow
def test_new_kernel_lines_are_kept(shop, tmp_path):
    t = np.random.default_rng(0).normal(size=22)
    ids = [f"u{k}" for k in range(20)] + ["ann", "bob"]
    kernel = pd.DataFrame(np.exp(-abs(t[:, None] - t)), ids, ids)
    post = shop.fit(data=shop.data(row_features=ip.features.Kernel(kernel.iloc[:20, :20])), thin=1)
    given, bob = ip.features.Kernel(kernel.iloc[20:]), LISTED.assign(user="bob")
    post.update(ANN[:1], row_features=given).save(tmp_path / "new.nc")
    new = ip.load(tmp_path / "new.nc")
    assert_frame_equal(new.predict(bob), post.predict(bob, row_features=given))
    for options in ({}, REFIT):
        found = new.update(bob, row_features=given, **options).predict(pd.concat([ANN, bob]))
        assert np.isfinite(found["mean"]).all() and not found["cold_row"].any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ids", "added", "expected"),
    [
        ([10, 20, 30], [5.0], [5, 10, 20, 30]),
        ([10, 20, 30], ["5"], [5, 10, 20, 30]),
        ([10, 20, 30], [2.5], [2.5, 10, 20, 30]),
        ([10, 20, 30], ["x"], [10, 20, 30, "x"]),
        (pd.Categorical(["a", "c", "d"]), ["b"], ["a", "b", "c", "d"]),
        (
            pd.date_range("2020-01-02", periods=3),
            ["2020-01-01"],
            pd.date_range("2020-01-01", periods=4),
        ),
    ],
)
def test_new_ids_of_any_type_join_the_old(shop, ids, added, expected, tmp_path):
    old = pd.DataFrame({"row": pd.Index(ids).repeat(2), "col": [0, 1] * 3, "value": range(6)})
    post = shop.fit(data=ip.Data(old), draws=4, tune=0, thin=1)
    post.update({"row": added, "col": [0], "value": [1.0]}).save(tmp_path / "new.nc")
    assert records_of(ip.load(tmp_path / "new.nc").data).rows.ids.tolist() == list(expected)


@pytest.mark.slow
@pytest.mark.parametrize("width", [3, 300])
def test_an_array_of_features_grows_by_position(shop, width):
    rng = np.random.default_rng(0)
    features = sparse.random_array((8, width), density=0.5, rng=rng, format="csr")
    data = ip.Data.from_matrix(rng.normal(size=(6, 5)), row_features=features[:6])
    post, line = shop.fit(data=data, draws=10, thin=1), {"row": [7], "col": [0], "value": [1.0]}
    with pytest.raises(ValueError, match="outside the matrix"):
        post.update(line)
    new, cell = post.update(line, row_features=features), {"row": [6], "col": [1]}
    assert_frame_equal(new.predict(cell), post.predict(cell, row_features=features))
    assert new.update(line, **REFIT).data.shape == (8, 5)


def assert_refits(post, lines, reason, **features):
    with pytest.raises(ValueError, match=f"{reason}.*refit=True"):
        post.update(lines, refit=False, **features)
    found = post.update(lines, progressbar=False, **features)
    np.testing.assert_equal(chains_of(found), chains_of(post.update(lines, **REFIT, **features)))
    assert not fit_of(found).approximation


def test_past_its_depth_an_update_refits(shop, fitted, monkeypatch):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        first = fitted.update(pd.concat([LISTED] * 5))
    assert fit_of(first).approximation
    assert_refits(first, LISTED.assign(value=0.5), "18 observations have been added to .* 170")
    assert_refits(first, LISTED[:1].assign(item=12), "New rows meet new columns .*'u20', item=12")
    assert_refits(fitted, LISTED.assign(value=500), "'u20' are far larger")
    assert_refits(fitted, ANN, "a gap in 'age'", row_features=STRANGER.assign(age=np.nan))
    counts = shop.fit(ip.IMC(2, likelihood="poisson"), thin=1)
    monkeypatch.setattr(metropolis, "_MOST_BATCHES", 1)
    monkeypatch.setattr(metropolis, "_BATCH", 1)
    assert_refits(counts, LISTED, "row ids 'u20' are hard to draw")
    for options in ({}, REFIT):
        with pytest.raises(ValueError, match=r"user='u20', item=0 has the value 0\.5"):
            counts.update(LISTED.assign(value=0.5), **options)


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (LISTED[:0], {}, "no observations"),
        (LISTED.assign(value=np.nan), {}, "no observations"),
        (LISTED.drop(columns="value"), {}, "no column 'value'"),
        (ANN, {}, "ids that the fit does not know: 'ann'"),
        (LISTED, {"row_features": STRANGER.assign(user="u1")}, "changes feature"),
        (LISTED, {"refit": "no"}, "True or False"),
        (np.ones((2, 3)), {}, "data frame"),
    ],
)
def test_bad_input_is_refused(fitted, lines, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fitted.update(lines, **options)


def test_what_the_quick_way_cannot_hold_is_sent_to_a_refit(shop):
    old, lines, features, _ = whole(shop, "table")
    for effects, day, message in (
        ("none", "Mo", "nothing to draw"),
        ("bias", "Mo", "do not describe the row ids 'ann'"),
        ("full", "Fr", "no weight for the cell features 'day=Fr'"),
    ):
        post = shop.fit(ip.IMC(2, effects=effects), old, draws=4, thin=1)
        assert_refits(post, lines.assign(day=day), message, row_features=features)


def grid(kind, seed):
    """Give every cell of a matrix, with noise from this seed."""
    rng, (row, col) = np.random.default_rng(seed), np.divmod(np.arange(1200), 30)
    x = 3 * np.sin(row) * np.cos(col)
    values = {
        "reals": rng.normal(x),
        "counts": rng.poisson(np.exp(x)),
        "bits": rng.logistic(5 * x) > 0,
        "rare bits": rng.logistic(x - 5) > 0,
    }
    return pd.DataFrame({"row": row, "col": col, "value": values[kind]})


@pytest.mark.parametrize("kind", ["reals", "counts", "bits", "rare bits"])
def test_lines_given_again_are_refused_and_replicates_are_not(shop, kind):
    table, replicates = grid(kind, 0), grid(kind, 1)
    post = shop.fit(data=ip.Data(table[:500]), draws=4, tune=0, thin=1)
    corrected = table[:500].copy()
    corrected.loc[0, "value"] = table["value"].max()
    again = [table, table[:500][::-1], *[table[7:8]] * (kind == "reals")]
    if kind == "reals":
        again += [table.astype({"value": "float32"}), table.round(2), table.round(6)]
    for lines in again + [corrected, table[400:600]] * (kind != "rare bits"):
        with pytest.raises(ValueError, match="would count twice"):
            post.update(lines)
    for lines in (replicates, *(replicates[k : k + 5] for k in range(0, 30, 5))):
        assert post.update(lines, progressbar=False).data.n_observed == 500 + len(lines)


def test_an_equal_value_under_other_cell_features_is_new(shop):
    table = grid("reals", 0)[:300].assign(dose=np.linspace(0, 1, 300))
    post = shop.fit(data=ip.Data(table, cell_features=["dose"]), draws=4, thin=1)
    assert post.update(table[:5].assign(dose=0.5), progressbar=False).data.n_observed == 305


@pytest.mark.parametrize(("old", "new"), [(-1, 0), (0, -1)])
def test_new_bits_may_be_spelled_otherwise(shop, old, new):
    table = grid("bits", 0)[:310]
    data = ip.Data(table[:300].assign(value=np.where(table["value"][:300], 1, old)))
    post = shop.fit(ip.IMC(1, likelihood="bernoulli"), data, draws=4, thin=1)
    lines = table[300:].assign(value=np.where(table["value"][300:], 1, new))
    found = post.update(lines, progressbar=False).data.to_frame()["value"]
    np.testing.assert_array_equal(found, np.where(table["value"], 1, old))


@pytest.mark.parametrize("given", ["listed", "square", "lines", "lines to the old"])
def test_a_refit_has_the_kernel_of_all_the_ids(shop, given):
    t = np.random.default_rng(0).normal(size=40)
    kernel, table = pd.DataFrame(np.exp(-abs(t[:, None] - t))), grid("reals", 0)[::4]
    first = kernel if given == "listed" else kernel.iloc[:30, :30]
    data = ip.Data(table.query("row < 30"), row_features=ip.features.Kernel(first))
    later = {"square": kernel, "lines": kernel[30:], "lines to the old": kernel.iloc[30:, :30]}
    features = ip.features.Kernel(later[given]) if given in later else None
    post = shop.fit(data=data, draws=4, tune=0, thin=1)
    new = post.update(table.query("row >= 30"), row_features=features, **REFIT)
    basis, expected = records_of(new.data).rows.bases[0].values, kernel.to_numpy(copy=True)
    if given == "lines to the old":  # given the old ids, the new are independent
        expected[30:, 30:] = expected[30:, :30] @ np.linalg.solve(first, expected[:30, 30:])
        np.fill_diagonal(expected, 1)
    np.testing.assert_allclose(basis @ basis.T, expected, atol=3e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "gaussian",
        "laplace",
        "logit",
        "negative_binomial",
        "nuts",
        "ordinal",
        "poisson",
        "student_t",
    ],
)
def test_a_released_file_is_updated(name, tmp_path):
    post = ip.load(Path(__file__).parents[1] / "released" / "e399e9f" / f"{name}.nc")
    table = post.data.to_frame()
    value = table.columns[2]
    post.update(table[:1].assign(**{value: table[value].iloc[1]})).save(tmp_path / "new.nc")
    post, lines = ip.load(tmp_path / "new.nc"), table[:1].assign(**{value: table[value].iloc[2]})
    assert np.isfinite(post.update(lines, **REFIT).log_predictive(lines)).all()


@pytest.mark.slow
def test_draws_from_elsewhere_are_updated_or_refused(shop, fitted):
    def draws_of(source):
        return with_chains(fitted, chains_of(fitted), source=source)

    assert fit_of(draws_of("nuts").update(LISTED, **REFIT)).draws.shape == (2, 40)
    own = draws_of("pymc").update(LISTED)
    for post, options in (
        (own, REFIT),
        (with_user_offset(draws_of("pymc"), 0.0), {}),
        (without_likelihood(draws_of("pymc")), {}),
    ):
        with pytest.raises(ValueError, match="rest of the PyMC model"):
            post.update(LISTED, **options)
    with pytest.raises(ValueError, match="prior draws"):
        ip.IMC(2).sample_prior(shop.data(), draws=2).update(LISTED)


def test_patched_draws_read_as_the_whole_array_does():
    rng = np.random.default_rng(0)
    expected = rng.normal(size=(10, 4, 3))
    found = Draws((2, 5), {"a": expected})
    for source, ids in (([0, 0, 1, 2, 3], [0, 3]), ([0, 1, 2, 3, 0, 4], [3, 4])):
        values = rng.normal(size=(10, 2, 3))
        found = Draws(
            (2, 5), {"a": Patch.over(found, "a", np.array(source), np.array(ids), values)}
        )
        expected = expected[:, source]
        expected[:, ids] = values
    np.testing.assert_array_equal(found["a"], expected)
    np.testing.assert_array_equal(found.state(7)["a"], expected[7])
    some = found.take(slice(1, None, 3)).read("a", slice(1, 3), np.array([5, 3, 0]))
    np.testing.assert_array_equal(some, expected[[4, 7]][:, [5, 3, 0]])


def test_an_id_that_is_known_only_up_to_letter_case_is_named(shop):
    table = pd.DataFrame({"row": [*"abcd"] * 10, "col": np.arange(40) // 4, "value": range(40)})
    post = shop.fit(ip.IMC(1), ip.Data(table))
    with pytest.raises(ValueError, match="only by letter case"):
        post.update(pd.DataFrame({"row": ["a", "A"], "col": [1, 2], "value": [4.5, 8.5]}))
