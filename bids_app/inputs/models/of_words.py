"""iEEG models that come from a file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bids_app.inputs.findings import Findings
from bids_app.inputs.models.kinds import Texts, chosen_layers, kind
from bids_app.inputs.models.labels import labelled_file
from bids_app.inputs.plan import WordModel
from bids_app.inputs.text import read_json, require_file
from bids_app.settings import Settings
from pipelines.errors import InputError
from pipelines.fingerprint import content_key
from pipelines.graph import Recipe
from pipelines.language.vector_files import read_vectors
from pipelines.language.workflow import store_vectors


@kind("ieeg", "word_vectors")
def static_word_vectors(texts: Texts, settings: Settings, findings: Findings) -> Iterator[WordModel]:
    for label, path in map(labelled_file, settings.word_vectors):
        with findings.checking():
            yield from static_word_model(label, path, texts, settings, findings)


def static_word_model(
    label: str, path: Path, texts: Texts, settings: Settings, findings: Findings
) -> Iterator[WordModel]:
    """The vectors in a file, unless they lack most of the words. A word that they lack gets the mean vector."""
    vocabulary = sorted({word for text in texts for word in text})
    table = read_vectors(require_file(path), vocabulary, settings.allow_pickle, strict=False)
    rows = {word: row for row, word in enumerate(vocabulary)}
    lacking = np.isnan(table[[rows[word] for text in texts for word in text], 0]).mean()
    if lacking > 0.5:
        findings.notes.append(f"{path.name} is not used for iEEG, since it has {1 - lacking:.0%} of the spoken words.")
        return
    if lacking:
        findings.notes.append(f"{path.name} lacks {lacking:.1%} of the spoken words. They get the mean vector.")

    def embed(words: tuple[str, ...]) -> Recipe:
        vectors = table[[rows[word] for word in words]].astype(np.float32)
        vectors = np.where(np.isnan(vectors), np.nanmean(vectors, axis=0), vectors)
        return Recipe(f"{label}: vectors", store_vectors, {"vectors": vectors, "layers": (0,), "facts": {"Layers": 0}})

    yield WordModel(label, {"model": content_key(path)}, (path,), embed, (1, table.shape[1]))


@kind("ieeg", "features")
def word_features(texts: Texts, settings: Settings, findings: Findings) -> Iterator[WordModel]:
    """`--features` for iEEG: an .npy of ([layers,] words, dimensions), and what a JSON file beside it says."""
    for label, path in map(labelled_file, settings.features):
        with findings.checking():
            if path.suffix == ".npy":
                yield _word_features(label, path, texts, settings)


def _word_features(label: str, path: Path, texts: Texts, settings: Settings) -> WordModel:
    try:
        shape = np.load(require_file(path), mmap_mode="r").shape
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not an array of numbers saved by NumPy.") from error
    if len(set(texts)) > 1:
        raise InputError(f"{path} can hold one text's vectors, but the runs have different words.")
    if len(shape) not in (2, 3) or shape[-2] != len(texts[0]):
        raise InputError(f"{path} must be ([layers,] {len(texts[0])} words, dimensions), not {shape}.")
    last = shape[0] - 1 if len(shape) == 3 else 0
    layers = chosen_layers(settings.layers if last else (), range(last + 1), last, "--layers", path)
    given = read_json(path.with_suffix(".json")) if path.with_suffix(".json").exists() else {}
    facts = {"Layers": last} | {key: given[key] for key in ("Parameters", "Perplexity") if key in given}
    if not all(isinstance(value, int | float) and value >= 0 for value in facts.values()):
        raise InputError(f"{path.with_suffix('.json')}: Parameters and Perplexity must be numbers.")
    recipe = Recipe(f"{label}: vectors", store_vectors, {"vectors": path, "layers": layers, "facts": facts})
    return WordModel(
        label, {"model": content_key(path), "layers": layers}, (path,), lambda _: recipe, (len(layers), shape[-1])
    )
