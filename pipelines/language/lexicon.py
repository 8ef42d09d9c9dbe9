"""Looking words up in vectors, norms and counts."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from pipelines.arrays import Floats
from pipelines.errors import InputError, listing

_LETTERS = r"[\w\u0300-\u036f\u0900-\u0dff]+"  # with the combining marks that \w leaves out
_WORD = re.compile(f"{_LETTERS}(?:['-]{_LETTERS})*")
_TYPOGRAPHY = str.maketrans({"\N{RIGHT SINGLE QUOTATION MARK}": "'", "\N{SOFT HYPHEN}": None})


def plain_text(text: str) -> str:
    """One spelling for accents and apostrophes, whichever way a word processor stored them."""
    return text if text.isascii() else unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY)


def split_words(text: str) -> list[str]:
    """The words of a text, without the punctuation around them."""
    return _WORD.findall(plain_text(text))


def match_labels(wanted: Sequence[str], present: Iterable[str], source: object, strict: bool = True) -> dict[str, str]:
    """For each wanted label that is there, its exact form, or else its one form in another case.

    Several such forms are an error if `strict`, and else the first stands.
    """
    folded: dict[str, list[str]] = {}
    for label in dict.fromkeys(present):
        folded.setdefault(label.casefold(), []).append(label)
    matches = {}
    for label in wanted:
        forms = folded.get(label.casefold(), [])
        if strict and len(forms) > 1 and label not in forms:
            raise InputError(f'{source} has no "{label}", and several forms that could be it: {listing(forms)}.')
        if forms:
            matches[label] = label if label in forms else forms[0]
    return matches


def entries_for(texts: Iterable[str]) -> set[str]:
    """The case-folded entries that `text_vectors` may ask a vocabulary for."""
    return {entry.casefold() for text in texts for way in _ways(text) for entry in way}


def text_vectors(texts: Sequence[str], vectors: Mapping[str, Floats], source: object, strict: bool = True) -> Floats:
    """Each text's own vector, or else the mean of its words', as (texts, dimensions). NaN if it has neither."""
    found = match_labels([entry for text in texts for way in _ways(text) for entry in way], vectors, source, strict)
    result = np.full((len(texts), len(next(iter(vectors.values()), [0]))), np.nan)
    for index, text in enumerate(texts):
        if way := next((way for way in _ways(text) if way and all(entry in found for entry in way)), None):
            result[index] = np.mean([vectors[found[entry]] for entry in way], axis=0)
    return result


def _ways(text: str) -> list[list[str]]:
    return [[plain_text(text)], ["_".join(split_words(text))], split_words(text)]
