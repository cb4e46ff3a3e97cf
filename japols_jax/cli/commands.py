"""One function for each command. Each checks what it can before it loads JAX, and returns the exit status."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from japols_jax import aligning
from japols_jax.cli import batch, choosing, live
from japols_jax.cli.arguments import STANDARD_INPUT
from japols_jax.cli.cache import use_compilation_cache
from japols_jax.cli.joining import is_first, same_checkpoints
from japols_jax.cli.rendering import steadying
from japols_jax.cli.terminal import BAD_INPUT, DAMAGED, DONE, Stages, complain, say
from japols_jax.config import PRESETS, Config, check_learnable, override
from japols_jax.errors import InputError
from japols_jax.media import summary
from japols_jax.media.folder import check_model_path, listed, output_folder
from japols_jax.media.given_masks import MaskFolder
from japols_jax.media.outputs import Outputs
from japols_jax.media.pictures import write_png
from japols_jax.media.reading import Clip, read_clip, read_mask
from japols_jax.media.report import About
from japols_jax.media.words import FILES
from japols_jax.model import Model
from japols_jax.results import Pose
from japols_jax.runtime.threads import begun

DEMO_FRAMES, DEMO_SHAPE = 48, (270, 480)


def run(args: Namespace) -> int:
    if args.masks and batch.is_batch(args):
        raise InputError("--masks belongs to one clip: give a single INPUT")
    config = _config(args)
    if batch.is_batch(args):
        _check_weights(config)
    return _each(args, partial(_run, config))


def _run(config: Config, args: Namespace) -> int:
    stages = Stages()
    clip, ignore = _footage(args)
    masks = MaskFolder(args.masks, clip) if args.masks else None
    clip.decode_once()  # while JAX loads
    if not is_first(args):
        _separate_block(args.out, args, clip, ignore, config, stages, masks)
        return DONE
    with _folder(args, clip) as folder:
        outputs = (_separate_block if args.process else _separate)(folder, args, clip, ignore, config, stages, masks)
    return _conclude(args, clip, outputs, stages)


def fit(args: Namespace) -> int:
    stages, config = Stages(), _config(args)
    clip, ignore = _footage(args)
    if is_first(args):
        check_model_path(args.out, _inputs(args), args.overwrite)
    checkpoint = args.out.parent / f"{args.out.name}.checkpoint"
    if args.process:
        same_checkpoints([checkpoint])
    use_compilation_cache()
    from japols_jax import pipeline
    from japols_jax.media.model_file import save

    model = pipeline.fit(clip, config, ignore=ignore, checkpoint=checkpoint, progress=stages)
    if not is_first(args):
        return DONE
    save(model, args.out)
    checkpoint.unlink(missing_ok=True)
    poses = [
        Pose(scene, "lost" if np.isnan(place).any() else "ok", None, None)
        for scene, path in enumerate(model.paths)
        for place in path
    ]
    _summarise([record.name for record in clip.records], poses, [], model.warnings)
    say(f"Wrote {args.out} in {stages.elapsed():.1f} s. Use it with japols apply.")
    return _status(clip)


def apply(args: Namespace) -> int:
    _config(args, PRESETS["default"])
    model, stop = cache(partial(_load, args.model)), live.Stop()
    if batch.is_batch(args):
        _check_weights(_config(args, model().config))  # A bad model is refused once, and not for each clip.
    work = partial(_apply, model, sys.stdout if args.json else None, stop)
    with (
        redirect_stdout(sys.stderr if args.json else sys.stdout),
        live.stopped_by_signals(stop) if STANDARD_INPUT in args.inputs else nullcontext(),
    ):
        return _each(args, work) or stop.status


def _apply(load: Callable[[], Model], lines: TextIO | None, stop: live.Stop, args: Namespace) -> int:
    stages = Stages()
    clip, ignore = _footage(args, stop)
    with _folder(args, clip) as folder:
        model = load()
        from japols_jax import pipeline

        config = _config(args, model.config)
        outputs = _outputs(folder, args, clip, config, stages)
        results = pipeline.separate(
            model,
            clip,
            config,
            ignore=ignore,
            backgrounds=outputs.backgrounds,
            progress=stages,
            **choosing.choice(args),
        )
        if clip.once:
            results = live.while_possible(results, folder, stop)
        outputs.add_separations(live.printed(results, clip, lines, stop) if lines else results)
        outputs.finish(pipeline.panoramas(model, args.projection), args.lock, **steadying(args))
    return _conclude(args, clip, outputs, stages)


def _load(path: Path) -> Model:
    use_compilation_cache()
    from japols_jax.media.model_file import load

    return load(path)


def align(args: Namespace) -> int:
    if args.weights and args.method == "direct":
        raise InputError("--method direct has no weights: add --method cnn or lstm, or leave --weights out")
    return _each(args, partial(_align, _config(args)))


def _align(config: Config, args: Namespace) -> int:
    stages = Stages()
    clip, ignore = _footage(args)
    with _folder(args, clip) as folder:
        outputs = _outputs(folder, args, clip, config, stages)
        if "stabilised" in args.save:
            clip.decode_once()
        # Tracking alone needs no JAX, and can finish in the time that it takes to load.
        if outputs.mosaic or args.method != "direct":
            use_compilation_cache()
        alignment = aligning.align(
            clip,
            config,
            method=args.method,
            weights=args.weights,
            ignore=ignore,
            mosaic=outputs.mosaic,
            progress=stages,
        )
        outputs.add_poses(alignment.poses)
        if alignment.model:
            from japols_jax import pipeline

            outputs.warnings += alignment.model.warnings
        panoramas = pipeline.panoramas(alignment, args.projection) if alignment.model else []
        outputs.finish(panoramas, args.lock, **steadying(args))
    return _conclude(args, clip, outputs, stages)


def score(args: Namespace) -> int:
    _print_score(args.results, args.truth, overlap=args.overlap)
    return DONE


def demo(args: Namespace) -> int:
    from japols_jax.synthetic.clips import render

    stages, config = Stages(), _config(args)
    args.save = list(dict.fromkeys(["masks", *args.save]))
    _check_lock(args, range(DEMO_FRAMES))
    patterns = ["input/*.png", "truth/masks/*.png", *(FILES[word] for word in args.save)]
    with output_folder(args.out, patterns, [], args.overwrite) as folder:
        rendered = render("pan", frames=DEMO_FRAMES, shape=DEMO_SHAPE, seed=0)
        (folder / "truth").mkdir()
        for index in stages(range(DEMO_FRAMES), "render", DEMO_FRAMES):
            write_png(folder / "input" / f"{index:05d}.png", rendered.frames[index])
            write_png(folder / "truth" / "masks" / f"{index:05d}.png", rendered.masks[index])
        clip = read_clip(folder / "input")
        outputs = _separate(folder, args, clip, None, config, stages)
    status = _conclude(args, clip, outputs, stages)
    say(f"The rendered clip is in {args.out / 'input'}. Its score against {args.out / 'truth'}:")
    _print_score(args.out, args.out / "truth")
    return status


def _separate(
    folder: Path,
    args: Namespace,
    clip: Clip,
    ignore: np.ndarray | None,
    config: Config,
    stages: Stages,
    masks: MaskFolder | None = None,
) -> Outputs:
    use_compilation_cache()
    from japols_jax import pipeline

    outputs = _outputs(folder, args, clip, config, stages)
    model, separations = pipeline.run(
        clip, config, ignore=ignore, masks=masks, progress=stages, **_wanted(args, outputs)
    )
    outputs.warnings += model.warnings
    # One thread paints a panorama, and the others have the frames to separate.
    panoramas = begun(pipeline.panoramas(model, args.projection)) if outputs.mosaic else []
    outputs.add_separations(separations)
    outputs.finish(panoramas, args.lock, **steadying(args))
    return outputs


def _separate_block(
    folder: Path,
    args: Namespace,
    clip: Clip,
    ignore: np.ndarray | None,
    config: Config,
    stages: Stages,
    masks: MaskFolder | None,
) -> Outputs:
    """`_separate` as one of several processes. All write in the first one's `folder`, and it does the rest."""
    from japols_jax import cluster, pipeline

    folder = cluster.shared_folder(args.out, folder)
    outputs = _outputs(folder, args, clip, config, stages)
    model, own = pipeline.run(
        clip, config, ignore=ignore, masks=masks, split=True, progress=stages, **_wanted(args, outputs)
    )
    blocks = cluster.gather(outputs.write_block(own, cluster.block(len(clip.records))))
    if is_first(args):
        outputs.warnings += model.warnings
        outputs.add_blocks(blocks)
        outputs.finish(pipeline.panoramas(model, args.projection), args.lock, **steadying(args))
    return outputs


def _wanted(args: Namespace, outputs: Outputs) -> dict[str, Any]:
    return {"backgrounds": outputs.backgrounds, "pictures": outputs.pictures, **choosing.choice(args)}


def _config(args: Namespace, otherwise: Config | None = None) -> Config:
    fields = dict(args.set)
    if getattr(args, "sensitivity", None) is not None:
        fields["foreground.sensitivity"] = args.sensitivity
    config = override(otherwise if otherwise and not args.preset else PRESETS[args.preset], fields)
    if args.command != "apply":
        check_learnable(config)
    return config


def _check_weights(config: Config) -> None:
    """Refuse once, and not for each clip of a batch, pretrained networks that cannot be had."""
    if config.pretrained.any:
        from japols_jax import pipeline

        pipeline.pretrained_stage(config)


def _each(args: Namespace, work: batch.Work) -> int:
    if STANDARD_INPUT in args.inputs and len(args.inputs) > 1:
        raise InputError("standard input cannot be part of a batch: give - as the only INPUT")
    if args.process and args.command != "run" and not batch.is_batch(args):
        raise InputError(f"{args.command} shares out whole clips: give several, or leave --coordinator out")
    if choosing.choice(args) and (STANDARD_INPUT in args.inputs or batch.is_batch(args)):
        raise InputError("--only and --keep take the ids of one clip: give one video or folder of frames")
    return batch.each(args, work)


def _footage(args: Namespace, stop: live.Stop | None = None) -> tuple[Clip, np.ndarray | None]:
    picking = {"start": args.start, "end": args.end, "step": args.step}
    if args.input != STANDARD_INPUT:
        clip = read_clip(args.input, **picking)
    elif stop is None:
        raise InputError(f"{args.command} cannot read standard input: save it to a file, or use japols apply")
    elif "stabilised" in args.save:
        raise InputError("the stabilised video needs a second pass, which a stream cannot give: leave it out of --save")
    else:
        clip = live.read_standard_input(picking, stop)
    return clip, read_mask(args.ignore, clip.shape) if args.ignore else None


def _inputs(args: Namespace) -> list[Path]:
    return [path for name in ("input", "ignore", "masks", "model", "weights") if (path := getattr(args, name, None))]


def _folder(args: Namespace, clip: Clip) -> AbstractContextManager[Path]:
    if args.lock is not None and not (clip.picked.start <= args.lock <= clip.picked[-1] and clip.reaches(args.lock)):
        _check_lock(args, clip.picked[: clip.expected])
    return output_folder(args.out, [FILES[word] for word in args.save], _inputs(args), args.overwrite, args.job)


def _check_lock(args: Namespace, frames: range) -> None:
    if args.lock is not None and not frames[0] <= args.lock <= frames[-1]:
        raise InputError(f"--lock {args.lock} is outside the clip: choose a frame from {frames[0]} to {frames[-1]}")


def _outputs(folder: Path, args: Namespace, clip: Clip, config: Config, stages: Stages) -> Outputs:
    title = str(Path(*clip.path.parts[-2:])) if "input" in args else "Demo: a rendered pan"
    about = About(title, args.typed, dict(_flattened(asdict(config))), stages.timings, args.command != "apply")
    if not clip.once:
        again, out = choosing.command_for_clean(args), choosing.sibling_of_out(args)
        about = replace(about, again=again, out=out, chosen=bool(choosing.choice(args)))
    return Outputs(folder, args.save, clip, about, stages, replacing=bool(listed(args.out)))


def _flattened(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in tree.items():
        yield from _flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def _conclude(args: Namespace, clip: Clip, outputs: Outputs, stages: Stages) -> int:
    if outputs.all_lost:
        cause = (
            f"this looks like another place than {args.model} shows; fit a model on footage of this one"
            if args.command == "apply"
            else "nothing in the picture can be followed; give footage with some detail"
        )
        raise InputError(f"every frame is lost, as {args.out / FILES['transforms']} records: {cause}")
    _summarise(outputs.names, outputs.poses, outputs.shares, outputs.warnings + outputs.notes)
    if outputs.objects:
        say(f"Found {summary.counted(outputs.objects, 'object')}.")
    written = [word for word in args.save if word not in outputs.failures.causes]
    names = ", ".join(FILES[word].removesuffix("*.png") for word in written)
    say(f"Wrote {names} in {args.out} ({stages.elapsed():.1f} s).")
    if "report" in written:
        say(f"Open {args.out / FILES['report']} to see the result.")
    args.summary = " ".join([*summary.findings(outputs.names, outputs.poses, outputs.shares), *outputs.troubles])
    status = _status(clip)
    for line in outputs.failed:
        complain(f"{args.out}: {line}")
    return BAD_INPUT if outputs.failed else status


def _summarise(names: Sequence[str], poses: Sequence[Pose], shares: Sequence[float], warnings: Sequence[str]) -> None:
    for line in [" ".join(summary.findings(names, poses, shares)), *summary.troubles(names, poses), *warnings]:
        say(line)


def _status(clip: Clip) -> int:
    if clip.damage:
        complain(f"{clip.damage}; the results hold the {summary.counted(len(clip.records), 'readable frame')}")
    return DAMAGED if clip.damage else DONE


def _print_score(results: Path, truth: Path, **options: float) -> None:
    from japols_jax.media import scoring

    say(json.dumps(scoring.score(results, truth, **options)))
