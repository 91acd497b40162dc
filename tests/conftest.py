import functools
import hashlib
import signal
import time

import numpy as np
import pandas as pd
import pytest

import imc_prob as ip

_SMALL = {"shape": (40, 30), "n_features": (6, 5), "rank": 2, "density": 0.3, "n_observed": 500}
_QUICK = {"draws": 100, "tune": 100, "chains": 2, "thin": 1, "cores": 1}
_QUIET = {"progressbar": False, "compute_convergence_checks": False}
_BEGAN = time.monotonic()


def pytest_addoption(parser):
    parser.addoption("--shuffle", metavar="KEY", help="take the tests in an order that KEY decides")
    parser.addoption("--minutes", type=float, help="skip the tests that have not begun by then")


def pytest_collection_modifyitems(config, items):
    if key := config.getoption("shuffle"):
        items.sort(key=lambda item: hashlib.sha256(f"{key} {item.nodeid}".encode()).digest())


def pytest_runtest_setup(item):
    minutes = item.config.getoption("minutes")
    if minutes is not None and time.monotonic() - _BEGAN > 60 * minutes:
        pytest.skip("The time is up.")


@pytest.fixture(scope="session")
def shop():
    """Small tables of counts with a category and a number on each side, and two cold ids."""
    rng = np.random.default_rng(0)
    users = pd.DataFrame(
        {"user": [f"u{k}" for k in range(21)], "age": rng.normal(40, 9, 21), "town": [*"abc"] * 7}
    )
    items = pd.DataFrame(
        {"item": range(13), "price": rng.gamma(2, size=13), "new": [0, 1] * 6 + [1]}
    )
    i, j = np.divmod(rng.choice(20 * 12, 170, replace=False), 12)
    x = 0.5 + (users["age"].to_numpy()[i] - 40) / 12 * (items["new"].to_numpy()[j] - 0.5)
    table = pd.DataFrame({"user": users["user"].to_numpy()[i], "item": j})
    table["value"] = rng.poisson(np.exp(x)).astype(float)
    cells = pd.DataFrame({"user": ["u1", "u20", "u2", "u20"], "item": [3, 3, 12, 12]})

    class Shop:
        observations, row_features, col_features, warm_and_cold = table, users, items, cells

        @staticmethod
        def data(observations=table, **changes):
            features = {"row_features": users, "col_features": items}
            return ip.Data(observations, row="user", col="item", **features | changes)

        @staticmethod
        def fit(model=None, data=None, **options):
            quick = {"draws": 40, "tune": 30, "chains": 2, "cores": 1, "progressbar": False}
            quick["compute_convergence_checks"] = False
            return (model or ip.IMC(2, likelihood="gaussian")).fit(
                data or Shop.data(), **quick | options
            )

    return Shop


@pytest.fixture(scope="session")
def simulate():
    return lambda **changes: ip.simulate(**_SMALL | changes)


@pytest.fixture(scope="session")
def method():
    """Give a model's fit, with short chains."""

    def build(rank=3, likelihood="gaussian", prior="spike_slab", effects="full", **options):
        model = ip.IMC(rank, likelihood=likelihood, prior=prior, effects=effects)
        return functools.partial(model.fit, **_QUICK | _QUIET | options)

    return build


@pytest.fixture(scope="session")
def sim(simulate):
    return simulate()


@pytest.fixture(scope="session")
def post(sim, method):
    return method()(sim.data)


@pytest.fixture
def interruptible():
    """Let Ctrl-C through even if the tests run as a background job, which ignores it."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)
