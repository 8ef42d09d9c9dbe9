"""Between the space that a participant is analysed in and a template, in one interpolation each way."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipelines.arrays import Bools
from pipelines.errors import InputError
from pipelines.fmri.records import Coregistration, Normalisation
from pipelines.fmri.transforms import Field, carried, read_chain, read_field, write_field
from pipelines.fmri.volumes import Volume, VoxelGrid
from pipelines.job import Job

MNI_BOX_MM = np.array([[-84.0, -120, -78], [84, 90, 96]])  # holds the brain of every adult MNI template
ROUND_TRIP_MM = 2.0


@dataclass(frozen=True)
class Warp:
    """Two displacement fields, named for the way they take images. Each lies on the grid that it fills."""

    to_template: Path
    from_template: Path

    def in_template(self, volume: Volume) -> Volume:
        """A participant's map, NaN outside its mask."""
        return read_field(self.to_template).pull(volume)

    def in_participant(self, region: Volume) -> Bools:
        """The participant's voxels that lie in a region of the template."""
        return read_field(self.from_template).pull(region).values >= 0.5


def compose_warp(
    job: Job, grid: VoxelGrid, coregistration: Coregistration, normalisation: Normalisation, voxel_mm: float
) -> Warp:
    """Join the two registrations, so that nothing later needs them."""
    template = VoxelGrid.around(MNI_BOX_MM, voxel_mm)
    in_runs = carried(template.positions(), [*read_chain(normalisation.to_template), coregistration.from_t1])
    back = [np.linalg.inv(coregistration.from_t1), *read_chain(normalisation.from_template)]
    astray_mm = np.median(np.linalg.norm(carried(in_runs, back) - template.positions(), axis=-1))
    if not astray_mm < ROUND_TRIP_MM:
        raise InputError(
            f"{normalisation.to_template} and {normalisation.from_template.name} do not undo each other: they leave "
            f"positions {astray_mm:.0f} mm astray. Make them anew, or choose a template with --space."
        )
    warp = Warp(job.folder / "to_template.nii.gz", job.folder / "from_template.nii.gz")
    write_field(warp.to_template, Field.leading_to(in_runs, template))
    write_field(warp.from_template, Field.leading_to(carried(grid.positions(), back), grid))
    return warp
