"""Neural dissimilarities in searchlight spheres.

Each distance is d[i, j] = (S[i, i] + S[j, j]) / 2 - S[i, j] for a symmetric similarity S, and each S is
built from sums over a sphere of products of per-voxel features. A distance is a function that prepares
those features from the betas, and returns a function that gives the RDMs of some lines of spheres.
"""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pipelines.arrays import Bools, Floats, Indices
from pipelines.errors import InputError, listing
from pipelines.fmri.patterns import Patterns
from pipelines.fmri.spheres import (
    Grid,
    Tube,
    add_products,
    make_tube,
    pack,
    position,
    sphere_sizes,
    sphere_sums,
    start_centred,
)
from pipelines.fmri.splits import half_splits, in_small_steps
from pipelines.options import SearchlightOptions
from pipelines.tiles import LANES, ROWS, TILE, aligned_zeros, column, fill, kernel, load, row, store

Splitter = Callable[[Floats], Bools]
LineRdms = Callable[[Indices], Floats]
"""From rows of `Grid.lines` to their spheres' RDMs: (centres, pairs), the upper triangle by rows."""

# A correlation over two voxels is always 1 or -1.
FEWEST_VOXELS = 3
# Rounding errors add up from split to split, so the running sums start afresh this often.
SPLITS_A_WALK = 16


def prepare(patterns: Patterns, grid: Grid, options: SearchlightOptions, seed: int, threads: int | None) -> LineRdms:
    """The function that gives the RDMs of the chosen distance. Pairs that have none hold anything."""
    if options.distance not in DISTANCES:
        raise InputError(f'There is no distance "{options.distance}". Choose from {listing(DISTANCES)}.')
    if len(patterns.betas) < 2 and options.distance != "correlation":
        raise InputError(f'{options.distance} needs two or more runs. With one, use the distance "correlation".')
    return DISTANCES[options.distance](
        patterns, grid, partial(half_splits, max_splits=options.max_splits, seed=seed), threads
    )


def correlation(patterns: Patterns, grid: Grid, split: Splitter, threads: int | None) -> LineRdms:
    """1 - Pearson r between the patterns, averaged over runs."""
    betas = patterns.betas
    offsets = betas.mean(axis=(0, 2), keepdims=True, dtype=np.float64)

    def mean_pattern(voxels: slice) -> Floats:
        return betas[:, :, voxels].mean(axis=0, keepdims=True, dtype=np.float64) - offsets

    features = pack(mean_pattern, betas.shape[2], _precision(betas), threads)
    return _from_one_term(features, grid, np.zeros((1, 1, 2), np.int64), np.ones((betas.shape[1],) * 2), pearson=True)


def crossnobis(patterns: Patterns, grid: Grid, split: Splitter, threads: int | None) -> LineRdms:
    """The product of two runs' pattern differences over the noise variance, averaged over runs and voxels."""
    betas, present = patterns.betas, patterns.present.astype(float)
    n_runs, weights = len(betas), patterns.noise**-0.5

    def runs_and_the_others(voxels: slice) -> Floats:
        # What all conditions share cancels in their differences, so it goes before it can cost precision.
        # Runs that lack a condition have been centred already, so their zeros stay.
        runs = betas[:, :, voxels]
        runs = (runs - runs.mean(axis=1, keepdims=True)) * weights[voxels].astype(runs.dtype)
        return np.concatenate([runs, runs.sum(axis=0) - runs])

    features = pack(runs_and_the_others, len(weights), np.float32, threads)
    term = np.array([[(run, n_runs + run) for run in range(n_runs)]])
    pairs_of_runs = present.T @ (present.sum(axis=0) - present)
    return _from_one_term(features, grid, term, pairs_of_runs / 2, pearson=False)


def cv_correlation(patterns: Patterns, grid: Grid, split: Splitter, threads: int | None) -> LineRdms:
    """Within-condition less between-condition correlation across halves of the runs, averaged over splits.

    With halves a and b, <a_i, b_j> is (cut + skew) / 2 and <b_i, a_j> is (cut - skew) / 2, where

        cut  = the sum of <r_i, q_j> + <q_i, r_j> over pairs of runs r, q on opposite sides
        skew = the sum of <r_i, t_j> - <t_i, r_j> over the runs r in a, with t the total of all runs

    So voxels are summed once for each pair of runs, not for each split, and one split's `cut` and `skew`
    follow from the last one's by adding and subtracting a few of those terms.
    """
    betas = patterns.betas
    n_runs, _, n_voxels = betas.shape
    offsets = betas.mean(axis=2, keepdims=True)
    total, minus_total = n_runs, n_runs + 1

    def runs_and_total(voxels: slice) -> Floats:
        runs = np.subtract(betas[:, :, voxels], offsets, dtype=np.float64)
        summed = runs.sum(axis=0, keepdims=True)
        return np.concatenate([runs, summed, -summed])

    features = pack(runs_and_total, n_voxels, _precision(betas), threads)
    halves = in_small_steps(split(betas))
    first, second = np.triu_indices(n_runs, 1)
    terms = [[(r, q), (q, r)] for r, q in combinations(range(n_runs), 2)]
    terms += [[(r, total), (minus_total, r)] for r in range(n_runs)]
    members = np.hstack([halves[:, first] != halves[:, second], halves])
    steps = np.diff(members.astype(features.dtype), axis=0, prepend=features.dtype.type(0))
    steps[::SPLITS_A_WALK] = members[::SPLITS_A_WALK]
    at, changed = np.nonzero(steps)
    bounds = np.searchsorted(2 * at + (changed >= len(first)), np.arange(2 * len(halves) + 1))
    walk = _Walk(np.array(terms), bounds, np.ascontiguousarray(changed), steps[at, changed])
    norms = _plan_norms(np.stack([halves, ~halves], axis=1).reshape(-1, n_runs), features.dtype.type)

    # A half that lacks a condition adds nothing. The kernel sums twice each C[i, j] and C[j, i] that there is.
    in_first, in_second = (1.0 * (half @ patterns.present) for half in (halves, ~halves))
    weights = _reciprocals(2 * (in_first.T @ in_second + in_second.T @ in_first), features)

    def rdms(lines: Indices) -> Floats:
        longest, (_, n_blocks, _, _) = lines[:, 3].max(), features.shape
        tiles = aligned_zeros((longest * max(len(terms), len(norms.terms)) * TILE,), features.dtype)
        scales = aligned_zeros((longest, n_blocks, norms.weights.shape[1], LANES), features.dtype)
        space = _workspace(features, lines, weights)
        _cv_rdms(features, grid, lines, walk, norms, tiles, scales, space)
        return space.rdms

    return rdms


DISTANCES = {"cv-correlation": cv_correlation, "correlation": correlation, "crossnobis": crossnobis}


def _precision(betas: Floats) -> type:
    """Single precision, unless a pattern common to all conditions pushes every correlation close to 1."""
    sample = betas[:, :, :: max(1, betas.shape[2] // 2000)].astype(np.float64)
    sample -= sample.mean(axis=2, keepdims=True)
    common, own = (sample.mean(axis=1) ** 2).mean(axis=0), sample.var(axis=1).mean(axis=0)
    return np.float64 if np.mean(common > 100 * own) > 0.01 else np.float32


class _Workspace(NamedTuple):
    sums: Floats  # (centres of a line, blocks, features, LANES)
    similarity: Floats  # (centres of a line, padded conditions, padded conditions), upper tiles only
    rdms: Floats  # (centres of all lines, pairs)
    weights: Floats  # (conditions, conditions): what turns the kernel's sums into means


def _reciprocals(counts: Floats, like: Floats) -> Floats:
    return (1 / np.where(counts > 0, counts, np.inf)).astype(like.dtype)


def _workspace(features: Floats, lines: Indices, weights: Floats) -> _Workspace:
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


def _from_one_term(features: Floats, grid: Grid, term: Indices, counts: Floats, pearson: bool) -> LineRdms:
    weights = _reciprocals(counts, features)

    def rdms(lines: Indices) -> Floats:
        space = _workspace(features, lines, weights)
        tiles = aligned_zeros((len(space.sums) * TILE,), features.dtype)
        _one_term_rdms(features, grid, lines, term, pearson, tiles, space)
        return space.rdms

    return rdms


@kernel
def _one_term_rdms(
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


class _Walk(NamedTuple):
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


def _plan_norms(halves: Bools, dtype: type) -> _Norms:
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
    walk: _Walk, tiles: Floats, first: int, scales: Floats, left: int, right: int, out: Floats, at: int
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
def _cv_rdms(
    features: Floats,
    grid: Grid,
    lines: Indices,
    walk: _Walk,
    norms: _Norms,
    tiles: Floats,
    scales: Floats,
    space: _Workspace,
) -> None:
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
