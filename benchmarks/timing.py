"""Timing, and the record of one comparison."""

import time
from dataclasses import dataclass

import joblib

from pipelines.parallel import available_cores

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
