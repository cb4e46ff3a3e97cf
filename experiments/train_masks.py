"""Train the network that fuses evidence into masks, on rendered clips alone.

    python -m experiments.train_masks --photos FOLDER --out DIR

Writes DIR/weights.npz, which ships as japols_jax/foreground/weights.npz. Both stages resume.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl import app, flags
from tqdm import tqdm

from experiments.renderer.layered import random_clip
from japols_jax.background.atlas import learn_atlas
from japols_jax.background.survey import survey
from japols_jax.config import Config
from japols_jax.errors import InputError
from japols_jax.geometry.homography import pixel_grid
from japols_jax.imaging.resampling import resize
from japols_jax.imaging.views import views
from japols_jax.media.reading import read_clip
from japols_jax.motion import motion
from japols_jax.progress import silent
from japols_jax.runtime.atomic import atomic
from japols_jax.runtime.threads import in_parallel
from japols_jax.runtime.training import Checkpoint, train
from japols_jax.segmentation import network
from japols_jax.segmentation.evidence import Evidence, as_cells, by_cell, gather
from japols_jax.tracking.tracker import track

OUT = flags.DEFINE_string("out", None, "Where the examples, the checkpoint and the weights go.", required=True)
PHOTOS = flags.DEFINE_string("photos", None, "A folder of photographs to cut textures from.")
CLIPS = flags.DEFINE_integer("clips", 1000, "Clips to render.")
STEPS = flags.DEFINE_integer("steps", 10000, "Training steps.")
BATCH = flags.DEFINE_integer("batch", 4, "Frames in a step.")
SEED = flags.DEFINE_integer("seed", 0, "Seeds the clips, the weights and the batches.")

SHAPE, FRAMES, EXAMPLES = (240, 424), 24, 8
EXAMPLE = np.dtype(
    [(name, np.uint8, (*SHAPE, 3)) for name in ("frame", "background", "shifted")]
    + [("likeness", np.uint8, SHAPE), ("truth", bool, SHAPE), ("place", np.uint8, (*motion.coarse_shape(SHAPE), 4))]
    + [("motion", np.int8, (*motion.coarse_shape(SHAPE), motion.CHANNELS))]
)


def examples_of(seed: int, photos: list[np.ndarray]) -> np.ndarray:
    """The evidence that the pipeline gathers on a few frames of one rendered clip, with their truth."""
    rng, clip = np.random.default_rng(seed), random_clip(seed, photos, frames=FRAMES, shape=SHAPE)
    config, examples = Config(), []
    try:
        seen = survey(track(views(clip.frames, config.lines)), config)
    except InputError:
        return np.zeros(0, EXAMPLE)
    atlas, fixes = learn_atlas(seen.samples, seen.fixes, config, silent)
    for index in range(rng.integers(FRAMES // EXAMPLES), FRAMES, FRAMES // EXAMPLES):
        frame, truth, maps, fix = clip.frames[index], clip.masks[index], np.asarray(seen.maps[index]), fixes[index]
        if not fix.recognised:
            continue
        expected = atlas.expect(frame, motion.unsuspected(maps), replace(fix, settled=False), config)
        background, quality, new_footage = expected.background, expected.quality, rng.random() < 0.12
        if new_footage:
            frame, truth, background, quality = another_day(rng, clip, index, background, quality)
        blind = rng.random()
        if blind < (0.4 if new_footage else 0.02):
            maps = np.zeros_like(maps)
        elif blind > 0.97:
            quality = np.zeros_like(quality)
        evidence = gather(frame, maps, background, quality, new_footage)._asdict() | {"truth": truth}
        examples.append(tuple(evidence[name] for name in EXAMPLE.names))
    return np.array(examples, EXAMPLE)


def another_day(rng, clip, index, background, quality):
    """Make a frame look like a later visit: things have come and gone, the light differs, part of the view is new."""
    frame, truth = clip.frames[index].copy(), clip.masks[index].copy()
    background = cv2.LUT(background, (255 * np.linspace(0, 1, 256) ** rng.uniform(0.9, 1.1)).astype(np.uint8))
    if rng.random() < 0.4:
        across = (pixel_grid(quality.shape[:2]) / quality.shape[1::-1] - 0.5) @ rng.normal(size=2)
        quality = quality * (across < np.quantile(across, rng.uniform(0.5, 0.95)))[..., None]
    trusted = resize(quality[..., 1], SHAPE) > 80
    for picture in (frame, background):
        other, shift = rng.integers(FRAMES), rng.integers(0, SHAPE)
        cutout, pixels = (np.roll(part[other], shift, (0, 1))[:, ::-1] for part in (clip.masks, clip.frames))
        if rng.random() < 0.7 and cutout.mean() < 0.15:
            cutout = cutout & ~truth
            picture[cutout] = pixels[cutout]
            truth |= cutout & trusted
    return frame, truth, background, quality


def render_examples(folder: Path, seeds: range, photos: list[np.ndarray]) -> list[tuple[Path, int]]:
    """Each example's file and row."""

    def render(seed: int) -> Path:
        path = folder / f"{seed}.npy"
        if not path.exists():
            with atomic(path) as temporary, temporary.open("wb") as file:
                np.save(file, examples_of(seed, photos))
        return path

    folder.mkdir(parents=True, exist_ok=True)
    paths = list(tqdm(in_parallel(render, seeds), "rendering", len(seeds)))
    return [(path, row) for path in paths for row in range(len(np.load(path, mmap_mode="r")))]


def batch_at(examples, seed: int, size: int, step: int) -> tuple[network.Cells, np.ndarray]:
    rng = np.random.default_rng([seed, step])
    chosen = (examples[index] for index in rng.integers(len(examples), size=size))
    batch = [augmented(rng, np.load(path, mmap_mode="r")[row]) for path, row in chosen]
    cells = [as_cells(Evidence(*(one[name] for name in Evidence._fields))) for one in batch]
    truth = np.stack([by_cell(one["truth"].view(np.uint8)) for one in batch])
    return network.Cells(*map(np.stack, zip(*cells, strict=True))), truth


def augmented(rng, example) -> dict[str, np.ndarray]:
    """Recolour the pictures alike, and mirror everything half of the time."""
    parts = {name: example[name] for name in EXAMPLE.names}
    mixing = np.eye(3)[rng.permutation(3) if rng.random() < 0.3 else np.arange(3)]
    mixing = (mixing + rng.uniform(-0.3, 0.4) * (1 / 3 - mixing)) * rng.uniform(0.8, 1.15)
    for name in ("frame", "background", "shifted"):
        parts[name] = cv2.transform(parts[name], mixing)
    if rng.random() < 0.5:
        parts = {name: cv2.flip(part.view(np.uint8), 1).view(part.dtype) for name, part in parts.items()}
        maps = parts["motion"]
        maps[..., [motion.NEAR_FLOW.start, motion.FAR_FLOW.start]] *= -1
        maps[..., motion.CHANGE] = maps[..., motion.CHANGE][..., [1, 0, 3, 2]]
    return parts


def initial_weights(seed: int) -> dict[str, np.ndarray]:
    rng, weights = np.random.default_rng(seed), {}
    for name, (inputs, outputs) in network.layer_shapes().items():
        # Residual branches and the head start small, so that the signal keeps its size through the net.
        gain = 0.2 if name.endswith("b") or name.startswith(("up", "head")) else 1
        weights[name] = rng.normal(0, gain / inputs**0.5, (inputs, outputs)).astype(np.float32)
        weights[f"{name}_bias"] = np.zeros(outputs, np.float32)
    return weights


def loss(weights, batch) -> jax.Array:
    """Cross-entropy, plus one less each frame's soft F, so that a small object counts as much as a large one."""
    cells, truth = batch
    rows, columns = motion.coarse_shape(SHAPE)
    odds, truth = (part[:, :rows, :columns] for part in (network.log_odds(weights, cells), truth.astype(jnp.float32)))
    found = jax.nn.sigmoid(odds)
    soft_f = (2 * (found * truth).sum((1, 2, 3)) + 100) / ((found + truth).sum((1, 2, 3)) + 100)
    return 3 * optax.sigmoid_binary_cross_entropy(odds, truth).mean() + 1 - soft_f.mean()


def main(_) -> None:
    out, steps, seed = Path(OUT.value), STEPS.value, SEED.value
    photos = [next(iter(read_clip(path))) for path in sorted(Path(PHOTOS.value).iterdir())] if PHOTOS.value else []
    examples = render_examples(out / "examples", range(seed * 10**6, seed * 10**6 + CLIPS.value), photos)
    rate = optax.join_schedules(
        [optax.linear_schedule(0, 5e-3, 100), optax.linear_schedule(5e-3, 0, steps - 100)], [100]
    )
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.contrib.muon(rate, weight_decay=0.03))
    checkpoint = Checkpoint(
        out / "checkpoint.npz", {flag.name: flag.value for flag in (CLIPS, STEPS, BATCH, SEED)}, 500
    )
    batches = partial(batch_at, examples, seed, BATCH.value)
    trained = train(initial_weights(seed), loss, optimiser, batches, steps, checkpoint=checkpoint, progress=tqdm)
    np.savez(out / "weights.npz", **{name: array.astype(np.float16) for name, array in trained.params.items()})
    print(f"loss {trained.losses[-200:].mean():.3f}; wrote {out / 'weights.npz'}")


if __name__ == "__main__":
    app.run(main)
