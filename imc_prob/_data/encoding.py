"""Raw feature lines to numbers: filled gaps, missing indicators and one-hot columns."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from imc_prob._data.features import MAX_DENSE_WIDTH, Feature, Lines
from imc_prob._support.types import Array, Matrix


class Encoded(NamedTuple):
    """Encoded lines. ``unseen`` maps a (column, label) that the fit never met to its lines."""

    values: Matrix
    unseen: dict[tuple[str, str], Array]
    filled: list[str]  # number columns with gaps, though the fit met none


@dataclass
class Rule:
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


@dataclass(frozen=True, eq=False)
class Encoding:
    """How raw lines become numbers. It neither centres nor scales."""

    names: list[str]
    is_numeric: Array  # (r1,) the columns that a model may centre and scale
    used: Array  # marks the raw columns that it reads
    rules: list[Rule]  # of a table's columns
    wide_gaps: Array  # the columns of wide sparse features that have a missing indicator

    def to_json(self) -> dict[str, Any]:
        """Give the encoding as plain values."""
        marks = {name: getattr(self, name).tolist() for name in ("is_numeric", "used", "wide_gaps")}
        return {"names": self.names, "rules": [asdict(rule) for rule in self.rules], **marks}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Encoding":
        """Undo `to_json`."""
        is_numeric, used = (np.array(stored[name], dtype=bool) for name in ("is_numeric", "used"))
        rules = [Rule(**rule) for rule in stored["rules"]]
        return cls(stored["names"], is_numeric, used, rules, np.array(stored["wide_gaps"], np.intp))

    def encode(self, lines: Lines) -> Encoded:
        """Encode lines whose raw columns are arranged as the fitted ones."""
        if sparse.issparse(lines.values):
            return self._encode_wide(lines)
        shape, everyone = (len(lines.ids), len(self.names)), np.arange(len(lines.ids))
        stay_sparse = shape[1] > MAX_DENSE_WIDTH and not self.is_numeric.all()
        out = _Entries(shape) if stay_sparse else np.zeros(shape)
        unseen: dict[tuple[str, str], Array] = {}
        filled: list[str] = []
        for rule in self.rules:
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
        if not (gaps.any() or len(self.wide_gaps)):
            return Encoded(values, {}, [])
        filled, marks = values.copy(), values.copy()
        filled.data[gaps], marks.data[:] = 0.0, gaps
        encoded = sparse.csr_array(sparse.hstack([filled, marks[:, self.wide_gaps]]))
        encoded.eliminate_zeros()
        unmarked = np.setdiff1d(values.indices[gaps], self.wide_gaps)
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
