"""A frame with each of its objects in a colour of its own."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np

from japols_jax.results import TrackedObject


def colour_of(identity: int) -> tuple[int, ...]:
    """RGB. Steps of the golden angle keep the hues of near ids far apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.95 + 0.382 * (identity - 1)) % 1, 0.8, 1))


def overlay(frame: np.ndarray, objects: Sequence[TrackedObject]) -> np.ndarray:
    """The frame with each object tinted, outlined and numbered."""
    marked, font, stroke = frame.copy(), cv2.FONT_HERSHEY_SIMPLEX, max(1, min(frame.shape[:2]) // 360)
    for one in objects:
        colour, region = colour_of(one.id), one.mask.astype(np.uint8)
        tinted = cv2.transform(frame[one.slices], np.column_stack([0.6 * np.eye(3), 0.4 * np.array(colour)]))
        np.copyto(marked[one.slices], tinted, where=one.mask[..., None])
        outlines = cv2.findContours(region, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(one.left, one.top))[0]
        cv2.drawContours(marked, outlines, -1, colour, stroke)
    scale, pad = max(0.35, max(frame.shape) / 1400), 1 + stroke
    for one in objects:
        width, height = (side + 2 * pad for side in cv2.getTextSize(str(one.id), font, scale, stroke)[0])
        x, y = min(one.left + int(one.mask[0].argmax()), frame.shape[1] - width), max(one.top - pad, height)
        cv2.rectangle(marked, (x, y - height), (x + width, y), colour_of(one.id), cv2.FILLED)
        cv2.putText(marked, str(one.id), (x + pad, y - pad), font, scale, (0, 0, 0), stroke, cv2.LINE_AA)
    return marked
