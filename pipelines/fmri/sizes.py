"""The pieces that a searchlight works in, and the memory that they take."""

from collections import Counter
from collections.abc import Iterable
from math import prod

from pipelines.arrays import GB

# Lines and blocks are cut down where many conditions would take their arrays past these numbers of values.
LONGEST_LINE, VALUES_A_LINE = 64, 2**24
SPHERES_A_BLOCK, VALUES_A_BLOCK = 256, 2**20
BETAS_A_STAGE = 2**23


def most_repeats(runs: Iterable[tuple[str, ...]], conditions: tuple[str, ...]) -> int:
    """From each run's conditions."""
    counts = Counter(condition for own in runs for condition in own)
    return max((counts[condition] for condition in conditions), default=1)


def longest_line(n_conditions: int) -> int:
    """The most centres that share their sums."""
    return min(LONGEST_LINE, max(4, VALUES_A_LINE // n_conditions**2))


def spheres_a_block(n_conditions: int) -> int:
    """How many RDMs are compared with the models at once."""
    return min(SPHERES_A_BLOCK, max(1, VALUES_A_BLOCK // n_conditions**2))


def centres_a_stage(n_betas: int) -> int:
    """How many voxels' features are loaded at once. `n_betas` is repeats times conditions."""
    return max(1, BETAS_A_STAGE // n_betas)


def gb_a_thread(n_conditions: int) -> float:
    """A line's similarities and RDMs."""
    return 6 * (longest_line(n_conditions) + 2 * spheres_a_block(n_conditions)) * n_conditions**2 / GB


def searchlight_gb(shape: tuple[int, ...], n_repeats: int, n_conditions: int, radius: float, n_maps: int) -> float:
    """A slab's features, the maps and their models, and one thread's work, if the brain is an ellipsoid in `shape`."""
    n_conditions = max(1, n_conditions)
    n_betas = n_repeats * n_conditions
    slab = min(prod(shape), 0.75 * (2 * radius + 1) * prod(shape[1:3]) + centres_a_stage(n_betas))
    return (
        0.2 + (8 * slab * n_betas + n_maps * (6 * prod(shape) + 20 * n_conditions**2)) / GB + gb_a_thread(n_conditions)
    )
