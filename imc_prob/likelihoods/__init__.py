"""Noise models: the law of an observation y given its latent value x.

`IMC` takes one of these objects, or its ``name`` for the defaults, as in ``"gaussian"``,
``"student_t"`` or ``"negative_binomial"``. Their constructors and fields are public; their methods
serve the engines and may change.
"""

from imc_prob.likelihoods import _auto as _auto
from imc_prob.likelihoods._bernoulli import Bernoulli as Bernoulli
from imc_prob.likelihoods._binomial import Binomial as Binomial
from imc_prob.likelihoods._each import Each as Each
from imc_prob.likelihoods._gaussian import Gaussian as Gaussian
from imc_prob.likelihoods._hurdle import Hurdle as Hurdle
from imc_prob.likelihoods._laplace import Laplace as Laplace
from imc_prob.likelihoods._lognormal import LogNormal as LogNormal
from imc_prob.likelihoods._negative_binomial import NegativeBinomial as NegativeBinomial
from imc_prob.likelihoods._ordinal import Ordinal as Ordinal
from imc_prob.likelihoods._poisson import Poisson as Poisson
from imc_prob.likelihoods._skew_t import SkewT as SkewT
from imc_prob.likelihoods._student_t import StudentT as StudentT

__all__ = [name for name in dir() if name[0].isupper()]
