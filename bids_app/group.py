"""The group level's graph, built from the derivatives alone."""

from collections import Counter
from dataclasses import asdict

import nibabel as nib

from bids_app.inputs.findings import Findings, check_selection
from bids_app.inputs.results import Result, find_results, shared_settings
from bids_app.names import Entities, grouped, is_template
from bids_app.outputs.fmri import MAP, write_clusters
from bids_app.outputs.folder import cite
from bids_app.outputs.scaling import write_scaling
from bids_app.outputs.writer import Derivative
from bids_app.participant import add_writer
from bids_app.settings import Settings
from pipelines.errors import InputError, listing
from pipelines.fmri.workflow import add_cluster_test
from pipelines.graph import Graph
from pipelines.options import MAP_PERMUTATIONS, ClusterOptions


def add_group(graph: Graph, settings: Settings, findings: Findings) -> None:
    """Check that the participants' results can be pooled, and add the steps that pool them."""
    maps = find_results(f"func/*_stat-fisherz_{MAP}", settings, findings) if settings.modality != "ieeg" else []
    peaks = find_results("ieeg/*_peaks.tsv", settings, findings) if settings.modality != "fmri" else []
    if not maps and not peaks:
        findings.problems.append(
            f"{settings.output_dir} has no searchlight maps or encoding results for the selection. "
            "Run the participant level first, with a model."
        )
    else:
        check_selection([result.entities for result in maps + peaks], "results", settings, findings)

    left_out = []
    for entities, results in grouped(maps, lambda result: _group_of_map(result, settings)).items():
        if not is_template(entities.get("space")):
            way_out = "If they share one, name it with --assume-space." * ("space" not in entities)
            left_out.append(
                f"{entities}: the maps are not in a template, and warping is not available yet. "
                f"{way_out or 'Run the participant level with a template as --space.'}"
            )
        elif len(results) < 2:
            left_out.append(f"{entities}: a group map needs two or more participants.")
        else:
            with findings.checking():
                _add_maps(graph, entities, results, settings)
                if lacking := sorted({r.participant for r in maps} - {r.participant for r in results}):
                    findings.notes.append(f"{entities}: there is no map for participant {listing(lacking)}.")
    for entities, results in grouped(peaks, lambda result: result.entities.without("sub", "acq", "model")).items():
        with findings.checking():
            _add_scaling(graph, entities, results, settings)
    (findings.notes if graph.steps else findings.problems).extend(left_out)
    findings.stop_if_problems()


def _group_of_map(result: Result, settings: Settings) -> Entities:
    space = result.entities.get("space", settings.assume_space)
    return result.entities.without("sub", "stat").having(space=space)


def _target(entities: Entities, results: list[Result], used: dict[str, object], settings: Settings) -> Derivative:
    sources = cite((result.path for result in results), {"": settings.output_dir})
    return Derivative(str(settings.output_dir), "group", entities, sources, used)


def _add_maps(graph: Graph, entities: Entities, results: list[Result], settings: Settings) -> None:
    participants = tuple(result.participant for result in results)
    if twice := [label for label, n in Counter(participants).items() if n > 1]:
        raise InputError(f"{entities}: participant {listing(twice)} has maps with and without a space. Remove one.")
    options = settings.only(ClusterOptions)
    permutations = MAP_PERMUTATIONS if settings.permutations is None else settings.permutations
    used = shared_settings(results) | asdict(options) | {"permutations": permutations, "group_seed": settings.seed}
    # The grid is the commonest one, so it does not depend on who comes first.
    images = [nib.load(result.path) for result in results]
    grids = [(image.shape, image.affine.round(3).tobytes()) for image in images]
    grid = images[grids.index(max(grids, key=lambda grid: (grids.count(grid), grid)))]
    paths = tuple(result.path for result in results)
    clusters = add_cluster_test(
        graph, str(entities), paths, grid.shape, grid.affine, options, permutations, settings.seed
    )
    target = _target(entities, results, used, settings)
    add_writer(graph, write_clusters, target, clusters=clusters, affine=grid.affine, participants=participants)


def _add_scaling(graph: Graph, entities: Entities, results: list[Result], settings: Settings) -> None:
    used = shared_settings(results, apart_from=["model"])
    everyone = {result.entities.without("model") for result in results}
    for unit, own in grouped(results, lambda result: result.entities.without("model")).items():
        if len({result.sidecar["WordsKey"] for result in own}) > 1:
            raise InputError(f"{unit}: its models were fitted to different words or onsets. Run them again together.")
    peaks = {}
    for model, own in grouped(results, lambda result: Entities({"model": result.entities["model"]})).items():
        used[str(model)] = shared_settings(own)["model"]
        if lacking := sorted(map(str, everyone - {result.entities.without("model") for result in own})):
            raise InputError(
                f"{listing(lacking)} has no results for {model}, and models must be compared on the same electrodes. "
                "Run the participant level with that model, or choose with --participant-label."
            )
        peaks[model["model"]] = tuple(result.path for result in own)
    participants = tuple(sorted({result.participant for result in results}))
    add_writer(graph, write_scaling, _target(entities, results, used, settings), peaks=peaks, participants=participants)
