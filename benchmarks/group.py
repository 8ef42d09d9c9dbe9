"""The group tests of maps: 70,000 voxels, 19 participants, 10,000 flips."""

import warnings

import nibabel as nib
import numpy as np
from scipy import ndimage, stats

from benchmarks.fmri import STUDY
from benchmarks.timing import CORES, Comparison, timed
from cortexicon import cluster_test, tfce_test
from pipelines.fmri.images import unmask


def group_maps(n):
    """Smooth noise with a planted region, as (participants, voxels)."""
    noise = np.random.default_rng(0).standard_normal((n, *STUDY.shape))
    noise = ndimage.gaussian_filter(noise, 1.5, axes=(1, 2, 3))
    return (noise / noise.std() + STUDY.region(STUDY.region_mm))[:, STUDY.mask]


def permuted_ols(data, flips, **settings):
    from nilearn.maskers import NiftiMasker
    from nilearn.mass_univariate import permuted_ols

    masker = NiftiMasker(nib.Nifti1Image(STUDY.mask.astype(np.uint8), STUDY.affine)).fit()
    settings |= {"model_intercept": False, "two_sided_test": False, "random_state": 0, "n_jobs": CORES, "verbose": 0}
    with warnings.catch_warnings(action="ignore"):
        permuted_ols(np.ones((len(data), 1)), data, n_perm=CORES, masker=masker, **settings)  # starts the workers
        return timed(lambda: permuted_ols(np.ones((len(data), 1)), data, n_perm=flips, masker=masker, **settings))


def clusters(n=19, flips=4000, step="Cluster test", target=3):
    data = group_maps(n)
    maps = np.moveaxis(unmask(data, STUDY.mask), -1, 0)
    _, own_s = timed(lambda: cluster_test(maps), 3)
    peer, peer_s = permuted_ols(data, flips, threshold=0.001)
    found = cluster_test(maps, connectivity=6)  # nilearn's only one
    at_peaks = unmask(np.vstack([peer["size"], peer["logp_max_size"]]), STUDY.mask)[*found.peaks.T]
    error = np.abs(found.p_fwe - 10 ** -at_peaks[:, 1]).max()
    # Two samples of the null differ: 0.04 is four standard errors.
    agrees = (at_peaks[:, 0] == found.voxels).all() and error < 0.04
    share, agreement = flips / 10_000, f"same sizes, p within {error:.3f}"
    flops = 10_000 * 2 * 2 * data.size
    yield Comparison(step, "nilearn permuted_ols", peer_s / share, share, own_s, agreement, agrees, target, flops)


def tfce(n=19, flips=60, own_flips=10_000, step="TFCE", target=30):
    data = group_maps(n)
    maps = np.moveaxis(unmask(data, STUDY.mask), -1, 0)
    tfce_test(maps, 2)
    _, own_s = timed(lambda: tfce_test(maps, own_flips))
    peer, peer_s = permuted_ols(data, flips, tfce=True)
    # nilearn enhances t itself, over 6 neighbours, in 100 steps of height. So it is given z to compare.
    from nilearn.mass_univariate._utils import calculate_tfce

    z = np.nan_to_num(unmask(stats.norm.isf(stats.t.sf(peer["t"][0], n - 1)), STUDY.mask))
    expected = calculate_tfce(z[..., None], ndimage.generate_binary_structure(3, 3), two_sided_test=False)[..., 0]
    r = np.corrcoef(tfce_test(maps, 0).tfce[STUDY.mask], expected[STUDY.mask])[0, 1]
    share, agreement = flips / own_flips, f"r = {r:.4f}"
    traffic = own_flips * data.shape[1] / 2 * 26 * 8  # each voxel above zero looks up its neighbours and their sets
    yield Comparison(
        step, "nilearn permuted_ols", peer_s / share, share, own_s, agreement, r > 0.999, target, 0, traffic
    )
