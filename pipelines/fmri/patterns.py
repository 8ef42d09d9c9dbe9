"""Betas arranged for cross-validation, whether or not every run holds every condition."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipelines.arrays import Bools, Floats, Indices
from pipelines.errors import InputError, listing
from pipelines.options import DISTANCES, Distance
from pipelines.parallel import map_blocks, slices

Reader = Callable[[Indices], Floats]
"""From voxels' numbers, ascending, to their betas as (..., voxels)."""

VALUES_A_BLOCK = 2**19
VOXELS_SAMPLED = 1000


@dataclass(frozen=True)
class Patterns:
    """Independent repeats of the conditions, read only as they are needed. In a complete design a repeat is a run."""

    read: Reader
    voxels: Indices
    present: Bools  # (repeats, conditions)
    noise: Floats  # (voxels,) variances

    def betas(self) -> Floats:
        """(repeats, conditions, voxels), 0 where a repeat lacks a condition."""
        return self.read(self.voxels)

    def pairs(self, distance: Distance) -> Bools:
        """(conditions, conditions): which pairs have a distance."""
        if distance not in DISTANCES:
            raise InputError(f'There is no distance "{distance}". Choose from {listing(DISTANCES)}.')
        enough = self.present.sum(axis=0) >= DISTANCES[distance].fewest_runs
        return enough[:, None] & enough

    def of_voxels(self, voxels: Bools | slice) -> "Patterns":
        """Some of the voxels."""
        return replace(self, voxels=self.voxels[voxels], noise=self.noise[voxels])

    def of_repeats(self, repeats: slice) -> "Patterns":
        """Some of the repeats."""
        return replace(self, read=lambda voxels: self.read(voxels)[repeats], present=self.present[repeats])

    def sample(self) -> "Patterns":
        """A few voxels from all over the mask."""
        return self.of_voxels(_spread(len(self.voxels)))

    def blocks(self) -> list[slice]:
        """The voxels, in pieces whose betas fit a processor's cache."""
        return slices(len(self.voxels), max(1, VALUES_A_BLOCK // self.present.size))

    def usable_voxels(self, threads: int | None) -> Bools:
        """Those that are finite and not constant."""

        def vary(block: slice) -> Bools:
            with np.errstate(invalid="ignore"):
                spread = np.ptp(self.of_voxels(block).betas(), axis=(0, 1))
            return np.isfinite(spread) & (spread > 0)

        varying = np.concatenate([np.zeros(0, bool), *map_blocks(vary, self.blocks(), threads)])
        return varying & np.isfinite(self.noise) & (self.noise > 0)


def _spread(n_voxels: int) -> slice:
    return slice(None, None, max(1, n_voxels // VOXELS_SAMPLED))


def _reader(values: Floats) -> Reader:
    def read(voxels: Indices) -> Floats:
        consecutive = voxels[-1] - voxels[0] == len(voxels) - 1
        return values[..., voxels[0] : voxels[-1] + 1] if consecutive else values[..., voxels]

    return read


def from_array(betas: Floats, noise: Floats | None = None) -> Patterns:
    """From (runs, conditions, voxels), in which a condition that a run lacks is NaN throughout."""
    betas = np.asarray(betas)
    if betas.ndim != 3 or (noise is not None and np.shape(noise) != betas.shape[2:]):
        raise InputError(f"betas must be (runs, conditions, voxels), not {betas.shape}, and noise must be (voxels,).")
    betas = betas if betas.dtype == np.float32 else betas.astype(np.float64, copy=False)
    noise = np.ones(betas.shape[2]) if noise is None else np.asarray(noise)
    present = (~np.isnan(betas[..., :1])).sum(axis=2) > 0
    present[~present] = [not np.isnan(betas[run, condition]).all() for run, condition in np.argwhere(~present)]
    if present.all():
        return Patterns(_reader(betas), np.arange(len(noise)), present, noise)
    runs = [(np.flatnonzero(own), _reader(run[own])) for run, own in zip(betas, present, strict=True)]
    return from_runs(runs, betas.shape[1], noise)


def from_runs(runs: Sequence[tuple[Indices, Reader]], n_conditions: int, noise: Floats) -> Patterns:
    """From each run's conditions, by number, and the reader of their (conditions, voxels) betas.

    Where runs hold different conditions, the noise that a run's conditions share would make them look alike. So each
    run is centred over its conditions. Runs with no condition in common are then joined into one repeat, which splits
    each condition's repeats evenly between halves and never puts one run in both.
    """
    everywhere = np.arange(len(noise))
    complete = all(len(conditions) == n_conditions for conditions, _ in runs)
    if not complete:
        # The order follows the data, so renumbering the runs changes nothing.
        sample = everywhere[_spread(len(noise))]
        runs = sorted((run for run in runs if len(run[0]) > 1), key=lambda run: np.nansum(np.abs(run[1](sample))))
    if not runs:
        raise InputError("No run holds two or more conditions.")
    present, repeat_of = np.zeros((len(runs), n_conditions), bool), []
    for conditions, _ in runs:
        repeat_of.append(int(present[:, conditions].any(axis=1).argmin()))
        present[repeat_of[-1], conditions] = True
    present = present[: max(repeat_of) + 1]

    def read(voxels: Indices) -> Floats:
        each = [read_run(voxels) for _, read_run in runs]
        betas = np.zeros((*present.shape, len(voxels)), each[0].dtype)
        for repeat, (conditions, _), values in zip(repeat_of, runs, each, strict=True):
            betas[repeat, conditions] = values if complete else values - values.mean(axis=0)
        return betas

    return Patterns(read, everywhere, present, noise)
