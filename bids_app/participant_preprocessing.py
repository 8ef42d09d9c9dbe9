"""The participant level's graph before the GLM: registrations of raw fMRI, and the warp to a template."""

from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any

from bids_app.inputs.plan import FmriUnit, Plan
from bids_app.names import Entities
from bids_app.outputs import registrations as files
from bids_app.outputs.fmri import FIELD, Warping, between
from bids_app.outputs.folder import cite
from bids_app.outputs.writer import Derivative, add_writer
from bids_app.settings import Settings, flag
from pipelines.arrays import GB
from pipelines.fingerprint import digest, portable_key
from pipelines.fmri.images import read_grid
from pipelines.fmri.preprocessing import workflow as steps
from pipelines.fmri.warps import compose_warp
from pipelines.graph import Graph, Step


@dataclass(frozen=True)
class _Kind:
    """One of the three registrations."""

    name: str
    function: Any
    write: Any
    failure: str
    advice: str
    suffix: str = "bold"


REALIGNMENT = _Kind(
    "realignment",
    steps.realign_run,
    files.write_realignment,
    "could not be realigned",
    "Leave the run out with --bids-filter-file",
)
COREGISTRATION = _Kind(
    "coregistration",
    steps.coregister_bold,
    files.write_coregistration,
    "could not be aligned with the T1",
    "Check that both are of one head and have the right orientation, or run fMRIPrep",
)
NORMALISATION = _Kind(
    "normalisation",
    steps.normalise_t1,
    files.write_normalisation,
    "could not be aligned with the template",
    "Check its orientation, choose another T1 with --bids-filter-file, or run fMRIPrep",
    "T1w",
)


@dataclass
class Preprocessing:
    """One unit's steps. Preprocessed runs in a template need none."""

    graph: Graph
    unit: FmriUnit
    plan: Plan
    settings: Settings
    motion: dict[Entities, Step] = field(default_factory=dict)  # by run
    coregistration: Step | None = None
    warp: Step | None = None
    warping: Warping | None = None
    keys: dict[str, str] = field(default_factory=dict)  # of the files that the maps rest on

    def add_steps(self) -> "Preprocessing":
        """Add what the unit needs."""
        if self.unit.raw:
            self._add_registrations()
        elif route := self.unit.route:
            self._add_warp(route.template, route.coregistration, route.normalisation, route.sources)
        return self

    def _add_registrations(self) -> None:
        unit, first, seed = self.unit, self.unit.runs[0].series, self.settings.seed
        # The longest step goes first, so that the runs are realigned beside it.
        if t1 := unit.t1:
            mem_gb = 1 + 24 * prod(read_grid(t1).shape) / GB
            anatomy = self._register(NORMALISATION, Entities.of(t1), (t1,), mem_gb, t1=t1, seed=seed)
        mem_gb, name = 0.5 + 6 * max(prod(run.series.shape) for run in unit.runs) / GB, unit.entities
        title, arguments = f"{name}: BOLD reference", {"bold": first.bold}
        reference = self.graph.add(f"{name}_reference", title, steps.make_reference, arguments, mem_gb=mem_gb)
        add_writer(self.graph, files.write_reference, self._target(name, (first.bold,)), reference=reference)
        for run in unit.runs:
            bold = run.series.bold
            sources = tuple(dict.fromkeys((bold, first.bold)))
            self.motion[run.entities] = self._register(
                REALIGNMENT, run.entities, sources, mem_gb, bold=bold, reference=reference
            )
        if t1:
            self.coregistration = self._register(
                COREGISTRATION, name, (first.bold, t1), 1, reference=reference, anatomy=anatomy, seed=seed
            )
            self._add_warp(steps.TEMPLATE, self.coregistration, anatomy, (first.bold, t1))

    def _register(
        self, kind: _Kind, entities: Entities, sources: tuple[Path, ...], mem_gb: float, **arguments: Any
    ) -> Step:
        """A step that gives what a registration found, if that is good."""
        name, title, option = f"{entities}_{kind.name}", f"{entities}: {kind.name}", f"min_{kind.name}_r"
        registration = self.graph.add(name, title, kind.function, arguments, mem_gb=mem_gb)
        target = self._target(entities, sources, {"seed": arguments["seed"]} if "seed" in arguments else {})
        target = replace(target, folder="anat" if kind.suffix == "T1w" else "func")
        ending = f"{kind.suffix}.png"
        figure = self._keyed(replace(target, folder="figures").having(desc=kind.name), ending, sources)
        failure = f"{sources[0]} {kind.failure}"
        standard = files.Standard(getattr(self.settings, option), flag(option), failure, kind.advice, figure, ending)
        judged = {"registration": registration, "standard": standard}
        writing = {"target": target, "write_found": kind.write, **judged}
        written = self.graph.add(f"{name}_write", f"{title}, writing", files.write_registration, writing, small=True)
        return self.graph.add(f"{name}_accept", title, files.accept, {"written": written, **judged}, small=True)

    def _add_warp(self, template: str, coregistration: Any, normalisation: Any, sources: tuple[Path, ...]) -> None:
        name, voxel_mm = self.unit.entities, self.settings.template_voxel_mm
        arguments = {"coregistration": coregistration, "normalisation": normalisation, "voxel_mm": voxel_mm}
        arguments["grid"] = self.unit.runs[0].series.grid
        self.warp = self.graph.add(f"{name}_warp", f"{name}: warp to {template}", compose_warp, arguments, mem_gb=1)
        space = self.unit.own_space
        assert space
        target = self._target(name.without("space", "res"), sources, {"template_voxel_mm": voxel_mm})
        there, back = self._keyed(between(target, space, template), FIELD, sources), between(target, template, space)
        add_writer(self.graph, files.write_warp, there, back=back, warp=self.warp)
        self.warping = Warping(template, there.uri(FIELD), back.uri(FIELD), target.settings)

    def _target(self, entities: Entities, sources: tuple[Path, ...], used: dict[str, Any] | None = None) -> Derivative:
        return Derivative(
            str(self.settings.output_dir), "func", entities, cite(sources, self.plan.datasets), used or {}
        )

    def _keyed(self, target: Derivative, ending: str, sources: tuple[Path, ...]) -> Derivative:
        key = {target.uri(ending): digest((sources, target.settings), portable_key)}
        self.keys |= key
        return replace(target, run_keys=key)
