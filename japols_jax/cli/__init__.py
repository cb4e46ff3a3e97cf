"""The `japols` command."""

from argparse import Namespace
from collections.abc import Sequence
from typing import NoReturn

from japols_jax.cli import joining, train
from japols_jax.cli.arguments import parse
from japols_jax.cli.process import run_alone
from japols_jax.cli.terminal import BAD_INPUT, INTERRUPTED, complain, explain
from japols_jax.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. With `--coordinator` it takes over the process, and exits."""
    try:
        args = parse(argv)
        if args.coordinator or args.process:
            joining.together(args, _command, _explain)
        return _command(args)
    except (InputError, OSError, KeyboardInterrupt) as error:
        return _explain(error)


def script() -> NoReturn:
    """The entry point of the `japols` program."""
    run_alone(main)


def _command(args: Namespace) -> int:
    if args.command == "train":
        return train.main(args)
    from japols_jax.cli import commands

    return getattr(commands, args.command)(args)


def _explain(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        complain("interrupted")
        return INTERRUPTED
    complain(explain(error))
    return BAD_INPUT
