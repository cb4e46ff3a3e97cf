"""Train the network that fuses evidence into masks, on rendered clips alone.

    python -m experiments.train_masks --photos FOLDER --photos FOLDER --out DIR

Writes DIR/weights.npz, which ships as japols_jax/segmentation/weights.npz. Every stage resumes.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl import app, flags
from tqdm import tqdm

from experiments.renderer.layered import random_clip
from japols_jax.background.prediction import Prediction, chart_arrays
from japols_jax.background.survey import pick_samples
from japols_jax.cli.train import read_photos
from japols_jax.config import Config
from japols_jax.errors import InputError
from japols_jax.geometry.homography import Shape, coarse_shape, pixel_grid
from japols_jax.imaging.contrast import contrast_gain
from japols_jax.imaging.resampling import resize
from japols_jax.imaging.views import views
from japols_jax.motion import features
from japols_jax.motion.measuring import measure_motion, recall_motion
from japols_jax.pipeline import learn_atlas
from japols_jax.runtime.atomic import atomic
from japols_jax.runtime.threads import first_alone
from japols_jax.runtime.training import Checkpoint, Trained, train
from japols_jax.segmentation import network
from japols_jax.segmentation.segmenting import pack
from japols_jax.segmentation.step import Frames, network_logits, predict_backgrounds
from japols_jax.streams import in_memory
from japols_jax.tracking.poses import Tracked
from japols_jax.tracking.tracker import track

FRAMES, EXAMPLES = 24, 8
"""Of each clip."""


class Round(NamedTuple):
    """One rise and fall of the learning rate."""

    steps: int
    rate: float
    weight_decay: float
    dropout: float
    """The share of each inner layer's input channels that a step leaves out."""
    evidence_dropout: float
    """The same for the coarse evidence."""
    missed: float
    """What a missed pixel costs, against a false alarm. F is best where more than the likely half is marked."""


ROUNDS = (Round(14000, 5e-3, 0.03, 0, 0, 2), Round(1500, 5e-3, 0.1, 0.2, 0, 2), Round(2200, 3e-3, 0.1, 0.1, 0.06, 1.6))
"""The first leaves a network that fits the renderer's quirks. Dropout then gains 0.03 in F on real clips."""


class Kind(NamedTuple):
    """A kind of clip."""

    shape: Shape
    dull: float
    """The share that is likely to be grey, foggy or blurred."""


LARGE, SMALL = Kind((240, 376), 0.1), Kind((156, 248), 0.6)
MIX = (LARGE, LARGE, LARGE, SMALL, SMALL)
"""The frames of one step. The clips are rendered in the same proportions."""


def example_type(shape: Shape) -> np.dtype:
    cells = coarse_shape(shape)
    pictures = [(name, np.uint8, (*shape, 3)) for name in ("frame", "background")]
    places = [(name, np.uint8, cells) for name in ("noise", "trust")]
    rest = [("motion", np.int8, (*cells, features.CHANNELS)), ("truth", bool, shape), ("new_footage", bool)]
    return np.dtype(pictures + places + rest)


def examples_of(seed: int, kind: Kind, photos: Sequence[np.ndarray]) -> np.ndarray:
    """What the pipeline's stages hand to the network for a few frames of one rendered clip, with their truth."""
    rng, config, examples = np.random.default_rng([seed, 1]), Config(), []
    clip = random_clip(seed, photos, FRAMES, kind.shape, dull=rng.random() < kind.dull)
    try:
        survey = pick_samples(measure_motion(track(views(clip.frames, config.lines)), config.foreground), config)
    except InputError:
        return np.zeros(0, example_type(kind.shape))
    atlas, poses = learn_atlas(survey, config, in_memory)
    placed = map(Tracked, views(clip.frames, config.lines), poses)
    moving = list(recall_motion(placed, survey.motion, config.foreground))
    for index in rng.choice(FRAMES, EXAMPLES, replace=False):
        if not poses[index].recognised:
            continue
        chart = atlas.charts[poses[index].chart]
        frames = pack([moving[index]], chart.chart_from_scene, survey.overlay)[0]
        background, noise, trust = (
            np.array(part[0]) for part in predict_backgrounds(chart_arrays(chart), frames, config)
        )
        frame, truth, motion, new_footage = (
            frames.colour[0],
            clip.masks[index].copy(),
            frames.motion[0],
            rng.random() < 0.1,
        )
        if new_footage:
            another_day(rng, clip, frame, truth, background, trust)
        blind = rng.random()
        motion *= blind >= (0.4 if new_footage else 0.02)
        trust *= blind <= 0.97
        examples.append((frame, background, noise * (trust > 0), trust, motion, truth, new_footage))
    return np.array(examples, example_type(kind.shape))


def another_day(rng, clip, frame, truth, background, trust) -> None:
    """Make a frame look like a later visit: things have come and gone, the light differs, part of the view is new."""
    background[:] = cv2.LUT(background, (255 * np.linspace(0, 1, 256) ** rng.uniform(0.85, 1.15)).astype(np.uint8))
    if rng.random() < 0.4:
        across = (pixel_grid(trust.shape) / trust.shape[::-1] - 0.5) @ rng.normal(size=2)
        trust *= across < np.quantile(across, rng.uniform(0.5, 0.95))
    for picture in (frame, background):
        other, shift = rng.integers(FRAMES), rng.integers(0, truth.shape)
        cutout, pixels = (np.roll(part[other], shift, (0, 1))[:, ::-1] for part in (clip.masks, clip.frames))
        if rng.random() < 0.7 and cutout.mean() < 0.15:
            cutout = cutout & ~truth
            picture[cutout] = pixels[cutout]
            truth |= cutout & (resize(trust, truth.shape) > 80)


def render_examples(folder: Path, seeds: range, mix: Sequence[Kind], photos) -> dict[Kind, list[tuple[Path, int]]]:
    """Each kind's examples, by file and row."""

    def render(seed: int) -> tuple[Kind, Path]:
        kind, path = mix[seed % len(mix)], folder / f"{seed}.raw"
        if not path.exists():
            with atomic(path) as temporary:
                examples_of(seed, kind, photos).tofile(temporary)
        return kind, path

    folder.mkdir(parents=True, exist_ok=True)
    examples = {kind: [] for kind in mix}
    for kind, path in tqdm(first_alone(render, seeds), "rendering", len(seeds)):
        examples[kind] += [(path, row) for row in range(path.stat().st_size // example_type(kind.shape).itemsize)]
    return examples


def batch_at(examples, mix: Sequence[Kind], seed: int, step: int) -> list:
    """For each kind: the network's two inputs, the truth, and each pixel's weight in the loss."""
    rng, batch = np.random.default_rng([seed, step]), []
    for kind, files in examples.items():
        dtype, chosen = example_type(kind.shape), rng.integers(len(files), size=mix.count(kind))
        rows = [np.fromfile(path, dtype, 1, offset=row * dtype.itemsize)[0] for path, row in (files[i] for i in chosen)]
        batch.append(jax.tree.map(lambda *parts: np.stack(parts), *(augmented(rng, row) for row in rows)))
    return batch


def augmented(rng, example) -> tuple[Frames, Prediction, np.ndarray, np.ndarray]:
    """Recolour the two pictures alike, and mirror everything half of the time."""
    parts = {name: example[name] for name in example.dtype.names if name != "new_footage"}
    mixing = np.eye(3)[rng.permutation(3) if rng.random() < 0.3 else np.arange(3)]
    mixing = (mixing + rng.uniform(-0.3, 0.4) * (1 / 3 - mixing)) * rng.uniform(0.8, 1.15)
    for name in ("frame", "background"):
        parts[name] = cv2.transform(parts[name], mixing)
    if rng.random() < 0.5:
        parts = {name: cv2.flip(part.view(np.uint8), 1).view(part.dtype) for name, part in parts.items()}
        motion = parts["motion"]
        motion[..., [features.NEAR_FLOW.start, features.FAR_FLOW.start]] *= -1
        motion[..., features.CHANGE] = motion[..., features.CHANGE][..., [1, 0, 3, 2]]
    contrast = np.float32(contrast_gain(cv2.cvtColor(parts["frame"], cv2.COLOR_RGB2GRAY)))
    frame = Frames(parts["frame"], None, parts["motion"], None, contrast, example["new_footage"])
    prediction = Prediction(parts["background"], parts["noise"], parts["trust"])
    return frame, prediction, parts["truth"], pixel_weights(parts["truth"])


def pixel_weights(truth: np.ndarray) -> np.ndarray:
    """More on a small mover's pixels, which would otherwise cost nothing to miss."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(truth.view(np.uint8))
    weights = np.sqrt(60 / stats[:, 4].clip(1)).clip(1, 4).astype(np.float32)
    weights[0] = 1
    return weights[labels]


def initial_weights(seed: int) -> dict[str, np.ndarray]:
    rng, weights = np.random.default_rng(seed), {}
    for name, (inputs, outputs) in network.layer_shapes().items():
        # Residual branches and the head start small, so that the signal keeps its size through the net.
        gain = 0.2 if name.endswith("b") or name.startswith(("up", "head")) else 1
        weights[name] = rng.normal(0, gain / inputs**0.5, (inputs, outputs)).astype(np.float32)
        weights[f"{name}_bias"] = np.zeros(outputs, np.float32)
    return weights


def loss(weights, batch, missed: float = 1) -> jax.Array:
    """Cross-entropy, plus one less each frame's soft F, so that a small object counts as much as a large one."""
    losses = []
    for frames, predictions, truth, costs in batch:
        logits, truth = network_logits(weights, frames, predictions), truth.astype(jnp.float32)
        found, costs = jax.nn.sigmoid(logits), costs * (1 + (missed - 1) * truth)
        hits, errors = ((costs * part).sum((1, 2)) for part in (found * truth, jnp.abs(found - truth)))
        # Written out, because optax's uses log1p, for which XLA has no vector code on a CPU.
        entropy = jnp.maximum(logits, 0) - logits * truth + jnp.log(1 + jnp.exp(-jnp.abs(logits)))
        entropy = (costs * entropy).mean((1, 2))
        losses.append(3 * entropy + errors / (2 * hits + errors + 100))
    return jnp.concatenate(losses).mean()


def kept_inputs(settings: Round, seed: int, step: int) -> dict[str, np.ndarray]:
    """Dropout of whole channels, as a factor on the rows of each layer's matrix."""
    rng, factors = np.random.default_rng([seed, step, 1]), {}
    for name, (inputs, _) in network.layer_shapes().items():
        if name not in ("fine", "head"):
            share = settings.evidence_dropout if name == "coarse" else settings.dropout
            taps = 9 if name.startswith(("down", "up")) else 4 if name.startswith("shrink") else 1
            factors[name] = np.tile((rng.random(inputs // taps) > share) / (1 - share), taps)[:, None].astype("f4")
    return factors


def train_round(weights, examples, mix: Sequence[Kind], settings: Round, seed: int, checkpoint: Checkpoint) -> Trained:
    def batch(step: int) -> tuple:
        return kept_inputs(settings, seed, step), batch_at(examples, mix, seed, step)

    def dropped_loss(weights, batch) -> jax.Array:
        factors, frames = batch
        return loss(weights | {name: weights[name] * kept for name, kept in factors.items()}, frames, settings.missed)

    peak, warm_up = settings.rate, min(100, settings.steps // 30 + 1)
    ramps = [optax.linear_schedule(0, peak, warm_up), optax.linear_schedule(peak, 0, settings.steps - warm_up)]
    muon = optax.contrib.muon(optax.join_schedules(ramps, [warm_up]), weight_decay=settings.weight_decay)
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), muon)
    return train(weights, dropped_loss, optimiser, batch, settings.steps, checkpoint=checkpoint, progress=tqdm)


def train_masks(out: Path, photos, clips: int, seed: int, rounds=ROUNDS, mix: Sequence[Kind] = MIX) -> Trained:
    examples = render_examples(out / "examples", range(seed * 10**6, seed * 10**6 + clips), mix, photos)
    trained = Trained(initial_weights(seed), np.zeros(0))
    for number, settings in enumerate(rounds):
        run = {"clips": clips, "rounds": rounds[: number + 1], "seed": seed}
        checkpoint = Checkpoint(out / f"round-{number}.npz", run, 500)
        trained = train_round(trained.params, examples, mix, settings, seed + (number > 0), checkpoint)
    np.savez(out / "weights.npz", **{name: array.astype(np.float16) for name, array in trained.params.items()})
    return trained


def main(_) -> None:
    photos = [photo for folder in PHOTOS.value for photo in read_photos(Path(folder))]
    trained = train_masks(Path(OUT.value), photos, CLIPS.value, SEED.value)
    print(f"loss {trained.losses[-200:].mean():.3f}; wrote {Path(OUT.value, 'weights.npz')}")


if __name__ == "__main__":
    OUT = flags.DEFINE_string("out", None, "Where the examples, the checkpoint and the weights go.", required=True)
    PHOTOS = flags.DEFINE_multi_string("photos", [], "A folder of photographs to cut scenery and textures from.")
    CLIPS = flags.DEFINE_integer("clips", 1300, "Clips to render.")
    SEED = flags.DEFINE_integer("seed", 0, "Seeds the clips, the weights and the batches.")
    app.run(main)
