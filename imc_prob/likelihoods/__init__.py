"""Noise models: the law of an observation y given its latent value x.

`IMC` takes one of these objects, or its name for the defaults: ``"gaussian"``, ``"laplace"``,
``"student_t"``, ``"poisson"``, ``"negative_binomial"``, ``"bernoulli"``, ``"binomial"`` or
``"ordinal"``. Their constructors and fields are public; their methods serve the engines and
may change.
"""

from imc_prob.likelihoods._bernoulli import Bernoulli
from imc_prob.likelihoods._binomial import Binomial
from imc_prob.likelihoods._gaussian import Gaussian
from imc_prob.likelihoods._laplace import Laplace
from imc_prob.likelihoods._negative_binomial import NegativeBinomial
from imc_prob.likelihoods._ordinal import Ordinal
from imc_prob.likelihoods._poisson import Poisson
from imc_prob.likelihoods._student_t import StudentT

__all__ = [
    "Bernoulli",
    "Binomial",
    "Gaussian",
    "Laplace",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "StudentT",
]
