"""A study's methods and settings: checked, spelled out, and named by what they hold."""

import hashlib
import inspect
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, is_dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from imc_prob._imc import IMC, spec_of
from imc_prob._theory.simulation import complete_setting

_PAIRS = ("shape", "n_features", "coefficient_range")


@dataclass(frozen=True)
class Method:
    """A model, and how to fit it."""

    model: IMC
    call: str  # "fit" or "fit_map"
    options: dict[str, Any]

    def matched(self, setting: Mapping[str, Any], names: Iterable[str]) -> "Method":
        """Give the model some of a setting's values."""
        return replace(self, model=replace(self.model, **{name: setting[name] for name in names}))


def read_methods(models: Any) -> dict[str, Method]:
    """Read a dict of models, their bound ``fit`` or ``fit_map``, or partials of those."""
    if isinstance(models, list | tuple):
        raise TypeError('Give several models as a dict by name, such as {"gaussian": model}.')
    if not isinstance(models, Mapping):
        method = _read_method("models", models)
        return {"posterior" if method.call == "fit" else "estimate": method}
    if not models:
        raise ValueError("models is empty.")
    for name in models:
        if not isinstance(name, str):
            raise TypeError(f"The names in models must be strings, not {name!r}.")
    return {name: _read_method(f"models[{name!r}]", each) for name, each in models.items()}


def _read_method(title: str, given: Any) -> Method:
    call = given.fit if isinstance(given, IMC) else given
    options: dict[str, Any] = {}
    if isinstance(given, partial) and not given.args:
        call, options = given.func, dict(given.keywords)
    model = getattr(call, "__self__", None)
    if not isinstance(model, IMC) or call.__name__ not in ("fit", "fit_map"):
        raise TypeError(
            f"{title} must be an IMC, its fit or fit_map, or such as "
            f"functools.partial(model.fit, draws=500), not {given!r}."
        )
    if "random_seed" in options:
        raise ValueError(f"{title} sets random_seed, but the study gives each run its own.")
    try:
        inspect.signature(call).bind(None, **options)
    except TypeError as error:
        raise TypeError(f"{title}: {call.__name__} {error}.") from None
    return Method(model, call.__name__, options)


def read_settings(settings: Any) -> tuple[list[str], list[dict[str, Any]]]:
    """Give the names that the user set, and every distinct setting of the grids in full."""
    grids = [settings] if isinstance(settings, Mapping) else settings
    if not isinstance(grids, Sequence) or not all(isinstance(grid, Mapping) for grid in grids):
        raise TypeError(
            "settings must be a dict of simulate's arguments, with a list for each that varies, "
            f"or a list of such dicts, not {settings!r}."
        )
    distinct: dict[str, dict[str, Any]] = {}
    for grid in grids:
        for values in itertools.product(*(_axis(*item) for item in grid.items())):
            setting = complete_setting(dict(zip(grid, values, strict=True)))
            distinct.setdefault(digest(setting), setting)
    if not distinct:
        raise ValueError("settings is empty.")
    return list(dict.fromkeys(name for grid in grids for name in grid)), list(distinct.values())


def _axis(name: str, given: Any) -> list[Any]:
    if not isinstance(given, list | range | np.ndarray):
        return [given]
    values = given.tolist() if isinstance(given, np.ndarray) else given
    if len(values) == 0:
        raise ValueError(f"settings[{name!r}] is empty.")
    if name in _PAIRS and all(isinstance(each, Real) for each in values):
        raise TypeError(
            f"settings[{name!r}] is a list, so it is read as an axis of the grid, but each {name} "
            "is a pair. Write one pair as a tuple, and several as a list of tuples."
        )
    return [tuple(each) if isinstance(each, list) else each for each in values]


def as_plain(value: Any) -> Any:
    """Spell a value as JSON that is equal whenever the values are."""
    if isinstance(value, IMC):
        return as_plain(spec_of(value).to_json())
    if isinstance(value, Method):
        return as_plain(vars(value))
    if is_dataclass(value) and not isinstance(value, type):
        return as_plain({"class": type(value).__name__, **asdict(value)})
    if isinstance(value, Mapping):
        return {name: as_plain(each) for name, each in value.items()}
    if isinstance(value, tuple | list | np.ndarray):
        return [as_plain(each) for each in value]
    if isinstance(value, Real):
        return int(float(value)) if float(value).is_integer() else float(value)
    return value if isinstance(value, str | None) else repr(value)


def digest(*values: Any) -> str:
    """Hash values to 32 hexadecimal digits."""
    return hashlib.sha256(json.dumps(as_plain(values), sort_keys=True).encode()).hexdigest()[:32]
