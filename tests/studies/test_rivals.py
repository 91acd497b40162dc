"""Studies and cross-validation with the user's own simulator and rivals."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from released import cases
from scipy import stats

import imc_prob as ip
from imc_prob import likelihoods as lk
from imc_prob._studies.scores import concordance

pytestmark = pytest.mark.filterwarnings("ignore::imc_prob.ConvergenceWarning")

MODEL = ip.IMC(1, likelihood=lk.Gaussian(0.5), effects="none")
run = partial(ip.run_study, replicates=2, progressbar=False)
validate = partial(ip.cross_validate, folds=3, progressbar=False)


def parts():
    """Give a simulator and a rival as closures, which Dask sends by value."""

    def simulator(random_seed, m=200, noise=0.5):
        rng = np.random.RandomState(random_seed)  # takes only 32 bits
        a, b, p, q = (rng.normal(size=size) for size in ((20, 3), (2, 15), (3, 1), (1, 2)))
        truth = ip.Truth(a, p, q, b, likelihood=lk.Gaussian(noise))
        table = pd.DataFrame({"user": rng.randint(20, size=m), "item": rng.randint(15, size=m)})
        table["y"] = rng.normal((a @ p @ q @ b)[table["user"], table["item"]], noise)
        data = ip.Data(table, row="user", col="item", value="y", row_features=a, col_features=b.T)
        return SimpleNamespace(data=data, truth=truth)

    def least_squares(data):
        def products(cells):
            table = ip.feature_table(data, cells)
            a, b = (table.filter(like=side).to_numpy() for side in ("row:", "col:"))
            return (a[:, :, None] * b[:, None]).reshape(len(a), -1)

        weights = np.linalg.lstsq(products(None), data.to_frame().iloc[:, 2])[0]
        return SimpleNamespace(predict=lambda cells: products(cells) @ weights)

    return simulator, least_squares


SIMULATOR, LEAST_SQUARES = parts()
STUDY = {
    "models": {"ours": MODEL.fit_map, "rival": LEAST_SQUARES},
    "settings": {"m": [100, 400]},
    "simulator": SIMULATOR,
}


def constant(data, value=0.0):
    return SimpleNamespace(predict=lambda cells: pd.DataFrame({"mean": [value] * len(cells)}))


@pytest.fixture(scope="module")
def serial():
    return run(**STUDY)


def assert_same(first, second):
    pd.testing.assert_frame_equal(*(each.runs.drop(columns="seconds") for each in (first, second)))
    pd.testing.assert_frame_equal(first.table, second.table, rtol=1e-9)


def test_a_rival_s_scores_by_hand_and_the_rest_missing(serial):
    line = serial.runs.query("method == 'rival' and m == 100").iloc[0]
    sim = SIMULATOR(int(line.seed), m=100)
    rows, cols = np.indices((20, 15)).reshape(2, -1)
    found = LEAST_SQUARES(sim.data).predict(pd.DataFrame({"user": rows, "item": cols}))
    true = sim.truth.latent({"row": rows, "col": cols})
    assert [line.error, line.value_error] == pytest.approx([np.mean((found - true) ** 2)] * 2)
    assert line.concordance == pytest.approx((1 + stats.kendalltau(found, true)[0]) / 2)
    missing = ["own_error", "coverage", "bound", "divergence_bound", "converged", "covered"]
    assert serial.table.query("method == 'rival'")[missing].isna().all(axis=None)
    assert serial.table.query("method == 'ours'")["divergence_bound"].notna().all()
    assert list(serial.slopes("m")["method"]) == ["ours", "rival"]


def test_differences_are_paired_by_data_set(serial):
    errors = serial.runs.query("m == 400").pivot(index="seed", columns="method", values="error")
    gaps, table = errors["rival"] - errors["ours"], serial.table.query("m == 400")
    assert list(table["error_diff"]) == pytest.approx([0, gaps.mean()])
    assert list(table["error_diff_se"]) == pytest.approx([0, gaps.sem()])


def test_a_rival_s_means_are_read_through_the_link_and_a_wrapped_fit_is_scored_whole():
    model = ip.IMC(1, likelihood="poisson", effects="none")
    methods = {
        "wrapped": lambda data: model.fit_map(data),
        "means only": lambda data: SimpleNamespace(predict=model.fit_map(data).predict),
        "ones": partial(constant, value=1.0),
        "impossible": partial(constant, value=-1.0),
    }
    setting = dict(shape=(20, 15), n_features=(3, 3), rank=1, n_observed=200, likelihood="poisson")
    table = run(methods, setting, replicates=1).table.set_index("method")
    shared = ["error", "divergence", "value_error", "concordance", "floor", "zero_divergence"]
    assert list(table.loc["means only", shared]) == pytest.approx(
        list(table.loc["wrapped", shared])
    )
    assert table.loc["wrapped", "divergence_bound"] > 0
    assert table.loc["ones", "error"] == pytest.approx(table.loc["ones", "zero_error"])
    assert np.isnan(table.loc["impossible", "error"]) and table.loc["impossible", "value_error"] > 1


@pytest.mark.parametrize(
    ("rival", "message"),
    [
        (lambda data: 1 / 0, "ZeroDivisionError"),
        (lambda data: None, "no predict"),
        (partial(constant, value=np.nan), "no finite mean"),
        (lambda data: SimpleNamespace(predict=lambda cells: np.zeros(3)), "shape"),
        (lambda data: SimpleNamespace(predict=lambda cells: cells), 'without a column "mean"'),
        (lambda data: SimpleNamespace(predict=lambda c: c[::-1].assign(mean=0)), "order"),
    ],
)
def test_a_rival_that_fails_is_recorded_and_the_rest_goes_on(rival, message, sim):
    methods = {"bad": rival, "zero": constant}
    with pytest.warns(UserWarning, match=f"1 of 2 runs failed.*{message}"):
        table = run(methods, {}, simulator=SIMULATOR, replicates=1).table
    assert list(table["n_failed"]) == [1, 0] and list(table["error"].isna()) == [True, False]
    with pytest.warns(UserWarning, match=f"'bad' failed.*{message}"):
        table = validate(methods, sim.data)
    assert list(table.index) == ["zero", "bad"] and message in table.loc["bad", "failure"]
    assert table.loc["bad", :"concordance_diff_se"].isna().all()


def test_it_resumes_and_notices_other_code(serial, tmp_path):
    first = run(**STUDY, replicates=1, path=tmp_path)
    simulator, rival = parts()  # as a new process would define them
    again = {"models": {"ours": MODEL.fit_map, "rival": rival}, "simulator": simulator}
    with ThreadPoolExecutor(2) as pool:
        resumed = run(**STUDY | again, path=tmp_path, executor=pool)
    assert_same(resumed, serial)
    assert set(first.runs["seconds"]) < set(resumed.runs["seconds"])
    with pytest.raises(ValueError, match="differs in simulator"):
        run(**STUDY | {"simulator": partial(SIMULATOR, noise=1)}, path=tmp_path)
    with pytest.raises(ValueError, match="differs in models"):
        run(**STUDY | {"models": {"ours": MODEL.fit_map, "rival": constant}}, path=tmp_path)

    def edited(data):
        return constant(data)

    edited.__qualname__ = LEAST_SQUARES.__qualname__
    with pytest.warns(UserWarning, match="4 runs are redone"):
        table = run(
            **STUDY | {"models": {"ours": MODEL.fit_map, "rival": edited}}, path=tmp_path
        ).table
    assert list(table["error"][1::2]) == pytest.approx(list(table["zero_error"][1::2]))


RIVAL = """
import numpy as np
import pandas as pd

CALLS, LEVELS = [], {"level": 1.0}
ARRAY, TABLE = np.full(2, 1.0), pd.DataFrame({"a": [1.0], "b": ["x"]})

def helper():
    return 1.0

class Base:
    @property
    def inherited(self):
        return 1.0

class Rival(Base):
    scale = 1.0

    def __init__(self):
        self.held = [1.0]

    def fit(self, data):
        CALLS.append(1)
        return self

    def predict(self, cells):
        factors = [*(LEVELS[k] for k in {"level"}), ARRAY[0], TABLE["a"][0], helper()]
        return np.full(len(cells), np.prod([*factors, self.inherited, self.scale, *self.held]))
"""


@pytest.mark.parametrize("place", range(7))
def test_a_change_in_anything_that_a_rival_reads_redoes_its_runs(place, tmp_path):
    def define(source):
        exec(source, names := {"__name__": "mine"})
        return names["Rival"]().fit, names["CALLS"]

    study = partial(run, settings={}, simulator=SIMULATOR, replicates=1)
    rival, calls = define(RIVAL)
    first = study(rival, path=tmp_path)
    afresh, more = define(RIVAL)
    for again in (rival, afresh):  # its own counter is no change
        assert study(again, path=tmp_path).runs.equals(first.runs)
    assert (calls, more) == ([1], [])
    pieces = RIVAL.split("1.0")
    changed = define("1.0".join(pieces[: place + 1]) + "5.0" + "1.0".join(pieces[place + 1 :]))[0]
    with pytest.warns(UserWarning, match="1 runs are redone"):
        found = study(changed, path=tmp_path)
    assert_same(found, study(changed))
    assert found.table["error"].item() != first.table["error"].item()


def test_a_method_that_fails_on_some_data_sets_has_no_means_and_no_slope():
    calls = []

    def picky(data):
        calls.append(1)
        return constant(data, np.nan if len(calls) == 1 else 0)

    with pytest.warns(UserWarning, match="1 of 18 runs failed"):
        methods, settings = {"zero": constant, "picky": picky}, {"m": [50, 100, 200]}
        study = run(methods, settings, simulator=SIMULATOR, replicates=3)
    for name in ("error", "error_se", "error_diff", "concordance"):
        assert list(study.table[name].isna()) == [False, True] + [False] * 4
    assert list(study.slopes("m")["slope"].isna()) == [False, True]


def test_a_released_study_s_runs_lack_the_new_figures(tmp_path):
    folder = shutil.copytree(Path(cases.__file__).parent / "e399e9f" / "study", tmp_path / "study")
    runs = ip.run_study(**cases.STUDY, replicates=1, path=folder).runs
    assert runs[["divergence", "divergence_covered", "concordance"]].isna().all(axis=None)


def test_settings_of_any_kind_and_match():
    truths = [SIMULATOR(seed, noise=0.1).truth for seed in (0, 1, 0)]  # equal ones count once
    method = partial(MODEL.fit_map, penalty="direct")
    settings = {"truth": truths, "n_observed": 200}
    table = run(method, settings, simulator=ip.simulate, match="likelihood", replicates=1).table
    assert table["truth"].nunique() == 2 and list(table["covered"]) == [1, 1]
    study = run(constant, {"noise": [0.1, 1.0]}, simulator=SIMULATOR, replicates=1)
    assert list(study.table["noise"]) == [0.1, 1] and len(study.slopes("noise")) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"simulator": lambda m: None}, "must take random_seed"),
        ({"simulator": "mine"}, "must be a function"),
        ({"settings": {"size": 3}}, "size"),
        ({"settings": {"seed": 3}}, "rename"),
        ({"simulator": lambda random_seed, m: SIMULATOR(0).data}, r"must have \.data"),
        ({"models": lambda x, y: None}, "data as its one argument"),
        ({"simulator": None, "settings": {"truth": None}}, "Give run_study a simulator"),
    ],
)
def test_a_wrong_simulator_or_rival_is_refused(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(**STUDY | change)


def test_a_rival_in_cross_validation(sim):
    seen = []

    def spy(data):
        return SimpleNamespace(predict=lambda cells: seen.append(list(cells)) or cells["row"] * 0)

    methods = {"spy": spy, "rival": LEAST_SQUARES, "ours": ip.IMC(2, effects="none").fit_map}
    table, lines = validate(methods, sim.data, by="row", return_predictions=True)
    assert seen == [["row", "col"]] * 3  # never the values
    assert table.attrs["ranked_by"] == "rmse" and table["rmse"].is_monotonic_increasing
    own, line = lines.query("model == 'rival'"), table.loc["rival"]
    assert line.rmse == pytest.approx(np.sqrt(np.mean((own["mean"] - own["value"]) ** 2)))
    assert line.concordance == pytest.approx(
        (1 + stats.kendalltau(own["value"], own["mean"])[0]) / 2
    )
    assert own["cold_row"].all()
    assert line[["log_predictive", "crps", "coverage", "pit_coverage", "width"]].isna().all()
    assert table.loc["spy", "concordance"] == 0.5 and table.loc["spy", "concordance_diff_se"] > 0
    assert table.loc["ours", "log_predictive_diff"] == 0


def test_a_rival_s_probabilities_give_a_log_loss(simulate):
    table = validate(partial(constant, value=0.5), simulate(likelihood="bernoulli").data)
    assert list(table.loc["rival", ["log_loss", "auc"]]) == pytest.approx([np.log(2), 0.5])


def test_concordance_and_its_standard_error_against_every_pair():
    rng = np.random.default_rng(0)
    true = rng.integers(6, size=300)
    predicted = (true + rng.normal(0, 2, 300)).round()

    def by_pairs(keep):
        first, second = (np.sign(np.subtract.outer(z[keep], z[keep])) for z in (true, predicted))
        return 0.5 + np.sum(first * second) / np.sum(first**2) / 2

    share, influence = concordance(predicted, true)
    assert share == pytest.approx(by_pairs(slice(None)))
    jackknife = [299 * (share - by_pairs(np.arange(300) != k)) for k in range(30)]
    assert influence[:30] == pytest.approx(jackknife, rel=0.02, abs=1e-3)


def test_feature_table_names_and_encodes_both_sides(shop):
    table = ip.feature_table(shop.data(), shop.warm_and_cold)
    assert list(table["row:age"]) == list(shop.row_features["age"][[1, 20, 2, 20]])
    assert list(table["row:town=b"]) == [1, 0, 0, 0] and list(table["col:new"]) == [1, 1, 1, 1]
    with pytest.raises(ValueError, match="no row_features"):
        ip.feature_table(shop.data(row_features=None, col_features=None))


@pytest.mark.slow
def test_dask_equals_serial_and_resumes(serial, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = dict(n_workers=2, threads_per_worker=1, local_directory=str(tmp_path))
    loopback = dict(host="127.0.0.1", dashboard_address=None)
    loopback["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    first = run(**STUDY, replicates=1, path=tmp_path / "study")
    with distributed.LocalCluster(**options, **loopback) as cluster, cluster.get_client() as client:
        assert_same(run(**STUDY, executor=client), serial)
        resumed = run(**STUDY, executor=client, path=tmp_path / "study")
    assert_same(resumed, serial)
    assert set(first.runs["seconds"]) < set(resumed.runs["seconds"])


def test_no_rival_gains_from_censoring(shop, method):
    lines = shop.observations.assign(side=np.where(shop.observations["value"] < 1, "left", "none"))
    fit, seen = method(1, draws=10, tune=5, chains=1), []

    class Spy:
        def __init__(self, data):
            pass

        def predict(self, cells):
            seen.extend(cells.columns)
            return np.zeros(len(cells))

    methods = {"ours": fit, "spy": Spy, "naive": lambda data: fit(shop.data(data.to_frame()))}
    data = shop.data(lines, censored="side")
    with pytest.warns(UserWarning, match="'naive' failed"):
        table = validate(methods, data, folds=2)
    assert set(seen) == {"user", "item"} and "censored=" in table.loc["naive", "failure"]
    assert table.attrs["ranked_by"] == "concordance"
    assert table["concordance"].iloc[0] > table["concordance"].iloc[1]
    lines.loc[lines["value"] == 2, "side"] = "right"  # which leaves the order unknown
    with pytest.raises(ValueError, match=r"cannot be ranked.*'spy'"):
        validate(methods, shop.data(lines, censored="side"), folds=2)
