"""Splits of the runs into halves."""

from itertools import combinations
from math import comb

import numpy as np

from pipelines.arrays import Bools, Floats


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
    rank = np.argsort([np.abs(run[:, :1000]).sum(dtype=np.float64) for run in betas]).argsort()
    return np.array([np.isin(rank, runs) for runs in sorted(chosen)])


def in_small_steps(splits: Bools) -> Bools:
    """Order the splits so that few runs change sides from each to the next."""
    left, ordered = splits[1:], [splits[0]]
    while len(left):
        nearest = (left != ordered[-1]).sum(axis=1).argmin()
        ordered.append(left[nearest])
        left = np.delete(left, nearest, axis=0)
    return np.array(ordered)
