"""One side of the matrix: its ids, its features, and finding both again at prediction."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._data.encoding import MISSING, Encoding, FeatureRange, hash_categories, learn_encoding
from imc_prob._support.types import Array, Matrix
from imc_prob._tables.columns import Columns, factorize, is_table, show, show_some
from imc_prob._tables.feature_tables import Lines, read_lines_like
from imc_prob._tables.ids import check_distinct, hash_texts, keys_of, match, merge_spellings
from imc_prob._tables.pairing import check_ids_are_meant
from imc_prob._tables.parsing import by_id
from imc_prob.features._base import Basis, BasisLines, Training
from imc_prob.features._gaps import MOST_DONORS, Gap, fill_gaps, gap_recipes
from imc_prob.features._groups import FeatureInput, LearnedGroups
from imc_prob.features._kernel import KernelRecipe
from imc_prob.features._tags import TagsRecipe

_BY_POSITION = " An array's lines are indexed by position, so stack new lines under the old ones."
_BY_KERNEL = " Give their similarities to the known ids as ip.features.Kernel(K_new)."


@dataclass(frozen=True, eq=False)
class Lookup:
    """The k distinct rows (or columns) that some cells belong to."""

    index: Array  # (cells,), into the k entities
    ids: pd.Index  # (k,), as the user spelled them
    position: Array  # (k,), place in Entities.ids, or -1 when cold
    features: Matrix | None  # (k, r1), as Entities.features
    keys: Array  # (k,) uint64, stable hash of the id
    unseen: Matrix  # CSR (k, L), marks of categories that the fit never met
    unseen_keys: Array  # (L,) uint64, stable hash of the column and category
    bases: tuple[BasisLines, ...] = ()  # one for each of Entities.bases
    gaps: Mapping[int, Gap] = field(default_factory=dict)  # of cold ids, by their place in `ids`


class KnownIds(NamedTuple):
    """The listed ids, and after them those that come with features given at prediction."""

    ids: pd.Index
    keys: pd.Index
    groups: LearnedGroups  # whose kernels know the new ids
    new: Lines | None  # the given features of cold ids
    new_places: Array  # of those, in `ids`


class Entities:
    """The rows, or the columns, of a data set, whose id column is ``name``.

    ``ids`` (n,) are those with observations, and ``listed_ids`` are all; both in canonical order.
    They are ``positional`` if they are positions in a matrix. ``features`` (n, r1) is dense, CSR or
    None; it is encoded, but neither centred nor scaled. A model may centre and scale the columns
    that ``is_numeric`` (r1,) marks. The others keep their zero.
    """

    def __init__(
        self,
        side: str,
        lines: Lines,
        observed: Array,
        positional: bool,
        encoding: Encoding | None = None,
        groups: LearnedGroups | None = None,
    ) -> None:
        """Take raw features in canonical order, and learn any encoding that is not given."""
        self.name, self.side, self.positional = str(lines.ids.name), side, positional
        self.lines, self.observed = lines, observed
        self.listed_ids, self.ids = lines.ids, lines.ids[observed]
        self._title = f"{side}_features"
        self.notes: list[str] = []
        fitted = lines if observed.all() else self.observed_lines
        self.encoding = encoding = encoding or learn_encoding(fitted, self._title, self.notes)
        self.feature_names, self.is_numeric = encoding.names, encoding.is_numeric
        self.features = encoding.encode(fitted).values if encoding.names else None
        self.groups = groups or LearnedGroups()

    @property
    def bases(self) -> tuple[Basis, ...]:
        """The bases of the groups that tell the observed ids apart."""
        return self.groups.bases

    @property
    def reads_table(self) -> bool:
        """Whether a cold id must be in a table of features."""
        return self.features is not None or bool(self.groups.columns)

    @property
    def observed_lines(self) -> Lines:
        return self.lines.take(np.flatnonzero(self.observed))

    def learn_groups(self, given: FeatureInput, own: Array, other: Array) -> None:
        """Add the user's groups. Observation k is at ``own[k]``, and ``other[k]`` across."""
        if given.groups:
            training = Training(self.observed_lines, own, other)
            self.groups = LearnedGroups.learn(given.recipes(training.lines), training)
            for recipe, basis in zip(self.groups.recipes, self.groups.learned, strict=True):
                where = f"The {recipe.name} of {self._title}"
                if basis is None and recipe.kind != "neighbours":  # the user did not ask for those
                    self.notes.append(f"{where} is left out: it cannot tell observed ids apart.")
                elif basis is not None and isinstance(recipe, KernelRecipe):
                    recipe.check_lines(basis, recipe.ids.delete(recipe.places(self.ids)), where)

    def with_gaps(self, wanted: bool) -> "Entities":
        """Do `with_gaps` for one side. A column with only one value has nothing unknown."""
        rules = [r for r in self.encoding.rules if not (r.all_zero or len(r.levels) == 1)]
        places = [r.source for r in rules if r.has_indicator] + self.encoding.wide_gaps.tolist()
        if not places:
            return self
        new, training = copy.copy(self), Training(self.observed_lines, np.empty(0), np.empty(0))
        recipes = gap_recipes(training.lines, places) if wanted else []
        new.groups = self.groups.with_gaps(LearnedGroups.learn(recipes, training))
        return new

    @cached_property
    def _listed_keys(self) -> pd.Index:
        return keys_of(self.listed_ids)

    @cached_property
    def keys(self) -> Array:
        """A stable uint64 hash of each of `ids`."""
        return hash_texts(self._listed_keys[self.observed])

    @cached_property
    def range(self) -> FeatureRange:
        return FeatureRange(self.features, self.encoding)

    def restrict(self, index: Array, other: Array) -> tuple["Entities", Array]:
        """Refit on the cells at `index`, and `other` across; also give `index` renumbered."""
        kept = np.zeros(len(self.ids), dtype=bool)
        kept[index] = True
        observed = self.observed.copy()
        observed[self.observed] = kept
        entities = Entities(self.side, self.lines, observed, positional=self.positional)
        index = (np.cumsum(kept, dtype=np.int32) - 1)[index]
        if self.groups.recipes:
            other = np.unique(other, return_inverse=True)[1]
            training = Training(entities.observed_lines, index, other)
            entities.groups = LearnedGroups.learn(self.groups.recipes, training)
        return entities, index

    def predictable_ids(self, new_features: Any = None) -> pd.Index:
        """Give the listed ids, then those of `new_features`, less any that a kernel lacks."""
        ids, _, groups, *_ = self.known(new_features)
        lacking = np.zeros(len(ids), dtype=bool)
        for kernel in groups.kernels:
            lacking |= kernel.places(ids) < 0
        lacking[np.flatnonzero(self.observed)] = False
        return ids[~lacking].infer_objects()

    def lookup(self, ids: Any, new_features: Any = None) -> Lookup:
        """Find the entity of each id. `new_features` describes ids that the fit lacks."""
        column = ids if isinstance(ids, pd.Series | pd.Index) else pd.Series(ids)
        return self.find(*factorize(column, f"Column {self.name!r}"), new_features)

    def find(self, codes: Array, ids: pd.Index, new_features: Any) -> Lookup:
        """Do `lookup` for factorised ids."""
        codes, ids = merge_spellings(codes, ids, title := f"Column {self.name!r}")
        if (codes < 0).any():
            raise ValueError(f"{title} has no id on line {np.argmax(codes < 0)} (counting from 0).")
        known = self.known(new_features, ids)
        keys, places = known.keys, self.places(ids, known)
        self._check_known(ids, places)
        strangers = places < 0
        places[strangers] = len(keys) + np.arange(strangers.sum())
        keys = keys.append(keys_of(ids[strangers])) if strangers.any() else keys
        places, first, merged = np.unique(places, return_index=True, return_inverse=True)
        position = np.full(len(keys), -1)
        position[np.flatnonzero(self.observed)] = np.arange(len(self.ids))
        position, ids = position[places], ids[first]
        lines, is_cold = Lines.from_columns(ids, []), position < 0
        if self.reads_table:
            lines = replace(self.lines_at(places, known), ids=ids)
        values, unseen, gaps = None, dict[tuple[str, str], Array](), dict[int, Gap]()
        bases = known.groups.lines(position, lines.take(np.flatnonzero(is_cold)), self._title)
        if self.features is not None:
            values, unseen = self.encoding.encode(lines)
            # After a quick update, an observed id's own effects include its unseen categories'.
            unseen = {key: at[is_cold[at]] for key, at in unseen.items() if key[1] != MISSING}
            if is_cold.any():
                marks = self.lines.marks.vouching((known.new or self.lines).marks)
                self.range.check(values[is_cold], marks, self._title, by_id(ids[is_cold]))
                values, gaps = self._filled(values, bases, lines, is_cold)
        labels = sorted(key for key, at in unseen.items() if at.size)
        pairs = [(line, k) for k, label in enumerate(labels) for line in unseen[label]]
        where = tuple(np.array(pairs, dtype=np.intp).reshape(-1, 2).T)
        return Lookup(
            index=merged[codes],
            ids=ids,
            position=position,
            features=values,
            keys=hash_texts(keys[places]),
            unseen=sparse.csr_array((np.ones(len(pairs)), where), shape=(len(places), len(labels))),
            unseen_keys=hash_categories(labels),
            bases=bases,
            gaps=gaps,
        )

    def _filled(
        self, values: Matrix, bases: tuple[BasisLines, ...], lines: Lines, is_cold: Array
    ) -> tuple[Matrix, dict[int, Gap]]:
        """Guess what cold ids lack. A smooth is guessed with its columns, and changed in place."""
        lacking, is_learned = self.encoding.lacking(lines)
        lacking = sparse.diags_array(is_cold * 1.0).tocsr() @ lacking
        if not lacking.nnz:
            return values, {}
        donors = self.observed_lines.take(chosen := np.argsort(self.keys)[:MOST_DONORS])
        fitted, absent = self.encoding.encode(donors).values, self.encoding.lacking(donors)[0]
        parts, width, smooths = [(values, lacking, fitted, absent)], values.shape[1], []
        for (recipe, basis), own in zip(self.groups.active, bases, strict=True):
            new, old = (recipe.n_gaps(each) > 0 for each in (lines, donors))
            if recipe.kind in ("smooth", "gaps"):
                own.leftover[new] = 0  # the donors stand for it
            drawn = np.full((1, basis.values.shape[1]), float(recipe.kind == "smooth"))
            marks = [sparse.kron(sparse.csr_array(x[:, None]), drawn) for x in (new & is_cold, old)]
            parts.append((own.values, marks[0], basis.values[chosen], marks[1]))
            if drawn.any():
                smooths.append((own.values, is_learned.size + np.arange(drawn.size)))
            is_learned = np.append(is_learned, drawn * old.any() > 0)
        blocks = (list(map(sparse.csr_array, each)) for each in zip(*parts, strict=True))
        whole, lacking, fitted, absent = (sparse.hstack(each, "csr") for each in blocks)
        lacking.eliminate_zeros()  # its stored entries are read as marks
        whole, gaps = fill_gaps(whole, lacking, fitted, absent, is_learned, width)
        for smooth, columns in smooths:
            smooth[:] = whole[:, columns].toarray()
        return whole[:, :width] if sparse.issparse(values) else whole[:, :width].toarray(), gaps

    def places(self, ids: pd.Index, known: KnownIds | None = None) -> Array:
        """Place ids among the known, or the listed. One that may be new must be plainly so."""
        listed, keys = known[:2] if known else (self.listed_ids, self._listed_keys)
        may_be_new = not (known and (self.reads_table or self.groups.kernels))
        places = match(ids, listed, f"Column {self.name!r}", keys, may_be_new=may_be_new)
        if may_be_new and (places < 0).any() and ids.dtype.kind not in "biufMm":
            both = listed.astype(object).append(ids[places < 0].astype(object))
            check_distinct(both, self.name, self.lines.marks, len(listed))
        return places

    def known(
        self, new_features: Any, wanted: pd.Index | None = None, *, keep: bool = False
    ) -> KnownIds:
        """Read features given after the fit. `keep` is as in `LearnedGroups.with_new`."""
        given = FeatureInput.read(new_features, self._title)
        new, places = self._read_new(given.table, wanted)
        groups = self.groups.with_new(given, self.ids, keep=keep)
        ids, keys, extra = self.listed_ids, self._listed_keys, self.listed_ids[:0]
        if new is not None:
            extra = new.ids[places >= len(ids)]
        elif groups.kernels and not self.reads_table:
            extra = groups.kernels[0].ids
            extra = extra[match(extra, ids, self._title, keys) < 0]
        if len(extra):
            ids, keys = ids.astype(object).append(extra.astype(object)), keys.append(keys_of(extra))
        return KnownIds(ids, keys, groups, new, places)

    def _read_new(self, source: Any, wanted: pd.Index | None) -> tuple[Lines | None, Array]:
        """Give the features and places of cold ids, with unlisted ids after the listed."""
        if source is not None and not self.lines.features:
            if self.groups.recipes:
                fix = " Give new ids' similarities as ip.features.Kernel(K_new)."
                problem = f"{self._title} has a table, but the fit had none."
                raise ValueError(problem + fix if self.groups.kernels else problem)
            raise ValueError(f"{self._title} was given, but the fit had no {self._title}.")
        if source is None or not self.reads_table:
            return None, np.empty(0, dtype=np.intp)
        grouped = self.groups.columns
        used = self.encoding.used | [each.name in grouped for each in self.lines.features]
        new = read_lines_like(source, self.name, self._title, self.lines, used)
        if wanted is not None and is_table(source):
            table, own = Columns(source, self._title), {each.name for each in new.features}
            check_ids_are_meant(table, self.name, wanted, new.ids, own, any_text=False)
        new, places = new.cleaned(self._title, by_id(new.ids), self.lines), self.places(new.ids)
        if (shared := pd.Index(places).duplicated(keep=False) & (places >= 0)).any():
            raise ValueError(
                f"{self._title} lists one id more than once: {show_some(new.ids[shared])}."
            )
        warm = (places >= 0) & self.observed[places]
        self._check_unchanged(new.take(np.flatnonzero(warm)), places[warm])
        places[places < 0] = len(self.listed_ids) + np.arange((places < 0).sum())
        return new.take(np.flatnonzero(~warm)), places[~warm]

    def _check_unchanged(self, new: Lines, places: Array) -> None:
        old, changes = self.lines.take(places), list[tuple[str, int]]()
        for recipe in (each for each, _ in self.groups.active if isinstance(each, TagsRecipe)):
            pairs = enumerate(zip(recipe.tags(new), recipe.tags(old), strict=True))
            changes += [(recipe.name, line) for line, (given, fitted) in pairs if given != fitted]
        if self.features is not None:
            lines, ks = self.range.changed(*(self.encoding.encode(x).values for x in (new, old)))
            changes += [(f"feature {self.feature_names[k]!r}", lines[0]) for k in ks[:1]]
        for what, line in changes:
            raise ValueError(
                f"{self._title} changes {what} of id {show(new.ids[line])}, which has observations "
                "in the fit. Leave its line out, or give the line a new id to predict for it as a "
                "new one." + (_BY_POSITION if self.positional else "")
            )

    def _check_known(self, ids: pd.Index, places: Array) -> None:
        outside = places < 0
        if self.positional:
            outside = outside | np.array([key.startswith("-") for key in keys_of(ids)], dtype=bool)
        if not outside.any() or not (self.reads_table or self.positional):
            return
        fix = ""
        if self.reads_table:
            fix = f" Give features for new ids in {self._title}=, with the ids in {self.name!r}."
        if self.groups.kernels:
            fix += _BY_KERNEL
        if fix and self.positional:
            fix += _BY_POSITION
        problem = "ids that the fit does not know"
        if self.positional:
            problem = f"positions outside the matrix (0 to {len(self.listed_ids) - 1})"
        raise ValueError(f"Column {self.name!r} has {problem}: {show_some(ids[outside])}." + fix)

    def lines_at(self, places: Array, known: KnownIds) -> Lines:
        """Give the raw features at some places: the given ones if any, else the fit's own."""
        if known.new is None:
            return self.lines.take(places)
        source = pd.Index(known.new_places).get_indexer(places)
        is_new = source >= 0
        both = self.lines.take(places[~is_new]).append(known.new.take(source[is_new]))
        return both.take(np.argsort(np.argsort(is_new, kind="stable")))
