"""`japols train`: the sequence networks, without labels."""

import zlib
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from math import inf
from pathlib import Path

from japols_jax.cli.joining import is_first, same_checkpoints
from japols_jax.errors import InputError
from japols_jax.sequence.config import REGULARISERS, SIZES, TrainingConfig

FLIGHTS = 48


def _number(kind: type, least: float, most: float = inf) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) < most:
            raise ArgumentTypeError(f"{text} is not at least {least}" + (f" and under {most}" if most < inf else ""))
        return value

    return number


def add_arguments(parser: ArgumentParser) -> None:
    small, add = SIZES["small"], parser.add_argument
    add("videos", nargs="*", type=Path, metavar="INPUT", help="videos or folders of images; none: rendered flights")
    add("--out", type=Path, required=True, metavar="DIR", help="for weights.npz, plots and checkpoints; resumes")
    add("--photos", type=Path, metavar="DIR", help="aerial photographs to render the flights over")
    add("--flights", type=_number(int, 1), metavar="N", help=f"flights to render ({FLIGHTS}; with INPUT, none)")
    add("--size", choices=SIZES, default="small", metavar="NAME", help="small (default), or paper: the slides' BASE")
    add("--regularisers", choices=REGULARISERS, default="all", metavar="NAME", help=", ".join(REGULARISERS) + " (all)")
    add("--steps", type=_number(int, 1), metavar="N", help=f"updates of the CNN (small: {small.steps})")
    add("--lstm-steps", type=_number(int, 0), metavar="N", help=f"updates of the LSTM (small: {small.lstm_steps})")
    add("--clips", type=_number(int, 1), metavar="N", help=f"sequences in a batch, shared by devices ({small.clips})")
    add("--learning-rate", type=_number(float, 1e-9), metavar="X", help=f"at its peak (small: {small.learning_rate})")
    add("--seed", type=_number(int, 0, 2**31), metavar="N", help="for the flights, the start and the batches (0)")


def _config(args: Namespace) -> TrainingConfig:
    given = {name: getattr(args, name) for name in ("steps", "lstm_steps", "clips", "learning_rate", "seed")}
    changes = {name: value for name, value in given.items() if value is not None}
    return replace(SIZES[args.size], regularisers=REGULARISERS[args.regularisers], **changes)


def main(args: Namespace) -> int:
    """Train, or resume, and write the weights and the plots. Returns the exit status."""
    from japols_jax.cli.cache import use_compilation_cache
    from japols_jax.cli.commands import DAMAGED, DONE
    from japols_jax.cli.terminal import Stages, complain, say
    from japols_jax.media.reading import read_clip

    config, stages, result = _config(args), Stages(), args.out / "weights.npz"
    clips = [read_clip(path) for path in args.videos]
    photos = read_photos(args.photos) if args.photos else []
    if result.exists() and not (args.out / "checkpoint-cnn.npz").exists():
        raise InputError(f"{result} exists and there is no run to resume; move it, or choose another --out")
    args.out.mkdir(parents=True, exist_ok=True)

    use_compilation_cache()
    from japols_jax.sequence.footage import sample_runs, training_flights
    from japols_jax.sequence.inspecting import save_plots
    from japols_jax.sequence.learning import train_networks
    from japols_jax.sequence.weights import save_weights

    count = args.flights or (FLIGHTS if photos or not clips else 0)
    videos = chain(clips, training_flights(count, photos, config.seed))
    runs = sample_runs(stages(videos, "gathering footage", len(clips) + count), config)
    if args.process:
        from japols_jax import cluster

        cluster.agree([zlib.crc32(run.tobytes()) for run in runs], cluster.OTHER_FOOTAGE)
        same_checkpoints(args.out.glob("checkpoint-*.npz"))
    try:
        weights, curves = train_networks(runs, config, args.out, stages)
    except FloatingPointError as error:
        raise InputError(str(error)) from error
    if is_first(args):
        save_weights(weights, result)
        save_plots(weights, curves, runs[0], args.out)
        say(f"Trained on {sum(map(len, runs))} frames in {stages.elapsed():.0f} s.")
        say(f"Use it: japols align INPUT --out DIR --method {list(curves)[-1]} --weights {result}")
    damages = [clip.damage for clip in clips if clip.damage]
    for damage in damages:
        complain(f"{damage}; training used the readable frames")
    return DAMAGED if damages else DONE


def read_photos(folder: Path) -> list:
    """The images in a folder, as uint8 RGB arrays."""
    from japols_jax.media.images import list_images, open_image

    if not folder.is_dir() or not (paths := list_images(folder)):
        raise InputError(f"{folder} is not a folder with images in it; give --photos a folder of aerial photographs")
    return [open_image(path).pixels() for path in paths]
