"""The words of a recording, from a transcript or from its events."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bids_app.inputs.tables import MISSING, Table, read_table
from bids_app.inputs.text import composed, not_utf8, require_file
from pipelines.errors import InputError, listing, suggestion
from pipelines.ieeg.records import Words
from pipelines.language.lexicon import plain_text

WORD_COLUMNS = ("word", "words", "item", "text")
ONSET_COLUMNS = ("onset", "start", "onset_s", "start_s", "start_time", "xmin", "tmin")
# Where speakers overlap, onsets step back by a sentence at most. Further than this, the rows are out of order.
LONGEST_OVERLAP_S = 30


def read_transcript(path: Path) -> Words:
    """Words in the file's order, with onsets in seconds."""
    if path.suffix.lower() == ".textgrid":
        words = _from_textgrid(path)
    else:
        table = read_table(path)
        words = _from_table(table, table.require(*WORD_COLUMNS), table.require(*ONSET_COLUMNS))
    if not np.isfinite(words.onsets_s).any():
        raise InputError(f"{path} holds no word with an onset.")
    if (index := _first_out_of_order(words)) is not None:
        raise InputError(
            f'{path} goes back in time to {words.onsets_s[index]:g} at "{words.text[index]}". '
            "It must hold one recording's words in the order spoken, with onsets in seconds."
        )
    return words


def words_of_events(events: Table) -> Words | None:
    """The `word` column, if there is one. BIDS gives the rows' order no meaning, so shuffled rows are sorted."""
    if (column := events.find("word")) is None:
        return None
    words = _from_table(events, column, events.require("onset"))
    if _first_out_of_order(words) is not None:
        order = np.argsort(words.onsets_s, kind="stable")
        words = Words(tuple(words.text[index] for index in order), words.onsets_s[order])
    return words if words.text else None


def transcript_start(start: str, events: Table | None) -> float:
    """Seconds as given, or the onset of the first event of that name."""
    try:
        return float(start)
    except ValueError:
        if not events:
            raise InputError(f'--transcript-start names the event "{start}", but there is no events.tsv.') from None
    names = events.text(events.require("trial_type", "value"))
    onsets = events.numbers(events.require("onset"))[np.array(names) == composed(start)]
    if not np.isfinite(onsets).any():
        raise InputError(
            f'{events.path} has no event "{start}" for --transcript-start. '
            f"Its events are {listing(dict.fromkeys(names))}.{suggestion(start, names)}"
        )
    return float(np.nanmin(onsets))


def _from_table(table: Table, word_column: int, onset_column: int) -> Words:
    text = table.text(word_column)
    spoken = table.only_rows(index for index, word in enumerate(text) if word not in MISSING)
    return _words(spoken.text(word_column), spoken.numbers(onset_column))


def _words(text: Iterable[str], onsets_s: ArrayLike) -> Words:
    # A table with a row for each token repeats a word and its onset.
    words = [(plain_text(word), onset) for word, onset in zip(text, np.array(onsets_s, float), strict=True)]
    once = [(word, onset) for n, (word, onset) in enumerate(words) if not n or (word, onset) != words[n - 1]]
    return Words(tuple(word for word, _ in once), np.array([onset for _, onset in once]))


def _first_out_of_order(words: Words) -> int | None:
    behind = np.flatnonzero(np.fmax.accumulate(words.onsets_s) - words.onsets_s > LONGEST_OVERLAP_S)
    return int(behind[0]) if len(behind) else None


def _from_textgrid(path: Path) -> Words:
    from praatio import textgrid
    from praatio.utilities.errors import PraatioException

    try:
        grid = textgrid.openTextgrid(str(require_file(path)), False, "silence", "rename")
    except UnicodeError as error:
        raise not_utf8(path) from error
    except (PraatioException, IndexError, KeyError, AttributeError) as error:
        raise InputError(f"{path} cannot be read as a TextGrid. Save it from Praat as a text file.") from error
    # Aligners write a tier of words for each speaker, as in "anna - words".
    tiers = [tier for tier in grid.tiers if tier.name.casefold().rstrip("s").endswith("word")]
    if not tiers and len(grid.tiers) != 1:
        raise InputError(f'{path} has no tier named "words". Its tiers are {listing(grid.tierNames)}.')
    entries = sorted((entry[0], entry.label.strip()) for tier in tiers or grid.tiers for entry in tier.entries)
    entries = [(onset, word) for onset, word in entries if word not in ("", "sp", "sil", "<eps>", "<sil>")]
    return _words((word for _, word in entries), [onset for onset, _ in entries])
