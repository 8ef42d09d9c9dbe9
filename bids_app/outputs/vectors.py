"""The step that trains word2vec. Threads do not repeat exactly, so the vectors are a derivative that all jobs reuse."""

from pathlib import Path

import numpy as np
from filelock import FileLock

from bids_app.inputs.text import read_json
from bids_app.outputs.writer import Derivative, sidecar_of
from pipelines.errors import listing
from pipelines.fingerprint import content_key, digest
from pipelines.job import Job
from pipelines.language.corpus import Fragment, train
from pipelines.language.lexicon import entries_for, text_vectors
from pipelines.language.rdms import ModelRdms, correlation_rdm
from pipelines.language.vector_files import read_vectors
from pipelines.options import Word2vecOptions

VECTORS, COUNTS = "vectors.bin", "counts.tsv"


def is_trained(saved: Derivative) -> bool:
    """Whether OUTPUT_DIR holds vectors that were trained with these settings."""
    path = saved.path(VECTORS)
    whole = all(file.exists() for file in (path, sidecar_of(path), saved.path(COUNTS)))
    return whole and read_json(sidecar_of(path))["SettingsHash"] == digest(saved.settings)


def trained_rdms(
    job: Job,
    saved: Derivative,
    fragment: Fragment,
    options: Word2vecOptions,
    seed: int,
    texts: tuple[str, ...],
    also_kept: frozenset[str],
) -> ModelRdms:
    """The RDM of the saved vectors, which are trained first if need be. The fragment keeps `also_kept`."""
    path = saved.path(VECTORS)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.stem}.lock")):
        if not is_trained(saved):
            trained = train(fragment, options, seed, job.folder, job.threads, job.progress)
            counts = {
                "word": (trained.wv.index_to_key, "A word of the fragment."),
                "count": (trained.wv.expandos["count"], "How often it occurs there."),
            }
            saved.write_table(COUNTS, counts)
            facts = {"Sentences": trained.n_sentences, "Words": trained.n_words, "Vocabulary": len(trained.wv)}
            kept = {"StimulusWords": sorted(also_kept)}
            saved.write(VECTORS, lambda file: trained.wv.save_word2vec_format(file, binary=True), facts | kept)

    # Where a word occurs only in other cases, the commonest stands for it.
    vectors = read_vectors(path, texts, strict=False)
    lacking = [text for text, vector in zip(texts, vectors, strict=True) if np.isnan(vector).all()]
    if lacking:
        job.tell(f"{saved.entities['model']} never saw {listing(lacking)}. Their pairs are left out for that model.")
    known = {key: value for key, value in read_json(sidecar_of(path)).items() if key in ("Sentences", "Words")}
    frequencies = np.nan_to_num(_counts(saved.path(COUNTS), texts)) / known["Words"]
    known |= {"MissingWords": lacking, "RelativeFrequencies": frequencies.tolist()}
    return ModelRdms({None: correlation_rdm(vectors)}, known, {"vectors": content_key(path)}, (path,))


def _counts(path: Path, texts: tuple[str, ...]) -> np.ndarray:
    entries = entries_for(texts)
    with path.open(encoding="utf-8") as lines:
        next(lines)
        counts = {word: np.array([int(n)]) for word, n in map(str.split, lines) if word.casefold() in entries}
    return text_vectors(texts, counts, path, strict=False)[:, 0]
