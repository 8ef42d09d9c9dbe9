"""Searchlight representational similarity analysis."""

from collections.abc import Callable

import numpy as np

from pipelines.arrays import Bools, Floats, Indices
from pipelines.errors import InputError, listing
from pipelines.fmri.comparison import Comparison
from pipelines.fmri.distances import DISTANCES, Design
from pipelines.fmri.spheres import make_grid
from pipelines.language.rdms import varies
from pipelines.options import Distance, SearchlightOptions
from pipelines.parallel import Progress, map_blocks

LONGEST_LINE = 32
RDM_VALUES_A_BLOCK = 2**19


def searchlight(
    betas: Floats,
    mask: Bools,
    models: Floats,
    radius: float = SearchlightOptions.radius,
    distance: Distance = SearchlightOptions.distance,
    *,
    noise: Floats | None = None,
    max_splits: int = SearchlightOptions.max_splits,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Floats:
    """Correlate the neural RDM of each sphere with each model's.

    Parameters
    ----------
    betas : (n_runs, n_conditions, n_voxels)
        Voxels are those of the mask, in C order. A voxel that is constant or not finite leaves the mask.
    mask : 3-D bool
    models : (n_models, n_conditions, n_conditions)
        A pair that is NaN is left out for that model.
    radius
        In voxels, inclusive.
    noise : (n_voxels,)
        Each voxel's noise variance, for `crossnobis`. Default: 1.

    Returns
    -------
    (n_models, n_voxels)
        Fisher z, NaN where a sphere has no RDM.
    """
    betas, models = np.asarray(betas), np.asarray(models, np.float64)
    if betas.ndim != 3 or models.ndim != 3 or models.shape[1:] != (betas.shape[1],) * 2:
        raise InputError(
            "betas must be (runs, conditions, voxels) and models (models, conditions, conditions); "
            f"they are {betas.shape} and {models.shape}."
        )
    if not all(map(varies, models)):
        raise InputError("Each model needs 3 or more conditions, and distances that are not all equal.")
    fisher_z = Comparison(models)
    design = Design(noise, max_splits, seed, threads)
    return map_spheres(fisher_z, betas, mask, radius, distance, design, progress).T


def map_spheres(
    score: Callable[[Floats], Floats],
    betas: Floats,
    mask: Bools,
    radius: float,
    distance: Distance,
    design: Design,
    progress: Progress | None = None,
) -> Floats:
    """Apply `score`, from (spheres, pairs) to (spheres, n), to every sphere's RDM; returns (voxels, n)."""
    mask = np.array(mask, bool, order="C")
    _check(betas, mask, radius, distance, design.noise)
    usable = _usable_voxels(betas, design.noise)
    if not usable.all():
        mask[mask], betas = usable, betas[:, :, usable]
        design = design._replace(noise=None if design.noise is None else design.noise[usable])
    if not np.issubdtype(betas.dtype, np.floating):
        betas = betas.astype(np.float64)

    spheres_a_block = max(1, RDM_VALUES_A_BLOCK * 2 // betas.shape[1] ** 2)
    grid = make_grid(mask, radius, LONGEST_LINE)
    rdms = DISTANCES[distance](betas, grid, design)
    blocks = _group_lines(grid.lines, min(spheres_a_block, 256))
    scores = np.concatenate(map_blocks(lambda lines: score(rdms(lines)), blocks, design.threads, progress))
    result = np.full((len(usable), scores.shape[1]), np.nan, np.float32)
    result[usable] = scores
    return result


def _group_lines(lines: Indices, spheres: int) -> list[Indices]:
    block = np.cumsum(lines[:, 3]) // spheres
    return np.split(lines, np.flatnonzero(np.diff(block)) + 1)


def _usable_voxels(betas: Floats, noise: Floats | None) -> Bools:
    with np.errstate(invalid="ignore"):
        spread = np.ptp(betas, axis=(0, 1))
    usable = np.isfinite(spread) & (spread > 0)
    if noise is not None:
        usable &= np.isfinite(noise) & (noise > 0)
    if not usable.any():
        raise InputError(
            "No voxel has betas that are finite and vary. "
            "Designs in which a run lacks a condition are not available yet."
        )
    return usable


def _check(betas: Floats, mask: Bools, radius: float, distance: str, noise: Floats | None) -> None:
    if distance not in DISTANCES:
        raise InputError(f'There is no distance "{distance}". Choose from {listing(DISTANCES)}.')
    if mask.ndim != 3 or mask.sum() != betas.shape[2]:
        raise InputError(
            f"The mask must be 3-D with one true voxel for each of the betas' {betas.shape[2]}; "
            f"it has shape {mask.shape} and {mask.sum()} true voxels."
        )
    if noise is not None and np.shape(noise) != betas.shape[2:]:
        raise InputError(f"noise must hold one variance a voxel; it has shape {np.shape(noise)}.")
    if not radius >= 0:
        raise InputError(f"The radius cannot be {radius}.")
    if len(betas) < 2 and distance != "correlation":
        raise InputError(f'{distance} needs two or more runs. With one run, use the distance "correlation".')
