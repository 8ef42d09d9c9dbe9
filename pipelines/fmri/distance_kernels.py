"""The compiled loops that turn spheres' sums of products into RDMs. `distances.py` gives the definitions."""

from typing import NamedTuple

import numpy as np

from pipelines.arrays import Bools, Floats, Indices
from pipelines.fmri.spheres import (
    Grid,
    Tube,
    add_products,
    make_tube,
    position,
    sphere_sizes,
    sphere_sums,
    start_centred,
)
from pipelines.tiles import LANES, ROWS, TILE, aligned_zeros, column, fill, kernel, load, row, store

# A correlation over two voxels is always 1 or -1.
FEWEST_VOXELS = 3
# Rounding errors add up from split to split, so the running sums start afresh this often.
SPLITS_A_WALK = 16


class _Workspace(NamedTuple):
    sums: Floats  # (centres of a line, blocks, features, LANES)
    similarity: Floats  # (centres of a line, padded conditions, padded conditions), upper tiles only
    rdms: Floats  # (centres of all lines, pairs)
    weights: Floats  # (conditions, conditions): what turns the kernel's sums into means


def reciprocals(counts: Floats, like: Floats) -> Floats:
    """Weights that average over these counts, and are zero where there is nothing to average."""
    return (1 / np.where(counts > 0, counts, np.inf)).astype(like.dtype)


def workspace(features: Floats, lines: Indices, weights: Floats) -> _Workspace:
    """The buffers for one block of lines."""
    longest, padded, n_conditions = lines[:, 3].max(), features.shape[1] * LANES, len(weights)
    return _Workspace(
        aligned_zeros((longest, *features.shape[1:]), features.dtype),
        aligned_zeros((longest, padded, padded), features.dtype),
        np.empty((lines[:, 3].sum(), n_conditions * (n_conditions - 1) // 2), np.float32),
        weights,
    )


@kernel
def _upper_tiles(n_conditions: int) -> list[tuple[int, int]]:
    return [(i, j) for j in range(0, n_conditions, LANES) for i in range(0, min(j + LANES, n_conditions), ROWS)]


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
def one_term_rdms(
    features: Floats, grid: Grid, lines: Indices, term: Indices, pearson: bool, tiles: Floats, space: _Workspace
) -> None:
    """S is one sum of products: centred and scaled to a correlation, or else averaged over voxels."""
    sums, similarity, rdms, weights = space
    n_conditions, padded, done = len(weights), similarity.shape[1], 0
    scale = np.empty(n_conditions, features.dtype)
    for line in lines:
        tube = make_tube(grid, line)
        sizes = sphere_sizes(tube)
        if pearson:
            sphere_sums(features, tube, sums)
        for i, j in _upper_tiles(n_conditions):
            left, right = position(features, i), position(features, j)
            start_centred(sums, sizes, term, left, right, True, tiles)
            add_products(features, tube, term, left, right, True, tiles)
            for centre in range(tube.length):
                store(similarity, (centre * padded + i) * padded + j, load(tiles, centre * TILE), padded)
        for centre in range(tube.length):
            for i in range(n_conditions):
                scale[i] = 1 / np.sqrt(similarity[centre, i, i] if pearson else sizes[centre])
            _write_rdm(similarity[centre], weights, scale, rdms[done])
            if pearson and sizes[centre] < FEWEST_VOXELS:
                rdms[done] = np.nan
            done += 1


class Walk(NamedTuple):
    """The terms of `cut` and `skew`, and which of them change at each split."""

    terms: Indices
    bounds: Indices  # split s changes cut by entries [2s] to [2s + 1], and skew from there to [2s + 2]
    changed: Indices
    signs: Floats


class _Norms(NamedTuple):
    """How each half's squared norm follows from the products of a condition with itself in two runs."""

    terms: Indices
    rows: Indices  # the rows of the terms' tiles that hold a pair of runs
    weights: Floats  # (rows, halves padded to ROWS)


def plan_norms(halves: Bools, dtype: type) -> _Norms:
    """For (halves, runs), true where a half holds a run."""
    n_runs = halves.shape[1]
    terms = np.array([[(r, q)] for r in range(0, n_runs, ROWS) for q in range(r, n_runs)])
    first, second = (terms[:, :, factor] + np.arange(ROWS) for factor in (0, 1))
    rows = np.flatnonzero(second < n_runs)
    first, second = first.flat[rows], second.flat[rows]
    weights = aligned_zeros((len(rows), -(-len(halves) // ROWS) * ROWS), dtype)
    weights[:, : len(halves)] = (halves[:, first] * halves[:, second] * (1 + (first != second))).T
    return _Norms(terms, rows, weights)


@kernel
def _inverse_norms(
    features: Floats, tube: Tube, sums: Floats, sizes: Indices, norms: _Norms, tiles: Floats, scales: Floats
) -> None:
    """Put one over the norm of each half's centred pattern in `scales` (centres, blocks, halves, LANES)."""
    terms, rows, weights = norms
    n_blocks, n_halves = scales.shape[1:3]
    one = features.dtype.type(1)
    for block in range(n_blocks):
        start = position(features, block * LANES)
        start_centred(sums, sizes, terms, start, start, False, tiles)
        add_products(features, tube, terms, start, start, False, tiles)
        for centre in range(tube.length):
            target = scales[centre, block].reshape(-1)
            for half in range(0, n_halves, ROWS):
                squares = fill(tiles, 0)
                for pair in range(len(rows)):
                    product = row(tiles, centre * len(terms) * TILE + rows[pair] * LANES)
                    squares += column(weights, pair * n_halves + half) * product
                store(target, half * LANES, squares, LANES)
            for index in range(len(target)):
                target[index] = one / np.sqrt(target[index]) if target[index] > 0 else one - one


@kernel
def _sum_over_splits(
    walk: Walk, tiles: Floats, first: int, scales: Floats, left: int, right: int, out: Floats, at: int
) -> None:
    """One tile of one sphere's S, times four times the number of splits."""
    _, bounds, changed, signs = walk
    cut = skew = total = fill(tiles, 0)
    for a in range(0, len(bounds) - 1, 2):
        if a % (2 * SPLITS_A_WALK) == 0:
            cut = skew = fill(tiles, 0)
        for step in range(bounds[a], bounds[a + 1]):
            cut += fill(signs, signs[step]) * load(tiles, first + changed[step] * TILE)
        for step in range(bounds[a + 1], bounds[a + 2]):
            skew += fill(signs, signs[step]) * load(tiles, first + changed[step] * TILE)
        b = a + 1
        total += (cut + skew) * column(scales, left + a * LANES) * row(scales, right + b * LANES)
        total += (cut - skew) * column(scales, left + b * LANES) * row(scales, right + a * LANES)
    store(out, at, total, out.shape[-1])


@kernel
def cv_rdms(
    features: Floats,
    grid: Grid,
    lines: Indices,
    walk: Walk,
    norms: _Norms,
    tiles: Floats,
    scales: Floats,
    space: _Workspace,
) -> None:
    """S is the correlation across halves, averaged over splits."""
    sums, similarity, rdms, weights = space
    n_conditions, padded, done = len(weights), similarity.shape[1], 0
    unscaled = np.ones(n_conditions, features.dtype)
    for line in lines:
        tube = make_tube(grid, line)
        sizes = sphere_sizes(tube)
        sphere_sums(features, tube, sums)
        _inverse_norms(features, tube, sums, sizes, norms, tiles, scales)
        for i, j in _upper_tiles(n_conditions):
            left, right = position(features, i), position(features, j)
            start_centred(sums, sizes, walk.terms, left, right, True, tiles)
            add_products(features, tube, walk.terms, left, right, True, tiles)
            left, right = position(scales, i), position(scales, j)
            for centre in range(tube.length):
                first, at = centre * len(walk.terms) * TILE, (centre * padded + i) * padded + j
                _sum_over_splits(walk, tiles, first, scales[centre], left, right, similarity, at)
        for centre in range(tube.length):
            _write_rdm(similarity[centre], weights, unscaled, rdms[done])
            if sizes[centre] < FEWEST_VOXELS:
                rdms[done] = np.nan
            done += 1
