"""The participant level's graph: the analyses' steps, and those that write their results."""

from dataclasses import asdict, replace
from math import prod
from typing import Any

from bids_app.inputs.plan import FmriUnit, IeegUnit, Model, Plan, task_of
from bids_app.names import Entities, grouped
from bids_app.outputs import fmri as fmri_files
from bids_app.outputs import ieeg as ieeg_files
from bids_app.outputs import models as model_files
from bids_app.outputs.folder import cite
from bids_app.outputs.writer import Derivative
from bids_app.settings import Settings
from pipelines.fingerprint import digest, size_key
from pipelines.fmri.workflow import MapPlan, add_glm, add_noise_ceiling, add_searchlight
from pipelines.graph import Graph, Step
from pipelines.ieeg.workflow import add_encoding, add_power
from pipelines.options import CleaningOptions, GlmOptions, LagOptions, PowerOptions, RidgeOptions, SearchlightOptions


def add_participants(graph: Graph, plan: Plan, settings: Settings) -> None:
    """Add every step of the plan."""
    for unit in plan.fmri:
        _add_fmri(graph, unit, plan, settings)
    with_ieeg = grouped(plan.ieeg, lambda unit: task_of(unit.entities))
    for task, units in with_ieeg.items():
        written = [_add_ieeg(graph, unit, plan, settings) for unit in units]
        for model, after in zip(plan.word_models, zip(*written, strict=True), strict=True):
            add_writer(graph, model_files.write_features, _in_models(task, model, plan, settings), after=list(after))
    for task, own in plan.tasks.items():
        for rdm in own.models:
            # Where both analyses use a model for one task, the iEEG one records more about it.
            facts_too = task not in with_ieeg or rdm.label not in [model.label for model in plan.word_models]
            place = {"Family": rdm.family} | ({"Size": rdm.size} if rdm.size else {})
            arguments = {"rdms": rdm.rdms, "conditions": own.conditions, "place": place, "facts_too": facts_too}
            add_writer(graph, model_files.write_rdms, _in_models(task, rdm, plan, settings), **arguments)


def add_writer(graph: Graph, write: Any, target: Derivative, **arguments: Any) -> Step:
    """Add a step that writes a derivative."""
    kind = write.__name__.removeprefix("write_")
    name = "_".join(filter(None, (str(target.entities), "write", kind)))
    return graph.add(name, f"{target.entities}: writing {kind}", write, {"target": target, **arguments})


def _in_models(task: Entities, model: Model, plan: Plan, settings: Settings) -> Derivative:
    sources = cite(model.sources, plan.datasets)
    return Derivative(str(settings.output_dir), "models", task.having(model=model.label), sources, model.identity)


def _add_fmri(graph: Graph, unit: FmriUnit, plan: Plan, settings: Settings) -> None:
    root, first = str(settings.output_dir), unit.runs[0].series
    used = asdict(settings.only(GlmOptions))
    used |= {name: getattr(settings, name) for name in ("condition_column", "condition_pattern")}
    used |= {name: sorted(getattr(settings, name)) for name in ("confounds", "drop_conditions")}
    fits, keys = [], dict[str, str]()
    for run in unit.runs:
        target = Derivative(root, "func", run.entities, cite(run.sources, plan.datasets), used)
        key = {target.having(stat="effect").uri(fmri_files.MAP): digest((run.series, used), size_key)}
        fits.append(add_glm(graph, str(run.entities), run.series))
        arguments = {"betas": fits[-1], "affine": first.affine, "facts": run.facts}
        add_writer(graph, fmri_files.write_betas, replace(target, run_keys=key), **arguments)
        keys |= key
    options, name = settings.only(SearchlightOptions), str(unit.entities)
    used = used | asdict(options) | {"nuisance_conditions": sorted(settings.nuisance_conditions), "seed": settings.seed}
    target = Derivative(root, "func", unit.entities, tuple(keys), used, keys)
    n_betas = sum(len(run.series.design.conditions) for run in unit.runs) * prod(first.shape[:3])
    common = {"runs": fits, "options": options, "seed": settings.seed}
    if settings.noise_ceiling:
        ceiling = add_noise_ceiling(graph, name, n_betas, conditions=unit.conditions, **common)
        add_writer(graph, fmri_files.write_ceiling, target, ceiling=ceiling, affine=first.affine)
    if (task := plan.tasks[task_of(unit.entities)]).models:
        mapped = tuple(place for place, model in enumerate(task.models) if model.mapped)
        which = MapPlan(unit.conditions, tuple(map(task.conditions.index, unit.conditions)), mapped, task.controls)
        models = {"models": [model.rdms for model in task.models], "plan": which}
        tables = tuple(_in_models(task_of(unit.entities), model, plan, settings) for model in task.models)
        maps = add_searchlight(graph, name, n_betas, **models, **common)
        add_writer(graph, fmri_files.write_maps, target, maps=maps, tables=tables, affine=first.affine, **models)


def _add_ieeg(graph: Graph, unit: IeegUnit, plan: Plan, settings: Settings) -> list[Step]:
    """Returns the step that writes each model's results."""
    cleaning, band = settings.only(CleaningOptions), settings.only(PowerOptions)
    lags, ridge = settings.only(LagOptions), settings.only(RidgeOptions)
    base = Derivative(str(settings.output_dir), "ieeg", unit.entities, (), asdict(cleaning) | asdict(band))
    powers, sources, keys = [], list[str](), dict[str, str]()
    for run in unit.runs:
        *recorded, words = cite(run.sources, plan.datasets)
        target = replace(base, entities=run.entities.having(desc="hfbb"), sources=tuple(recorded))
        key = {target.uri(ieeg_files.POWER): digest((run.recording, base.settings), size_key)}
        powers.append(add_power(graph, str(run.entities), run.recording, cleaning, band))
        arguments = {"power": powers[-1], "line_freq": run.recording.line_freq}
        add_writer(graph, ieeg_files.write_power, replace(target, run_keys=key), **arguments)
        sources, keys = [*sources, *key, words], keys | key

    onsets, n_electrodes = [run.words.onsets_s for run in unit.runs], len(unit.runs[0].recording.channels)
    facts = {"TranscriptStart": [run.start_s for run in unit.runs], "WordsKey": digest([r.words for r in unit.runs])}
    written = []
    for model in plan.word_models:
        used = {**base.settings, **asdict(lags), **asdict(ridge), "model": model.identity}
        target = replace(base, sources=tuple(sources), settings=used, run_keys=keys).having(model=model.label)
        embeddings = [model.embed(run.words.text) for run in unit.runs]
        encoding = add_encoding(graph, str(target.entities), powers, onsets, embeddings, n_electrodes, lags, ridge)
        results = {"encoding": encoding, "embeddings": embeddings, "family": model.family, "facts": facts}
        written.append(add_writer(graph, ieeg_files.write_encoding, target, **results))
    return written
