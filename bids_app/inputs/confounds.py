"""The confounds of a preprocessed fMRI run."""

from pathlib import Path

from bids_app.inputs.dataset import Dataset
from bids_app.inputs.tables import read_table
from bids_app.names import Entities
from pipelines.arrays import Floats
from pipelines.errors import InputError
from pipelines.fmri.glm import fill_gaps
from pipelines.fmri.preprocessing.confounds import UNSTEADY
from pipelines.options import MOTION


def find_confounds(preprocessed: Dataset, entities: Entities) -> Path | None:
    """The table, under any name that fMRIPrep has given it."""
    endings = ("timeseries.tsv", "regressors.tsv", "desc-confounds.tsv", "confounds.tsv")
    return next(
        filter(None, (preprocessed.nearest(e, entities.having(desc="confounds"), "func") for e in endings)), None
    )


def read_confounds(path: Path, n_volumes: int, chosen: list[str]) -> tuple[list[str], Floats, Floats | None]:
    """The names and values of the confounds, and the motion parameters if the table has them."""
    table = read_table(path)
    if len(table.rows) != n_volumes:
        raise InputError(f"{path} has {len(table.rows)} rows, but its run has {n_volumes} volumes.")
    names = chosen + [name for name in table.header if name.startswith(UNSTEADY)]
    columns = [table.require(name, way_out="Choose the columns with --confounds.") for name in names]
    motion = table.numbers(map(table.require, MOTION)) if set(MOTION) <= set(table.header) else None
    return names, fill_gaps(table.numbers(columns)), motion
