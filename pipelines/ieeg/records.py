"""What the iEEG steps are given."""

from collections.abc import Iterator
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

    @property
    def is_read_whole(self) -> bool:
        """Whether reading any of it holds all of it in memory."""

    def read(self, n_samples: int) -> Iterator[tuple[slice, Floats]]:
        """The voltage as (channels, samples), this many samples at a time."""


@dataclass(frozen=True)
class Words:
    """What was said in one run, in order. An onset is NaN where it is not known."""

    text: tuple[str, ...]
    onsets_s: Floats
