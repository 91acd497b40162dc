"""Raw features to numbers: filled gaps, missing indicators and one-hot columns."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._support.types import Array, Describe, Matrix
from imc_prob._tables.columns import show_some
from imc_prob._tables.feature_tables import MAX_DENSE_WIDTH, Lines, names_lines
from imc_prob._tables.ids import hash_texts
from imc_prob._tables.marks import Marks

MISSING = "(missing)"  # the unseen label of a gap, in a column that had none
_FAR, _FAR_IN_TAIL = 10, 50  # times the largest distance of a fitted value from the median


class Encoded(NamedTuple):
    """Encoded lines. ``unseen`` maps a (column, label) that the fit never met to its lines."""

    values: Matrix
    unseen: dict[tuple[str, str], Array]


@dataclass
class Rule:
    """How raw column ``source`` fills the encoded columns from ``start`` on."""

    source: int
    start: int
    has_indicator: bool
    fill: float = 0.0
    all_zero: bool = False  # once `fill` is subtracted, so any other number is an unseen category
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
        marks = {name: getattr(self, name).tolist() for name in ("is_numeric", "used", "wide_gaps")}
        return {"names": self.names, "rules": [asdict(rule) for rule in self.rules], **marks}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Encoding":
        is_numeric, used = (np.array(stored[name], dtype=bool) for name in ("is_numeric", "used"))
        rules = [Rule(**rule) for rule in stored["rules"]]
        return cls(stored["names"], is_numeric, used, rules, np.array(stored["wide_gaps"], np.intp))

    def encode(self, lines: Lines) -> Encoded:
        """Encode lines whose raw columns are arranged as the fitted ones."""
        if sparse.issparse(lines.values):
            return Encoded(self._encode_wide(lines.values), {})
        shape, everyone = (len(lines.ids), len(self.names)), np.arange(len(lines.ids))
        stay_sparse = shape[1] > MAX_DENSE_WIDTH and not self.is_numeric.all()
        out: Matrix = sparse.lil_array(shape) if stay_sparse else np.zeros(shape)
        unseen: dict[tuple[str, str], Any] = defaultdict(list)
        for rule in self.rules:
            feature, column = lines.features[rule.source], lines.values[:, rule.source]
            gaps = np.isnan(column)
            if rule.levels:
                codes = np.where(gaps, -1, column).astype(np.intp)
                levels = np.append(_level_places(feature.labels, rule.levels), -1)[codes]
                out[everyone[levels >= 0], rule.start + levels[levels >= 0]] = 1.0
                spellings = dict[str, str]()
                for line in everyone[(levels < 0) & ~(gaps & rule.has_indicator)]:
                    label = MISSING if gaps[line] else feature.labels[codes[line]]
                    unseen[feature.name, spellings.setdefault(label.casefold(), label)].append(line)
            else:
                out[everyone, rule.start] = np.where(gaps, rule.fill, column)
                if gaps.any() and not rule.has_indicator:
                    unseen[feature.name, MISSING] = everyone[gaps]
                if rule.all_zero:
                    at = everyone[np.abs(column - rule.fill) > 1e-6 * abs(rule.fill)]
                    for value, group in pd.Index(at).groupby(pd.Index(column[at])).items():
                        unseen[feature.name, f"{value:.17g}"] = group
            if rule.has_indicator:
                out[everyone[gaps], rule.indicator] = 1.0
        found = {key: np.array(at) for key, at in unseen.items()}
        return Encoded(out.tocsr() if stay_sparse else out, found)

    def lacking(self, lines: Lines) -> tuple[Matrix, Array]:
        """Mark the encoded entries that stand for gaps, and the columns that have an indicator."""
        marked = np.isin(np.arange(len(self.names)), self.wide_gaps)
        gaps = sparse.csr_array(lines.values != lines.values, dtype=float)
        # Which encoded columns each raw one fills. Wide features have no rules, and stay put.
        fills = sparse.eye_array(gaps.shape[1], marked.size, format="lil") * (not self.rules)
        for rule in self.rules:
            own = slice(rule.start, rule.indicator)
            fills[rule.source, own], marked[own] = 1.0, rule.has_indicator
        return (gaps @ fills).sorted_indices(), marked

    def _encode_wide(self, values: Matrix) -> Matrix:
        if not (np.isnan(values.data).any() or len(self.wide_gaps)):
            return values
        encoded = sparse.hstack([values, (values != values)[:, self.wide_gaps]], "csr")
        encoded.data[np.isnan(encoded.data)] = 0.0
        encoded.eliminate_zeros()
        return encoded


def _level_places(labels: tuple[str, ...], levels: list[str]) -> Array:
    """Place each label among the levels: exactly, else up to letter case, else at -1."""
    exact = {level: place for place, level in enumerate(levels)}
    twins = Counter(level.casefold() for level in levels)
    loose = {level.casefold(): exact[level] for level in levels if twins[level.casefold()] == 1}
    return np.array([exact.get(x, loose.get(x.casefold(), -1)) for x in labels], dtype=np.intp)


def learn_encoding(lines: Lines, title: str, notes: list[str]) -> Encoding:
    """Work out the encoding that some ids' features call for. Remarks go to `notes`."""
    rules: list[Rule] = []
    names: list[str] = []
    numeric: list[bool] = []
    if sparse.issparse(lines.values):
        wide_gaps = np.unique(lines.values.indices[np.isnan(lines.values.data)])
        gaps = [lines.features[place].name for place in wide_gaps]
        names = [each.name for each in lines.features] + [f"{name} (missing)" for name in gaps]
        numeric, used = [False] * len(names), np.ones(len(lines.features), dtype=bool)
    else:
        for source, feature in enumerate(lines.features):
            if (rule := _learn_rule(lines, source, len(names), title, notes)) is None:
                continue
            names += [f"{feature.name}={level}" for level in rule.levels] or [feature.name]
            numeric += [False] * len(rule.levels) or [True]
            if rule.has_indicator:
                names.append(f"{feature.name} (missing)")
                numeric.append(True)
            rules.append(rule)
        used = np.isin(np.arange(len(lines.features)), [rule.source for rule in rules])
        wide_gaps = np.empty(0, dtype=np.intp)
    return Encoding(made_unique(names), np.array(numeric, dtype=bool), used, rules, wide_gaps)


def _learn_rule(lines: Lines, source: int, start: int, title: str, notes: list[str]) -> Rule | None:
    feature, column = lines.features[source], lines.values[:, source]
    present, where = column[~np.isnan(column)], f"Column {feature.name!r} of {title}"
    if len(present) == 0 or feature.kind == "tags":  # those have a basis of their own
        return None
    has_gaps = len(present) < len(column)
    if not feature.has_labels:
        return Rule(source, start, has_gaps, float(np.median(present)), not np.ptp(present))
    # One spelling for each level: the commonest.
    fold = feature.kind == "text" and not lines.marks.is_real(feature.name)
    counts, spellings = np.bincount(present.astype(np.intp)), dict[str, str]()
    for code in sorted(np.flatnonzero(counts), key=lambda code: -counts[code]):
        label = feature.labels[code]
        spellings.setdefault(label.casefold() if fold else label, label)
    levels = sorted(spellings.values(), key=lambda x: (x.casefold(), x))
    if feature.kind == "text" and names_lines(len(levels), len(present)):
        notes.append(
            f"{where} has a different text on almost every line ({show_some(levels, 2)}), and "
            "is left out. Drop it, or convert it to numbers, dates or .astype('category')."
        )
        return None
    return Rule(source, start, has_gaps, levels=levels)


def made_unique(names: list[str]) -> list[str]:
    """Add primes to repeated names."""
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "'"
        taken[name] = None
    return list(taken)


def hash_categories(unseen: Iterable[tuple[str, str]]) -> Array:
    """Give a stable uint64 for each column and label, whatever the label's letter case."""
    return hash_texts(f"{name}\0{label.casefold()}" for name, label in unseen)


def _margin(column: Array) -> float:
    """Give how far past its range a feature may go: further if it has a tail or few values."""
    apart = np.abs(column - np.median(column))
    if not (apart := apart[apart > 1e-12 * np.abs(column).max()]).size:
        return np.inf  # other values are unseen categories
    times = np.clip(3 * apart.max() / np.median(apart), _FAR, _FAR_IN_TAIL)
    return float(apart.max() * max(times, 150 / apart.size))


class FeatureRange:
    """The limits and the standard deviation of each encoded feature, over the observed ids."""

    def __init__(self, features: Matrix, encoding: Encoding) -> None:
        self._names, is_numeric = encoding.names, encoding.is_numeric
        self.low, self.high = features.min(axis=0), features.max(axis=0)
        if sparse.issparse(features):
            self.low, self.high = self.low.toarray().ravel(), self.high.toarray().ravel()
            squares = (features * features).mean(axis=0) - features.mean(axis=0) ** 2
            self.sd = np.sqrt(np.maximum(squares, 0))
        else:
            self.sd = features.std(axis=0)
        # A rare tag has a tiny spread, so sparse features go by their usual size.
        size = np.maximum(abs(self.low), abs(self.high))
        usual = size[~is_numeric & (size > 0)]
        self._margin = _FAR_IN_TAIL * np.maximum(size, np.median(usual) if usual.size else np.inf)
        numbers = features[:, is_numeric]
        columns = numbers.T.toarray() if sparse.issparse(numbers) else numbers.T
        self._margin[is_numeric] = [_margin(column) for column in columns]

    def check(self, values: Matrix, marks: Marks, title: str, describe: Describe) -> None:
        """Refuse values so far out that no straight line through the fitted ones can be trusted."""
        low, high = self.low - self._margin, self.high + self._margin
        if sparse.issparse(values):
            entries = values.tocoo()
            far = (entries.data < low[entries.col]) | (entries.data > high[entries.col])
            places = np.column_stack([entries.row[far], entries.col[far]])
        else:
            places = np.argwhere((values < low) | (values > high))
        for line, k in places.tolist():
            if not marks.is_real(name := self._names[k], value := float(values[line, k])):
                raise ValueError(
                    f"{title} has {name!r} = {value:.10g} for {describe(line)}, far outside the "
                    f"training range of {self.low[k]:.10g} to {self.high[k]:.10g}. Check its units"
                    " or, if it is skewed, take its log. To extrapolate along a straight line all "
                    f"the same, give Data real={name!r}."
                )

    def changed(self, given: Matrix, fitted: Matrix) -> tuple[Array, Array]:
        """Give the lines and columns that differ by more than a trip through text or float32."""
        lines, columns = (given != fitted).nonzero()
        if len(lines) == 0:
            return lines, columns
        new, old, sd = given[lines, columns], fitted[lines, columns], self.sd[columns]
        gap = abs(new - old)
        with np.errstate(over="ignore"):
            narrowed = (new == old.astype(np.float32)) | (old == new.astype(np.float32))
        slight = (gap <= 1e-4 * sd) | (sd <= 1e-12 * abs(old))
        rounded = slight & (narrowed | (gap <= 1e-12 * abs(old)))
        rounded &= (new % 1 != 0) | (old % 1 != 0) | (gap <= np.spacing(abs(old)) * (gap > 1))
        return lines[~rounded], columns[~rounded]
