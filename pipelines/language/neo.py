"""GPT-Neo's attention, by position and in one fused operation."""

from functools import partial
from typing import Any

import numpy as np
import torch

from pipelines.arrays import Indices


class NeoAttention:
    """Takes over a GPT-Neo's attention.

    Its own masks by place in the pass, which in a refinement is not place in the text, and it holds every head's
    weights in memory at once, which is several times slower.
    """

    def __init__(self, network: Any) -> None:
        self._reach, self._device = network.config.window_size, network.device
        self._masks: dict[str, torch.Tensor | None] = {}
        for block in network.base_model.h:
            block.attn.attention._attn = partial(self._attend, block.attn.attention_type)

    def prepare(self, positions: Indices, cached_positions: Indices, sees: np.ndarray | None) -> None:
        """Set the masks for the next pass. With no `sees`, it is plainly causal."""
        distances = positions[:, None] - np.concatenate([cached_positions, positions])
        local = (distances >= 0 if sees is None else sees) & (distances < self._reach)
        self._masks = {
            "local": torch.tensor(local, device=self._device),
            "global": None if sees is None else torch.tensor(sees, device=self._device),
        }

    def _attend(self, kind: str, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: Any) -> Any:
        # GPT-Neo does not scale its scores, so they need single precision.
        mask, inputs = self._masks[kind], (tensor.float() for tensor in (query, key, value))
        mask = None if mask is None else mask.to(query.device)
        output = torch.nn.functional.scaled_dot_product_attention(*inputs, mask, is_causal=mask is None, scale=1.0)
        return output.to(value.dtype), None
