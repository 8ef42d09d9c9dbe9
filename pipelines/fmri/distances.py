"""Neural dissimilarities in searchlight spheres.

Each distance is d[i, j] = (S[i, i] + S[j, j]) / 2 - S[i, j] for a symmetric similarity S, and each S is
built from sums over a sphere of products of per-voxel features. A distance is a function that prepares
those features from the betas, and returns a function that gives the RDMs of some lines of spheres.
"""

from collections.abc import Callable
from functools import partial
from itertools import combinations

import numpy as np

from pipelines.arrays import Bools, Floats, Indices
from pipelines.errors import InputError, listing
from pipelines.fmri.distance_kernels import (
    SPLITS_A_WALK,
    Walk,
    cv_rdms,
    one_term_rdms,
    plan_norms,
    reciprocals,
    workspace,
)
from pipelines.fmri.patterns import Patterns
from pipelines.fmri.spheres import (
    Grid,
    pack,
)
from pipelines.fmri.splits import half_splits, in_small_steps
from pipelines.options import SearchlightOptions
from pipelines.tiles import LANES, TILE, aligned_zeros

Splitter = Callable[[Floats], Bools]
LineRdms = Callable[[Indices], Floats]
"""From rows of `Grid.lines` to their spheres' RDMs: (centres, pairs), the upper triangle by rows."""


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
    walk = Walk(np.array(terms), bounds, np.ascontiguousarray(changed), steps[at, changed])
    norms = plan_norms(np.stack([halves, ~halves], axis=1).reshape(-1, n_runs), features.dtype.type)

    # A half that lacks a condition adds nothing. The kernel sums twice each C[i, j] and C[j, i] that there is.
    in_first, in_second = (1.0 * (half @ patterns.present) for half in (halves, ~halves))
    weights = reciprocals(2 * (in_first.T @ in_second + in_second.T @ in_first), features)

    def rdms(lines: Indices) -> Floats:
        longest, (_, n_blocks, _, _) = lines[:, 3].max(), features.shape
        tiles = aligned_zeros((longest * max(len(terms), len(norms.terms)) * TILE,), features.dtype)
        scales = aligned_zeros((longest, n_blocks, norms.weights.shape[1], LANES), features.dtype)
        space = workspace(features, lines, weights)
        cv_rdms(features, grid, lines, walk, norms, tiles, scales, space)
        return space.rdms

    return rdms


DISTANCES = {"cv-correlation": cv_correlation, "correlation": correlation, "crossnobis": crossnobis}


def _precision(betas: Floats) -> type:
    """Single precision, unless a pattern common to all conditions pushes every correlation close to 1."""
    sample = betas[:, :, :: max(1, betas.shape[2] // 2000)].astype(np.float64)
    sample -= sample.mean(axis=2, keepdims=True)
    common, own = (sample.mean(axis=1) ** 2).mean(axis=0), sample.var(axis=1).mean(axis=0)
    return np.float64 if np.mean(common > 100 * own) > 0.01 else np.float32


def _from_one_term(features: Floats, grid: Grid, term: Indices, counts: Floats, pearson: bool) -> LineRdms:
    weights = reciprocals(counts, features)

    def rdms(lines: Indices) -> Floats:
        space = workspace(features, lines, weights)
        tiles = aligned_zeros((len(space.sums) * TILE,), features.dtype)
        one_term_rdms(features, grid, lines, term, pearson, tiles, space)
        return space.rdms

    return rdms
