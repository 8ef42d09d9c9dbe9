"""What checking the input turns up."""

from collections.abc import Iterator
from contextlib import contextmanager

from pipelines.errors import InputError

MOST_SHOWN = 25


class Findings:
    """Problems, which stop the run and are listed together, and notes on what was left out."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self.notes: list[str] = []

    @contextmanager
    def checking(self, subject: str = "") -> Iterator[None]:
        """Record a problem that the block raises, and carry on after the block."""
        try:
            yield
        except InputError as error:
            self.problems.append(f"{subject}: {error}" if subject else str(error))

    def stop_if_problems(self) -> None:
        """Raise every problem so far as one error."""
        if problems := list(dict.fromkeys(self.problems)):
            rest = [f"... and {len(problems) - MOST_SHOWN} more."] * (len(problems) > MOST_SHOWN)
            raise InputError("\n".join(problems[:MOST_SHOWN] + rest))
