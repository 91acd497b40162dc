"""What a likelihood accepts, refuses and remarks on, before any fitting."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import imc_prob as ip
from imc_prob._imc import spec_of
from imc_prob._model.problem import Problem

pytestmark = pytest.mark.filterwarnings("error")
BITS = np.array([[1, 0, 1], [0, 0, 1]])


def resolve(matrix, likelihood, **marks):
    model = ip.IMC(rank=1, likelihood=likelihood)
    return Problem.build(spec_of(model), ip.Data.from_matrix(matrix, **marks))


@pytest.mark.parametrize("matrix", [BITS, BITS == 1, 2 * BITS - 1])
def test_one_bit_values_have_three_spellings(matrix):
    assert_array_equal(resolve(matrix, "bernoulli").outcome.y, BITS.ravel())


@pytest.mark.parametrize(
    ("likelihood", "value"),
    [("bernoulli", 2), ("bernoulli", -1), ("poisson", -1), ("negative_binomial", 0.5)],
)
def test_a_value_outside_the_likelihood_is_named(likelihood, value):
    matrix = BITS.astype(float)
    matrix[1, 2] = value
    with pytest.raises(ValueError, match=f"row=1, col=2 has the value {value}"):
        resolve(matrix, likelihood)


@pytest.mark.parametrize("value", [1, 0, -1, True])
def test_bits_of_one_kind_are_refused(value):
    with pytest.raises(ValueError, match="Both kinds are needed"):
        resolve(np.full((2, 3), value), "bernoulli")


@pytest.mark.parametrize("likelihood", ["student_t", "laplace"])
@pytest.mark.parametrize("sign", [1, -1])
def test_mostly_tied_values_point_to_censoring(likelihood, sign):
    values = np.arange(100.0).reshape(10, 10)
    with pytest.raises(ValueError, match=f"tied at {sign * 50}.*censored="):
        resolve(sign * np.maximum(values, 50), likelihood)
    resolve(sign * np.maximum(values, 49), likelihood)
    resolve(sign * np.maximum(values, 50), "gaussian")


@pytest.mark.parametrize("likelihood", ["gaussian", "poisson", "lognormal"])
def test_values_that_are_all_the_same_are_refused(likelihood):
    with pytest.raises(ValueError, match=r"Every value is the same, 7,.*real=7"):
        resolve(np.full((2, 3), 7), likelihood)
    assert resolve(np.full((2, 3), 7), likelihood, real=7).outcome.y.size == 6


def test_lines_that_are_all_censored_need_both_sides():
    table = {"row": [0, 1], "col": 0, "value": [1, 2]}
    spec = spec_of(ip.IMC(rank=1))
    Problem.build(spec, ip.Data(table | {"side": ["right", "left"]}, censored="side"))
    with pytest.raises(ValueError, match="censored on the same side"):
        Problem.build(spec, ip.Data(table | {"side": "left"}, censored="side"))
