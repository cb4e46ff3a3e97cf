"""The tracker's state between two cuts, and how it places the next frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from japols_jax.imaging.features import homography_from_matches, match_exactly
from japols_jax.tracking.evidence import sharpness
from japols_jax.tracking.frames import SAME_SHOT, SIMILAR, Frame, changed_part, lines_up, similarity
from japols_jax.tracking.hypotheses import Choice, choose, or_locked
from japols_jax.tracking.keyframe import LEAST_SHARPNESS, Keyframe, Match, apart, distance, successor, updated
from japols_jax.tracking.parallax import has_parallax
from japols_jax.tracking.poses import FramePose
from japols_jax.tracking.registration import CELLS, SURE, TOLERANCE, Registration, both_ways, polish, register

LEAST_INLIER_RATIO = 0.15
UNRIVALLED = 0.85
"""With this inlier ratio, no other motion is looked for."""
CLEAR_LEAD, REST = 3.0, 6
"""After a motion has won by this factor, it goes unchallenged for this many frames, while it stays `SURE`."""
EASY = 0.7
"""The inlier ratio of a frame that was tracked with ease."""
JERK = 6.0
"""Pixels by which a step may differ from the last without needing proof."""


@dataclass(frozen=True)
class _Placement:
    scene_from_frame: np.ndarray
    match: Match | None = None
    """None where no points bear it out."""
    measured: bool = False
    rest: int = 0
    window: np.ndarray | None = None
    """As in `Choice`."""

    @property
    def inlier_ratio(self) -> float:
        return self.match.found.inlier_ratio if self.match and self.measured else 0.0


class Shot:
    def __init__(self, scene: int, first: Frame) -> None:
        self.scene, self.previous, self.step = scene, first, np.eye(3)
        self.key, self.last = Keyframe.of(first, np.eye(3)), _Placement(np.eye(3), measured=True)
        self.measurements = 0
        self.window: np.ndarray | None = None

    def recognises(self, frame: Frame, *, wide: bool = False) -> bool:
        """Whether the frame could come next. A `wide` search also finds steps that are too large to track."""
        return self._place(frame.within(self.window), (), wide) is not None

    def follow(self, frame: Frame, later: Sequence[Frame]) -> FramePose | None:
        """Place the next frame and move on to it, or return None and stay."""
        frame = frame.within(self.window)
        if (placed := self._place(frame, later, True)) is None:
            return None
        if placed.window is not None and self.window is None:
            self.window, self.previous = placed.window, self.previous.within(placed.window)
            self.key = Keyframe.of(self.key.frame.within(placed.window), self.key.scene_from_frame)
            return self.follow(frame, later)
        scene_from_frame, match = placed.scene_from_frame, placed.match
        self.step = np.linalg.solve(self.last.scene_from_frame, scene_from_frame)
        self.previous, self.last = frame, placed
        self.measurements += placed.measured
        self.key = updated(self.key, frame, scene_from_frame, self.step, match)
        renewed = self.key.frame is frame
        if renewed and match and placed.inlier_ratio > 2 * LEAST_INLIER_RATIO:
            # The error of this one link stays in every later pose.
            scene_from_frame = match.key.scene_from_frame @ both_ways(match.key.anchor, match.found, self.key.anchor)
            self.key = replace(self.key, scene_from_frame=scene_from_frame)
            self.last = replace(placed, scene_from_frame=scene_from_frame)
        if match is None or not placed.measured:
            plain = np.count_nonzero(self.key.frame.distinct) < CELLS / 3
            return FramePose(self.scene, "bridged", scene_from_frame, renewed, reason="plain" if plain else "unsteady")
        error, planar = match.found.error, not has_parallax(match)
        return FramePose(self.scene, "ok", scene_from_frame, renewed, error, planar, doubtful=not match.sure)

    def _place(self, frame: Frame, later: Sequence[Frame], wide: bool) -> _Placement | None:
        first = self._attempt(self.key, frame, self.step)
        if self._only_overlay_stays(frame, first):
            return None
        if first and first.sure and not self._carries_on(first):
            resting = self.last.rest and first.found.inlier_ratio > 0.8 * self.last.inlier_ratio
            if resting or first.found.inlier_ratio > UNRIVALLED:
                return _Placement(first.scene_from_frame, first, True, max(self.last.rest - 1, 0))
            best, lead, window = choose(first, [], self._guesses(self.key), later)
            # What stands still with many points against it may be a border, which shows once the scene has moved.
            still = apart(best.found.anchor_from_frame, np.eye(3), frame.view.shape) < TOLERANCE
            clear = best.found is first.found and lead > CLEAR_LEAD and not (still and first.found.inlier_ratio < EASY)
            rest = REST * clear
            return _Placement(best.scene_from_frame, best, best.measured, rest, window)

        alike, shift = similarity(self.previous, frame)
        choice = self._search(self.key, frame, first, shift, later)
        if not (choice and choice.match.measured) and self.key.frame is not self.previous:
            nearest = successor(self.previous, self.last.scene_from_frame, self.last.match)
            other = self._search(nearest, frame, self._attempt(nearest, frame, self.step), shift, later)
            if other and (choice is None or other.match.widespread or not choice.match.widespread):
                choice = other
        match = choice.match if choice and (choice.match.found.inlier_ratio > SURE or alike > SIMILAR) else None
        if match and self._carries_on(match):
            return _Placement(self.last.scene_from_frame @ self.step)
        if choice and match and match.measured and (choice.window is not None or not self._jerks(match)):
            return _Placement(match.scene_from_frame, match, True, window=choice.window)
        # Only blur excuses a frame in which nothing can be found of one that was tracked with ease.
        abrupt = self.last.match is None or self.last.inlier_ratio > EASY
        if wide and self.last.measured and abrupt and (far := self._by_features(frame)):
            return _Placement(far.scene_from_frame, far, True)
        if match is None and (alike <= SAME_SHOT or (self.last.inlier_ratio > EASY and frame.as_sharp(self.previous))):
            return None
        return self._estimate(frame, match, shift)

    def _only_overlay_stays(self, frame: Frame, first: Match | None) -> bool:
        """Whether much of the picture has turned into another at once, round something that is fixed to it."""
        if first and (
            first.found.inlier_ratio > 0.8 * self.last.inlier_ratio
            or apart(first.scene_from_frame, self.last.scene_from_frame, frame.view.shape) > TOLERANCE
        ):
            return False
        changed = changed_part(self.previous, frame) if self.last.inlier_ratio > SURE else None
        return changed is not None and not Shot(0, self.previous.within(changed)).recognises(frame.within(changed))

    def _search(
        self, key: Keyframe, frame: Frame, first: Match | None, shift: np.ndarray, later: Sequence[Frame]
    ) -> Choice | None:
        """The best of a doubtful `first` match and those from every other start."""
        shape, matches = frame.view.shape, [first] if first else []
        if apart(shift, self.step, shape) > (2 * JERK if first else JERK):
            matches += filter(None, [self._attempt(key, frame, shift)])
        tried = [match.found.anchor_from_frame for match in matches]
        for guess in self._guesses(key):
            if all(apart(guess, other, shape) > TOLERANCE for other in tried):
                matches += filter(None, [_matched(key, frame, polish(key.anchor, frame.normalised, guess))])
                tried = [guess, *(match.found.anchor_from_frame for match in matches)]
        matches.sort(key=lambda match: (match.widespread, match.found.inlier_ratio), reverse=True)
        if not matches:
            return None
        choice = choose(matches[0], matches[1:], [], later)
        return choice._replace(match=or_locked(choice.match))

    def _by_features(self, frame: Frame) -> Match | None:
        """A match with the frame before from SIFT, for a step too large to track, as between photographs."""
        guess = homography_from_matches(*match_exactly(frame.features, self.previous.features))
        if guess is None:
            return None
        nearest = successor(self.previous, self.last.scene_from_frame, self.last.match)
        match = _matched(nearest, frame, register(nearest.anchor, frame.normalised, guess, trusted=True))
        # The overlap may be narrow, and is borne out by two kinds of point, so less certainty is asked.
        return match if match and match.found.inlier_ratio > SURE and match.uncertainty < 2 * TOLERANCE else None

    def _estimate(self, frame: Frame, weak: Match | None, shift: np.ndarray) -> _Placement:
        """With no measurement the camera stands still, unless a rough motion lines up clearly more of the picture."""
        here = self.last.scene_from_frame
        options = [(_Placement(here), 0.02), (_Placement(here @ shift), 0.0)]
        if weak and not weak.enclosed:
            options.append((_Placement(weak.scene_from_frame, weak), 0.03 if weak.majority else 0.01))
        scores = [
            lines_up(self.previous, frame, np.linalg.solve(here, option.scene_from_frame)) + bonus
            for option, bonus in options
        ]
        return options[np.argmax(scores)][0]

    def _jerks(self, match: Match) -> bool:
        """In a fast pan only the subject may be sharp, so huddled points must not jerk the camera round."""
        return not (match.widespread or match.proven) and self._surprise(match) > JERK

    def _carries_on(self, match: Match) -> bool:
        """Whether some points would jerk the camera round, while the texture still bears out its last step."""
        if (
            self.measurements < 3
            or match.found.inlier_ratio > UNRIVALLED
            or not self._surprise(match) > JERK
            or match.proven
        ):
            return False
        return sharpness(self.previous.texture, match.frame.texture, self.step) > LEAST_SHARPNESS

    def _surprise(self, match: Match) -> float:
        expected = self.last.scene_from_frame @ self.step
        return distance(np.linalg.solve(expected, match.scene_from_frame), match.frame.view.shape)

    def _guesses(self, key: Keyframe) -> list[np.ndarray]:
        """The `key_from_frame` of a camera that has stood still since the frame before, and of one that carries on."""
        still = np.linalg.solve(key.scene_from_frame, self.last.scene_from_frame)
        return [still, still @ self.step]

    def _attempt(self, key: Keyframe, frame: Frame, step: np.ndarray) -> Match | None:
        guess = np.linalg.solve(key.scene_from_frame, self.last.scene_from_frame @ step)
        return _matched(key, frame, register(key.anchor, frame.normalised, guess))


def _matched(key: Keyframe, frame: Frame, found: Registration | None) -> Match | None:
    return Match(key, frame, found) if found and found.inlier_ratio >= LEAST_INLIER_RATIO else None
