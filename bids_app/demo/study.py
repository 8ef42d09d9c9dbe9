"""The demo's study, and how its results compare with what was planted."""

from dataclasses import dataclass
from math import dist
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine
from rich.console import Console
from rich.table import Table

from bids_app.demo.dataset import NAME, describe
from bids_app.demo.fmri import SPACE, VOXEL_MM, FmriStudy
from bids_app.demo.ieeg import IeegStudy, Planted
from bids_app.demo.story import tell_story
from bids_app.inputs.tables import read_table
from bids_app.inputs.text import read_json
from pipelines.errors import InputError
from pipelines.language.embedding import embed_words

MODEL = "distilbert/distilgpt2"
FMRI = FmriStudy()
IEEG = IeegStudy(tell_story(900), {"G1": Planted(layer=1, lag_s=0.1), "G2": Planted(layer=4, lag_s=0.4)})
SETTINGS = f"""\
# The demo's simulated study. Paths are relative to this file.
word-vectors = ["planted.txt", "unrelated.txt"]
language-model = ["{MODEL}"]
"""


@dataclass(frozen=True)
class Finding:
    """One line of the comparison."""

    what: str
    planted: str
    found: str
    agrees: bool


def simulate(folder: Path) -> None:
    """Write the dataset, the word vectors and the settings."""
    description = folder / "bids" / "dataset_description.json"
    ours = description.exists() and read_json(description).get("Name") == NAME
    if not ours and any((folder / name).exists() for name in ("bids", "planted.txt", "unrelated.txt", "study.toml")):
        raise InputError(f"{folder} holds files that the demo would overwrite. Choose a new folder.")
    describe(folder / "bids")
    IEEG.write(folder / "bids", embed_words(IEEG.words.text, MODEL))
    FMRI.write(folder / "bids")
    FMRI.save_vectors(folder / "planted.txt")
    FMRI.save_vectors(folder / "unrelated.txt", which=1)
    (folder / "study.toml").write_text(SETTINGS)


def compare(results: Path) -> list[Finding]:
    """Read the results as a user would, from the tables."""
    return [*_compare_fmri(results), *(f for label in IEEG.participants for f in _compare_ieeg(results, label))]


def _compare_fmri(results: Path) -> list[Finding]:
    findings = []
    for model, planted in (("planted", [FMRI.region_mm]), ("unrelated", [])):
        stem = results / "group" / f"task-words_space-{SPACE}_model-{model}"
        table, labels = read_table(Path(f"{stem}_clusters.tsv")), nib.load(f"{stem}_desc-clusters_dseg.nii.gz")
        found = {
            tuple(apply_affine(labels.affine, np.argwhere(labels.get_fdata() == cluster).mean(axis=0))): p
            for cluster, p in table.numbers(map(table.require, ("cluster", "p_fwe")))
            if p < 0.05
        }
        findings.append(
            Finding(
                f"fMRI, {model} vectors",
                "; ".join(f"region at {_position(centre)}" for centre in planted) or "nothing",
                "; ".join(f"cluster at {_position(centre)}, p = {p:.3f}" for centre, p in found.items()) or "nothing",
                len(found) == len(planted) and all(dist(a, b) <= VOXEL_MM for a, b in zip(found, planted, strict=True)),
            )
        )
    return findings


def _position(mm: tuple[float, ...]) -> str:
    return "({:.1f}, {:.1f}, {:.1f}) mm".format(*mm)


def _compare_ieeg(results: Path, participant: str) -> list[Finding]:
    table = read_table(next(results.glob(f"sub-{participant}/ieeg/*_model-distilgpt2_peaks.tsv")))
    values = table.numbers(map(table.require, ("layer", "lag", "r_heldout")))
    peaks = dict(zip(table.text(table.require("name")), values, strict=True))
    findings = []
    for name, planted in IEEG.planted.items():
        layer, lag, r = peaks.pop(name)
        findings.append(
            Finding(
                f"iEEG, sub-{participant} {name}",
                f"layer {planted.layer}, lag {planted.lag_s:g} s",
                f"layer {layer:g}, lag {lag:g} s, r_heldout {r:.2f}",
                abs(layer - planted.layer) <= 1 and abs(lag - planted.lag_s) <= 0.075,
            )
        )
    noise = np.mean([r for _, _, r in peaks.values()])
    what = f"iEEG, sub-{participant} other {len(peaks)}"
    return [*findings, Finding(what, "nothing", f"mean r_heldout {noise:.2f}", abs(noise) < 0.05)]


def show(findings: list[Finding]) -> None:
    """Print what was planted beside what was found."""
    table = Table("Simulated data", "Planted", "Found", "Agrees", box=None)
    for finding in findings:
        table.add_row(finding.what, finding.planted, finding.found, "yes" if finding.agrees else "NO")
    print()
    console = Console()
    Console(width=console.width if console.is_terminal else 120).print(table)
