"""Sums of products over searchlight spheres, shared between neighbours.

Spheres are taken a line at a time: consecutive centres along the last axis. Each plane across the line
cuts them in nested discs. So one pass over a plane's voxels, from the line outwards, serves every sphere
that touches it, and nothing is ever subtracted from a sum.

Per-voxel values ("features") have the shape (voxels, blocks, features, LANES): conditions are cut into
blocks of `LANES` and padded with zeros.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pipelines.arrays import Bools, Floats, Indices
from pipelines.parallel import map_blocks, slices
from pipelines.tiles import LANES, TILE, aligned_zeros, column, fill, kernel, load, row, store


class Grid(NamedTuple):
    """A mask and a radius, laid out for the kernels."""

    numbers: Indices  # each voxel's number in the mask or -1, padded by the radius
    disc: Indices  # (n, 2) offsets within a plane, nearest first
    disc_sizes: Indices  # how many of them a sphere holds at each distance from its centre's plane
    lines: Indices  # (n, 4): the first centre's position in `numbers`, and the number of centres


class Tube(NamedTuple):
    """The voxels around one line of centres."""

    voxels: Indices  # (planes, disc) voxel numbers, nearest first
    counts: Indices  # (planes, reach + 1) how many of them lie in a sphere that many planes away
    length: int


def make_grid(mask: Bools, radius: float, longest_line: int) -> Grid:
    """Cut the mask into lines, in C order."""
    reach = int(radius)
    index = np.pad(np.where(mask, np.cumsum(mask).reshape(mask.shape) - 1, -1), reach, constant_values=-1)
    disc = np.argwhere(np.ones((2 * reach + 1,) * 2)) - reach
    disc = disc[np.argsort((disc**2).sum(1), kind="stable")]
    disc_sizes = np.searchsorted((disc**2).sum(1), radius**2 - np.arange(reach + 1) ** 2 + 1e-9)

    edges = np.diff((index >= 0).astype(np.int8), axis=2, prepend=0)
    lines = [
        (x, y, z, min(longest_line, stop - z))
        for (x, y, start), stop in zip(np.argwhere(edges == 1).tolist(), np.nonzero(edges == -1)[2], strict=True)
        for z in range(start, stop, longest_line)
    ]
    return Grid(index, disc, disc_sizes, np.array(lines, np.int64).reshape(-1, 4))


def one_sphere(n_voxels: int) -> Grid:
    """A grid whose one sphere holds all the voxels: a region."""
    disc = np.column_stack([np.arange(n_voxels), np.zeros(n_voxels, np.int64)])
    return Grid(np.arange(n_voxels).reshape(-1, 1, 1), disc, np.array([n_voxels]), np.array([[0, 0, 0, 1]]))


def pack(features_of: Callable[[slice], Floats], n_voxels: int, dtype: type, threads: int | None) -> Floats:
    """Lay features out for the kernels. `features_of` gives some voxels' as (features, conditions, voxels)."""
    n_features, n_conditions, _ = features_of(slice(0, 1)).shape
    packed = aligned_zeros((n_voxels, -(-n_conditions // LANES), n_features, LANES), dtype)

    def lay_out(voxels: slice) -> None:
        features = features_of(voxels)
        for block, conditions in enumerate(slices(n_conditions, LANES)):
            values = features[:, conditions]
            packed[voxels, block, :, : values.shape[1]] = values.transpose(2, 0, 1)

    map_blocks(lay_out, slices(n_voxels, 500), threads)
    return packed


@kernel
def make_tube(grid: Grid, line: Indices) -> Tube:
    """Find the voxels around a line. Centre c lies in plane c + reach."""
    x, y, z, length = line
    reach = len(grid.disc_sizes) - 1
    voxels = np.empty((length + 2 * reach, grid.disc_sizes[0]), np.int64)
    counts = np.empty((length + 2 * reach, reach + 1), np.int64)
    for plane in range(len(voxels)):
        found = tried = 0
        for away in range(reach, -1, -1):
            for dx, dy in grid.disc[tried : grid.disc_sizes[away]]:
                voxels[plane, found] = grid.numbers[x + dx, y + dy, z + plane - reach]
                found += voxels[plane, found] >= 0
            tried, counts[plane, away] = grid.disc_sizes[away], found
    return Tube(voxels, counts, length)


@kernel
def sphere_sizes(tube: Tube) -> Indices:
    """The number of voxels in each sphere."""
    reach = tube.counts.shape[1] - 1
    sizes = np.zeros(tube.length, np.int64)
    for centre in range(tube.length):
        for step in range(-reach, reach + 1):
            sizes[centre] += tube.counts[centre + reach + step, abs(step)]
    return sizes


@kernel
def sphere_sums(features: Floats, tube: Tube, sums: Floats) -> None:
    """Put each sphere's sum of each feature in `sums`, laid out like `features`."""
    reach = tube.counts.shape[1] - 1
    width = features[0].size
    for centre in range(tube.length):
        for offset in range(0, width, TILE):
            total = fill(features, 0)
            for plane in range(centre, centre + 2 * reach + 1):
                for k in range(tube.counts[plane, abs(plane - centre - reach)]):
                    total += load(features, tube.voxels[plane, k] * width + offset)
            # What spills past this sphere's row is overwritten by the next.
            store(sums, centre * width + offset, total, LANES)


@kernel
def _product(features: Floats, left: int, right: int, outer: bool) -> Any:
    if outer:
        return column(features, left) * row(features, right)
    return load(features, left) * load(features, right)


@kernel
def start_centred(
    sums: Floats, sizes: Indices, terms: Indices, left: int, right: int, outer: bool, tiles: Floats
) -> None:
    """Start `tiles` at the value that makes `add_products` yield products about each sphere's means."""
    width = sums[0].size
    for centre in range(len(sizes)):
        scale = fill(sums, -1 / sizes[centre])
        for term in range(len(terms)):
            total = fill(sums, 0)
            for pair in range(terms.shape[1]):
                a, b = left + terms[term, pair, 0] * LANES, right + terms[term, pair, 1] * LANES
                total += _product(sums, centre * width + a, centre * width + b, outer)
            store(tiles, (centre * len(terms) + term) * TILE, total * scale, LANES)


@kernel
def add_products(
    features: Floats, tube: Tube, terms: Indices, left: int, right: int, outer: bool, tiles: Floats
) -> None:
    """Add each sphere's sums of products to `tiles`.

    Parameters
    ----------
    terms : (n_terms, n_pairs, 2)
        Each term sums the products of these pairs of features.
    left, right
        Where the two factors start within a voxel's features; see `position`.
    outer
        If true, a tile pairs `ROWS` conditions with `LANES` conditions. If false, it pairs each of
        `LANES` conditions with itself, in `ROWS` consecutive pairs of features.
    tiles : (centres, n_terms, TILE), flat
    """
    voxels, counts, length = tube
    reach, n_pairs = counts.shape[1] - 1, terms.shape[1]
    starts, factors = voxels * features[0].size, terms * LANES
    for plane in range(len(voxels)):
        nearest = max(0, reach - plane, plane - reach - length + 1)
        for term in range(len(terms)):
            # The discs are small, so a pass takes two pairs to spread the cost of its loops.
            for pair in range(0, n_pairs, 2):
                other = min(pair + 1, n_pairs - 1)
                a, b = left + factors[term, pair, 0], right + factors[term, pair, 1]
                c, d = left + factors[term, other, 0], right + factors[term, other, 1]
                total, k = fill(features, 0), np.uint64(0)
                for away in range(reach, nearest - 1, -1):
                    while k < np.uint64(counts[plane, away]):
                        start = starts[plane, k]
                        total += _product(features, start + a, start + b, outer)
                        if other != pair:
                            total += _product(features, start + c, start + d, outer)
                        k += np.uint64(1)
                    before, after = plane - reach - away, plane - reach + away
                    if 0 <= before < length:
                        _add(tiles, (before * len(terms) + term) * TILE, total)
                    if away and 0 <= after < length:
                        _add(tiles, (after * len(terms) + term) * TILE, total)


@kernel
def _add(tiles: Floats, offset: int, tile: Any) -> None:
    store(tiles, offset, load(tiles, offset) + tile, LANES)


@kernel
def position(features: Floats, condition: int) -> int:
    """Where a condition's first feature lies within a voxel's features."""
    return condition // LANES * features.shape[2] * LANES + condition % LANES
