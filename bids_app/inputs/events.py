"""The trials of an fMRI run."""

import re
from pathlib import Path

import numpy as np

from bids_app.inputs.tables import MISSING, read_table
from bids_app.inputs.text import composed
from bids_app.limits import check_limit
from bids_app.settings import Settings
from pipelines.errors import InputError
from pipelines.fmri.design import Events

# A last block may outlast its run. If this share of the trials do, by this long, the durations are not seconds.
MOST_OVERRUNNING, OVERRUN_S = 0.25, 30


def read_events(path: Path, settings: Settings) -> tuple[Events, dict[str, int], set[str]]:
    """The trials to model, counts of the rows that needed care, and every label in the file."""
    table = read_table(path)
    if not table.rows:
        return Events(np.empty(0), np.empty(0), ()), {}, set()
    labels = table.text(
        table.require(settings.condition_column, way_out="Choose one with --condition-column, or another --task.")
    )
    onsets, durations = (table.numbers(table.require(name)) for name in ("onset", "duration"))
    if settings.condition_pattern:
        matches = (re.search(settings.condition_pattern, label) for label in labels)
        labels = [(match[min(1, match.re.groups)] or "") if match else "" for match in matches]
    named = ~np.isin(labels, [*MISSING, *map(composed, settings.drop_conditions)])
    kept = named & np.isfinite(onsets)
    counts = {
        "EventsWithoutOnset": int((named & ~kept).sum()),
        "EventsWithoutCondition": int(np.isin(labels, MISSING).sum()),
        "EventsWithoutDuration": int((kept & ~(durations > 0)).sum()),
    }
    conditions = tuple(label for label, keep in zip(labels, kept, strict=True) if keep)
    check_limit(len(set(conditions)), "conditions", path, "Is --condition-column the right one?")
    return Events(onsets[kept], np.nan_to_num(durations[kept]), conditions), counts, set(labels)


def check_durations(path: Path, events: Events, end_s: float) -> None:
    """Refuse durations that cannot be seconds."""
    inside = events.onsets_s < end_s
    overrunning = inside & (events.onsets_s + events.durations_s > end_s + OVERRUN_S)
    if overrunning.sum() > max(1, MOST_OVERRUNNING * inside.sum()):
        raise InputError(
            f"{path}: the durations reach {events.durations_s.max():g}, so many trials outlast the run, which ends at "
            f"{end_s:g} s. Durations must be in seconds."
        )
