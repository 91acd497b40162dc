"""`next_cells`, on draws whose covariance is known exactly."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from remade import chains_of, with_chains
from scipy import integrate, stats

import imc_prob as ip
from imc_prob._data import records_of
from imc_prob._results.act import next_cells as batch
from imc_prob._results.fit import fit_of
from imc_prob._results.predict.noise import detection_limits, information

GOALS = ["learn", "maximum"]


class Linear:
    """One side's factors are known and the noise is 1, so that the posterior is Gaussian."""

    def __init__(self, side, own_sd, n_draws, n=200):
        rng, other = np.random.default_rng(0), {"row": "col", "col": "row"}[side]
        a, m = rng.normal(size=(n, 3)), 20
        i, j = np.divmod(np.arange(n * m), m)
        self.cells = pd.DataFrame({side: i, other: j})
        self.seen = (rng.random(n * m) < rng.uniform(0, 0.3, n)[i]) | (j == i % m)
        data = ip.Data(self.cells[self.seen].assign(value=0.0), real=0, **{f"{side}_features": a})
        model = ip.IMC(2, likelihood=ip.likelihoods.Gaussian(1.0), prior="normal")
        prior = model.sample_prior(data, draws=1)
        v = rng.normal(size=(m, 2))
        ids = np.hstack([fit_of(prior).problem.sides[side == "col"].matrix, own_sd * np.eye(n)])
        design = (ids[i][:, :, None] * np.c_[v, np.ones(m)][j][:, None]).reshape(n * m, -1)
        precision = np.eye(design.shape[1]) + design[self.seen].T @ design[self.seen]
        root = np.linalg.cholesky(np.linalg.inv(precision))
        self.root = design @ root
        self.metric = self.root.T @ self.root / (n * m)
        z = (rng.normal(size=(n_draws, len(root))) @ root.T).reshape(1, n_draws, -1, 3)
        draws = {k: np.repeat(each, n_draws, axis=1) for k, each in chains_of(prior).items()}
        draws[f"{side}_coef"] = z[:, :, :4] + rng.normal(size=(4, 3))
        draws[f"{side}_residual"] = own_sd * z[:, :, 4:]
        draws[f"{other}_coef"][:], draws[f"{other}_residual"][:] = 0, np.c_[v, np.zeros(m)]
        self.post = with_chains(prior, draws)

    def fall(self, picks):
        """The true fall in the matrix's mean variance."""
        h = self.root[np.array(picks)]
        return np.trace(np.linalg.solve(h @ h.T + np.eye(len(h)), h @ self.metric @ h.T))

    def greedy(self, root, k):
        """Condition the covariance ``root @ root.T`` directly, and give the picks and gains."""
        picks, gains = [], []
        root = root @ np.linalg.eigh(root.T @ root)[1]
        metric, moved = root.T @ root / len(root), root.copy()
        reach = ((root @ metric) * root).sum(axis=1)
        for _ in range(k):
            gain = reach / ((moved * root).sum(axis=1) + 1)
            gain[self.seen], gain[picks] = 0, 0
            picks.append(best := gain.argmax())
            gains.append(gain[best])
            step = moved @ root[best] / (moved[best] @ root[best] + 1)
            pulled = metric @ moved[best]
            reach += step * (step * reach[best] - 2 * moved @ pulled)
            moved -= np.outer(step, moved[best])
        return picks, gains

    def chosen(self, k):
        return self.post.next_cells(k, candidates=self.cells[~self.seen])

    def departures(self):
        x = self.post.sample_cells(self.cells).to_numpy()[0]
        return (x - x.mean(axis=0)).T / np.sqrt(len(x))


def test_few_shared_unknowns_are_conditioned_on_as_in_the_closed_form():
    known = Linear("row", 0.0, 400, n=40)
    found = known.chosen(30)
    assert found["score"].sum() == pytest.approx(known.fall(found.index), rel=0.15)
    assert known.fall(found.index) > 0.97 * known.fall(known.greedy(known.root, 30)[0])


@pytest.mark.slow
@pytest.mark.parametrize("side", ["row", "col"])
def test_many_own_unknowns_need_far_fewer_draws_than_the_draws_own_covariance_would(side):
    known = Linear(side, 1.0, 60)
    found, best = known.chosen(80), known.fall(known.greedy(known.root, 80)[0])
    plain = known.fall(known.greedy(known.departures(), 80)[0])
    assert best - known.fall(found.index) < 0.6 * (best - plain)
    assert found["score"].sum() == pytest.approx(known.fall(found.index), rel=0.25)


@pytest.fixture(scope="module")
def with_cold_row():
    """Row 40 has no observations, and own effects that outweigh all other doubt."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(40, 1)) + np.outer(rng.normal(size=40), rng.normal(size=30)) / 3
    i, j = np.nonzero(rng.random(x.shape) < 0.5)
    data = ip.Data({"row": i, "col": j, "value": rng.normal(x[i, j], 0.2)})
    options = {"chains": 1, "thin": 1, "progressbar": False, "compute_convergence_checks": False}
    post = ip.IMC(1).fit(data, draws=200, tune=100, random_seed=0, **options)
    return post, pd.DataFrame({"row": np.repeat(range(41), 30), "col": np.tile(range(30), 41)})


def test_a_batch_starts_with_the_unknown_row_and_moves_on(with_cold_row):
    post, cells = with_cold_row
    assert set(post.sample_cells(cells).var(["chain", "draw"]).argsort()[-30:].values // 30) == {40}
    found = post.next_cells(30, candidates=cells)
    assert found["cold_row"].iloc[0]
    assert found["cold_row"].sum() < 12


def test_a_batch_for_the_maximum_hedges():
    known = Linear("row", 0.0, 400, n=40)
    rng = np.random.default_rng(0)
    draws = {name: 0 * each for name, each in chains_of(known.post).items()}
    # Rows 0 to 3 take turns at being the best, row 0 most often.
    winner = rng.choice(4, 400, p=[0.34, 0.22, 0.22, 0.22])
    draws["row_residual"][0, np.arange(400), winner, -1] = 5.0
    draws["col_residual"][0, :, :, -1] = rng.normal(0, 0.1, (400, 20))
    post = with_chains(known.post, draws)
    found = post.next_cells(20, goal="maximum", candidates=known.cells)
    counts = found["row"].value_counts()
    assert sorted(counts.index) == [0, 1, 2, 3]
    assert counts[0] == counts.max() < 12
    x = post.sample_cells(known.cells).to_numpy()[0]
    hits = 1 / (1 + (np.argsort(np.argsort(-x, kind="stable")) / 20) ** 2)
    assert_allclose(found["score"].cumsum(), np.log1p(hits[:, found.index].cumsum(1)).mean(0))
    assert found["score"].is_monotonic_decreasing


def test_a_precise_look_teaches_more(shop):
    post = shop.fit(data=shop.data(shop.observations.assign(n=1.0), precision="n"), thin=1)
    cells = pd.DataFrame({"user": "u1", "item": 3, "n": [0.01, 100.0, 1.0]}, list("abc"))
    assert post.next_cells(1, candidates=cells).index.tolist() == ["b"]
    with pytest.raises(ValueError, match="'n'"):
        post.next_cells(1, candidates=cells.drop(columns="n"))
    assert len(post.next_cells(1, goal="maximum", candidates=cells.drop(columns="n"))) == 1


@pytest.mark.parametrize("x", [-3.0, 0.2, 1.0, 4.0])
def test_the_information_of_a_censored_look_is_that_of_quadrature(x):
    noise = stats.norm(x, 0.7)
    inside = integrate.quad(lambda y: ((y - x) / 0.49) ** 2 * noise.pdf(y), 0, 2)[0]
    exact = inside + noise.pdf(0) ** 2 / noise.cdf(0) + noise.pdf(2) ** 2 / noise.sf(2)
    found = information(ip.likelihoods.Gaussian(), np.array([[x]]), {"sigma": 0.7}, {-1: 0, 1: 2})
    assert_allclose(found, exact, atol=1e-9)


@pytest.mark.parametrize(
    ("values", "limits"), [([1, 1, 2, 3], {-1: 1}), ([1, 0, 2, 3], {}), ([1, 1, 0, 3], {})]
)
def test_only_a_limit_that_always_holds_is_expected_again(values, limits):
    table = {"row": range(4), "col": range(4), "value": values, "s": ["left"] * 2 + ["none"] * 2}
    assert detection_limits(records_of(ip.Data(table, censored="s"))) == limits


@pytest.fixture(scope="module")
def shop_post(shop):
    return shop.fit(thin=1)


@pytest.mark.parametrize("goal", GOALS)
def test_the_default_candidates_are_all_unmeasured_cells(goal, shop, shop_post):
    left = 21 * 13 - len(shop.observations)
    found = shop_post.next_cells(left, goal=goal)
    assert list(found) == ["user", "item", "rank", "score", "cold_row", "cold_col"]
    both = pd.concat([found, shop.observations])
    assert not both.duplicated(["user", "item"]).any()
    assert (found["cold_row"] == (found["user"] == "u20")).all()
    assert np.isfinite(found["score"]).all()
    with pytest.raises(ValueError, match=f"only {left} unmeasured"):
        shop_post.next_cells(left + 1, goal=goal)
    new = pd.DataFrame({"user": ["a new one"], "age": [40.0], "town": ["a"]})
    found = shop_post.next_cells(left + 13, goal=goal, row_features=new)
    assert (found["user"] == "a new one").sum() == 13


@pytest.mark.parametrize("goal", GOALS)
def test_listed_cells_count_once_whether_measured_or_not(goal, shop, shop_post):
    cells = shop.observations.iloc[[5, 9, 5, 7]]
    assert sorted(shop_post.next_cells(3, goal=goal, candidates=cells).index) == [5, 7, 9]
    with pytest.raises(ValueError, match="only 3 distinct"):
        shop_post.next_cells(4, goal=goal, candidates=cells)
    assert len(shop_post.next_cells(1, goal=goal, candidates=cells[:1])) == 1


@pytest.mark.parametrize("goal", GOALS)
def test_a_shortlist_loses_little(goal, with_cold_row, monkeypatch):
    post, cells = with_cold_row
    whole = post.next_cells(10, goal=goal, candidates=cells)
    monkeypatch.setattr(batch, "_SHORTLIST", 300)
    found = post.next_cells(10, goal=goal, candidates=cells)
    assert found["score"].sum() == pytest.approx(whole["score"].sum(), rel=0.05)
    assert_frame_equal(found[["row", "col"]], cells.loc[found.index])


def test_a_large_matrix_is_searched_in_full(shop, shop_post, monkeypatch):
    scored, promise = set(), batch._promise

    def recording(predictor, cells, goal):
        scored.update(zip(cells.rows.index, cells.cols.index, strict=True))
        return promise(predictor, cells, goal)

    monkeypatch.setattr(batch, "_promise", recording)
    monkeypatch.setattr(batch, "_AT_ONCE", 140)
    monkeypatch.setattr(batch, "_SHORTLIST", 30)
    found = shop_post.next_cells(30)
    assert len(scored) == 273 - len(shop.observations)
    assert not pd.concat([found, shop.observations]).duplicated(["user", "item"]).any()
    monkeypatch.setattr(batch, "_MOST_BY_DEFAULT", 272)
    with pytest.raises(ValueError, match=r"273 cells.*candidates="):
        shop_post.next_cells(3)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"k": 0}, ValueError, "k must be at least 1"),
        ({"k": 2.5}, TypeError, "whole number"),
        ({"goal": "max"}, ValueError, "'learn', 'maximum'"),
        ({"candidates": {"user": [], "item": []}}, ValueError, "candidates is empty"),
        ({"candidates": {"user": ["nobody"], "item": [1]}}, ValueError, "nobody"),
        ({"candidates": {"user": ["u1"]}}, ValueError, "item"),
        ({"candidates": [("u1", 1)]}, TypeError, "data frame"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message, shop_post):
    with pytest.raises(error, match=message):
        shop_post.next_cells(**{"k": 1} | arguments)


def test_limits_are_named(shop):
    full = ip.Data.from_matrix(np.arange(12.0).reshape(3, 4))
    with pytest.raises(ValueError, match="Every cell has been measured"):
        ip.IMC(1).sample_prior(full, draws=20).next_cells(1)
    with pytest.raises(ValueError, match="at least 20 draws"):
        ip.IMC(1).sample_prior(full, draws=2).next_cells(1)
    diagonal = ip.Data({"row": range(60), "col": range(60), "value": range(60)})
    with pytest.raises(ValueError, match="at most 2,000"):
        ip.IMC(1).sample_prior(diagonal, draws=20).next_cells(2001)
