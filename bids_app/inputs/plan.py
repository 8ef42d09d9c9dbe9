"""The checked records that the participant level is built from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bids_app.names import Entities
from pipelines.arrays import Floats
from pipelines.fmri.records import Series
from pipelines.ieeg.records import Recording, Words
from pipelines.language.workflow import LanguageModel


@dataclass(frozen=True)
class FmriRun:
    """One run, ready for its GLM."""

    entities: Entities
    series: Series
    sources: tuple[Path, ...]
    facts: dict[str, Any]  # for the sidecar: timing, confounds and what was left out


@dataclass(frozen=True)
class FmriUnit:
    """The runs that make one map: one participant, session and task."""

    entities: Entities
    runs: tuple[FmriRun, ...]
    conditions: tuple[str, ...]  # those of the RDMs, sorted


@dataclass(frozen=True)
class ModelRdm:
    """A model's distances between one task's conditions."""

    label: str
    conditions: tuple[str, ...]
    values: Floats
    source: Path
    key: str  # changes with the source's content

    def among(self, conditions: tuple[str, ...]) -> Floats:
        """The distances between some of the conditions, in their order."""
        index = [self.conditions.index(condition) for condition in conditions]
        return self.values[index][:, index]


@dataclass(frozen=True)
class IeegRun:
    """One recording and its words."""

    entities: Entities
    recording: Recording
    words: Words
    sources: tuple[Path, ...]  # the recording first


@dataclass(frozen=True)
class IeegUnit:
    """The runs that are joined in one fit: one participant, session, task and acquisition."""

    entities: Entities
    runs: tuple[IeegRun, ...]


@dataclass(frozen=True)
class Plan:
    """Everything that the participant level will do."""

    fmri: tuple[FmriUnit, ...]
    rdms: dict[Entities, list[ModelRdm]]  # by task
    ieeg: tuple[IeegUnit, ...]
    language_models: tuple[LanguageModel, ...]
    datasets: dict[str, Path]  # by the name that sidecars cite them under

    def summary(self) -> list[str]:
        """A line for each participant's analysis, and for the models."""
        lines = [f"{u.entities}: fMRI, {len(u.runs)} runs, {len(u.conditions)} conditions" for u in self.fmri]
        lines += [
            f"{unit.entities}: iEEG, {len(unit.runs[0].recording.channels)} electrodes, "
            f"{sum(len(run.words.text) for run in unit.runs)} words"
            for unit in self.ieeg
        ]
        labels = [rdm.label for rdms in self.rdms.values() for rdm in rdms] + [m.label for m in self.language_models]
        return lines + [f"Models: {', '.join(dict.fromkeys(labels))}"] * bool(labels)


def task_of(entities: Entities) -> Entities:
    """The one entity that a model's files keep."""
    return Entities({"task": entities.get("task")})
