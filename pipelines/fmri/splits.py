"""Splits of the runs into halves, and the fewest sums from which all their products follow.

With halves a and b, <a_i, b_j> is (cut + skew) / 2 and <b_i, a_j> is (cut - skew) / 2, where

    cut  = the sum of <r_i, q_j> + <q_i, r_j> over pairs of runs r, q on opposite sides
    skew = the sum of <r_i, t_j> - <t_i, r_j> over the runs r in a, with t the total of all runs

So voxels are summed once for each pair of runs, not for each split, and one split's `cut` and `skew` follow from the
last one's by adding and subtracting a few of those terms.
"""

from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np

from pipelines.arrays import Bools, Floats, Indices

# Rounding errors add up from split to split, so the running sums start afresh this often.
SPLITS_A_WALK = 16
# A sum of two terms is kept if this many steps use it. More of them than this would crowd the cache.
FEWEST_USES, MOST_SHARED = 6, 256


def half_splits(betas: Floats, max_splits: int, seed: int) -> Bools:
    """Each split once, as (splits, runs), true for one half; a seeded sample if there are too many.

    With an odd number of runs the halves differ by one.
    """
    n_runs = len(betas)
    half, even = n_runs // 2, n_runs % 2 == 0
    if comb(n_runs, half) // (1 + even) <= max_splits:
        # Equal halves are interchangeable, so run 0 is always put in the first.
        chosen = {runs for runs in combinations(range(n_runs), half) if not even or runs[0] == 0}
    else:
        rng, chosen = np.random.default_rng(seed), set()
        while len(chosen) < max_splits:
            first, second = np.split(rng.permutation(n_runs), [half])
            chosen.add(tuple(sorted(second if even and 0 in second else first)))
    # A sample follows the data, not the run's number, so the order of the runs cannot change a map.
    rank = np.argsort([np.abs(run).sum(dtype=np.float64) for run in betas]).argsort()
    return np.array([np.isin(rank, runs) for runs in sorted(chosen)])


def in_small_steps(splits: Bools) -> Bools:
    """Order the splits, and their halves, so that few runs change sides from each to the next."""
    ways, ordered = np.stack([splits, ~splits], axis=1)[1:], [splits[0]]
    while len(ways):
        nearest, way = divmod((ways != ordered[-1]).sum(axis=2).argmin(), 2)
        ordered.append(ways[nearest, way])
        ways = np.delete(ways, nearest, axis=0)
    return np.array(ordered)


class Expansion(NamedTuple):
    """Every split's products, as sums of terms."""

    features: Floats  # (features, runs): each is a sum of runs
    halves: Bools  # (2 x splits, leading features): each half as a sum of features
    terms: Indices  # (terms, pairs, 2): each sums the products of these pairs of features
    sums: Floats  # (splits, 2, terms): what makes up `cut` and `skew`


def expand(splits: Bools) -> Expansion:
    """By pairs of runs, unless the splits are so few that their own products are less work."""
    n_splits, n_runs = splits.shape
    halves = np.stack([splits, ~splits], axis=1).reshape(-1, n_runs)
    if n_splits <= n_runs:
        sums = np.kron(np.eye(n_splits), [[1, 1], [1, -1]]).reshape(n_splits, 2, -1)
        terms = [[(half, half ^ 1)] for half in range(len(halves))]
        return Expansion(1.0 * halves, np.eye(len(halves), dtype=bool), np.array(terms), sums)
    total, minus_total = n_runs, n_runs + 1
    terms = [[(r, q), (q, r)] for r, q in combinations(range(n_runs), 2)]
    terms += [[(r, total), (minus_total, r)] for r in range(n_runs)]
    first, second = np.triu_indices(n_runs, 1)
    sums = np.zeros((n_splits, 2, len(terms)))
    sums[:, 0, : len(first)], sums[:, 1, len(first) :] = splits[:, first] != splits[:, second], splits
    features = np.vstack([np.eye(n_runs), np.ones(n_runs), -np.ones(n_runs)])
    return Expansion(features, halves, np.array(terms), sums)


class Walk(NamedTuple):
    """How `cut` and `skew` change at each split."""

    terms: Indices
    shared: Indices  # (n, 3): further terms, each an earlier one plus another times a sign
    afresh: Bools  # (splits,) where the sums start from zero
    bounds: Indices  # split s changes cut by entries [2s] to [2s + 1], and skew from there to [2s + 2]
    changed: Indices
    signs: Floats


def plan_walk(expansion: Expansion, dtype: type) -> Walk:
    """Each split is reached from the last one or from zero, whichever is nearer."""
    sums = expansion.sums
    steps = np.diff(sums, axis=0, prepend=0)
    afresh = np.abs(sums).sum(axis=(1, 2)) <= np.abs(steps).sum(axis=(1, 2))
    afresh[::SPLITS_A_WALK] = True
    steps[afresh] = sums[afresh]
    shared, steps = _share_pairs(steps.reshape(2 * len(steps), -1))
    at, changed = np.nonzero(steps)
    bounds = np.searchsorted(at, np.arange(len(steps) + 1))
    return Walk(
        expansion.terms, shared, afresh, bounds, np.ascontiguousarray(changed), steps[at, changed].astype(dtype)
    )


def _share_pairs(steps: Floats) -> tuple[Indices, Floats]:
    """Make a new term of the two that most of (steps, terms) add together, again and again (Paar's method)."""
    n_terms, shared = steps.shape[1], list[tuple[int, int, int]]()
    signs = np.pad(steps.T, ((0, MOST_SHARED), (0, 0))).astype(np.float32)
    sizes = np.abs(signs)
    agreement, overlap = signs @ signs.T, sizes @ sizes.T
    uses = (overlap + np.abs(agreement)) / 2  # with whichever sign is the commoner
    np.fill_diagonal(uses, 0)
    for new in range(n_terms, len(signs)):
        first, second = divmod(int(uses.argmax()), len(uses))
        if uses[first, second] < FEWEST_USES:
            break
        sign = -1 if signs[first] @ signs[second] < 0 else 1
        shared.append((first, second, sign))
        signs[new] = signs[first] * (signs[first] * signs[second] == sign)
        signs[first] -= signs[new]
        signs[second] -= sign * signs[new]
        touched = [first, second, new]
        sizes[touched] = np.abs(signs[touched])
        uses[touched] = (sizes[touched] @ sizes.T + np.abs(signs[touched] @ signs.T)) / 2
        uses[:, touched] = uses[touched].T
        uses[touched, touched] = 0
    return np.array(shared, np.int64).reshape(-1, 3), signs.T
