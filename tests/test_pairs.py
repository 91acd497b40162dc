"""Each feature works with each use, or is refused by name.

A use takes two routes to one answer, or holds an answer to its truth. None knows the likelihood,
so a new one needs only a line in `FEATURES`.
"""

from functools import cached_property, partial

import numpy as np
import pandas as pd
import pytensor
import pytest
from estimates import assert_same_means
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import imc_prob as ip

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUIET = {"chains": 2, "cores": 1, "progressbar": False, "compute_convergence_checks": False}
SHORT = QUIET | {"draws": 20, "tune": 10}
LONG = QUIET | {"draws": 200, "tune": 60, "thin": 1}

# Counts of 20 users and 12 items, in which age interacts with "new". u20 and item 12 are cold.
rng = np.random.default_rng(0)
NAMES = [f"u{k}" for k in range(21)]
USERS = pd.DataFrame({"user": NAMES, "age": rng.normal(40, 9, 21), "town": [*"abc"] * 7})
USERS.loc[20, "age"] = 55
ITEMS = pd.DataFrame({"item": range(13), "price": rng.gamma(2, size=13), "new": [0, 1] * 6 + [1]})
GRID = pd.merge(USERS, ITEMS[:12], how="cross")
X = 1 + (GRID["age"] - 40) / 7 * (GRID["new"] - 0.5) + np.repeat([-0.5, 0.5] * 10 + [0.8], 12)
COUNTS = GRID[["user", "item"]].assign(value=rng.poisson(np.exp(X)).astype(float))
SEEN = np.sort(rng.choice(240, 170, replace=False))
GRID = GRID[["user", "item"]][:240].assign(n=1)
CELLS = pd.DataFrame({"user": ["u1", "u20", "u2", "u20"], "item": [3, 3, 12, 12], "n": 5})
TWIN = USERS[20:].assign(user="twin")


class Case:
    """A model and its data. ``columns`` are assigned to the counts, and ``roles`` go to `Data`."""

    def __init__(self, likelihood, model=None, roles=None, twin=TWIN, cells=CELLS, **columns):
        self.model = ip.IMC(2, likelihood=likelihood, **model or {})
        table = COUNTS.assign(**columns)
        self.table, self.later, self.twin = (
            table.loc[SEEN].reset_index(drop=True),
            table[240:],
            twin,
        )
        self.cells = cells
        self.unseen = table[:240].drop(SEEN)
        self.roles = {"row_features": USERS, "col_features": ITEMS} | (roles or {})

    def data(self, lines=slice(None)):
        return ip.Data(self.table.loc[lines], row="user", col="item", value="value", **self.roles)

    @cached_property
    def post(self):
        return self.model.fit(self.data(), **LONG)


def with_groups(likelihood):
    age, groups = USERS["age"].to_numpy(), ip.features
    kernel = pd.DataFrame(np.exp(-abs(age[:, None] - age) / 9), NAMES, NAMES)
    tagged = ITEMS.assign(tags=["a|b", "b", "c|a", ""] * 3 + ["a|unseen"])
    roles = {
        "row_features": [USERS, groups.Kernel(kernel), groups.Smooth("age")],
        "col_features": [tagged, groups.Tags("tags"), groups.Pattern()],
    }
    twin = [TWIN, groups.Kernel(kernel[20:].set_axis(["twin"]))]
    return Case(likelihood, roles=roles, twin=twin)


Y = COUNTS["value"]
JITTER = rng.exponential(0.2, len(Y))
FEATURES = {
    "censored_means": Case(
        ip.likelihoods.StudentT(nu=8, scale_by="col"),  # so that a variance has a standard error
        roles={"censored": "side", "precision": "n"},
        value=np.sqrt(Y.clip(upper=9)) + JITTER % 0.15 * Y.between(1, 8),  # within the limits
        side=np.select([Y == 0, Y >= 9], ["left", "right"], "none"),
        n=1 + COUNTS["item"] % 3,
    ),
    "binomial": Case("binomial", roles={"trials": "n"}, n=Y.clip(lower=12)),
    "feature_groups": with_groups("poisson"),
    "horseshoe": Case("gaussian", {"prior": "horseshoe"}, value=np.sqrt(Y)),
    "horseshoe_for_counts": Case(
        "poisson", {"prior": ("spike_slab", "horseshoe"), "effects": "none"}
    ),
    "negative_binomial": Case("negative_binomial"),
    "lognormal": Case("lognormal", value=Y + 0.5),
    "hurdle": Case(ip.likelihoods.Hurdle(), value=Y * 1.5),
    "each_column": Case(
        {
            0: "poisson",
            1: "bernoulli",
            2: "lognormal",
            3: "lognormal",
            4: ip.likelihoods.Ordinal(levels=range(4)),
        }
        | dict.fromkeys(range(5, 12), "gaussian"),
        value=np.select(
            [COUNTS["item"] == k for k in range(5)],
            [Y, Y > 2, Y + 0.5, 3 * Y + 1, np.digitize(Y, [2, 4, 6])],
            np.sqrt(Y) * COUNTS["item"],
        ),
        roles={"col_features": ITEMS[:12]},
        cells=CELLS.assign(item=[3, 3, 5, 5]),
    ),
    "skew_t": Case(ip.likelihoods.SkewT(nu=8, scale_by="col"), value=np.sqrt(Y) + JITTER),
    "dispersions": Case(ip.likelihoods.NegativeBinomial(scale_by="both")),
}


def assert_centred(terms):
    """Require a mean of zero of terms (chain, draw, ...) that are independent, given the draws."""
    terms = np.asarray(terms, dtype=float).reshape(-1, *np.shape(terms)[2:])
    error = terms.std(axis=0) / np.sqrt(len(terms))
    assert np.all(abs(terms.mean(axis=0)) <= 4.5 * error + 1e-9), (terms.mean(axis=0), error)


def assert_tail_as_drawn(case, post):
    drawn = post.sample_cells(case.cells, kind="observation").to_numpy()
    limit = float(np.median(drawn))
    p, n = post.predict(case.cells, above=limit)["prob_above"].to_numpy(), drawn[..., 0].size
    assert np.all(
        abs((drawn > limit).sum(axis=(0, 1)) - n * p) < 4.5 * np.sqrt(n * p * (1 - p)) + 2
    )


def mean_latent(post):
    return post.sample_cells(GRID).mean(["chain", "draw"]).to_numpy().reshape(20, 12)


def prediction(case, tmp_path):
    post, warm = case.post, GRID[::30].assign(n=5)
    means, drawn = (post.sample_cells(warm, kind=kind).values for kind in ("mean", "observation"))
    found = post.predict(warm, prob=0.5)
    assert_allclose(found["mean"], means.mean(axis=(0, 1)), rtol=1e-6)
    assert_allclose(found["mean"], post.predict(warm, prob=None)["mean"], rtol=1e-6)
    assert_centred((drawn - means).mean(axis=2))
    assert_centred((((drawn - found["mean"].values) / found["sd"].values) ** 2 - 1).mean(axis=2))
    for name, share in {"lower": 0.25, "median": 0.5, "upper": 0.75}.items():
        error, value = 4.5 * np.sqrt(share * (1 - share) / 400), found[name].to_numpy()
        assert np.all((drawn < value).mean(axis=(0, 1)) < share + error), name
        assert np.all((drawn <= value).mean(axis=(0, 1)) > share - error), name
    assert_tail_as_drawn(case, post)


def cold_ids(case, tmp_path):
    """A new id is predicted as a listed one is that has its features and no observations."""
    cells = case.cells[case.cells["user"] == "u20"]
    listed = case.post.sample_cells(cells).to_numpy()
    new = case.post.sample_cells(cells.assign(user="twin"), row_features=case.twin).to_numpy()
    centre = np.median([listed, new], axis=(0, 1, 2))
    assert_centred(new - listed)
    assert_centred(abs(new - centre) - abs(listed - centre))


def prior_draws(case, tmp_path):
    """The prior favours no cell over another, and is wider than the posterior."""
    prior = case.model.sample_prior(case.data(), draws=200)
    x, later = (
        prior.sample_cells(case.cells).to_numpy(),
        case.post.sample_cells(case.cells).to_numpy(),
    )
    assert_centred(np.sign(x[..., 1:] - x[..., :1]))
    assert x[..., 0].std() > 2 * later[..., 0].std()
    assert_tail_as_drawn(case, prior)


def point_estimate(case, tmp_path):
    found = case.model.fit_map(case.data()).predict(GRID)["mean"]
    posterior = case.post.predict(GRID, prob=0.5)
    assert found.between(posterior["mean_lower"], posterior["mean_upper"]).mean() > 0.7


def saving(case, tmp_path):
    case.model.fit(case.data(), **SHORT).save(tmp_path / "fit.nc")
    found = ip.load(tmp_path / "fit.nc").extend(5, progressbar=False).predict(case.cells)
    assert_frame_equal(
        found, case.model.fit(case.data(), **SHORT | {"draws": 25}).predict(case.cells)
    )


def loo(case, tmp_path):
    """Smoothing moves an importance sample's estimate by no more than its error."""
    found = case.post.loo()
    assert_allclose(found["elpd"] + found["p"], case.post.log_predictive(case.table), rtol=1e-6)
    density = case.post.to_idata(log_likelihood=True).log_likelihood["y"].to_numpy()
    weights = np.exp(-density).reshape(-1, len(found))
    error = weights.std(axis=0) / weights.mean(axis=0) / np.sqrt(len(weights))
    sound = found["pareto_k"] < 0.5  # otherwise the weights have no variance
    gap = abs(found["elpd"] + np.log(weights.mean(axis=0)))
    assert sound.mean() > 0.3 and np.all((gap < 3 * error + 1e-6)[sound])


def ranking(case, tmp_path):
    found = case.post.top_k(NAMES[:20], cols=range(12), k=1, exclude_seen=False)
    means = case.post.predict(GRID)["mean"].to_numpy().reshape(20, 12)
    assert_allclose(found["score"], means.max(axis=1), rtol=1e-6)
    assert list(found["item"]) == list(means.argmax(axis=1))


def reading(case, tmp_path):
    post, factors = case.post, case.post.idata.factors
    pairs = post.coefficients().set_index(["row_feature", "col_feature"])["mean"]
    assert_allclose(
        pairs, (factors["P"].values @ factors["Q"].values).mean(axis=(0, 1)).ravel(), atol=1e-9
    )
    importance = post.inclusion().set_index("feature")["importance"]
    x = mean_latent(post)
    part = (x[:, 1::2].mean(axis=1) - x[:, ::2].mean(axis=1)).std() / 2  # that "new" accounts for
    assert part / 1.5 < importance["new"] < part * 1.5
    aligned = post.aligned_factors(rank=1)
    truth = (USERS["age"] - 40).to_numpy()[:20]
    assert abs(np.corrcoef(aligned["U"].sel(row=NAMES[:20])[:, 0], truth)[0, 1]) > 0.8


def acting(case, tmp_path):
    post, x = case.post, mean_latent(case.post)
    near = post.similar(["u1"], side="row", k=20).set_index("neighbour")["similarity"]
    assert_allclose(near[NAMES[2:20]], np.corrcoef(x)[1, 2:], atol=1e-6)
    extremes = GRID.iloc[[x.argmin(), x.argmax()]]
    assert post.next_cells(1, goal="maximum", candidates=extremes).index[0] == x.argmax()
    post.save(tmp_path / "fit.nc")
    loaded, batch = ip.load(tmp_path / "fit.nc"), post.next_cells(3)
    assert_frame_equal(loaded.next_cells(3), batch)
    assert batch["score"].min() > 0 and batch.merge(case.table, on=["user", "item"]).empty


def shares(case, tmp_path):
    """The parts other than noise divide the variance of x as its draws do."""
    found = case.post.variance_explained()["mean"]
    assert found.sum() == pytest.approx(1)
    x = case.post.sample_cells(GRID).to_numpy().reshape(-1, 20, 12)
    by_rows = np.mean(x.mean(axis=2).var(axis=1) / x.var(axis=(1, 2)))
    parts = found.drop("noise") / (1 - found["noise"])
    least = parts.filter(["row features", "row effects"]).sum()
    mixed = parts.filter(regex="^row group").sum() + parts.sum() * (case.model.effects == "none")
    assert least - 0.02 < by_rows < least + mixed + 0.02


def associations(case, tmp_path):
    """A pair's association does not depend on which other ids are asked for, or in what order."""
    last = case.cells["item"].max()
    whole = case.post.associations(ids=[0, 3, 4, last]).query(f"first == 3 and second == {last}")
    alone = case.post.associations(ids=[last, 3])
    columns = ["mean", "lower", "upper"]
    assert_allclose(alone[columns], whole[columns], atol=1e-9)
    assert -1 < alone["lower"].item() < alone["upper"].item() < 1


def cross_validation(case, tmp_path):
    """A fold is scored as by hand. A method gets another seed, which moves its score a little."""
    fit = partial(case.model.fit, **SHORT | {"draws": 50})
    methods = {"method": fit, "same seed": lambda data: fit(data)}
    options = {"by": "row", "folds": 2, "return_predictions": True, "progressbar": False}
    table, lines = ip.cross_validate(methods, case.data(), **options)
    held = lines.query("model == 'same seed' and fold == 0")
    by_hand = fit(case.data(case.table.index.difference(held.index)))
    assert_allclose(held["log_predictive"], by_hand.log_predictive(case.table.loc[held.index]))
    means = lines.groupby("model", observed=True)["log_predictive"].mean()
    assert_allclose(table["log_predictive"], means[table.index])
    assert np.ptp(means.to_numpy()) < 2 * table["log_predictive_se"].max()


def updating(case, tmp_path):
    """u20's values arrive. A refit is exact, and a quick update goes most of the way to it."""
    lines, cells = case.later, GRID[:12].assign(user="u20")
    quick = case.post.update(lines, refit=False)
    refit = case.post.update(lines, refit=True, progressbar=False)
    before, after, exact = (each.sample_cells(cells).values for each in (case.post, quick, refit))
    gaps = [
        np.mean((each.mean(axis=(0, 1)) - exact.mean(axis=(0, 1))) ** 2) for each in (before, after)
    ]
    assert gaps[1] < gaps[0] / 2
    assert_same_means(exact[..., :2], case.model.fit(quick.data, **LONG).sample_cells(cells[:2]))


def held_out(case, tmp_path):
    """The risk is the mean squared error, and calibrated limits cut their own lines' tails."""
    held = case.unseen
    risk = np.mean((held["value"] - case.post.predict(held)["mean"]) ** 2)
    assert ip.certify(case.post, held).table.loc["risk", "estimate"] == pytest.approx(risk)
    found = case.post.predict(held, prob=0.6, calibration=held)
    for beyond in (held["value"] < found["lower"], held["value"] > found["upper"]):
        assert beyond.mean() < 0.2 + 1 / len(held)


def learning(case, tmp_path):
    """The curve starts at the draws' own variance, and four times the data at least halve it."""
    now, later = case.post.learning_curve([170, 680], progressbar=False)["own_error"]
    assert now == pytest.approx(case.post.sample_cells(GRID).var(["chain", "draw"]).mean())
    assert now / 16 < later < now / 2


def pymc(case, tmp_path):
    """PyMC's graph and the package give the same draws the same likelihood."""
    import pymc as pm

    data = case.data()
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""), case.model.to_pymc(data):
        options = SHORT | {"draws": 4, "tune": 4}
        idata = pm.sample(**options, step=ip.GibbsStep(), random_seed=0, quiet=True)
        pm.compute_log_likelihood(idata, progressbar=False)
    ours = case.model.from_pymc(idata, data).to_idata(log_likelihood=True)
    assert_allclose(ours.factors["P"], idata.posterior["P"])
    assert_allclose(ours.log_likelihood["y"], idata.log_likelihood["y"], atol=1e-5)


USES = [prediction, cold_ids, prior_draws, point_estimate, saving, loo, ranking, reading, acting]
USES += [shares, associations, cross_validation, updating, held_out, learning, pymc]
REFUSED = {
    ("censored_means", held_out): "censored",
    ("horseshoe_for_counts", associations): 'effects="full"',
    ("horseshoe_for_counts", updating): 'effects="none"',
    ("horseshoe", point_estimate): "horseshoe",
    ("horseshoe_for_counts", point_estimate): "horseshoe",
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("feature", FEATURES)
def test_a_pair_works_or_is_refused(feature, use, tmp_path):
    if (feature, use) in REFUSED:
        with pytest.raises(ValueError, match=REFUSED[feature, use]):
            use(FEATURES[feature], tmp_path)
    else:
        use(FEATURES[feature], tmp_path)
