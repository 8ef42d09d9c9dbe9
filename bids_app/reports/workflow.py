"""The steps that write the pages. They run after the analyses, whether or not all of those succeeded."""

from pathlib import Path

from bids_app.outputs.writer import write_whole
from bids_app.reports.record import GROUP, Record
from bids_app.settings import Settings
from pipelines.errors import InputError
from pipelines.graph import Graph
from pipelines.job import Job


def stored_pages(settings: Settings) -> list[str]:
    """The names of the pages that OUTPUT_DIR has results for, at this level."""
    folders = settings.output_dir.glob(f"{GROUP}/" if settings.level == "group" else "sub-*/")
    chosen = [f"sub-{label}" for label in settings.participant_label if settings.level != "group"]
    names = sorted(folder.name for folder in folders if folder.name in chosen or not chosen)
    if not names or set(chosen) - set(names):
        whose = ", ".join(sorted(set(chosen) - set(names))) or f"the {settings.level} level"
        raise InputError(f"{settings.output_dir} has no results of {whose}. Run it without --reports-only first.")
    return names


def add_page(graph: Graph, root: Path, name: str, record: Record) -> None:
    """`name` is as in sub-01, or `group`. The step is cached for as long as the sidecars are unchanged."""
    sidecars = tuple(sorted(path for path in (root / name).rglob("*.json") if not path.name.endswith("_figure.json")))
    arguments = {"root": str(root), "name": name, "record": record, "sidecars": sidecars}
    graph.add(f"{name}_report", f"{name}: report", write_report, arguments, mem_gb=0.5)


def write_report(job: Job, root: str, name: str, record: Record, sidecars: tuple[Path, ...]) -> list[Path]:
    """The page, its figures and its methods text."""
    from bids_app.reports.methods import methods_text
    from bids_app.reports.page import write_page
    from bids_app.reports.sections import sections_of
    from bids_app.reports.store import Store

    store = Store(Path(root), name)
    sections = sections_of(store, record)
    methods = methods_text(store, record)
    context = {"record": record, "methods": methods, "left_out": store.left_out}
    text = write_whole(store.root / "logs" / f"{name}_methods.md", "\n\n".join(methods) + "\n")
    return [text, *write_page(store.root, name, sections, context)]
