"""How stimuli look: early layers of a vision network, on pictures or drawn words."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from pipelines.arrays import Floats
from pipelines.errors import InputError, listing
from pipelines.language.hub import Checkpoint

SIDE = 225
GREY = (128, 128, 128)
# Each convolution of torchvision's AlexNet: its name, stride and padding, and whether max-pooling comes before it.
ALEXNET = (("0", 4, 2, False), ("3", 1, 2, True), ("6", 1, 1, True), ("8", 1, 1, False), ("10", 1, 1, False))
IMAGENET_MEAN, IMAGENET_SD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Network = Callable[[Image.Image], Sequence[Any]]
"""From an image to each layer's activations. Layer 0 is the input, or a network's stem."""


def draw_words(texts: Sequence[str], font: Path | None) -> list[Image.Image]:
    """Each text in black on grey, centred, in the one size at which the longest survives a central crop."""
    from matplotlib import ft2font, get_data_path

    font = font or Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    try:
        known = ft2font.FT2Font(str(font)).get_charmap()
    except (OSError, RuntimeError) as error:
        raise InputError(f"{font} is not a TrueType or OpenType font.") from error
    if lacking := sorted({letter for text in texts for letter in text if ord(letter) not in known}):
        raise InputError(f"{font.name} cannot draw {listing(lacking)}. Give a font that can, with --font.")
    widest = max(map(ImageFont.truetype(font, 100).getlength, texts))
    sized = ImageFont.truetype(font, min(48, 100 * 0.85 * SIDE / widest))
    images = [Image.new("RGB", (SIDE, SIDE), GREY) for _ in texts]
    for image, text in zip(images, texts, strict=True):
        ImageDraw.Draw(image).text((SIDE / 2, SIDE / 2), text, "black", sized, anchor="mm")
    return images


def read_picture(path: Path) -> Image.Image:
    """A picture the right way up, on grey where it is transparent."""
    try:
        with Image.open(path) as stored:
            picture = ImageOps.exif_transpose(stored).convert("RGBA")
    except OSError as error:
        raise InputError(f"{path} cannot be read as a picture.") from error
    return Image.alpha_composite(Image.new("RGBA", picture.size, GREY), picture).convert("RGB")


def load_network(source: Checkpoint | Path) -> Network:
    """A Hugging Face vision model, or AlexNet from a checkpoint in torchvision's format."""
    return _alexnet(source) if isinstance(source, Path) else _from_hub(source)


def activations(network: Network, images: Iterable[Image.Image], layers: Sequence[int]) -> list[Floats]:
    """Each layer's activations, flat, averaged over the images."""
    import torch

    with torch.inference_mode():
        wanted = [[states[layer].ravel().numpy() for layer in layers] for states in map(network, images)]
    return [np.mean(layer, axis=0) for layer in zip(*wanted, strict=True)]


def _alexnet(path: Path) -> Network:
    import torch
    from safetensors.torch import load_file
    from torch.nn import functional

    try:
        state = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        weights = [[state[f"features.{name}.{part}"].float() for part in ("weight", "bias")] for name, *_ in ALEXNET]
    except Exception as error:  # torch raises errors of many kinds
        raise InputError(f"{path} is not AlexNet's weights in torchvision's format.") from error

    def network(image: Image.Image) -> list[Any]:
        pixels = (np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)) / 255 - IMAGENET_MEAN) / IMAGENET_SD
        states = [torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)]
        for (weight, bias), (_, stride, padding, pooled) in zip(weights, ALEXNET, strict=True):
            before = functional.max_pool2d(states[-1], 3, 2) if pooled else states[-1]
            states.append(functional.conv2d(before, weight, bias, stride, padding).relu())
        return states

    return network


def _from_hub(checkpoint: Checkpoint) -> Network:
    import torch
    import transformers
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        prepare = AutoImageProcessor.from_pretrained(checkpoint.folder, trust_remote_code=False)
        model = transformers.AutoModel.from_pretrained(checkpoint.folder, dtype=torch.float32, trust_remote_code=False)
    except (OSError, ValueError, ImportError) as error:
        raise InputError(f"{checkpoint.name} is not a vision model that transformers loads.") from error
    model = getattr(model, "vision_model", model)
    return lambda image: (
        model(prepare(image, return_tensors="pt").pixel_values, output_hidden_states=True).hidden_states
    )
