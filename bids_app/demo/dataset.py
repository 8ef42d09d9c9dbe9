"""The plain files of a simulated BIDS dataset."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from bids_app.outputs.writer import as_json, save_rows

NAME = "Cortexicon demo (simulated)"


def save_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write a sidecar, making its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(as_json(content), "utf-8")


def save_table(path: Path, columns: Mapping[str, Iterable[Any]]) -> None:
    """Write a TSV, making its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    save_rows(path, [columns.keys(), *zip(*columns.values(), strict=True)])


def describe(root: Path, kind: str = "raw") -> None:
    """Write a dataset's description."""
    description = {"Name": NAME, "BIDSVersion": "1.10.0", "DatasetType": kind, "GeneratedBy": [{"Name": "simulation"}]}
    save_json(root / "dataset_description.json", description)
