"""Scoring each participant in the region that the other participants define."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipelines.arrays import Floats, Indices
from pipelines.errors import InputError
from pipelines.options import MAP_PERMUTATIONS, ClusterOptions
from pipelines.parallel import Progress, map_blocks, slices
from pipelines.stats.flips import Flips, sign_flips
from pipelines.stats.neighbours import Neighbourhood, label, neighbourhood
from pipelines.stats.one_sample import Sample, least_sum, t_test
from pipelines.tiles import kernel

FLIPS_A_BLOCK = 64
# Regions are taken for real if no more than this share of flips gives regions as large ...
SURELY_REAL = 0.01
# ... and the voxels that all participants' regions have make up this share of those that any has.
STABLE = 0.5


@dataclass(frozen=True)
class HeldOut:
    """The mean of each tested map in each participant's region, and the same under sign flips."""

    scores: Floats  # (participants, maps), 0 where the region is empty
    voxels: Indices  # (participants,)
    p_region: float  # the share of flips whose regions are as large
    overlap: float  # the voxels in all the regions, over those in any
    flips: Flips
    flipped_scores: Floats  # (flips, participants, maps), with the regions defined anew

    @property
    def surely_real(self) -> bool:
        """Whether the regions are too large for chance, and hardly depend on any one participant."""
        return self.p_region <= SURELY_REAL and self.overlap >= STABLE

    def p_value(self, of: Callable[[Floats], Floats], two_sided: bool = False) -> float:
        """Test whether a value for each participant is above zero. `of` makes it from (..., participants, maps).

        Scores are not independent, because each participant helps to define the others' regions. Flips that define
        the regions anew are exact if there is no real region. If there is one they destroy it, and flips of the
        scores alone are right. So the latter are used where the region is surely real, and else the larger p.
        """

        def statistic(scores: Floats) -> Floats:
            # In one precision throughout, so that the flip that changes nothing ties with the data.
            t = np.nan_to_num(t_test(of(scores.astype(np.float64)).T).t)
            return np.abs(t) if two_sided else t

        if not len(self.flips.signs):
            return np.nan
        nulls: list[Floats] = [self.flips.signs[:, :, None] * self.scores]
        nulls += [self.flipped_scores] if not self.surely_real else []
        return max(float(self.flips.p_values(statistic(self.scores[None]), statistic(null))[0]) for null in nulls)


def held_out_regions(
    defining: Floats,
    tested: Floats,
    permutations: int = MAP_PERMUTATIONS,
    options: ClusterOptions = ClusterOptions(),
    *,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress | None = None,
) -> HeldOut:
    """Score each participant in the largest cluster of the others' defining maps, significant or not.

    Parameters
    ----------
    defining : (n_participants, x, y, z)
    tested : (n_participants, x, y, z, n_maps)
    """
    sample, tested = Sample(defining, options.min_coverage), np.asarray(tested)
    if len(sample.data) < 3 or tested.ndim != 5 or tested.shape[:4] != np.shape(defining):
        raise InputError("It takes three or more participants, and tested maps as (participants, x, y, z, maps).")
    near, scaled = neighbourhood(sample.mask, options.connectivity), sample.scaled
    values = np.ascontiguousarray(tested[:, sample.mask], np.float32)
    others = least_sum(sample.counts - np.isfinite(sample.data), options.cluster_forming_p)
    least = np.where(np.isfinite(others), np.nan_to_num(others, posinf=0) * np.sqrt((1 - scaled**2).clip(0)), np.inf)
    # No region holds a voxel whose sum over all participants is below this, and few are above it.
    lowest = (least - np.abs(scaled)).min(axis=0)

    def score(signs: Floats, members: Indices) -> tuple[Floats, Indices]:
        scores, voxels = np.zeros((len(signs), *values.shape[::2]), np.float32), np.zeros(signs.shape, np.int64)
        scratch, inputs = near.scratch(), (scaled, least, values, near)
        for flip, sums in enumerate(signs @ scaled):
            candidates = np.flatnonzero(sums > lowest)
            _score(signs[flip], sums, candidates, *inputs, scratch, scores[flip], voxels[flip], members)
        return scores, voxels

    flips, members = sign_flips(sample.data, permutations, seed), np.zeros(len(lowest), np.int64)
    signs = np.vstack([np.ones(len(scaled)), flips.signs])
    score(signs[:1], members)
    parts = slices(len(signs), FLIPS_A_BLOCK)
    blocks = map_blocks(lambda block: score(signs[block], np.zeros_like(members)), parts, threads, progress)
    scores, voxels = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
    scores[:, np.isnan(values).all(axis=1)] = np.nan  # a participant without that map
    p_region = flips.p_values(voxels[:1].sum(axis=1), voxels[1:].sum(axis=1))[0]
    overlap = (members == len(scaled)).sum() / max(1, np.count_nonzero(members))
    return HeldOut(scores[0], voxels[0], float(p_region), float(overlap), flips, scores[1:])


@kernel
def _score(
    signs: Floats,
    sums: Floats,
    candidates: Indices,
    scaled: Floats,
    least: Floats,
    values: Floats,
    near: Neighbourhood,
    scratch: Indices,
    scores: Floats,
    voxels: Indices,
    members: Indices,
) -> None:
    """Fill in each participant's `scores` and number of `voxels`, and count each voxel's regions in `members`."""
    for own, sign in enumerate(signs):
        above = candidates[sums[candidates] - sign * scaled[own][candidates] > least[own][candidates]]
        if not len(above):
            continue
        labels = label(near.places[above], near.steps, scratch)
        region = above[labels == np.bincount(labels).argmax()]
        voxels[own], counts = len(region), np.zeros(values.shape[2])
        for voxel in region:
            members[voxel] += 1
            for index, value in enumerate(values[own, voxel]):
                if np.isfinite(value):
                    scores[own, index] += sign * value
                    counts[index] += 1
        scores[own] /= np.maximum(counts, 1)
