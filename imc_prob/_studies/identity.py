"""Names for a study's parts that are equal in any process, whenever the parts are."""

import dis
import hashlib
import importlib
import inspect
import json
import sys
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from functools import partial
from numbers import Real
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._data import Data, records_of
from imc_prob._imc import IMC, spec_of
from imc_prob._studies.methods import Method
from imc_prob.likelihoods import Gaussian
from imc_prob.likelihoods._base import Likelihood

_CONSTANTS = (Real, str, tuple, type(None))


def as_plain(value: Any) -> Any:
    """Spell a value as JSON. A function is spelled by its name, and a large table by its hash."""
    if isinstance(value, IMC):
        spec = spec_of(value)  # what is left to the data is spelled as its nominal value
        return as_plain((replace(spec, likelihood=Gaussian()) if spec.chooses else spec).to_json())
    if isinstance(value, Method):
        return as_plain(vars(value))
    if isinstance(value, Data):
        return records_of(value).fingerprint()
    if is_dataclass(value) and not isinstance(value, type):
        given = {each.name: getattr(value, each.name) for each in fields(value) if each.init}
        given = value.stored_fields() if isinstance(value, Likelihood) else given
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

    What it calls, and the globals that it reads, are left to `reach_of`.
    """
    if isinstance(function, partial):
        return code_of(function.func)
    if isinstance(function, CodeType):
        parts = [code_of(c) if isinstance(c, CodeType) else c for c in function.co_consts]
        return digest(function.co_code.hex(), function.co_names, parts)
    if inspect.isfunction(function) or inspect.ismethod(function):
        enclosed = _constants(inspect.getclosurevars(function).nonlocals)
        parameters = inspect.signature(function).parameters
        defaults = {name: each.default for name, each in parameters.items()}
        return digest(code_of(function.__code__), enclosed, _constants(defaults))
    owner = function if isinstance(function, type) else type(function)
    return digest([code_of(each) for each in vars(owner).values() if inspect.isfunction(each)])


def reach_of(value: Any, seen: dict[int, tuple[Any, str]] | None = None) -> str:
    """Hash all that a value leads to: its contents, and what the user's own code in it names."""
    if isinstance(value, Real | str | None):
        return repr(value)
    seen = {} if seen is None else seen
    if id(value) not in seen:
        seen[id(value)] = value, "a cycle"  # holding the value keeps its id its own
        parts = [reach_of(each, seen) for each in _parts(value)]
        seen[id(value)] = value, digest(sorted(parts) if isinstance(value, Set) else parts)
    return seen[id(value)][1]


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [*value, *value.values()]
    if isinstance(value, tuple | list | Set):
        return list(value)
    if isinstance(value, bytes | bytearray):
        return [hashlib.sha256(value).hexdigest()]
    if isinstance(value, Data | IMC):
        return [digest(value)]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, ModuleType | type) or inspect.isfunction(value):
        return _definition(value)
    if inspect.getattr_static(value, "__wrapped__", None):
        return [value.__wrapped__]
    try:  # what a copy would be made from
        made = value.__reduce_ex__(4)
    except Exception:  # a lock, an open file or the like
        return [type(value), getattr(value, "__dict__", None)]
    parts = [made] if isinstance(made, str) else made
    return [[*part] if isinstance(part, Iterator) else part for part in parts]


def _definition(value: Any) -> list[Any]:
    """Open a module, a class or a function. A library's is known by its name and version."""
    module = value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
    name = module.partition(".")[0]
    package, enclosed = sys.modules.get(name), []
    for cell in value.__closure__ or () if inspect.isfunction(value) else ():
        with suppress(ValueError):  # not yet assigned
            enclosed.append(cell.cell_contents)
    if name == "imc_prob" or name in sys.stdlib_module_names:
        return [value.__name__, enclosed]
    if "-packages" in str(getattr(package, "__file__", "")):
        return [module, value.__name__, vars(package).get("__version__"), enclosed]
    if not inspect.isfunction(value):
        own = {k: each for k, each in vars(value).items() if k[:2] != "__" or callable(each)}
        return [own, getattr(value, "__bases__", None)]
    defaults = value.__defaults__, value.__kwdefaults__, vars(value)
    return [code_of(value.__code__), defaults, enclosed, *_named(value.__code__, value.__globals__)]


def _named(code: CodeType, names: dict[str, Any]) -> Iterator[Any]:
    """Yield the globals that some code reads, and the modules that it imports."""
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _named(step.argval, names)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield names.get(step.argval)
        elif step.opname == "IMPORT_NAME":
            with suppress(ImportError, ValueError):  # relative, or on the workers alone
                yield importlib.import_module(step.argval)


def _constants(values: Mapping[str, Any]) -> dict[str, Any]:
    """Keep what cannot change as a study runs."""
    return {
        name: value
        for name, value in values.items()
        if isinstance(value, _CONSTANTS)
        or (is_dataclass(value) and type(value).__module__.startswith("imc_prob."))
    }
