"""Word vectors from a causal language model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipelines.arrays import Floats, Indices
from pipelines.errors import InputError
from pipelines.language.causal import CausalModel, Keep
from pipelines.language.hub import find_checkpoint
from pipelines.language.tokens import Tokens, tokenise
from pipelines.language.windows import Pass, Schedule, passes
from pipelines.options import Context, ContextOptions
from pipelines.parallel import Progress

EXACT = Schedule(1)
# Each is tried in turn. Models with a table of absolute positions need their last tokens in the right places.
FOR_ABSOLUTE_POSITIONS = (
    Schedule(128, ((256, 32), (48, 8), (8, 1))),
    Schedule(64, ((384, 16), (96, 4), (16, 1))),
    Schedule(16, ((384, 8), (96, 1))),
)
SHARES_OF_THE_WINDOW = (8, 32, 128)
WORDS_CHECKED = 48
# A sample can flatter, so its error may be only this share of what is allowed.
MARGIN = 0.7


@dataclass(frozen=True)
class ContextCheck:
    """The schedule that was used, and how well it agreed with the exact method."""

    schedule: Schedule = EXACT
    words_checked: int = 0
    lowest_r: float | None = None  # over layers


def embed_words(
    words: Sequence[str],
    model: str,
    context: Context = ContextOptions.context,
    *,
    device: str = "auto",
    progress: Progress | None = None,
    **options: Any,
) -> Floats:
    """Each word's vector at every layer, given the words before it.

    Parameters
    ----------
    words
        In the order spoken, with their case and punctuation.
    model
        A Hugging Face name, `name@revision`, or a folder.
    options
        `context_tokens`, `context_agreement`, `precision` or `device_map`, as on the command line.

    Returns
    -------
    (n_layers + 1, n_words, n_dimensions)
        Layer 0 is the embedding output.
    """
    if context not in ("fast", "exact"):
        raise InputError(f'The context must be "fast" or "exact", not "{context}".')
    settings = ContextOptions(context=context, **options)
    loaded = CausalModel(find_checkpoint(str(model)), settings, device)
    vectors = np.empty((loaded.n_layers + 1, len(words), loaded.n_dimensions), np.float32)
    embed(loaded, tokenise(words, loaded.tokenizer), dict(enumerate(vectors)), settings, progress)
    return vectors


def embed(
    model: CausalModel,
    tokens: Tokens,
    out: Mapping[int, Floats],
    options: ContextOptions,
    progress: Progress | None = None,
) -> ContextCheck:
    """Fill `out`, a (words, dimensions) array for each wanted layer, by the cheapest schedule that passes its check."""
    room = model.window - len(tokens.start)
    late_words = np.unique(tokens.word[room:])
    # With few words past the first window, checking would cost as much as it could save.
    if options.context == "fast" and len(late_words) > 2 * WORDS_CHECKED:
        sample = np.sort(np.random.default_rng(0).choice(late_words[1:], WORDS_CHECKED, replace=False))
        exact = exact_vectors(model, tokens, sample, list(out))
        for schedule in _schedules(model, room):
            try:
                _run(model, tokens, schedule, out, progress)
            except (TypeError, ValueError, RuntimeError):
                if not schedule.refinements:
                    raise
                break  # this architecture takes no cache or mask from outside
            lowest = min(agreement(out[layer][sample], exact[layer]) for layer in out)
            if 1 - lowest <= MARGIN * (1 - options.context_agreement):
                return ContextCheck(schedule, len(sample), lowest)
    _run(model, tokens, EXACT, out, progress)
    return ContextCheck()


def embed_alone(model: CausalModel, texts: Sequence[str], layers: Sequence[int]) -> dict[int, Floats]:
    """Each text's vector with no context, as (texts, dimensions) for each layer.

    A text follows the model's start token. The first position of any input holds huge values that have nothing to
    do with its token, and without that token distances would follow the texts' lengths.
    """
    out = {layer: np.empty((len(texts), model.n_dimensions), np.float32) for layer in layers}
    starts = (model.tokenizer.bos_token_id, model.tokenizer.eos_token_id, model.tokenizer(".").input_ids[-1])
    start = next(token for token in starts if token is not None)
    for index, text in enumerate(texts):
        tokens = tokenise([text], model.tokenizer)
        tokens = tokens if len(tokens.start) else replace(tokens, start=np.array([start]))
        _run(model, tokens, EXACT, {layer: vectors[index : index + 1] for layer, vectors in out.items()}, None)
    return out


def exact_vectors(model: CausalModel, tokens: Tokens, words: Indices, layers: Sequence[int]) -> dict[int, Floats]:
    """The exact vectors of some words, in ascending order, that lie past the first window."""
    room = model.window - len(tokens.start)
    out = {layer: np.zeros((len(words), model.n_dimensions), np.float32) for layer in layers}
    ends = np.flatnonzero(np.isin(tokens.word, words) & (tokens.weight > 0))
    windows = (Pass(np.arange(end - room + 1, end + 1), np.arange(room), np.array([room - 1])) for end in ends)
    list(model.run(tokens, windows, _pooling(replace(tokens, word=np.searchsorted(words, tokens.word)), out)))
    return out


def agreement(first: Floats, second: Floats) -> float:
    """The mean over dimensions of Pearson's r across words."""
    first, second = (vectors - vectors.mean(axis=0, dtype=np.float64) for vectors in (first, second))
    scale = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return float(np.divide((first * second).sum(axis=0), scale, np.ones_like(scale), where=scale != 0).mean())


def _schedules(model: CausalModel, room: int) -> list[Schedule]:
    if not model.has_absolute_positions:
        return [Schedule(room // share) for share in SHARES_OF_THE_WINDOW if room // share > 1]
    return [fitted for schedule in FOR_ABSOLUTE_POSITIONS if (fitted := schedule.within(room))]


def _pooling(tokens: Tokens, out: Mapping[int, Floats]) -> Keep:
    def keep(layer: int, places: Indices, states: Floats) -> None:
        if layer in out:
            words, firsts = np.unique(tokens.word[places], return_index=True)
            out[layer][words] += np.add.reduceat(states * tokens.weight[places, None].astype(np.float32), firsts)

    return keep


def _run(
    model: CausalModel, tokens: Tokens, schedule: Schedule, out: Mapping[int, Floats], progress: Progress | None
) -> None:
    for vectors in out.values():
        vectors[:] = 0
    room = model.window - len(tokens.start)
    planned = passes(len(tokens.ids), room, schedule)
    for done in model.run(tokens, planned, _pooling(tokens, out), refined=bool(schedule.refinements)):
        if progress and len(done.results) and len(tokens.ids) > room:
            progress((done.tokens[done.results[-1]] + 1 - room) / (len(tokens.ids) - room))
    if not all(np.isfinite(vectors).all() for vectors in out.values()):
        raise InputError("The model's states overflow at this precision. Use --precision bfloat16 or float32.")
