"""NIfTI files, read and written at the speed of ISA-L's gzip."""

from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import nibabel as nib
import numpy as np
from isal import igzip

from pipelines.arrays import Bools, Floats, Indices


@dataclass(frozen=True)
class VoxelGrid:
    """Where an image's voxels lie."""

    shape: tuple[int, ...]
    affine: Floats

    @classmethod
    def of(cls, path: Path) -> "VoxelGrid":
        """From a file's header."""
        image = nib.load(path)
        return cls(image.shape[:3], image.affine)


def _open(path: Path, mode: str) -> IO[bytes]:
    return igzip.open(path, mode, compresslevel=1) if path.suffix == ".gz" else path.open(mode)


def read_mask(path: Path) -> Bools:
    """A 3-D mask: true above one half."""
    image = nib.load(path)
    return np.asarray(image.dataobj).reshape(image.shape[:3]) > 0.5


def read_series(path: Path, mask: Bools) -> Floats:
    """The mask's voxels, in C order, as (volumes, voxels). One volume is in memory at a time."""
    stored = nib.load(path).dataobj
    places: Indices = np.ravel_multi_index(np.nonzero(mask), mask.shape, order="F")
    series = np.empty((stored.shape[3], len(places)), np.float32)
    with _open(path, "rb") as file:
        file.read(stored.offset)
        for volume in series:
            volume[:] = np.frombuffer(file.read(mask.size * stored.dtype.itemsize), stored.dtype, mask.size)[places]
    if (stored.slope, stored.inter) != (1, 0):
        series *= stored.slope
        series += stored.inter
    return series


def unmask(values: Floats, mask: Bools) -> Floats:
    """From (..., voxels) to (x, y, z, ...), with NaN outside the mask."""
    volumes = np.full((*values.shape[:-1], mask.size), np.nan, np.float32)
    volumes[..., np.ravel_multi_index(np.nonzero(mask), mask.shape, order="F")] = values
    return volumes.T.reshape((*mask.shape, *values.shape[:-1]), order="F")


def write_image(path: Path, data: Any, affine: Floats) -> None:
    """Save an image in millimetres."""
    image = nib.Nifti1Image(data, affine)
    image.header.set_xyzt_units("mm")
    with _open(path, "wb") as file:
        file.write(image.to_bytes())


def read_on_grid(path: Path, grid: VoxelGrid) -> Floats:
    """A 3-D image on a given grid."""
    image = nib.load(path)
    return resample(image.get_fdata(dtype=np.float32).reshape(image.shape[:3]), image.affine, grid)


def resample(values: Floats, affine: Floats, grid: VoxelGrid) -> Floats:
    """Interpolate linearly, if the grids differ. NaN neither spreads nor shrinks."""
    shape = grid.shape
    if values.shape == shape and np.allclose(affine, grid.affine, atol=1e-3):
        return values
    from scipy.ndimage import affine_transform

    known, to_source = np.isfinite(values), np.linalg.solve(affine, grid.affine)
    total, weight = (
        affine_transform(volume, to_source, output_shape=shape, output=np.float32, order=1, mode="grid-constant")
        for volume in (np.where(known, values, 0), known.astype(np.float32))
    )
    return np.divide(total, weight, out=np.full(shape, np.nan, np.float32), where=weight >= 0.5)
