"""The participant level's graph: the analyses' steps, and those that write their results."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from bids_app.inputs.plan import FmriUnit, IeegUnit, ModelRdm, Plan, task_of
from bids_app.names import grouped
from bids_app.outputs import fmri as fmri_files
from bids_app.outputs import ieeg as ieeg_files
from bids_app.outputs.folder import cite
from bids_app.outputs.writer import Derivative
from bids_app.settings import Settings
from pipelines.fingerprint import content_key
from pipelines.fmri.workflow import add_glm, add_searchlight
from pipelines.graph import Graph, Step
from pipelines.ieeg.workflow import add_encoding, add_power
from pipelines.language.workflow import LanguageModel, add_embeddings
from pipelines.options import (
    CleaningOptions,
    GlmOptions,
    LagOptions,
    PowerOptions,
    RidgeOptions,
    SearchlightOptions,
)


def add_participants(graph: Graph, plan: Plan, settings: Settings) -> None:
    """Add every step of the plan."""
    for fmri in plan.fmri:
        _add_fmri(graph, fmri, plan, settings)
    for ieeg in plan.ieeg:
        _add_ieeg(graph, ieeg, plan, settings)
    for task, units in grouped(plan.ieeg, lambda unit: task_of(unit.entities)).items():
        for model in plan.language_models:
            texts = dict.fromkeys(run.words.text for unit in units for run in unit.runs)
            target = Derivative(
                str(settings.output_dir), "models", task.having(model=model.label), (), _identity(model)
            )
            embeddings = [add_embeddings(graph, model, words) for words in texts]
            add_writer(graph, ieeg_files.write_features, target, embeddings=embeddings)


def add_writer(graph: Graph, write: Any, target: Derivative, **arguments: Any) -> Step:
    """Add a step that writes a derivative."""
    kind = write.__name__.removeprefix("write_")
    name = "_".join(filter(None, (str(target.entities), "write", kind)))
    return graph.add(name, f"{target.entities}: writing {kind}", write, {"target": target, **arguments})


def _add_fmri(graph: Graph, unit: FmriUnit, plan: Plan, settings: Settings) -> None:
    root, first = str(settings.output_dir), unit.runs[0].series
    used = asdict(settings.only(GlmOptions)) | {
        name: getattr(settings, name) for name in ("condition_column", "condition_pattern")
    }
    used |= {name: sorted(getattr(settings, name)) for name in ("confounds", "drop_conditions")}
    fits, sources = [], []
    for run in unit.runs:
        target = Derivative(root, "func", run.entities, cite(run.sources, plan.datasets), used)
        fits.append(add_glm(graph, str(run.entities), run.series))
        add_writer(graph, fmri_files.write_betas, target, betas=fits[-1], affine=first.affine, facts=run.facts)
        sources.append(target.having(stat="effect").uri(fmri_files.MAP))
    if not (rdms := plan.rdms[task_of(unit.entities)]):
        return

    options = settings.only(SearchlightOptions)
    used = used | asdict(options) | {"nuisance_conditions": sorted(settings.nuisance_conditions), "seed": settings.seed}

    def map_target(rdm: ModelRdm) -> Derivative:
        entities = task_of(unit.entities).having(model=rdm.label)
        table = Derivative(root, "models", entities, cite([rdm.source], plan.datasets), {"model": rdm.key})
        add_writer(graph, fmri_files.write_rdm, table, rdm=rdm)
        entities = unit.entities.having(model=rdm.label, stat="fisherz")
        return Derivative(root, "func", entities, (*sources, table.uri("rdm.tsv")), used | {"model": rdm.key})

    models = np.stack([rdm.among(unit.conditions) for rdm in rdms])
    maps = add_searchlight(
        graph, str(unit.entities), fits, first.shape, unit.conditions, models, options, settings.seed
    )
    arguments = {"targets": tuple(map(map_target, rdms)), "maps": maps, "affine": first.affine}
    graph.add(
        f"{unit.entities}_write_maps",
        f"{unit.entities}: writing maps",
        fmri_files.write_searchlight,
        arguments | {"conditions": unit.conditions},
    )


def _identity(model: LanguageModel) -> dict[str, Any]:
    """The settings that make a model's vectors what they are."""
    checkpoint = model.checkpoint
    revision = checkpoint.revision or content_key(checkpoint.folder / "config.json", *checkpoint.weights)
    return {"model": checkpoint.name, "revision": revision, "layers": model.layers, **asdict(model.options)}


def _add_ieeg(graph: Graph, unit: IeegUnit, plan: Plan, settings: Settings) -> None:
    cleaning, band = settings.only(CleaningOptions), settings.only(PowerOptions)
    lags, ridge = settings.only(LagOptions), settings.only(RidgeOptions)
    base = Derivative(str(settings.output_dir), "ieeg", unit.entities, (), asdict(cleaning) | asdict(band))
    powers, sources = [], []
    for run in unit.runs:
        *recorded, words = cite(run.sources, plan.datasets)
        target = replace(base, entities=run.entities.having(desc="hfbb"), sources=tuple(recorded))
        powers.append(add_power(graph, str(run.entities), run.recording, cleaning, band))
        add_writer(graph, ieeg_files.write_power, target, power=powers[-1], line_freq=run.recording.line_freq)
        sources += [target.uri("ieeg.vhdr"), words]

    onsets, n_electrodes = [run.words.onsets_s for run in unit.runs], len(unit.runs[0].recording.channels)
    for model in plan.language_models:
        used = {**base.settings, **asdict(lags), **asdict(ridge), **_identity(model)}
        target = replace(base, sources=tuple(sources), settings=used).having(model=model.label)
        embeddings = [add_embeddings(graph, model, run.words.text) for run in unit.runs]
        encoding = add_encoding(graph, str(target.entities), powers, onsets, embeddings, n_electrodes, lags, ridge)
        add_writer(graph, ieeg_files.write_encoding, target, encoding=encoding, embeddings=embeddings)
