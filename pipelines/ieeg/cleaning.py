"""From recorded voltage to cleaned voltage."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from scipy import signal
from scipy.interpolate import PchipInterpolator

from pipelines.arrays import Bools, Floats, Indices
from pipelines.options import CleaningOptions
from pipelines.parallel import map_blocks
from pipelines.stored import Rows

# MNE's default notch: a stop band of this share of its frequency, between transitions of this width.
NOTCH_WIDTH = 1 / 200
NOTCH_TRANSITION_HZ = 0.5


def resampling(sfreq: float, options: CleaningOptions) -> Fraction:
    """The factor that takes a fast recording to the working rate, or next to it."""
    return min(Fraction(1), Fraction(options.resample_hz / sfreq).limit_denominator(1000))


def clean_channel(voltage: Floats, sfreq: float, options: CleaningOptions) -> tuple[Floats, float]:
    """Resample, detrend and despike one channel, bridging samples that are not finite.

    Returns the result, which is all zeros for a flat channel, and the share that spikes replaced.
    """
    factor, known = resampling(sfreq, options), np.isfinite(voltage)
    if not known.any() or voltage.max(where=known, initial=-np.inf) == voltage.min(where=known, initial=np.inf):
        return np.zeros(-(-len(voltage) * factor.numerator // factor.denominator), np.float32), 0.0
    voltage = _bridge(voltage, ~known)
    voltage = (voltage - voltage.mean()).astype(np.float32, copy=False)
    if factor < 1:
        voltage = signal.resample_poly(voltage, factor.numerator, factor.denominator, padtype="edge")
    voltage = _detrend(voltage)

    low, median, high = np.percentile(voltage, [25, 50, 75])
    spikes = np.flatnonzero(np.abs(voltage - median) > options.spike_iqr * (high - low))
    margin = round(options.spike_margin_s * sfreq * factor)
    replaced = covered(spikes - margin, spikes + margin + 1, len(voltage))
    if replaced.all():
        return np.zeros_like(voltage), 1.0
    return _bridge(voltage, replaced), float(replaced.mean())


def covered(starts: Indices, stops: Indices, length: int) -> Bools:
    """Which of `length` samples lie in any of these half-open intervals."""
    changes = np.zeros(length + 1, np.int32)
    np.add.at(changes, np.clip(starts, 0, length), 1)
    np.add.at(changes, np.clip(stops, 0, length), -1)
    return changes[:-1].cumsum(dtype=np.int32) > 0


def _detrend(voltage: Floats) -> Floats:
    ramp = np.linspace(-1, 1, len(voltage), dtype=np.float32)
    bowl = ramp * ramp
    voltage = voltage - voltage.mean()
    for term in (ramp, bowl - bowl.mean()):  # orthogonal on an even grid
        voltage -= term * (term @ voltage / (term @ term))
    return voltage


def _bridge(voltage: Floats, gaps: Bools) -> Floats:
    """Fill gaps by PCHIP; a gap at either end holds the nearest value."""
    if not gaps.any():
        return voltage
    kept, missing = np.flatnonzero(~gaps), np.flatnonzero(gaps)
    # PCHIP across a gap depends on two samples each side, so the rest need not be fitted.
    after = np.unique(np.searchsorted(kept, missing))
    knots = kept[np.unique((after[:, None] + np.arange(-2, 2)).clip(0, len(kept) - 1))]
    filled = voltage.copy()
    if len(knots) == 1:
        filled[missing] = voltage[knots[0]]
    else:
        filled[missing] = PchipInterpolator(knots, voltage[knots])(missing.clip(kept[0], kept[-1]))
    return filled


def subtract_common_average(data: Rows, kinds: Sequence[str]) -> None:
    """Re-reference (channels, samples) in place, within each kind of channel. A lone channel is left alone."""
    for kind in set(kinds):
        if len(members := [channel for channel, own in enumerate(kinds) if own == kind]) > 1:
            average = np.zeros(data.shape[1])
            for channel in members:
                average += data[channel]
            average = (average / len(members)).astype(data[0].dtype)
            for channel in members:
                data[channel] = data[channel] - average


def notch(data: Rows, sfreq: float, line_freq: float, threads: int | None = None) -> None:
    """Remove the line frequency and its harmonics from (channels, samples) in place, with no phase shift."""
    harmonics = np.arange(line_freq, sfreq / 2, line_freq)
    half_widths = (harmonics * NOTCH_WIDTH + NOTCH_TRANSITION_HZ) / 2
    edges = np.column_stack([harmonics - half_widths, harmonics + half_widths]).ravel()
    length = round(3.3 * sfreq / NOTCH_TRANSITION_HZ) | 1
    taps = signal.firwin(length, edges[edges < sfreq / 2], fs=sfreq, scale=False).astype(data[0].dtype)

    def filter_channel(channel: int) -> None:
        padded = np.pad(data[channel], length // 2, mode="reflect", reflect_type="odd")
        data[channel] = signal.oaconvolve(padded, taps, mode="valid")

    map_blocks(filter_channel, range(len(data)), threads)
