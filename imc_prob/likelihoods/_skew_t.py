"""Skewed, heavy-tailed noise: the skew t of Jones and Faddy (2003).

It is a mixture of Gaussians too, but a strongly skewed one claims ten times what its values say
of x. So it takes the corrected sweep.
"""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import special

from imc_prob._support.checks import check_optional_positive
from imc_prob._support.laws import Law
from imc_prob._support.types import Array, Params, State
from imc_prob.likelihoods._base import Intercept, NoiseParameter, Outcome
from imc_prob.likelihoods._links import Link
from imc_prob.likelihoods._location_scale import LocationScale, dealt_probabilities
from imc_prob.likelihoods._noise_scales import scale_prior, step_factors
from imc_prob.likelihoods._scoring import Scorer, skew_t, skew_t_slope
from imc_prob.likelihoods._student_t import NU, StudentT

_SKEW = NoiseParameter("skew", Law("Normal", {"mu": 0.0, "sigma": 1.0}), 0.0)
_UPDATE_SHARE = 0.25  # of the sweeps: its parameters are dear to move, and mix faster than cells
_LARGEST_SKEW = 10  # the law has long since stopped changing, and its formulas start to cancel
_FLOORS = {"scale": 0.0, "nu": 2.0}  # these move as the logarithm of their excess
# For `newton_step`:
_NUDGE = 1e-6  # of finite differences, whose errors only shape the proposal
_DF = 8.0  # a normal proposal could not lead back to a far start, and so could not leave it
_STEEPEST = 6.0  # in root mean squares; an outlier's slope would overstate the curvature
_LONGEST = 1.0  # of the move to the proposal's centre


class _Shape(NamedTuple):
    """Noise z of scale 1 has ``t = mode + width z``, where t is as in `SkewT`.

    With ``r = sqrt(1 + t^2)``, the density is a multiple of ``(r + t)^(a - b) / r^(a + b + 1)``.
    """

    a: Any
    b: Any
    mode: Any
    width: Any

    @classmethod
    def of(cls, params: Params, exp: Any = np.exp) -> "_Shape":
        """Work it out from numbers, arrays or tensors."""
        skew = params["skew"]
        a, b = (params["nu"] / 2 * exp((abs(skew) + side * skew) / 2) for side in (1, -1))
        return cls(a, b, (a - b) / ((2 * a + 1) * (2 * b + 1)) ** 0.5, (a + b) ** 1.5 / (4 * a * b))

    @property
    def mean(self) -> Any:
        """That of t."""
        return (self.a - self.b) / 2 * special.poch(self.a, -0.5) * special.poch(self.b, -0.5)

    def t(self, z: Array) -> Array:
        return self.mode + self.width * z

    def z(self, odds: Array) -> Array:
        """Give it from B / (1 - B)."""
        return ((odds - 1) / (2 * np.sqrt(odds)) - self.mode) / self.width


@dataclass(frozen=True)
class SkewT(LocationScale):
    """Noise with one tail heavier than the other: the skew t of Jones and Faddy (2003).

    ``(y - x) / scale`` is ``(t - mode(t)) 4 a b / (a + b)^1.5``, where ``t = sinh(logit(B) / 2)``
    and ``B ~ Beta(a, b)``. The left tail has 2a degrees of freedom, and the right has 2b. So x is
    the most likely value, and the mean lies towards the heavier tail, by a multiple of the scale.
    With ``skew=0`` it is `StudentT`. It takes neither censored values nor precisions.

    Parameters
    ----------
    scale : float, optional
        The noise's scale. Learned if None.
    nu : float, optional
        The heavier tail's degrees of freedom, above 2 so that the variance is finite. If None they
        are learned, with ``1 / nu`` uniform on (0, 1/2).
    skew : float, optional
        ``ln(a / b)``, from -10 to 10, and positive if the right tail is the heavier. If None it is
        learned, under a standard normal prior.
    scale_by : {None, "row", "col", "both"}
        Multiply ``scale`` by a learned, partially pooled factor for each row, column or both.
    """

    scale: float | None = None
    _: KW_ONLY
    nu: float | None = None
    skew: float | None = None
    scale_by: str | None = None

    name: ClassVar[str] = "skew_t"
    scale_name: ClassVar[str] = "scale"
    learnable: ClassVar[tuple[str, ...]] = ("scale", "nu", "skew")
    roles: ClassVar[tuple[str, ...]] = ()  # a precision would change the mean
    heavy_tailed: ClassVar[bool] = True
    ignores_outliers: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_optional_positive("nu", self.nu)
        if self.nu is not None and self.nu <= 2:
            raise ValueError(f"nu must be above 2, so that there is a variance, not {self.nu}.")
        skew = 0 if self.skew is None else self.skew
        if not isinstance(skew, int | float | np.number) or not abs(skew) <= _LARGEST_SKEW:
            raise ValueError(f"skew must be a number within {_LARGEST_SKEW} of 0, not {skew!r}.")

    @property
    def mean_link(self) -> Link:
        if self.scale_by or None in (self.scale, self.nu, self.skew):
            return Link("shifted")
        return Link("shifted", lambda mean: mean - self.mean(np.zeros(1), self.fixed_parameters()))

    def _learned_parameters(self, outcome: Outcome) -> list[NoiseParameter]:
        shapes = [each for each in (NU, _SKEW) if getattr(self, each.name) is None]
        return super()._learned_parameters(outcome) + shapes

    def _standard_log_density(self, z: Array, params: Params) -> Array:
        a, b, _, width = shape = _Shape.of(params)
        t, constant = shape.t(z), np.log(width) - (a + b - 1) * math.log(2) - special.betaln(a, b)
        return constant + (a - b) * np.arcsinh(t) - (a + b + 1) / 2 * np.log1p(t * t)

    def _standard_cdf(self, z: Array, params: Params) -> Array:
        shape = _Shape.of(params)
        return special.betainc(shape.a, shape.b, special.expit(2 * np.arcsinh(shape.t(z))))

    def prob_above(self, value: float, x: Array, params: Params) -> Array:
        return super().prob_above(value, x, {**params, "skew": -params["skew"]})  # in the mirror

    def _noise(self, draws: int, params: Params) -> Array:
        both = np.array(np.broadcast_arrays(params["nu"], params["skew"]), float)
        return _dealt_noise(draws, both.tobytes())

    def _standard_weight(self, z: Array, params: Params) -> Array:
        a, b, mode, width = shape = _Shape.of(params)
        square = 1 + (t := shape.t(z)) ** 2
        lean = (a - b) * (t + mode) / (np.sqrt(square) + np.hypot(1, mode))
        return (a + b + 1 - lean) * width**2 / square

    def mean(self, x: Array, params: Params) -> Array:
        shape = _Shape.of(params)
        return x + self._scale(params, x) * ((shape.mean - shape.mode) / shape.width)

    def variance(self, x: Array, params: Params) -> Array:
        a, b, _, width = shape = _Shape.of(params)
        variance = ((a / (b - 1) + b / (a - 1) - 2) / 4 - shape.mean**2) / width**2
        return np.broadcast_to(variance * self._scale(params, x) ** 2, x.shape)

    def sample(self, rng: Generator, x: Array, params: Params) -> Array:
        shape = _Shape.of(params)
        odds = rng.standard_gamma(shape.a, x.shape) / rng.standard_gamma(shape.b, x.shape)
        return x + self._scale(params, x) * shape.z(odds)

    def fisher_information(self, x: Array, params: Params) -> Array:
        a, b, _, width = _Shape.of(params)
        n, product = a + b, 4 * a * b
        of_t = product * (product * (n - 1) + 5 * n * (n + 1) + 2) / special.poch(n, 4)
        return np.broadcast_to(of_t * (width / self._scale(params, x)) ** 2, x.shape)

    def update(
        self, rng: Generator, outcome: Outcome, x: Array, params: State, intercept: Intercept | None
    ) -> float | None:
        residuals = outcome.y - x

        def fit(given: Params) -> Array:
            scale = self._observed_scale(outcome, given)
            return self._standard_log_density(residuals / scale, given) - np.log(scale)

        if rng.random() < _UPDATE_SHARE:
            prior = None if self.scale else scale_prior(outcome.prior("scale")["beta"])
            step_factors(rng, outcome, "scale", prior, fit, 1.0, params)
        return self._step_together(rng, outcome, residuals, params, intercept or Intercept(0, 0))

    def _step_together(
        self, rng: Generator, outcome: Outcome, noise: Array, params: State, intercept: Intercept
    ) -> float | None:
        """Move the scale, nu, the skew and the intercept at once, since each offsets the others."""
        if not (names := [name for name in self.learnable if getattr(self, name) is None]):
            return None
        factors = self._observed_scale(outcome, params | {"scale": 1.0})
        priors = {
            "scale": lambda log: scale_prior(outcome.prior("scale")["beta"])(log),
            "nu": lambda log: log - 2 * math.log(outcome.prior("nu")["m"] + math.exp(log)),
            "skew": lambda skew: -((skew / outcome.prior("skew")["sigma"]) ** 2) / 2,
        }

        def read(point: Array) -> tuple[Params, float]:
            found = zip(names, point, strict=False)
            given = {k: _FLOORS[k] + math.exp(v) if k in _FLOORS else v for k, v in found}
            return params | given, point[-1] * outcome.spread if intercept.sd else 0.0

        def terms(point: Array) -> Array:
            given, shift = read(point)
            prior = sum(priors[name](value) for name, value in zip(names, point, strict=False))
            prior -= ((intercept.value + shift) / (intercept.sd or 1)) ** 2 / 2
            z = (noise - shift) / (factors * given["scale"])
            return self._standard_log_density(z, given) + (prior / z.size - np.log(given["scale"]))

        old = [math.log(params[k] - _FLOORS[k]) if k in _FLOORS else params[k] for k in names]
        given, shift = read(newton_step(rng, terms, np.array(old + [0.0] * bool(intercept.sd))))
        params.update(given)
        return shift

    def starter(self, outcome: Outcome) -> Outcome:
        symmetric = StudentT(self.scale, nu=self.nu, scale_by=self.scale_by)
        noise = tuple(each for each in outcome.noise if each.name != _SKEW.name)
        return replace(outcome, likelihood=symmetric, noise=noise)

    def scorer(self, outcome: Outcome, params: Params) -> Scorer:
        a, b, mode, width = _Shape.of(params)
        rate = width / self._observed_scale(outcome, params)
        return Scorer(skew_t, skew_t_slope, (outcome.y + mode / rate, rate, a - b), a + b + 1)

    def _pymc_family(self, x: Any, scale: Any, params: Params) -> tuple[str, dict[str, Any]]:
        import pymc as pm

        a, b, mode, width = _Shape.of(params, pm.math.exp)
        mu, sigma = x - scale * mode / width, scale / (width * (a + b) ** 0.5)
        return "SkewStudentT", {"mu": mu, "sigma": sigma, "a": a, "b": b}


@lru_cache(2)  # every block of a prediction asks for the same, and the quantiles are slow
def _dealt_noise(draws: int, nu_and_skew: bytes) -> Array:
    nu, skew = np.frombuffer(nu_and_skew).reshape(2, -1)
    shape = _Shape.of({"nu": nu, "skew": skew})
    share = special.betaincinv(shape.a, shape.b, dealt_probabilities(draws))
    return shape.z(share / (1 - share))


def newton_step(rng: Generator, terms: Callable[[Array], Array], old: Array) -> Array:
    """Move a point whose log density is the sum of ``terms``, and whose prior sds are about 1.

    The proposal is a Student-t around a Newton step. Its precision is the sum of the outer products
    of the terms' gradients, so with many terms it is close to an independent draw. Steep terms
    make its steps short, so far from the peak it needs bounded slopes, as heavy tails give.
    """

    def survey(point: Array) -> tuple[float, Array, Array]:
        here, unit = terms(point), np.eye(point.size)
        slopes = np.array([terms(point + _NUDGE * each) - here for each in unit]) / _NUDGE
        most = _STEEPEST * np.sqrt(np.einsum("kc,kc->k", slopes, slopes)[:, None] / here.size)
        usual = np.clip(slopes, -most, most)
        curvatures, axes = np.linalg.eigh(usual @ usual.T)
        root = axes * (np.maximum(curvatures, 0) + 1) ** -0.5
        step = root @ (slopes.sum(axis=1) @ root)
        return here.sum(), point + step / max(1, np.abs(step).max() / _LONGEST), root

    def log_proposal(point: Array, centre: Array, root: Array) -> float:
        white = np.linalg.solve(root, point - centre)
        return -np.linalg.slogdet(root)[1] - (_DF + old.size) / 2 * np.log1p(white @ white / _DF)

    before, centre, root = survey(old)
    new = centre + root @ rng.standard_normal(old.size) * np.sqrt(_DF / rng.chisquare(_DF))
    after, *back = survey(new)
    gain = after - before + log_proposal(old, *back) - log_proposal(new, centre, root)
    return new if gain > -rng.standard_exponential() else old
