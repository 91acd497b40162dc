"""Where quadrature cannot go: with effects from the prior, a draw given y is like the truth."""

import numpy as np
import pytest

import imc_prob as ip
from imc_prob._data import CellPositions
from imc_prob._results.act.conditional import EffectsLaw, draw_effects, squares
from imc_prob._results.act.redraw import _RENEWALS
from imc_prob.likelihoods._base import Outcome

L = ip.likelihoods
IDS, DRAWS, WIDTH = 400, 16, 11
# The noise is small beside the prior, which makes the laws far from normal.
CASES = {
    "censored": L.Gaussian(0.2),
    "laplace": L.Laplace(0.2),
    "student_t": L.StudentT(0.2, nu=2),
    "probit": L.Bernoulli("probit"),
    "probit, wide prior": L.Bernoulli("probit"),
    "poisson": L.Poisson(),
    "identity": L.Poisson("identity", x_min=0.1),
}


@pytest.mark.slow
@pytest.mark.parametrize("cells", [8, 20])
@pytest.mark.parametrize("case", CASES)
def test_a_draw_given_the_values_has_the_law_of_the_truth(case, cells):
    rng, likelihood = np.random.default_rng(0), CASES[case]
    owner, noise = np.repeat(np.arange(IDS), cells), likelihood.fixed_parameters()
    size = 1.2 if "wide" in case else 0.5
    slopes, truth = rng.normal(0, size, (owner.size, WIDTH)), rng.normal(size=(IDS, WIDTH))
    y, columns = likelihood.sample(rng, np.sum(slopes * truth[owner], axis=1), noise) * 1.0, {}
    if case == "censored":
        y, columns = np.maximum(y, 0.5), {"censored": -(y < 0.5).astype(np.int8)}
    at = CellPositions(owner, owner, columns)
    law = EffectsLaw(
        Outcome(likelihood, np.arange(y.size), y, at, (IDS, IDS), has_intercept=False),
        noise,
        at,
        y[:, None],
        likelihood.guess(y, columns)[0][:, None],
        owner,
        np.zeros((owner.size, DRAWS)),
        np.repeat(slopes[..., None], DRAWS, axis=2),
    )
    truth = np.repeat(truth[..., None], DRAWS, axis=2)
    drawn, stuck = draw_effects(rng, law, np.zeros(law.shape), True, _RENEWALS)
    assert stuck.mean() < 0.02
    others = np.roll(drawn, 1, axis=2)
    for statistic in (squares, law.log_density, lambda t: np.log(squares(t - others))):
        gap = (statistic(drawn) - statistic(truth)).mean(axis=1)
        assert abs(gap.mean()) < 4 * gap.std() / np.sqrt(IDS)
