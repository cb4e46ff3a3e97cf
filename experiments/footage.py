"""Clips with truth, from disk or rendered, behind one interface, and the scoring of masks as they stream by."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from japols_jax import metrics, pipeline
from japols_jax.config import Config
from japols_jax.errors import InputError
from japols_jax.geometry.homography import Shape
from japols_jax.media.pictures import write_png
from japols_jax.media.reading import read_clip
from japols_jax.media.truth import LabelledClip
from japols_jax.synthetic.clips import render


@dataclass(frozen=True)
class Footage:
    """A clip and its true masks. Frames are looked up by position, once they have been read."""

    frames: Iterable[np.ndarray]
    """(H, W, 3) uint8, as often as wanted."""
    truth: Callable[[int], tuple[np.ndarray, np.ndarray] | None]
    """(moving, scored), or None for a frame that is not scored."""
    frame_name: Callable[[int], str]

    def export(self, folder: Path) -> None:
        """Write `frames/` and `masks/`, as `--data` and the commands read them."""
        folder.mkdir(parents=True, exist_ok=True)
        for position, frame in enumerate(self.frames):
            write_png(folder / "frames" / f"{self.frame_name(position)}.png", frame)
            if truth := self.truth(position):
                write_png(folder / "masks" / f"{self.frame_name(position)}.png", truth[0])

    def typical(self, count: int) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """The position, picture and true mask of `count` scored frames, evenly spread."""
        scored = [position for position, _ in enumerate(self.frames) if self.truth(position)]
        if not scored:
            raise InputError("none of the frames read has a true mask; name the masks like the frames, without --quick")
        chosen = {scored[(2 * part + 1) * len(scored) // (2 * count)] for part in range(count)}
        return [(i, frame, truth[0]) for i, frame in enumerate(self.frames) if i in chosen and (truth := self.truth(i))]


@dataclass(frozen=True)
class OnDisk:
    """A clip that `find_clips` found."""

    clip: LabelledClip
    end: int | None = None

    @property
    def name(self) -> str:
        return self.clip.name

    def open(self) -> Footage:
        frames, truth = read_clip(self.clip.frames, end=self.end), self.clip.truth
        if truth is None:
            raise InputError(f"{self.clip.frames} has no true masks; give a clip with masks/ beside it")
        return Footage(frames, lambda i: truth.for_frame(frames.records[i].name), lambda i: frames.records[i].name)


@dataclass(frozen=True)
class Rendered:
    """The arguments of `render`."""

    kind: str
    seed: int = 0
    frames: int | None = None
    shape: Shape = (360, 640)
    degrees: float | None = None

    @property
    def name(self) -> str:
        return f"rendered-{self.kind}"

    def open(self) -> Footage:
        clip = render(self.kind, frames=self.frames, shape=self.shape, seed=self.seed, degrees=self.degrees)
        return Footage(clip.frames, lambda i: (clip.masks[i], np.ones_like(clip.masks[i])), "{:05d}".format)


Source = OnDisk | Rendered
"""A clip that costs nothing until it is opened, so that a resumed run can pass over it."""


def score_masks(footage: Footage, masks: Iterable[np.ndarray], save_to: Path | None = None) -> dict[str, Any]:
    """`metrics.mask_scores` of one mask a frame, and more figures.

    `f_sd` is the deviation of pixel F over the frames with foreground. `f_on_object` is pixel F without the blobs that
    touch no labelled pixel, which bounds what unlabelled movers cost. `flicker` is its mean change between scored
    frames. `j` and `boundary_f` are DAVIS's, each with a `_recall` and a `_decay`, and leave out the first and the
    last frame with truth. `outline_f` is boundary F at a quarter of DAVIS's tolerance, 2 pixels at 480p.
    """
    counts, on_object, outlines, davis = [], [], [], []
    if save_to:
        save_to.mkdir(parents=True, exist_ok=True)
    for position, mask in enumerate(masks):
        if save_to:
            write_png(save_to / f"{footage.frame_name(position)}.png", mask)
        if (truth := footage.truth(position)) is None:
            continue
        if truth[0].shape != mask.shape:
            raise InputError(f"the truth of {footage.frame_name(position)} is not of the frame's size; resize it")
        counts.append(metrics.count(mask, *truth))
        pair = mask & truth[1], truth[0]
        davis.append((metrics.region_similarity(*pair), metrics.boundary_f(*pair)) if truth[1].any() else None)
        if counts[-1].moving:
            outlines.append(metrics.boundary_f(*pair, 0.002))
        blobs = cv2.connectedComponents(mask.view(np.uint8))[1]
        touching = np.bincount(blobs[truth[0]], minlength=blobs.max() + 1) > 0
        on_object.append(metrics.count(mask & touching[blobs], *truth))
    per_frame = [metrics.mask_scores([count])["f"] for count in counts if count.moving]
    scores = metrics.mask_scores(counts)
    for column, key in enumerate(("j", "boundary_f")):
        statistics = metrics.davis_statistics([row[column] for row in davis[1:-1] if row])
        scores.update(zip((key, f"{key}_recall", f"{key}_decay"), statistics, strict=True))
    return scores | {
        "f_sd": float(np.std(per_frame)) if per_frame else np.nan,
        "f_on_object": metrics.mask_scores(on_object)["f"],
        "outline_f": float(np.mean(outlines)) if outlines else np.nan,
        "flicker": float(np.abs(np.diff(per_frame)).mean()) if len(per_frame) > 1 else np.nan,
    }


def evaluate(footage: Footage, config: Config, save_to: Path | None = None) -> dict[str, Any]:
    """Run the pipeline on a clip. Gives `score_masks`, and the `seconds` that running and scoring took."""
    began = time.perf_counter()
    _, separations = pipeline.run(footage.frames, config, backgrounds=False)
    scores = score_masks(footage, (separation.mask for separation in separations), save_to)
    return scores | {"seconds": time.perf_counter() - began}
