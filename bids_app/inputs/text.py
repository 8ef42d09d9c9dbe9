"""Users' files as text."""

import json
import unicodedata
from pathlib import Path
from typing import Any

from pipelines.errors import InputError


def require_file(path: Path) -> Path:
    """The path, if there is a file to read."""
    if path.is_symlink() and not path.exists():
        raise InputError(f"{path} is a link to content that is not here. In a DataLad clone, run `datalad get` on it.")
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a file." if path.is_dir() else f"{path} does not exist.")
    return path


def composed(text: str) -> str:
    """One spelling for accents, which files store either composed or decomposed."""
    return unicodedata.normalize("NFC", text)


def not_utf8(path: Path) -> InputError:
    """The error for a file in another encoding."""
    return InputError(f'{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, "CSV UTF-8" or .xlsx).')


def read_text(path: Path) -> str:
    """A UTF-8 file's text, with or without a byte-order mark."""
    try:
        return require_file(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error


def read_json(path: Path) -> dict[str, Any]:
    """A JSON file's object."""
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object, in braces.")
    return content
