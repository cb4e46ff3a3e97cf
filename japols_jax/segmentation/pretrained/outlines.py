"""Outlines from SAM, prompted with each region that the other evidence marks."""

from collections.abc import Callable
from typing import Any

import cv2
import jax
import numpy as np
from scipy.special import expit, softmax

from japols_jax.geometry.boxes import Box
from japols_jax.imaging.resampling import resize
from japols_jax.segmentation.pretrained.sam import BOTTOM_RIGHT, INSIDE, TOP_LEFT, Prompt

SIDE = 448
"""Of SAM's input. The encoder's windows tile it without padding."""
MOST_OBJECTS = 12
"""In one keyframe. The smaller ones beyond these keep their evidence as it is."""
SURE = 8.0
"""SAM's logits are clipped here."""
_FEWEST_PIXELS = 200
"""Of SAM's input. It outlines a smaller region no better than motion does."""
_POINTS = 3
_LEAST_OVERLAP = 0.3
_TEMPERATURE = 0.05

Sam = tuple[Callable[..., Any], Callable[..., Any]]
"""The image encoder and the mask decoder."""


def outline(sam: Sam, image: np.ndarray, evidence: np.ndarray, possible: np.ndarray) -> np.ndarray:
    """SAM's logits for the objects in `image`, at the size of the (h, w) logits `evidence`.

    An object may extend to where the logits `possible` are positive. The result is 0 on and beside a region that SAM
    has not outlined, which leaves it to the evidence.
    """
    result = np.full(evidence.shape, -SURE, np.float32)
    count, labels, stats, _ = cv2.connectedComponentsWithStats((evidence > 0).view(np.uint8))
    areas, outlined = stats[:, cv2.CC_STAT_AREA], np.arange(count) == 0
    largest = 1 + np.argsort(-areas[1:], kind="stable")[:MOST_OBJECTS]
    if chosen := [label for label in largest if areas[label] >= evidence.size / 4000]:
        box = crop(np.isin(labels, chosen))
        scale = np.divide(image.shape[:2], evidence.shape)
        rows, columns = (slice(round(span.start * k), round(span.stop * k)) for span, k in zip(box, scale, strict=True))
        embedding = sam[0](resize(image[rows, columns], (SIDE, SIDE)))
        shares = expit(2 * evidence[box]), expit(2 * possible[box])
        for label in chosen:
            region = labels[box] == label
            if (result[box][region] > 0).mean() > 0.8:
                outlined[label] = True
            elif region.mean() * SIDE**2 >= _FEWEST_PIXELS:
                answers = jax.device_get([sam[1](embedding, prompt) for prompt in prompts(region)])
                masks, expected = map(np.concatenate, zip(*answers, strict=True))
                if (best := _best_of(masks, expected, region, *shares)) is not None:
                    result[box], outlined[label] = np.maximum(result[box], best), True
    left = cv2.dilate((~outlined)[labels].view(np.uint8), None).view(bool)
    return np.where(left, np.maximum(result, 0), result)


def crop(marked: np.ndarray) -> Box:
    """A box round the true pixels, with room for context and for missed parts. SAM sees this alone, and so larger."""
    x, y, width, height = cv2.boundingRect(marked.view(np.uint8))
    sides = 1.4 * np.array([height, width]) + 0.15 * min(marked.shape)
    sides = np.maximum(sides, max(sides.max() / 1.5, 0.45 * min(marked.shape))).clip(max=marked.shape).astype(int)
    top, left = (np.array([2 * y + height, 2 * x + width]) - sides).clip(0, 2 * (marked.shape - sides)) // 2
    return slice(top, top + sides[0]), slice(left, left + sides[1])


def prompts(region: np.ndarray) -> list[Prompt]:
    """A few points deep inside the region and far apart: with its box, and without, in case the object is larger."""
    x, y, width, height = cv2.boundingRect(region.view(np.uint8))
    depths = cv2.distanceTransform(np.pad(region.view(np.uint8), 1), cv2.DIST_L2, 3)[1:-1, 1:-1][region]
    rows, columns = np.nonzero(region)
    points, distances = [(x, y), (x + width, y + height)], np.full(len(depths), region.size)
    for _ in range(_POINTS):
        best = np.argmax(depths * distances)
        points.append((columns[best] + 0.5, rows[best] + 0.5))
        distances = np.minimum(distances, np.hypot(columns - columns[best], rows - rows[best]))
    shares = (np.array(points) / region.shape[::-1]).astype(np.float32)
    labels = np.array([TOP_LEFT, BOTTOM_RIGHT, *[INSIDE] * _POINTS], np.int32)
    return [Prompt(shares, labels), Prompt(shares[2:], labels[2:])]


def _best_of(
    masks: np.ndarray, expected: np.ndarray, region: np.ndarray, likely: np.ndarray, possible: np.ndarray
) -> np.ndarray | None:
    """The logits of the masks that fit the region best and that SAM is surest of, or None if none fits.

    Close contenders are averaged, so that the outline does not jump between them from one keyframe to the next.
    """
    own, likely, possible = (resize(x.astype(np.float32), masks.shape[1:]).ravel() for x in (region, likely, possible))
    inside = (masks > 0).reshape(len(masks), -1).astype(np.float32)
    worth = np.maximum(likely, (1 - own) * possible / 2)
    hits, beyond, false = (inside @ x for x in (worth, worth * (1 - own), 1 - possible))
    overlaps = hits / (hits + false + (1 - inside) @ (own * likely) + 1e-3) * (1 + 0.15 * beyond / (hits + 1e-3))
    scores = overlaps + expected
    if overlaps[scores.argmax()] < _LEAST_OVERLAP:
        return None
    return resize(np.tensordot(softmax(scores / _TEMPERATURE), masks.clip(-SURE, SURE), 1), region.shape)
