"""Faster forward passes on a CPU, with the same results to rounding."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D


class OneDnnProducts(TorchFunctionMode):
    """Within this context, dense layers run in oneDNN. torch's default, MKL, has half its speed on AMD processors."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if not keywords and torch.backends.mkldnn.is_available():
            if function is torch.nn.functional.linear and len(arguments) == 3 and _plain(*arguments[:2]):
                return _linear(*arguments)
            if function is torch.addmm and arguments[0].ndim == 1 and _plain(*arguments):  # GPT-2's dense layers
                return _linear(arguments[1], arguments[2].T, arguments[0])
        return function(*arguments, **keywords or {})


def _plain(*tensors: torch.Tensor) -> bool:
    return all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)


def _linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def rearrange(network: torch.nn.Module) -> None:
    """Replace GPT-2's GELU, which is written out as eight operations, and store its weights as oneDNN reads them."""
    for module in list(network.modules()):
        if isinstance(module, Conv1D) and _plain(module.weight):
            module.weight.data = module.weight.data.T.contiguous().T
        for name, child in module.named_children():
            if isinstance(child, NewGELUActivation):
                setattr(module, name, torch.nn.GELU(approximate="tanh"))
