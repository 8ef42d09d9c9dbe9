"""The participant level's fMRI steps. Each passes its arrays on as files in its own folder."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import compress
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.arrays import GB, Bools
from pipelines.errors import InputError
from pipelines.fmri import glm
from pipelines.fmri.design import with_confounds
from pipelines.fmri.images import read_mask, read_run, read_series, read_volume, unmask
from pipelines.fmri.preprocessing.confounds import chosen_confounds
from pipelines.fmri.records import Coregistration, Motion, Series
from pipelines.fmri.runs import RunBetas, join_runs
from pipelines.fmri.sizes import gb_a_thread
from pipelines.fmri.volumes import moved
from pipelines.graph import Graph, Step
from pipelines.job import Job
from pipelines.language.rdms import ModelRdms
from pipelines.options import SearchlightOptions
from pipelines.stored import Rows, StoredArray


@dataclass(frozen=True)
class Betas:
    """One run's GLM."""

    run: RunBetas
    ar1: float
    scale: float


def betas_gb(series: Series) -> float:
    """The memory of a step that holds one run's betas, if the brain fills half of the image."""
    return 0.1 + 2 * prod(series.grid.shape) * len(series.design.conditions) / GB


def add_glm(graph: Graph, name: str, series: Series, motion: Step | None, coregistration: Step | None) -> Step:
    """A step that gives `Betas`. A raw run comes with the steps that give its `Motion` and `Coregistration`."""
    run_gb = 4 * prod(series.shape) / GB
    mem_gb = 0.2 + 2 * betas_gb(series) + (3 * run_gb if motion or series.to_run is not None else 0)
    arguments = {"series": series, "motion": motion, "coregistration": coregistration}
    wanted_gb = run_gb * (0.6 if series.mask else 1.6)
    return graph.add(f"{name}_glm", f"{name}: betas", _estimate, arguments, mem_gb=mem_gb, faster_with_gb=wanted_gb)


def _estimate(job: Job, series: Series, motion: Motion | None, coregistration: Coregistration | None) -> Betas:
    mask_file, design = coregistration.mask if coregistration else series.mask, series.design
    if motion and (columns := chosen_confounds(motion, series.motion_confounds)):
        design = with_confounds(design, glm.fill_gaps(np.column_stack(columns)))
    with ExitStack() as scratch:
        bold, mask = _read(job, scratch, series, mask_file, motion)
        if not mask_file:
            everything, bright = bold, glm.implicit_mask(bold)
            bold, mask = scratch.enter_context(job.scratch((len(bold), bright.sum()))), bright.reshape(mask.shape)
            for volume in range(len(bold)):
                bold[volume] = everything[volume][bright]
        fit = glm.fit(bold, design)
    betas = fit.betas.compress(np.isfinite(fit.noise), axis=1)
    run = RunBetas.stored(job.folder / "betas", design.conditions, betas, unmask(fit.noise, mask))
    return Betas(run, fit.ar1, fit.scale)


def _read(
    job: Job, scratch: ExitStack, series: Series, mask_file: Path | None, motion: Motion | None
) -> tuple[Rows, Bools]:
    """The run within its mask, on the grid of the betas. A volume that lies elsewhere is interpolated, once."""
    everywhere = np.ones(series.grid.shape, bool)
    if not motion and series.to_run is None:
        mask = read_mask(mask_file) if mask_file else everywhere
        return read_series(series.bold, mask, scratch.enter_context(job.scratch((series.shape[3], mask.sum())))), mask
    from pipelines.fmri.preprocessing.realignment import Run

    positions = series.grid.positions()
    if series.to_run is not None:
        positions = moved(series.to_run, positions)
    mask = read_volume(mask_file).holds(positions) if mask_file else everywhere
    matrices = motion.matrices if motion else [np.eye(4)] * series.shape[3]
    return Run(*read_run(series.bold)).resampled(matrices, positions[mask]), mask


@dataclass(frozen=True)
class MapKey:
    """Which map this is."""

    model: int  # its place in the list of models
    layer: int | None
    control: str | None


@dataclass(frozen=True)
class Maps:
    """Searchlight maps."""

    volumes: StoredArray  # Fisher z as (maps, x, y, z)
    keys: tuple[MapKey, ...]


@dataclass(frozen=True)
class MapPlan:
    """Which maps to make. Models are known by their place in the list of models."""

    conditions: tuple[str, ...]
    places: tuple[int, ...]  # of those conditions in the models' RDMs
    mapped: tuple[int, ...]
    controls: Mapping[str, tuple[int, ...]]  # each set's members, with all their layers


def add_on_spheres(
    graph: Graph, name: str, kind: str, function: Any, mem_gb: float, n_conditions: int, /, **arguments: Any
) -> Step:
    """A step that runs a searchlight on as many threads as its memory allows. `mem_gb` is its `searchlight_gb`."""
    more_gb = (graph.nprocs - 1) * gb_a_thread(n_conditions)
    return graph.add(
        f"{name}_{kind}", f"{name}: {kind}", function, arguments, graph.nprocs, mem_gb, faster_with_gb=more_gb
    )


def spheres_of(job: Job, mask: Bools, n_conditions: int, options: SearchlightOptions, seed: int) -> Any:
    """The `Spheres` of such a step."""
    from pipelines.fmri.searchlight import Spheres

    return Spheres(mask, options, seed, job.threads_within_memory(gb_a_thread(n_conditions)), job.progress)


def search(
    job: Job, runs: list[Betas], models: list[ModelRdms], plan: MapPlan, options: SearchlightOptions, seed: int
) -> Maps:
    """Every model's map, plain and with each control set."""
    from pipelines.fmri.comparison import Comparison

    rdms = [{layer: rdm[np.ix_(plan.places, plan.places)] for layer, rdm in m.by_layer.items()} for m in models]
    sets = {name: np.array([rdm for n in own for rdm in rdms[n].values()]) for name, own in plan.controls.items()}
    tests = {
        MapKey(n, layer, control): (rdm, sets[control] if control else None)
        for n in plan.mapped
        for layer, rdm in rdms[n].items()
        for control in (None, *(name for name, own in plan.controls.items() if n not in own))
    }
    patterns, mask = join_runs([own.run for own in runs], plan.conditions)
    comparison = Comparison(list(tests.values()), options.correlation, patterns.pairs(options.distance))
    possible = comparison.possible
    if not possible.any():
        raise InputError("No model has distances that differ between these conditions.")
    maps = spheres_of(job, mask, len(plan.conditions), options, seed).map(comparison, patterns)
    volumes = StoredArray.empty(job.folder / "maps.f32", (int(possible.sum()), *mask.shape))
    for index, values in enumerate(compress(maps.T, possible)):
        volumes[index] = unmask(values, mask)
    return Maps(volumes, tuple(compress(tests, possible)))


def map_ceiling(
    job: Job, runs: list[Betas], conditions: tuple[str, ...], options: SearchlightOptions, seed: int
) -> Path:
    """The file of the noise ceiling's map."""
    patterns, mask = join_runs([own.run for own in runs], conditions)
    ceiling = spheres_of(job, mask, len(conditions), options, seed).noise_ceiling(patterns)
    np.save(file := job.folder / "ceiling.npy", unmask(ceiling, mask))
    return file
