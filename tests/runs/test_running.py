import _thread
import os
import shutil
import subprocess
import sys
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from runs.test_faults import ctrl_c_at
from scipy import sparse
from storage.test_saving import assert_same_draws
from threadpoolctl import threadpool_info, threadpool_limits

import imc_prob as ip
from imc_prob._gibbs.chain import Chain
from imc_prob._imc import spec_of
from imc_prob._model.problem import Problem
from imc_prob._results.fit import fit_of
from imc_prob._support import memory

pytestmark = pytest.mark.filterwarnings("ignore::imc_prob.ConvergenceWarning")
LIKELIHOODS = ["gaussian", "laplace", "student_t", "poisson", "negative_binomial", "ordinal"]


def python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


def test_the_seed_alone_decides_the_draws(shop):
    serial = shop.fit(chains=3)
    assert_same_draws(shop.fit(chains=3, cores=2), serial)
    with ThreadPoolExecutor(2) as executor:
        assert_same_draws(shop.fit(chains=3, executor=executor), serial)
    assert len(np.unique(fit_of(serial).draws.by_chain("sigma")[:, 0])) == 3
    assert not np.array_equal(
        fit_of(shop.fit(chains=3, random_seed=1)).draws["sigma"], fit_of(serial).draws["sigma"]
    )
    assert_same_draws(*(shop.fit(random_seed=np.random.default_rng(5), cores=c) for c in (1, 2)))


def test_chains_on_a_dask_cluster_equal_local_ones(shop):
    from distributed import Client, LocalCluster

    model = ip.IMC(2, likelihood="poisson")
    local = shop.fit(model, draws=50)
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        remote = shop.fit(model, executor=client).extend(10, executor=client, progressbar=False)
    assert_same_draws(remote, local)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_extending_equals_drawing_at_once(shop, likelihood):
    model = ip.IMC(2, likelihood=likelihood)
    short = shop.fit(model, tune=200, draws=15)
    assert_same_draws(short.extend(25, progressbar=False), shop.fit(model, tune=200, draws=40))
    assert short.idata.posterior.sizes["draw"] == 15


def test_draws_beyond_the_budget_equal_those_in_memory(shop, tmp_path):
    spilled, longer = shop.fit(memory_gb=1e-9), shop.fit(draws=50)
    assert_same_draws(spilled, shop.fit())
    assert_same_draws(spilled.extend(10, progressbar=False), longer)
    spilled.save(tmp_path / "fit.nc")
    assert_same_draws(ip.load(tmp_path / "fit.nc"), spilled)
    assert_same_draws(ip.load(tmp_path / "fit.nc").extend(10, progressbar=False), longer)


@pytest.mark.filterwarnings("ignore:Sampling was interrupted")
def test_draws_beyond_the_budget_take_no_memory_and_leave_no_file(
    shop, interruptible, tmp_path, monkeypatch
):
    n = 5000
    data = ip.Data(pd.DataFrame({"row": range(n), "col": np.arange(n) % 50, "value": range(n)}))
    fit = partial(shop.fit, data=data, draws=80, tune=0, memory_gb=1e-3)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def work():
        with ctrl_c_at(150):
            post = fit()
        assert post.partial and post.extend(progressbar=False).idata.posterior.sizes["draw"] == 80

    assert peak_bytes(work) < 2 * 80 * n * 3 * 4 / 2  # half of the rows' own effects
    assert not os.listdir(tmp_path)


def test_the_bar_ends_at_the_sweeps_that_were_taken(shop, capsys):
    post = shop.fit(thin=3, progressbar=True)
    assert " 300/300 " in capsys.readouterr().err.rpartition("\r")[2]
    post.extend(10)
    shown = capsys.readouterr().err
    assert "300" in shown.split("\r")[1] and " 360/360 " in shown.rpartition("\r")[2]


def test_an_impossible_point_estimate_is_refused(shop, monkeypatch):
    monkeypatch.setattr(memory, "_available_bytes", lambda: 1000)
    with pytest.raises(MemoryError, match="square of the rank"):
        ip.IMC(2).fit_map(shop.data())


def test_an_impossible_fit_is_refused_with_its_size(shop):
    with pytest.raises(MemoryError, match=r"would need about .* GB .*lower memory_gb"):
        shop.fit(draws=10**11, memory_gb=1e9)
    with pytest.raises(OSError, match=r"would need .* GB free.* store="):
        shop.fit(draws=10**13)


@pytest.mark.parametrize("cores", [1, 2])
def test_ctrl_c_returns_the_draws_so_far(shop, interruptible, cores):
    with ctrl_c_at(200), pytest.warns(UserWarning, match="interrupted"):
        post = shop.fit(draws=900, chains=3, cores=cores)
    assert post.partial
    assert "Partial" in repr(post)
    whole, (chains, draws) = shop.fit(draws=900, chains=3), fit_of(post).draws.shape
    found, expected = (each.idata.posterior["x"].values for each in (post, whole))
    assert 0 < draws < 900 and chains <= cores
    for chain in found[..., 0]:
        assert any(np.allclose(chain, each[:draws]) for each in expected[..., 0])
    assert_same_draws(post.extend(progressbar=False), whole)
    finished = post.extend(1, progressbar=False)
    assert not finished.partial
    assert_same_draws(finished, shop.fit(draws=int(fit_of(post).run.taken.max()) + 1, chains=3))


def test_ctrl_c_before_any_draw_is_raised(shop, interruptible, monkeypatch):
    monkeypatch.setattr(Chain, "warm_up", lambda _, step: step == 5 and _thread.interrupt_main())
    with pytest.raises(KeyboardInterrupt):
        shop.fit(tune=10**6, thin=1, chains=1)


def test_blas_has_one_thread_while_sampling_and_is_then_restored(shop, monkeypatch):
    def threads():
        return {each["num_threads"] for each in threadpool_info()}

    seen, start = [], Chain.start
    monkeypatch.setattr(Chain, "start", lambda *args: (seen.append(threads()), start(*args)))
    with threadpool_limits(2):
        before = threads()
        shop.fit()
        assert threads() == before
    assert seen == [{1}, {1}]


@pytest.mark.parametrize("likelihood", [*LIKELIHOODS, ip.likelihoods.Gaussian(scale_by="row")])
def test_sweeps_leak_no_references(shop, likelihood):
    rng = np.random.default_rng(0)
    chain = Chain(Problem.build(spec_of(ip.IMC(2, likelihood=likelihood)), shop.data()), rng)
    chain.start()
    chain.sweep()
    before = sys.getrefcount(rng)
    for _ in range(20):
        chain.sweep()
    assert sys.getrefcount(rng) <= before


def peak_bytes(work):
    work()  # so that imports and compilation are not counted
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_huge_matrix_with_wide_features_stays_sparse(shop):
    rng, n = np.random.default_rng(0), 50_000
    table = pd.DataFrame(rng.integers(n, size=(2000, 3)), columns=["row", "col", "value"])
    tags = sparse.random_array((n, 20_000), density=2e-4, rng=rng, format="csr")

    def work():
        data = ip.Data(table, row_features=tags, col_features=rng.normal(size=(n, 3)))
        post = shop.fit(data=data, draws=10, tune=5, chains=1)
        assert post.predict(pd.DataFrame({"row": [n - 1], "col": [0]}))["sd"].item() > 0
        assert post.idata.factors["P"].shape == (1, 10, 20_000, 2)

    assert peak_bytes(work) < 100e6  # the observed rows' features alone would take 300 MB


def test_import_loads_nothing_heavy():
    code = "import sys, imc_prob; print(*{name.split('.')[0] for name in sys.modules})"
    assert not {"pymc", "pytensor", "matplotlib", "arviz"} & set(python(code).split())


def test_an_edited_callee_is_recompiled_and_an_unwritable_cache_is_no_error(tmp_path):
    package = tmp_path / "imc_prob"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(ip.__file__).parent / "_compiled", package / "_compiled", ignore=ignored)
    (package / "__init__.py").touch()
    header = "from imc_prob._compiled.jit import kernel, subroutine\n"
    (package / "caller.py").write_text(
        header + "from imc_prob.callee import inner\n@kernel\ndef outer(): return inner()\n"
    )
    code = "from imc_prob.caller import outer; print(outer(), len(outer.stats.cache_hits))"
    env = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_CACHE")}
    env |= {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": str(tmp_path)}

    def run():
        return python(code, cwd=tmp_path, env=env).strip()

    for value in (1, 2):
        (package / "callee.py").write_text(f"{header}@subroutine\ndef inner(): return {value}\n")
        assert [run(), run()] == [f"{value} 0", f"{value} 1"]

    # A file in the folder's place stops even root from writing there.
    shutil.rmtree(package / "__pycache__")
    (package / "__pycache__").touch()
    env["XDG_CACHE_HOME"] = env["HOME"] = str(package / "__pycache__")
    assert run() == "2 0"


DRAWS = """
import imc_prob as ip
counts = ip.likelihoods.Poisson()
data = ip.simulate(shape=(40, 30), n_observed=500, correlation=0.9, likelihood=counts).data
for likelihood in ("gaussian", "poisson"):
    post = ip.IMC(3, likelihood=likelihood).fit(data, draws=50, tune=20, chains=1)
    print(post.idata.posterior["total_log_likelihood"].values.tolist())
"""


@pytest.mark.slow
def test_fresh_and_cached_kernels_give_the_same_draws(tmp_path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert python(DRAWS, env=env) == python(DRAWS, env=env)
