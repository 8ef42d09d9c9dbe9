"""Sums of products over searchlight spheres, shared between neighbours.

Spheres are taken a line at a time: consecutive centres along the last axis. Each plane across the line
cuts them in nested discs. So one pass over a plane's voxels, from the line outwards, serves every sphere
that touches it, and nothing is ever subtracted from a sum.

Per-voxel values ("features") have the shape (blocks, voxels, features, LANES): conditions are cut into
blocks of `LANES` and padded with zeros.
"""

from typing import Any, NamedTuple

import numpy as np

from pipelines.arrays import Bools, Floats, Indices
from pipelines.tiles import LANES, TILE, column, fill, inlined, kernel, load, row, store, zero_tiles


class Grid(NamedTuple):
    """A mask and a radius, laid out for the kernels."""

    numbers: Indices  # each voxel's number in the mask or -1, padded by the radius
    disc: Indices  # (n, 2) offsets within a plane, nearest first
    disc_sizes: Indices  # how many of them a sphere holds at each distance from its centre's plane
    lines: Indices  # (n, 4): the first centre's position in `numbers`, and the number of centres


class Tube(NamedTuple):
    """The voxels around one line of centres."""

    starts: Indices  # (planes, disc) where each voxel's features start within a block, nearest first
    counts: Indices  # (planes, reach + 1) how many of them lie in a sphere that many planes away
    sizes: Indices  # (centres,) the number of voxels in each sphere
    sums: Floats  # each sphere's sum of each feature, laid out like the features


class Span(NamedTuple):
    """Which conditions' products are taken together: a tile of them, or two side by side."""

    i: int  # the first condition of each factor
    j: int
    n_tiles: int  # two share their left factors, which spares the loads that would otherwise limit the speed
    outer: bool  # pairs ROWS conditions with LANES; or else each of LANES with itself, in ROWS pairs of features


def make_grid(mask: Bools, radius: float, longest_line: int) -> Grid:
    """Cut the mask into lines, in C order."""
    reach = int(radius)
    index = np.pad(np.where(mask, np.cumsum(mask).reshape(mask.shape) - 1, -1), reach, constant_values=-1)
    disc = np.argwhere(np.ones((2 * reach + 1,) * 2)) - reach
    disc = disc[np.argsort((disc**2).sum(1), kind="stable")]
    disc_sizes = np.searchsorted((disc**2).sum(1), radius**2 - np.arange(reach + 1) ** 2 + 1e-9)

    edges = np.diff((index >= 0).astype(np.int8), axis=2, prepend=0, append=0)
    lines = [
        (x, y, z, min(longest_line, stop - z))
        for (x, y, start), stop in zip(np.argwhere(edges == 1).tolist(), np.nonzero(edges == -1)[2], strict=True)
        for z in range(start, stop, longest_line)
    ]
    return Grid(index, disc, disc_sizes, np.array(lines, np.int64).reshape(-1, 4))


def stages(grid: Grid, n_centres: int) -> list[tuple[Indices, slice]]:
    """Cut the lines into whole slices of the mask, of about this many centres, each with the voxels that it needs."""
    reach, x = len(grid.disc_sizes) - 1, grid.lines[:, 0]
    before = np.concatenate([[0], np.cumsum((grid.numbers >= 0).sum(axis=(1, 2)))]).tolist()
    parts = np.split(grid.lines, np.flatnonzero(np.diff(np.take(before, x) // n_centres)) + 1)
    return [(lines, slice(before[lines[0, 0] - reach], before[lines[-1, 0] + reach + 1])) for lines in parts]


def one_sphere(n_voxels: int) -> Grid:
    """A grid whose one sphere holds all the voxels: a region."""
    disc = np.column_stack([np.arange(n_voxels), np.zeros(n_voxels, np.int64)])
    return Grid(np.arange(n_voxels).reshape(-1, 1, 1), disc, np.array([n_voxels]), np.array([[0, 0, 0, 1]]))


@kernel
def make_tube(features: Floats, grid: Grid, line: Indices, sums: Floats) -> Tube:
    """Find the voxels around a line. Centre c lies in plane c + reach. `sums` is zero until `sum_features`."""
    x, y, z, length = line
    reach = len(grid.disc_sizes) - 1
    starts = np.empty((length + 2 * reach, grid.disc_sizes[0]), np.int64)
    counts = np.empty((length + 2 * reach, reach + 1), np.int64)
    sizes = np.zeros(length, np.int64)
    for plane in range(len(starts)):
        found = tried = 0
        for away in range(reach, -1, -1):
            for dx, dy in grid.disc[tried : grid.disc_sizes[away]]:
                starts[plane, found] = grid.numbers[x + dx, y + dy, z + plane - reach] * features[0, 0].size
                found += starts[plane, found] >= 0
            tried, counts[plane, away] = grid.disc_sizes[away], found
        for centre in range(max(0, plane - 2 * reach), min(length, plane + 1)):
            sizes[centre] += counts[plane, abs(plane - centre - reach)]
    return Tube(starts, counts, sizes, sums)


@kernel
def sum_features(features: Floats, tube: Tube) -> None:
    """Fill the tube's sums, which makes its products those about each sphere's means."""
    starts, counts, sizes, sums = tube
    reach, width = counts.shape[1] - 1, features[0, 0].size
    for block in range(len(features)):
        source, target = position(features, block * LANES), position(sums, block * LANES)
        for centre in range(len(sizes)):
            for feature in range(0, width, LANES):
                total = fill(features, 0)
                for plane in range(centre, centre + 2 * reach + 1):
                    for k in range(counts[plane, abs(plane - centre - reach)]):
                        total += row(features, source + starts[plane, k] + feature)
                store(sums, target + centre * width + feature, total, 0)


@kernel
def make_tiles(features: Floats, grid: Grid, n_terms: int) -> Floats:
    """Room for one sphere's terms, and a ring for those of every sphere that touches one plane."""
    n_spheres = 2 * len(grid.disc_sizes)
    return zero_tiles(n_spheres * 2 * n_terms, features).reshape(n_spheres, 2, n_terms, TILE)


@inlined
def sphere_products(features: Floats, tube: Tube, centre: int, terms: Indices, span: Span, tiles: Floats) -> None:
    """Put a sphere's sums of products in `tiles[0]`. A line's centres must be taken in order, and all of them.

    `terms` is (n_terms, n_pairs, 2): each sums the products of these pairs of features.
    """
    starts, counts, sizes, sums = tube
    across, width = len(tiles) - 1, sums[0, 0].size
    for plane in range(centre + across - 1 if centre else 0, centre + across):
        if span.n_tiles == 2:  # as a constant, which compiles to a loop with no branch
            _add_plane(features, starts, counts, plane, terms, span, True, tiles)
        else:
            _add_plane(features, starts, counts, plane, terms, span, False, tiles)

    scale, own = fill(sums, -1 / sizes[centre]), _slot(tiles, centre)
    for side in range(span.n_tiles):
        left, right = position(sums, span.i) + centre * width, position(sums, span.j + side * LANES) + centre * width
        for term in range(len(terms)):
            centring, at = fill(sums, 0), (side * tiles.shape[2] + term) * TILE
            for pair in range(terms.shape[1]):
                a, b = left + terms[term, pair, 0] * LANES, right + terms[term, pair, 1] * LANES
                centring += _product(sums, a, b, span.outer)
            store(tiles, at, load(tiles, own + at) + centring * scale, LANES)
            store(tiles, own + at, fill(sums, 0), LANES)


@inlined
def _add_plane(
    features: Floats,
    starts: Indices,
    counts: Indices,
    plane: int,
    terms: Indices,
    span: Span,
    wide: bool,
    tiles: Floats,
) -> None:
    """Add the products over each of a plane's discs to the two spheres that have that disc.

    Sphere c has slot c of the ring, which holds 2 * reach + 1. This plane is the last of sphere plane - 2 * reach,
    whose slot is that of plane + 1, and the first of sphere `plane`. Larger discs go to the spheres between those.
    """
    reach = counts.shape[1] - 1
    centre, length = plane - reach, len(counts) - 2 * reach
    left, right, gap = position(features, span.i), position(features, span.j), position(features, LANES)
    a_side, a_slot = tiles.shape[2] * TILE, 2 * tiles.shape[2] * TILE
    last_slot, farthest = (len(tiles) - 1) * a_slot, (_slot(tiles, plane + 1), _slot(tiles, plane))
    for term in range(len(terms)):
        # The discs are small, so a pass takes two pairs to spread the cost of its loops.
        for pair in range(0, terms.shape[1], 2):
            other = min(pair + 1, terms.shape[1] - 1)
            a, b = left + terms[term, pair, 0] * LANES, right + terms[term, pair, 1] * LANES
            c, d = left + terms[term, other, 0] * LANES, right + terms[term, other, 1] * LANES
            total = beside = fill(features, 0)
            k, (before, after) = np.uint64(0), farthest
            for away in range(reach, max(0, -centre, centre - length + 1) - 1, -1):
                while k < np.uint64(counts[plane, away]):
                    start = starts[plane, k]
                    total += _product(features, start + a, start + b, span.outer)
                    if wide:
                        beside += _product(features, start + a, start + b + gap, span.outer)
                    if other != pair:
                        total += _product(features, start + c, start + d, span.outer)
                        if wide:
                            beside += _product(features, start + c, start + d + gap, span.outer)
                    k += np.uint64(1)
                if 0 <= centre - away < length:
                    _add(tiles, before + term * TILE, total)
                    if wide:
                        _add(tiles, before + a_side + term * TILE, beside)
                if away and 0 <= centre + away < length:
                    _add(tiles, after + term * TILE, total)
                    if wide:
                        _add(tiles, after + a_side + term * TILE, beside)
                before = a_slot if before == last_slot else before + a_slot
                after = last_slot if after == a_slot else after - a_slot


@kernel
def _slot(tiles: Floats, centre: int) -> int:
    """Where a sphere's sums start in the ring."""
    return (1 + centre % (len(tiles) - 1)) * 2 * tiles.shape[2] * TILE


@kernel
def _product(features: Floats, left: int, right: int, outer: bool) -> Any:
    if outer:
        return column(features, left) * row(features, right)
    return load(features, left) * load(features, right)


@kernel
def _add(tiles: Floats, offset: int, tile: Any) -> None:
    store(tiles, offset, load(tiles, offset) + tile, LANES)


@kernel
def position(features: Floats, condition: int) -> int:
    """Where a condition's first feature lies, for the first voxel."""
    return condition // LANES * features.shape[1] * features.shape[2] * LANES + condition % LANES
