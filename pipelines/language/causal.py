"""A causal language model: its word vectors and its perplexity."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import transformers

from pipelines.arrays import Floats, Indices
from pipelines.errors import InputError
from pipelines.language.hub import Checkpoint, find_checkpoint
from pipelines.language.tokens import Tokens, tokenise
from pipelines.options import Context, ContextOptions
from pipelines.parallel import Progress

TOKENS_A_BATCH = 1024


def embed_words(
    words: Sequence[str],
    model: str,
    context: Context = ContextOptions.context,
    *,
    context_tokens: int | None = None,
    progress: Progress | None = None,
) -> Floats:
    """Each word's vector at every layer, given the words before it.

    Parameters
    ----------
    words
        In the order spoken, with their case and punctuation.
    model
        A Hugging Face name, `name@revision`, or a folder.
    context_tokens
        The longest window. Default: the model's own limit.

    Returns
    -------
    (n_layers + 1, n_words, n_dimensions)
        Layer 0 is the embedding output.
    """
    if context != "exact":
        raise InputError(f'The context "{context}" is not available yet. Use "exact".')
    loaded = CausalModel(find_checkpoint(str(model)), context_tokens)
    vectors = np.zeros((loaded.n_layers + 1, len(words), loaded.n_dimensions), np.float32)
    loaded.embed(tokenise(words, loaded.tokenizer), dict(enumerate(vectors)), progress)
    return vectors


class CausalModel:
    """A loaded model. Its weights never run code of their own."""

    def __init__(self, checkpoint: Checkpoint, context_tokens: int | None = None) -> None:
        transformers.logging.disable_progress_bar()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False)
        self.network = transformers.AutoModelForCausalLM.from_pretrained(
            checkpoint.folder, dtype=torch.float32, trust_remote_code=False
        ).eval()
        config = self.network.config
        self.n_layers: int = config.num_hidden_layers
        self.n_dimensions: int = config.hidden_size
        self.n_parameters: int = self.network.num_parameters()
        self.window: int = min(filter(None, (context_tokens, config.max_position_embeddings)))
        first, second = self._states(np.array([[5, 6, 7], [5, 6, 8]]), np.array([], int))[-1][:, :2]
        if not torch.allclose(first, second, atol=1e-3):
            raise InputError(f"{checkpoint.name} is not a causal model: its vectors depend on later words.")

    def embed(self, tokens: Tokens, out: dict[int, Floats], progress: Progress | None = None) -> None:
        """Add the word vectors of the layers in `out` to its (words, dimensions) arrays of zeros."""
        room = self.window - len(tokens.start)
        for positions, states in self._exact_states(tokens):
            for layer, vectors in out.items():
                np.add.at(vectors, tokens.word[positions], states[layer].numpy() * tokens.weight[positions, None])
            if progress:
                progress(max(1, positions.stop - room + 1) / max(1, len(tokens.ids) - room + 1))

    def _exact_states(self, tokens: Tokens) -> Iterator[tuple[slice, list[torch.Tensor]]]:
        """Each token at the end of the longest window: past the first window, one pass a token."""
        room = min(self.window - len(tokens.start), len(tokens.ids))
        windows = np.lib.stride_tricks.sliding_window_view(tokens.ids, room)
        yield slice(0, room), [layer[0] for layer in self._states(windows[:1], tokens.start)]
        batch = max(1, TOKENS_A_BATCH // room)
        for first in range(1, len(windows), batch):
            states = self._states(windows[first : first + batch], tokens.start)
            last = first + room - 1
            yield slice(last, last + len(states[0])), [layer[:, -1] for layer in states]

    @torch.inference_mode()
    def _states(self, windows: Indices, start: Indices) -> list[torch.Tensor]:
        """Every layer's (windows, tokens, dimensions), with the output head skipped."""
        ids = torch.tensor(np.hstack([np.tile(start, (len(windows), 1)), windows]))
        output = self.network.base_model(ids, output_hidden_states=True, use_cache=False)
        return [layer[:, len(start) :] for layer in output.hidden_states]

    @torch.inference_mode()
    def surprisals(self, tokens: Tokens) -> Floats:
        """-ln p of each token that follows another, in full windows that advance by half."""
        room, lead = self.window - len(tokens.start), len(tokens.start)
        scored, losses = 0 if lead else 1, [np.empty(0)]
        for first in range(0, len(tokens.ids), max(1, room // 2)):
            window = tokens.ids[first : first + room]
            if new := first + len(window) - scored:
                ids = torch.tensor(np.concatenate([tokens.start, window]))
                logits = self.network(ids[None], use_cache=False, logits_to_keep=new + 1).logits[0, -new - 1 : -1]
                losses.append(torch.nn.functional.cross_entropy(logits, ids[-new:], reduction="none").numpy())
                scored += new
        return np.concatenate(losses)
