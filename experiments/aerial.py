"""The slides' table: what each regulariser and the LSTM bring under one training budget, beside ORB and `direct`.

python -m experiments.aerial --data FLIGHTS --photos STILLS --out DIR

The networks train on rendered flights, never on the clips that score them. Training and scoring both resume.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
from absl import flags

from experiments.benchmarks import opencv_baseline
from experiments.common import QUICK_FRAMES, QUICK_SHAPE, Experiment, launch, picture_grid, print_table
from japols_jax import aligning, pipeline
from japols_jax.cli.terminal import Stages
from japols_jax.cli.train import read_photos
from japols_jax.errors import InputError
from japols_jax.media.reading import read_clip
from japols_jax.media.tables import read_pairs
from japols_jax.media.truth import LabelledClip, find_clips
from japols_jax.metrics import landmark_scores
from japols_jax.sequence.config import REGULARISERS, SIZES, Method, NetworkConfig, TrainingConfig
from japols_jax.sequence.estimating import estimate_motion
from japols_jax.sequence.footage import WORKING_SHAPE, sample_runs, training_flights, working_frame
from japols_jax.sequence.inspecting import grad_cam, heat_overlay, loss_histogram, patch_losses
from japols_jax.sequence.learning import train_networks
from japols_jax.sequence.weights import load_weights, save_weights
from japols_jax.synthetic.flights import render_flight

PUBLISHED = {
    "Identity": 35.69, "ORB+RANSAC": 12.02, "BASE": 13.66, "REG-T": 9.95, "REG-P": 11.57, "REG-S": 11.44,
    "REG-ALL": 9.16, "LSTM": 14.10, "LSTM-REG-ALL": 8.77, "direct": None,
}  # fmt: skip
NETWORKS: dict[str, tuple[str, Method]] = {
    "BASE": ("none", "cnn"), "REG-T": ("temporal", "cnn"), "REG-P": ("spatial", "cnn"), "REG-S": ("scale", "cnn"),
    "REG-ALL": ("all", "cnn"), "LSTM": ("none", "lstm"), "LSTM-REG-ALL": ("all", "lstm"),
}  # fmt: skip
PICTURED = ("BASE", "REG-ALL", "LSTM-REG-ALL", "direct")
QUICK = TrainingConfig(NetworkConfig("regression", (4,), 8, 8, 32), steps=2, lstm_steps=1, clips=1, length=3)

ROWS = flags.DEFINE_multi_enum("rows", list(PUBLISHED), list(PUBLISHED), "The rows to measure.")
SIZE = flags.DEFINE_enum("size", "small", list(SIZES), "The networks: small, or paper for the slides' own sizes.")
STEPS = flags.DEFINE_integer("steps", 300, "Updates of each CNN. Each LSTM gets half as many.", lower_bound=2)
CLIPS = flags.DEFINE_integer("clips", TrainingConfig.clips, "Sequences in a batch.", lower_bound=1)
CNN_LENGTH = flags.DEFINE_integer("cnn_length", None, "Frames in a CNN's sequences.", 3, TrainingConfig.length)
FLIGHTS = flags.DEFINE_integer("flights", 32, "Rendered flights to train on, of 20 frames each.", lower_bound=1)
PHOTOS = flags.DEFINE_string("photos", None, "Aerial photographs to render the training flights over.")

Frames = Iterable[np.ndarray]
Opener = Callable[[], tuple[Frames, np.ndarray]]
"""Gives a clip's frames, which can be read repeatedly, and its landmarks."""


def clips(experiment: Experiment) -> dict[str, Opener]:
    def rendered(index: int) -> tuple[Frames, np.ndarray]:
        frames, shape = (QUICK_FRAMES, QUICK_SHAPE) if experiment.quick else (91, (720, 1280))
        flight = render_flight(
            4 * experiment.seed + index, frames=frames, shape=shape, rough=index > 1, compressed=True
        )
        return flight.frames, flight.landmarks

    def on_disk(clip: LabelledClip, pairs: Path) -> tuple[Frames, np.ndarray]:
        landmarks = read_pairs(pairs)
        first_pair_ends = int(landmarks[:, [0, 3]].max(1).min()) + 1
        return read_clip(clip.frames, end=first_pair_ends if experiment.quick else None), landmarks

    if not experiment.data:
        names = ["clear-1"] if experiment.quick else ["clear-1", "clear-2", "rough-1", "rough-2"]
        return {name: partial(rendered, index) for index, name in enumerate(names)}
    found = [(clip, clip.landmarks) for folder in experiment.data for clip in find_clips(folder) if clip.landmarks]
    if not found or len({clip.name for clip, _ in found}) < len(found):
        raise InputError("--data needs clips of different names, each with landmarks.pairs beside its frames")
    return {clip.name: partial(on_disk, clip, pairs) for clip, pairs in found}


def trained(
    experiment: Experiment, config: TrainingConfig, rows: Sequence[str], photos: Path | None
) -> dict[str, Path]:
    """The weights file of each network among the rows. An LSTM's file also serves the CNN beneath it."""
    files = {row: experiment.out / "training" / NETWORKS[row][0] / "weights.npz" for row in rows if row in NETWORKS}
    if not files:
        return files
    count, shape = (1, QUICK_SHAPE) if experiment.quick else (FLIGHTS.value, (720, 1280))
    flights = training_flights(count, read_photos(photos) if photos else [], config.seed, shape)
    runs = sample_runs(Stages()(flights, "rendering", count), config)
    for name, file in {NETWORKS[row][0]: file for row, file in files.items()}.items():
        lstm_steps = config.lstm_steps if any(NETWORKS[row] == (name, "lstm") for row in files) else 0
        variant = replace(config, regularisers=REGULARISERS[name], lstm_steps=lstm_steps)
        save_weights(train_networks(runs, variant, file.parent, Stages())[0], file)
    return files


def mosaic(experiment: Experiment, row: str, frames: Frames, weights: Path | None) -> np.ndarray:
    config = experiment.preset("default")
    if row in NETWORKS:
        alignment = aligning.align(frames, config, method=NETWORKS[row][1], weights=weights)
    else:
        alignment = aligning.align(frames, config)
    return next(pipeline.panoramas(alignment)).image


def mace(experiment: Experiment, row: str, clip: Opener, weights: Path | None) -> float:
    frames, landmarks = clip()
    steps: Iterable[np.ndarray | None]
    if row in ("Identity", "ORB+RANSAC"):
        # As in the slides, ORB sees the frames at the networks' size.
        scale = min(WORKING_SHAPE) / min(next(iter(frames)).shape[:2])
        method = "identity" if row == "Identity" else "orb"
        steps = opencv_baseline.steps((np.ascontiguousarray(frame[..., ::-1]) for frame in frames), method, scale)
    elif row in NETWORKS:
        steps = estimate_motion(frames, NETWORKS[row][1], weights)
    else:
        poses = aligning.align(frames, experiment.preset("default"), mosaic=False).poses
        steps = [pose.previous_from_frame for pose in poses]
    return landmark_scores(dict(enumerate(steps)), landmarks)["mace"]


def draw(experiment: Experiment, rows: Sequence[str], frames: Frames, files: Mapping[str, Path]) -> None:
    """The slides' three pictures, on one clip."""
    shown = [row for row in PICTURED if row in rows]
    if mosaics := {row: mosaic(experiment, row, frames, files.get(row)) for row in shown}:
        experiment.save_figure(picture_grid([mosaics]), "stitching")
    if networks := {row: load_weights(files[row]).for_method(NETWORKS[row][1]) for row in shown if row in files}:
        earlier, later = map(working_frame, islice(frames, 2))
        overlays = {row: heat_overlay(later, grad_cam(weights, earlier, later)) for row, weights in networks.items()}
        experiment.save_figure(picture_grid([overlays]), "grad-cam")
        losses = {row: patch_losses(weights, earlier, later, seed=experiment.seed) for row, weights in networks.items()}
        experiment.save_figure(loss_histogram(losses), "patch-losses")


def compare(experiment: Experiment, config: TrainingConfig, rows: Sequence[str], photos: Path | None = None) -> None:
    sources = clips(experiment)
    files = trained(experiment, config, rows, photos)
    scores: dict[str, dict[str, float | None]] = {row: {} for row in rows}
    for name, source in Stages()(sources.items(), "clips", len(sources)):
        clip = cache(source)
        for row in rows:
            key = [experiment.data, name, row, config, photos, experiment.preset("default")]
            scores[row][name] = experiment.resumed(key, partial(mace, experiment, row, clip, files.get(row)))
    means = {row: np.array(list(by_clip.values()), float).mean() for row, by_clip in scores.items()}
    table = ([row, *scores[row].values(), means[row], PUBLISHED[row]] for row in rows)
    print_table(["MACE", *sources, "mean", "slides, on their data"], table)
    experiment.save_results({"training": config, "photos": photos}, {"mace": means, "clips": scores})
    draw(experiment, rows, next(iter(sources.values()))()[0], files)


def run(experiment: Experiment) -> None:
    config = replace(SIZES[SIZE.value], steps=STEPS.value, lstm_steps=STEPS.value // 2)
    config = QUICK if experiment.quick else replace(config, clips=CLIPS.value, cnn_length=CNN_LENGTH.value)
    photos = Path(PHOTOS.value) if PHOTOS.value else None
    compare(experiment, replace(config, seed=experiment.seed), ROWS.value, photos)


if __name__ == "__main__":
    launch("aerial", run)
