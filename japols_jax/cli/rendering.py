"""The flags for panoramas and for the stabilised video."""

import argparse
from collections.abc import Callable

from japols_jax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    surfaces = ("auto", "plane", "sphere")
    listing = "the panorama's surface: auto (default), plane, sphere"
    parser.add_argument("--projection", choices=surfaces, default="auto", metavar="NAME", help=listing)
    parser.add_argument("--full-size", action="store_true", help="also write panorama.tif, with no 12-megapixel limit")
    parser.add_argument("--lock", type=int, metavar="N", help="hold the stabilised video still on frame N")
    parser.add_argument("--smoothing", type=_between(0.05, 60), metavar="SECONDS", help="of its path; default 0.5")
    parser.add_argument("--max-crop", type=_between(0, 50), metavar="PERCENT", help="of its width; default 25")


def checked(args: argparse.Namespace) -> argparse.Namespace:
    """Refuse the stabiliser's flags without its video, and add `--full-size` to what is saved."""
    if "projection" not in args:
        return args
    for flag, value in (("--lock", args.lock), ("--smoothing", args.smoothing), ("--max-crop", args.max_crop)):
        if value is not None and "stabilised" not in args.save:
            raise InputError(f"{flag} only affects the stabilised video: add stabilised to --save")
    if args.full_size:
        args.save = [*args.save, "full-size"]
    return args


def steadying(args: argparse.Namespace) -> dict[str, float]:
    """The keywords of `steady_views` that were given."""
    given = {"smoothing": args.smoothing, "most_crop": args.max_crop and args.max_crop / 100}
    return {name: value for name, value in given.items() if value is not None}


def _between(low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= float(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not from {low} to {high}")
        return float(text)

    return number
