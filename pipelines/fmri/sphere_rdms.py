"""The RDMs of spheres, from the features of the voxels around them."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np

from pipelines.arrays import Floats, Indices
from pipelines.fmri.distance_kernels import Workspace
from pipelines.fmri.patterns import Patterns
from pipelines.fmri.spheres import Grid
from pipelines.parallel import Workers, slices
from pipelines.tiles import LANES, aligned_zeros

Features = Callable[[Patterns], Floats]
"""Some voxels' features, as (features, conditions, voxels)."""


@dataclass(frozen=True)
class Measure:
    """How one distance is computed."""

    features: Features
    weights: Floats  # (conditions, conditions): what turns the kernel's sums into means, in the precision to work in
    kernel: Callable[[Floats, Grid, Indices, Workspace], None]


class SphereRdms:
    """Holds the features of `capacity` consecutive voxels. As later ones are loaded, they replace the earliest."""

    def __init__(self, patterns: Patterns, measure: Measure, grid: Grid, capacity: int, most_spheres: int) -> None:
        self._patterns, self._measure, self._most_spheres = patterns, measure, most_spheres
        self._grid = grid._replace(numbers=np.where(grid.numbers < 0, -1, grid.numbers % capacity))
        n_features, n_conditions, _ = measure.features(patterns.of_voxels(slice(1))).shape
        self._features = aligned_zeros((ceil(n_conditions / LANES), capacity, n_features, LANES), measure.weights.dtype)
        self._loaded = 0
        self._own = threading.local()  # fresh memory is slow, so each thread keeps its workspace

    def load(self, stop: int, workers: Workers) -> None:
        """Lay out the features of the voxels up to `stop`."""
        first, new = self._loaded, self._patterns.of_voxels(slice(self._loaded, stop))

        def lay_out(voxels: slice) -> None:
            features = self._measure.features(new.of_voxels(voxels)).transpose(2, 0, 1)
            places = np.arange(first + voxels.start, first + voxels.stop) % self._features.shape[1]
            for block, conditions in zip(self._features, slices(features.shape[2], LANES), strict=True):
                block[places, :, : conditions.stop - conditions.start] = features[:, :, conditions]

        workers.map(lay_out, new.blocks())
        self._loaded = stop

    def __call__(self, lines: Indices) -> Floats:
        """For rows of `Grid.lines`, (centres, pairs): the upper triangles by rows, until this thread's next call."""
        if not hasattr(self._own, "space"):
            self._own.space = self._workspace()
        self._measure.kernel(self._features, self._grid, lines, self._own.space)
        return self._own.space.rdms[: lines[:, 3].sum()]

    def _workspace(self) -> Workspace:
        (n_blocks, _, n_features, _), weights = self._features.shape, self._measure.weights
        longest = self._grid.lines[:, 3].max()
        return Workspace(
            aligned_zeros((n_blocks, longest, n_features, LANES), weights.dtype),
            aligned_zeros((longest, n_blocks * LANES, n_blocks * LANES), weights.dtype),
            np.empty((self._most_spheres, len(weights) * (len(weights) - 1) // 2), np.float32),
            weights,
        )
