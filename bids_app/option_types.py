"""The kinds of value that options take, as users type them."""

import re
import typing
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic

Member = TypeVar("Member")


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


def without_prefix(prefix: str) -> pydantic.AfterValidator:
    """Labels may be typed with or without their key, as in sub-01."""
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


@dataclass(frozen=True)
class Shown:
    """What stands for a value of this type in the help."""

    word: str


NAMED = Shown("NAME=A,B")
Label = Annotated[str, pydantic.Field(pattern="^[A-Za-z0-9+]+$")]
Location = Annotated[Path, pydantic.BeforeValidator(_path), Shown("PATH")]
LabelledFile = Annotated[str, pydantic.AfterValidator(_labelled_path), Shown("FILE")]
LabelledName = Annotated[str, pydantic.AfterValidator(_labelled_name_or_path), Shown("NAME")]
NamedLists = Annotated[tuple[tuple[Label, tuple[Member, ...]], ...], pydantic.BeforeValidator(_named_lists), NAMED]
Pair = Annotated[tuple[Label, Label], pydantic.BeforeValidator(_pair), Shown("A,B")]
Sentences = Annotated[str, pydantic.AfterValidator(_sentences), Shown("SIZE")]
Layers = tuple[pydantic.NonNegativeInt, ...]


def shown(kind: Any) -> Shown | None:
    """How a type is shown, going by its outermost part that says. Numbers do not."""
    parts = typing.get_args(kind)
    own = [part for part in parts if isinstance(part, Shown)]
    return Shown("TEXT") if kind is str else next(filter(None, (*own, *map(shown, parts))), None)
