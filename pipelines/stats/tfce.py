"""Threshold-free cluster enhancement (TFCE), with family-wise error from sign flips."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtr

from pipelines.arrays import Floats, Indices
from pipelines.options import MAP_PERMUTATIONS, ClusterOptions, TfceOptions
from pipelines.parallel import Progress, map_blocks, slices
from pipelines.stats.flips import sign_flips
from pipelines.stats.neighbours import neighbourhood
from pipelines.stats.one_sample import Sample
from pipelines.tiles import kernel

FLIPS_A_BLOCK = 16
# z is nearly proportional to sqrt(-ln(1 - r ** 2)), for r the cosine between the data and a constant. A table
# along that axis turns each flip's sums into z, where the distribution functions would take most of the time.
TABLE_STEPS, TABLE_END = 2048, 4.0


@dataclass(frozen=True)
class Tfce:
    """3-D maps, NaN where too few participants have a value."""

    tfce: Floats
    p_fwe: Floats
    z: Floats  # p_fwe as a one-sided z, from 0 up
    null: Floats  # the largest TFCE under each flip


def tfce_test(
    maps: Floats,
    permutations: int = MAP_PERMUTATIONS,
    options: TfceOptions = TfceOptions(),
    *,
    min_coverage: float = ClusterOptions.min_coverage,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Tfce:
    """Test where the mean of (participants, x, y, z) is above zero, by the TFCE of its t converted to z."""
    sample = Sample(maps, min_coverage)
    near, n = neighbourhood(sample.mask, options.tfce_connectivity), len(sample.data)
    cosines = sample.scaled / np.sqrt(sample.counts)
    freedom = np.arange(-1, n).clip(1)[:, None]
    axis = np.arange(TABLE_STEPS + 2) * TABLE_END / TABLE_STEPS
    z_table = -ndtri(stdtr(freedom, -np.sqrt(freedom * np.expm1(axis**2))).clip(1e-300))
    power = options.tfce_height + 1

    def enhance(r: Floats, scratch: Indices) -> tuple[Indices, Floats]:
        """The voxels above zero, and their TFCE."""
        voxels = np.flatnonzero(r > 0)
        along = np.sqrt(-np.log1p(-(r[voxels] ** 2).clip(max=-np.expm1(-(TABLE_END**2))))) * (TABLE_STEPS / TABLE_END)
        z = _interpolate(z_table, sample.counts[voxels], along)
        order = np.argsort(-z)
        voxels, areas = voxels[order], z[order] ** power / power
        return voxels, _integrate(near.places[voxels], areas, extents, near.steps, scratch)

    def largest(block: slice) -> list[float]:
        scratch = near.scratch()
        return [enhance(r, scratch)[1].max(initial=0) for r in flips.signs[block] @ cosines]

    extents, flips = np.arange(len(near.places) + 1) ** options.tfce_extent, sign_flips(sample.data, permutations, seed)
    blocks = map_blocks(largest, slices(len(flips.signs), FLIPS_A_BLOCK), threads, progress)
    null, observed = np.array([value for block in blocks for value in block]), np.zeros(len(near.places))
    voxels, values = enhance(cosines.sum(axis=0), near.scratch())
    observed[voxels] = values
    p_fwe = flips.p_values(observed, null) if permutations else np.full(len(observed), np.nan)
    return Tfce(sample.volume(observed), sample.volume(p_fwe), sample.volume((-ndtri(p_fwe)).clip(0)), null)


@kernel
def _interpolate(table: Floats, rows: Indices, along: Floats) -> Floats:
    values = np.empty(len(rows))
    for index, row in enumerate(rows):
        step = int(along[index])
        values[index] = table[row, step] + (along[index] - step) * (table[row, step + 1] - table[row, step])
    return values


@kernel
def _integrate(places: Indices, areas: Floats, extents: Floats, steps: Indices, scratch: Indices) -> Floats:
    """The exact integral for voxels in descending order, where `areas` are the integrals of height alone.

    Each voxel joins the clusters that it touches into a new one, which lasts until a lower voxel joins it in turn.
    A voxel's TFCE is the sum over that chain of clusters. Voxels are numbered from 1, and 0 is none.
    """
    n = len(places)
    sets = np.zeros(n + 1, np.int32)  # union-find, by size
    sizes, latest, joined_by = np.ones(n + 1, np.int32), np.zeros(n + 1, np.int32), np.zeros(n + 1, np.int32)
    size_then = np.zeros(n + 1, np.int32)
    touched = np.empty(len(steps) + 1, np.int32)
    for voxel in range(1, n + 1):
        place = places[voxel - 1]
        own = sets[voxel] = voxel
        # Without branches, since which neighbours are there yet cannot be predicted. Most share one set.
        n_touched, last = 0, 0
        for step in steps:
            other = sets[np.uint32(scratch[np.uint64(place + step)])]
            touched[n_touched] = other
            n_touched += (other != 0) & (other != last)
            last = other if other else last
        for other in touched[:n_touched]:
            while sets[other] != other:
                sets[other] = sets[sets[other]]
                other = sets[other]
            if other != own:
                joined_by[latest[other]] = voxel
                own, other = (other, own) if sizes[other] >= sizes[own] else (own, other)
                sets[other], sizes[own] = own, sizes[own] + sizes[other]
        scratch[place], latest[own], size_then[voxel] = own, voxel, sizes[own]
    scratch[places] = 0

    values = np.zeros(n + 1)
    for voxel in range(n, 0, -1):
        below = joined_by[voxel]
        values[voxel] = values[below] + extents[size_then[voxel]] * (
            areas[voxel - 1] - (areas[below - 1] if below else 0)
        )
    return values[1:]
