"""Which of several motions is the camera's."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from japols_jax.tracking.evidence import agreement, as_background, claim
from japols_jax.tracking.frames import Frame
from japols_jax.tracking.keyframe import Match, apart
from japols_jax.tracking.occlusion import in_front, passes_behind
from japols_jax.tracking.registration import SURE, TOLERANCE, polish, rivals

MARGIN, LEAST_GAIN = 1.1, 0.02
"""The factor, and the amount, by which another motion must beat the one that the points chose."""
CLOSE = 2.5
"""Between two motions whose scores are within this factor, the one that is seen to be covered wins."""
RIGID = 0.65
"""The mean agreement that a rigid scene reaches, and water does not."""


class Choice(NamedTuple):
    match: Match
    lead: float
    """The factor by which it beat the next best motion; infinite if there was none."""
    window: np.ndarray | None = None
    """(h, w) uint8, where the scene was found to move behind a fixed border: 255 on the scene."""


def choose(match: Match, others: Iterable[Match], guesses: Iterable[np.ndarray], later: Sequence[Frame]) -> Choice:
    """Hold the points' dominant motion against their further motions, `others`, and `guesses` at `key_from_frame`.

    Each of two motions claims the cells that it explains better. The background is the one whose claim is larger,
    reaches further round the rest, and has moved with the camera before; in a close contest, the one that is covered.
    """
    key, frame, shape = match.key, match.frame, match.frame.view.shape
    motions, fits = [match.found.anchor_from_frame], [match]
    fitted = [(other.found.anchor_from_frame, other) for other in others]
    for motion, fit in (*fitted, *((rough, None) for rough in (*rivals(key.anchor, match.found), *guesses))):
        if all(apart(motion, other, shape) > TOLERANCE for other in motions):
            motions.append(motion)
            fits += [fit] if fit else []
    if len(motions) == 1:
        return Choice(match, np.inf)
    agreements = [agreement(key.frame.texture, frame.texture, motion) for motion in motions]
    histories = [(0.4 + match.belief_in(motion)) ** 2 for motion in motions]
    best, lead, covered = 0, np.inf, None
    for rival in range(1, len(motions)):
        claims = {a: claim(agreements[a], agreements[b]) for a, b in ((best, rival), (rival, best))}
        scores = {a: histories[a] * as_background(claims[a]) + 1e-3 for a in claims}
        if best == 0:
            scores[0] = MARGIN * scores[0] + LEAST_GAIN
        best, loser = sorted(scores, key=scores.__getitem__, reverse=True)
        lead = min(lead, scores[best] / scores[loser])
        if later and scores[best] < CLOSE * scores[loser] and claims[loser].mean() > 0.05:
            front = in_front(key.frame, frame, (motions[best], motions[loser]), later[-1])
            best, loser = (loser, best) if front == 0 else (best, loser)
            covered = covered if front is None else best
        for still, moving in ((best, loser), (loser, best)):
            if claims[moving].mean() > 0.05 and apart(motions[still], np.eye(3), shape) < TOLERANCE / 2:
                hull, lead = _hull(agreements[moving], claims[moving] > 0, claims[still] > 0), 1.0
                if hull is not None and passes_behind(key.frame, frame, motions[moving], later):
                    return Choice(match, 1.0, cv2.resize(hull, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT))
    if best < len(fits):
        return Choice(replace(fits[best], covered=covered == best), lead)
    found = polish(key.anchor, frame.normalised, motions[best])
    return Choice(Match(key, frame, found, covered == best) if found else match, 1.0)


def or_locked(match: Match) -> Match:
    """A fit to few points, or the keyframe's very pose if that is near it and explains the picture as well."""
    motions = match.found.anchor_from_frame, np.eye(3)
    if match.found.inlier_ratio > SURE or apart(*motions, match.frame.view.shape) > 2 * TOLERANCE:
        return match
    fitted, locked = (agreement(match.key.frame.texture, match.frame.texture, motion).mean() for motion in motions)
    return match if fitted > locked + 0.01 else replace(match, found=replace(match.found, anchor_from_frame=np.eye(3)))


def _hull(agreed: np.ndarray, own: np.ndarray, others: np.ndarray) -> np.ndarray | None:
    """The convex hull of a motion's `own` cells, if it is rigid and has about half of the picture to itself."""
    if own.mean() < 0.2 or agreed[own].mean() < RIGID:
        return None
    # A stray cell would stretch the hull over the border.
    points = cv2.findNonZero(
        (own & (cv2.boxFilter(own.view(np.uint8), -1, (3, 3), normalize=False) > 2)).view(np.uint8)
    )
    if points is None:
        return None
    hull = cv2.fillConvexPoly(np.zeros(own.shape, np.uint8), cv2.convexHull(points), 255)
    return hull if (hull > 0).mean() > 0.42 and others[hull > 0].mean() < 0.15 else None
