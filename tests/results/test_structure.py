"""`associations`, `variance_explained` and `similar`, against sums over whole matrices."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from remade import chains_of, with_chains, with_user_offset, without_likelihood

import imc_prob as ip
from imc_prob._results.fit import fit_of
from imc_prob._results.predict import matrix
from imc_prob._results.predict.noise import noise_variance
from imc_prob._results.read import relations as associations
from imc_prob._results.read import relations as similar

L = ip.likelihoods
CALLS = {
    "learn": lambda post: post.next_cells(15),
    "maximum": lambda post: post.next_cells(15, goal="maximum"),
    "columns": lambda post: post.associations(),
    "rows": lambda post: post.associations("row"),
    "shares": lambda post: post.variance_explained(),
    "similar": lambda post: post.similar([0, 5]),
}


def whole(post):
    n1, n2 = post.data.shape
    cells = {"row": np.repeat(range(n1), n2), "col": np.tile(range(n2), n1)}
    return post.sample_cells(cells).to_numpy().reshape(-1, n1, n2)


@pytest.mark.parametrize("call", CALLS)
def test_nothing_depends_on_the_factors_basis(call, post):
    draws, turns = chains_of(post), np.random.default_rng(0).normal(size=(2, 100, 3, 3))
    for side, turn in (("row", turns), ("col", np.linalg.inv(turns).mT)):
        for name in (f"{side}_coef", f"{side}_residual"):
            draws[name][..., :3] = draws[name][..., :3] @ turn
    turned = with_chains(post, draws)
    assert_frame_equal(CALLS[call](turned), CALLS[call](post), rtol=1e-5, atol=1e-8)


@pytest.fixture(scope="module")
def planted(method):
    """Columns a to c go together and against d to f. The rest share a feature and a row level."""
    rng = np.random.default_rng(0)
    feature, level, hidden = rng.normal(size=(3, 300, 1))
    loadings = np.repeat([1.0, -1.0, 0.0, 0.0], 3)
    y = rng.normal(feature * np.repeat([0, 0, 1, 1], 3) + level + hidden * loadings)
    table = {"row": np.repeat(range(300), 12), "col": [*"abcdefghijkl"] * 300, "value": y.ravel()}
    data = ip.Data(table, row_features=feature)
    return method(random_seed=0)(data), np.outer(loadings, loadings) / 2


def test_planted_associations_are_found_and_no_others(planted):
    post, truth = planted
    found, true = post.associations(), truth[np.triu_indices(12, 1)]
    assert list(found) == ["first", "second", "mean", "lower", "upper"]
    assert found.iloc[[0, -1], :2].to_numpy().tolist() == [["a", "b"], ["k", "l"]]
    # A correlation from 300 rows has a standard error of at most 0.06.
    assert_allclose(found["mean"], true, atol=3 * 0.06)
    assert ((found["lower"] > 0) | (found["upper"] < 0))[true != 0].all()
    some = post.associations(ids=["e", "a", "e"], prob=0.5)
    assert some[["first", "second"]].to_numpy().tolist() == [["e", "a"]]
    assert some["mean"][0] == pytest.approx(found["mean"][3])
    assert found["lower"][3] < some["lower"][0] < some["upper"][0] < found["upper"][3]


def test_associations_vanish_with_the_own_factors(planted):
    draws = chains_of(planted[0])
    draws["row_residual"] *= 1e-3
    found = with_chains(planted[0], draws).associations()
    assert found[["lower", "upper"]].abs().max(axis=None) < 1e-5


def test_the_heat_map_puts_associated_ids_together(planted):
    table = planted[0].associations(ids=[*"adgbehcfi"])
    ax = ip.plots.associations(table, ax=Figure().subplots())
    order = "".join(text.get_text() for text in ax.get_yticklabels())
    assert [np.ptp([order.index(each) for each in trio]) for trio in ("abc", "def")] == [2, 2]
    assert ax.images[0].get_array()[order.index("d"), order.index("a")] == table["mean"][0]
    ax = ip.plots.associations(planted[0], top=6, ax=Figure().subplots())
    assert {text.get_text() for text in ax.get_xticklabels()} == set("abcdef")


def test_the_plots_show_text_as_it_is_and_name_what_they_take(post):
    pair = pd.DataFrame({"first": ["$\\bad{$"], "second": [3], "mean": 0.1, "lower": 0, "upper": 1})
    ip.plots.associations(pair, ax=Figure().subplots()).figure.draw_without_rendering()
    ax = ip.plots.variance_explained(post, ax=Figure().subplots())
    assert_allclose([bar.get_width() for bar in ax.patches], post.variance_explained()["mean"])
    with pytest.raises(TypeError, match=r"associations\(\)"):
        ip.plots.associations(post.variance_explained())
    with pytest.raises(ValueError, match="no lines"):
        ip.plots.associations(pair[:0])


def test_shares_are_those_of_the_whole_matrix(post):
    fit, x = fit_of(post), whole(post)
    found, noise = post.variance_explained(prob=0.8), fit.predictor().noise["sigma"] ** 2
    total = x.var(axis=(1, 2)) + noise
    assert found["mean"].sum() == pytest.approx(1)
    assert found.loc["noise", "mean"] == pytest.approx(np.mean(noise / total))
    assert found.loc["noise", "lower"] == pytest.approx(np.quantile(noise / total, 0.1))
    for side, axis in (("row", 2), ("col", 1)):
        both = found["mean"][[f"{side} features", f"{side} effects"]].sum()
        assert both == pytest.approx(np.mean(x.mean(axis=axis).var(axis=1) / total))


def test_the_columns_own_responses_to_a_feature_are_not_own_interactions(planted):
    found = planted[0].variance_explained()["mean"]
    # Of a variance of 3: slopes of 0 and 1 give 1/4, and loadings of 1, -1 and 0 give 1/2.
    assert found["row features x col effects"] == pytest.approx(1 / 12, abs=0.025)
    assert found["own interactions"] == pytest.approx(1 / 6, abs=0.04)


@pytest.mark.parametrize("strength", [0.0, 1.0])
def test_only_interactions_that_stand_out_of_the_noise_are_certain(strength, method):
    rng = np.random.default_rng(0)
    y = rng.normal(strength * np.outer(rng.normal(size=100), rng.choice([-1, 1], 20)))
    post = method(10, random_seed=0)(ip.Data.from_matrix(y))
    found, sigma = post.variance_explained(prob=0.99), fit_of(post).predictor().noise["sigma"]
    own, true = found.loc["own interactions"], strength**2 / y.var()
    assert own["lower"] <= true <= own["upper"]
    assert own["lower"] >= 0.7 * true
    plain = sigma**2 / (whole(post).var(axis=(1, 2)) + sigma**2)
    assert 0 < found.loc["noise", "upper"] - np.quantile(plain, 0.995) < 0.1


def test_each_part_gets_what_was_planted_in_it(method):
    rng = np.random.default_rng(0)
    a, tag, level = rng.normal(size=100), np.arange(100) % 2, rng.normal(size=100)
    b, price = rng.normal(size=30), rng.normal(size=(100, 30))
    # Without chance overlap, the planted variances add up.
    a, level = 10 * np.linalg.qr(np.column_stack([tag, 1 - tag, a, level]))[0][:, 2:].T
    b = (b - b.mean()) / b.std()
    parts = {
        "row features": a[:, None],
        "col features": 1.5 * b,
        "feature interactions": 2 * np.outer(a, b),
        "cell features": 1.2 * price,
        "row group: tags(tags)": 5.0 * tag[:, None],
        "row effects": 0.5 * level[:, None],
        "noise": rng.normal(0, 1.8, price.shape),
    }
    i, j = np.divmod(np.arange(3000), 30)
    table = {"row": i, "col": j, "value": sum(parts.values()).ravel(), "price": price.ravel()}
    rows = pd.DataFrame({"row": range(100), "a": a, "tags": np.where(tag, "x", "y")})
    features = {"row_features": [rows, ip.features.Tags("tags")], "col_features": b[:, None]}
    data = ip.Data(table, cell_features=["price"], **features)
    found = method(1, effects="bias", random_seed=0)(data).variance_explained()["mean"]
    true = pd.Series({name: each.var() for name, each in parts.items()})
    assert set(found.index) == {*parts, "col effects"}
    assert_allclose(found[true.index], true / true.sum(), atol=0.025)


@pytest.mark.parametrize(
    ("likelihood", "expected"),
    [
        (L.Gaussian(2.0), 4.0),
        (L.Laplace(2.0), 8.0),
        (L.StudentT(1.0, nu=4), 2.0),
        (L.Bernoulli(), np.pi**2 / 3),
        (L.Bernoulli("probit"), 1.0),
        (L.Binomial(), np.pi**2 / 15),
        (L.Ordinal(), 1.0),
        (L.Poisson(), np.log(1 + 1 / np.e)),
        (L.Poisson("identity", x_min=0.1), 1.0),
        (L.NegativeBinomial(2.0), np.log(1.5 + 1 / np.e)),
    ],
)
def test_the_noise_on_the_scale_of_x(likelihood, expected):
    table = {"row": [0, 1], "col": [0, 1], "value": [0, 1], "n": [5, 5], "one": [1.0, 1.0]}
    data = ip.Data(table, offset="one", trials="n" if likelihood == L.Binomial() else None)
    prior = ip.IMC(1, likelihood=likelihood, effects="none").sample_prior(data, draws=3)
    draws = chains_of(prior)
    draws["row_coef"][:] = 0
    fit = fit_of(with_chains(prior, draws))
    lookups, places = tuple(map(matrix.observed_ids, fit.problem.sides)), np.arange(2)
    cells = matrix.typical_cells(fit.records, lookups, places, places)
    assert_allclose(noise_variance(fit.predictor(), cells, places), expected)


@pytest.mark.parametrize(("directions", "tolerance"), [(200, 1e-9), (20, 1e-3)])
@pytest.mark.parametrize("side", ["row", "col"])
def test_similarity_is_the_correlation_of_mean_profiles(
    side, directions, tolerance, post, monkeypatch
):
    monkeypatch.setattr(similar, "_DIRECTIONS", directions)
    true = np.corrcoef(whole(post).mean(axis=0), rowvar=side == "row")
    found = post.similar([7, 2], side=side, k=4)
    assert found["id"].tolist() == [7] * 4 + [2] * 4
    assert_allclose(found["similarity"], true[found["id"], found["neighbour"]], atol=tolerance)
    assert_allclose(found["similarity"][:4], np.sort(true[7])[::-1][1:5], atol=tolerance)
    assert len(post.similar(7, side=side, k=1000)) == len(true) - 1


def test_cold_ids_ask_and_answer(shop):
    post = shop.fit(thin=1)
    twin = shop.row_features[20:].assign(user="twin")
    found = post.similar(["twin", "u20"], side="row", k=1, row_features=twin)
    assert found["neighbour"].tolist() == ["u20", "twin"]
    assert_allclose(found["similarity"], 1)
    pair = post.associations("row", ids=["twin", "u1"], row_features=twin)
    assert pair["lower"][0] < pair["upper"][0]


def test_what_cannot_be_answered_is_named(post, planted, sim, monkeypatch):
    for ask in (planted[0].similar, lambda ids: planted[0].associations(ids=ids)):
        with pytest.raises(ValueError, match=r"neither observations nor features.*'z'"):
            ask(["a", "z"])
        with pytest.raises(ValueError, match="ids is empty"):
            ask([])
        with pytest.raises(ValueError, match="pass side='row'"):
            ask([3, 4])
    with pytest.raises(ValueError, match="at least two"):
        post.associations(ids=[1, 1])
    with pytest.raises(ValueError, match="side must be"):
        post.similar([1], side="column")
    with pytest.raises(ValueError, match='effects="full"'):
        ip.IMC(1, effects="bias").sample_prior(sim.data, draws=2).associations()
    wild = ip.IMC(1, likelihood=L.StudentT(nu=2)).sample_prior(sim.data, draws=2)
    with pytest.raises(ValueError, match="no finite variance"):
        wild.variance_explained()
    monkeypatch.setattr(associations, "_MOST_IDS", 10)
    with pytest.raises(ValueError, match=r"435 pairs.*ids="):
        post.associations()


@pytest.mark.parametrize(
    ("likelihood", "effects"),
    [
        ("laplace", "none"),
        ("negative_binomial", "full"),
        ("bernoulli", "bias"),
        ("ordinal", "full"),
    ],
)
@pytest.mark.filterwarnings("ignore:Most values are tied")
def test_all_work_without_features_on_any_model(likelihood, effects, shop):
    table = shop.observations.assign(value=np.arange(170) % 2)
    data = ip.Data(table.assign(row=table["user"].str[1:].astype(int)), col="item")
    post = ip.IMC(2, likelihood=likelihood, effects=effects).sample_prior(data, draws=20)
    for call in CALLS.values():
        assert np.isfinite(call(post).select_dtypes(float)).all(axis=None)


def test_a_part_of_a_users_model_has_only_neighbours(post):
    for part in (with_user_offset(post, 0.0), without_likelihood(post)):
        assert_frame_equal(CALLS["similar"](part), CALLS["similar"](post))
        for name in set(CALLS) - {"similar"}:
            with pytest.raises(ValueError, match="needs the whole model"):
                CALLS[name](part)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_all_go_on_after_a_quick_update(post):
    picks = post.next_cells(15)
    later = post.update(picks[:1].assign(value=0.0))
    assert len(later.next_cells(15).merge(picks[:1], on=["row", "col"])) == 0
    for call in CALLS.values():
        assert np.isfinite(call(later).select_dtypes(float)).all(axis=None)


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_cell_feature_that_follows_the_columns_adds_to_them_or_cancels_them(shop, sign):
    rng = np.random.default_rng(0)
    (row, col), quality = np.divmod(np.arange(2000), 20), 2 * rng.normal(size=20)
    price = quality[col] + 0.3 * rng.normal(size=2000)
    x, noise = quality[col] + sign * price, rng.normal(size=2000)
    table = pd.DataFrame({"row": row, "col": col, "price": price, "value": x + noise})
    post = shop.fit(ip.IMC(1), ip.Data(table, cell_features=["price"]), draws=200, tune=100)
    found = post.variance_explained(prob=0.99).loc["noise"]
    assert found["lower"] < noise.var() / (noise.var() + x.var()) < found["upper"]
    assert found["upper"] - found["lower"] < 0.1
