"""Group features into blocks whose coefficients are drawn jointly."""

import numpy as np
from scipy import sparse

from imc_prob._compiled.jit import subroutine
from imc_prob._compiled.pinned import Pinned
from imc_prob._compiled.simd import LANES, aligned_zeros
from imc_prob._support.types import Array, Matrix

LARGEST_BLOCK = 96
_MOST_COMPARED = 512  # features; beyond this only the most often non-zero are compared
# One-at-a-time updates mix well if the features' cosine matrix has no eigenvalue below this.
_WELL_CONDITIONED = 0.25


class Blocks(Pinned):
    """A design matrix cut into blocks of features and tiles of eight rows.

    Only tiles with a non-zero are kept, so one layout serves dense and sparse features. Block b's
    f-th member in its t-th tile is ``values[value_start[b] + t * size_of_b + f]``.
    """

    member_start: Array  # (blocks + 1,) into members
    members: Array  # features
    tile_start: Array  # (blocks + 1,) into tiles
    tiles: Array
    value_start: Array  # (blocks + 1,) into values
    values: Array  # (., 8)
    filled_start: Array  # (p + 1,) into filled, for each place in members
    filled: Array  # at a block's even places: those in tiles where it or the next is not all zero


@subroutine
def filled_tiles(blocks: Blocks, which: int, f: int) -> range:
    """Give the places in ``filled`` of the tiles where a block's f-th member may be non-zero."""
    pair = blocks.member_start[which] + f - f % 2
    return range(np.uint64(blocks.filled_start[pair]), np.uint64(blocks.filled_start[pair + 1]))


def build_blocks(matrix: Matrix, uneven: bool, n_features: int, related: Array) -> Blocks:
    """Lay out a design matrix (n, p).

    With ``uneven`` weights, a few rows can tie even uncorrelated features together. Only the
    ``related`` columns may share a block, and there the first ``n_features`` come first.
    """
    n_tiles = -(-matrix.shape[0] // LANES)
    counts = np.asarray((matrix != 0).sum(axis=0))
    labels = np.arange(counts.size)
    some = matrix if related.size == counts.size else matrix[:, related]
    labels[related] = related[_block_labels(some, counts[related], uneven)]
    labels = np.unique(labels, return_inverse=True)[1]
    members = np.lexsort((counts, np.arange(counts.size) >= n_features, labels))
    sizes = np.bincount(labels)
    member_start = np.r_[0, np.cumsum(sizes)]
    place = np.empty_like(members)
    place[members] = np.arange(members.size) - member_start[labels[members]]

    entries = sparse.coo_array(matrix)
    block = labels[entries.col]
    used, tile_of_entry = np.unique(block * n_tiles + entries.row // LANES, return_inverse=True)
    tile_start = np.searchsorted(used, np.arange(sizes.size + 1) * n_tiles)
    value_start = np.r_[0, np.cumsum(np.diff(tile_start) * sizes)]
    values = aligned_zeros(int(value_start[-1]) + LANES, LANES)
    line = value_start[block] + (tile_of_entry - tile_start[block]) * sizes[block]
    values[line + place[entries.col], entries.row % LANES] = entries.data
    slot = member_start[block] + place[entries.col] // 2 * 2
    slots, filled = np.divmod(np.unique(slot * used.size + tile_of_entry), max(used.size, 1))
    filled_start = np.searchsorted(slots, np.arange(members.size + 1))
    tiles, filled = (used % n_tiles).astype(np.uint32), filled.astype(np.uint32)
    return Blocks(
        member_start, members, tile_start, tiles, value_start, values, filled_start, filled
    )


def _block_labels(matrix: Matrix, filled: Array, uneven: bool) -> Array:
    n, p = matrix.shape
    labels = np.arange(p)
    compared = np.flatnonzero(filled)
    if compared.size > _MOST_COMPARED:
        compared = np.sort(np.argsort(-filled, kind="stable")[:_MOST_COMPARED])
        compared = compared[filled[compared] > n / 4]
    if compared.size > 1:
        gram = matrix[:, compared].T @ matrix[:, compared]
        gram = gram.toarray() if sparse.issparse(gram) else gram
        norm = np.sqrt(np.diag(gram))
        cosines = gram / np.outer(norm, norm)
        if uneven or np.linalg.eigvalsh(cosines)[0] < _WELL_CONDITIONED:
            for group in _similar_groups(np.abs(cosines)):
                labels[compared[group]] = compared[group].min()
    return labels


def _similar_groups(similarity: Array) -> list[Array]:
    size = len(similarity)
    if size <= LARGEST_BLOCK:
        return [np.arange(size)]
    from scipy.cluster import hierarchy

    distance = np.clip(1 - similarity[np.triu_indices(size, 1)], 0, 1)
    order = hierarchy.leaves_list(hierarchy.linkage(distance, "average"))
    return np.array_split(order, -(-size // LARGEST_BLOCK))
