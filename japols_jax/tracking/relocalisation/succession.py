"""Telling video from shuffled frames and photographs, by whether the camera and the movers carry on."""

import cv2
import numpy as np

from japols_jax.geometry.homography import resizing
from japols_jax.imaging.exposure import expose, match_exposure
from japols_jax.imaging.resampling import resample, resize
from japols_jax.tracking.relocalisation.landmarks import Match, remoteness

MOST_SURPRISE = 0.07
"""The `remoteness` of a frame from where the camera's last place, or its last step, would have put it."""
MOST_RENEWED = 0.8
"""The share of what differs from the scene, in either frame, that may also differ between the two."""
_NOISE, _SPECK = 20, 300


def follows(last: Match, here: Match, step: np.ndarray | None) -> bool:
    """Whether `here` can be the frame after `last`, which the camera reached by `step`."""
    if here.view.index != last.view.index + 1 or here.sample.scene != last.sample.scene:
        return False
    last_from_here, shape = np.linalg.solve(last.scene_from_frame, here.scene_from_frame), here.view.shape
    surprises = [last_from_here] if step is None else [last_from_here, np.linalg.solve(step, last_from_here)]
    return remoteness(np.array(surprises), shape, shape).min() < MOST_SURPRISE and _movers_carry_on(last, here)


def _movers_carry_on(last: Match, here: Match) -> bool:
    """In video an object overlaps its own last place. Where it does not, optical flow is of no use either."""
    sample, clean = here.sample, here.sample.shows_background()
    scene_from_cells = sample.scene_from_frame @ resizing(clean.shape, sample.colour.shape)
    shared, pictures = clean, []
    for match in (last, here):
        small = resize(match.view.colour, tuple(side // 4 for side in match.view.shape))
        small_from_cells = resizing(match.view.shape, small.shape) @ np.linalg.solve(
            match.scene_from_frame, scene_from_cells
        )
        pictures.append(resample(small, small_from_cells, clean.shape))
        shared &= resample(resize(match.view.usable, small.shape), small_from_cells, clean.shape, extend=False) > 250
    scene = resize(np.asarray(sample.colour), clean.shape)
    exposure = match_exposure(pictures[1], scene, shared)
    before, now = (expose(picture, exposure) for picture in pictures)

    def difference(a: np.ndarray, b: np.ndarray) -> float:
        excess = cv2.subtract(cv2.absdiff(cv2.blur(a, (3, 3)), cv2.blur(b, (3, 3))), (_NOISE,) * 3)
        return cv2.norm(excess, cv2.NORM_L1, shared.view(np.uint8))

    return difference(before, now) < MOST_RENEWED * (difference(before, scene) + difference(now, scene)) + _SPECK
