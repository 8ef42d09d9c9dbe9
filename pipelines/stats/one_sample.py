"""One-sample t-tests: of scores, and of maps that are to have their signs flipped."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtr, stdtrit

from pipelines.arrays import Bools, Floats, Indices
from pipelines.errors import InputError


@dataclass(frozen=True)
class TTest:
    """A test of a mean against zero, for each column of the data."""

    n: Indices
    mean: Floats
    sem: Floats
    t: Floats
    p: Floats


def t_test(values: Floats, two_sided: bool = False) -> TTest:
    """Test whether the mean over the first axis is above zero, or differs from it. NaN is left out."""
    values = np.asarray(values, np.float64)
    known = np.isfinite(values)
    with np.errstate(invalid="ignore", divide="ignore"):
        n = known.sum(axis=0)
        mean = values.sum(axis=0, where=known) / n
        sem = np.sqrt(((values - mean) ** 2).sum(axis=0, where=known) / (n - 1) / n)
        t = mean / sem
    return TTest(n, mean, sem, t, 2 * stdtr(n - 1, -np.abs(t)) if two_sided else stdtr(n - 1, -t))


def fdr(p: Floats) -> Floats:
    """Benjamini and Hochberg's q for each p. NaN is left out."""
    from scipy.stats import false_discovery_control

    q = np.array(p, np.float64)
    q[np.isfinite(q)] = false_discovery_control(q[np.isfinite(q)])
    return q


def least_sum(n: Indices, p: float) -> Floats:
    """The sum of n values, scaled to a unit sum of squares, above which their t has a one-sided p below `p`.

    Flips leave the sum of squares alone, so under flips t rises with this sum and need not be computed.
    """
    counts = np.arange(n.max() + 1)
    t = -stdtrit(counts - 1, p)
    return np.nan_to_num(t * np.sqrt(counts / (counts - 1 + t**2)), nan=np.inf)[n]


class Sample:
    """The voxels of (participants, x, y, z) that enough participants have."""

    def __init__(self, maps: Floats, min_coverage: float = 1.0) -> None:
        maps = np.asarray(maps)
        if maps.ndim != 4 or len(maps) < 2:
            raise InputError(f"maps must be (participants, x, y, z) with two or more participants, not {maps.shape}.")
        known = np.isfinite(maps)
        self.coverage: Indices = known.sum(axis=0)
        enough = self.coverage >= max(2, min_coverage * len(maps) - 1e-9)
        self.mask: Bools = np.ascontiguousarray(enough & (known & (maps != 0)).any(axis=0))
        if enough.any() and not self.mask.any():
            raise InputError("The maps are zero throughout, as is the difference between two equal models.")
        if not self.mask.any():
            raise InputError("The participants' maps have no voxel in common. See --min-coverage.")
        self.data: Floats = np.where(known[:, self.mask], maps[:, self.mask], np.nan).astype(np.float64, order="C")
        self.counts: Indices = self.coverage[self.mask]

    @cached_property
    def scaled(self) -> Floats:
        """(participants, voxels) with a unit sum of squares at each voxel, and 0 where there is no value."""
        filled = np.nan_to_num(self.data)
        return filled / np.linalg.norm(filled, axis=0)

    def volume(self, values: Floats) -> Floats:
        """The voxels' values in 3-D, with NaN outside the mask."""
        volume = np.full(self.mask.shape, np.nan)
        volume[self.mask] = values
        return volume
