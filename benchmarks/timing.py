"""Timing, the machine's limits, and the record of one comparison."""

import time
from dataclasses import dataclass
from functools import cache, partial

import joblib
import numpy as np

from pipelines.parallel import available_cores, map_blocks

CORES = available_cores()


@dataclass(frozen=True)
class Comparison:
    step: str
    baseline: str
    baseline_s: float  # scaled up to the whole work
    share: float  # of the work that the baseline ran on
    own_s: float
    agreement: str
    agrees: bool
    target: float
    flops: float = 0  # the products and sums that the method needs, without padding; one in double precision is two
    traffic: float = 0  # or else the bytes that it must pass over

    @property
    def of_peak(self):
        """The share of the machine's limit that the step reaches."""
        if self.flops:
            return f"{self.flops / self.own_s / product_peak():.0%} of products"
        return f"{self.traffic / self.own_s / memory_peak():.0%} of memory" if self.traffic else ""


def timed(work, repeats=1):
    """The result, and the fastest of some runs. Repeats leave out compiling and first use of memory."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def on_every_core(work, items):
    """Time a baseline that has one thread by itself, with its items spread over warm processes."""
    shares = [items[core::CORES] for core in range(CORES)]
    with joblib.Parallel(CORES) as parallel:
        parallel(joblib.delayed(work)(share[:2]) for share in shares)
        parts, seconds = timed(lambda: parallel(joblib.delayed(work)(share) for share in shares))
    return [parts[index % CORES][index // CORES] for index in range(len(items))], seconds


@cache
def product_peak():
    """Operations a second in a large float32 matrix product, on every core."""
    first, second, product = np.ones((3, 3000, 3000), np.float32)
    return 2 * 3000**3 / timed(partial(np.matmul, first, second, product), 8)[1]


@cache
def memory_peak():
    """Bytes read and written a second by a large copy, on every core."""
    pairs = np.ones((CORES, 2, 2**28 // CORES), np.uint8)
    return pairs.size / timed(lambda: map_blocks(lambda pair: np.copyto(*pair), pairs), 8)[1]
