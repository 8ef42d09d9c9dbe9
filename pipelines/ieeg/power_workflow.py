"""The step that takes a recording to HFBB power. The samples stay on disk, and each thread holds one channel."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path

import numpy as np

from pipelines.arrays import GB, Floats, Indices
from pipelines.errors import InputError
from pipelines.graph import Graph, Step
from pipelines.ieeg.records import Recording
from pipelines.job import Job
from pipelines.options import CleaningOptions, PowerOptions
from pipelines.parallel import map_blocks, part
from pipelines.stored import StoredArray

VALUES_A_READ = 2**22
BYTES_TO_CLEAN = 30  # a sample
# A gap costs every electrode the words whose lags touch it. A channel whose own cost this share is dropped.
GAP_COST_S, MOST_LOST = 4, 0.05


@dataclass(frozen=True)
class Power:
    """One run's HFBB power."""

    samples: StoredArray  # (channels, samples)
    bad_file: Path  # (samples,) true where the recording is marked bad or has no value
    sfreq: float
    channels: tuple[str, ...]
    kinds: tuple[str, ...]
    flat_channels: tuple[str, ...]
    incomplete_channels: tuple[str, ...]
    spike_shares: tuple[float, ...]
    spectra: Floats | None = None  # (2, channels, hertz from 1 up): before and after cleaning, in V² per hertz


@dataclass(frozen=True)
class _Channel:
    """What is noted of a channel that is not flat."""

    gaps: Indices  # its samples that have no value
    spike_share: float = np.nan
    spectrum: Floats | None = None


def add_power(graph: Graph, name: str, recording: Recording, cleaning: CleaningOptions, band: PowerOptions) -> Step:
    """A step that gives `Power`."""
    if recording.line_freq:
        title, a_thread = "HFBB power", _gb_a_thread(recording, cleaning, band)
    else:
        title, a_thread = "reading power", BYTES_TO_CLEAN * recording.n_samples / GB
    reading = 12 * len(recording.channels) * recording.n_samples / GB if recording.is_read_whole else 0
    return graph.add(
        f"{name}_power",
        f"{name}: {title}",
        _measure_power if recording.line_freq else _take_power,
        {"recording": recording} | ({"cleaning": cleaning, "band": band} if recording.line_freq else {}),
        graph.nprocs,
        mem_gb=0.2 + max(a_thread, reading),
        faster_with_gb=(graph.nprocs - 1) * a_thread,
    )


def _gb_a_thread(recording: Recording, cleaning: CleaningOptions, band: PowerOptions) -> float:
    """A channel's power at every frequency, or else its cleaning at the recorded rate."""
    n_frequencies = (band.band_high_hz - band.band_low_hz) / band.band_step_hz
    a_sample = (4 * n_frequencies + 30) * min(1, cleaning.resample_hz / recording.sfreq)
    return recording.n_samples * max(a_sample, BYTES_TO_CLEAN) / GB


def _measure_power(job: Job, recording: Recording, cleaning: CleaningOptions, band: PowerOptions) -> Power:
    from pipelines.ieeg.checks import spectrum
    from pipelines.ieeg.cleaning import clean_channel, notch, resampling, subtract_common_average
    from pipelines.ieeg.power import measure_power

    assert recording.line_freq
    factor = resampling(recording.sfreq, cleaning)
    threads = job.threads_within_memory(_gb_a_thread(recording, cleaning, band))
    sfreq = recording.sfreq * factor
    highest_hz = int(sfreq / 2) - 1

    def clean(voltage: Floats) -> tuple[Floats, _Channel | None]:
        cleaned, spike_share = clean_channel(voltage, recording.sfreq, cleaning)
        noted = _Channel(_gaps(voltage), spike_share, spectrum(voltage, recording.sfreq, highest_hz))
        return cleaned, noted if cleaned.any() else None

    power, kept = _read(job, recording, float(factor), clean, threads)
    data = power.samples
    subtract_common_average(data, power.kinds)
    notch(data, sfreq, recording.line_freq, threads)
    after = map_blocks(lambda channel: spectrum(data[channel], sfreq, highest_hz), range(len(data)), threads)
    measure_power(data, data, sfreq, recording.line_freq, band, threads, part(job.progress, 1, 2))
    return replace(power, spectra=np.array([[channel.spectrum for channel in kept], after]))


def _take_power(job: Job, recording: Recording) -> Power:
    """Power that is already computed. Values that are not finite mark bad stretches."""

    def fill(power: Floats) -> tuple[Floats, _Channel | None]:
        if not (known := power[np.isfinite(power)]).size or not np.ptp(known):
            return power, None
        return np.where(np.isfinite(power), power, known.mean()), _Channel(_gaps(power))

    return _read(job, recording, 1, fill, job.threads_within_memory(BYTES_TO_CLEAN * recording.n_samples / GB))[0]


def _gaps(samples: Floats) -> Indices:
    return np.flatnonzero(~np.isfinite(samples)).astype(np.uint32)


def _read(
    job: Job,
    recording: Recording,
    factor: float,
    prepare: Callable[[Floats], tuple[Floats, _Channel | None]],
    threads: int,
) -> tuple[Power, list[_Channel]]:
    """Prepare each channel, which takes it to `factor` times its rate, and keep those that are of use."""
    from pipelines.ieeg.cleaning import covered

    n_channels, n_samples = len(recording.channels), ceil(recording.n_samples * factor - 1e-6)
    data = StoredArray.empty(job.folder / "power.f32", (n_channels, n_samples))
    with _by_channel(recording, data) as recorded:

        def one_channel(channel: int) -> _Channel | None:
            data[channel], noted = prepare(recorded[channel])
            return noted

        found = map_blocks(one_channel, range(n_channels), threads, part(job.progress, 0, 2))
    varying = {channel: noted for channel, noted in enumerate(found) if noted}
    kept = _complete(recording, varying)
    for row, channel in enumerate(kept):
        if row != channel:
            data[row] = data[channel]

    starts, stops = np.ceil(recording.bad_spans_s.T * recording.sfreq * factor).astype(int)
    bad = covered(starts, np.maximum(stops, starts + 1), n_samples)
    for noted in kept.values():
        bad[(noted.gaps * factor).astype(int)] = True
    np.save(bad_file := job.folder / "bad.npy", bad)
    names = recording.channels
    return Power(
        replace(data, shape=(len(kept), n_samples)),
        bad_file,
        recording.sfreq * factor,
        channels=tuple(names[channel] for channel in kept),
        kinds=tuple(recording.kinds[channel] for channel in kept),
        flat_channels=tuple(name for channel, name in enumerate(names) if channel not in varying),
        incomplete_channels=tuple(names[channel] for channel in varying if channel not in kept),
        spike_shares=tuple(noted.spike_share for noted in kept.values()),
    ), list(kept.values())


@contextmanager
def _by_channel(recording: Recording, data: StoredArray) -> Iterator[StoredArray]:
    """The recording in `data` if it fits, or else beside it. Files interleave their channels, so they are read once."""
    shape, file = (len(recording.channels), recording.n_samples), data.file.with_stem("recorded")
    recorded = data if shape == data.shape else StoredArray.empty(file, shape)
    try:
        for samples, voltage in recording.read(VALUES_A_READ // shape[0]):
            recorded[:, samples] = voltage
        yield recorded
    finally:
        file.unlink(missing_ok=True)


def _complete(recording: Recording, channels: dict[int, _Channel]) -> dict[int, _Channel]:
    """Those whose gaps cost few more words than the others'."""
    if not channels:
        raise InputError("Every channel is flat.")
    stretch = GAP_COST_S * recording.sfreq
    lost = {n: len(np.unique(own.gaps // stretch)) * stretch / recording.n_samples for n, own in channels.items()}
    most = np.median(list(lost.values())) + MOST_LOST
    return {number: channel for number, channel in channels.items() if lost[number] <= most}
