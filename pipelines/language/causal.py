"""A causal language model: its hidden states and its surprisal."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
import transformers

from pipelines.arrays import Floats, Indices
from pipelines.devices import choose_device
from pipelines.errors import InputError
from pipelines.language.cpu import OneDnnProducts, rearrange
from pipelines.language.hub import Checkpoint
from pipelines.language.neo import NeoAttention
from pipelines.language.tokens import Tokens
from pipelines.language.windows import Pass
from pipelines.options import ContextOptions

Keep = Callable[[int, Indices, Floats], None]
"""Given a layer, some tokens' places in the text, and their states as (tokens, dimensions)."""


def window_of(config: Any, options: ContextOptions) -> int:
    """The most tokens in a window: the model's limit or the setting, or 2,048 if there is neither."""
    limits = (getattr(config.get_text_config(), name, None) for name in ("max_position_embeddings", "max_seq_len"))
    return min(filter(None, (options.context_tokens, *limits)), default=2048)


def _load(checkpoint: Checkpoint, options: ContextOptions, device: str) -> Any:
    kind, dtype = transformers.AutoModelForCausalLM, getattr(torch, options.precision)
    if checkpoint.untrained_seed is not None:
        config = transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
        torch.manual_seed(checkpoint.untrained_seed)  # drawn on the CPU, so that every device gets the same weights
        return kind.from_config(config, dtype=dtype, trust_remote_code=False).eval().to(device)
    network, loading = kind.from_pretrained(
        checkpoint.folder,
        dtype=dtype,
        device_map=options.device_map or device,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if lacking := sorted(loading["missing_keys"]):
        raise InputError(f"{checkpoint.name} lacks weights that a causal language model needs, such as {lacking[0]}.")
    return network


class CausalModel:
    """A loaded model. Its files never run code of their own."""

    def __init__(
        self, checkpoint: Checkpoint, options: ContextOptions = ContextOptions(), device: str = "auto"
    ) -> None:
        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False)
        self.network = _load(checkpoint, options, choose_device(device))
        config = self.network.config.get_text_config()
        self.n_layers: int = config.num_hidden_layers
        self.n_dimensions: int = config.hidden_size
        self.n_parameters: int = self.network.num_parameters()
        self.window = window_of(config, options)
        modules = list(self.network.base_model.modules())
        self.has_absolute_positions = sum(isinstance(module, torch.nn.Embedding) for module in modules) > 1
        self._blocks = next(m for m in modules if isinstance(m, torch.nn.ModuleList) and len(m) == self.n_layers)
        keywords = inspect.signature(self.network.base_model.forward).parameters
        self._cache_keyword = "cache" if "cache" in keywords else "past_key_values"  # renamed within transformers 5
        rearrange(self.network)
        self._neo = NeoAttention(self.network) if config.model_type == "gpt_neo" else None
        self._check_causal(checkpoint.name)

    def run(self, tokens: Tokens, passes: Iterable[Pass], keep: Keep, refined: bool = False) -> Iterator[Pass]:
        """Run the passes, yielding each when done. `refined` says that windows are followed by refinements.

        Each layer's states go to `keep` as soon as they exist, so the layers are never in memory together.
        """
        lead, cache, cached_positions = len(tokens.start), None, np.empty(0, int)
        for one in passes:
            skip = lead if one.sees is None else 0
            places, kept = self._tensor(one.results + skip), one.tokens[one.results]

            def take(layer: int, states: torch.Tensor, places: Any = places, kept: Indices = kept) -> None:
                if len(kept):
                    keep(layer, kept, states[0, places.to(states.device)].float().cpu().numpy())

            if one.sees is None:
                ids = np.concatenate([tokens.start, tokens.ids[one.tokens]])
                cache, cached_positions = transformers.DynamicCache() if refined else None, np.arange(len(ids))
                self._forward(ids, take, cache)
            else:
                positions, sees = one.positions + lead, np.pad(one.sees, ((0, 0), (lead, 0)), constant_values=True)
                self._forward(tokens.ids[one.tokens], take, cache, **self._placed_at(positions, cached_positions, sees))
                assert cache is not None
                cache.crop(-len(one.tokens))
            yield one

    @torch.inference_mode()
    def surprisals(self, tokens: Tokens, stride: int | None = None) -> Floats:
        """-ln p of each token that follows another, in full windows that advance by `stride`, or by half."""
        room, lead = self.window - len(tokens.start), len(tokens.start)
        scored, losses = 0 if lead else 1, [np.empty(0)]
        for first in range(0, len(tokens.ids), max(1, min(stride or self.window // 2, self.window - 1))):
            window = tokens.ids[first : first + room]
            if new := first + len(window) - scored:
                ids = self._tensor(np.concatenate([tokens.start, window]))
                self._placed(len(ids))
                with OneDnnProducts():
                    logits = self.network(ids[None], use_cache=False, logits_to_keep=new + 1).logits[0, -new - 1 : -1]
                loss = torch.nn.functional.cross_entropy(logits.float(), ids[-new:].to(logits.device), reduction="none")
                losses.append(loss.cpu().numpy())
                scored += new
        return np.concatenate(losses)

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.tensor(array, device=self.network.device)

    @torch.inference_mode()
    def _forward(
        self, ids: Indices, take: Callable[[int, torch.Tensor], None], cache: Any = None, **inputs: Any
    ) -> None:
        """One pass with the output head skipped. Layer n is the input of block n, and the last is the output."""

        def before(module: torch.nn.Module, layer: int) -> Any:
            def hook(_: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
                take(layer, arguments[0] if arguments else keywords["hidden_states"])

            return module.register_forward_pre_hook(hook, with_kwargs=True)

        # OPT-350m projects its output down to the width of its vocabulary's embeddings. Its last layer is taken
        # before that, so that all layers have one width.
        projection = getattr(self.network.get_decoder(), "project_out", None)
        if not inputs:
            self._placed(len(ids))
        if cache is not None:
            inputs[self._cache_keyword] = cache
        with ExitStack() as hooks, OneDnnProducts():
            for layer, module in enumerate([*self._blocks, *filter(None, [projection])]):
                hooks.enter_context(before(module, layer))
            output = self.network.base_model(self._tensor(ids)[None], use_cache=cache is not None, **inputs)
        if projection is None:
            take(self.n_layers, output.last_hidden_state)

    def _placed(self, n_tokens: int) -> None:
        """Announce a plain causal pass."""
        if self._neo:
            self._neo.prepare(np.arange(n_tokens), np.empty(0, int), None)

    def _placed_at(self, positions: Indices, cached_positions: Indices, sees: np.ndarray) -> dict[str, torch.Tensor]:
        """The inputs of a pass whose tokens have positions and a mask of their own."""
        if self._neo:
            self._neo.prepare(positions, cached_positions, sees)
        mask = torch.zeros(sees.shape, dtype=self.network.dtype, device=self.network.device)
        mask.masked_fill_(self._tensor(~sees), torch.finfo(mask.dtype).min)
        return {"position_ids": self._tensor(positions)[None], "attention_mask": mask[None, None]}

    def _check_causal(self, name: str) -> None:
        last_layers = []
        for ids in ([5, 6, 7], [5, 6, 8]):
            states: dict[int, torch.Tensor] = {}
            self._forward(np.array(ids), states.__setitem__)
            last_layers.append(states[self.n_layers][0, :2].float())
        if torch.dist(*last_layers) > 1e-3 * last_layers[0].norm():
            raise InputError(f"{name} is not a causal model: its vectors depend on later words.")
