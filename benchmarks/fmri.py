"""70,000 voxels, 61 conditions, 10 runs of 174 volumes, 19 participants."""

import tempfile
import warnings
from functools import partial
from itertools import combinations
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage, stats

from benchmarks.timing import CORES, Comparison, on_every_core, timed
from bids_app.demo.fmri import TR, FmriStudy
from cortexicon import cluster_test, fit_betas, searchlight, tfce_test
from pipelines.fmri.design import Events, design_matrix
from pipelines.fmri.glm import fit
from pipelines.fmri.images import read_mask, read_series, unmask
from pipelines.parallel import map_blocks
from tests import definitions as plain

WORDS = tuple(f"word{number:02}" for number in range(61))
STUDY = FmriStudy(participants=("01",), n_runs=10, n_volumes=174, words=WORDS, shape=(48, 61, 46))


def glm():
    from nilearn.glm.first_level import FirstLevelModel, make_first_level_design_matrix
    from nilearn.glm.regression import ARModel

    with tempfile.TemporaryDirectory() as folder:
        STUDY.write(Path(folder))
        bold, masks, events, motion = (
            sorted(Path(folder).rglob(f"*_{ending}"))
            for ending in ("bold.nii.gz", "mask.nii.gz", "events.tsv", "timeseries.tsv")
        )
        events, motion = ([pd.read_csv(path, sep="\t") for path in paths] for paths in (events, motion))

        def own(run):
            return fit_betas(read_series(bold[run], read_mask(masks[run])), events[run], TR, motion[run])[1]

        def peer(runs):
            results = []
            for run in runs:
                model = FirstLevelModel(
                    t_r=TR, slice_time_ref=0.5, hrf_model="spm", high_pass=1 / 128, mask_img=masks[run]
                )
                with warnings.catch_warnings(action="ignore"):
                    model.fit(bold[run], events[run], motion[run])
                    maps = [model.compute_contrast(word, output_type="effect_size") for word in WORDS]
                results.append(np.array([image.get_fdata(dtype="f4")[mask] for image in maps]))
            return results

        mask = STUDY.mask
        found, own_s = timed(lambda: map_blocks(own, range(10)), 3)
        expected, peer_s = on_every_core(peer, list(range(10)))
        # nilearn's AR(1) is biased low and differs by voxel. With Cortexicon's, its model must give the same betas.
        data = read_series(bold[0], mask)
        trials = Events(*(events[0][name].to_numpy() for name in ("onset", "duration", "trial_type")))
        ar1 = fit(data, design_matrix(trials, 174, TR, motion[0].to_numpy(), None, 128)).ar1
        times = (np.arange(174) + 0.5) * TR
        design = make_first_level_design_matrix(times, events[0], "spm", high_pass=1 / 128, add_regs=motion[0])
        same_ar1 = ARModel(design.to_numpy(), ar1).fit(data).theta[:61]
    r, r_same = (np.corrcoef(found[0].ravel(), other.ravel())[0, 1] for other in (expected[0], same_ar1))
    agreement = f"r = {r_same:.3f} at the same AR(1), {r:.3f} at nilearn's"
    yield Comparison("GLM, from .nii.gz", "nilearn FirstLevelModel", peer_s, 1, own_s, agreement, r_same > 0.995, 8)


def _batched_numpy(spheres):
    halves = np.array([np.isin(range(10), half) for half in combinations(range(10), 5) if 0 in half], np.float32)
    weights, rdms = np.vstack([halves, 1 - halves]), []
    for betas in spheres:
        means = (weights @ (betas - betas.mean(axis=2, keepdims=True)).reshape(10, -1)).reshape(252, 61, -1)
        means /= np.sqrt(np.einsum("hcv,hcv->hc", means, means))[..., None]
        c = (means[:126] @ means[126:].transpose(0, 2, 1)).mean(axis=0)
        rdms.append(plain.upper((np.diag(c)[:, None] + np.diag(c) - c - c.T) / 2))
    return rdms


def _rsatoolbox(distance, spheres):
    from rsatoolbox.data import Dataset
    from rsatoolbox.rdm import calc_rdm

    runs, words = np.indices((10, 61)).reshape(2, -1)
    data = (Dataset(betas.reshape(610, -1), obs_descriptors={"run": runs, "word": words}) for betas in spheres)
    with warnings.catch_warnings(action="ignore"):
        return [calc_rdm(sphere, distance, "word", cv_descriptor="run").get_vectors()[0] for sphere in data]


def searchlights():
    rng, mask = np.random.default_rng(0), STUDY.mask
    voxels, model = np.argwhere(mask), 1 - np.corrcoef(STUDY.vectors())
    betas = rng.standard_normal((10, 61, len(voxels)), np.float32)
    betas += (0.3 * STUDY.vectors() @ rng.standard_normal((12, len(voxels))) + 2).astype(np.float32)
    centres = rng.choice(len(voxels), 2000, replace=False)
    members = [np.flatnonzero(((voxels - voxels[centre]) ** 2).sum(axis=1) <= 9) for centre in centres]
    for distance, name, baseline, target in [
        ("cv-correlation", "float32 NumPy, batched", _batched_numpy, 6),
        ("correlation", "rsatoolbox", partial(_rsatoolbox, "correlation"), 50),
        ("crossnobis", "rsatoolbox", partial(_rsatoolbox, "crossnobis"), 50),
    ]:

        def peer(spheres, baseline=baseline):
            return plain.fisher_z(baseline(betas[..., sphere] for sphere in spheres), model)

        found, own_s = timed(partial(searchlight, betas, mask, model[None], 3, distance), 2)
        expected, peer_s = on_every_core(peer, members)
        error, share = np.abs(found[0, centres] - expected).max(), len(centres) / len(voxels)
        step = f"Searchlight, {distance}"
        yield Comparison(step, name, peer_s / share, share, own_s, f"z within {error:.0e}", error < 1e-4, target)


def group_maps():
    """Smooth noise with a planted region, as (participants, voxels)."""
    noise = np.random.default_rng(0).standard_normal((19, *STUDY.shape))
    noise = ndimage.gaussian_filter(noise, 1.5, axes=(1, 2, 3))
    return (noise / noise.std() + STUDY.region(STUDY.region_mm))[:, STUDY.mask]


def permuted_ols(data, flips, **settings):
    from nilearn.maskers import NiftiMasker
    from nilearn.mass_univariate import permuted_ols

    masker = NiftiMasker(nib.Nifti1Image(STUDY.mask.astype(np.uint8), STUDY.affine)).fit()
    settings |= {"model_intercept": False, "two_sided_test": False, "random_state": 0, "n_jobs": CORES, "verbose": 0}
    with warnings.catch_warnings(action="ignore"):
        permuted_ols(np.ones((19, 1)), data, n_perm=CORES, masker=masker, **settings)  # starts the workers
        return timed(lambda: permuted_ols(np.ones((19, 1)), data, n_perm=flips, masker=masker, **settings))


def clusters():
    data, flips = group_maps(), 4000
    maps = np.moveaxis(unmask(data, STUDY.mask), -1, 0)
    _, own_s = timed(lambda: cluster_test(maps), 3)
    peer, peer_s = permuted_ols(data, flips, threshold=0.001)
    found = cluster_test(maps, connectivity=6)  # nilearn's only one
    at_peaks = unmask(np.vstack([peer["size"], peer["logp_max_size"]]), STUDY.mask)[*found.peaks.T]
    error = np.abs(found.p_fwe - 10 ** -at_peaks[:, 1]).max()
    # Two samples of the null differ: 0.04 is four standard errors.
    agrees = (at_peaks[:, 0] == found.voxels).all() and error < 0.04
    share, agreement = flips / 10_000, f"same sizes, p within {error:.3f}"
    yield Comparison("Cluster test", "nilearn permuted_ols", peer_s / share, share, own_s, agreement, agrees, 3)


def tfce():
    data, flips = group_maps(), 60
    maps = np.moveaxis(unmask(data, STUDY.mask), -1, 0)
    tfce_test(maps, 2)
    _, own_s = timed(lambda: tfce_test(maps))
    peer, peer_s = permuted_ols(data, flips, tfce=True)
    # nilearn enhances t itself, over 6 neighbours, in 100 steps of height. So it is given z to compare.
    from nilearn.mass_univariate._utils import calculate_tfce

    z = np.nan_to_num(unmask(stats.norm.isf(stats.t.sf(peer["t"][0], 18)), STUDY.mask))
    expected = calculate_tfce(z[..., None], ndimage.generate_binary_structure(3, 3), two_sided_test=False)[..., 0]
    r = np.corrcoef(tfce_test(maps, 0).tfce[STUDY.mask], expected[STUDY.mask])[0, 1]
    share = flips / 10_000
    yield Comparison("TFCE", "nilearn permuted_ols", peer_s / share, share, own_s, f"r = {r:.4f}", r > 0.999, 30)
