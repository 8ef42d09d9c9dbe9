"""One-sample t maps, and clusters with family-wise error from sign flips."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from pipelines.arrays import Bools, Floats, Indices
from pipelines.errors import InputError
from pipelines.options import MAP_PERMUTATIONS, ClusterOptions
from pipelines.parallel import Progress, map_blocks, slices
from pipelines.stats.flips import sign_flips
from pipelines.tiles import kernel

FLIPS_A_BLOCK = 64
VOXELS_A_BLOCK = 1024


@dataclass(frozen=True)
class Clusters:
    """Every cluster above the forming threshold, largest first. Cluster n has the label n + 1."""

    t: Floats  # 3-D, NaN where a participant has no value
    labels: Indices  # 3-D, 0 outside the clusters
    voxels: Indices
    peaks: Indices  # (clusters, 3) voxel indices
    p_fwe: Floats
    threshold: float
    null: Indices  # the size of the largest cluster under each flip


def cluster_test(
    maps: Floats,
    cluster_forming_p: float = ClusterOptions.cluster_forming_p,
    permutations: int = MAP_PERMUTATIONS,
    *,
    connectivity: int = ClusterOptions.connectivity,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Clusters:
    """Test where the participants' mean is above zero.

    Parameters
    ----------
    maps : (n_participants, x, y, z)
        Only voxels that are finite in every map are tested.
    permutations
        0 skips the null, and `p_fwe` is NaN.
    """
    maps = np.asarray(maps)
    if maps.ndim != 4 or len(maps) < 2:
        raise InputError(f"maps must be (participants, x, y, z) with two or more participants, not {maps.shape}.")
    mask = np.isfinite(maps).all(axis=0) & (maps != 0).any(axis=0)
    if not mask.any():
        raise InputError("The participants' maps have no voxel in common.")
    data, n = maps[:, mask].astype(np.float64), len(maps)
    threshold = -float(stdtrit(n - 1, cluster_forming_p))
    # Flips leave each voxel's sum of squares alone, so t rises with the signed sum of the scaled data.
    scaled = np.ascontiguousarray(data / np.linalg.norm(data, axis=0))
    least_sum = threshold * np.sqrt(n / (n - 1 + threshold**2))
    places, steps, volume = _neighbourhood(mask, connectivity)

    def above_threshold(signs: Floats) -> Bools:
        above = np.empty((len(signs), len(places)), bool)
        for voxels in slices(len(places), VOXELS_A_BLOCK):
            np.greater(signs @ scaled[:, voxels], least_sum, out=above[:, voxels])
        return above

    def largest_clusters(block: slice) -> list[int]:
        scratch = np.zeros(volume, np.int32)
        members = (places[np.flatnonzero(above)] for above in above_threshold(flips.signs[block]))
        return [np.bincount(_label(voxels, steps, scratch), minlength=1).max() for voxels in members]

    flips = sign_flips(data, permutations, seed)
    blocks = map_blocks(largest_clusters, slices(len(flips.signs), FLIPS_A_BLOCK), threads, progress)
    null = np.array([size for block in blocks for size in block], np.int64)

    t = np.full(mask.shape, np.nan)
    with np.errstate(divide="ignore"):
        t[mask] = data.mean(axis=0) / data.std(axis=0, ddof=1) * np.sqrt(n)
    inside = np.flatnonzero(above_threshold(np.ones((1, n)))[0])
    found = _label(places[inside], steps, np.zeros(volume, np.int32))
    positions = np.argwhere(mask)[inside]
    highest_first = np.argsort(-t[mask][inside], kind="stable")
    peaks = positions[highest_first[np.unique(found[highest_first], return_index=True)[1]]]
    sizes = np.bincount(found)
    order = np.lexsort((-t[*peaks.T], -sizes))
    labels = np.zeros(mask.shape, np.int32)
    labels[*positions.T] = order.argsort()[found] + 1
    p_fwe = flips.p_values(sizes[order], null) if permutations else np.full(len(order), np.nan)
    return Clusters(t, labels, sizes[order], peaks[order], p_fwe, threshold, null)


def _neighbourhood(mask: Bools, connectivity: int) -> tuple[Indices, Indices, int]:
    """Each voxel's place in a padded, flat volume; the steps to its neighbours; and that volume's size."""
    axes_crossed = {6: 1, 18: 2, 26: 3}[connectivity]
    padded = np.pad(np.ascontiguousarray(mask), 1)
    offsets = np.argwhere(np.ones((3, 3, 3))) - 1
    offsets = offsets[np.abs(offsets).sum(axis=1) <= axes_crossed]
    return np.flatnonzero(padded), offsets @ np.array(padded.strides), padded.size


@kernel
def _label(voxels: Indices, steps: Indices, scratch: Indices) -> Indices:
    """Number the connected parts of a set of voxels from 0, in time that follows the set and not the brain.

    `scratch` is a volume of zeros, and is left so.
    """
    labels = np.empty(len(voxels), np.int64)
    waiting = np.empty(len(voxels), np.int64)
    for index, voxel in enumerate(voxels):
        scratch[voxel] = index + 1
    n_found = 0
    for index, start in enumerate(voxels):
        if not scratch[start]:
            continue
        labels[index], waiting[0], scratch[start], n_waiting = n_found, start, 0, 1
        while n_waiting:
            n_waiting -= 1
            voxel = waiting[n_waiting]
            for step in steps:
                if scratch[voxel + step]:
                    labels[scratch[voxel + step] - 1] = n_found
                    waiting[n_waiting], scratch[voxel + step] = voxel + step, 0
                    n_waiting += 1
        n_found += 1
    return labels
