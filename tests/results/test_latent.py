"""Tiles, threads and the compiled products change no result."""

import _thread
import threading
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from remade import chains_of, with_chains
from threadpoolctl import threadpool_info, threadpool_limits

import imc_prob as ip
from imc_prob._results.fit import fit_of
from imc_prob._results.predict import predictor as latent
from imc_prob._results.predict import products
from imc_prob._support.threads import allowed_threads, workers


@pytest.fixture(scope="module")
def fitted(shop):
    """Give 150 prior draws, and each cell twice. Some ids are cold, and some lines have offsets."""
    table = shop.observations.assign(shift=0.1, rain=np.arange(170) % 5)
    groups = [shop.row_features, ip.features.Smooth("age")]
    data = shop.data(table, offset="shift", cell_features=["rain"], row_features=groups)
    model = ip.IMC(3, likelihood=ip.likelihoods.Gaussian(scale_by="row"), prior="normal")
    cells = shop.row_features[["user"]].merge(shop.col_features[["item"]], how="cross")
    cells = pd.concat([cells, cells]).sample(frac=1, random_state=0)
    cells = cells.assign(shift=np.arange(546) % 3, rain=np.arange(546) % 4)
    return model.sample_prior(data, draws=150), cells


@pytest.mark.parametrize("budgets", [(10**7, 10**6), (3000, 2000), (1, 1)])
@pytest.mark.parametrize(("wide", "dense"), [(100, 0.0), (0, 2.0), (100, 2.0)])
def test_x_is_the_same_however_it_is_divided(fitted, budgets, wide, dense, monkeypatch):
    fit = fit_of(fitted[0])
    cells = fit.records.cells(fitted[1][: 546 if budgets[0] > 1 else 9])
    for draws in (fit.predictor(), fit.predictor().take(slice(None, None, 7))):
        u, v = (
            draws.factors(k, each, np.arange(len(each.ids)))
            for k, each in enumerate((cells.rows, cells.cols))
        )
        expected = fit.problem.latent_values(u, v, draws.draws, cells.at)
        with monkeypatch.context() as patch:
            patch.setattr(latent, "_FACTOR_BUDGET", budgets[0])
            patch.setattr(latent, "BLOCK_BUDGET", budgets[1])
            patch.setattr(latent, "_WIDE", wide)
            patch.setattr(products, "_DENSE", dense)
            found = draws.apply(lambda index, x, _: x.T, cells, draws.size).T
            assert_allclose(found, expected, atol=1e-9)
            assert_allclose(draws.means(cells), expected.mean(axis=1), atol=1e-9)


def test_one_side_s_draws_may_be_read_only_as_joblib_leaves_large_arrays(fitted):
    draws = chains_of(fitted[0])
    draws["row_residual"].flags.writeable = False
    post = with_chains(fitted[0], draws)
    assert_frame_equal(post.predict(fitted[1]), fitted[0].predict(fitted[1]))
    assert fit_of(post).draws["col_residual"].flags.writeable


def test_any_number_of_threads_gives_the_same_bits(fitted, monkeypatch):
    monkeypatch.setattr(latent, "BLOCK_BUDGET", 30_000)
    one, three = (ip.Posterior(replace(fit_of(fitted[0]), cores=count)) for count in (1, 3))
    for prob in (0.9, None):
        found = three.predict(fitted[1], prob=prob)
        assert_frame_equal(found, one.predict(fitted[1], prob=prob), check_exact=True)


@pytest.mark.filterwarnings("ignore::imc_prob.ConvergenceWarning")
@pytest.mark.parametrize("cores", [1, 2])
def test_a_fit_s_cores_limit_what_reads_it(shop, cores, monkeypatch):
    monkeypatch.setattr(latent, "BLOCK_BUDGET", 30_000)
    fit, seen = fit_of(shop.fit(cores=cores).extend(1, progressbar=False)), set()

    def work(*_):
        assert {each["num_threads"] for each in threadpool_info()} == {1}
        seen.add(threading.current_thread())
        return 0

    with threadpool_limits(2):
        before = threadpool_info()
        fit.predictor().take(slice(None, None, 2)).apply(work, fit.records.own_cells())
        assert threadpool_info() == before
    assert len(seen) <= cores
    assert (threading.main_thread() in seen) == (cores == 1)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_update_keeps_the_limit_on_cores_or_takes_its_own(shop):
    post, lines = shop.fit(cores=1), shop.observations[:2].assign(value=1.5)
    assert fit_of(post.update(lines)).cores == 1
    assert fit_of(post.update(lines, refit=True, cores=2, progressbar=False)).cores == 2


def test_the_default_keeps_to_the_limit_on_blas():
    with threadpool_limits(1):
        assert allowed_threads() == 1


def test_ctrl_c_drops_the_work_that_has_not_begun(interruptible):
    begun = []

    def work(k):
        begun.append(k)
        if k == 20:
            _thread.interrupt_main()
        time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt), workers(2) as run:
        list(run(work, range(1000)))
    assert len(begun) < 500
    assert not [each for each in threading.enumerate() if each.name.startswith("imc_prob")]
