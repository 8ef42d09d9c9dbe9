"""Finding a language model, in a folder or on the Hugging Face Hub, without loading it."""

from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import errors, snapshot_download

from pipelines.errors import InputError

DESCRIPTIONS = ["*.json", "*.txt", "*.model"]
WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


@dataclass(frozen=True)
class Checkpoint:
    """A model's files on this machine."""

    name: str
    revision: str | None  # the commit, for a model from the Hub
    folder: Path

    @property
    def weights(self) -> list[Path]:
        """The files of weights, in the safest format that is there."""
        return next(filter(None, (sorted(self.folder.glob(pattern)) for pattern in WEIGHTS)), [])


def find_checkpoint(name: str) -> Checkpoint:
    """Find a folder, or fetch `name` or `name@revision`. A model that is in the cache needs no network."""
    if Path(name).is_dir():
        checkpoint = Checkpoint(Path(name).resolve().name, None, Path(name).resolve())
        if not (checkpoint.folder / "config.json").exists() or not checkpoint.weights:
            raise InputError(f"{name} does not hold a model: it needs config.json and the weights.")
        return checkpoint
    repository, _, revision = name.partition("@")
    for offline in (True, False):
        for weights in WEIGHTS:
            folder = _snapshot(repository, revision or None, weights, offline)
            if folder and (checkpoint := Checkpoint(repository, folder.name, folder)).weights:
                return checkpoint
    raise InputError(f"{name} has no PyTorch or safetensors weights.")


def _snapshot(repository: str, revision: str | None, weights: str, offline: bool) -> Path | None:
    try:
        return Path(
            snapshot_download(
                repository,
                revision=revision,
                allow_patterns=[*DESCRIPTIONS, weights],
                ignore_patterns=["*/*"],
                local_files_only=offline,
            )
        )
    except errors.GatedRepoError as error:
        raise InputError(
            f"{repository} is gated. Accept its licence at https://huggingface.co/{repository}, "
            "then set HF_TOKEN to a token of that account."
        ) from error
    except (OSError, errors.HFValidationError, errors.HfHubHTTPError) as error:
        if offline:
            return None
        raise InputError(
            f'The model "{repository}"{f" at revision {revision}" if revision else ""} is not a folder, is not in '
            "the cache, and could not be fetched from huggingface.co. Check its spelling (as in "
            "openai-community/gpt2) and the network; a private model needs HF_TOKEN."
        ) from error
