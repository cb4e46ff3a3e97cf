"""The `japols` command."""

from collections.abc import Sequence

from japols_jax.cli import train
from japols_jax.cli.arguments import parse
from japols_jax.cli.terminal import complain
from japols_jax.errors import InputError

BAD_INPUT = 2
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    try:
        args = parse(argv)
        if args.command == "train":
            return train.main(args)
        from japols_jax.cli import commands

        return getattr(commands, args.command)(args)
    except InputError as error:
        complain(str(error))
        return BAD_INPUT
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        complain(f"{error.strerror or error}{where}: check the free space and the permissions, then run again")
        return BAD_INPUT
    except KeyboardInterrupt:
        complain("interrupted")
        return INTERRUPTED
