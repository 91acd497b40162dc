"""Learn the encoding that the observed ids' features call for."""

from collections import defaultdict

import numpy as np
from scipy import sparse

from imc_prob._data.encoding import Encoding, Rule
from imc_prob._data.features import Feature, Lines
from imc_prob._data.ids import near_twins
from imc_prob._data.tables import show_some
from imc_prob._support.types import Array

_MANY_LEVELS = 1000


class Encoder:
    """Works out ``encoding``; ``notes`` is what the user should be told."""

    def __init__(self, lines: Lines, title: str) -> None:
        self._title = title
        self._rules: list[Rule] = []
        self._names: list[str] = []
        self._numeric: list[bool] = []
        self._used = np.zeros(len(lines.features), dtype=bool)
        self._wide_gaps: Array = np.empty(0, dtype=np.intp)
        self.notes: list[str] = []
        gaps = self._fit_wide(lines) if sparse.issparse(lines.values) else self._fit_table(lines)
        if gaps:
            self.notes.append(
                f"{title} has missing values in {show_some(gaps, 10)}. They are filled, and each "
                "such column gets a missing indicator."
            )
        names, is_numeric = made_unique(self._names), np.array(self._numeric, dtype=bool)
        self.encoding = Encoding(names, is_numeric, self._used, self._rules, self._wide_gaps)

    def _fit_wide(self, lines: Lines) -> list[str]:
        self._wide_gaps = np.unique(lines.values.indices[np.isnan(lines.values.data)])
        gaps = [lines.features[place].name for place in self._wide_gaps]
        self._add([f.name for f in lines.features] + [f"{name} (missing)" for name in gaps], False)
        self._used[:] = True
        return gaps

    def _fit_table(self, lines: Lines) -> list[str]:
        for source, feature in enumerate(lines.features):
            if feature.kind == "tags":  # they have a basis of their own
                continue
            column = lines.values[:, source]
            present = column[~np.isnan(column)]
            rule = Rule(source, len(self._names), len(present) < len(column))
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
            self._used[source] = True
        return [lines.features[rule.source].name for rule in self._rules if rule.has_indicator]

    def _fit_levels(self, feature: Feature, codes: Array) -> list[str]:
        """Return one spelling for each level, the commonest; none if the column is left out."""
        counts, spellings = np.bincount(codes), defaultdict(list)
        for code in sorted(np.flatnonzero(counts), key=lambda code: -counts[code]):
            label = feature.labels[code]
            spellings[label.casefold() if feature.kind == "text" else label].append(label)
        levels = sorted((group[0] for group in spellings.values()), key=lambda x: (x.casefold(), x))
        if separator := tag_separator(levels):
            example = next(level for level in levels if separator in level)
            self._note(
                feature,
                f"seems to hold several tags in one field, such as {example!r}, but each whole "
                "field counts as one label. For a feature for each tag, use "
                f"ip.features.Tags({feature.name!r}, sep={separator!r}).",
            )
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
        if feature.kind == "text" and (twins := near_twins(levels)):
            self._note(feature, f"has the labels {show_some(twins)}, which count as two.")
        return levels

    def _add(self, names: list[str], numeric: bool) -> None:
        self._names += names
        self._numeric += [numeric] * len(names)

    def _note(self, feature: Feature, text: str) -> None:
        self.notes.append(f"Column {feature.name!r} of {self._title} {text}")


def tag_separator(levels: list[str]) -> str | None:
    """Give the mark between tags. Unlike a part of "Paris, FR", a tag may come first or later."""
    if any("|" in level.strip("|") for level in levels):
        return "|"
    for separator in ";,":
        fields = [[part.strip() for part in level.split(separator)] for level in levels]
        later = {part for parts in fields for part in parts[1:] if part}
        if later & {parts[0] for parts in fields}:
            return separator
    return None


def made_unique(names: list[str]) -> list[str]:
    """Add primes to repeated names."""
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "'"
        taken[name] = None
    return list(taken)
