"""Model RDMs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.arrays import Floats


@dataclass(frozen=True)
class ModelRdms:
    """One model's distances between conditions, NaN for a condition that it lacks."""

    by_layer: Mapping[int | None, Floats]  # None for a model without layers
    facts: Mapping[str, Any] = field(default_factory=dict)
    identity: Mapping[str, Any] = field(default_factory=dict)  # what the settings alone do not fix
    files: tuple[Path, ...] = ()  # that it was read from; the step runs again if they change


def correlation_rdm(vectors: Floats) -> Floats:
    """1 - Pearson r between the rows of (conditions, dimensions). NaN for a row that is constant or NaN."""
    centred = vectors - vectors.mean(axis=1, keepdims=True, dtype=np.float64)
    with np.errstate(invalid="ignore"):
        centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    rdm = 1 - centred @ centred.T
    np.fill_diagonal(rdm, 0)
    return rdm


def difference_rdm(values: Floats) -> Floats:
    """|difference| between the conditions' ratings."""
    return np.abs(np.subtract.outer(values, values))


def varies(rdm: Floats) -> bool:
    """Whether the model tells some pairs from others, so that it can correlate with anything."""
    distances = rdm[np.triu_indices(len(rdm), 1)]
    distances = distances[np.isfinite(distances)]
    return len(distances) >= 3 and bool(np.ptp(distances) > 1e-9 * np.abs(distances).max())
