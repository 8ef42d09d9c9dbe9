"""The group level's graph, built from the derivatives alone."""

from dataclasses import replace
from pathlib import Path

from bids_app.group_fmri import add_group_fmri
from bids_app.group_ieeg import add_group_ieeg
from bids_app.inputs.findings import Findings, check_selection
from bids_app.inputs.results import Result, find_results
from bids_app.names import OF_A_MODEL, Entities, grouped
from bids_app.outputs.fmri import MAP
from bids_app.outputs.folder import participants_files
from bids_app.outputs.writer import sidecar_of
from bids_app.settings import Settings
from pipelines.errors import listing, suggestion
from pipelines.graph import Graph


def add_group(graph: Graph, settings: Settings, findings: Findings) -> None:
    """Check that the participants' results can be pooled, and add the steps that pool them."""
    maps = find_results(f"func/*_stat-fisherz_{MAP}", settings, findings) if settings.modality != "ieeg" else []
    peaks = find_results("ieeg/*_peaks.tsv", settings, findings) if settings.modality != "fmri" else []
    findings.stop_if_problems()
    if not maps and not peaks:
        findings.problems.append(
            f"{settings.output_dir} has no searchlight maps or encoding results for the selection. "
            "Run the participant level first, with a model."
        )
    else:
        check_selection([result.entities for result in maps + peaks], "results", settings, findings)

    _check_same_runs(maps, findings)
    mapped_for = {result.participant for result in maps}
    begun = {path.name.split("_")[0][4:] for path in participants_files(settings.output_dir, "*/*_bold*.json")}
    if maps and not settings.selection() and (lacking := sorted(begun - mapped_for)):
        findings.notes.append(f"Left out participant {listing(lacking)}, who has no maps. See that report for why.")

    # A pair of iEEG models is no concern of the maps. Any other pair is, if there are maps.
    fitted, mapped = ({result.entities["model"] for result in own} for own in (peaks, maps))
    pairs = tuple(pair for pair in settings.compare if set(pair) <= mapped or not set(pair) <= fitted)
    if peaks and not maps and (unknown := [name for pair in pairs for name in pair if name not in fitted]):
        findings.problems.append(f"--compare: there is no model {listing(unknown)}.{suggestion(unknown[0], fitted)}")
    left_out = add_group_fmri(graph, maps, replace(settings, compare=pairs), findings)
    add_group_ieeg(graph, peaks, settings, findings)
    (findings.notes if graph.steps else findings.problems).extend(left_out)
    findings.stop_if_problems()


def _check_same_runs(maps: list[Result], findings: Findings) -> None:
    for unit, own in grouped(maps, lambda result: result.entities.without(*OF_A_MODEL)).items():
        for other in own:
            if other.sidecar["RunKeys"].keys() != own[0].sidecar["RunKeys"].keys():
                findings.problems.append(
                    f"{unit}: the maps of {own[0].entities['model']} and {other.entities['model']} come from different "
                    "runs. Run the participant level again with both, or delete the older one's files."
                )


def remove_earlier_results(graph: Graph, root: Path) -> None:
    """Remove what earlier commands wrote for the same tasks and spaces and this one did not, lest it pass for new."""

    def group_of(path: Path) -> Entities:
        return Entities.of(path).without(*OF_A_MODEL, "minus", "desc")

    written = {path for result in graph.results() if isinstance(result, list) for path in result}
    groups = set(map(group_of, written))
    for path in sorted(set((root / "group").glob("*.*")) - written, key=lambda path: path.suffix == ".json"):
        ours = sidecar_of(path).is_file() and '"CortexiconVersion"' in sidecar_of(path).read_text("utf-8", "replace")
        if ours and group_of(path) in groups and path.name.endswith((".nii.gz", ".tsv", ".json")):
            path.unlink()
