"""A model's label, from `LABEL=VALUE` or from the value alone."""

from pathlib import Path

from bids_app.option_types import as_label, split_label
from pipelines.language.vector_files import uncompressed


def labelled_file(entry: str) -> tuple[str, Path]:
    """By default the label is the file's stem."""
    label, value = split_label(entry)
    return label or as_label(uncompressed(Path(value)).stem), Path(value)


def labelled_name(entry: str) -> tuple[str, str]:
    """By default the label is the last part of the name."""
    label, name = split_label(entry)
    return label or as_label(Path(name).stem if Path(name).is_file() else Path(name.partition("@")[0]).name), name
