"""Betas arranged for cross-validation, whether or not every run holds every condition."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipelines.arrays import Bools, Floats, Indices
from pipelines.errors import InputError
from pipelines.options import Distance


@dataclass(frozen=True)
class Patterns:
    """Independent repeats of the conditions. In a complete design a repeat is a run."""

    betas: Floats  # (repeats, conditions, voxels), 0 where a repeat lacks a condition
    present: Bools  # (repeats, conditions)
    noise: Floats  # (voxels,) variances

    def pairs(self, distance: Distance) -> Bools:
        """(conditions, conditions): which pairs have a distance."""
        enough = self.present.sum(axis=0) >= (1 if distance == "correlation" else 2)
        return enough[:, None] & enough

    def of_voxels(self, voxels: Bools) -> "Patterns":
        """Some of the voxels."""
        return self if voxels.all() else Patterns(self.betas[:, :, voxels], self.present, self.noise[voxels])

    def of_repeats(self, repeats: slice) -> "Patterns":
        """Some of the repeats."""
        return replace(self, betas=self.betas[repeats], present=self.present[repeats])

    def usable_voxels(self) -> Bools:
        """Those that are finite and not constant."""
        with np.errstate(invalid="ignore"):
            spread = np.ptp(self.betas, axis=(0, 1))
        return np.isfinite(spread) & (spread > 0) & np.isfinite(self.noise) & (self.noise > 0)


def from_array(betas: Floats, noise: Floats | None = None) -> Patterns:
    """From (runs, conditions, voxels), in which a condition that a run lacks is NaN throughout."""
    betas = np.asarray(betas)
    if betas.ndim != 3 or (noise is not None and np.shape(noise) != betas.shape[2:]):
        raise InputError(f"betas must be (runs, conditions, voxels), not {betas.shape}, and noise must be (voxels,).")
    betas = betas if betas.dtype == np.float32 else betas.astype(np.float64, copy=False)
    noise = np.ones(betas.shape[2]) if noise is None else np.asarray(noise)
    present = np.array([~np.isnan(run).all(axis=1) for run in betas])
    if present.all():
        return Patterns(betas, present, noise)
    return from_runs(
        [(np.flatnonzero(own), run[own]) for run, own in zip(betas, present, strict=True)], betas.shape[1], noise
    )


def from_runs(runs: Sequence[tuple[Indices, Floats]], n_conditions: int, noise: Floats) -> Patterns:
    """From each run's conditions, by number, and their (conditions, voxels) betas.

    Where runs hold different conditions, the noise that a run's conditions share would make them look alike. So each
    run is centred over its conditions. Runs with no condition in common are then joined into one repeat, which splits
    each condition's repeats evenly between halves and never puts one run in both.
    """
    complete = all(len(conditions) == n_conditions for conditions, _ in runs)
    if not complete:
        # The order follows the data, so renumbering the runs changes nothing.
        runs = sorted((run for run in runs if len(run[0]) > 1), key=lambda run: np.nansum(np.abs(run[1][:, :1000])))
    present, repeat_of = np.zeros((len(runs), n_conditions), bool), []
    for conditions, _ in runs:
        repeat_of.append(int(present[:, conditions].any(axis=1).argmin()))
        present[repeat_of[-1], conditions] = True
    if not repeat_of:
        raise InputError("No run holds two or more conditions.")
    present = present[: max(repeat_of) + 1]
    betas = np.zeros((*present.shape, len(noise)), runs[0][1].dtype)
    for repeat, (conditions, values) in zip(repeat_of, runs, strict=True):
        betas[repeat, conditions] = values if complete else values - values.mean(axis=0)
    return Patterns(betas, present, noise)
