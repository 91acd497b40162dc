"""What `to_pymc` added to a model, and whether it is still there as it was built."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile.ops import view_op
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import tensor_copy
from pytensor.tensor.random.type import RandomType

from imc_prob._model.problem import Problem
from imc_prob._pymc.cells import check_cells
from imc_prob._pymc.graph import OBSERVED


class EditedModelError(ValueError):
    """The Gibbs sampler's conditionals are not those of this PyMC model. It takes the reason."""

    def __str__(self) -> str:
        return f"GibbsStep cannot sample this model: {self.args[0]}."


@dataclass(frozen=True, eq=False)
class Built:
    """The variables as they were built. Each carries this on its tag, which copies inherit."""

    problem: Problem
    free: dict[str, Any]  # by name, without the model's prefix
    transforms: dict[str, Any]
    observed: Any
    values: Any  # the constant that it is observed at
    offset: Any  # the user's expression, or None

    def check(self, model: pm.Model) -> Any:
        """Raise `EditedModelError` unless our conditionals hold; give the model's offset."""
        data = {v.name: v.get_value() for v in model.data_vars if isinstance(v, SharedVariable)}
        check_cells(self.problem, self.observed.name.removesuffix(OBSERVED), data)
        current = {name: _find(model, rv, model.free_RVs) for name, rv in self.free.items()}
        observed = _find(model, self.observed, model.observed_RVs)
        if not _same_constant(self.values, model.rvs_to_values[observed]):
            raise EditedModelError(f"the observed values of {observed.name!r} were changed")
        for name, rv in current.items():
            if model.rvs_to_transforms[rv] is not self.transforms[name]:
                raise EditedModelError(f"the transform of {rv.name!r} was changed")
        matcher = _Matcher({self.free[name]: rv for name, rv in current.items()}, self.offset)
        for built, rv in [*matcher.pairs.items(), (self.observed, observed)]:
            if not matcher.same_node(built, rv):
                raise EditedModelError(f"the distribution of {rv.name!r} was changed")
        offset = matcher.pairs.get(self.offset)
        _check_private(model, list(current.values()), observed, offset)
        return offset


def built_of(rv: Any) -> Built | None:
    return getattr(rv.tag, "imc_built", None)


def all_built(rvs: Iterable[Any]) -> list[Built]:
    return [built for built in dict.fromkeys(map(built_of, rvs)) if built is not None]


def _find(model: pm.Model, built: Any, among: list[Any]) -> Any:
    for rv in among:
        if rv.name == built.name:
            return rv
    role = "a free" if among is model.free_RVs else "an observed"
    raise EditedModelError(f"{built.name!r} is no longer {role} variable")


def _same_constant(built: Any, current: Any) -> bool:
    both = isinstance(built, Constant) and isinstance(current, Constant)
    return both and (built is current or np.array_equal(built.data, current.data))


def _unwrap(variable: Any) -> Any:
    """Skip the identity operations of Deterministics, which copying a model moves about."""
    while variable.owner is not None and variable.owner.op in (tensor_copy, view_op):
        variable = variable.owner.inputs[0]
    return variable


class _Matcher:
    """Compares the graph that was built with a model's, which may be an edited copy of it."""

    def __init__(self, pairs: dict[Any, Any], offset: Any) -> None:
        self.pairs, self._offset = pairs, offset

    def same_node(self, built: Any, current: Any) -> bool:
        first, second = built.owner, current.owner
        if second is None or first.op != second.op or built.index != current.index:
            return False
        same_count = len(first.inputs) == len(second.inputs)
        return same_count and all(map(self._same, first.inputs, second.inputs))

    def _same(self, built: Any, current: Any) -> bool:
        built, current = _unwrap(built), _unwrap(current)
        if built in self.pairs:
            return self.pairs[built] is current
        if built is self._offset:  # the user's own, so anything may stand here
            self.pairs[built] = current
            return True
        if isinstance(built.type, RandomType):
            return True
        if isinstance(built, SharedVariable):  # the cells, whose values are checked by name
            return isinstance(current, SharedVariable) and current.name == built.name
        if built.owner is None:
            return _same_constant(built, current)
        return self.same_node(built, current)


def _check_private(model: pm.Model, ours: list[Any], observed: Any, offset: Any) -> None:
    """Require that no other factor of the density involves our variables."""
    private = {rv: rv for rv in ours} | {model.rvs_to_values[rv]: rv for rv in ours}
    others = [rv for rv in model.basic_RVs if rv not in private and rv is not observed]
    users = [(repr(rv.name), rv.owner.inputs) for rv in others]
    users += [(f"the potential {each.name!r}", [each]) for each in model.potentials]
    users += [] if offset is None else [("the offset", [offset])]
    for user, inputs in users:
        for each in ancestors(inputs, blockers=model.basic_RVs):
            if each in private:
                raise EditedModelError(f"{user} depends on {private[each].name!r}")
