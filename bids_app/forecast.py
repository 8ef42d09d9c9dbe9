"""What a dry run shows: all that was found, and the time, memory and disk to expect."""

import shutil
from collections.abc import Iterator
from math import prod

from bids_app.inputs.plan import FmriUnit, IeegUnit, Plan, task_of
from bids_app.settings import Settings
from pipelines.arrays import GB
from pipelines.errors import InputError, listing
from pipelines.graph import Graph
from pipelines.ieeg.lags import lag_times
from pipelines.job import OWN_GB
from pipelines.options import LagOptions

# Core-seconds, from the steps in docs/speed.md.
A_BOLD_VALUE_S, A_RAW_VALUE_S, A_T1_S = 1.5e-8, 3e-7, 40
A_SPHERE_TERM_S = 2.5e-11
A_SAMPLE_S, A_PRODUCT_S, A_DECOMPOSITION_S, A_SURROGATE_LAG_S = 2e-7, 1.9e-11, 7e-11, 1e-6
A_UNIT_S = 12
BRAIN_SHARE = 0.4  # of an image's voxels
SURROGATES_IN_ALL = 3.5  # times the first round's, if one electrode in eight is selected


def check_memory(graph: Graph) -> None:
    """Refuse a run whose largest step cannot fit."""
    largest = max(graph.steps.values(), key=lambda step: step.needed_gb, default=None)
    if largest and largest.needed_gb > graph.steps_gb:
        raise InputError(
            f'"{largest.title}" needs about {largest.needed_gb + OWN_GB:.1f} GB, and this job has '
            f"{graph.mem_gb:.1f} GB. Give it more, and raise any --mem-gb."
        )


def forecast(plan: Plan, graph: Graph, settings: Settings) -> Iterator[str]:
    """Lines for the user."""
    for unit in plan.fmri:
        yield f"{unit.entities}: the conditions are {listing(unit.conditions, 30)}"
        for run in unit.runs:
            yield f"  {run.series.shape[3]} volumes from {listing(path.name for path in run.sources)}"
    for recorded in plan.ieeg:
        yield f"{recorded.entities}: the words begin {' '.join(recorded.runs[0].words.text[:12])}"
        for one in recorded.runs:
            minutes, files = one.recording.n_samples / one.recording.sfreq / 60, listing(p.name for p in one.sources)
            yield f"  {minutes:.1f} minutes at {one.recording.sfreq:g} Hz from {files}"
            if one.left_out:
                yield f"  Channels that are bad, or not ECoG or sEEG: {listing(one.left_out, 30)}"

    costs = [_fmri(unit, plan, settings) for unit in plan.fmri] + [_ieeg(unit, plan, settings) for unit in plan.ieeg]
    seconds, size = map(sum, zip(*costs, strict=True))
    memory = OWN_GB + max(step.needed_gb for step in graph.steps.values())
    free = shutil.disk_usage(
        next(path for path in (settings.output_dir, *settings.output_dir.parents) if path.exists())
    ).free
    yield (
        f"Expect roughly {max(1, seconds / graph.nprocs / 60):,.0f} min on {graph.nprocs} CPU cores with "
        "nothing cached, "
        f"at least {memory:.1f} GB of memory, and {size / GB:.2g} GB of disk with the cache, of "
        f"{free / GB:,.0f} GB free. The time leaves out running networks and training word2vec."
    )


def _fmri(unit: FmriUnit, plan: Plan, settings: Settings) -> tuple[float, float]:
    """Core-seconds and bytes."""
    n_voxels, n_conditions = BRAIN_SHARE * prod(unit.runs[0].series.shape[:3]), len(unit.conditions)
    n_values, task = sum(prod(run.series.shape) for run in unit.runs), plan.tasks[task_of(unit.entities)]
    seconds = A_UNIT_S + n_values * (A_RAW_VALUE_S if unit.raw else A_BOLD_VALUE_S) + A_T1_S * bool(unit.t1)
    n_betas = sum(len(run.series.design.conditions) for run in unit.runs)
    # For each voxel of a sphere and pair of conditions, cv-correlation sums a term for each pair of runs.
    terms = unit.n_repeats**2 if settings.distance == "cv-correlation" else unit.n_repeats
    if task.models:
        seconds += n_voxels * n_conditions**2 * 4.5 * settings.radius**2 * terms * A_SPHERE_TERM_S
    return seconds, 4 * n_voxels * (2 * n_betas + 4 * len(task.models) * (1 + len(task.controls)))


def _ieeg(unit: IeegUnit, plan: Plan, settings: Settings) -> tuple[float, float]:
    n_channels, n_lags = len(unit.runs[0].recording.channels), len(lag_times(settings.only(LagOptions)))
    n_samples = n_channels * sum(
        r.recording.n_samples * min(1, settings.resample_hz / r.recording.sfreq) for r in unit.runs
    )
    n_words, n_targets = sum(len(run.words.text) for run in unit.runs), n_channels * n_lags
    seconds, size = A_UNIT_S + n_samples * A_SAMPLE_S, 8 * n_samples
    size += 4 * n_channels * max(run.recording.n_samples for run in unit.runs)  # a recording, while it is cleaned
    if plan.selection_model:
        surrogates = SURROGATES_IN_ALL * settings.electrode_permutations
        seconds += surrogates * n_targets * A_SURROGATE_LAG_S
    for model in plan.word_models:
        n_layers, rank = model.shape[0], min(model.shape[1], n_words)
        a_layer = n_targets * rank * (2 * n_words + settings.folds * rank) * A_PRODUCT_S
        a_layer += settings.folds * rank**3 * A_DECOMPOSITION_S
        seconds += n_layers * a_layer * (1 + settings.banded * len(settings.band_ratios))
        size += 8 * n_layers * n_targets * settings.folds * (1 + settings.pca_control + settings.banded)
        size += (
            4
            * prod(model.shape)
            * n_words
            / sum(other.runs[0].words.text == unit.runs[0].words.text for other in plan.ieeg)
        )
    return seconds, size
