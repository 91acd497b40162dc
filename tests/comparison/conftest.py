import functools

import pytest

import imc_prob as ip

_SMALL = {"shape": (40, 30), "n_features": (6, 5), "rank": 2, "density": 0.3, "n_observed": 500}
_QUICK = {"draws": 100, "tune": 100, "chains": 2, "thin": 1, "cores": 1}
_QUIET = {"progressbar": False, "compute_convergence_checks": False}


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
