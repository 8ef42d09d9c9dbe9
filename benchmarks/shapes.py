"""The steps on other shapes than the papers', beside the same baselines."""

from dataclasses import replace

from benchmarks import fmri, group, ieeg
from benchmarks.fmri import STUDY, TWO_MM, words

SMALL, TINY = (30, 38, 29), (15, 17, 31)


def glm_shapes():
    yield from fmri.glm(replace(STUDY, n_runs=4, n_volumes=121, words=words(8)), "GLM, 8 conditions", 1)
    yield from fmri.glm(replace(STUDY, n_runs=4, shape=TWO_MM), "GLM, 2 mm", 1)


def searchlight_shapes():
    for n_runs, n_conditions, radius, shape in [
        (3, 61, 3, STUDY.shape),
        (7, 40, 2, STUDY.shape),
        (11, 61, 4, SMALL),
        (12, 8, 5, STUDY.shape),
        (20, 30, 3, SMALL),
        (5, 61, 3, TWO_MM),
        (6, 672, 3, TINY),
    ]:
        study = replace(STUDY, n_runs=n_runs, words=words(n_conditions), shape=shape)
        name = f"{n_runs} runs, {n_conditions} conditions, radius {radius}, {study.mask.sum():,} voxels"
        for row in fmri.searchlights(study, radius, baseline_s=1):
            yield replace(row, step=f"{row.step.removeprefix('Searchlight, ')}: {name}", target=5)


def group_shapes():
    yield from group.clusters(100, 2000, "Cluster test, 100 participants", 1)
    yield from group.tfce(100, 20, 1000, "TFCE, 100 participants, 1,000 flips", 1)


def hfbb_shapes():
    yield from ieeg.hfbb(48, 10, 2048, "HFBB, 48 channels, 10 min at 2,048 Hz", 10)
    yield from ieeg.hfbb(12, 300, 512, "HFBB, 12 channels, 5 hours", 10)
    yield from ieeg.hfbb(250, 3, 1000, "HFBB, 250 channels, 3 min at 1,000 Hz", 10)


def ridge_shapes():
    for n_words, n_dimensions, n_electrodes in [
        (1700, 768, 90),
        (1700, 2048, 90),
        (50_000, 300, 16),
        (5000, 8192, 128),
    ]:
        step = f"Ridge, {n_words:,} words, {n_dimensions:,} dimensions, {n_electrodes} electrodes"
        yield from ieeg.ridge(n_words, n_dimensions, n_electrodes, step, 1, 10)


def null_shapes():
    yield from ieeg.null(1700, 32, "Phase null, 1,700 words, 32 electrodes", 1)
    yield from ieeg.null(50_000, 4, "Phase null, 50,000 words, 4 electrodes", 1)


SHAPES = (glm_shapes, searchlight_shapes, group_shapes, hfbb_shapes, ridge_shapes, null_shapes)
