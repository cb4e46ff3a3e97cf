"""Clean plates for masked frames: objects and their effects give way to what was seen behind them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import starmap

import cv2
import numpy as np

from japols_jax.geometry.homography import coarse_shape, pixel_grid
from japols_jax.imaging.resampling import displaced, resize
from japols_jax.model import Model
from japols_jax.rendering.background_flow import Measured, Step, complete, measure
from japols_jax.rendering.holes import Plate, shows, widened
from japols_jax.rendering.inpainting import inpaint
from japols_jax.rendering.marking import mark_effects, mark_margin, mark_objects, with_kept
from japols_jax.rendering.plates import DECODED, Samples, as_whole
from japols_jax.rendering.propagation import Link, propagate, reached, seen_at
from japols_jax.segmentation.masks import Masked
from japols_jax.streams import Map, windows
from japols_jax.tracking.poses import linked

REFERENCES = (2, 5, 9, 15, 24)
"""A frame is compared with those this far away, both ways, to find its objects' effects."""
SOURCES = (1, 2, 3, 4, 6, 8, 11, 14, 18, 23, 30)
"""Its holes are filled from those this far away."""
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
    measured: Measured | None = None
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
        needed = mark_effects(frame, mark_objects(frame, self._overlay), references)
        plate = mark_margin(frame, needed, 0.0 if quick else _rigid([frame])).copy()
        self._samples.paint(frame.tracked, plate, quick=quick)
        plate.hole[:] &= widened(needed.hole)
        if guesses := invented or self._invented:
            guesses.paint(frame.tracked, plate, quick=True)
        inpaint(plate)
        return with_kept(frame, plate)

    def along_flow(self, frames: Iterable[Masked], map: Map = map) -> Iterator[tuple[Masked, np.ndarray]]:
        """Each frame with its plate, from the frames round it wherever they saw the place."""
        reach = self._reach
        begun = (_Frame(frame, mark_objects(frame, self._overlay)) for frame in frames)
        measured = map(_measure, windows(begun, 0, 1))
        marked = map(self._mark, windows(measured, *[min(reach, REFERENCES[-1])] * 2))
        filled = map(_fill, windows(starmap(_complete, windows(marked, 0, 1)), reach, reach))
        return map(self._finish, self._with_keys(filled))

    def _mark(self, window: _Window) -> _Frame:
        earlier, frame, later = window
        masked, grid = frame.masked, frame.plate.hole.shape
        if not frame.plate.hole.any() and not masked.kept:
            return frame
        # The flow is smooth, so a few of the cells stand for all.
        cells = resize(pixel_grid(grid), coarse_shape(grid, 3))
        along = reached(cells, _chains(window, REFERENCES))
        references = [seen_at(source, displaced(at - cells, grid)) for source, _, at in along]
        references += self._samples.references(masked.tracked, 2, min(self._reach, REFERENCES[-1]))
        rigid = _rigid([other.masked for other in (*earlier[:4], frame, *later[:4])])
        plate = mark_margin(masked, mark_effects(masked, frame.plate, references), rigid)
        return replace(frame, plate=plate, rigid=rigid)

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
    hidden = frame.hidden, later[0].hidden
    measured = measure(frame.masked.tracked, later[0].masked.tracked, *hidden)
    return replace(frame, measured=measured, step=complete(measured, *hidden, robust=True))


def _complete(_: list[_Frame], frame: _Frame, later: list[_Frame]) -> _Frame:
    """The flow again, now without the effects, so that it can follow the background closely."""
    step = (
        complete(frame.measured, frame.hidden, later[0].hidden, noise=FLOW_NOISE * frame.rigid**2)
        if frame.measured
        else None
    )
    return replace(frame, measured=None, step=step)


def _fill(window: _Window) -> _Frame:
    frame = window[1]
    plate = frame.plate.copy()
    # Where frames align well, those further away count for more, which averages out more noise. Only then does the
    # sharper, slower kernel pay.
    kernel = cv2.INTER_LANCZOS4 if frame.rigid == 1 and plate.hole.mean() < 0.08 else cv2.INTER_CUBIC
    propagate(plate, _chains(window, SOURCES, 1 - 0.8 * frame.rigid**2), kernel)
    # A margin that no frame showed is better left than invented.
    plate.hole[:] &= widened(frame.hidden)
    return replace(frame, plate=plate)


def _chains(window: _Window, distances: Sequence[int] = (), falloff: float = 1.0) -> _Chains:
    """Back and on in time as far as there is flow. The sources lie at the `distances`, and at the two ends."""
    earlier, frame, later = window
    chains: _Chains = [[], []]
    for chain, others, owners in zip(chains, (earlier, later), (earlier, [frame, *later]), strict=True):
        for distance, (other, owner) in enumerate(zip(others, owners, strict=False), 1):
            if not owner.step:
                break
            flow = owner.step.backwards if others is earlier else owner.step.forwards
            chain.append(Link(flow, other.plate if distance in distances else None, distance**-falloff))
        if chain:
            chain[-1] = chain[-1]._replace(source=others[len(chain) - 1].plate)
    return chains
