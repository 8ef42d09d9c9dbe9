"""70,000 voxels, 61 conditions, 10 runs of 174 volumes."""

import tempfile
import warnings
from functools import partial
from math import comb
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import CORES, Comparison, on_every_core, timed
from bids_app.demo.fmri import TR, FmriStudy
from cortexicon import fit_betas, searchlight
from pipelines.fmri.design import Events, design_matrix
from pipelines.fmri.glm import fit
from pipelines.fmri.images import read_mask, read_series
from pipelines.fmri.patterns import from_array
from pipelines.fmri.splits import expand, half_splits, in_small_steps, plan_walk
from pipelines.options import SearchlightOptions
from pipelines.parallel import map_blocks
from tests import definitions as plain


def words(n):
    return tuple(f"word{number:03}" for number in range(n))


STUDY = FmriStudy(participants=("01",), n_runs=10, n_volumes=174, words=words(61), shape=(48, 61, 46))
TWO_MM = (72, 91, 69)  # the same brain in voxels of 2 mm


def glm(study=STUDY, step="GLM, from .nii.gz", target=8):
    from nilearn.glm.first_level import FirstLevelModel, make_first_level_design_matrix
    from nilearn.glm.regression import ARModel

    with tempfile.TemporaryDirectory() as folder:
        study.write(Path(folder))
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
                    maps = [model.compute_contrast(word, output_type="effect_size") for word in study.words]
                results.append(np.array([image.get_fdata(dtype="f4")[mask] for image in maps]))
            return results

        mask = study.mask
        found, own_s = timed(lambda: map_blocks(own, range(study.n_runs)), 3)
        expected, peer_s = on_every_core(peer, list(range(study.n_runs)))
        # nilearn's AR(1) is biased low and differs by voxel. With Cortexicon's, its model must give the same betas.
        data = read_series(bold[0], mask)
        trials = Events(*(events[0][name].to_numpy() for name in ("onset", "duration", "trial_type")))
        ar1 = fit(data, design_matrix(trials, study.n_volumes, TR, motion[0].to_numpy(), None, 128)).ar1
        times = (np.arange(study.n_volumes) + 0.5) * TR
        design = make_first_level_design_matrix(times, events[0], "spm", high_pass=1 / 128, add_regs=motion[0])
        same_ar1 = ARModel(design.to_numpy(), ar1).fit(data).theta[: len(study.words)]
    r, r_same = (np.corrcoef(found[0].ravel(), other.ravel())[0, 1] for other in (expected[0], same_ar1))
    agreement = f"r = {r_same:.3f} at the same AR(1), {r:.3f} at nilearn's"
    traffic = 4 * study.n_runs * study.n_volumes * (2 * mask.size + 3 * mask.sum())
    yield Comparison(step, "nilearn FirstLevelModel", peer_s, 1, own_s, agreement, r_same > 0.995, target, 0, traffic)


def _batched_numpy(splits, spheres):
    weights, rdms = np.vstack([splits, ~splits]).astype(np.float32), []
    for betas in spheres:
        means = weights @ (betas - betas.mean(axis=2, keepdims=True)).reshape(len(betas), -1)
        means = means.reshape(len(weights), *betas.shape[1:])
        means /= np.sqrt(np.einsum("hcv,hcv->hc", means, means))[..., None]
        c = (means[: len(splits)] @ means[len(splits) :].transpose(0, 2, 1)).mean(axis=0)
        rdms.append(plain.upper((np.diag(c)[:, None] + np.diag(c) - c - c.T) / 2))
    return rdms


def _rsatoolbox(distance, spheres):
    from rsatoolbox.data import Dataset
    from rsatoolbox.rdm import calc_rdm

    def rdm(betas):
        runs, conditions = np.indices(betas.shape[:2]).reshape(2, -1)
        data = Dataset(betas.reshape(len(runs), -1), obs_descriptors={"run": runs, "word": conditions})
        return calc_rdm(data, distance, "word", cv_descriptor="run").get_vectors()[0]

    with warnings.catch_warnings(action="ignore"):
        return [rdm(betas) for betas in spheres]


def _operations(distance, splits, disc):
    """For each sphere and pair of conditions, where a plane through the centre holds `disc` voxels."""
    if distance != "cv-correlation":
        return 2 * disc * (splits.shape[1] if distance == "crossnobis" else 1) + 10
    walk = plan_walk(expand(in_small_steps(splits)), np.float32)
    return disc * walk.terms.size + len(walk.changed) + len(walk.shared) + 8 * len(splits)


def searchlights(study=STUDY, radius=3, baseline_s=5):
    """Each baseline runs on as many spheres as take about `baseline_s`."""
    rng, mask, n_conditions = np.random.default_rng(0), study.mask, len(study.words)
    voxels, model = np.argwhere(mask), 1 - np.corrcoef(study.vectors())
    betas = rng.standard_normal((study.n_runs, n_conditions, len(voxels)), np.float32)
    betas += (0.3 * study.vectors() @ rng.standard_normal((12, len(voxels))) + 2).astype(np.float32)
    splits = half_splits(from_array(betas).sample().betas(), SearchlightOptions.max_splits, 0)
    centres = rng.choice(len(voxels), 2000, replace=False)
    members = [np.flatnonzero(((voxels - voxels[centre]) ** 2).sum(axis=1) <= radius**2) for centre in centres]
    disc = np.mean([(voxels[own, 2] == voxels[centre, 2]).sum() for own, centre in zip(members, centres, strict=True)])
    for distance, name, baseline, target in [
        ("cv-correlation", "float32 NumPy, batched", partial(_batched_numpy, splits), 6),
        ("correlation", "rsatoolbox", partial(_rsatoolbox, "correlation"), 50),
        ("crossnobis", "rsatoolbox", partial(_rsatoolbox, "crossnobis"), 50),
    ]:

        def peer(spheres, baseline=baseline):
            return plain.fisher_z(baseline(betas[..., sphere] for sphere in spheres), model)

        found, own_s = timed(partial(searchlight, betas, mask, model[None], radius, distance), 2)
        n = int(np.clip(baseline_s / timed(partial(peer, members[:1]), 2)[1], 4, len(centres) / CORES)) * CORES
        expected, peer_s = on_every_core(peer, members[:n])
        error, share = np.abs(found[0, centres[:n]] - expected).max(), n / len(voxels)
        step, agreement = f"Searchlight, {distance}", f"z within {error:.0e}"
        flops = len(voxels) * comb(n_conditions + 1, 2) * _operations(distance, splits, disc)
        yield Comparison(step, name, peer_s / share, share, own_s, agreement, error < 1e-4, target, flops)
