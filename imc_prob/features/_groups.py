"""A side's feature groups: from the user's list to learned bases, and to any id's values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._support.threads import single_threaded_blas
from imc_prob._support.types import Array
from imc_prob._tables.columns import Columns, has_columns, is_table, settled, show_some
from imc_prob._tables.feature_tables import Lines, Listing
from imc_prob._tables.marks import Marks
from imc_prob.features._base import Basis, BasisLines, FeatureGroup, Recipe, Training
from imc_prob.features._gaps import GapsRecipe
from imc_prob.features._kernel import Kernel, KernelRecipe, NeighboursRecipe
from imc_prob.features._pattern import PatternRecipe
from imc_prob.features._similarities import Similarities
from imc_prob.features._smooth import SmoothRecipe
from imc_prob.features._tags import Tags, TagsRecipe

RECIPES: dict[str, type[Recipe]] = {
    recipe.kind: recipe
    for recipe in (KernelRecipe, SmoothRecipe, TagsRecipe, PatternRecipe, GapsRecipe)
}
# A model names further variables by adding these to a key, so keys must differ by more.
_ENDINGS = re.compile(r"(_basis|_bias|_sd|_z)+$")


class FeatureInput(NamedTuple):
    """What the user gave as a side's features."""

    table: Any  # or an array, or None
    groups: list[FeatureGroup]
    title: str
    order: pd.Index | None = None  # a matrix's labels, which a kernel without any follows

    @classmethod
    def read(cls, source: Any, title: str) -> Self:
        """Tell the table from the groups. A list of lists of numbers is a matrix."""
        if isinstance(source, cls):
            return source
        if isinstance(source, list | tuple | pd.Index) and any(isinstance(x, str) for x in source):
            raise TypeError(f"{title} takes a table, not names of columns: give table[names].")
        is_list = isinstance(source, list | tuple) and (
            not source or any(is_table(x) or isinstance(x, FeatureGroup | type) for x in source)
        )
        parts = [settled(part) for part in (source if is_list else [source]) if part is not None]
        for name in (part.__name__ for part in parts if isinstance(part, type)):
            raise TypeError(f"{title} has the class {name}. Call it: {name}(...).")
        tables = [part for part in parts if not isinstance(part, FeatureGroup)]
        if len(tables) > 1:
            raise ValueError(
                f"{title} takes one table beside the groups of ip.features, but has {len(tables)} "
                "other items. Merge tables into one, and wrap similarities in ip.features.Kernel."
            )
        groups = [part for part in parts if isinstance(part, FeatureGroup)]
        return cls(tables[0] if tables else None, groups, title)

    def kernels(self, id_name: str) -> list[Similarities]:
        sources = [each.similarities for each in self.groups if isinstance(each, Kernel)]
        names = [_numbered("kernel", k, " ") for k in range(len(sources))]
        return [
            Similarities(source, id_name, f"The {name} of {self.title}", self.order)
            for source, name in zip(sources, names, strict=True)
        ]

    def listing(self, id_name: str, marks: Marks) -> Listing:
        """Give the table or, if there is none, the first kernel's ids as one."""
        table, title = self.table, self.title
        if table is None and (kernels := self.kernels(id_name)):
            kernels[0].own_columns()
            table, title = pd.DataFrame({id_name: kernels[0].lines}), f"The kernel of {title}"
        tags = {self._headers(each)[0]: each.sep for each in self.groups if isinstance(each, Tags)}
        return Listing(table, title, tags, marks)

    def _headers(self, group: FeatureGroup) -> tuple[str, ...]:
        if group.columns and has_columns(self.table):
            table, role = Columns(self.table, self.title), f"named by {group.kind.title()}"
            return tuple(table.require(name, role) for name in group.columns)
        if group.columns and (self.table is None or group.kind == "tags"):
            raise ValueError(
                f"{group.kind.title()} reads {show_some(group.columns)} from a table of "
                f"features. Give both, as in {self.title}=[table, {group.kind.title()}(...)]."
            )
        return group.columns

    def recipes(self, lines: Lines) -> list[Recipe]:
        """Check each group against the observed ids and their lines of the table."""
        recipes: list[Recipe] = []
        kernels = enumerate(self.kernels(str(lines.ids.name)))
        for group in self.groups:
            if isinstance(group, Kernel):
                k, kernel = next(kernels)
                name, key = _numbered("kernel", k, " "), _numbered("kernel", k, "_")
                with single_threaded_blas():
                    own = KernelRecipe.read(name, key, kernel, lines.ids)
                recipes += [own, NeighboursRecipe.of(own)] if group.neighbours else [own]
                continue
            columns = self._headers(group)
            name = f"{group.kind}({', '.join(columns)})" if columns else group.kind
            if name in [recipe.name for recipe in recipes]:
                raise ValueError(f"{self.title} has {name} twice.")
            self._check_columns(group.kind, columns, lines)
            stem = re.sub(r"[\W_]+", "_", name, flags=re.ASCII).strip("_")
            keys = (_numbered(stem, k, "_") for k in range(len(recipes) + 1))
            taken = {_ENDINGS.sub("", recipe.key) for recipe in recipes}
            key = next(key for key in keys if _ENDINGS.sub("", key) not in taken)
            recipes.append(RECIPES[group.kind](name, key, columns=columns))
        return recipes

    def _check_columns(self, kind: str, columns: tuple[str, ...], lines: Lines) -> None:
        kinds = {feature.name: feature.kind for feature in lines.features}
        for name in columns:
            if name not in kinds:
                raise ValueError(
                    f"{kind.title()} needs {name!r} among the features of {self.title}, which are "
                    f"{show_some(kinds, 20)}. To use the ids, copy them to another column."
                )
            if kind == "smooth" and kinds[name] not in ("number", "date"):
                raise ValueError(
                    f"Smooth needs numbers or dates, but {name!r} in {self.title} has labels."
                )


@dataclass(frozen=True, eq=False)
class LearnedGroups:
    """A side's recipes, and what each has learned: None if there was nothing to learn."""

    recipes: tuple[Recipe, ...] = ()
    learned: tuple[Basis | None, ...] = ()

    @classmethod
    def learn(cls, recipes: Sequence[Recipe], training: Training) -> Self:
        with single_threaded_blas():  # so that the bases do not depend on the threads
            return cls(tuple(recipes), tuple(recipe.learn(training) for recipe in recipes))

    @property
    def active(self) -> list[tuple[Recipe, Basis]]:
        """The groups that have a basis."""
        pairs = zip(self.recipes, self.learned, strict=True)
        return [(recipe, basis) for recipe, basis in pairs if basis is not None]

    @property
    def bases(self) -> tuple[Basis, ...]:
        return tuple(basis for _, basis in self.active)

    @property
    def kernels(self) -> list[KernelRecipe]:
        """The kernels that have a basis."""
        return [recipe for recipe, _ in self.active if isinstance(recipe, KernelRecipe)]

    @property
    def columns(self) -> set[str]:
        """The table's columns that the bases read."""
        return {name for recipe, _ in self.active for name in recipe.columns}

    def with_gaps(self, other: "LearnedGroups | None") -> Self:
        """Replace the groups for gaps, which come last, with those of another, or with none."""
        pairs = [
            (recipe, basis)
            for groups, wanted in ((self, False), (other or LearnedGroups(), True))
            for recipe, basis in zip(groups.recipes, groups.learned, strict=True)
            if isinstance(recipe, GapsRecipe) == wanted
        ]
        return type(self)(*zip(*pairs, strict=True))

    def with_bases(self, bases: Sequence[Basis]) -> Self:
        """Put in bases from the same inputs, and drop any neighbours that they are without."""
        theirs = {basis.key: basis for basis in bases}
        pairs = [
            (recipe, own and _with_anchors(theirs.get(own.key, own), own))
            for recipe, own in zip(self.recipes, self.learned, strict=True)
            if recipe.key in theirs or not isinstance(recipe, NeighboursRecipe)
        ]
        return type(self)(*zip(*pairs, strict=True))

    def with_new(self, given: FeatureInput, observed: pd.Index, *, keep: bool = False) -> Self:
        """Let the kernels know new ids: for one prediction, or to `keep` them beside the old."""
        if not (new := given.kernels(str(observed.name))):
            return self
        recipes, learned = list(self.recipes), list(self.learned)
        own = [(k, each) for k, each in enumerate(recipes) if isinstance(each, KernelRecipe)]
        if len(new) != len(own):
            count = "1 Kernel" if len(new) == 1 else f"{len(new)} Kernels"
            had = f"{len(own)}. Give one for each, in the same order" if own else "none"
            raise ValueError(f"{given.title} has {count}, but the fit had {had}.")
        for (k, recipe), kernel in zip(own, new, strict=True):
            if (basis := learned[k]) is not None:
                extended = recipe.with_new(basis, kernel, observed)
                cold = kernel.lines[extended.places(kernel.lines) >= 0]
                extended.check_lines(basis, cold, kernel.title)
                if keep:
                    extended, basis = recipe.merged(basis, extended, kernel)
                recipes[k], learned[k] = extended, basis
                if k + 1 < len(recipes) and isinstance(recipes[k + 1], NeighboursRecipe):
                    recipes[k + 1], near = NeighboursRecipe.of(extended), learned[k + 1]
                    learned[k + 1] = near and _with_anchors(near, basis)
        return type(self)(tuple(recipes), tuple(learned))

    def lines(self, position: Array, cold: Lines, title: str) -> tuple[BasisLines, ...]:
        """Give the values of observed ids at their `position`, and of a `cold` id at each -1."""
        found, is_cold = [], position < 0
        for recipe, basis in self.active:
            values, leftover = basis.values[position[~is_cold]], np.zeros(len(position))
            if is_cold.any():
                new = recipe.extend(basis, cold, title)
                stack = sparse.vstack if sparse.issparse(values) else np.vstack
                values = stack([values, new.values])[np.argsort(np.argsort(is_cold, kind="stable"))]
                leftover[is_cold] = new.leftover
            found.append(BasisLines(values, leftover))
        return tuple(found)


def _with_anchors(basis: Basis, like: Basis) -> Basis:
    """Number a kernel's anchors as another basis does, whose recipe it is to go with."""
    used = {"used": like.rule["used"]} if "used" in like.rule else {}
    return replace(basis, rule={**basis.rule, **used})


def _numbered(name: str, k: int, space: str) -> str:
    return f"{name}{space}{k + 1}" if k else name
