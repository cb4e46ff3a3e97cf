"""`--only` and `--keep`, and the command that gives the same ids again."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

_DECIDE_IDS = {
    "preset": None,
    "sensitivity": None,
    "ignore": None,
    "masks": None,
    "start": 0,
    "end": None,
    "step": 1,
}
"""The flags on which the ids depend, `--set` apart, and their values when not given."""


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--only", type=_ids, action="extend", metavar="ID,ID", help="treat only these objects as foreground")
    add("--keep", type=_ids, action="extend", metavar="ID,ID", help="leave these objects in the picture")


def _ids(text: str) -> list[int]:
    if not re.fullmatch(r" *[1-9][0-9]{0,9} *(, *[1-9][0-9]{0,9} *)*", text):
        raise ArgumentTypeError(f"{text!r} is not a list of ids, such as 2,5")
    return [int(word) for word in text.split(",")]


def choice(args: Namespace) -> dict[str, Any]:
    """The keywords of `run` and `separate`; none if no choice was made."""
    return {name: ids for name in ("only", "keep") if (ids := getattr(args, name, None))}


def command_for_clean(args: Namespace) -> list[str]:
    """A command that finds the same objects and saves the clean video. It lacks `--out` and a choice."""
    command = ["japols", "apply", _word(args.model)] if args.command == "apply" else ["japols", "run"]
    command.append(_word(args.input if "input" in args else args.out / "input"))
    for name, default in _DECIDE_IDS.items():
        value = getattr(args, name, default)
        if value != default and (args.command == "apply" or value != "default"):
            command += [f"--{name}", _word(value)]
    for field, value in args.set:
        command += ["--set", f"{field}={value}"]
    return [*command, "--save", "clean"]


def sibling_of_out(args: Namespace) -> str:
    """The start of a name for a folder beside `--out`."""
    return _word(args.out if args.out.name not in ("", "..") else args.out / "edit")


def _word(value: object) -> str:
    """A path that begins with a dash would pass for a flag."""
    text = str(value)
    return f"./{text}" if isinstance(value, Path) and text.startswith("-") else text
