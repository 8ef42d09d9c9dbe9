"""Users' images, checked."""

from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from bids_app.inputs.text import require_file
from pipelines.errors import InputError


def load_image(path: Path) -> Any:
    """An image whose header has been read."""
    try:
        return nib.load(require_file(path))
    except (nib.filebasedimages.ImageFileError, EOFError, OSError) as error:
        raise InputError(f"{path} is not a NIfTI image, or is damaged.") from error


def check_region_mask(path: Path) -> Path:
    """The path, if it holds one region."""
    values = np.nan_to_num(load_image(path).get_fdata(dtype=np.float32))
    if values.ndim < 3 or values.size != np.prod(values.shape[:3]):
        raise InputError(f"{path} must hold one volume; its shape is {values.shape}.")
    if values.min() < 0 or not 0.5 <= values.max() <= 1.001:
        raise InputError(
            f"{path} holds values from {values.min():g} to {values.max():g}. A region's mask is 1 inside and 0 "
            "outside, or a probability."
        )
    return path
