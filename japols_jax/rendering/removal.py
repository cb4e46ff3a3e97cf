"""Clean plates for masked frames: objects and their effects give way to what was seen behind them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import cv2
import numpy as np

from japols_jax.geometry.homography import coarse_shape, pixel_grid
from japols_jax.imaging.resampling import displaced, resize
from japols_jax.model import Model
from japols_jax.rendering.background_flow import Step, fine_flow, follow, rough_flow
from japols_jax.rendering.blending import sharpness
from japols_jax.rendering.holes import Plate, shows, widened
from japols_jax.rendering.inpainting import inpaint
from japols_jax.rendering.marking import Suspected, mark_effects, mark_margin, mark_objects, suspect, with_kept
from japols_jax.rendering.plates import DECODED, Samples, as_whole
from japols_jax.rendering.propagation import Link, propagate, seen_at
from japols_jax.segmentation.masks import Masked
from japols_jax.streams import Map, windows
from japols_jax.tracking.poses import Tracked, linked

REFERENCES = (2, 5, 9, 15, 24)
"""A frame is compared with those this far away, both ways, to find its objects' effects."""
LINKED = (1, 4, 8)
"""A shadow in those this far away may be followed into it."""
SOURCES = (1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 28, 30)
"""Its holes are filled from the sharpest frame in each span up to these distances."""
REACH = SOURCES[-1]
KEY_SPACING = 12
"""What they leave is filled in one frame in this many, and carried from there to the others."""
PIXELS_IN_REACH, LEAST_REACH = REACH * 1920 * 1080, 8
"""Larger frames have a shorter reach, since three to four times as many frames wait in memory."""
FLOW_NOISE = 0.04
"""Cells a frame of parallax that the flow shows where there is none."""


@dataclass(frozen=True)
class _Frame:
    masked: Masked
    plate: Plate
    sharpness: float
    suspected: Suspected | None = None
    step: Step | None = None
    """To the next frame, unless there is no flow between them."""
    rigid: float = 0.0
    """From 0 to 1: how well the camera's homography alone fits the frames round it."""

    @property
    def hidden(self) -> np.ndarray:
        return 1 - shows(self.plate.cells)


_Window = tuple[list[_Frame], _Frame, list[_Frame]]
_Chains = list[list[Link]]


class Remover:
    """Makes the clean plates of one model's scenes. `new_footage` is any but the clip that it was learnt from."""

    def __init__(self, model: Model, new_footage: bool) -> None:
        self._reach = int(np.clip(PIXELS_IN_REACH // (model.size[0] * model.size[1]), LEAST_REACH, REACH))
        self._overlay, self._samples = model.overlay, Samples(model.samples, new_footage, min(self._reach, DECODED))
        whole = [list(map(as_whole, samples)) for samples in model.samples] if model.backgrounds_only else None
        self._invented = whole and Samples(whole, new_footage)

    def from_atlas(self, frame: Masked, invented: Samples | None = None, *, quick: bool = False) -> np.ndarray:
        """One frame's plate, from the model alone. What nobody saw comes from samples that have it `invented`.

        A `quick` one has a narrow margin and a single layer.
        """
        if not frame.mask.any():
            return frame.tracked.view.full
        references = self._samples.references(frame.tracked, 6, REFERENCES[0])
        plate = mark_objects(frame, self._overlay)
        suspected = suspect(frame, plate, references)
        needed = mark_effects(frame, plate, suspected)
        plate = mark_margin(frame, needed, suspected.limbs, 0.0 if quick else _rigid([frame])).copy()
        self._samples.paint(frame.tracked, plate, quick=quick)
        plate.hole[:] &= widened(needed.hole)
        if guesses := invented or self._invented:
            guesses.paint(frame.tracked, plate, quick=True)
        inpaint(plate)
        return with_kept(frame, plate)

    def along_flow(self, frames: Iterable[Masked], map: Map = map) -> Iterator[tuple[Masked, np.ndarray]]:
        """Each frame with its plate, from the frames round it wherever they saw the place."""
        reach = self._reach
        begun = (
            _Frame(frame, mark_objects(frame, self._overlay), sharpness(frame.tracked.view.full)) for frame in frames
        )
        measured = map(_measure, windows(begun, 0, 1))
        compared = map(self._compare, windows(measured, *[min(reach, REFERENCES[-1])] * 2))
        marked = map(_mark, windows(compared, *[min(reach // 3, LINKED[-1])] * 2))
        filled = map(_fill, windows(map(_complete, windows(marked, 0, 1)), reach, reach))
        return map(self._finish, self._with_keys(filled))

    def _compare(self, window: _Window) -> _Frame:
        frame = window[1]
        masked = frame.masked
        if not frame.plate.hole.any() and not masked.kept and masked.unmarked is None:
            return frame
        references = [seen_at(other.plate.cells, at) for other, at in _seen_from(window, REFERENCES)]
        references += self._samples.references(masked.tracked, 2, min(self._reach, REFERENCES[-1]))
        return replace(frame, suspected=suspect(masked, frame.plate, references))

    def _with_keys(self, frames: Iterable[_Frame]) -> Iterator[tuple[_Frame, _Chains]]:
        """Each frame with the chains that lead to the key frames on either side, whose plates are finished."""
        run: list[_Frame] = []
        for frame in frames:
            if run and frame.step and frame.masked.tracked.view.index % min(KEY_SPACING, self._reach):
                run.append(frame)
                continue
            # The atlas has what was seen long before or after. Only what nobody saw is invented, and only once.
            self._samples.paint(frame.masked.tracked, frame.plate, self._reach)
            propagate(frame.plate, _chains((run[::-1], frame, [])), cv2.INTER_NEAREST)
            inpaint(frame.plate)
            for position in range(1, len(run)):
                yield run[position], _chains((run[position - 1 :: -1], run[position], [*run[position + 1 :], frame]))
            yield frame, []
            run = [frame] if frame.step else []

    def _finish(self, job: tuple[_Frame, _Chains]) -> tuple[Masked, np.ndarray]:
        frame, chains = job
        propagate(frame.plate, chains)
        self._samples.paint(frame.masked.tracked, frame.plate)
        inpaint(frame.plate)
        return frame.masked, with_kept(frame.masked, frame.plate)


def _rigid(frames: Sequence[Masked]) -> float:
    errors = [frame.tracked.pose.error for frame in frames if frame.tracked.pose.error]
    return float(np.interp(np.mean(errors), (0.1, 0.2), (1, 0))) if errors else 0.0


def _measure(window: _Window) -> _Frame:
    _, frame, later = window
    if not later or not linked(frame.masked.tracked.pose, later[0].masked.tracked.pose):
        return frame
    return replace(frame, step=rough_flow(*_pair(frame, later[0])))


def _mark(window: _Window) -> _Frame:
    earlier, frame, later = window
    frame = replace(frame, rigid=_rigid([other.masked for other in (*earlier[:4], frame, *later[:4])]))
    if not frame.suspected:
        return frame
    nearby = [seen_at(other.suspected.shadows, at) for other, at in _seen_from(window, LINKED) if other.suspected]
    plate = mark_effects(frame.masked, frame.plate, frame.suspected, nearby)
    return replace(frame, plate=mark_margin(frame.masked, plate, frame.suspected.limbs, frame.rigid), suspected=None)


def _complete(window: _Window) -> _Frame:
    """The flow again, now without the effects, so that it can follow the background closely."""
    _, frame, later = window
    if not frame.step:
        return frame
    return replace(frame, step=fine_flow(*_pair(frame, later[0]), frame.step, FLOW_NOISE * frame.rigid**2))


def _pair(*frames: _Frame) -> tuple[list[Tracked], list[np.ndarray]]:
    return [frame.masked.tracked for frame in frames], [frame.hidden for frame in frames]


def _fill(window: _Window) -> _Frame:
    frame = window[1]
    plate = frame.plate.copy()
    # Where frames align well, those further away count for more, which averages out more noise.
    propagate(plate, _chains(window, SOURCES, 1.5 - 1.3 * frame.rigid**2))
    # A margin that no frame showed is better left than invented.
    plate.hole[:] &= widened(frame.hidden)
    return replace(frame, plate=plate)


def _sides(window: _Window) -> Iterator[tuple[list[_Frame], list[np.ndarray]]]:
    """The frames back and then on in time, as far as there is flow, and the flow to each from the one before."""
    earlier, frame, later = window
    back = [step.backwards for step in _steps(earlier)]
    on = [step.forwards for step in _steps([frame, *later][:-1])]
    yield earlier[: len(back)], back
    yield later[: len(on)], on


def _steps(frames: Iterable[_Frame]) -> Iterator[Step]:
    for frame in frames:
        if not frame.step:
            return
        yield frame.step


def _seen_from(window: _Window, distances: Sequence[int]) -> Iterator[tuple[_Frame, np.ndarray]]:
    """The frames at the `distances` and at the two ends, each with where this frame's cells lie in it."""
    grid = window[1].plate.hole.shape
    # The flow is smooth, so a few of the cells stand for all.
    cells = resize(pixel_grid(grid), coarse_shape(grid, 4))
    for others, flows in _sides(window):
        for distance, (other, at) in enumerate(zip(others, follow(cells, flows), strict=True), 1):
            if distance in distances or distance == len(others):
                yield other, displaced(at - cells, grid)


def _chains(window: _Window, distances: Sequence[int] = (), falloff: float = 1.0) -> _Chains:
    """Back and on in time. The sources are the two ends, and the sharpest frame from each distance to the next."""
    chains = []
    for others, flows in _sides(window):
        spans = pairwise([0, *(distance for distance in distances if distance < len(others))])
        chosen = {
            len(others) - 1,
            *(near + np.argmax([other.sharpness for other in others[near:far]]) for near, far in spans),
        }
        chains.append(
            [
                Link(flow, other.plate if position in chosen else None, (position + 1) ** -falloff)
                for position, (other, flow) in enumerate(zip(others, flows, strict=True))
            ]
        )
    return chains
