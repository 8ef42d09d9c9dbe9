"""A running step's surroundings."""

import math
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pipelines.arrays import GB
from pipelines.stored import Rows, StoredArray

OWN_GB = 0.5  # what the command and its libraries hold, beside the steps
ROUNDING_GB = 1e-6


class Job:
    """What a running step is given: a folder of its own, its threads, memory and device, and ways to report."""

    def __init__(self, folder: Path, threads: int, device: str, spare_gb: float = math.inf) -> None:
        self.folder, self.threads, self.device = folder, threads, device
        self.spare_gb = spare_gb  # beyond the least that the step declared
        self._reported = time.monotonic()

    def threads_within_memory(self, gb_a_thread: float, most: float = math.inf) -> int:
        """Take the spare memory for as many threads as it allows. The first one's is part of the step's least."""
        threads = int(min(self.threads, most, 1 + (self.spare_gb + ROUNDING_GB) / gb_a_thread))
        self.spare_gb -= (threads - 1) * gb_a_thread
        return threads

    def has_room_for(self, size_gb: float) -> bool:
        """Whether the spare memory holds this much."""
        return size_gb <= self.spare_gb + ROUNDING_GB

    @contextmanager
    def scratch(self, shape: tuple[int, ...]) -> Iterator[Rows]:
        """A float32 array: in the spare memory if it fits there, and else on disk."""
        if self.has_room_for(size_gb := 4 * math.prod(shape) / GB):
            self.spare_gb -= size_gb
            yield np.empty(shape, np.float32)
            self.spare_gb += size_gb
        else:
            with tempfile.TemporaryDirectory(dir=self.folder) as folder:
                yield StoredArray.empty(Path(folder, "scratch.f32"), shape)

    def tell(self, message: str) -> None:
        """Leave a message for the user, who sees it when the step ends."""
        with (self.folder / "messages").open("a", encoding="utf-8") as file:
            print(message, file=file)

    def progress(self, share: float) -> None:
        """Leave the share that is done where the main process will find it."""
        if time.monotonic() - self._reported > 0.3:
            (self.folder / "progress").write_text(f"{share:.4f}")
            self._reported = time.monotonic()
