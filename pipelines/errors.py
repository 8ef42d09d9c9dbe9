"""The error that users can act on."""

from collections.abc import Iterable


class InputError(ValueError):
    """A fault in what the user gave. Its message names the cause and the way out."""


def listing(items: Iterable[object], most: int = 10) -> str:
    """Join items for a message, cutting a long list short."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
