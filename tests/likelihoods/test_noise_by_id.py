"""A dispersion for each id, and the ties that would take an id's scale to zero."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import imc_prob as ip
from imc_prob import likelihoods as lk
from imc_prob._data import records_of
from imc_prob.likelihoods._noise_scales import step_factors

QUICK = {"draws": 150, "tune": 100, "thin": 1, "chains": 1, "cores": 1, "progressbar": False}
QUICK |= {"compute_convergence_checks": False}
HEAVY = [lk.StudentT, lk.Laplace, lk.SkewT]


@pytest.mark.parametrize("side", ["row", "col"])
def test_clumped_and_even_counts_each_get_their_own_intervals(side):
    rng, dispersion = np.random.default_rng(0), np.tile([0.5, 25], (90, 5))
    mean = np.exp(3 + np.outer(rng.normal(size=90), rng.normal(0, 0.4, 10)))
    if side == "row":
        mean, dispersion = mean.T, dispersion.T
    chance = dispersion / (dispersion + mean)
    data = ip.Data.from_matrix(rng.negative_binomial(dispersion, chance))
    post = ip.IMC(1, likelihood=lk.NegativeBinomial(scale_by=side)).fit(data, **QUICK)
    found, law = post.predict(data.to_frame()), stats.nbinom(dispersion.ravel(), chance.ravel())
    covered = pd.Series(law.cdf(found["upper"]) - law.cdf(found["lower"] - 1))
    assert covered.groupby(dispersion.ravel()).mean().between(0.87, 0.97).all()


def test_a_simulation_needs_one_dispersion():
    sizes = {"shape": (9, 9), "n_features": (2, 2), "rank": 1, "n_observed": 40}
    with pytest.raises(ValueError, match="needs one dispersion"):
        ip.simulate(**sizes, likelihood=lk.NegativeBinomial(2, scale_by="col"))


def with_ties(shape, ids, ties):
    y = np.random.default_rng(0).standard_t(4, shape)
    y[:ids, :ties] = 0
    return pd.DataFrame(y, index=[f"m{k}" for k in range(shape[0])])


def resolve(likelihood, matrix):
    return likelihood.resolve(records_of(ip.Data.from_matrix(matrix)), True)


@pytest.mark.parametrize("family", HEAVY)
@pytest.mark.parametrize("scale", [None, 1.0])
@pytest.mark.parametrize("ties", [((200, 20), 1, 11), ((60, 4), 12, 3), ((100, 2), 40, 2)])
def test_ids_of_mostly_tied_values_are_refused_where_they_have_a_scale(family, scale, ties):
    matrix = with_ties(*ties)
    for side, other, table in (("row", "col", matrix), ("col", "row", matrix.T)):
        for scale_by in (side, "both"):
            with pytest.raises(ValueError, match=f"tied within {side}='m0'.*collapse"):
                resolve(family(scale, scale_by=scale_by), table)
        resolve(family(scale, scale_by=other), table)
        resolve(lk.Gaussian(scale, scale_by=side), table)


@pytest.mark.parametrize("family", HEAVY)
def test_a_mostly_tied_matrix_is_refused(family):
    with pytest.raises(ValueError, match=r"Most values are tied at 0\.5"):
        resolve(family(), with_ties((30, 20), 0, 0).clip(lower=0.5))


@pytest.mark.slow
@pytest.mark.parametrize("ties", [((60, 10), 1, 9), ((60, 4), 3, 4), ((8, 60), 2, 30)])
def test_the_ties_that_are_allowed_leave_their_scales_standing(ties):
    model = ip.IMC(1, likelihood=lk.StudentT(scale_by="row"))
    factors = model.fit(
        ip.Data.from_matrix(with_ties(*ties)), **QUICK | {"tune": 500}
    ).idata.factors
    assert (factors["scale"] * np.exp(factors["row_log_scale"])).median("draw").min() > 0.1


def test_values_at_a_limit_are_not_ties():
    table = ip.Data.from_matrix(with_ties((8, 40), 2, 30)).to_frame()
    table["side"] = np.where(table["value"] == 0, "left", "none")
    outcome = lk.StudentT(scale_by="row").resolve(records_of(ip.Data(table, censored="side")), True)
    assert outcome.censored.size == 60


def test_steps_that_see_no_data_keep_the_factors_prior():
    outcome = resolve(lk.NegativeBinomial(2, scale_by="col"), np.arange(4).reshape(2, 2))
    rng, params, sds = np.random.default_rng(0), outcome.start, []
    for _ in range(10_000):
        step_factors(rng, outcome, "dispersion", None, lambda _: np.zeros(4), 1.0, params)
        sds.append(params["col_log_scale_sd"])
    assert stats.kstest(sds[::25], lambda sd: 2 * stats.t.cdf(sd, 4) - 1).pvalue > 1e-4
