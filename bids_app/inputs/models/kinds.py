"""A kind of model is an option, and a function that is marked here as giving that option's models."""

from collections.abc import Callable, Iterator
from typing import Any

from bids_app.inputs.findings import Findings
from bids_app.inputs.plan import Model
from bids_app.settings import Settings
from pipelines.errors import InputError

Texts = list[tuple[str, ...]]
"""The words of each iEEG run."""
Kind = Callable[[Any, Settings, Findings], Iterator[Model]]
"""It is given a task's `Stimuli` for fMRI, or the `Texts` for iEEG, and is called only if its option is set."""

KINDS: dict[str, dict[str, Kind]] = {"fmri": {}, "ieeg": {}}


def kind(modality: str, option: str) -> Callable[[Any], Any]:
    """Mark the function that gives an option's models."""

    def register(function: Kind) -> Kind:
        KINDS[modality][option] = function
        return function

    return register


def chosen_layers(chosen: tuple[int, ...], default: Any, last: int, flag: str, name: object) -> tuple[int, ...]:
    """The layers that the settings name, which the model must have, or else the default ones."""
    if max(chosen, default=0) > last:
        raise InputError(f"{flag}: {name} has layers 0 to {last}.")
    return tuple(sorted(set(chosen)) or default)
