"""Steps that write a participant's fMRI results."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bids_app.outputs.models import RDM, at_layer
from bids_app.outputs.writer import Derivative
from pipelines.arrays import Floats
from pipelines.fmri.images import unmask, write_image
from pipelines.fmri.workflow import Betas, MapPlan, Maps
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
        volumes, noise = (unmask(file[name], file["mask"]) for name in ("betas", "noise"))
    metadata = {
        "Description": "GLM betas, a volume for each condition, in the order of the conditions table.",
        "Units": "percent of the mask's mean" if betas.scale != 1 else "as the input",
        "AR1": betas.ar1,
        "ScaleFactor": betas.scale,
        **facts,
    }
    conditions = {"condition": (betas.conditions, "The condition of each volume of the betas.")}
    residuals = {"Description": "The variance of the GLM's whitened residuals."}
    return [
        *target.write_table("conditions.tsv", conditions),
        *write_map(target.having(stat="variance"), noise, affine, residuals),
        *write_map(target.having(stat="effect"), volumes, affine, metadata),
    ]


def write_maps(
    job: Job,
    target: Derivative,
    maps: Maps,
    tables: tuple[Derivative, ...],
    models: list[ModelRdms],
    affine: Floats,
    plan: MapPlan,
) -> list[Path]:
    """A map for each model, layer and control set. `tables` says where each model's RDMs are."""
    identities = [{**table.settings, **rdms.identity} for table, rdms in zip(tables, models, strict=True)]
    volumes, written = np.load(maps.file), []
    for index, key in enumerate(maps.keys):
        table, members = at_layer(tables[key.model], key.layer), plan.controls[key.control] if key.control else ()
        controls = {at_layer(tables[n], layer).uri(RDM): identities[n] for n in members for layer in models[n].by_layer}
        settings = {**target.settings, "model": identities[key.model], "controls": controls}
        own = replace(target, sources=(*target.sources, table.uri(RDM), *controls), settings=settings)
        kind = "partial correlation" if members else "correlation"
        metadata = {"Description": f"Fisher z of the {kind} of neural and model RDMs.", "Conditions": plan.conditions}
        own = own.having(**table.entities, control=key.control, stat="fisherz")
        written += write_map(own, volumes[..., index], affine, metadata)
    return written


def write_ceiling(job: Job, target: Derivative, ceiling: Path, affine: Floats) -> list[Path]:
    """A participant's noise ceiling."""
    metadata = {"Description": "The Fisher z that a true model could reach, from the RDMs of odd and even runs."}
    return write_map(target.having(stat="ceiling"), np.load(ceiling), affine, metadata)
