"""Schedules that approximate a window for every token at a small part of the cost.

In the exact method each token stands at the last position of its own window, so nothing can be reused. A
schedule reuses keys and values that were computed at slightly wrong positions, and lets them be the more
wrong the further back they lie. The whole window is computed once for a long block of tokens. Its last part
is computed again for each shorter block, nearer to its true positions, and so on down to each token's last
few, which stand exactly where they belong.

Blocks lie on a fixed grid, and attention looks only backwards, so no token depends on a later one.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pipelines.arrays import Bools, Indices


@dataclass(frozen=True)
class Schedule:
    """A whole window for every `stride` tokens; then, for each (span, every), the last `span` for `every` tokens.

    With no refinements this is a plain strided window, and with a stride of 1 it is exact.
    """

    stride: int
    refinements: tuple[tuple[int, int], ...] = ()

    def within(self, window: int) -> "Schedule | None":
        """This schedule less the levels that are too long for a short window, if any refinement is left."""
        if self.stride + self.refinements[0][0] <= window // 2:
            return self
        coarser = Schedule(self.refinements[0][1], self.refinements[1:])
        return coarser.within(window) if coarser.refinements else None


@dataclass(frozen=True)
class Pass:
    """One forward pass. Tokens are numbered along the text, and positions within the window."""

    tokens: Indices
    positions: Indices
    results: Indices  # the places in this pass whose states are kept
    # (tokens, the window's tokens and then this pass's). None for a window itself, which is plainly causal.
    sees: Bools | None = None


def passes(n_tokens: int, window: int, schedule: Schedule) -> Iterator[Pass]:
    """The passes that give each token one result, in order. A refinement follows the window that it reads."""
    first = np.arange(min(n_tokens, window))
    yield Pass(first, first, first)
    for start in range(window, n_tokens, schedule.stride):
        tokens, positions = _stretch(start, schedule.stride, window, schedule.refinements, window, n_tokens)
        if not schedule.refinements:
            yield Pass(tokens, positions, np.flatnonzero(tokens >= start))
            continue
        yield Pass(tokens, positions, np.empty(0, int))
        every = schedule.refinements[0][1]
        for block in range(start, min(start + schedule.stride, n_tokens), every):
            yield _refine(tokens, block, schedule.refinements, window, n_tokens)


def _stretch(
    start: int, every: int, span: int, finer: tuple[tuple[int, int], ...], window: int, n_tokens: int
) -> tuple[Indices, Indices]:
    """The tokens to compute for the block from `start`, and their positions."""
    last, recomputed = start + every - 1, finer[0][0] if finer else 0
    # The token that stands last in the window. One from the middle of the block halves the error of the others.
    anchor = last - min(every // 2, recomputed)
    tokens = np.arange(anchor - span + 1, min(last - recomputed + 1, n_tokens))
    return tokens, tokens - anchor + window - 1


def _refine(cached: Indices, start: int, levels: tuple[tuple[int, int], ...], window: int, n_tokens: int) -> Pass:
    """A block's stretches at all levels, side by side in one pass."""
    stretches: list[tuple[Indices, Indices, Indices]] = []
    results, width = [], len(cached)

    def add(start: int, levels: tuple[tuple[int, int], ...], earlier: Indices, earlier_tokens: Indices) -> None:
        nonlocal width
        (span, every), finer = levels[0], levels[1:]
        tokens, positions = _stretch(start, every, span, finer, window, n_tokens)
        if len(tokens):
            before = earlier_tokens < tokens[0]
            stretches.append((tokens, positions, earlier[before]))
            earlier = np.concatenate([earlier[before], width + np.arange(len(tokens))])
            earlier_tokens = np.concatenate([earlier_tokens[before], tokens])
            width += len(tokens)
        if not finer:
            results.append(width - len(cached) - 1)
            return
        for block in range(start, min(start + every, n_tokens), finer[0][1]):
            add(block, finer, earlier, earlier_tokens)

    add(start, levels, np.arange(len(cached)), cached)
    sees, row = np.zeros((width - len(cached), width), bool), 0
    for tokens, _, earlier in stretches:
        rows = slice(row, row + len(tokens))
        sees[rows, earlier] = True
        sees[rows, len(cached) + row : len(cached) + rows.stop] = np.tri(len(tokens), dtype=bool)
        row = rows.stop
    tokens, positions, _ = (np.concatenate(parts) for parts in zip(*stretches, strict=True))
    return Pass(tokens, positions, np.array(results), sees)
