"""The mask network's training examples: what the pipeline's stages make of rendered clips, with the truth."""

import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import jax
import numpy as np
from tqdm import tqdm

from experiments.renderer.layered import COVERED, LayeredClip, random_clip
from japols_jax.background.prediction import chart_arrays
from japols_jax.background.survey import pick_samples
from japols_jax.config import Config
from japols_jax.errors import InputError
from japols_jax.geometry.homography import Shape, coarse_shape, pixel_grid
from japols_jax.imaging.resampling import resize
from japols_jax.imaging.views import views
from japols_jax.motion import features
from japols_jax.motion.measuring import measure_motion, recall_motion
from japols_jax.pipeline import learn_atlas
from japols_jax.runtime.atomic import atomic
from japols_jax.segmentation.segmenting import pack
from japols_jax.segmentation.step import predict_backgrounds
from japols_jax.streams import in_memory
from japols_jax.tracking.poses import Tracked
from japols_jax.tracking.tracker import track

FRAMES, EXAMPLES = 24, 9
"""Of each clip."""
UNIT = 60
"""The byte that stands for 1 in `cost` and `contrast`."""


class Kind(NamedTuple):
    """A kind of clip."""

    shape: Shape
    dull: float
    """The share that is likely to be grey, foggy or blurred."""


Examples = dict[Kind, list[tuple[Path, int]]]
"""Each kind's examples, by file and row."""
_photos: list[np.ndarray] = []


def example_type(shape: Shape) -> np.dtype:
    """All its fields are bytes, so that a batch travels to the device as one array."""
    cells = coarse_shape(shape)
    shapes = {"frame": (*shape, 3), "background": (*shape, 3), "noise": cells, "trust": cells}
    shapes |= {"motion": (*cells, features.CHANNELS), "cover": shape, "cost": shape, "contrast": (), "new_footage": ()}
    return np.dtype([(name, np.int8 if name == "motion" else np.uint8, size) for name, size in shapes.items()])


def examples_of(seed: int, kind: Kind, photos: Sequence[np.ndarray]) -> np.ndarray:
    """What the pipeline's stages hand to the network for a few frames of one rendered clip, with their truth."""
    rng, config, examples = np.random.default_rng([seed, 1]), Config(), []
    clip = random_clip(seed, photos, FRAMES, kind.shape, dull=rng.random() < kind.dull)
    pictures = list(views(clip.frames, config.lines))
    try:
        survey = pick_samples(measure_motion(track(iter(pictures)), config.foreground), config)
    except InputError:
        return np.zeros(0, example_type(kind.shape))
    atlas, poses = learn_atlas(survey, config, in_memory)
    moving = list(recall_motion(map(Tracked, pictures, poses), survey.motion, config.foreground))
    for index in rng.choice(clip.steady, EXAMPLES, replace=False):
        if not poses[index].recognised:
            continue
        chart = atlas.charts[poses[index].chart]
        frames = pack([moving[index]], chart.chart_from_scene, survey.overlay)[0]
        prediction = predict_backgrounds(chart_arrays(chart), frames, config)
        background, noise, trust = (np.array(part[0]) for part in prediction)
        frame, cover, motion = frames.colour[0], clip.cover[index].copy(), frames.motion[0]
        if new_footage := rng.random() < 0.1:
            another_day(rng, clip, frame, cover, background, trust)
        blind = rng.random()
        motion *= blind >= (0.4 if new_footage else 0.02)
        trust *= blind <= 0.97
        cost, contrast = pixel_costs(cover > COVERED), round(UNIT * frames.contrast[0])
        examples.append((frame, background, noise * (trust > 0), trust, motion, cover, cost, contrast, new_footage))
    return np.array(examples, example_type(kind.shape))


def another_day(rng, clip: LayeredClip, frame, cover, background, trust) -> None:
    """Make a frame look like a later visit: things have come and gone, the light differs, part of the view is new."""
    background[:] = cv2.LUT(background, (255 * np.linspace(0, 1, 256) ** rng.uniform(0.85, 1.15)).astype(np.uint8))
    if rng.random() < 0.4:
        across = (pixel_grid(trust.shape) / trust.shape[::-1] - 0.5) @ rng.normal(size=2)
        trust *= across < np.quantile(across, rng.uniform(0.5, 0.95))
    for picture in (frame, background):
        other, shift = rng.integers(FRAMES), rng.integers(0, cover.shape)
        cutout, pixels = (np.roll(part[other], shift, (0, 1))[:, ::-1] for part in (clip.masks, clip.frames))
        if rng.random() < 0.7 and cutout.mean() < 0.15:
            cutout = cutout & (cover <= COVERED)
            picture[cutout] = pixels[cutout]
            cover[cutout & (resize(trust, cover.shape) > 80)] = 255


def pixel_costs(truth: np.ndarray) -> np.ndarray:
    """Each pixel's weight in the loss: more on a small mover or a thin limb, which would cost nothing to miss."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(truth.view(np.uint8))
    costs = np.sqrt(60 / stats[:, cv2.CC_STAT_AREA].clip(1)).clip(1, 4)
    costs[0] = 1
    thin = cv2.morphologyEx(truth.view(np.uint8), cv2.MORPH_TOPHAT, np.ones((5, 5), np.uint8))
    return np.maximum((UNIT * costs).astype(np.uint8)[labels], 2 * UNIT * thin)


def render_examples(folder: Path, seeds: range, mix: Sequence[Kind], photos, workers: int = 1) -> Examples:
    """Render the clips that the `folder` lacks, in as many processes as `workers`."""
    folder.mkdir(parents=True, exist_ok=True)
    examples: Examples = {kind: [] for kind in mix}
    _photos[:] = photos
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker, (photos,)) as pool:
        files = (pool.map if workers > 1 else map)(partial(_render, folder, mix), seeds)
        for kind, path in tqdm(files, "rendering", len(seeds)):
            count = path.stat().st_size // example_type(kind.shape).itemsize
            examples[kind] += [(path, row) for row in range(count)]
    return examples


def _start_worker(photos) -> None:
    """Each worker has one core, and leaves the accelerator to the training."""
    os.environ["PJRT_NPROC"] = "1"
    jax.config.update("jax_platforms", "cpu")
    cv2.setNumThreads(1)
    _photos[:] = photos


def _render(folder: Path, mix: Sequence[Kind], seed: int) -> tuple[Kind, Path]:
    kind, path = mix[seed % len(mix)], folder / f"{seed}.raw"
    if not path.exists():
        with atomic(path) as temporary:
            examples_of(seed, kind, _photos).tofile(temporary)
    return kind, path
