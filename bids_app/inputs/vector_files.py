"""Static word vectors: word2vec, GloVe and gensim files."""

import pickle
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bids_app.inputs.rdm_files import match_labels
from bids_app.inputs.text import composed, not_utf8, require_file
from pipelines.arrays import Floats
from pipelines.errors import InputError

PICKLES = (".kv", ".model", ".wordvectors", ".pkl", ".gensim")
COMPRESSED = (".gz", ".bz2", ".xz")


def uncompressed(path: Path) -> Path:
    """The name without its compression's ending."""
    return path.with_suffix("") if path.suffix in COMPRESSED else path


def read_vectors(path: Path, words: tuple[str, ...], allow_pickle: bool) -> dict[str, Floats]:
    """The vectors of those words that the file has, in their exact form or their one other case."""
    folded = {word.casefold() for word in words}

    def needed(word: str) -> bool:
        return composed(word).casefold() in folded

    kind = uncompressed(require_file(path)).suffix
    if kind in PICKLES and not allow_pickle:
        raise InputError(f"{path} is in gensim's own format, which can run code. If you trust it, add --allow-pickle.")
    try:
        vectors = _read_with_gensim(path, kind, needed) if kind in (*PICKLES, ".bin") else _read_text(path, needed)
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error
    except (ValueError, EOFError, OSError, pickle.UnpicklingError) as error:
        raise InputError(
            f"{path} cannot be read as word vectors ({error}). Text files hold a word and its numbers on each line; "
            "binary word2vec files must end in .bin."
        ) from error
    return {word: vectors[form] for word, form in match_labels(words, vectors, path).items()}


def _read_text(path: Path, needed: Callable[[str], bool]) -> dict[str, Floats]:
    import smart_open

    vectors: dict[str, Floats] = {}
    n_dimensions = 0
    with smart_open.open(path, encoding="utf-8-sig") as lines:
        for line in lines:
            if not n_dimensions:
                first = line.split()
                if len(first) == 2 and all(map(str.isdigit, first)):  # word2vec's header
                    n_dimensions = int(first[1])
                    continue
                n_dimensions = max(0, len(first) - 1)
            if line.strip() and needed(line.split(None, 1)[0]):
                # GloVe's larger files have entries with spaces in them.
                word, *numbers = line.strip().rsplit(None, n_dimensions)
                if len(numbers) != n_dimensions:
                    raise ValueError(f'"{word}" has {len(numbers)} numbers, not {n_dimensions}')
                vectors.setdefault(composed(word), np.array(numbers, float))
    return vectors


def _read_with_gensim(path: Path, kind: str, needed: Callable[[str], bool]) -> dict[str, Floats]:
    from gensim.models import KeyedVectors

    if kind == ".bin":
        table = KeyedVectors.load_word2vec_format(path, binary=True, unicode_errors="replace")
    else:
        loaded = KeyedVectors.load(str(path))
        table = getattr(loaded, "wv", loaded)
    return {composed(word): table[word] for word in table.index_to_key if needed(word)}
