"""Simulated iEEG voltage, in which some electrodes' high-frequency power follows word vectors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pybv
from scipy import fft

from bids_app.demo.dataset import describe, save_json, save_table
from pipelines.arrays import Floats
from pipelines.ieeg.records import Words

RESPONSE_SD_S = 0.05


@dataclass(frozen=True)
class Planted:
    """An electrode whose log amplitude from 70 to 200 Hz follows one direction of a layer's vectors."""

    layer: int
    lag_s: float
    gain: float = 0.4


@dataclass(frozen=True)
class IeegStudy:
    """The design, and what is planted. Electrodes are named G1, G2 and so on; an ECG and a bad channel follow."""

    words: Words
    planted: Mapping[str, Planted] = field(default_factory=dict)
    participants: tuple[str, ...] = ("11", "12")
    n_electrodes: int = 12
    sfreq: float = 512.0
    line_freq: float = 60.0
    seed: int = 0

    @property
    def electrodes(self) -> list[str]:
        """The good electrodes' names."""
        return [f"G{number + 1}" for number in range(self.n_electrodes)]

    def write(self, root: Path, vectors: Floats | None, task: str = "story", run: int | None = None) -> None:
        """Write BrainVision recordings with words in their events. `vectors` is (layers, words, dimensions)."""
        describe(root)
        names, n = [*self.electrodes, "LOOSE", "ECG"], self.n_electrodes
        channels = {"name": names, "type": ["ECOG"] * (n + 1) + ["ECG"], "units": ["uV"] * (n + 2)}
        channels |= {"low_cutoff": ["n/a"] * (n + 2), "high_cutoff": ["n/a"] * (n + 2)}
        channels |= {"status": ["good"] * n + ["bad", "good"]}
        sidecar = {"TaskName": task, "SamplingFrequency": self.sfreq, "PowerLineFrequency": self.line_freq}
        sidecar |= {"SoftwareFilters": "n/a", "iEEGReference": "simulated"}
        events: dict[str, Any] = {
            "onset": self.words.onsets_s,
            "duration": [0.15] * len(self.words.text),
            "word": self.words.text,
        }
        for number, participant in enumerate(self.participants):
            folder = root / f"sub-{participant}" / "ieeg"
            stem = f"sub-{participant}_task-{task}" + (f"_run-{run}" if run else "")
            save_table(folder / f"{stem}_channels.tsv", channels)
            save_table(folder / f"{stem}_events.tsv", events)
            save_json(folder / f"{stem}_ieeg.json", sidecar)
            volts = 1e-6 * self.voltage(names, vectors, number, run or 0)
            volts[n:] *= 50
            pybv.write_brainvision(
                data=volts,
                sfreq=self.sfreq,
                ch_names=names,
                fname_base=f"{stem}_ieeg",
                folder_out=folder,
                overwrite=True,
            )

    def voltage(self, names: list[str], vectors: Floats | None, participant: int = 0, run: int = 0) -> Floats:
        """Microvolts, as (channels, samples): 1/f noise, the high band, line noise, a shared reference and spikes."""
        rng = np.random.default_rng([self.seed, participant, run])
        n_samples = fft.next_fast_len(round((np.nanmax(self.words.onsets_s) + 3) * self.sfreq), real=True)
        hertz, seconds = fft.rfftfreq(n_samples, 1 / self.sfreq), np.arange(n_samples) / self.sfreq

        def noise(spectrum: Floats) -> Floats:
            samples = fft.irfft(fft.rfft(rng.standard_normal(n_samples, np.float32)) * spectrum, n_samples)
            return samples / samples.std()

        pink, band = 1 / (1 + hertz), 1.0 * ((hertz >= 70) & (hertz <= 200))
        line = sum(np.sin(2 * np.pi * k * self.line_freq * seconds) / k for k in (1, 2, 3))
        reference, data = 20 * noise(pink), np.empty((len(names), n_samples))
        for index, name in enumerate(names):
            high = 8 * noise(band)
            if vectors is not None and (planted := self.planted.get(name)):
                direction = np.random.default_rng([self.seed, participant, index, 1]).standard_normal(vectors.shape[2:])
                train = np.bincount(
                    np.round((self.words.onsets_s + planted.lag_s) * self.sfreq).astype(int),
                    _along(vectors[planted.layer], direction),
                    n_samples,
                )
                bump = (
                    np.exp(-2 * (np.pi * RESPONSE_SD_S * hertz) ** 2) * RESPONSE_SD_S * self.sfreq * np.sqrt(2 * np.pi)
                )
                high *= np.exp(planted.gain * fft.irfft(fft.rfft(train) * bump, n_samples))
            data[index] = 50 * noise(pink) + high + rng.uniform(5, 20) * line + reference
            data[index, rng.integers(n_samples, size=3)] += 2000
        return data


def _along(vectors: Floats, direction: Floats) -> Floats:
    """The z-scored projection of vectors that are normalised as the encoding normalises them."""
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    projection = (unit - unit.mean(axis=0)) / unit.std(axis=0) @ direction
    return projection / projection.std()
