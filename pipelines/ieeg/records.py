"""What the iEEG steps are given."""

from dataclasses import dataclass
from typing import Protocol

from pipelines.arrays import Floats


class Recording(Protocol):
    """The good brain channels of one run, wherever they are stored."""

    @property
    def channels(self) -> tuple[str, ...]: ...
    @property
    def kinds(self) -> tuple[str, ...]: ...
    @property
    def sfreq(self) -> float: ...
    @property
    def n_samples(self) -> int: ...
    @property
    def line_freq(self) -> float | None:
        """None where the recording is power already."""

    @property
    def bad_spans_s(self) -> Floats:
        """(n, 2): the start and end of each stretch that is marked bad."""

    def read(self, samples: slice) -> Floats:
        """The voltage at some of the samples, as (channels, samples)."""


@dataclass(frozen=True)
class Words:
    """What was said in one run, in order. An onset is NaN where it is not known."""

    text: tuple[str, ...]
    onsets_s: Floats
