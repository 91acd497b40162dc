"""A basis from similarities between ids, by Nystrom's method.

Only each id's similarities to some *anchors* are kept. While the anchors are all the observed ids,
the basis is the kernel's own eigenvectors, times the roots of their eigenvalues.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from imc_prob._support.types import Array, Matrix, Table
from imc_prob._tables.columns import settled, show, show_some
from imc_prob._tables.feature_tables import Lines
from imc_prob._tables.ids import canonical_order, check_storable, hash_texts, keys_of, match
from imc_prob.features._axes import inverse_root, n_leading, principal_axes, signs_of, squared_norms
from imc_prob.features._base import Basis, BasisLines, FeatureGroup, Recipe, Training
from imc_prob.features._similarities import Similarities

MAX_COLUMNS = 500
_LOST = 1e-3  # of the trace beyond the first eigenvalue, when there are many ids
_KEPT_NUMBERS, _FEWEST_ANCHORS = 4_000_000, 1000  # so up to 2,000 ids are all anchors
_WORST_EIGENVALUE, _WORST_NEGATIVE_SUM = 0.05, 0.1  # of the largest, and of the positive ones' sum
_CHANGED = 2e-3  # of the mean diagonal
_TOO_LONG = 2.0  # a cold line's squared norm, over its similarity to itself
_NEIGHBOUR_COLUMNS = 100
_FAINT = 0.01  # of the mean squared norm: a shorter line is too faint to be scaled up in full


class Kernel(FeatureGroup):
    """Similarities between ids, such as those of molecules, species or places.

    Each latent component gains a Gaussian process with covariance ``g**2 * K / mean(diag(K))``,
    where g is learned. With more than 500 observed ids this is an approximation: a truncated basis
    of at most 500 columns, which `Data` reports.

    Parameters
    ----------
    similarities : DataFrame or array, shape (n, n)
        Nearly symmetric and positive semi-definite: the two directions are averaged, and small
        negative eigenvalues dropped. The ids are the header, and the index or else the first
        column; in an array, the positions. It may list ids without observations.

        At prediction: a line for each new id, with a column for each id that has observations.
        Unless the fit's diagonal is constant, a new id needs a column of its own too.
    neighbours : bool
        Add a second group, in which ids are alike if they share their nearest neighbours, for
        scores that are not covariances. The fit learns its scale too, which shrinks if K is right.
    """

    kind = "kernel"

    def __init__(self, similarities: Table | Matrix, *, neighbours: bool = True) -> None:
        self.similarities, self.neighbours = settled(similarities), neighbours

    def __repr__(self) -> str:
        shape = getattr(self.similarities, "shape", ())
        return f"Kernel({' x '.join(f'{n:,}' for n in shape) or '...'})"


@dataclass(frozen=True, eq=False)
class KernelRecipe(Recipe):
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
        places = match(observed, ids, given.title, keys[order])
        if (places < 0).any():
            fix = " An array's ids are its positions; to label it, give a data frame."
            raise ValueError(
                f"{given.title} has no line for {np.sum(places < 0):,} of the ids in "
                f"{observed.name!r}: {show_some(observed[places < 0])}. Its own ids are "
                f"{show_some(ids, 3)}.{'' if given.is_labelled else fix}"
            )
        diagonal = given.checked_diagonal(own)[order]
        # A hash picks anchors as if at random, whatever the order of the labels.
        shuffled = places[np.argsort(hash_texts(keys[order][places]))]
        anchors = np.unique(shuffled[: max(_FEWEST_ANCHORS, _KEPT_NUMBERS // len(places))])
        checked = anchors
        if len(ids) ** 2 <= _KEPT_NUMBERS:  # an update may bring observations of the others
            anchors = np.arange(len(ids))
        similarities = given.read(order, own[order][anchors])
        similarities[anchors] = (similarities[anchors] + similarities[anchors].T) / 2
        block = similarities[np.ix_(checked, np.searchsorted(anchors, checked))]
        sizes = np.linalg.eigvalsh(block)
        negative, positive = -sizes[sizes < 0].sum(), sizes[sizes > 0].sum()
        if -sizes[0] > _WORST_EIGENVALUE * sizes[-1] or negative > _WORST_NEGATIVE_SUM * positive:
            raise ValueError(
                f"{given.title} is too far from positive semi-definite: its eigenvalues run from "
                f"{sizes[0]:.3g} to {sizes[-1]:.3g}, and the negative ones add up to "
                f"{negative / positive:.0%} of the positive ones. Use a similarity that is a "
                "covariance, such as a correlation or K @ K.T, or set those eigenvalues to zero."
            )
        return cls(name, key, ids, anchors, similarities, diagonal)

    @cached_property
    def _keys(self) -> pd.Index:
        return keys_of(self.ids)

    def places(self, ids: pd.Index) -> Array:
        """Give each id's line, or -1."""
        return match(ids, self.ids, f"The {self.name}", self._keys)

    def inputs(self, basis: Basis, lines: Lines) -> list[Array]:
        places = self.places(lines.ids)
        diagonal = np.nan_to_num(self.diagonal[places], nan=np.inf)
        return [self.similarities[np.ix_(places, basis.rule["used"])], diagonal]

    def learn(self, training: Training) -> Basis | None:
        places = self.places(training.lines.ids)
        used = np.flatnonzero(np.isin(self.anchors, places))
        scale = np.nanmean(self.diagonal[places])  # an update's new lines may not say theirs
        projection = inverse_root(self.similarities[np.ix_(self.anchors[used], used)])
        if projection.size == 0 or scale == 0:
            return None
        projection /= np.sqrt(scale)
        values = self.similarities[np.ix_(places, used)] @ projection
        is_exact = len(used) == len(places)
        if not is_exact and len(places) ** 2 <= _KEPT_NUMBERS:
            # An update did not say how alike these ids are, so the rest of each is its own.
            late = np.flatnonzero(~np.isin(places, self.anchors))
            total = np.nan_to_num(self.diagonal[places[late]] / scale, nan=1.0)
            rest = np.maximum(total - squared_norms(values[late]), 0)
            own = np.eye(len(places))[:, late[rest > _CHANGED]] * np.sqrt(rest[rest > _CHANGED])
            values = np.hstack([values, own])
            projection = np.pad(projection, ((0, 0), (0, own.shape[1])))
        sizes, axes = (squared_norms(values.T), None) if is_exact else principal_axes(values)
        width = len(sizes) if len(places) <= MAX_COLUMNS else n_leading(sizes, MAX_COLUMNS, _LOST)
        values = values[:, :width] if axes is None else values @ axes[:, :width]
        projection = projection[:, :width] if axes is None else projection @ axes[:, :width]
        share, note = sizes[:width].sum() / len(places), None
        if width < len(sizes) or not is_exact:
            source = "" if is_exact else f", from the similarities to {len(used):,} ids"
            note = (
                f"The {self.name} is approximated by a truncated basis of {width:,} columns"
                f"{source}, with {min(share, 1):.1%} of its trace."
            )
        factor = signs_of(values) / np.sqrt(share)
        spread = np.nanmax(self.diagonal[places]) - np.nanmin(self.diagonal[places])
        rule = {"used": used, "projection": projection * factor, "unit": np.array([scale * share])}
        rule["diagonal"] = np.array([scale, spread])
        return Basis(self.name, self.key, np.ascontiguousarray(values * factor), rule, note)

    def with_new(self, basis: Basis, given: Similarities, observed: pd.Index) -> Self:
        """Add or replace the lines of cold ids, given against the `observed` ones."""
        used, (scale, _) = basis.rule["used"], basis.rule["diagonal"]
        needed = self.ids[self.anchors[used]]
        columns = match(needed, given.columns, given.title)
        if (columns < 0).any():
            turned = (match(needed, given.lines, given.title) >= 0).all()
            raise ValueError(
                f"{given.title} needs a line for each new id and a column for each id with "
                f"observations, but has no column for {show_some(needed[columns < 0])}."
                + (" Is it transposed?" if turned else "")
            )
        places = self.places(given.lines)
        lines = given.read(np.arange(len(places)), columns)
        warm = np.isin(places, self.places(observed))
        fitted = self.similarities[np.ix_(places[warm], used)]
        change = lines[warm] - fitted
        anchor = pd.Index(self.anchors[used]).get_indexer(places[warm])
        both = np.ix_(anchor >= 0, anchor[anchor >= 0])  # the fit has the mean of two directions
        change[both] = (change[both] + change[both].T) / 2
        for i, j in np.argwhere(np.abs(change) > _CHANGED * scale)[:1]:
            raise ValueError(
                f"{given.title} changes the similarity of {show(given.lines[warm][i])}, which has "
                f"observations in the fit, to {show(needed[j])}: from {fitted[i, j]:g} to "
                f"{fitted[i, j] + change[i, j]:g}. Compute new lines as the old ones were, and "
                "label them with new ids."
            )
        cold = np.flatnonzero(~warm)
        own = match(given.lines[cold], given.columns, given.title)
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

    def check_lines(self, basis: Basis, ids: pd.Index, title: str) -> None:
        """Refuse cold ids' lines that are incomplete, or that no kernel could have."""
        places, rule, (scale, spread) = self.places(ids), basis.rule, basis.rule["diagonal"]
        if (unsaid := np.isnan(self.diagonal[places])).any() and spread > _CHANGED * scale:
            raise ValueError(
                f"{title} does not say how similar {show_some(ids[unsaid])} are to themselves, "
                "which differs from id to id in this kernel. Give each new id a column too."
            )
        values = self.similarities[np.ix_(places, rule["used"])] @ rule["projection"]
        total = np.where(unsaid, scale, self.diagonal[places]) / rule["unit"][0]
        if (odd := squared_norms(values) > _TOO_LONG * total + _CHANGED).any():
            raise ValueError(
                f"{title} is far from positive semi-definite with the lines of "
                f"{show_some(ids[odd])}. Compute them as the others were, or leave them out."
            )

    def merged(self, basis: Basis, new: "KernelRecipe", given: Similarities) -> tuple[Self, Basis]:
        """Keep what `with_new` gave. New lines say nothing of unused anchors, so those go."""
        used, kept = basis.rule["used"], np.flatnonzero(new.places(self.ids) < 0)
        recipe = replace(
            self,
            ids=self.ids[kept].astype(object).append(new.ids),
            anchors=np.searchsorted(kept, self.anchors[used]),
            similarities=np.vstack([self.similarities[kept], new.similarities])[:, used],
            diagonal=np.append(self.diagonal[kept], new.diagonal),
        )
        rule = {**basis.rule, "used": np.arange(len(used))}
        return recipe.widened(given), replace(basis, rule=rule)

    def widened(self, given: Similarities) -> Self:
        """Make anchors of the ids whose similarities to all others are given, for a refit."""
        lines = match(self.ids, given.lines, given.title)
        columns = match(self.ids, given.columns, given.title)
        has_line = lines >= 0
        new = np.setdiff1d(np.flatnonzero(has_line & (columns >= 0)), self.anchors)
        if not new.size or (columns[~has_line] < 0).any() or len(self.ids) ** 2 > _KEPT_NUMBERS:
            return self
        block = np.empty((len(self.ids), new.size))
        block[has_line] = given.read(lines[has_line], columns[new])
        block[~has_line] = given.read(lines[new], columns[~has_line]).T
        block[new] = (block[new] + block[new].T) / 2
        anchors, similarities = np.append(self.anchors, new), np.hstack([self.similarities, block])
        return replace(self, anchors=anchors, similarities=similarities)

    def extend(self, basis: Basis, cold: Lines, title: str) -> BasisLines:
        """Give the conditional mean and variance of a Gaussian process with this kernel."""
        places, rule = self.places(cold.ids), basis.rule
        if (places < 0).any():
            raise ValueError(
                f"The {self.name} of {title} has no line for {show_some(cold.ids[places < 0])}"
                f". Give new ids' similarities to the known ones, as in "
                f"{title}=ip.features.Kernel(K_new)."
            )
        values = self.similarities[np.ix_(places, rule["used"])] @ rule["projection"]
        (scale, spread), unit = rule["diagonal"], rule["unit"][0]
        carried, unsaid = squared_norms(values), np.isnan(self.diagonal[places])
        total = np.where(unsaid, scale, self.diagonal[places]) / unit
        if spread > _CHANGED * scale:  # a saved update may lack an uneven diagonal
            total[unsaid] = np.maximum(total, carried)[unsaid]
        # No line of a true kernel is longer than its diagonal allows.
        long = carried > total
        values[long] *= np.sqrt(total[long] / carried[long])[:, None]
        absorbed = max(scale / unit - 1, 0)  # by each training id's own effect
        return BasisLines(values, np.maximum(total - carried - absorbed, 0))


@dataclass(frozen=True, eq=False)
class NeighboursRecipe(Recipe):
    """A second basis, right after its kernel, in which ids with the same neighbours are alike.

    A score of similarity need not be a covariance: it may fall too fast or too slowly, or be low
    for all of an id's pairs. Then the kernel passes too little to a new id, and this takes over.
    """

    kind = "neighbours"
    kernel: KernelRecipe

    @classmethod
    def of(cls, kernel: KernelRecipe) -> Self:
        return cls(f"{kernel.name} neighbours", f"{kernel.key}_neighbours", kernel)

    def learn(self, training: Training) -> Basis | None:
        """Give the principal components of the observed ids' weights on their neighbours."""
        kernel, places = self.kernel, self.kernel.places(training.lines.ids)
        used = np.flatnonzero(np.isin(kernel.anchors, places))
        sizes = np.sqrt(np.nan_to_num(kernel.diagonal[kernel.anchors[used]]))
        if used.size < 3 or not sizes.any():
            return None
        sizes[sizes == 0] = sizes.max()
        lines = kernel.similarities[np.ix_(places, used)] / sizes
        # An id is no nearer to itself than to its nearest neighbour, as holds for a new one.
        own = np.nonzero(places[:, None] == kernel.anchors[used])
        lines[own] = -np.inf
        lines[own] = lines.max(axis=1)[own[0]]
        faint = _FAINT * squared_norms(_keep_nearest(lines)).mean()
        if faint < 1e-12 * np.mean(sizes**2):
            return None
        lines /= np.sqrt(squared_norms(lines) + faint)[:, None]
        squares, axes = principal_axes(lines)
        width = n_leading(squares, _NEIGHBOUR_COLUMNS, _LOST)
        unit = squares[:width].sum() / len(lines)
        axes = axes[:, :width] * signs_of(lines @ axes[:, :width]) / np.sqrt(unit)
        rule = {"used": used, "sizes": sizes, "axes": axes, "faint": np.array([faint])}
        return Basis(self.name, self.key, lines @ axes, rule)

    def extend(self, basis: Basis, cold: Lines, title: str) -> BasisLines:
        """Weigh new ids' neighbours alike. One that resembles no known id is all leftover."""
        rule, places = basis.rule, self.kernel.places(cold.ids)
        lines = self.kernel.similarities[np.ix_(places, rule["used"])] / rule["sizes"]
        norms = np.sqrt(squared_norms(_keep_nearest(lines)) + rule["faint"])
        values = lines @ rule["axes"] / norms[:, None]
        return BasisLines(values, np.maximum(1 - squared_norms(values), 0))


def _keep_nearest(lines: Array) -> Array:
    """Keep, in place, what each line's largest entries have beyond the next: 2 sqrt(n) of n."""
    n = lines.shape[1]
    place = max(n - 2 - round(2 * n**0.5), 0)
    lines -= np.partition(lines, place, axis=1)[:, [place]]
    return lines.clip(0, None, out=lines)
