"""The fMRI steps. Each passes its arrays on as files in its own folder."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.arrays import Bools, Floats
from pipelines.errors import InputError
from pipelines.fmri import glm
from pipelines.fmri.images import read_mask, read_on_grid, read_series, unmask
from pipelines.fmri.records import Series
from pipelines.graph import GB, Graph, Job, Recipe, Step
from pipelines.language.rdms import ModelRdms, varies
from pipelines.options import ClusterOptions, SearchlightOptions


@dataclass(frozen=True)
class Betas:
    """One run's GLM. The file holds `mask`, `betas` (conditions, voxels) and `noise` (voxels)."""

    file: Path
    conditions: tuple[str, ...]
    ar1: float
    scale: float


def add_glm(graph: Graph, name: str, series: Series) -> Step:
    """A step that gives `Betas`."""
    mem_gb = 0.3 + 6 * prod(series.shape) / GB
    return graph.add(f"{name}_glm", f"{name}: betas", _estimate, {"series": series}, mem_gb=mem_gb)


def _estimate(job: Job, series: Series) -> Betas:
    mask = read_mask(series.mask) if series.mask else np.ones(series.shape[:3], bool)
    try:
        bold = read_series(series.bold, mask)
    except (EOFError, OSError, ValueError) as error:
        raise InputError(f"{series.bold} is cut short or damaged. Copy or fetch it again.") from error
    if not series.mask:
        bright = glm.implicit_mask(bold)
        mask, bold = bright.reshape(mask.shape), bold[:, bright]
    fit = glm.fit(bold, series.design)
    usable = np.isfinite(fit.noise)
    mask[mask] = usable
    np.savez(file := job.folder / "betas.npz", mask=mask, betas=fit.betas[:, usable], noise=fit.noise[usable])
    return Betas(file, series.design.conditions, fit.ar1, fit.scale)


def gather_betas(runs: list[Betas], conditions: tuple[str, ...]) -> tuple[Floats, Bools, Floats]:
    """Betas (runs, conditions, voxels), mask and noise variance, in the voxels that all runs have.

    Conditions are matched by label, and one that a run lacks is NaN there.
    """
    files = [np.load(run.file) for run in runs]
    mask = np.logical_and.reduce([file["mask"] for file in files])
    if not mask.any():
        raise InputError("The runs' masks have no voxel in common.")
    betas, noise = np.full((len(runs), len(conditions), mask.sum()), np.nan, np.float32), np.zeros(mask.sum())
    for target, run, file in zip(betas, runs, files, strict=True):
        with file:
            shared = mask[file["mask"]]
            for condition, values in zip(run.conditions, file["betas"], strict=True):
                if condition in conditions:
                    target[conditions.index(condition)] = values[shared]
            noise += file["noise"][shared] / len(runs)
    return betas, mask, noise


@dataclass(frozen=True)
class Maps:
    """Searchlight maps. The file holds Fisher z as (x, y, z, maps)."""

    file: Path
    keys: tuple[tuple[int, int | None], ...]  # each map's model, by its place in the list, and layer


def add_searchlight(
    graph: Graph,
    name: str,
    runs: list[Step],
    shape: tuple[int, ...],
    conditions: tuple[str, ...],
    models: list[ModelRdms | Recipe],
    places: tuple[int, ...],
    options: SearchlightOptions,
    seed: int,
) -> Step:
    """A step that gives `Maps`. `places` are those of the conditions in the models' RDMs."""
    arguments: dict[str, Any] = {"runs": runs, "conditions": conditions, "models": models, "places": places}
    arguments |= {"options": options, "seed": seed}
    mem_gb = 0.5 + 6 * len(runs) * len(conditions) * prod(shape[:3]) / GB
    return graph.add(f"{name}_searchlight", f"{name}: searchlight", _search, arguments, graph.nprocs, mem_gb)


def _search(
    job: Job,
    runs: list[Betas],
    conditions: tuple[str, ...],
    models: list[ModelRdms],
    places: tuple[int, ...],
    options: SearchlightOptions,
    seed: int,
) -> Maps:
    from pipelines.fmri.searchlight import searchlight

    every = {(n, layer): rdm[np.ix_(places, places)] for n, m in enumerate(models) for layer, rdm in m.by_layer.items()}
    rdms = {key: rdm for key, rdm in every.items() if varies(rdm)}
    if not rdms:
        raise InputError("No model has distances that differ between these conditions.")
    betas, mask, noise = gather_betas(runs, conditions)
    running: dict[str, Any] = {"noise": noise, "seed": seed, "threads": job.threads, "progress": job.progress}
    maps = searchlight(betas, mask, np.stack(list(rdms.values())), **vars(options), **running)
    np.save(file := job.folder / "maps.npy", unmask(maps, mask))
    return Maps(file, tuple(rdms))


def add_cluster_test(
    graph: Graph,
    name: str,
    maps: tuple[Path, ...],
    shape: tuple[int, ...],
    affine: Floats,
    options: ClusterOptions,
    permutations: int,
    seed: int,
) -> Step:
    """A step that gives a file with the fields of `Clusters`, and the number of voxels that any map has."""
    arguments = {"maps": maps, "shape": shape, "affine": affine, "options": options}
    arguments |= {"permutations": permutations, "seed": seed}
    mem_gb = 0.5 + 20 * len(maps) * prod(shape) / GB
    return graph.add(f"{name}_clusters", f"{name}: clusters", _test_clusters, arguments, graph.nprocs, mem_gb)


def _test_clusters(
    job: Job,
    maps: tuple[Path, ...],
    shape: tuple[int, ...],
    affine: Floats,
    options: ClusterOptions,
    permutations: int,
    seed: int,
) -> Path:
    from pipelines.stats.clusters import cluster_test

    data = np.stack([read_on_grid(path, shape, affine) for path in maps])
    clusters = cluster_test(
        data, permutations=permutations, **vars(options), seed=seed, threads=job.threads, progress=job.progress
    )
    np.savez(file := job.folder / "clusters.npz", **vars(clusters), covered=np.isfinite(data).any(axis=0).sum())
    return file
