"""The choices that define a model, checked and stored as plain JSON."""

from dataclasses import asdict, dataclass, field
from typing import Any

from imc_prob import priors
from imc_prob._support.checks import check_choice, check_count
from imc_prob.likelihoods._base import Likelihood, from_json
from imc_prob.priors._base import Prior

LARGEST_RANK = 200
_PRIORS = {getattr(priors, name).name: getattr(priors, name) for name in priors.__all__}


def _as_prior(value: Any) -> Prior:
    if isinstance(value, str):
        check_choice("prior", value, list(_PRIORS))
        value = _PRIORS[value]()
    if not isinstance(value, Prior):
        raise TypeError(
            f"prior must be a name ({', '.join(map(repr, _PRIORS))}) or an object of "
            f"{priors.__name__}, not {value!r}."
        )
    return value


def as_prior_pair(value: Any) -> tuple[Prior, Prior]:
    """Turn a prior, its name or a pair of either into the priors of P and Q."""
    pair = value if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2:
        raise ValueError(f"prior must be one prior or a pair, for P and Q, not {value!r}.")
    first, second = map(_as_prior, pair)
    return first, second


@dataclass(frozen=True)
class Spec:
    """What the layers below `IMC` know of it."""

    rank: int
    likelihood: Likelihood
    priors: tuple[Prior, Prior]
    effects: str
    grows: bool = field(default=False, compare=False)  # whether the rank is left to the data
    chooses: bool = field(default=False, compare=False)  # and the likelihood

    def __post_init__(self) -> None:
        check_count("rank", self.rank)
        if self.rank > LARGEST_RANK:
            raise ValueError(f"rank must be at most {LARGEST_RANK}, not {self.rank}.")
        check_choice("effects", self.effects, ["none", "bias", "full"])

    def fields(self) -> dict[str, str]:
        """Describe the model, for printing."""
        first, second = self.priors
        return {
            "rank": f"{self.rank} (chosen from the data)" if self.grows else str(self.rank),
            "likelihood": self.likelihood.code,
            "prior": repr(first) if first == second else f"P: {first!r}, Q: {second!r}",
            "effects": self.effects,
        }

    def to_json(self) -> dict[str, Any]:
        pair: tuple[Any, Any] = self.priors
        return {
            "rank": self.rank,
            "likelihood": self.likelihood.to_json(),
            "priors": [{"name": each.name, **asdict(each)} for each in pair],
            "effects": self.effects,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Spec":
        first, second = (
            _PRIORS[each["name"]](**{key: value for key, value in each.items() if key != "name"})
            for each in stored["priors"]
        )
        likelihood = from_json(stored["likelihood"])
        return cls(stored["rank"], likelihood, (first, second), stored["effects"])
