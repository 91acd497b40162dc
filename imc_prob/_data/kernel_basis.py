"""A basis from similarities between ids, by Nystrom's method.

Only each id's similarities to some *anchors* are kept. While the anchors are all the observed ids,
the basis is the kernel's own eigenvectors, times the roots of their eigenvalues.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from imc_prob._data.bases import (
    Basis,
    BasisLines,
    Cold,
    Learned,
    Recipe,
    Training,
    n_leading,
    principal_axes,
    signs_of,
    squared_norms,
)
from imc_prob._data.id_storage import check_storable, ids_from_json, ids_to_json
from imc_prob._data.ids import canonical_order, hash_texts, keys_of, match
from imc_prob._data.similarities import Similarities
from imc_prob._data.tables import show, show_some
from imc_prob._support.types import Array

MAX_COLUMNS = 500
_LOST = 1e-3  # of the trace beyond the first eigenvalue, when there are many ids
_KEPT_NUMBERS, _FEWEST_ANCHORS = 4_000_000, 1000  # so up to 2,000 ids are all anchors
_WORST_EIGENVALUE, _WORST_NEGATIVE_SUM = 0.05, 0.1  # of the largest, and of the positive ones' sum
_ROUNDING = 1e-9  # of the largest eigenvalue
_CHANGED = 2e-3  # of the mean diagonal
_TOO_LONG = 2.0  # a cold line's squared norm, over its similarity to itself
_ARRAYS = ("anchors", "similarities", "diagonal")


@dataclass(frozen=True, eq=False)
class KernelRecipe(Recipe):
    """What is kept of a kernel."""

    kind = "kernel"
    ids: pd.Index  # all that it lists
    anchors: Array  # places in `ids`
    similarities: Array  # (ids, anchors)
    diagonal: Array  # (ids,), NaN where a new line did not say

    @classmethod
    def read(cls, name: str, key: str, given: Similarities, observed: pd.Index) -> Self:
        """Check a square kernel, and copy what the `observed` ids need of it."""
        own = given.own_columns()
        check_storable(given.lines, given.title)
        keys = keys_of(given.lines)
        order = canonical_order(keys)
        ids = given.lines[order]
        places = match(observed, ids, keys[order], given.title)
        if (places < 0).any():
            raise ValueError(
                f"{given.title} has no line for {np.sum(places < 0):,} of the ids in "
                f"{observed.name!r}: {show_some(observed[places < 0])}. Its own ids are "
                f"{show_some(ids, 3)}."
                + " An array's ids are its positions; to label it, give a data frame."
                * (not given.is_labelled)
            )
        diagonal = given.checked_diagonal(own)[order]
        # A hash picks anchors as if at random, whatever the order of the labels.
        shuffled = places[np.argsort(hash_texts(keys[order][places]))]
        anchors = np.unique(shuffled[: max(_FEWEST_ANCHORS, _KEPT_NUMBERS // len(places))])
        similarities = given.read(order, own[order][anchors])
        similarities[anchors] = (similarities[anchors] + similarities[anchors].T) / 2
        _check_spectrum(np.linalg.eigvalsh(similarities[anchors]), given.title)
        return cls(name, key, ids, anchors, similarities, diagonal)

    @cached_property
    def _keys(self) -> pd.Index:
        return keys_of(self.ids)

    def places(self, ids: pd.Index) -> Array:
        """Give each id's line, or -1."""
        return match(ids, self.ids, self._keys, f"The {self.name}")

    def learn(self, training: Training) -> Learned | None:
        """Decompose the kernel of the observed ids."""
        places = self.places(training.lines.ids)
        used = np.flatnonzero(np.isin(self.anchors, places))
        scale = np.nanmean(self.diagonal[places])  # an update's new lines may not say theirs
        projection = inverse_root(self.similarities[np.ix_(self.anchors[used], used)])
        if projection.size == 0 or scale == 0:
            return None
        projection /= np.sqrt(scale)
        values = self.similarities[np.ix_(places, used)] @ projection
        is_exact = len(used) == len(places)
        sizes, axes = (squared_norms(values.T), None) if is_exact else principal_axes(values)
        width = len(sizes) if len(places) <= MAX_COLUMNS else n_leading(sizes, MAX_COLUMNS, _LOST)
        values, projection = (
            each[:, :width] if axes is None else each @ axes[:, :width]
            for each in (values, projection)
        )
        share, note = sizes[:width].sum() / len(places), None
        if width < len(sizes) or not is_exact:
            note = (
                f"The {self.name} is approximated by a truncated basis of {width:,} columns"
                + f", from the similarities to {len(used):,} ids" * (not is_exact)
                + f", with {min(share, 1):.1%} of its trace."
            )
        factor = signs_of(values) / np.sqrt(share)
        rule = {
            "used": used,
            "projection": projection * factor,
            "unit": np.array([scale * share]),
            "diagonal": np.array(
                [scale, np.nanmax(self.diagonal[places]) - np.nanmin(self.diagonal[places])]
            ),
        }
        return Learned(
            Basis(self.name, self.key, np.ascontiguousarray(values * factor), note), rule
        )

    def with_new(self, learned: Learned, given: Similarities, observed: pd.Index) -> Self:
        """Add or replace the lines of cold ids, given against the `observed` ones."""
        used, (scale, _) = learned.rule["used"], learned.rule["diagonal"]
        needed, keys = self.ids[self.anchors[used]], keys_of(given.columns)
        columns = match(needed, given.columns, keys, given.title)
        if (columns < 0).any():
            turned = (match(needed, given.lines, keys_of(given.lines), given.title) >= 0).all()
            raise ValueError(
                f"{given.title} needs a line for each new id and a column for each id with "
                f"observations, but has no column for {show_some(needed[columns < 0])}."
                + " Is it transposed?"
                * bool(turned)
            )
        places = self.places(given.lines)
        lines = given.read(np.arange(len(places)), columns)
        warm = np.isin(places, self.places(observed))
        fitted = self.similarities[np.ix_(places[warm], used)]
        for i, j in np.argwhere(np.abs(lines[warm] - fitted) > _CHANGED * scale)[:1]:
            raise ValueError(
                f"{given.title} changes the similarity of {show(given.lines[warm][i])}, which has "
                f"observations in the fit, to {show(needed[j])}: from {fitted[i, j]:g} to "
                f"{lines[warm][i, j]:g}. Compute new lines as the old ones were, and label them "
                "with new ids."
            )
        cold = np.flatnonzero(~warm)
        own = match(given.lines[cold], given.columns, keys, given.title)
        diagonal = np.full(len(cold), np.nan)
        diagonal[own >= 0] = given.entries(cold[own >= 0], own[own >= 0])
        for k in np.flatnonzero(np.isinf(diagonal) | (diagonal < 0))[:1]:
            raise ValueError(
                f"{given.title} gives {show(given.lines[cold[k]])} a similarity to itself of "
                f"{diagonal[k]:g}. It must be finite, and not negative."
            )
        added = np.zeros((len(cold), len(self.anchors)))
        added[:, used] = lines[cold]
        kept = np.setdiff1d(np.arange(len(self.ids)), np.union1d(places, self.places(observed)))
        # The result serves `extend` alone, so it leaves out the observed ids.
        return replace(
            self,
            ids=self.ids[kept].astype(object).append(given.lines[cold].astype(object)),
            similarities=np.vstack([self.similarities[kept], added]),
            diagonal=np.append(self.diagonal[kept], diagonal),
        )

    def merged(self, learned: Learned, new: "KernelRecipe") -> tuple[Self, Learned]:
        """Keep what `with_new` gave. New lines say nothing of unused anchors, so those go."""
        used, kept = learned.rule["used"], np.flatnonzero(new.places(self.ids) < 0)
        recipe = replace(
            self,
            ids=self.ids[kept].astype(object).append(new.ids),
            anchors=np.searchsorted(kept, self.anchors[used]),
            similarities=np.vstack([self.similarities[kept], new.similarities])[:, used],
            diagonal=np.append(self.diagonal[kept], new.diagonal),
        )
        return recipe, Learned(learned.basis, {**learned.rule, "used": np.arange(len(used))})

    def extend(self, learned: Learned, cold: Cold) -> BasisLines:
        """Give the conditional mean and variance of a Gaussian process with this kernel."""
        places, rule = self.places(cold.ids), learned.rule
        if (places < 0).any():
            raise ValueError(
                f"The {self.name} of {cold.title} has no line for {show_some(cold.ids[places < 0])}"
                f". Give new ids' similarities to the known ones, as in "
                f"{cold.title}=ip.features.Kernel(K_new)."
            )
        values = self.similarities[np.ix_(places, rule["used"])] @ rule["projection"]
        (scale, spread), unit = rule["diagonal"], rule["unit"][0]
        carried, unsaid = squared_norms(values), np.isnan(self.diagonal[places])
        is_constant = spread <= _CHANGED * scale
        total = np.where(unsaid, scale, self.diagonal[places]) / unit
        if unsaid.any() and not is_constant:
            total[unsaid] = np.maximum(total, carried)[unsaid]
            cold.notes.append(
                f"The {self.name} of {cold.title} does not say how similar "
                f"{show_some(cold.ids[unsaid])} are to themselves, so the mean of the fit's "
                "diagonal is assumed. For the right intervals, give each new id a column too."
            )
        if (odd := carried > _TOO_LONG * total + _CHANGED).any():
            cold.notes.append(
                f"The similarities of {show_some(cold.ids[odd])} in {cold.title} do not fit the "
                f"{self.name}: with them it is far from positive semi-definite. Check that they "
                "were computed as the others were. The data cannot vouch for these predictions."
            )
        # No line of a true kernel is longer than its diagonal allows.
        long = carried > total
        values[long] *= np.sqrt(total[long] / carried[long])[:, None]
        absorbed = max(scale / unit - 1, 0)  # by each training id's own effect
        return BasisLines(values, np.maximum(total - carried - absorbed, 0))

    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Give the JSON and the arrays that `from_stored` reads."""
        meta = {"name": self.name, "key": self.key, "ids": ids_to_json(self.ids)}
        return meta, {name: getattr(self, name) for name in _ARRAYS}

    @classmethod
    def from_stored(cls, meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        """Undo `stored`."""
        ids = ids_from_json(meta["ids"])
        return cls(meta["name"], meta["key"], ids, *(arrays[name] for name in _ARRAYS))


def inverse_root(kernel: Array) -> Array:
    """Give the eigenvectors over the roots of their eigenvalues, largest first, without noise."""
    if kernel.size == 0:
        return kernel
    sizes, vectors = np.linalg.eigh(kernel)
    # Errors in the entries spread eigenvalues to either side of zero, as a semicircle whose radius
    # is about five times the mean negative part. Dividing by those would magnify the errors.
    noise = -5 * np.minimum(sizes, 0).mean()
    kept = np.flatnonzero(sizes > max(noise, _ROUNDING * sizes[-1], 0))[::-1]
    root: Array = vectors[:, kept] / np.sqrt(sizes[kept])
    return root


def _check_spectrum(sizes: Array, title: str) -> None:
    negative, positive = -sizes[sizes < 0].sum(), sizes[sizes > 0].sum()
    if -sizes[0] > _WORST_EIGENVALUE * sizes[-1] or negative > _WORST_NEGATIVE_SUM * positive:
        raise ValueError(
            f"{title} is too far from positive semi-definite: its eigenvalues run from "
            f"{sizes[0]:.3g} to {sizes[-1]:.3g}, and the negative ones add up to "
            f"{negative / positive:.0%} of the positive ones. Use a similarity that is a "
            "covariance, such as a correlation or K @ K.T, or set those eigenvalues to zero."
        )
