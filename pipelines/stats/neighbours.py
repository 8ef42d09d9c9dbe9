"""Which voxels touch."""

from typing import NamedTuple

import numpy as np

from pipelines.arrays import Bools, Indices
from pipelines.tiles import kernel


class Neighbourhood(NamedTuple):
    """A mask's voxels as places in a padded, flat volume, in which the steps to a voxel's neighbours are fixed."""

    places: Indices
    steps: Indices
    size: int

    def scratch(self) -> Indices:
        """A volume of zeros for a kernel to work in, and leave as it was."""
        return np.zeros(self.size, np.int32)


def neighbourhood(mask: Bools, connectivity: int) -> Neighbourhood:
    """Voxels touch by a face (6), also by an edge (18), or also by a corner (26)."""
    axes_crossed = {6: 1, 18: 2, 26: 3}[connectivity]
    padded = np.pad(np.ascontiguousarray(mask), 1)
    offsets = np.argwhere(np.ones((3, 3, 3))) - 1
    offsets = offsets[np.isin(np.abs(offsets).sum(axis=1), range(1, axes_crossed + 1))]
    return Neighbourhood(np.flatnonzero(padded), offsets @ np.array(padded.strides), padded.size)


@kernel
def label(voxels: Indices, steps: Indices, scratch: Indices) -> Indices:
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
