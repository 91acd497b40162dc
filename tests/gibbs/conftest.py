"""Force the choice of sweep, and drop acceptance steps to see that the tests would notice."""

from types import SimpleNamespace

import numpy as np
import pytest

from imc_prob._gibbs import chain, corrected
from imc_prob.likelihoods import _ordinal


@pytest.fixture
def corrects(monkeypatch):
    monkeypatch.setattr(chain, "is_corrected", lambda *_: True)


@pytest.fixture
def augments(monkeypatch):
    monkeypatch.setattr(
        chain, "is_corrected", lambda problem: not hasattr(problem.likelihood, "augment")
    )


@pytest.fixture
def rough_flights(monkeypatch):
    """Take long steps with heavy masses. Good flights on tiny data are all but exact anyway."""
    leapfrog, begin = corrected.CorrectedSweep._leapfrog, corrected._begin

    def heavy(rng, half, other, z, w, base):
        begin(rng, half, other, z, 16 * w, base)

    def rough(self, rng, side, tuning_rate):
        self.log_steps[side] = np.log(1.8)
        return leapfrog(self, rng, side, 0.0)

    monkeypatch.setattr(corrected.CorrectedSweep, "_leapfrog", rough)
    monkeypatch.setattr(corrected, "_begin", heavy)
    monkeypatch.setattr(corrected, "_ANGLE", 3.6)
    monkeypatch.setattr(corrected, "_REPEATING", 0.0)  # which would move the same variables


@pytest.fixture
def careless_flights(monkeypatch):
    leapfrog = corrected.leapfrog
    # Only a flight that has blown up is undone, so that the tests fail by bias, not by overflow.
    monkeypatch.setattr(corrected, "leapfrog", lambda *arguments: leapfrog(*arguments[:-1], 50.0))


@pytest.fixture
def careless_cuts(monkeypatch):
    move = _ordinal.move_all

    def careless(rng, *arguments):
        draws = {"standard_normal": rng.standard_normal, "standard_exponential": lambda: np.inf}
        return move(SimpleNamespace(**draws), *arguments)

    monkeypatch.setattr(_ordinal, "move_all", careless)
