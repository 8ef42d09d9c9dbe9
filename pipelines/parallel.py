"""Blocks of work spread over threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

import joblib
from threadpoolctl import threadpool_limits

Block = TypeVar("Block")
Result = TypeVar("Result")
Progress = Callable[[float], None]
"""Told the share of the work that is done, from 0 to 1."""


def available_cores() -> int:
    """The cores that this process's affinity and its container's quota allow."""
    return joblib.cpu_count()


class Workers:
    """A context of `threads` threads (default: every core), which last from one `map` to the next.

    BLAS is held to one thread meanwhile, so `threads` is the total, and the steps between matrix
    products run in parallel too.
    """

    def __init__(self, threads: int | None) -> None:
        self._threads = threads or available_cores()

    def __enter__(self) -> Self:
        self._limits, self._pool = threadpool_limits(1, "blas"), ThreadPoolExecutor(self._threads)
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._limits.restore_original_limits()

    def map(
        self, work: Callable[[Block], Result], blocks: Sequence[Block], progress: Progress | None = None
    ) -> list[Result]:
        """Apply `work` to each block, keeping the order."""
        results = []
        # One thread is the caller's own, which holds its CUDA context.
        for result in map(work, blocks) if self._threads == 1 else self._pool.map(work, blocks):
            results.append(result)
            if progress:
                progress(len(results) / len(blocks))
        return results


def map_blocks(
    work: Callable[[Block], Result],
    blocks: Sequence[Block],
    threads: int | None = None,
    progress: Progress | None = None,
) -> list[Result]:
    """`Workers.map`, once."""
    with Workers(threads) as workers:
        return workers.map(work, blocks, progress)


def slices(length: int, size: int) -> list[slice]:
    """Cut `range(length)` into consecutive pieces of at most `size`."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def part(progress: Progress | None, index: int, parts: int) -> Progress | None:
    """The progress of one of several equal parts, reported as progress of the whole."""
    return (lambda share: progress((index + share) / parts)) if progress else None
