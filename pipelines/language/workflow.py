"""The step that runs a language model, once for each text."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipelines.fingerprint import digest
from pipelines.graph import Graph, Job, Step
from pipelines.language.hub import Checkpoint
from pipelines.language.tokens import tokenise
from pipelines.options import ContextOptions


@dataclass(frozen=True)
class LanguageModel:
    """A model as the study uses it."""

    label: str
    checkpoint: Checkpoint
    layers: tuple[int, ...]
    options: ContextOptions


@dataclass(frozen=True)
class Embeddings:
    """One text's vectors, in a (words, dimensions) file for each layer, and facts about the model."""

    files: dict[int, Path]
    text: str  # a digest of the words
    n_parameters: int
    n_layers: int
    window: int
    tokens_scored: int
    surprisal: float  # summed over those tokens


def add_embeddings(graph: Graph, model: LanguageModel, words: tuple[str, ...]) -> Step:
    """Add the extraction, unless another participant has the same words."""
    arguments = {"checkpoint": model.checkpoint, "layers": model.layers, "options": model.options, "words": words}
    weights_gb = sum(file.stat().st_size for file in model.checkpoint.weights) / 2**30
    return graph.add(
        f"embeddings_{digest(arguments)}",
        f"{model.label}: vectors of {len(words)} words",
        _extract,
        arguments,
        threads=graph.nprocs,
        mem_gb=1 + 2 * weights_gb,
    )


def _extract(
    job: Job, checkpoint: Checkpoint, layers: tuple[int, ...], options: ContextOptions, words: tuple[str, ...]
) -> Embeddings:
    import torch

    from pipelines.language.causal import CausalModel

    torch.set_num_threads(job.threads)
    model = CausalModel(checkpoint, options.context_tokens)
    tokens = tokenise(words, model.tokenizer)
    files = {layer: job.folder / f"layer-{layer}.npy" for layer in layers}
    shape = (len(words), model.n_dimensions)
    vectors = {layer: np.lib.format.open_memmap(file, "w+", np.float32, shape) for layer, file in files.items()}
    model.embed(tokens, dict(vectors), job.progress)
    for layer in vectors.values():
        layer.flush()
    surprisals = model.surprisals(tokens)
    return Embeddings(
        files, digest(words), model.n_parameters, model.n_layers, model.window, len(surprisals), surprisals.sum()
    )
