"""Steps that write the group's maps and their clusters."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine

from bids_app.outputs.fmri import write_map
from bids_app.outputs.writer import Columns, Derivative
from pipelines.arrays import Floats
from pipelines.atlas import NEAREST_MM, Atlas
from pipelines.job import Job

MOST_LOST = 0.1  # of the voxels, before users are told
Maps = dict[tuple[str, str | None], tuple[Floats, str]]
"""Each map and its description, by its `stat` and `desc`."""


def write_clusters(
    job: Job, target: Derivative, clusters: Path, affine: Floats, participants: tuple[str, ...]
) -> list[Path]:
    """The t map, its clusters as a table and an image, and its corrected and thresholded forms."""
    found = dict(np.load(clusters))
    t, peaks, labels = found["t"], found["peaks"], found["labels"]
    positions, tested = apply_affine(affine, peaks), ~np.isnan(t)
    facts = {
        "Participants": participants,
        "DegreesOfFreedom": len(participants) - 1,
        "VoxelsTested": tested.sum(),
        "VoxelsInAnyMap": np.count_nonzero(found["coverage"]),
        "ClusterFormingT": found["threshold"],
        "SignFlips": len(found["null"]),
    }
    facts |= {"FwhmVoxels": found["fwhm"], "Resels": found["resels"]} if np.isfinite(found["fwhm"]).all() else {}
    if (lost := 1 - facts["VoxelsTested"] / facts["VoxelsInAnyMap"]) > MOST_LOST:
        job.tell(f"{lost:.0%} of the voxels are not tested, since too few participants have them. See --min-coverage.")
    if 2.0 ** -len(participants) >= target.settings["alpha"]:
        job.tell(f"With {len(participants)} participants, sign flips cannot give a p below {target.settings['alpha']}.")

    atlas = target.settings["atlas"]
    columns: Columns = {
        "cluster": (range(1, len(peaks) + 1), "The cluster's value in the cluster image."),
        "voxels": (found["voxels"], "The cluster's size."),
        **{axis: (mm, "The peak's position in mm.") for axis, mm in zip("xyz", positions.T, strict=True)},
        "t": (t[*peaks.T], "t at the peak."),
        "p_fwe": (found["p_fwe"], "Family-wise p, from the largest cluster under sign flips of participants."),
        "p_fwe_rft": (found["p_fwe_rft"], "Family-wise p of the cluster's size, from random field theory."),
        "label": (
            Atlas(atlas).labels_at(positions) if atlas else [None] * len(peaks),
            f"The atlas's label at the peak, or within {NEAREST_MM} mm of it.",
        ),
    }
    written = target.write_table("clusters.tsv", columns, facts)
    numbered = {"Description": "Every cluster above the forming threshold, numbered as in the clusters table."}
    written += write_map(target.having(desc="clusters"), labels, affine, numbered, "dseg.nii.gz")

    maps: Maps = {("t", None): (t, "One-sample t."), ("n", None): (found["coverage"], "Participants with a value.")}
    if len(found["null"]):
        p = np.where(tested, np.append(1, found["p_fwe"])[labels], np.nan)
        significant = np.where(p >= target.settings["alpha"], 0, t)
        maps["p", "fwe"] = p, "The p_fwe of each voxel's cluster, and 1 outside clusters."
        maps["t", "fwe"] = significant, "t within significant clusters, and 0 elsewhere."
    return written + _write_maps(target, maps, affine, facts)


def write_tfce(job: Job, target: Derivative, tfce: Path, affine: Floats, participants: tuple[str, ...]) -> list[Path]:
    """TFCE and its corrected z."""
    found = dict(np.load(tfce))
    maps: Maps = {
        ("tfce", None): (found["tfce"], "Threshold-free cluster enhancement of t converted to z."),
        ("z", "tfce"): (found["z"], "TFCE's family-wise p as a one-sided z, from 0 up. The paper shows z > 1.96."),
    }
    return _write_maps(target, maps, affine, {"Participants": participants, "SignFlips": len(found["null"])})


def _write_maps(target: Derivative, maps: Maps, affine: Floats, facts: Mapping[str, Any]) -> list[Path]:
    return [
        path
        for (stat, desc), (values, description) in maps.items()
        for path in write_map(
            target.having(stat=stat, desc=desc),
            values.astype(np.float32),
            affine,
            {"Description": description, **facts},
        )
    ]
