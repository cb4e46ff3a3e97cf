"""The commands' flags and help. Nothing here imports JAX."""

import argparse
import shlex
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NoReturn

from absl.flags import argparse_flags

from japols_jax.cli import choosing, joining, rendering, train
from japols_jax.config import PRESETS
from japols_jax.errors import InputError
from japols_jax.media.words import ALIGN_DEFAULT, ALIGN_WORDS, RUN_DEFAULT, RUN_WORDS

STANDARD_INPUT = Path("-")
_EXAMPLES = {
    "run": ("learn the scene from a clip and separate that clip", "clip.mp4 --out result --save masks,clean"),
    "fit": ("learn a scene and save it as one file", "monday.mp4 --out yard.japols"),
    "apply": ("separate footage that the model has not seen", "yard.japols tuesday.mp4 --out result"),
    "align": ("camera motion, mosaic and stabilised video", "flight.mp4 --out result --save panorama,stabilised"),
    "score": ("pixel F, J, boundary F, MACE or IDF1 against the truth, as JSON", "result truth"),
    "demo": ("render a clip with known truth, run on it, print the score", "--out demo"),
    "train": ("train the networks of align --method cnn and lstm", "flight.mp4 --out trained"),
}


class _Parser(argparse_flags.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter)
        # No absl flag of ours is left for it to show.
        self._option_string_actions["--helpfull"].help = argparse.SUPPRESS

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The arguments, with the name of the command as `command` and all that was typed as `typed`."""
    argv = sys.argv[1:] if argv is None else argv
    parser = _Parser(
        prog="japols",
        description="Separate what moves from what stays in video from a moving camera.",
        epilog="example:\n  japols demo --out demo\n\nEach command has its own --help.",
        inherited_absl_flags=None,
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND", title="commands")

    def command(name: str, usage: str) -> argparse.ArgumentParser:
        job, example = _EXAMPLES[name]
        return commands.add_parser(
            name,
            help=job,
            usage=f"%(prog)s {usage}",
            description=f"{job[0].upper()}{job[1:]}.",
            epilog=f"example:\n  japols {name} {example}",
            inherited_absl_flags=None,
        )

    run = command("run", "INPUT... --out DIR [options]")
    _add_results(run, RUN_WORDS, RUN_DEFAULT)
    _add_settings(run)
    _add_footage(run)
    run.add_argument("--masks", type=_path, metavar="DIR", help="your own masks, one image for each frame")
    joining.add_arguments(run)

    fit = command("fit", "INPUT --out MODEL [options]")
    fit.add_argument("--out", type=_path, required=True, metavar="MODEL", help="the model's file")
    fit.add_argument("--overwrite", action="store_true", help="replace that file")
    _add_settings(fit)
    _add_footage(fit, several=False)
    joining.add_arguments(fit)

    apply = command("apply", "MODEL INPUT... --out DIR [options]")
    apply.add_argument("model", type=_path, metavar="MODEL", help="a file made by japols fit")
    _add_results(apply, RUN_WORDS, RUN_DEFAULT)
    _add_settings(apply, preset=None)
    _add_footage(apply)
    apply.add_argument("--json", action="store_true", help="print a line for each frame; INPUT - is a pipe")
    joining.add_arguments(apply)

    align = command("align", "INPUT... --out DIR [options]")
    _add_results(align, ALIGN_WORDS, ALIGN_DEFAULT)
    methods = ("direct", "cnn", "lstm")
    align.add_argument(
        "--method", choices=methods, default="direct", metavar="NAME", help="direct (default), cnn, lstm"
    )
    align.add_argument("--weights", type=_path, metavar="FILE", help="from japols train, for cnn and lstm")
    _add_settings(align, masks=False)
    _add_footage(align)
    joining.add_arguments(align)

    score = command("score", "DIR TRUTH [--overlap IOU]")
    score.add_argument("results", type=_path, metavar="DIR", help="the --out folder of run, apply or align")
    score.add_argument("truth", type=_path, metavar="TRUTH", help="a folder of true masks, a .pairs file or a gt.txt")
    score.add_argument("--overlap", type=float, default=0.5, metavar="IOU", help="at which boxes match; default 0.5")

    demo = command("demo", "--out DIR [options]")
    _add_results(demo, RUN_WORDS, RUN_DEFAULT)
    _add_settings(demo)

    training = command("train", "[INPUT ...] --out DIR [options]")
    train.add_arguments(training)
    joining.add_arguments(training)

    parser.set_defaults(typed=shlex.join(["japols", *argv]), coordinator=None, process=None, job=None)
    return rendering.checked(parser.parse_args(argv))


def _add_footage(parser: argparse.ArgumentParser, *, several: bool = True) -> None:
    if several:
        what = "videos, or folders of videos or of images"
        parser.add_argument("inputs", type=_input, nargs="+", metavar="INPUT", help=what)
    else:
        parser.add_argument("input", type=_input, metavar="INPUT", help="a video, or a folder of images")
    parser.add_argument("--ignore", type=_path, metavar="MASK", help="an image, white on the region to leave out")
    parser.add_argument("--start", type=int, default=0, metavar="N", help="the first frame, counted from 0")
    parser.add_argument("--end", type=int, metavar="N", help="stop before this frame")
    parser.add_argument("--step", type=int, default=1, metavar="N", help="take every Nth frame")


def _add_results(parser: argparse.ArgumentParser, words: Collection[str], default: Sequence[str]) -> None:
    parser.add_argument("--out", type=_path, required=True, metavar="DIR", help="the folder for the results")
    others = ", ".join(word for word in words if word not in default)
    listing = f"default {','.join(default)}; also {others}"
    parser.add_argument("--save", type=_words(words), default=default, metavar="A,B", help=listing)
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results in DIR")
    rendering.add_arguments(parser)
    if "masks" in words:
        choosing.add_arguments(parser)


def _add_settings(parser: argparse.ArgumentParser, *, preset: str | None = "default", masks: bool = True) -> None:
    listing = ", ".join(PRESETS) + ("" if preset else "; unless given, the model's own")
    parser.add_argument("--preset", choices=PRESETS, default=preset, metavar="NAME", help=listing)
    if masks:
        parser.add_argument("--sensitivity", metavar="S", help="0 to 1, default 0.5; higher finds more")
    example = "set any field, as in alignment.close_loops=false"
    parser.add_argument("--set", type=_assignment, action="append", default=[], metavar="FIELD=VALUE", help=example)


def _path(text: str) -> Path:
    # An unset shell variable must not stand for the current folder.
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text)


def _input(text: str) -> Path:
    # A path drops the dot of "./-", which names a file.
    return Path(text).absolute() if text != "-" and Path(text) == STANDARD_INPUT else _path(text)


def _words(known: Collection[str]) -> Callable[[str], list[str]]:
    def split(text: str) -> list[str]:
        words = list(dict.fromkeys(word.strip() for word in text.split(",")))
        if unknown := [word for word in words if word not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return words

    return split


def _assignment(text: str) -> tuple[str, str]:
    field, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form section.field=value")
    return field, value
