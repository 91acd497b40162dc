"""A fit with no arguments: its priors, its rank and its length."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import imc_prob as ip
from imc_prob._results import choice, rounds
from imc_prob._results.fit import fit_of
from imc_prob._runs import sampling

L = ip.likelihoods
QUIET = {"cores": 1, "progressbar": False}
SHORT = QUIET | {"chains": 2, "draws": 300, "tune": 200, "thin": 1}
SHORT["compute_convergence_checks"] = False
SIZES = {"shape": (80, 80), "n_features": (12, 12), "rank": 2, "density": 0.25}


def split(x, count, rng, bits=False, sd=1.0, **features):
    """Observe some cells of x, and give up to 600 others with their true values."""
    i, j = np.unravel_index(rng.permutation(x.size), x.shape)
    cells = pd.DataFrame({"row": i, "col": j, "x": x[i, j]})
    seen = cells[:count]
    y = 1 * (rng.logistic(size=count) < seen["x"]) if bits else rng.normal(seen["x"], sd)
    return ip.Data(seen[["row", "col"]].assign(value=y), **features), cells[count:][:600]


def low_rank(n, components, share, sd=0.5, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, components)) @ rng.normal(size=(components, n))
    return split(x, int(share * x.size), rng, sd=sd)


def bilinear(weights, seed, bits):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(70, weights.shape[0])), rng.normal(size=(50, weights.shape[1]))
    return split(a @ weights @ b.T, 900, rng, bits, row_features=a, col_features=b)


def scores(post, cells):
    """Give the mean square error of x, its mean variance, and the coverage of 90% intervals."""
    draws = post.sample_cells(cells[["row", "col"]]).to_numpy().reshape(-1, len(cells))
    (lower, upper), x = np.quantile(draws, [0.05, 0.95], axis=0), cells["x"].to_numpy()
    covered = (lower <= x) & (x <= upper)
    return np.mean((draws.mean(axis=0) - x) ** 2), draws.var(axis=0).mean(), covered.mean()


def true_cells(sim):
    rng = np.random.default_rng(0)
    cells = pd.DataFrame(rng.integers(sim.truth.shape, size=(2000, 2)), columns=["row", "col"])
    return cells.assign(x=sim.truth.latent(cells))


def rank_of(post):
    return fit_of(post).problem.spec.rank


def x_of(post):
    return post.idata.posterior["x"].to_numpy()


@pytest.mark.parametrize("seeds", [[1], pytest.param(range(10), marks=pytest.mark.slow)])
def test_few_bits_beat_predicting_zero(seeds):
    errors = []
    for seed in seeds:
        sim = ip.simulate(**SIZES, n_observed=500, likelihood="bernoulli", random_seed=seed)
        post = ip.IMC(likelihood="bernoulli").fit(sim.data, **QUIET)
        errors.append(scores(post, true_cells(sim))[0] / sim.truth.zero_error)
    print(np.round(errors, 2))
    assert max(errors) < 1
    assert len(errors) == 1 or np.mean(errors) <= 0.7


def test_fair_coins_get_narrow_intervals_around_a_half():
    data, cells = bilinear(np.zeros((5, 5)), 0, bits=True)
    found = ip.IMC(likelihood="bernoulli").fit(data, **QUIET).predict(cells[["row", "col"]])
    assert 0.33 < found["mean_lower"].mean() < 0.5 < found["mean_upper"].mean() < 0.67


def test_spare_components_add_little_variance():
    data, cells = bilinear(np.diag([0.8, 0.5, 0, 0, 0]), 0, bits=True)
    few, many = (
        scores(ip.IMC(k, likelihood="bernoulli").fit(data, **SHORT), cells)[1] for k in (3, 25)
    )
    assert many < 1.5 * few


@pytest.mark.slow
@pytest.mark.parametrize("truth", [L.Gaussian(0.5), L.Laplace(0.5), L.Poisson(), L.Bernoulli()])
def test_rank_thirty_has_nearly_the_variance_of_the_true_rank(truth):
    ratios = []
    for seed in range(5):
        sim = ip.simulate(**SIZES, n_observed=500, likelihood=truth, random_seed=seed)
        fits = (ip.IMC(k, likelihood=truth.name).fit(sim.data, **SHORT) for k in (2, 30))
        few, many = (scores(post, true_cells(sim))[1] for post in fits)
        ratios.append(many / few)
    print(np.round(ratios, 2))
    # Counts say most about x, and spare components add most there: docs/performance.md.
    assert np.exp(np.mean(np.log(ratios))) < (2.0 if truth.name == "poisson" else 1.5)


@pytest.mark.parametrize("bits", [False, True])
def test_intervals_cover_many_weak_coefficients(bits):
    found = []
    for seed in range(7):
        weights = np.random.default_rng(seed).normal(size=(10, 8))
        weights *= 0.6 / np.linalg.norm(weights)
        data, cells = bilinear(weights, seed + 1, bits)
        post = ip.IMC(likelihood="bernoulli" if bits else "gaussian").fit(data, **QUIET)
        table, true = post.coefficients(), weights.ravel()
        covered = (table["lower"] <= true) & (true <= table["upper"])
        found.append([covered.mean(), scores(post, cells)[2]])
    print(np.round(found, 2))
    # One truth's coefficients share their scale, so only the mean over truths has a right value.
    assert np.all(np.mean(found, axis=0) >= [0.8, 0.85])


@pytest.mark.parametrize(
    ("n", "true"), [(60, 1), (60, 14), pytest.param(130, 40, marks=pytest.mark.slow)]
)
def test_the_rank_grows_until_components_are_to_spare(n, true):
    data, cells = low_rank(n, true, 0.8)
    post, told = ip.IMC().fit(data, **QUIET), ip.IMC(true).fit(data, **SHORT)
    (error, _, covered), least = scores(post, cells), scores(told, cells)[0]
    print(rank_of(post), error / least, covered)
    assert post.effective_rank == true < rank_of(post) <= max(7, 1.25 * true)
    assert f"{rank_of(post)} (chosen from the data)" in repr(post)
    assert error < 1.1 * least
    assert covered > 0.85
    assert rank_of(told) == true


@pytest.fixture(scope="module")
def rank_nine():
    return low_rank(40, 9, 0.8)


def test_every_way_to_fit_has_the_chosen_rank(rank_nine):
    pm = pytest.importorskip("pymc")
    (data, cells), model = rank_nine, ip.IMC()
    point = model.fit_map(data, restarts=1)
    assert rank_of(point) == 11
    assert np.mean((point.predict(cells[["row", "col"]])["mean"] - cells["x"]) ** 2) < 0.6
    with model.to_pymc(data):
        idata = pm.sample(30, tune=30, chains=1, progressbar=False, random_seed=0)
    post = model.from_pymc(idata, data)
    assert rank_of(post) == 11
    assert scores(post, cells)[0] < 0.6


def test_a_refit_grows_when_the_new_observations_show_more(rank_nine, tmp_path):
    lines = rank_nine[0].to_frame()
    options = SHORT | {"draws": 30, "tune": 30}
    ip.IMC().fit(ip.Data(lines[:100]), **options).save(tmp_path / "few.nc")
    few = ip.load(tmp_path / "few.nc")
    with pytest.warns(ip.ConvergenceWarning):
        many = few.update(lines[100:], refit=True, **QUIET)
    assert (rank_of(few), rank_of(many)) == (7, 11)


def test_data_beyond_the_largest_rank_are_refused(rank_nine, monkeypatch):
    monkeypatch.setattr(choice, "LARGEST_RANK", 8)
    with pytest.raises(ValueError, match="nearly all of 8 components"):
        ip.IMC().fit(rank_nine[0], **QUIET)


@pytest.fixture(scope="module")
def slow_data():
    """Few cells, on which chains need several rounds."""
    return low_rank(16, 2, 0.45, seed=1)[0]


@pytest.fixture(scope="module")
def finished(slow_data):
    return ip.IMC().fit(slow_data, tune=100, **QUIET)


def test_a_default_fit_goes_on_until_it_converges(slow_data, finished):
    draws, thin = fit_of(finished).run.round
    assert finished.diagnose().ok
    assert thin > 1
    assert draws <= 1000
    fixed = ip.IMC().fit(slow_data, tune=100, draws=draws, thin=thin, **QUIET)
    assert_array_equal(x_of(finished), x_of(fixed))


@pytest.mark.parametrize("chains", [1, 4])
def test_an_easy_fit_stops_at_a_thousand_draws(chains):
    data, _ = low_rank(30, 1, 0.8)
    post = ip.IMC(1, likelihood=L.Gaussian(0.5)).fit(data, chains=chains, **QUIET)
    assert x_of(post).shape[:2] == (chains, 1000 // chains)


@pytest.mark.parametrize("place", ["checkpoint", "store"])
def test_cores_and_resuming_change_nothing(slow_data, finished, place, tmp_path, monkeypatch):
    options, longer = {"tune": 100, "progressbar": False, place: tmp_path / "run"}, rounds._longer

    def interrupt(run, fit, budget):
        if run.round.draws > 250:
            raise KeyboardInterrupt
        return longer(run, fit, budget)

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="interrupted"):
        patch.setattr(rounds, "_longer", interrupt)
        assert ip.IMC().fit(slow_data, cores=2, **options).partial
    monkeypatch.setattr(choice, "_components_used", None)  # the saved run has its rank
    with ThreadPoolExecutor(2) as executor:
        resumed = ip.IMC().fit(slow_data, executor=executor, **options)
    assert_array_equal(x_of(resumed), x_of(finished))
    monkeypatch.setattr(sampling, "advance", None)  # and a finished one needs no sweep
    assert_array_equal(x_of(ip.IMC().fit(slow_data, **options)), x_of(finished))


def test_a_fit_that_spent_its_budget_refuses_until_it_is_extended(slow_data, tmp_path, monkeypatch):
    monkeypatch.setattr(rounds, "_BUDGET_RANGE", (250, 250))
    with pytest.warns(ip.ConvergenceWarning):
        ip.IMC().fit(slow_data, tune=100, **QUIET).save(tmp_path / "fit.nc")
    post, cells = ip.load(tmp_path / "fit.nc"), slow_data.to_frame()[:3]
    with pytest.warns(ip.ConvergenceWarning):
        slightly_longer = post.extend(1, **QUIET)
    for call in (
        lambda: post.predict(cells),
        lambda: post.sample_cells(cells),
        lambda: post.log_predictive(cells),
        lambda: post.effective_rank,
        lambda: post.next_cells(1),
        lambda: post.update(cells.assign(row=99)),
        lambda: slightly_longer.predict(cells),
        lambda: ip.compare({"a": post, "b": post}),
        lambda: ip.compare_to_bound(post),
        lambda: post.to_idata(posterior_predictive=True),
        *(post.top_k, post.loo, post.variance_explained, post.associations, post.aligned_factors),
    ):
        with pytest.raises(ValueError, match=r"not converge in 25. sweeps.*extend.*allow_unconv"):
            call()
    assert "NO: see diagnose()" in repr(post)
    assert "converged" in repr(post.check())
    assert_array_equal(x_of(post), x_of(post.allow_unconverged()))
    means = post.allow_unconverged().predict(cells)["mean"]
    np.testing.assert_allclose(means, cells["value"], atol=1.5)

    with pytest.warns(ip.ConvergenceWarning):
        post = post.extend(**QUIET)
    assert fit_of(post).run.round.sweeps == 500
    monkeypatch.undo()
    np.testing.assert_allclose(post.extend(**QUIET).predict(cells)["mean"], means, atol=0.3)


def test_a_store_and_an_interrupted_extension_remember_giving_up(slow_data, tmp_path, monkeypatch):
    monkeypatch.setattr(rounds, "_BUDGET_RANGE", (250, 250))
    options = QUIET | {"tune": 100, "store": tmp_path, "compute_convergence_checks": False}
    ip.IMC().fit(slow_data, draws=20, **options)
    ip.IMC().fit(slow_data, **options)
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="interrupted"):
        patch.setattr(sampling._Threads, "__call__", Mock(side_effect=KeyboardInterrupt))
        stopped = ip.load(tmp_path).extend(**QUIET)
    for post in (stopped, ip.load(tmp_path)):
        with pytest.raises(ip.NotConvergedError):
            post.top_k()
    with pytest.warns(ip.ConvergenceWarning, match="will refuse"):
        assert fit_of(ip.load(tmp_path).extend(**QUIET)).run.round == (500, 1)
    ip.IMC().fit(slow_data, draws=510, **options)
    assert not fit_of(ip.load(tmp_path)).gave_up


def test_a_run_of_a_given_rank_is_not_taken_for_a_chosen_one(shop, tmp_path):
    shop.fit(ip.IMC(10), checkpoint=tmp_path / "run.nc")
    with pytest.raises(ValueError, match="another model"):
        shop.fit(ip.IMC(), checkpoint=tmp_path / "run.nc")


@pytest.mark.slow
def test_stopping_at_convergence_leaves_coverage_unchanged():
    found = []
    for seed in range(16):
        data, cells = low_rank(24, 2, 0.35, sd=0.4, seed=seed)
        stopped = ip.IMC().fit(data, random_seed=seed, **QUIET)
        long = ip.IMC(rank_of(stopped)).fit(data, draws=1000, thin=6, random_seed=99, **QUIET)
        (_, narrow, first), (_, wide, second) = scores(stopped, cells), scores(long, cells)
        found.append([first, second, np.log(narrow / wide)])
    first, second, widths = np.transpose(found)
    print(np.mean(found, axis=0), np.std(first - second) / 4, np.std(widths) / 4)
    for gap in (first - second, widths):
        assert abs(gap.mean()) < 3.5 * gap.std(ddof=1) / np.sqrt(gap.size)
