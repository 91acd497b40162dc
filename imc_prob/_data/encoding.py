"""Raw feature lines to numbers: filled gaps, missing indicators and one-hot columns."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import sparse

from imc_prob._data.features import MAX_DENSE_WIDTH, Feature, Lines
from imc_prob._data.tables import show_some
from imc_prob._types import Array, Matrix

_MANY_LEVELS = 1000


class Encoded(NamedTuple):
    """Encoded lines. ``unseen`` maps a (column, label) that the fit never met to its lines."""

    values: Matrix
    unseen: dict[tuple[str, str], Array]
    filled: list[str]  # number columns with gaps, though the fit met none


@dataclass
class _Rule:
    """How raw column ``source`` fills the encoded columns from ``start`` on."""

    source: int
    start: int
    has_indicator: bool
    fill: float = 0.0
    all_zero: bool = False  # so a 1 is an unseen category that the user encoded
    levels: list[str] = field(default_factory=list)

    @property
    def indicator(self) -> int:
        return self.start + (len(self.levels) or 1)


class Encoder:
    """The encoding that the observed lines call for. It neither centres nor scales.

    ``used`` marks the raw columns that it reads; ``notes`` is what the user should be told.
    """

    def __init__(self, lines: Lines, title: str) -> None:
        self._title = title
        self._rules: list[_Rule] = []
        self.names: list[str] = []
        self.notes: list[str] = []
        self.used = np.zeros(len(lines.features), dtype=bool)
        self._numeric: list[bool] = []
        gaps = self._fit_wide(lines) if sparse.issparse(lines.values) else self._fit_table(lines)
        if gaps:
            self.notes.append(
                f"{title} has missing values in {show_some(gaps, 10)}. They are filled, and each "
                "such column gets a missing indicator."
            )
        self.names = _made_unique(self.names)
        self.is_numeric = np.array(self._numeric, dtype=bool)

    def _fit_wide(self, lines: Lines) -> list[str]:
        self._wide_gaps = np.unique(lines.values.indices[np.isnan(lines.values.data)])
        gaps = [lines.features[place].name for place in self._wide_gaps]
        self._add([f.name for f in lines.features] + [f"{name} (missing)" for name in gaps], False)
        self.used[:] = True
        return gaps

    def _fit_table(self, lines: Lines) -> list[str]:
        for source, feature in enumerate(lines.features):
            column = lines.values[:, source]
            present = column[~np.isnan(column)]
            rule = _Rule(source, len(self.names), len(present) < len(column))
            if len(present) == 0:
                self._note(feature, "has no value for any observed id, and is left out.")
                continue
            if feature.has_labels:
                rule.levels = self._fit_levels(feature, present.astype(np.intp))
                if not rule.levels:
                    continue
                self._add([f"{feature.name}={level}" for level in rule.levels], False)
            else:
                rule.fill, rule.all_zero = float(np.median(present)), not present.any()
                self._add([feature.name], True)
            self._add([f"{feature.name} (missing)"] * rule.has_indicator, True)
            self._rules.append(rule)
            self.used[source] = True
        return [lines.features[rule.source].name for rule in self._rules if rule.has_indicator]

    def _fit_levels(self, feature: Feature, codes: Array) -> list[str]:
        """Return one spelling for each level, the commonest; none if the column is left out."""
        counts, spellings = np.bincount(codes), defaultdict(list)
        for code in sorted(np.flatnonzero(counts), key=lambda code: -counts[code]):
            label = feature.labels[code]
            spellings[label.casefold() if feature.kind == "text" else label].append(label)
        levels = sorted((group[0] for group in spellings.values()), key=lambda x: (x.casefold(), x))
        if feature.kind == "text" and len(levels) >= max(5, 0.9 * len(codes)):
            self._note(
                feature,
                f"has a different text on almost every line ({show_some(levels, 2)}), and is left "
                "out. Drop it, or convert it to numbers, dates or .astype('category').",
            )
            return []
        if len(levels) >= _MANY_LEVELS:
            self._note(feature, f"has {len(levels):,} categories, each now a one-hot column.")
        for group in [group for group in spellings.values() if len(group) > 1][:1]:
            self._note(
                feature,
                f"has labels that differ only by letter case, such as {show_some(group)}; they "
                "count as one. To keep them apart, convert it with .astype('category').",
            )
        return levels

    def _add(self, names: list[str], numeric: bool) -> None:
        self.names += names
        self._numeric += [numeric] * len(names)

    def _note(self, feature: Feature, text: str) -> None:
        self.notes.append(f"Column {feature.name!r} of {self._title} {text}")

    def encode(self, lines: Lines) -> Encoded:
        """Encode lines whose raw columns are arranged as the fitted ones."""
        if sparse.issparse(lines.values):
            return self._encode_wide(lines)
        shape, everyone = (len(lines.ids), len(self.names)), np.arange(len(lines.ids))
        stay_sparse = shape[1] > MAX_DENSE_WIDTH and not self.is_numeric.all()
        out = _Entries(shape) if stay_sparse else np.zeros(shape)
        unseen: dict[tuple[str, str], Array] = {}
        filled: list[str] = []
        for rule in self._rules:
            feature, column = lines.features[rule.source], lines.values[:, rule.source]
            gaps = np.isnan(column)
            if rule.levels:
                codes = np.where(gaps, -1, column).astype(np.intp)
                levels = np.append(_level_places(feature.labels, rule.levels), -1)[codes]
                out[everyone[levels >= 0], rule.start + levels[levels >= 0]] = 1.0
                strangers = everyone[(levels < 0) & ~(gaps & rule.has_indicator)]
                unseen |= _group_by_label(feature, codes, strangers)
            else:
                out[everyone, rule.start] = np.where(gaps, rule.fill, column)
                filled += [feature.name] * bool(gaps.any() and not rule.has_indicator)
                if rule.all_zero and (ones := everyone[column == 1]).size:
                    unseen[feature.name, "1"] = ones
            if rule.has_indicator:
                out[everyone[gaps], rule.indicator] = 1.0
        return Encoded(out.to_csr() if isinstance(out, _Entries) else out, unseen, filled)

    def _encode_wide(self, lines: Lines) -> Encoded:
        values, gaps = lines.values, np.isnan(lines.values.data)
        if not (gaps.any() or len(self._wide_gaps)):
            return Encoded(values, {}, [])
        filled, marks = values.copy(), values.copy()
        filled.data[gaps], marks.data[:] = 0.0, gaps
        encoded = sparse.csr_array(sparse.hstack([filled, marks[:, self._wide_gaps]]))
        encoded.eliminate_zeros()
        unmarked = np.setdiff1d(values.indices[gaps], self._wide_gaps)
        return Encoded(encoded, {}, [lines.features[place].name for place in unmarked])


class _Entries:
    """Collects ``out[lines, columns] = values`` assignments for a CSR array."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._shape = shape
        self._parts: list[tuple[Array, ...]] = []

    def __setitem__(self, where: tuple[Array, Array | int], values: Array | float) -> None:
        self._parts.append(tuple(np.broadcast_arrays(*where, values)))

    def to_csr(self) -> Matrix:
        lines, columns, values = map(np.concatenate, zip(*self._parts, strict=True))
        stored = values != 0
        where = (lines[stored].astype(np.int32), columns[stored].astype(np.int32))
        return sparse.csr_array((values[stored], where), shape=self._shape)


def _level_places(labels: tuple[str, ...], levels: list[str]) -> Array:
    """Place each label among the levels: exactly, else up to letter case, else at -1."""
    exact = {level: place for place, level in enumerate(levels)}
    twins = Counter(level.casefold() for level in levels)
    loose = {level.casefold(): exact[level] for level in levels if twins[level.casefold()] == 1}
    return np.array([exact.get(x, loose.get(x.casefold(), -1)) for x in labels], dtype=np.intp)


def _group_by_label(feature: Feature, codes: Array, lines: Array) -> dict[tuple[str, str], Array]:
    groups, spelling = defaultdict(list), dict[str, str]()
    for line in lines:
        label = feature.labels[codes[line]] if codes[line] >= 0 else "(missing)"
        groups[spelling.setdefault(label.casefold(), label)].append(line)
    return {(feature.name, label): np.array(group) for label, group in groups.items()}


def _made_unique(names: list[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "'"
        taken[name] = None
    return list(taken)
