"""The resolver: from a dataset and the settings to a checked plan."""

from bids_app.inputs.dataset import IMAGES, Dataset
from bids_app.inputs.findings import Findings
from bids_app.inputs.fmri import check_searchlight, resolve_fmri
from bids_app.inputs.models import check_labels, check_varies, resolve_language_models, resolve_rdms
from bids_app.inputs.plan import FmriUnit, IeegUnit, ModelRdm, Plan, task_of
from bids_app.inputs.preprocessed import find_preprocessed
from bids_app.inputs.recordings import EXTENSIONS
from bids_app.names import Entities, grouped
from bids_app.settings import Settings, suggestion
from pipelines.errors import InputError, listing


def resolve(settings: Settings, findings: Findings) -> Plan:
    """Check all that can be checked before computing, and raise every problem together."""
    _check_participants(settings)
    with findings.checking():
        check_labels(settings)
    raw, datasets = Dataset(settings.bids_dir, settings), {"raw": settings.bids_dir}
    fmri: list[FmriUnit] = []
    ieeg: list[IeegUnit] = []
    recordings = raw.runs("ieeg", EXTENSIONS) if settings.modality != "fmri" else []

    if settings.modality != "ieeg":
        with findings.checking():
            if folder := find_preprocessed(settings):
                datasets["preprocessed"] = folder
                fmri = resolve_fmri(raw, Dataset(folder, settings), settings, findings)
            elif raw.runs("bold", IMAGES):
                (findings.notes if recordings else findings.problems).append(
                    "The fMRI runs are left out: preprocessing raw fMRI is not available yet. "
                    "Run fMRIPrep, and give its output with --derivatives."
                )
    if recordings:
        from bids_app.inputs.ieeg import resolve_ieeg  # loads numba

        with findings.checking():
            ieeg = resolve_ieeg(raw, recordings, settings, findings)
        if ieeg and settings.permutations:
            findings.problems.append("Electrode selection is not available yet. Use --permutations 0 for iEEG.")

    rdms = _rdms_by_task(fmri, settings, findings)
    language_models = resolve_language_models(settings, findings) if ieeg else []
    if not findings.problems:
        _check_nothing_is_ignored(settings, fmri, ieeg, findings)
    findings.stop_if_problems()
    return Plan(tuple(fmri), rdms, tuple(ieeg), tuple(language_models), datasets)


def _check_participants(settings: Settings) -> None:
    if not settings.bids_dir.is_dir():
        raise InputError(f"The dataset {settings.bids_dir} is not a folder.")
    present = sorted(path.name.removeprefix("sub-") for path in settings.bids_dir.glob("sub-*") if path.is_dir())
    if not present:
        raise InputError(f"{settings.bids_dir} is not a BIDS dataset: it has no sub-* folder.")
    if absent := [label for label in settings.participant_label if label not in present]:
        raise InputError(
            f"{settings.bids_dir} has no participant {listing(absent)}. "
            f"It has {listing(present)}.{suggestion(absent[0], present)}"
        )


def _rdms_by_task(units: list[FmriUnit], settings: Settings, findings: Findings) -> dict[Entities, list[ModelRdm]]:
    rdms = {}
    for task, members in grouped(units, lambda unit: task_of(unit.entities)).items():
        conditions = tuple(sorted({condition for unit in members for condition in unit.conditions}))
        rdms[task] = resolve_rdms(conditions, settings, findings) if len(conditions) > 2 else []
        for unit in members if settings.model_rdm or settings.word_vectors else ():
            with findings.checking(str(unit.entities)):
                check_searchlight(unit, settings)
                for rdm in rdms[task]:
                    with findings.checking():
                        check_varies(rdm, unit.conditions)
    return rdms


def _check_nothing_is_ignored(
    settings: Settings, fmri: list[FmriUnit], ieeg: list[IeegUnit], findings: Findings
) -> None:
    """A setting that would have no effect is a mistake, unless the selection explains it."""
    found = [unit.entities for units in (fmri, ieeg) for unit in units]
    if not found:
        findings.problems += [*findings.notes, "Found no run to analyse among those selected."]
        return
    for key, labels in (("sub", settings.participant_label), ("ses", settings.session), ("task", settings.task)):
        if unmatched := sorted(set(labels) - {entities.get(key) for entities in found}):
            findings.problems.append(f"Found no run to analyse for {listing(f'{key}-{x}' for x in unmatched)}.")
    # One settings file may serve jobs that each take one participant or modality.
    report = findings.notes if settings.modality or settings.participant_label else findings.problems
    if settings.language_model and fmri:
        (findings.notes if ieeg or settings.model_rdm or settings.word_vectors else findings.problems).append(
            "Language models as fMRI models are not available yet: --language-model applies to iEEG alone."
        )
    if (settings.model_rdm or settings.word_vectors) and not fmri:
        report.append("--model-rdm and --word-vectors apply to fMRI, and there is no fMRI run to analyse.")
    if settings.transcript and not ieeg:
        report.append("--transcript applies to iEEG, and there is no iEEG run to analyse.")
    if fmri and not (settings.model_rdm or settings.word_vectors):
        findings.notes.append("fMRI gets betas only. For searchlight maps, add --model-rdm or --word-vectors.")
