"""What the fMRI steps are given."""

from dataclasses import dataclass
from pathlib import Path

from pipelines.arrays import Floats
from pipelines.fmri.design import DesignMatrix


@dataclass(frozen=True)
class Series:
    """One run's preprocessed images, and its checked design."""

    bold: Path
    mask: Path | None
    shape: tuple[int, ...]
    affine: Floats
    design: DesignMatrix
