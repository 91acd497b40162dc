"""A sparse column for each tag in a field of several."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._support.types import Array, Matrix
from imc_prob._tables.feature_tables import Lines
from imc_prob._tables.ids import hash_texts
from imc_prob.features._base import Basis, BasisLines, FeatureGroup, Recipe, Training, column_name


class Tags(FeatureGroup):
    """A column of the feature table with several labels in a field, such as ``"comedy|drama"``.

    Each tag gets a sparse column of its own. Order, repeats, letter case and surrounding spaces do
    not matter, and an empty field has no tags.

    Parameters
    ----------
    column : str
        Its fields are text, or lists of tags.
    sep : str
        The text between two tags.
    """

    kind = "tags"

    def __init__(self, column: str, sep: str = "|") -> None:
        if not (isinstance(sep, str) and sep):
            raise ValueError(f"sep must be the text between two tags, such as '|', not {sep!r}.")
        self.columns, self.sep = (column_name("Tags", column),), sep

    def __repr__(self) -> str:
        return f"Tags({self.columns[0]!r}, sep={self.sep!r})"


@dataclass(frozen=True, eq=False)
class TagsRecipe(Recipe):
    """Marks of 0 and 1, over the root of the mean number of tags on a line."""

    kind = "tags"

    def tags(self, lines: Lines) -> list[list[str]]:
        """Give each line's distinct tags, in order and whatever their letter case."""
        place = [feature.name for feature in lines.features].index(self.columns[0])
        fields = [sorted(set(x.casefold().splitlines())) for x in lines.features[place].labels]
        return [[] if np.isnan(code) else fields[int(code)] for code in lines.values[:, place]]

    def inputs(self, basis: Basis, lines: Lines) -> list[Array]:
        return [hash_texts(["\n".join(line) for line in self.tags(lines)])]

    def learn(self, training: Training) -> Basis | None:
        """Give a column to each tag of the observed ids, the commonest first."""
        tags = self.tags(training.lines)
        if all(line == tags[0] for line in tags):
            return None
        counts = Counter(tag for line in tags for tag in line)
        known = hash_texts(sorted(counts, key=lambda tag: (-counts[tag], tag)))
        mark = np.sqrt(len(tags) / counts.total())
        values = _marks(tags, known) * mark
        return Basis(self.name, self.key, values, {"known": known, "mark": np.array([mark])})

    def extend(self, basis: Basis, cold: Lines, title: str) -> BasisLines:
        """Mark the known tags. Each of the others adds the variance that one tag has."""
        tags = self.tags(cold)
        marks = _marks(tags, basis.rule["known"])
        mark, n_unseen = basis.rule["mark"][0], list(map(len, tags)) - np.diff(marks.indptr)
        return BasisLines(marks * mark, n_unseen * mark**2)


def _marks(tags: list[list[str]], known: Array) -> Matrix:
    """Give the 0/1 matrix of the tags whose hashes are `known`."""
    codes, distinct = pd.Index([tag for line in tags for tag in line], dtype=object).factorize()
    places = pd.Index(known).get_indexer(hash_texts(distinct))
    columns = places[codes].astype(np.int32)
    lines = np.repeat(np.arange(len(tags), dtype=np.int32), list(map(len, tags)))
    where = (lines[columns >= 0], columns[columns >= 0])
    return sparse.csr_array((np.ones(len(where[0])), where), shape=(len(tags), len(known)))
