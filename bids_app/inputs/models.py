"""From the settings' models to checked records."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bids_app.inputs.findings import Findings
from bids_app.inputs.plan import ModelRdm
from bids_app.inputs.rdm_files import read_rdm
from bids_app.inputs.vector_files import read_vectors, uncompressed
from bids_app.settings import DEFAULT_LANGUAGE_MODEL, Settings, as_label, split_label
from pipelines.arrays import Floats
from pipelines.errors import InputError, listing
from pipelines.fingerprint import content_key
from pipelines.language.rdms import correlation_rdm
from pipelines.language.workflow import LanguageModel
from pipelines.options import ContextOptions


def _file_model(entry: str) -> tuple[str, Path]:
    label, value = split_label(entry)
    return label or as_label(uncompressed(Path(value)).stem), Path(value)


def _named_model(entry: str) -> tuple[str, str]:
    label, name = split_label(entry)
    return label or as_label(Path(name).name.partition("@")[0]), name


def check_labels(settings: Settings) -> None:
    """Each model's label must name its files alone, also where file names ignore case."""
    models = [
        *map(_file_model, settings.model_rdm + settings.word_vectors),
        *map(_named_model, settings.language_model),
    ]
    uses = Counter(label.lower() for label, _ in models)
    if clashing := [f'"{label}" ({value})' for label, value in models if not label or uses[label.lower()] > 1]:
        raise InputError(f"Each model needs a label of its own, unlike {listing(clashing)}. Set one as LABEL=VALUE.")


def resolve_rdms(conditions: tuple[str, ...], settings: Settings, findings: Findings) -> list[ModelRdm]:
    """Every fMRI model's distances between one task's conditions."""

    def from_vectors(path: Path, conditions: tuple[str, ...]) -> Floats:
        vectors = read_vectors(path, conditions, settings.allow_pickle)
        if lacking := [condition for condition in conditions if condition not in vectors]:
            codes = all(re.search(r"\d", condition) for condition in lacking)
            way_out = "These labels are not words." if codes else "Set them aside with --nuisance-conditions."
            raise InputError(f"{path} has no vector for {listing(lacking)}. {way_out}")
        return correlation_rdm(np.array([vectors[condition] for condition in conditions]))

    readers: list[tuple[tuple[str, ...], Callable[[Path, tuple[str, ...]], Floats]]] = [
        (settings.model_rdm, read_rdm),
        (settings.word_vectors, from_vectors),
    ]
    rdms = []
    for entries, read in readers:
        for label, path in map(_file_model, entries):
            with findings.checking():
                rdms.append(ModelRdm(label, conditions, read(path, conditions), path, content_key(path)))
    return rdms


def check_varies(rdm: ModelRdm, conditions: tuple[str, ...]) -> None:
    """A model that tells no pair of conditions from another has no correlation with anything."""
    distances = rdm.among(conditions)[np.triu_indices(len(conditions), 1)]
    if not np.isfinite(distances).all():
        raise InputError(f"{rdm.source} holds a vector that is constant or not finite.")
    if np.ptp(distances) <= 1e-9 * np.abs(distances).max():
        raise InputError(f"{rdm.source} is constant: every pair of conditions has the same distance.")


def resolve_language_models(settings: Settings, findings: Findings) -> list[LanguageModel]:
    """Fetch each model if need be, and check its kind and layers."""
    from transformers import AutoConfig

    from pipelines.language.hub import find_checkpoint

    models = []
    for label, name in map(_named_model, settings.language_model or (DEFAULT_LANGUAGE_MODEL,)):
        with findings.checking():
            checkpoint = find_checkpoint(name)
            try:
                config = AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
            except (OSError, ValueError) as error:
                raise InputError(f"{name} is not a model that transformers loads without remote code.") from error
            if config.is_encoder_decoder or not re.search("CausalLM|LMHead|^$", "".join(config.architectures or ())):
                raise InputError(f"{name} is not a causal language model, so its vectors would depend on later words.")
            if max(settings.layers, default=0) > config.num_hidden_layers:
                raise InputError(f"--layers: {name} has layers 0 to {config.num_hidden_layers}.")
            layers = tuple(sorted(set(settings.layers)) or range(config.num_hidden_layers + 1))
            models.append(LanguageModel(label, checkpoint, layers, settings.only(ContextOptions)))
    return models
