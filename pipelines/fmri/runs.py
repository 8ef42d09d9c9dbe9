"""The runs' betas on disk, and the patterns that they make together."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipelines.arrays import Bools, Floats, Indices
from pipelines.errors import InputError
from pipelines.fmri.patterns import Patterns, Reader, from_runs
from pipelines.stored import StoredArray


@dataclass(frozen=True)
class RunBetas:
    """One run's GLM, in its own mask."""

    conditions: tuple[str, ...]
    betas: StoredArray  # (voxels, conditions)
    noise_file: Path  # each voxel's variance in 3-D, NaN outside the mask

    @classmethod
    def stored(cls, stem: Path, conditions: tuple[str, ...], betas: Floats, noise: Floats) -> "RunBetas":
        """From (conditions, voxels), and the 3-D `noise`."""
        np.save(noise_file := stem.with_suffix(".npy"), noise)
        return cls(conditions, StoredArray.of(stem.with_suffix(".f32"), betas.T), noise_file)

    def noise(self) -> Floats:
        """In 3-D."""
        return np.load(self.noise_file)

    def mask(self) -> Bools:
        """The voxels that have betas."""
        return np.isfinite(self.noise())

    def within(self, mask: Bools, conditions: tuple[str, ...]) -> tuple[Indices, Reader]:
        """The numbers of those of `conditions` that the run has, and the reader of their betas in a smaller mask."""
        numbers = {condition: number for number, condition in enumerate(conditions)}
        columns = [column for column, condition in enumerate(self.conditions) if condition in numbers]
        rows = np.flatnonzero(mask[self.mask()])
        own = np.array([numbers[self.conditions[column]] for column in columns], int)
        return own, lambda voxels: self.betas[rows[voxels]].T[columns]


def common_mask(runs: list[RunBetas]) -> Bools:
    """The voxels that all runs have."""
    mask = np.logical_and.reduce([run.mask() for run in runs])
    if not mask.any():
        raise InputError("The runs' masks have no voxel in common.")
    return mask


def join_runs(runs: list[RunBetas], conditions: tuple[str, ...]) -> tuple[Patterns, Bools]:
    """The patterns and their mask. Conditions are matched by label."""
    mask = common_mask(runs)
    noise = np.mean([run.noise()[mask] for run in runs], axis=0)
    return from_runs([run.within(mask, conditions) for run in runs], len(conditions), noise), mask
