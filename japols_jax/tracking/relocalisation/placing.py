"""Placing frames that a model has never seen: a proposer guesses, and registration against a sample decides."""

from collections.abc import Iterable, Iterator

import numpy as np

from japols_jax.config import Config
from japols_jax.errors import InputError
from japols_jax.imaging.contrast import normalise_contrast
from japols_jax.imaging.views import View
from japols_jax.model import Model
from japols_jax.results import Reason
from japols_jax.tracking.frames import Frame
from japols_jax.tracking.poses import FramePose, Tracked
from japols_jax.tracking.registration import SURE
from japols_jax.tracking.relocalisation import searching
from japols_jax.tracking.relocalisation.keyframes import Keyframes
from japols_jax.tracking.relocalisation.landmarks import Guess, Landmarks, Match, Proposer
from japols_jax.tracking.relocalisation.succession import follows
from japols_jax.tracking.shots import Shot

LEAST_INLIER_RATIO = 0.2
"""Below this a frame is lost, however good its guess."""


def locate(model: Model, views: Iterable[View], config: Config) -> Iterator[Tracked]:
    """Place each view in the model, with no delay and in constant memory.

    A pose's `scene_from_frame` takes the view's working pixels to the model's plane for that scene. A view for which no
    guess is borne out is lost. `take` goes up at each view that is not the next moment of the view before it.
    """
    landmarks = Landmarks(model.samples, model.shape)
    return _place(views, landmarks, _proposer(model, landmarks, config))


def _proposer(model: Model, landmarks: Landmarks, config: Config) -> Proposer:
    if config.locating.method == "keyframes":
        return Keyframes(landmarks).propose
    if config.locating.method == "mean-image":
        return searching.proposer(model.atlas, landmarks)
    if model.regressor is None:
        raise InputError("this model has no regressor: fit it with the paper preset, or set locating.method=keyframes")
    from japols_jax.tracking.regressor.regressing import proposer

    return proposer(model.regressor, model.atlas, landmarks)


def _place(views: Iterable[View], landmarks: Landmarks, propose: Proposer) -> Iterator[Tracked]:
    last, step, take, astray = None, None, -1, None
    for view in views:
        # Under parallax or a crowd no frame is ever sure, and searching afresh each time would find nothing better.
        enough = SURE if last is None else float(np.clip(0.8 * last.inlier_ratio, LEAST_INLIER_RATIO, SURE))
        here = _best(view, landmarks, propose(view, last, step), enough)
        if here is None:
            # A lost frame is still followed from the last, so that what moves in it can be found.
            frame, scene = Frame(view), last.sample.scene if last else 0
            followed = astray.follow(frame, ()) if astray and not frame.blank else None
            if followed is None:
                take, astray = take + 1, None if frame.blank else Shot(scene, frame)
            own = astray.last.scene_from_frame if astray else None
            reason: Reason = "blank" if frame.blank else "unrecognised"
            step, pose = None, FramePose(scene, "lost", recognised=False, take=take, reason=reason, take_from_frame=own)
        else:
            take, astray = take + (not (last and follows(last, here, step))), None
            adjacent = last and (last.view.index, last.sample.scene) == (view.index - 1, here.sample.scene)
            step = np.linalg.solve(last.scene_from_frame, here.scene_from_frame) if last and adjacent else None
            aligned = here.sample.in_chart @ np.linalg.solve(here.sample.scene_from_frame, here.scene_from_frame)
            last, pose = (
                here,
                FramePose(here.sample.scene, "ok", here.scene_from_frame, error=here.error, aligned=aligned, take=take),
            )
        yield Tracked(view, pose)


def _best(view: View, landmarks: Landmarks, guesses: Iterable[Guess], enough: float) -> Match | None:
    """The first guess with a high `enough` inlier ratio, or else the best above the least."""
    image, best = normalise_contrast(view.grey), None
    for guess in guesses:
        found = landmarks.check(guess, view, image)
        if found and found.inlier_ratio > (best.inlier_ratio if best else LEAST_INLIER_RATIO):
            best = found
            if best.inlier_ratio >= enough:
                break
    if best is None:
        return None
    # Ending on the nearest sample makes the pose independent of how it was found.
    for guess in landmarks.near(best.sample.scene, best.scene_from_frame, view.shape):
        settled = guess.sample is best.sample and best.inlier_ratio > SURE
        found = None if settled else landmarks.check(guess, view, image)
        if (
            found
            and found.inlier_ratio > min(0.8 * best.inlier_ratio, SURE)
            and found.inlier_ratio > LEAST_INLIER_RATIO
        ):
            return found
    return best
