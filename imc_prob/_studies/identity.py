"""Names for a study's parts that are equal in any process, whenever the parts are."""

import hashlib
import inspect
import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from numbers import Real
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._data import Data, records_of
from imc_prob._imc import IMC, spec_of
from imc_prob._studies.methods import Method

_CONSTANTS = (Real, str, tuple, type(None))


def as_plain(value: Any) -> Any:
    """Spell a value as JSON. A function is spelled by its name, and a large table by its hash."""
    if isinstance(value, IMC):
        return as_plain(spec_of(value).to_json())
    if isinstance(value, Method):
        return as_plain(vars(value))
    if isinstance(value, Data):
        return records_of(value).fingerprint()
    if is_dataclass(value) and not isinstance(value, type):
        given = {each.name: getattr(value, each.name) for each in fields(value) if each.init}
        return as_plain({"class": type(value).__name__, **given})
    if isinstance(value, Mapping):
        return {str(name): as_plain(each) for name, each in value.items()}
    if isinstance(value, np.ndarray) and (value.ndim > 1 and value.dtype.kind in "biuf"):
        return [*value.shape, hashlib.sha256(np.ascontiguousarray(value, float).data).hexdigest()]
    if isinstance(value, pd.DataFrame | pd.Series):
        return hashlib.sha256(pd.util.hash_pandas_object(value).to_numpy().data).hexdigest()
    if sparse.issparse(value):
        return as_plain([value.shape, np.vstack(sparse.find(value))])
    if isinstance(value, tuple | list | np.ndarray):
        return [as_plain(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    if isinstance(value, Real):
        return int(float(value)) if float(value).is_integer() else float(value)
    if isinstance(value, str | None):
        return value
    if isinstance(value, partial):
        return as_plain([value.func, value.args, value.keywords])
    if inspect.ismethod(value):
        return [as_plain(value.__self__), value.__name__]
    if hasattr(value, "__qualname__"):
        return value.__qualname__
    if " at 0x" in (text := repr(value)):  # an address differs from one process to the next
        return [type(value).__qualname__, as_plain(_constants(getattr(value, "__dict__", {})))]
    return text


def digest(*values: Any) -> str:
    """Hash values to 32 hexadecimal digits."""
    return hashlib.sha256(json.dumps(as_plain(values), sort_keys=True).encode()).hexdigest()[:32]


def code_of(function: Any) -> Any:
    """Spell a function's own code, its defaults and the constants that it closes over.

    What it calls, and the globals that it reads, are not followed.
    """
    if isinstance(function, partial):
        return code_of(function.func)
    if isinstance(function, CodeType):
        parts = [
            code_of(each) if isinstance(each, CodeType) else each for each in function.co_consts
        ]
        return digest(function.co_code.hex(), function.co_names, parts)
    if inspect.isfunction(function) or inspect.ismethod(function):
        enclosed = _constants(inspect.getclosurevars(function).nonlocals)
        defaults = {
            name: each.default for name, each in inspect.signature(function).parameters.items()
        }
        return digest(code_of(function.__code__), enclosed, _constants(defaults))
    owner = function if isinstance(function, type) else type(function)
    return digest([code_of(each) for each in vars(owner).values() if inspect.isfunction(each)])


def _constants(values: Mapping[str, Any]) -> dict[str, Any]:
    """Keep what cannot change as a study runs."""
    return {
        name: value
        for name, value in values.items()
        if isinstance(value, _CONSTANTS)
        or (is_dataclass(value) and type(value).__module__.startswith("imc_prob."))
    }
