"""Regions' RDMs, and how far they can be trusted."""

from collections.abc import Sequence

import numpy as np

from pipelines.arrays import Bools, Floats
from pipelines.fmri.comparison import Comparison, Test, triangle
from pipelines.fmri.distances import measure_of
from pipelines.fmri.patterns import Patterns, from_array
from pipelines.fmri.searchlight import as_tests
from pipelines.fmri.sphere_rdms import SphereRdms
from pipelines.fmri.spheres import one_sphere
from pipelines.options import Correlation, Distance, SearchlightOptions
from pipelines.parallel import Workers


def region_rdm(
    betas: Floats, distance: Distance = SearchlightOptions.distance, *, noise: Floats | None = None
) -> Floats:
    """One (conditions, conditions) RDM from all the voxels of (runs, conditions, voxels)."""
    return rdm_of(from_array(betas, noise), SearchlightOptions(distance=distance), 0)


def rdm_of(patterns: Patterns, options: SearchlightOptions, seed: int) -> Floats:
    """The RDM of all the voxels, NaN for pairs that have no distance."""
    pairs = patterns.pairs(options.distance)
    patterns, rdm = patterns.of_voxels(patterns.usable_voxels(1)), np.zeros(pairs.shape)
    if not (n_voxels := len(patterns.voxels)):
        return rdm + np.nan
    grid = one_sphere(n_voxels)
    source = SphereRdms(patterns, measure_of(patterns, options, seed), grid, n_voxels, 1)
    with Workers(1) as workers:
        source.load(n_voxels, workers)
    rdm[np.triu_indices(len(rdm), 1)] = source(grid.lines)[0]
    return np.where(pairs, rdm + rdm.T, np.nan)


def compare_rdms(
    rdms: Floats,
    models: Floats,
    controls: Floats | None = None,
    correlation: Correlation = SearchlightOptions.correlation,
) -> Floats:
    """Fisher z between (n, conditions, conditions) and each model, as (n, models). NaN pairs are left out."""
    rdms = np.asarray(rdms)
    return score(rdms, as_tests(models, controls, rdms.shape[-1]), correlation)


def score(rdms: Floats, tests: Sequence[Test], correlation: Correlation, kept: Bools | None = None) -> Floats:
    """Fisher z as (..., tests), for RDMs that may each lack other pairs. `kept` says which conditions count."""
    flat = rdms.reshape(-1, *rdms.shape[-2:])
    z, alike = np.empty((len(flat), len(tests)), np.float32), dict[bytes, list[int]]()
    for index, known in enumerate(np.isfinite(flat)):
        alike.setdefault(known.tobytes(), []).append(index)
    for members in alike.values():
        pairs = np.isfinite(flat[members[0]]) & (True if kept is None else kept[:, None] & kept)
        z[members] = Comparison(tests, correlation, pairs)(triangle(flat[members]))
    return z.reshape(*rdms.shape[:-2], len(tests))


def noise_ceiling(rdms: Floats, correlation: Correlation = SearchlightOptions.correlation) -> tuple[float, float]:
    """Bounds on the mean Fisher z that a true model would reach, from (participants, conditions, conditions).

    The lower bound compares each participant with the mean of the others, and the upper with the mean of all.
    """
    rdms = np.array([rdm for rdm in rdms if np.isfinite(triangle(rdm)).sum() > 2])
    if len(rdms) < 2:
        return np.nan, np.nan
    values = np.where(np.eye(rdms.shape[1], dtype=bool), np.nan, rdms)
    if correlation == "spearman":
        from scipy.stats import rankdata

        values = rankdata(values.reshape(len(rdms), -1), axis=1, nan_policy="omit").reshape(rdms.shape)
    values = (values - np.nanmean(values, (1, 2), keepdims=True)) / np.nanstd(values, (1, 2), keepdims=True)
    known, values = np.isfinite(values), np.nan_to_num(values)
    total, count = values.sum(axis=0), known.sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        means = [
            [((total - own) / (count - has), None), (total / count, None)]
            for own, has in zip(values, known, strict=True)
        ]
    lower, upper = np.nanmean([score(rdm, tests, correlation) for rdm, tests in zip(rdms, means, strict=True)], axis=0)
    return float(lower), float(upper)


def random_subsets(n_conditions: int, most_removed: int, n_subsets: int, seed: int) -> Bools:
    """Which conditions are kept, as (removed - 1, subsets, conditions). At least half, and four, always are."""
    removed = np.arange(1, min(most_removed, n_conditions // 2, n_conditions - 4) + 1)
    draws = np.random.default_rng(seed).random((len(removed), n_subsets, n_conditions)).argsort(axis=2)
    return draws >= removed[:, None, None]
