"""Where arrays live: in NumPy on the CPU, or in torch on CUDA."""

import sys
from importlib.metadata import version
from typing import Any

import numpy as np
from array_api_compat import is_torch_array

from pipelines.errors import InputError

Array = Any
"""An array of any library that follows the array API."""


def choose_device(device: str) -> str:
    """`auto` is CUDA where there is a GPU."""
    if device == "cpu" or (device == "auto" and version("torch").endswith("+cpu")):  # importing it takes seconds
        return "cpu"
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        raise InputError(
            "--device cuda: torch finds no GPU. It needs a CUDA build of torch, and a GPU that it can see."
        )
    return "cuda" if torch.cuda.is_available() else "cpu"


def on_device(array: np.ndarray, device: str) -> Array:
    """The array itself on the CPU, and else a copy on the GPU."""
    if choose_device(device) == "cpu":
        return array
    import torch

    return torch.tensor(array, device="cuda")


def on_host(array: Array) -> np.ndarray:
    """The array in NumPy."""
    return array.cpu().numpy() if is_torch_array(array) else np.asarray(array)


def is_on_gpu(array: Array) -> bool:
    """A GPU wants few large blocks from one thread, where a CPU wants blocks that fit its caches."""
    return bool(getattr(array, "is_cuda", False))


def release_gpu_memory() -> None:
    """torch keeps memory that it has freed, which an idle worker would withhold from the next step."""
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
