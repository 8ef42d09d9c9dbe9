"""Cluster-level family-wise error from random field theory, as SPM12 computes it."""

from itertools import combinations

import numpy as np
from scipy.special import gamma, gammaln, stdtr

from pipelines.arrays import Bools, Floats
from pipelines.stats.one_sample import Sample

ROUGHNESS = 4 * np.log(2)  # of a field whose FWHM is one unit


def _cells(mask: Bools, axes: tuple[int, ...]) -> Bools:
    """The first corners of the edges, faces or cubes along these axes that lie wholly in the mask."""
    for axis in axes:
        mask = np.delete(mask, 0, axis) & np.delete(mask, -1, axis)
    return mask


def smoothness(sample: Sample) -> Floats:
    """The residuals' FWHM along each axis, in voxels, from the voxels that all participants have."""
    corners = np.argwhere(_cells(sample.mask & (sample.coverage == len(sample.data)), (0, 1, 2)))
    if not len(corners):
        return np.full(3, np.nan)
    number = np.cumsum(sample.mask).reshape(sample.mask.shape) - 1
    residuals = (sample.data - sample.data.mean(axis=0)).T
    with np.errstate(invalid="ignore", divide="ignore"):
        residuals = np.nan_to_num(residuals / np.linalg.norm(residuals, axis=1, keepdims=True))
        here = residuals[number[*corners.T]]
        slopes = np.stack([residuals[number[*(corners + step).T]] - here for step in np.eye(3, dtype=int)], axis=1)
        products = slopes @ slopes.transpose(0, 2, 1) / ROUGHNESS
        resels_a_voxel = np.sqrt(np.linalg.det(products).clip(0)).mean()
        by_axis = np.sqrt(np.einsum("vii->vi", products)).mean(axis=0)
        fwhm = 1 / (by_axis * np.cbrt(resels_a_voxel / by_axis.prod()))
    # Fewer than four participants' residuals cannot span three directions.
    return fwhm if len(sample.data) > 3 else np.full(3, np.nan)


def resel_counts(mask: Bools, fwhm: Floats) -> Floats:
    """The mask's Euler characteristic, and its size in resels in one, two and three dimensions."""
    spans = [axes for n in range(4) for axes in combinations(range(3), n)]
    cells = {axes: int(_cells(mask, axes).sum()) for axes in spans}
    counts = np.zeros(4)
    for axes in spans:
        alternating = sum((-1) ** (len(other) - len(axes)) * cells[other] for other in spans if set(axes) <= set(other))
        counts[len(axes)] += alternating / fwhm[list(axes)].prod()
    return counts


def cluster_p(resels_of_clusters: Floats, t: float, freedom: int, resels: Floats) -> Floats:
    """The chance of any cluster this large, above `t`, in a t field with these resel counts."""
    decay = (1 + t**2 / freedom) ** ((1 - freedom) / 2)
    ratio = np.exp(gammaln((freedom + 1) / 2) - gammaln(freedom / 2)) / np.sqrt(freedom / 2)
    polynomials = np.array([1, t * ratio, (freedom - 1) / freedom * t**2 - 1])
    orders = np.arange(1, 4)
    densities = ROUGHNESS ** (orders / 2) / (2 * np.pi) ** ((orders + 1) / 2) * decay * polynomials
    densities = np.concatenate([[stdtr(freedom, -t)], densities])
    expected_clusters, expected_size = resels @ densities, densities[0] / densities[3]
    if not (expected_clusters > 0 and expected_size > 0):  # the theory needs a high threshold
        return np.full(len(resels_of_clusters), np.nan)
    return -np.expm1(-expected_clusters * np.exp(-((gamma(2.5) * resels_of_clusters / expected_size) ** (2 / 3))))
