"""Arrays on disk, of which only the rows in use are in memory."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.arrays import Floats
from pipelines.parallel import slices

ROWS_A_WRITE = 2048  # few enough to be transposed within a cache


@dataclass(frozen=True)
class StoredArray:
    """float32 in a bare file. Threads may read it, and write different rows, at once."""

    file: Path
    shape: tuple[int, ...]

    @classmethod
    def empty(cls, file: Path, shape: tuple[int, ...]) -> "StoredArray":
        """A new file."""
        with file.open("wb") as opened:
            opened.truncate(4 * prod(shape))
        return cls(file, shape)

    @classmethod
    def of(cls, file: Path, values: Floats) -> "StoredArray":
        """A new file with these values."""
        stored = cls.empty(file, values.shape)
        for rows in slices(len(values), ROWS_A_WRITE):
            stored[rows] = values[rows]
        return stored

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Floats:
        """A copy of what NumPy would select. The file is mapped for no longer, lest it fill the process's memory."""
        return np.array(np.memmap(self.file, np.float32, "r", shape=self.shape)[index])

    def __setitem__(self, index: int | slice | tuple[slice, slice], values: Floats) -> None:
        """Write a row, some rows, or some columns of them. Through a map, a full disk would kill the process."""
        if isinstance(index, tuple):
            stretches = [(row, index[1].start, own) for row, own in enumerate(values, index[0].start or 0)]
        else:
            stretches = [((index.start or 0) if isinstance(index, slice) else index, 0, values)]
        with self.file.open("r+b") as opened:
            for row, column, stretch in stretches:
                opened.seek(4 * (row * prod(self.shape[1:]) + (column or 0)))
                opened.write(np.ascontiguousarray(stretch, np.float32).data)


Rows = Floats | StoredArray
"""An array that is only ever indexed, so it may be in memory or on disk."""
