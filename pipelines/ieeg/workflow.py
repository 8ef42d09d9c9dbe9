"""The iEEG steps. Each passes its arrays on as files in its own folder."""

from dataclasses import dataclass
from functools import partial
from math import ceil
from pathlib import Path

import numpy as np

from pipelines.arrays import GB, Bools, Floats
from pipelines.errors import InputError
from pipelines.graph import Graph, Job, Recipe, Step
from pipelines.ieeg.lags import lag_times, usable_words, window_means, window_starts
from pipelines.ieeg.peaks import find_peaks
from pipelines.ieeg.records import Recording
from pipelines.ieeg.ridge import cross_validate
from pipelines.language.workflow import Embeddings
from pipelines.options import CleaningOptions, LagOptions, PowerOptions, RidgeOptions
from pipelines.parallel import map_blocks, part, slices

SAMPLES_A_READ = 2**25


@dataclass(frozen=True)
class Power:
    """One run's HFBB power."""

    file: Path  # (channels, samples)
    bad_file: Path  # (samples,) true where the recording is marked bad or has no value
    sfreq: float
    channels: tuple[str, ...]
    kinds: tuple[str, ...]
    flat_channels: tuple[str, ...]
    spike_shares: tuple[float, ...]


@dataclass(frozen=True)
class Encoding:
    """One model's fit. The file holds `r` (layers, electrodes, lags, folds) and the fields of `Peaks`."""

    file: Path
    layers: tuple[int, ...]
    electrodes: tuple[str, ...]
    lags_s: Floats
    words_used: int
    words_dropped: int


def add_power(graph: Graph, name: str, recording: Recording, cleaning: CleaningOptions, band: PowerOptions) -> Step:
    """A step that gives `Power`."""
    arguments = {"recording": recording, "cleaning": cleaning, "band": band}
    n_samples = recording.n_samples * min(1, cleaning.resample_hz / recording.sfreq)
    mem_gb = 0.8 + n_samples * (4 * len(recording.channels) + 150 * graph.nprocs) / GB
    return graph.add(f"{name}_power", f"{name}: HFBB power", _measure_power, arguments, graph.nprocs, mem_gb)


def _measure_power(job: Job, recording: Recording, cleaning: CleaningOptions, band: PowerOptions) -> Power:
    from pipelines.ieeg.cleaning import clean_channel, covered, notch, resampling, subtract_common_average
    from pipelines.ieeg.power import high_frequency_power

    factor = resampling(recording.sfreq, cleaning)
    sfreq, n_samples = recording.sfreq * factor, ceil(recording.n_samples * factor)
    data = np.empty((len(recording.channels), n_samples), np.float32)
    missing = np.zeros(recording.n_samples, bool)
    kept: list[int] = []
    spike_shares = []
    for block in slices(len(data), max(job.threads, SAMPLES_A_READ // recording.n_samples)):
        voltages = list(recording.read(block))
        cleaned = map_blocks(partial(clean_channel, sfreq=recording.sfreq, options=cleaning), voltages, job.threads)
        for channel, (voltage, (clean, spike_share)) in enumerate(zip(voltages, cleaned, strict=True), block.start):
            if clean.any():
                data[len(kept)] = clean
                missing |= ~np.isfinite(voltage)
                kept.append(channel)
                spike_shares.append(spike_share)
        job.progress(block.stop / len(data) / 2)
    if not kept:
        raise InputError("Every channel is flat.")
    data, kinds = data[: len(kept)], tuple(recording.kinds[channel] for channel in kept)
    subtract_common_average(data, kinds)
    notch(data, sfreq, recording.line_freq, job.threads)
    high_frequency_power(
        data, sfreq, recording.line_freq, band, out=data, threads=job.threads, progress=part(job.progress, 1, 2)
    )

    starts, stops = np.ceil(recording.bad_spans_s.T * sfreq).astype(int)
    bad = covered(starts, np.maximum(stops, starts + 1), n_samples)
    bad[(np.flatnonzero(missing) * float(factor)).astype(int)] = True
    np.save(file := job.folder / "power.npy", data)
    np.save(bad_file := job.folder / "bad.npy", bad)
    channels = tuple(recording.channels[channel] for channel in kept)
    flat = tuple(name for name in recording.channels if name not in channels)
    return Power(file, bad_file, sfreq, channels, kinds, flat, tuple(spike_shares))


def gather_targets(
    runs: list[Power], onsets_s: list[Floats], options: LagOptions, threads: int
) -> tuple[Floats, Bools, tuple[str, ...]]:
    """Join the runs' lagged power, for the electrodes that all have.

    Returns the targets (usable words, electrodes, lags), which of all the words those are, and the electrodes.
    """
    electrodes = tuple(name for name in runs[0].channels if all(name in run.channels for run in runs))
    targets, usable = [], []
    for run, onsets in zip(runs, onsets_s, strict=True):
        power = np.load(run.file, mmap_mode="r")
        usable.append(usable_words(onsets, np.load(run.bad_file), run.sfreq, options))
        channels = [power[run.channels.index(name)] for name in electrodes]
        targets.append(window_means(channels, *window_starts(onsets[usable[-1]], run.sfreq, options), threads))
    return targets[0] if len(runs) == 1 else np.concatenate(targets), np.concatenate(usable), electrodes


def add_encoding(
    graph: Graph,
    name: str,
    runs: list[Step],
    onsets_s: list[Floats],
    embeddings: list[Recipe],
    n_electrodes: int,
    lags: LagOptions,
    ridge: RidgeOptions,
) -> Step:
    """A step that gives an `Encoding`."""
    arguments = {"runs": runs, "onsets_s": onsets_s, "embeddings": embeddings, "lags": lags, "ridge": ridge}
    mem_gb = 1 + 8 * sum(map(len, onsets_s)) * n_electrodes * len(lag_times(lags)) / GB
    return graph.add(f"{name}_encoding", f"{name}: encoding", _encode, arguments, graph.nprocs, mem_gb)


def _encode(
    job: Job,
    runs: list[Power],
    onsets_s: list[Floats],
    embeddings: list[Embeddings],
    lags: LagOptions,
    ridge: RidgeOptions,
) -> Encoding:
    targets, usable, electrodes = gather_targets(runs, onsets_s, lags, job.threads)
    layers = tuple(embeddings[0].files)
    r, gcv = np.empty((2, len(layers), *targets.shape[1:], ridge.folds), np.float32)
    for index, layer in enumerate(layers):
        vectors = np.concatenate([np.load(text.files[layer]) for text in embeddings])[usable]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
        progress = part(job.progress, index, len(layers))
        scores = cross_validate(vectors, targets.reshape(len(targets), -1), ridge, job.threads, progress)
        r[index], gcv[index] = scores.r.T.reshape(r.shape[1:]), scores.gcv.T.reshape(r.shape[1:])
    peaks = {f"peak_{name}": values for name, values in vars(find_peaks(r, gcv)).items()}
    np.savez(file := job.folder / "encoding.npz", r=r, **peaks)
    return Encoding(file, layers, electrodes, lag_times(lags), int(usable.sum()), int((~usable).sum()))
