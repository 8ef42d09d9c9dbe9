"""Steps that write fMRI results."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine

from bids_app.outputs.models import RDM, at_layer
from bids_app.outputs.writer import Derivative
from pipelines.arrays import Floats
from pipelines.fmri.images import unmask, write_image
from pipelines.fmri.workflow import Betas, Maps
from pipelines.graph import Job
from pipelines.language.rdms import ModelRdms

MAP = "statmap.nii.gz"


def write_map(
    target: Derivative, data: Any, affine: Floats, metadata: Mapping[str, Any], ending: str = MAP
) -> list[Path]:
    """Write an image and its sidecar."""
    return target.write(ending, lambda path: write_image(path, data, affine), metadata)


def write_betas(job: Job, target: Derivative, betas: Betas, affine: Floats, facts: Mapping[str, Any]) -> list[Path]:
    """One run's betas, and the table that names their volumes."""
    with np.load(betas.file) as file:
        volumes = unmask(file["betas"], file["mask"])
    metadata = {
        "Description": "GLM betas, a volume for each condition, in the order of the conditions table.",
        "Units": "percent of the mask's mean" if betas.scale != 1 else "as the input",
        "AR1": betas.ar1,
        "ScaleFactor": betas.scale,
        **facts,
    }
    conditions = {"condition": (betas.conditions, "The condition of each volume of the betas.")}
    return target.write_table("conditions.tsv", conditions) + write_map(
        target.having(stat="effect"), volumes, affine, metadata
    )


def write_maps(
    job: Job,
    target: Derivative,
    maps: Maps,
    tables: tuple[Derivative, ...],
    models: list[ModelRdms],
    affine: Floats,
    conditions: tuple[str, ...],
) -> list[Path]:
    """A map for each model and layer. `tables` says where each model's RDMs are."""
    metadata = {"Description": "Fisher z of the correlation between neural and model RDMs.", "Conditions": conditions}
    volumes, written = np.load(maps.file), []
    for index, (model, layer) in enumerate(maps.keys):
        table = at_layer(tables[model], layer)
        settings = {**target.settings, "model": {**table.settings, **models[model].identity}}
        own = replace(target, sources=(*target.sources, table.uri(RDM)), settings=settings)
        written += write_map(own.having(**table.entities, stat="fisherz"), volumes[..., index], affine, metadata)
    return written


def write_clusters(
    job: Job, target: Derivative, clusters: Path, affine: Floats, participants: tuple[str, ...]
) -> list[Path]:
    """The group's t map, its clusters as a table, and the same clusters as an image."""
    found = dict(np.load(clusters))
    t, peaks = found["t"], found["peaks"]
    x, y, z = apply_affine(affine, peaks).T
    facts = {
        "Participants": participants,
        "DegreesOfFreedom": len(participants) - 1,
        "VoxelsTested": np.count_nonzero(~np.isnan(t)),
        "VoxelsInAnyMap": found["covered"],
        "ClusterFormingT": found["threshold"],
        "SignFlips": len(found["null"]),
    }
    columns = {
        "cluster": (range(1, len(peaks) + 1), "The cluster's value in the cluster image."),
        "voxels": (found["voxels"], "The cluster's size."),
        **{axis: (mm, "The peak's position in mm.") for axis, mm in (("x", x), ("y", y), ("z", z))},
        "t": (t[*peaks.T], "t at the peak."),
        "p_fwe": (found["p_fwe"], "Family-wise p, from the largest cluster under sign flips of participants."),
    }
    labels = {"Description": "Every cluster above the forming threshold, numbered as in the clusters table."}
    return [
        *write_map(target.having(stat="t"), t.astype(np.float32), affine, {"Description": "One-sample t.", **facts}),
        *write_map(target.having(desc="clusters"), found["labels"], affine, labels, "dseg.nii.gz"),
        *target.write_table("clusters.tsv", columns, facts),
    ]
