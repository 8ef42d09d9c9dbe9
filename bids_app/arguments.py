"""The command line's flags, made from the settings model."""

import argparse
import dataclasses
import typing
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NoReturn

from bids_app.config import load_settings, unknown_option
from bids_app.option_types import Shown, shown
from bids_app.settings import GROUPS, Settings, fields_of, flag
from pipelines.errors import InputError

LEVELS = {"participant": "participant", "subject": "participant", "group": "group", "dataset": "group"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def choices(field: dataclasses.Field[Any]) -> tuple[Any, ...]:
    """The values that an option is limited to, if it is."""
    kinds = (field.type, *typing.get_args(field.type))
    return next((typing.get_args(kind) for kind in kinds if typing.get_origin(kind) is Literal), ())


def metavar(field: dataclasses.Field[Any]) -> str:
    """What stands for an option's value in the help."""
    if choices(field):
        return "{" + ",".join(map(str, choices(field))) + "}"
    return (shown(field.type) or Shown("N")).word


def description(field: dataclasses.Field[Any]) -> str:
    """An option's description, with its default."""
    default = field.default
    if default is None or default == () or isinstance(default, bool):
        return field.metadata["description"]
    value = (
        " ".join(map(str, default))
        if isinstance(default, tuple)
        else f"{default:g}"
        if isinstance(default, float)
        else default
    )
    return f"{field.metadata['description']} Default: {value}."


def make_parser() -> argparse.ArgumentParser:
    """The parser. Flags that are not given stay out of its result, so that the TOML file can supply them."""
    parser = _Parser(
        "cortexicon",
        usage="%(prog)s BIDS_DIR OUTPUT_DIR {participant,group} [options]",
        description="Where and when does the brain represent words as a language model does?",
        epilog="Long options take hyphens or underscores.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("bids_dir", metavar="BIDS_DIR", help="The dataset. It is never written to.")
    parser.add_argument("output_dir", metavar="OUTPUT_DIR", help="Where the results go.")
    parser.add_argument("level", choices=LEVELS, metavar="{participant,group}", help="Run participant first.")
    parser.add_argument("--version", action="version", version=f"cortexicon {version('cortexicon')}")
    parser.add_argument("--config", type=Path, metavar="PATH", help="Options as TOML. Flags override it.")
    for group in GROUPS:
        section = parser.add_argument_group(group.__doc__)
        for field in fields_of(group):
            form: dict[str, Any] = {"metavar": metavar(field)}
            if isinstance(field.default, bool):
                form = {"action": "store_true"}
            elif isinstance(field.default, tuple):
                form |= {"nargs": "+", "action": "extend"}
            elif choices(field):
                form |= {"type": type(choices(field)[0])}
            section.add_argument(flag(field.name), help=description(field).replace("%", "%%"), **form)
    return parser


def parse(arguments: Sequence[str]) -> Settings:
    """The settings that a command line gives."""

    def with_hyphens(argument: str) -> str:
        name, equals, value = argument.partition("=")
        return name.replace("_", "-") + equals + value if argument.startswith("--") else argument

    parsed, left = make_parser().parse_known_args([with_hyphens(argument) for argument in arguments])
    if left:
        names = [argument[2:].partition("=")[0].replace("-", "_") for argument in left if argument[:2] == "--"]
        raise InputError("\n".join(map(unknown_option, names)) or f"Did not expect {' '.join(left)}.")
    flags: dict[str, Any] = vars(parsed) | {"level": LEVELS[parsed.level]}
    config = flags.pop("config", None)
    return load_settings(flags, config)
