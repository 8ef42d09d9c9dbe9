"""The step that compares language models over all participants' electrodes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bids_app.inputs.tables import read_table
from bids_app.inputs.text import read_json
from bids_app.outputs.models import pooled_facts
from bids_app.outputs.writer import Derivative, sidecar_of
from pipelines.graph import Job

COLUMNS = {
    "model": "The language model's label.",
    "family": "Its family.",
    "parameters": "Its number of parameters.",
    "perplexity": "Its perplexity on the participants' words, weighted by token.",
    "perplexity_at_stride": "The same at --perplexity-stride.",
    "r": "Mean over electrodes of the peak r. It grows with the number of layers even on noise.",
    "r_heldout": "Mean over electrodes of r at a peak chosen without the test words.",
    "best_layer_percent": "Mean over electrodes of 100 x the peak's layer / the model's layers.",
    "best_lag": "Mean over electrodes of the peak's lag, in seconds.",
    "electrodes": "The number of electrodes. All good electrodes count.",
}


def write_scaling(
    job: Job, target: Derivative, peaks: Mapping[str, tuple[Path, ...]], participants: tuple[str, ...]
) -> list[Path]:
    """A row for each model, from the smallest up. `peaks` holds each model's peaks tables."""
    rows = sorted((_row(label, files) for label, files in peaks.items()), key=lambda row: row["parameters"] or 0)
    return target.write_rows("scaling.tsv", rows, COLUMNS, {"Participants": participants})


def _row(label: str, files: tuple[Path, ...]) -> dict[str, Any]:
    model = pooled_facts([read_json(sidecar_of(file))["Model"] for file in files])
    tables = map(read_table, files)
    peaks = np.vstack([table.numbers(map(table.require, ("r", "r_heldout", "layer", "lag"))) for table in tables])
    peaks = peaks[np.isfinite(peaks).all(axis=1)]
    r, r_heldout, layer, lag = peaks.mean(axis=0)
    return {
        "model": label,
        "family": model["Family"],
        "parameters": model.get("Parameters"),
        "perplexity": model.get("Perplexity"),
        "perplexity_at_stride": model.get("PerplexityAtStride"),
        "r": r,
        "r_heldout": r_heldout,
        "best_layer_percent": 100 * layer / model["Layers"] if model["Layers"] else None,
        "best_lag": lag,
        "electrodes": len(peaks),
    }
