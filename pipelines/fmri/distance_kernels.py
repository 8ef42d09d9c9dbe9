"""The compiled loops that turn spheres' sums of products into RDMs. `distances.py` gives the definitions."""

from typing import Any, NamedTuple

import numpy as np

from pipelines.arrays import Bools, Floats, Indices
from pipelines.fmri.spheres import Grid, Span, Tube, make_tiles, make_tube, position, sphere_products, sum_features
from pipelines.fmri.splits import Walk
from pipelines.tiles import (
    LANES,
    ROWS,
    TILE,
    column,
    fill,
    inlined,
    kernel,
    load,
    row,
    store,
    zero_tiles,
)

# A correlation over two voxels is always 1 or -1.
FEWEST_VOXELS = 3


class Workspace(NamedTuple):
    """One thread's buffers."""

    sums: Floats  # (blocks, centres of a line, features, LANES)
    similarity: Floats  # (centres of a line, padded conditions, padded conditions), upper tiles only
    rdms: Floats  # (centres of all lines, pairs)
    weights: Floats  # (conditions, conditions): what turns the kernel's sums into means


@kernel
def _upper_spans(n_conditions: int) -> list[tuple[int, int, int]]:
    """Cover the upper triangle, with two tiles at a time where the second is not wholly below the diagonal."""
    spans = []
    for j in range((n_conditions - 1) // LANES * LANES, -1, -2 * LANES):
        for i in range(0, min(j + LANES, n_conditions), ROWS):
            spans.append((i, j - LANES, 2) if i < j else (i, j, 1))
    return spans


@kernel
def _write_rdm(similarity: Floats, weights: Floats, scale: Floats, rdm: Floats) -> None:
    """The distances from a similarity, times `weights`, whose rows and columns are multiplied by `scale`."""
    n_conditions = len(weights)
    half_diagonal = np.empty(n_conditions, similarity.dtype)
    for i in range(n_conditions):
        half_diagonal[i] = similarity[i, i] * weights[i, i] * scale[i] * scale[i] / 2
    start = 0
    for i in range(n_conditions - 1):
        own, own_scale = half_diagonal[i], scale[i]
        others, scales, products = half_diagonal[i + 1 :], scale[i + 1 :], similarity[i, i + 1 :]
        target, own_weights = rdm[start:], weights[i, i + 1 :]
        for j in range(len(others)):
            target[j] = own + others[j] - products[j] * own_weights[j] * own_scale * scales[j]
        start += len(others)


@kernel
def one_term_rdms(term: Indices, pearson: bool, features: Floats, grid: Grid, lines: Indices, space: Workspace) -> None:
    """S is one sum of products: centred and scaled to a correlation, or else averaged over voxels."""
    sums, similarity, rdms, weights = space
    n_conditions, padded, done = len(weights), similarity.shape[1], 0
    scale, tiles = np.empty(n_conditions, features.dtype), make_tiles(features, grid, 1)
    for line in lines:
        tube = make_tube(features, grid, line, sums)
        sizes = tube.sizes
        if pearson:
            sum_features(features, tube)
        for i, j, n_tiles in _upper_spans(n_conditions):
            for centre in range(len(sizes)):
                sphere_products(features, tube, centre, term, Span(i, j, n_tiles, True), tiles)
                for side in range(n_tiles):
                    store(
                        similarity, (centre * padded + i) * padded + j + side * LANES, load(tiles, side * TILE), padded
                    )
        for centre in range(len(sizes)):
            for i in range(n_conditions):
                scale[i] = 1 / np.sqrt(similarity[centre, i, i] if pearson else sizes[centre])
            _write_rdm(similarity[centre], weights, scale, rdms[done])
            if pearson and sizes[centre] < FEWEST_VOXELS:
                rdms[done] = np.nan
            done += 1


class _Norms(NamedTuple):
    """How each half's squared norm follows from the products of a condition with itself in two features."""

    terms: Indices
    rows: Indices  # the rows of the terms' tiles that some half needs
    weights: Floats  # (rows, halves padded to ROWS)


def plan_norms(halves: Bools, dtype: type) -> _Norms:
    """For (halves, features), true where a half's pattern is the sum of those features."""
    n_features = halves.shape[1]
    terms = np.array([[(r, q)] for r in range(0, n_features, ROWS) for q in range(r, n_features)])
    first, second = (terms[:, :, factor] + np.arange(ROWS) for factor in (0, 1))
    padded = np.pad(halves, ((0, -len(halves) % ROWS), (0, ROWS)))
    weights = (padded[:, first] * padded[:, second] * (1 + (first != second))).transpose(1, 2, 0)
    needed = weights.any(axis=2)
    used = needed.any(axis=1)
    return _Norms(terms[used], np.flatnonzero(needed[used]), np.ascontiguousarray(weights[needed], dtype))


@kernel
def _inverse_norms(features: Floats, tube: Tube, norms: _Norms, tiles: Floats, scales: Floats) -> None:
    """Put one over the norm of each half's centred pattern in `scales` (blocks, centres, halves, LANES)."""
    terms, rows, weights = norms
    n_halves, one = scales.shape[2], features.dtype.type(1)
    for block in range(len(scales)):
        for centre in range(len(tube.sizes)):
            sphere_products(features, tube, centre, terms, Span(block * LANES, block * LANES, 1, False), tiles)
            target = scales[block, centre].reshape(-1)
            for half in range(0, n_halves, ROWS):
                squares = fill(tiles, 0)
                for pair in range(len(rows)):
                    squares += column(weights, pair * n_halves + half) * row(tiles, rows[pair] * LANES)
                store(target, half * LANES, squares, LANES)
            for index in range(len(target)):
                target[index] = one / np.sqrt(target[index]) if target[index] > 0 else one - one


@inlined
def _sum_over_splits(walk: Walk, tiles: Floats, scales: Floats, left: int, right: int) -> Any:
    """One tile of one sphere's S, times four times the number of splits."""
    terms, shared, afresh, bounds, changed, signs = walk
    for index in range(len(shared)):
        first, second = load(tiles, shared[index, 0] * TILE), load(tiles, shared[index, 1] * TILE)
        store(tiles, (len(terms) + index) * TILE, first + fill(tiles, shared[index, 2]) * second, LANES)
    cut = skew = total = fill(tiles, 0)
    for a in range(0, len(bounds) - 1, 2):
        if afresh[a // 2]:
            cut = skew = fill(tiles, 0)
        for step in range(bounds[a], bounds[a + 1]):
            cut += fill(signs, signs[step]) * load(tiles, changed[step] * TILE)
        for step in range(bounds[a + 1], bounds[a + 2]):
            skew += fill(signs, signs[step]) * load(tiles, changed[step] * TILE)
        b = a + 1
        total += (cut + skew) * column(scales, left + a * LANES) * row(scales, right + b * LANES)
        total += (cut - skew) * column(scales, left + b * LANES) * row(scales, right + a * LANES)
    return total


@kernel
def cv_rdms(walk: Walk, norms: _Norms, features: Floats, grid: Grid, lines: Indices, space: Workspace) -> None:
    """S is the correlation across halves, averaged over splits."""
    sums, similarity, rdms, weights = space
    n_conditions, padded, done = len(weights), similarity.shape[1], 0
    unscaled, n_halves = np.ones(n_conditions, features.dtype), norms.weights.shape[1]
    tiles = make_tiles(features, grid, max(len(walk.terms) + len(walk.shared), len(norms.terms)))
    scales = zero_tiles(len(sums) * sums.shape[1] * n_halves // ROWS, sums).reshape(len(sums), -1, n_halves, LANES)
    for line in lines:
        tube = make_tube(features, grid, line, sums)
        sizes = tube.sizes
        sum_features(features, tube)
        _inverse_norms(features, tube, norms, tiles, scales)
        for i, j, n_tiles in _upper_spans(n_conditions):
            for centre in range(len(sizes)):
                sphere_products(features, tube, centre, walk.terms, Span(i, j, n_tiles, True), tiles)
                for side in range(n_tiles):
                    own, first = centre * n_halves * LANES, j + side * LANES
                    left, right = own + position(scales, i), own + position(scales, first)
                    total = _sum_over_splits(walk, tiles[0, side], scales, left, right)
                    store(similarity, (centre * padded + i) * padded + first, total, padded)
        for centre in range(len(sizes)):
            _write_rdm(similarity[centre], weights, unscaled, rdms[done])
            if sizes[centre] < FEWEST_VOXELS:
                rdms[done] = np.nan
            done += 1
