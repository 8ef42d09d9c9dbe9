"""Static vectors in word2vec, GloVe, fastText and gensim files. Only the words that are needed are kept."""

import pickle
import struct
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import smart_open

from pipelines.arrays import Floats
from pipelines.errors import InputError
from pipelines.language.lexicon import entries_for, plain_text, split_words, text_vectors

PICKLES = (".kv", ".model", ".wordvectors", ".pkl", ".gensim")
COMPRESSED = (".gz", ".bz2", ".xz")
FASTTEXT_MAGIC = struct.pack("<i", 793712314)
Needed = Callable[[str], bool]


def uncompressed(path: Path) -> Path:
    """The name without its compression's ending."""
    return path.with_suffix("") if path.suffix in COMPRESSED else path


def read_vectors(path: Path, texts: Sequence[str], allow_pickle: bool = False, strict: bool = True) -> Floats:
    """The texts' vectors, as (texts, dimensions), with NaN for those that the file lacks."""
    entries, kind = entries_for(texts), uncompressed(path).suffix

    def needed(word: str) -> bool:
        return plain_text(word).casefold() in entries

    if kind in PICKLES and not allow_pickle:
        raise InputError(f"{path} is in gensim's own format, which can run code. If you trust it, add --allow-pickle.")
    try:
        if kind in PICKLES:
            found = _from_gensim(path, needed)
        elif kind == ".bin":
            found = _from_binary(path, texts, needed)
        else:
            found = _from_text(path, needed)
        vectors: dict[str, Floats] = {}
        for word, vector in found:
            vectors.setdefault(plain_text(word), vector)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Binary word2vec and fastText files must end in .bin.") from error
    except (ValueError, EOFError, OSError, pickle.UnpicklingError, struct.error) as error:
        raise InputError(
            f"{path} cannot be read as word vectors ({error}). Text files hold a word and its numbers on each line; "
            "binary word2vec and fastText files end in .bin."
        ) from error
    return text_vectors(texts, vectors, path, strict)


def _from_text(path: Path, needed: Needed) -> Iterator[tuple[str, Floats]]:
    n_dimensions = 0
    with smart_open.open(path, encoding="utf-8-sig") as lines:
        for line in lines:
            if not n_dimensions:
                first = line.split()
                if len(first) == 2 and all(map(str.isdigit, first)):  # word2vec's header
                    n_dimensions = int(first[1])
                    continue
                n_dimensions = max(0, len(first) - 1)
            if not line.isspace() and needed(line.split(None, 1)[0]):
                # GloVe's larger files have entries with spaces in them.
                word, *numbers = line.strip().rsplit(None, n_dimensions)
                if len(numbers) != n_dimensions:
                    raise ValueError(f'"{word}" has {len(numbers)} numbers, not {n_dimensions}')
                yield word, np.array(numbers, float)


def _from_gensim(path: Path, needed: Needed) -> Iterator[tuple[str, Floats]]:
    from gensim.models import KeyedVectors

    loaded = KeyedVectors.load(str(path))
    table = getattr(loaded, "wv", loaded)
    return ((word, table[word]) for word in table.index_to_key if needed(word))


def _from_binary(path: Path, texts: Sequence[str], needed: Needed) -> Iterator[tuple[str, Floats]]:
    with smart_open.open(path, "rb") as file:
        start = file.read(4)
        file.seek(0)
        if start == FASTTEXT_MAGIC:
            yield from _from_fasttext(file, {word for text in texts for word in split_words(text)})
            return
        n_words, n_dimensions = map(int, file.readline().split())
        for word, numbers in _records(file, n_words, b" ", 4 * n_dimensions):
            if needed(word := word.lstrip("\n")):
                yield word, np.frombuffer(numbers, "<f4")


def _records(file: IO[bytes], count: int, end: bytes, size: int) -> Iterator[tuple[str, bytes]]:
    """Words that stop at `end`, each with the `size` bytes after it. The file is left just past the last."""
    buffer, start = b"", 0
    for _ in range(count):
        while (stop := buffer.find(end, start)) < 0 or stop + size >= len(buffer):
            if not (more := file.read(2**20)):
                raise EOFError("it is cut short")
            buffer, start = buffer[start:] + more, 0
        yield buffer[start:stop].decode(errors="replace"), buffer[stop + 1 : stop + 1 + size]
        start = stop + 1 + size
    if start < len(buffer):
        file.seek(file.tell() - len(buffer) + start)


def _from_fasttext(file: IO[bytes], words: set[str]) -> Iterator[tuple[str, Floats]]:
    """fastText's vector is the mean of a word's own row, if it has one, and the rows of its character n-grams."""
    from gensim.models.fasttext import ft_ngram_hashes

    _, _, n_dimensions, *_, n_buckets, shortest, longest, _, _ = struct.unpack("<14id", file.read(64))
    n_entries, n_words, _, _, n_pruned = struct.unpack("<3i2q", file.read(28))
    own = {word: [row] for row, (word, _) in enumerate(_records(file, n_entries, b"\0", 9)) if word in words}
    if n_pruned > 0 or struct.unpack("<?2q", file.read(17))[0]:
        raise ValueError("it is quantised")
    matrix, rows = file.tell(), {}
    for word in words:
        ngrams = ft_ngram_hashes(word, shortest, longest, n_buckets) if n_buckets and longest else []
        rows[word] = own.get(word, []) + [n_words + ngram for ngram in ngrams]
    values = {}
    for row in sorted({row for wanted in rows.values() for row in wanted}):
        file.seek(matrix + 4 * n_dimensions * row)
        values[row] = np.frombuffer(file.read(4 * n_dimensions), "<f4", n_dimensions)
    return ((word, np.mean([values[row] for row in wanted], axis=0)) for word, wanted in rows.items() if wanted)
