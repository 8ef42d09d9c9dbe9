"""What shows a fault in a recording or its transcript: spectra, and the mean response to word onsets."""

import numpy as np
from scipy import fft, ndimage

from pipelines.arrays import Bools, Floats, Indices
from pipelines.ieeg.lags import channel_means
from pipelines.parallel import map_blocks
from pipelines.stored import Rows

SEGMENTS = 100
REACH_S, STEP_S, SLOWEST_S = 20.0, 0.05, 3.0
ONSET_LAGS_S = np.round(np.arange(-REACH_S, REACH_S + STEP_S / 2, STEP_S), 3)


def spectrum(samples: Floats, sfreq: float, highest_hz: int) -> Floats:
    """Power density at each whole hertz from 1 up, as the median over evenly spread seconds of one channel."""
    width = min(round(sfreq), len(samples))
    starts = np.linspace(0, len(samples) - width, SEGMENTS).astype(int)
    segments, window = np.nan_to_num(samples[starts[:, None] + np.arange(width)]), np.hanning(width)
    power = np.abs(fft.rfft((segments - segments.mean(axis=1, keepdims=True)) * window)) ** 2
    density = 2 * np.median(power, axis=0) / np.log(2) / (sfreq * window @ window)  # the median of noise is low by ln 2
    return np.interp(np.arange(1, highest_hz + 1), fft.rfftfreq(width, 1 / sfreq), density)


def line_noise_db(spectra: Floats, line_freq: float) -> Floats:
    """Each channel's peak at the line frequency, over the median channel's power there. From (channels, hertz)."""
    at = round(line_freq) - 1
    excess = spectra[:, at] - np.median(spectra[:, max(0, at - 10) : at + 11], axis=1)
    return 10 * np.log10(np.maximum(excess / np.median(spectra[:, at]), 0.01))


def onset_responses(power: Rows, bad: Bools, sfreq: float, onsets_s: Floats, threads: int | None = None) -> Floats:
    """The mean power at `ONSET_LAGS_S` from the words, without drifts, as (channels, lags).

    The unit is the channel's robust SD over all those lags, so a channel that ignores the words stays within about 4.
    """
    width = max(1, round(2 * STEP_S * sfreq))
    starts: Indices = (np.arange(0, len(bad) / sfreq, STEP_S) * sfreq - width / 2 + 1).astype(int)
    starts = starts.clip(0, len(bad) - width)
    reach, steps = len(ONSET_LAGS_S) // 2, np.round(onsets_s[np.isfinite(onsets_s)] / STEP_S).astype(int)
    # Words just outside the recording count too: a shifted transcript puts them there.
    train = np.bincount(steps[(steps >= -reach) & (steps < len(starts) + reach)] + reach).astype(np.float32)
    n = fft.next_fast_len(len(starts) + 4 * reach, real=True)
    of_train = fft.rfft(train, n).conj()

    def one_channel(channel: int) -> Floats:
        series = channel_means(power[channel], starts, width)
        series -= ndimage.uniform_filter1d(series, round(SLOWEST_S / STEP_S))
        series[bad[starts]] = 0
        return fft.irfft(fft.rfft(series, n) * of_train, n)[np.arange(-2 * reach, 1)]

    sums = np.array(map_blocks(one_channel, range(len(power)), threads))
    sums -= np.median(sums, axis=1, keepdims=True)
    return sums / (1.4826 * np.median(np.abs(sums), axis=1, keepdims=True)).clip(1e-30)
