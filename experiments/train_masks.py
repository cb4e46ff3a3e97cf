"""Train the network that fuses evidence into masks, on rendered clips alone.

    python -m experiments.train_masks --photos FOLDER --photos FOLDER --out DIR

Writes DIR/weights.npz, which ships as japols_jax/segmentation/weights.npz. Rendering and training both resume.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl import app, flags
from tqdm import tqdm

from experiments.mask_examples import UNIT, Examples, Kind, example_type, render_examples
from experiments.renderer.layered import COVERED
from japols_jax.background.prediction import Prediction
from japols_jax.cli.train import read_photos
from japols_jax.motion import features
from japols_jax.runtime.threads import CORES
from japols_jax.runtime.training import Checkpoint, Trained, train
from japols_jax.segmentation import network
from japols_jax.segmentation.step import Frames, network_logits

LARGE, SMALL = Kind((240, 376), 0.1), Kind((156, 248), 0.6)


class Recipe(NamedTuple):
    clips: int = 1100
    steps: int = 20000
    mix: Sequence[Kind] = (LARGE, LARGE, LARGE, SMALL, SMALL)
    """The proportions of the clips, and of a batch."""
    repeats: int = 1
    """A batch is the `mix` this many times. An accelerator wants more than a CPU."""
    rate: float = 5e-3
    weight_decay: float = 0.05
    dropout: float = 0.1
    """The share of each inner layer's input channels that is left out, or the network fits the renderer's quirks."""
    evidence_dropout: float = 0.06
    """The same for the coarse evidence."""
    missed: float = 1.6
    """What a missed pixel costs, against a false alarm. F is best where more than the likely half is marked."""
    seed: int = 0


def batch_at(examples: Examples, recipe: Recipe, step: int) -> dict[Kind, tuple[np.ndarray, np.ndarray]]:
    """For each kind: examples as rows of bytes, and the seed of their random changes."""
    rng, batch = np.random.default_rng([recipe.seed, step]), {}
    for kind, files in examples.items():
        rows = np.empty((recipe.repeats * recipe.mix.count(kind), example_type(kind.shape).itemsize), np.uint8)
        for row, index in zip(rows, rng.integers(len(files), size=len(rows)), strict=True):
            with files[index][0].open("rb") as file:
                file.seek(files[index][1] * len(row))
                file.readinto(row)
        batch[kind] = rows, rng.integers(2**31, dtype=np.int32)
    return batch


def augmented(kind: Kind, row: jax.Array, key: jax.Array) -> tuple[Frames, Prediction, jax.Array, jax.Array]:
    """The network's inputs, the truth and its costs: recoloured, and mirrored half of the time."""
    parts = {
        name: row[start : start + field.itemsize].view(field.base).reshape(field.shape)
        for name, (field, start) in example_type(kind.shape).fields.items()
    }
    swap, order, grey, gain, mirror = jax.random.uniform(key, (5,))
    mixing = jnp.roll(jnp.eye(3), (swap < 0.3) * (3 * order).astype(int), 0)
    mixing = (mixing + (0.7 * grey - 0.3) * (1 / 3 - mixing)) * (0.8 + 0.35 * gain)
    for name in ("frame", "background"):
        mixed = sum(parts[name][..., channel, None] * mixing[channel] for channel in range(3))
        parts[name] = jnp.clip(mixed + 0.5, 0, 255).astype(np.uint8)
    mirrored = {name: part[:, ::-1] if part.ndim else part for name, part in parts.items()}
    signs, sources = np.ones(features.CHANNELS, np.int8), np.arange(features.CHANNELS)
    signs[[features.NEAR_FLOW.start, features.FAR_FLOW.start]] = -1
    sources[features.CHANGE] = sources[features.CHANGE][[1, 0, 3, 2]]
    mirrored["motion"] = mirrored["motion"][..., sources] * signs
    parts = jax.tree.map(partial(jnp.where, mirror < 0.5), mirrored, parts)
    frame = Frames(parts["frame"], None, parts["motion"], None, parts["contrast"] / UNIT, parts["new_footage"] > 0)
    # A soft outline tells where within a pixel the edge lies.
    truth = jnp.clip((parts["cover"].astype(np.float32) - COVERED) / 150 + 0.5, 0, 1)
    return frame, Prediction(parts["background"], parts["noise"], parts["trust"]), truth, parts["cost"] / UNIT


def kept_inputs(weights, recipe: Recipe, count: int, key: jax.Array) -> dict[str, jax.Array]:
    """Dropout of whole channels, for each of `count` frames."""
    names = [name for name in weights if name not in ("fine", "head") and not name.endswith("bias")]
    widths = [len(weights[name]) // (9 if name.startswith(("down", "up")) else 1) for name in names]
    draws = jnp.split(jax.random.uniform(key, (count, 1, 1, sum(widths))), np.cumsum(widths)[:-1], -1)
    shares = [recipe.evidence_dropout if name == "coarse" else recipe.dropout for name in names]
    return {f"{name}_kept": (draw >= p) / (1 - p) for name, draw, p in zip(names, draws, shares, strict=True)}


def initial_weights(seed: int) -> dict[str, np.ndarray]:
    rng, weights = np.random.default_rng(seed), {}
    for name, (inputs, outputs) in network.layer_shapes().items():
        # Residual branches and the head start small, so that the signal keeps its size through the net.
        gain = 0.2 if name.endswith("b") or name.startswith(("up", "head")) else 1
        weights[name] = rng.normal(0, gain / inputs**0.5, (inputs, outputs)).astype(np.float32)
        weights[f"{name}_bias"] = np.zeros(outputs, np.float32)
    return weights


def loss(recipe: Recipe, weights, batch) -> jax.Array:
    """Cross-entropy, plus one less each frame's soft F, so that a small object counts as much as a large one."""
    losses = []
    for kind, (rows, seed) in batch.items():
        keys = jax.random.split(jax.random.key(seed), len(rows) + 1)
        frames, predictions, truth, costs = jax.vmap(partial(augmented, kind))(rows, keys[1:])
        logits = network_logits(weights | kept_inputs(weights, recipe, len(rows), keys[0]), frames, predictions)
        found, costs = jax.nn.sigmoid(logits), costs * (1 + (recipe.missed - 1) * truth)
        hits, errors = ((costs * part).sum((1, 2)) for part in (found * truth, jnp.abs(found - truth)))
        # Written out, because optax's uses log1p, for which XLA has no vector code on a CPU.
        entropy = jnp.maximum(logits, 0) - logits * truth + jnp.log(1 + jnp.exp(-jnp.abs(logits)))
        losses.append(3 * (costs * entropy).mean((1, 2)) + errors / (2 * hits + errors + 100))
    return jnp.concatenate(losses).mean()


def train_masks(out: Path, photos, recipe: Recipe, workers: int = 1, start: Path | None = None) -> Trained:
    """From the weights in the file `start`, or else from scratch."""
    first = recipe.seed * 10**6
    examples = render_examples(out / "examples", range(first, first + recipe.clips), recipe.mix, photos, workers)
    peak, warm_up = recipe.rate, min(100, recipe.steps // 30 + 1)
    ramps = [optax.linear_schedule(0, peak, warm_up), optax.linear_schedule(peak, 0, recipe.steps - warm_up)]
    muon = optax.contrib.muon(optax.join_schedules(ramps, [warm_up]), weight_decay=recipe.weight_decay)
    trained = train(
        network.read_weights(start) if start else initial_weights(recipe.seed),
        partial(loss, recipe),
        optax.chain(optax.clip_by_global_norm(1.0), muon),
        partial(batch_at, examples, recipe),
        recipe.steps,
        checkpoint=Checkpoint(out / "checkpoint.npz", recipe._asdict() | {"start": str(start)}, 500),
        progress=tqdm,
    )
    np.savez(out / "weights.npz", **{name: array.astype(np.float16) for name, array in trained.params.items()})
    return trained


def main(_) -> None:
    photos = [photo for folder in PHOTOS.value for photo in read_photos(Path(folder))]
    recipe = Recipe(CLIPS.value, STEPS.value, repeats=REPEATS.value, rate=RATE.value, seed=SEED.value)
    trained = train_masks(Path(OUT.value), photos, recipe, CORES, START.value and Path(START.value))
    print(f"loss {trained.losses[-200:].mean():.3f}; wrote {Path(OUT.value, 'weights.npz')}")


if __name__ == "__main__":
    OUT = flags.DEFINE_string("out", None, "Where the examples, the checkpoint and the weights go.", required=True)
    PHOTOS = flags.DEFINE_multi_string("photos", [], "A folder of photographs to cut scenery and textures from.")
    CLIPS = flags.DEFINE_integer("clips", Recipe().clips, "Clips to render.")
    STEPS = flags.DEFINE_integer("steps", Recipe().steps, "Updates of the weights.")
    REPEATS = flags.DEFINE_integer("repeats", Recipe().repeats, "A batch has five times this many frames.")
    RATE = flags.DEFINE_float("rate", Recipe().rate, "The peak learning rate.")
    START = flags.DEFINE_string("start", None, "Weights to go on from.")
    SEED = flags.DEFINE_integer("seed", 0, "Seeds the clips, the weights and the batches.")
    app.run(main)
