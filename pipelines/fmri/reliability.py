"""Whether the betas repeat from run to run."""

from collections.abc import Sequence

import numpy as np

from pipelines.arrays import Floats, Indices
from pipelines.fmri.patterns import VALUES_A_BLOCK, Reader
from pipelines.parallel import slices


def reliability(runs: Sequence[tuple[Indices, Reader]], n_conditions: int, n_voxels: int) -> tuple[Floats, Floats]:
    """Correlate the conditions' betas between runs, given each run's conditions and the reader of their betas.

    Returns
    -------
    For each voxel, r over conditions between their odd and their even repeats. For each run, r over voxels and
    conditions with the mean of the other runs. NaN where too few conditions repeat.
    """
    counts, parities = np.zeros(n_conditions, np.float32), []
    for conditions, _ in runs:
        parities.append(counts[conditions].astype(int) % 2)
        counts[conditions] += 1
    repeated, in_halves = counts > 1, np.stack([(counts + 1) // 2, counts // 2])
    by_voxel, by_run = np.empty(n_voxels, np.float32), np.zeros((len(runs), 3))
    for block in slices(n_voxels, max(256, VALUES_A_BLOCK // n_conditions)):
        betas = [_centred(read(np.arange(block.start, block.stop))) for _, read in runs]
        halves = np.zeros((2, n_conditions, block.stop - block.start), np.float32)
        for (conditions, _), parity, own in zip(runs, parities, betas, strict=True):
            halves[parity, conditions] += own
        by_voxel[block] = _correlation(_moments(*halves[:, repeated] / in_halves[:, repeated, None]))
        total = halves.sum(axis=0)
        for moments, (conditions, _), own in zip(by_run, runs, betas, strict=True):
            own, at = own[repeated[conditions]], conditions[repeated[conditions]]
            moments += _moments(own, (total[at] - own) / (counts[at, None] - 1)).sum(axis=1)
    return by_voxel, _correlation(by_run.T)


def _centred(betas: Floats) -> Floats:
    return betas - betas.sum(axis=0) / max(1, len(betas))


def _moments(first: Floats, second: Floats) -> Floats:
    """The three sums of products over conditions that a correlation needs, as (3, voxels)."""
    if len(first) < 3:
        return np.full((3, first.shape[1]), np.nan)
    first, second = _centred(first), _centred(second)
    return np.array([np.einsum("cv,cv->v", *pair) for pair in ((first, second), (first, first), (second, second))])


def _correlation(moments: Floats) -> Floats:
    with np.errstate(invalid="ignore", divide="ignore"):
        return moments[0] / np.sqrt(moments[1]) / np.sqrt(moments[2])
