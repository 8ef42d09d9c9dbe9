"""One-sample t maps, and their clusters' family-wise error."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from pipelines.arrays import Bools, Floats, Indices
from pipelines.options import MAP_PERMUTATIONS, ClusterOptions
from pipelines.parallel import Progress, map_blocks, slices
from pipelines.stats.flips import sign_flips
from pipelines.stats.neighbours import label, neighbourhood
from pipelines.stats.one_sample import Sample, least_sum, t_test
from pipelines.stats.random_fields import cluster_p, resel_counts, smoothness

FLIPS_A_BLOCK = 64
VOXELS_A_BLOCK = 1024


@dataclass(frozen=True)
class Clusters:
    """Every cluster above the forming threshold, largest first. Cluster n has the label n + 1."""

    t: Floats  # 3-D, NaN where too few participants have a value
    coverage: Indices  # 3-D: how many have one
    labels: Indices  # 3-D, 0 outside the clusters
    voxels: Indices
    peaks: Indices  # (clusters, 3) voxel indices
    p_fwe: Floats  # from sign flips
    p_fwe_rft: Floats  # from random field theory; NaN for maps that are one slice thick
    threshold: float  # of t, where all participants have a value
    null: Indices  # the size of the largest cluster under each flip
    fwhm: Floats  # in voxels
    resels: Floats


def cluster_test(
    maps: Floats,
    cluster_forming_p: float = ClusterOptions.cluster_forming_p,
    permutations: int = MAP_PERMUTATIONS,
    *,
    connectivity: int = ClusterOptions.connectivity,
    min_coverage: float = ClusterOptions.min_coverage,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Clusters:
    """Test where the participants' mean is above zero. For a paired test, give the maps' differences.

    Parameters
    ----------
    maps : (n_participants, x, y, z)
        NaN where a participant has no value.
    permutations
        0 skips the null, and `p_fwe` is NaN.
    min_coverage
        The share of participants that a voxel needs. Each voxel has its own degrees of freedom.
    """
    sample = Sample(maps, min_coverage)
    n, scaled, least = len(sample.data), sample.scaled, least_sum(sample.counts, cluster_forming_p)
    near = neighbourhood(sample.mask, connectivity)

    def above_threshold(signs: Floats) -> Bools:
        above = np.empty((len(signs), len(least)), bool)
        for voxels in slices(len(least), VOXELS_A_BLOCK):
            np.greater(signs @ scaled[:, voxels], least[voxels], out=above[:, voxels])
        return above

    def largest_clusters(block: slice) -> list[int]:
        members, scratch = (near.places[np.flatnonzero(a)] for a in above_threshold(flips.signs[block])), near.scratch()
        return [np.bincount(label(voxels, near.steps, scratch), minlength=1).max() for voxels in members]

    flips = sign_flips(sample.data, permutations, seed)
    blocks = map_blocks(largest_clusters, slices(len(flips.signs), FLIPS_A_BLOCK), threads, progress)
    null = np.array([size for block in blocks for size in block], np.int64)

    t = sample.volume(t_test(sample.data).t)
    inside = np.flatnonzero(above_threshold(np.ones((1, n)))[0])
    found, positions = label(near.places[inside], near.steps, near.scratch()), np.argwhere(sample.mask)[inside]
    highest_first = np.argsort(-t[*positions.T], kind="stable")
    peaks = positions[highest_first[np.unique(found[highest_first], return_index=True)[1]]]
    order = np.lexsort((-t[*peaks.T], -np.bincount(found)))
    sizes, labels = np.bincount(found)[order], np.zeros(t.shape, np.int32)
    labels[*positions.T] = order.argsort()[found] + 1

    p_fwe = flips.p_values(sizes, null) if permutations else np.full(len(order), np.nan)
    threshold, fwhm = -float(stdtrit(n - 1, cluster_forming_p)), smoothness(sample)
    resels = resel_counts(sample.mask, fwhm)
    p_rft = cluster_p(sizes / fwhm.prod(), threshold, n - 1, resels)
    return Clusters(t, sample.coverage, labels, sizes, peaks[order], p_fwe, p_rft, threshold, null, fwhm, resels)
