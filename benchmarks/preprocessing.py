"""A raw participant of the paper's size, simulated from a real head: 10 runs of 174 volumes of 64 x 64 x 37."""

import tempfile
from pathlib import Path

import numpy as np
from joblib.externals.loky import ProcessPoolExecutor

from benchmarks.commands import SHARED, measure
from benchmarks.fmri import STUDY
from benchmarks.timing import CORES, Comparison, timed
from pipelines.fmri.transforms import read_matrices
from pipelines.fmri.volumes import moved
from tests.heads import RawStudy, real_head

VOLUMES_A_CORE = 20


def ants_motion(bold, first):
    import ants

    series = ants.image_read(str(bold))
    part = ants.from_numpy(
        series.numpy()[..., first : first + VOLUMES_A_CORE], series.origin, series.spacing, series.direction
    )
    found, seconds = timed(lambda: ants.motion_correction(part, ants.slice_image(series, 3, 0)))
    return np.concatenate([read_matrices(Path(files[0])) for files in found["motion_parameters"]]), seconds


def ants_syn(t1, folder):
    import ants
    from nilearn.datasets import load_mni152_template

    load_mni152_template().to_filename(folder / "template.nii")
    fixed, moving = (ants.image_read(str(path)) for path in (folder / "template.nii", t1))
    return timed(lambda: ants.registration(fixed, moving, "SyN", outprefix=str(folder / "syn")))[1]


def in_new_processes(calls, threads):
    """ITK reads its number of threads once in a process. Small volumes go fastest with a process for each core."""
    environment = {"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": str(threads)}
    with ProcessPoolExecutor(len(calls), env=environment) as pool:
        return [future.result() for future in [pool.submit(*call) for call in calls]]


def raw():
    if not SHARED.is_dir():
        print("Raw fMRI is not timed: the real head is not in ../shared.")
        return
    head = real_head(SHARED)
    with tempfile.TemporaryDirectory() as name:
        bids, out = (folder := Path(name)) / "bids", folder / "out"
        true = RawStudy(STUDY, head, head.centre).write(bids, "01", {"bias": 0.3})[0]
        model = STUDY.save_rdm(folder / "m.tsv", STUDY.vectors())
        own_s, peak_gb = measure(bids, out, "participant", "--model-rdm", model)
        found = read_matrices(next(out.glob("sub-01/func/*run-1_*hmc_xfm.txt")))

        bold, t1 = next(bids.rglob("*run-1_bold.nii.gz")), next(bids.rglob("*T1w.nii.gz"))
        parts = in_new_processes([(ants_motion, bold, core * VOLUMES_A_CORE) for core in range(CORES)], 1)
        (syn_s,) = in_new_processes([(ants_syn, t1, folder)], CORES)
    expected = np.concatenate([matrices for matrices, _ in parts])
    share = len(expected) / (STUDY.n_runs * STUDY.n_volumes)
    motion_s = max(seconds for _, seconds in parts) / share

    def error_mm(matrices):
        start = moved(np.linalg.solve(matrices[0], true[0]), head.centre)
        return max(
            np.linalg.norm(moved(m, start) - moved(t, head.centre)) for m, t in zip(matrices, true, strict=False)
        )

    own_mm, peer_mm = error_mm(found[: len(expected)]), error_mm(expected)
    baseline = f"ANTsPy motion_correction ({motion_s:.0f} s) and SyN ({syn_s:.0f} s, in full)"
    agreement = f"motion within {own_mm:.2f} mm of the truth, ANTsPy's within {peer_mm:.2f} mm"
    step = f"Raw participant, whole command ({peak_gb:.1f} GB)"
    yield Comparison(step, baseline, motion_s + syn_s, share, own_s, agreement, own_mm < 0.2, 3)
