"""The settings model: the one source of the command line, the TOML file and the options page."""

import dataclasses
import difflib
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import pydantic

from pipelines.errors import InputError
from pipelines.options import (
    CleaningOptions,
    ClusterOptions,
    ContextOptions,
    GlmOptions,
    LagOptions,
    PowerOptions,
    RegionOptions,
    RidgeOptions,
    SearchlightOptions,
    TfceOptions,
    Word2vecOptions,
    option,
)

Group = TypeVar("Group")
MOTION = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
DEFAULT_LANGUAGE_MODEL = "openai-community/gpt2"
Label = Annotated[str, pydantic.Field(pattern="^[A-Za-z0-9+]+$")]


def located(value: str, folder: Path) -> str:
    """Make a path absolute. `folder` is the TOML file's, or the working directory."""
    path = folder / Path(value).expanduser()
    # A file keeps its own name, since in a DataLad clone it is a link to a name without meaning.
    return str(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)


def split_label(entry: str) -> tuple[str | None, str]:
    """Split `LABEL=VALUE`; the label is optional."""
    match = re.fullmatch(r"([A-Za-z0-9]+)=(.+)", entry)
    return (match[1], match[2]) if match and not Path(entry).exists() else (None, entry)


def as_label(name: str) -> str:
    """Only the letters and digits of a name."""
    return re.sub("[^A-Za-z0-9]", "", unicodedata.normalize("NFKD", name))


def _path(value: Any, info: pydantic.ValidationInfo) -> Any:
    return located(str(value), (info.context or {}).get(info.field_name, Path.cwd()))


def _labelled_path(entry: str, info: pydantic.ValidationInfo) -> str:
    label, value = split_label(entry)
    return f"{label}={_path(value, info)}" if label else _path(value, info)


def _labelled_name_or_path(entry: str, info: pydantic.ValidationInfo) -> str:
    return _labelled_path(entry, info) if Path(_path(split_label(entry)[1], info)).exists() else entry


def _without_prefix(prefix: str) -> pydantic.AfterValidator:
    return pydantic.AfterValidator(lambda label: label.removeprefix(prefix))


def _named_lists(value: Any) -> Any:
    """A table in TOML is `NAME=A,B` on the command line. With no name, the members are joined into one."""
    if isinstance(value, Mapping):
        return [(name, members if isinstance(members, list | tuple) else [members]) for name, members in value.items()]

    def named(entry: str) -> tuple[str, list[str]]:
        name, equals, members = entry.partition("=")
        return name if equals else as_label(entry), [member.strip() for member in (members or entry).split(",")]

    return [named(entry) if isinstance(entry, str) else entry for entry in value]


def _pair(value: Any) -> Any:
    pair = [name.strip() for name in value.split(",")] if isinstance(value, str) else value
    if not isinstance(pair, list | tuple) or len(pair) != 2 or pair[0] == pair[1]:
        raise ValueError('give pairs of different models, as A,B or in TOML as [["A", "B"]]')
    return pair


def _sentences(size: str) -> str:
    if not re.fullmatch(r"all|[1-9]\d*[km]?", size.lower()):
        raise ValueError("give a number of sentences, such as 500, 10k or 1m, or `all`")
    return size.lower()


Location = Annotated[Path, pydantic.BeforeValidator(_path)]
LabelledFile = Annotated[str, pydantic.AfterValidator(_labelled_path)]
LabelledName = Annotated[str, pydantic.AfterValidator(_labelled_name_or_path)]
NamedLists = Annotated[tuple[tuple[Label, tuple[LabelledName, ...]], ...], pydantic.BeforeValidator(_named_lists)]
NamedTexts = Annotated[tuple[tuple[Label, tuple[str, ...]], ...], pydantic.BeforeValidator(_named_lists)]
NamedSizes = Annotated[
    tuple[tuple[Label, tuple[pydantic.PositiveFloat, ...]], ...], pydantic.BeforeValidator(_named_lists)
]
Pair = Annotated[tuple[Label, Label], pydantic.BeforeValidator(_pair)]
Layers = tuple[pydantic.NonNegativeInt, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Selection:
    """What to analyse"""

    participant_label: tuple[Annotated[str, _without_prefix("sub-")], ...] = option((), "Default: all.")
    session: tuple[Annotated[str, _without_prefix("ses-")], ...] = option((), "Default: all, each by itself.")
    task: tuple[Annotated[str, _without_prefix("task-")], ...] = option((), "Default: all, each by itself.")
    modality: Literal["fmri", "ieeg"] | None = option(None, "Default: both.")
    bids_filter_file: Location | None = option(None, 'JSON of entities to keep, under "bold" and "ieeg".')

    def selection(self) -> dict[str, tuple[str, ...]]:
        """The labels to keep, for each entity that is limited to some."""
        chosen = {"sub": self.participant_label, "ses": self.session, "task": self.task}
        return {key: labels for key, labels in chosen.items() if labels}


@dataclasses.dataclass(frozen=True, kw_only=True)
class FmriInputs:
    """fMRI: inputs"""

    derivatives: Location | None = option(None, "Preprocessed data. Default: the one under derivatives/.")
    space: Label | None = option(None, "Which preprocessed space; `native` for none. Default: a template.")
    assume_space: Label | None = option(None, "The template of derivatives that name none.")
    condition_column: str = option("trial_type", "The events column that names conditions.")
    condition_pattern: str | None = option(None, "A regular expression that finds the condition in that column.")
    drop_conditions: tuple[str, ...] = option((), "Conditions to leave out of the GLM, such as fixation.")
    nuisance_conditions: tuple[str, ...] = option((), "Conditions to model but keep out of the RDMs.")
    confounds: tuple[str, ...] = option(MOTION, "Columns of the confounds table to regress out, or `none`.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class IeegInputs:
    """iEEG: inputs"""

    transcript: Location | None = option(
        None, "Words with onsets in seconds, as a table or TextGrid. Default: the events' `word` column."
    )
    transcript_start: str = option("0", "Where the transcript starts in each recording: seconds, or an event.")
    line_freq: float | None = option(None, "Mains frequency. Default: the sidecar's PowerLineFrequency.", gt=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Models:
    """Models (each may be given as LABEL=VALUE)"""

    stimuli: Location | None = option(None, "For each `condition`, its `text`, `picture` and `sound`.")
    model_rdm: tuple[LabelledFile, ...] = option((), "fMRI: square tables with condition labels on both sides.")
    word_vectors: tuple[LabelledFile, ...] = option((), "word2vec, GloVe, fastText or gensim vectors.")
    allow_pickle: bool = option(False, "Load gensim's own format, which can run code from the file.")
    features: tuple[LabelledFile, ...] = option((), "Vectors computed elsewhere. iEEG: .npy. fMRI: a table or .npz.")
    language_model: tuple[LabelledName, ...] = option(
        (), f"Hugging Face names, `name@revision`, or folders. With no model, iEEG takes {DEFAULT_LANGUAGE_MODEL}."
    )
    layers: Layers = option((), "0 is the embedding output. Default: all for iEEG, the middle one for fMRI.")
    perplexity_stride: int | None = option(None, "Also give each model's perplexity at this one stride.", ge=1)
    families: NamedLists = option((), "NAME=A,B: language models, or other models' labels, that belong together.")
    family_sizes: NamedSizes = option((), "NAME=1e3,1e4: the sizes of a family's members, if they are files.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorpusModels:
    """fMRI: models trained on a corpus"""

    corpus: LabelledFile | None = option(None, "Train word2vec on this text, one sentence a line; may be compressed.")
    corpus_sizes: tuple[Annotated[str, pydantic.AfterValidator(_sentences)], ...] = option(
        ("all",), "Train on this many first sentences, as in `1k 10k 1m all`."
    )
    concreteness: Location | None = option(
        None, "A table of norms: also train on abstract and on concrete words alone."
    )
    concreteness_column: str = option("concreteness", "Its column, in which higher is more concrete.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ControlModels:
    """fMRI: controls, and models of what is not meaning"""

    controls: NamedTexts = option((), "NAME=A,B: the labels of models to partial out together. Each set by itself.")
    control_rdm: tuple[LabelledFile, ...] = option((), "One more set: RDM tables that get no maps of their own.")
    noise_ceiling: bool = option(False, "Also map each participant's noise ceiling.")
    ratings: Location | None = option(None, "A table with a `word` or `condition` column, and ratings.")
    rating_columns: tuple[str, ...] = option((), "The ratings that each become a model. Default: all.")
    word_length: bool = option(False, "A model of the number of letters.")
    word_frequency: Location | None = option(None, "A corpus, for a model of log word frequency.")
    vision_model: tuple[LabelledName, ...] = option((), "Hugging Face names or folders, or torchvision's AlexNet file.")
    vision_layers: Layers = option((1, 2, 3), "Their layers. 1 is the first convolution, stage or block.")
    font: Location | None = option(None, "For drawing words that have no picture. Default: DejaVu Sans.")
    speech_model: tuple[LabelledName, ...] = option((), "Hugging Face names or folders: Whisper or wav2vec 2.")
    speech_layers: Layers = option((), "Their encoders' layers. Default: all from 1.")
    speech_voice: str | None = option(None, "espeak-ng's voice for words that have no sound, such as `en-us` or `de`.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class GroupQuestions:
    """fMRI: questions for the group level (a layer is named as in gpt2layer6)"""

    alpha: float = option(0.05, "The family-wise p below which a cluster counts.", gt=0, lt=1)
    tfce: tuple[Label, ...] = option((), "The models whose maps also get TFCE, or `all`.")
    compare: tuple[Pair, ...] = option((), "A,B: map where A fits better than B, and compare them in each region.")
    region_model: Label | None = option(
        None, "The model whose clusters are regions. Default: the largest of the first family with sizes."
    )
    region_masks: tuple[LabelledFile, ...] = option((), "Regions as images in the maps' template.")
    region_labels: NamedTexts = option((), "NAME=A,B: regions made of the atlas's labels, such as Angular_L.")
    atlas: Literal["AAL", "AAL3", "HCPEx"] = option("AAL", "Names the peaks and regions of maps in an MNI template.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Running:
    """Running"""

    permutations: int | None = option(None, "Size of the null at this level; 0 skips it. Maps: 10,000.", ge=0)
    seed: int = option(0, "Seed of every random choice.", ge=0)
    nprocs: int | None = option(None, "Threads in all. Default: what the job was given.", ge=1)
    mem_gb: float | None = option(None, "Memory in all. Default: what the job was given.", gt=0)
    device: Literal["auto", "cpu", "cuda"] = option(
        "auto", "Where language models run. `auto` takes a GPU if there is one."
    )
    executor: Literal["local", "slurm"] = option("local", "`slurm` is not available yet.")
    work_dir: Location | None = option(None, "The cache. Default: .work in OUTPUT_DIR.")
    dry_run: bool = option(False, "Check the input, print the plan and write nothing.")


@pydantic.dataclasses.dataclass(
    frozen=True, kw_only=True, config=pydantic.ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)
)
class Settings(
    Selection,
    Models,
    ContextOptions,
    CorpusModels,
    Word2vecOptions,
    ControlModels,
    FmriInputs,
    GlmOptions,
    SearchlightOptions,
    ClusterOptions,
    GroupQuestions,
    TfceOptions,
    RegionOptions,
    IeegInputs,
    CleaningOptions,
    PowerOptions,
    LagOptions,
    RidgeOptions,
    Running,
):
    """Everything that one command was told."""

    bids_dir: Location
    output_dir: Location
    level: Literal["participant", "group"]

    def only(self, group: type[Group]) -> Group:
        """The settings of one group, to hand to the step that uses them."""
        return group(**{field.name: getattr(self, field.name) for field in fields_of(group)})


def fields_of(group: Any) -> tuple[dataclasses.Field[Any], ...]:
    """The options that a group declares."""
    return dataclasses.fields(group)


GROUPS = Settings.__bases__
OPTIONS = {field.name: field for group in GROUPS for field in fields_of(group)}
NEEDS = {
    "transcript_start": "transcript",
    "corpus_sizes": "corpus",
    "concreteness": "corpus",
    "rating_columns": "ratings",
    "family_sizes": "families",
}
NOT_YET = {
    "selection_vectors": "Electrode selection",
}


def flag(name: str) -> str:
    """An option's name as it is typed."""
    return "--" + name.replace("_", "-")


def suggestion(typed: str, known: Iterable[str]) -> str:
    """A "did you mean" sentence, if anything comes close."""
    folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(typed.casefold(), folded, n=1)
    return f" Did you mean {folded[close[0]]}?" if close else ""


def unknown_option(name: str) -> str:
    """What to say of a name that is no option."""
    if name in NOT_YET:
        return f"{flag(name)}: {NOT_YET[name].lower()} is not available yet."
    return f"There is no option {flag(name)}.{suggestion(flag(name), map(flag, OPTIONS))}"


def load_settings(flags: Mapping[str, Any], config: Path | None = None) -> Settings:
    """Check the settings of a TOML file and of the flags, which override it."""
    from_file = _read_toml(config) if config else {}
    values = {**from_file, **flags}
    problems = [f"{config}: {unknown_option(name)}" for name in from_file if name not in OPTIONS]
    for name, value in values.items():
        if isinstance(value, dict) and name in OPTIONS and "_named_lists" not in str(OPTIONS[name].type):
            values[name] = [f"{label}={entry}" for label, entry in value.items()]
        elif (
            name in OPTIONS and isinstance(OPTIONS[name].default, tuple) and not isinstance(value, list | tuple | dict)
        ):
            values[name] = [value]
    folders = dict.fromkeys(from_file.keys() - flags.keys(), config.absolute().parent) if config else {}
    try:
        settings = pydantic.TypeAdapter(Settings).validate_python(values, context=folders)
    except pydantic.ValidationError as error:
        problems += [f"{flag(str(e['loc'][0]))} cannot be {e['input']!r}. {e['msg']}." for e in error.errors()]
    else:
        problems += _conflicts(settings)
    if problems:
        raise InputError("\n".join(problems))
    return settings


def _read_toml(path: Path) -> dict[str, Any]:
    from bids_app.inputs.text import read_text

    try:
        return {key.replace("-", "_"): value for key, value in tomllib.loads(read_text(path)).items()}
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error


def _conflicts(settings: Settings) -> list[str]:
    problems = [
        f"{flag(name)} {value} is not available yet."
        for name, value in {"executor": "slurm"}.items()
        if getattr(settings, name) == value
    ]
    for low, high in (("band_low_hz", "band_high_hz"), ("min_penalty", "max_penalty")):
        if getattr(settings, low) > getattr(settings, high):
            problems.append(f"{flag(low)} is above {flag(high)}.")
    for name, needed in NEEDS.items():
        if getattr(settings, name) != OPTIONS[name].default and not getattr(settings, needed):
            problems.append(f"{flag(name)} has no effect without {flag(needed)}.")
    for name, sizes in settings.family_sizes:
        if len(sizes) != len(dict(settings.families).get(name, ())):
            problems.append(f"--family-sizes needs one size for each member of the family {name}.")
    for name in ("families", "controls", "region_labels"):
        if len(dict(getattr(settings, name))) < len(getattr(settings, name)):
            problems.append(f"{flag(name)} uses one name twice.")
        problems += [f"{flag(name)}: {label} has no members." for label, own in getattr(settings, name) if not own]
    try:
        re.compile(settings.condition_pattern or "")
    except re.error as error:
        problems.append(f"--condition-pattern is not a regular expression: {error}.")
    return problems
