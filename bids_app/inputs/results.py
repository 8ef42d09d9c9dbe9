"""The participant level's results, as the group level finds and checks them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from bids_app.inputs.findings import Findings
from bids_app.inputs.text import read_json
from bids_app.names import Entities
from bids_app.outputs.folder import cite, participants_files
from bids_app.outputs.writer import Derivative, sidecar_of
from bids_app.settings import Settings
from pipelines.errors import InputError, listing


@dataclass(frozen=True)
class Result:
    """A finished derivative."""

    path: Path
    entities: Entities
    sidecar: dict[str, Any]

    @property
    def participant(self) -> str:
        """The participant's label."""
        return self.entities["sub"]


def find_results(pattern: str, settings: Settings, findings: Findings) -> list[Result]:
    """The selected participants' files that match `pattern`, such as `func/*_statmap.nii.gz`."""
    chosen, root = settings.selection(), settings.output_dir
    paths = participants_files(root, pattern)
    kept = (path for path in paths if all(Entities.of(path).get(key) in labels for key, labels in chosen.items()))
    return current_results(kept, root, findings)


def current_results(paths: Iterable[Path], root: Path, findings: Findings) -> list[Result]:
    """The files that are finished and up to date. Each of the others is a problem."""
    results, read_source = [], cache(lambda path: read_json(path) if path.exists() else None)
    for path in sorted(path for path in paths if not path.name.startswith(".")):
        with findings.checking():
            if not sidecar_of(path).exists():
                raise InputError(f"{path.name} has no sidecar, so it is not finished. Run its participant again.")
            result = Result(path, Entities.of(path), read_json(sidecar_of(path)))
            if "RunKeys" in result.sidecar:
                _check_current(result, root, read_source)
            results.append(result)
    return results


def stored_at(uri: str, root: Path) -> Path:
    """The file in OUTPUT_DIR that a sidecar cites."""
    return root / uri.removeprefix("bids::")


def _check_current(result: Result, root: Path, read_source: Callable[[Path], Any]) -> None:
    """The runs and the RDMs that a result was made from must still be the ones in OUTPUT_DIR."""
    used, sources = result.sidecar["Settings"], result.sidecar["Sources"]
    rdms = {uri: used["controls"].get(uri, used["model"]) for uri in sources if uri.startswith("bids::models/")}
    for uri, expected in (result.sidecar["RunKeys"] | rdms).items():
        now = read_source(source := sidecar_of(stored_at(uri, root)))
        if now and (now["Settings"] if uri in rdms else now.get("RunKeys", {}).get(uri)) != expected:
            raise InputError(
                f"{result.path.name} is out of date: {source.stem} has since been computed from other input or "
                "settings. Run the participant level again with that model, or delete its files."
            )


def shared_settings(results: list[Result], apart_from: Iterable[str] = ()) -> dict[str, Any]:
    """The settings that the results were made with, which must be the same for all."""
    first, *others = ({k: v for k, v in r.sidecar["Settings"].items() if k not in apart_from} for r in results)
    for result, other in zip(results[1:], others, strict=True):
        if differing := sorted(key for key in first.keys() | other.keys() if first.get(key) != other.get(key)):
            raise InputError(
                f"{results[0].path.name} and {result.path.name} were made with different settings: "
                f"{listing(f'{key} {first.get(key)} and {other.get(key)}' for key in differing)}. "
                "Run the participant level again with one set, or choose with --participant-label."
            )
    return first


def pooled(entities: Entities, results: list[Result], used: dict[str, Any], settings: Settings) -> Derivative:
    """Where a group result of these results goes."""
    sources = cite((result.path for result in results), {"": settings.output_dir})
    return Derivative(str(settings.output_dir), "group", entities, sources, used)
