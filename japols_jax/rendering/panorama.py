"""A scene's panorama: planned on a coarse grid, then painted with each sample resampled once from its full size."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from japols_jax.geometry.boxes import Box, cover
from japols_jax.geometry.homography import Shape, centre, corners, rescaled, resizing, transform_points, translation
from japols_jax.geometry.projections import Projection, Surface
from japols_jax.imaging.exposure import fading_gains
from japols_jax.imaging.resampling import remap, resample, resize
from japols_jax.model import Model, Sample
from japols_jax.mosaic import Layer, Mosaic
from japols_jax.rendering import seams
from japols_jax.rendering.compositing import fill, positions_in
from japols_jax.rendering.consensus import UsualView, usual_view
from japols_jax.rendering.gains import compress_highlights, solve_gains
from japols_jax.rendering.patches import FOREGROUND, LINES, Patch, cell_size, grid_of, patches
from japols_jax.rendering.surfaces import lay_out
from japols_jax.results import Panorama, Pose

MOST_PIXELS = 12_000_000
LONGEST_SIDE = 16_000
_SPARE_CELLS = 150
"""Cells that take about as long to paint as one more box."""
_FULL, _FAINT = 1e4, 1
"""The weights of a layer's own cells, and of what is to show only where nothing else does."""


def panorama(
    samples: Sequence[Sample], scene_from_frames: np.ndarray, size: Shape, projection: Projection = "auto"
) -> Panorama:
    """One scene at the input's `size`, with the path of the frames whose poses are given (NaN where unknown)."""
    mosaic = plan(samples, size, projection)
    height, width = mosaic.surface.shape
    # A whole number of columns keeps a full turn closed.
    step = width / max(int(width * min(1, np.sqrt(MOST_PIXELS / height / width), LONGEST_SIDE / max(height, width))), 1)
    shape = max(int(height / step), 1), round(width / step)
    surface = mosaic.surface.window(shape, (step - 1) / 2, (step - 1) / 2, step)
    centres = resizing(samples[0].shape, size) @ scene_from_frames @ np.append(centre(samples[0].shape), 1)[:, None]
    return Panorama(*paint(mosaic, shape, step=step), surface.pixels(centres[..., 0]), surface, mosaic)


def placed_by(model: Model, poses: Sequence[Pose]) -> Model:
    """The model with its samples and paths moved to other `poses` of the frames that it was learnt from."""
    known = [np.full((3, 3), np.nan) if pose.scene_from_frame is None else pose.scene_from_frame for pose in poses]
    path = rescaled(np.array(known), model.size, model.shape)
    samples = [[replace(sample, scene_from_frame=path[sample.index]) for sample in scene] for scene in model.samples]
    return replace(model, samples=samples, paths=np.split(path, np.cumsum([len(scene) for scene in model.paths])[:-1]))


def plan(samples: Sequence[Sample], size: Shape, projection: Projection = "auto") -> Mosaic:
    """Choose the surface, even out the exposure, and give each place to one of the samples, of the input's `size`."""
    shape = samples[0].shape
    detail = size[0] / shape[0]
    layout = lay_out(np.stack([sample.scene_from_frame for sample in samples]), shape, detail, projection)
    cell = cell_size(samples, layout, detail)
    grid = grid_of(layout.surface, cell).shape

    found = list(patches(samples, layout, cell, detail))
    gains = solve_gains(found, grid)
    gains, tones = compress_highlights(found, gains)
    found = [
        replace(patch, colour=cv2.transform(patch.colour, np.diag(gain)))
        for patch, gain in zip(found, gains, strict=True)
    ]
    usual = usual_view(found, grid)
    labels, colours = seams.assign(found, seams.costs(found, usual), usual.disputed)

    layers, looked, whole = [], np.zeros(grid, bool), np.zeros(grid, bool)
    for index, patch in enumerate(found):
        own, within = labels[patch.box] == index, patch.inset > 1.2 / LINES
        looked[patch.box] |= within
        whole[patch.box] |= own & within
        if own.any():
            layers.append(_layer(patch, gains[index], own, usual))
    guessed = (looked & ~whole) * np.where(labels < 0, _FULL / 3, _FAINT).astype(np.float32)
    surface = replace(layout.surface, scene_from_rays=resizing(shape, size) @ layout.surface.scene_from_rays)
    return Mosaic(surface, resizing(size, shape), cell, layers, guessed, fill(colours, labels >= 0, cell=1), tones)


def paint(
    mosaic: Mosaic,
    shape: Shape,
    left: int = 0,
    top: int = 0,
    step: float = 1,
    full: Callable[[Sample], np.ndarray] = Sample.full,
) -> tuple[np.ndarray, np.ndarray]:
    """The image of the mosaic from (`left`, `top`), with `step` of its pixels to one, and where that was seen."""
    window = mosaic.surface.window(shape, left + (step - 1) / 2, top + (step - 1) / 2, step)
    cells_from_pixels = (
        np.diag([1 / mosaic.cell, 1 / mosaic.cell, 1]) @ translation(left, top) @ np.diag([step, step, 1])
    )
    cells_from_pixels = translation(-0.5, -0.5) @ cells_from_pixels @ translation(0.5, 0.5)
    window = replace(window, scene_from_rays=mosaic.working_from_input @ window.scene_from_rays)
    image, total = np.zeros((*shape, 3), np.uint8), np.zeros(shape, np.float32)

    def add(box: Box, colours: np.ndarray, weights: np.ndarray) -> None:
        image[box] = cv2.blendLinear(colours, image[box], weights, total[box])
        total[box] += weights

    (first_x, first_y), (last_x, last_y) = transform_points(cells_from_pixels, corners(shape))[::2].tolist()
    for layer in mosaic.layers:
        rows, columns = layer.box
        if rows.stop < first_y or rows.start > last_y + 2 or columns.stop < first_x or columns.start > last_x + 2:
            continue
        layer_from_pixels = translation(-layer.box[1].start, -layer.box[0].start) @ cells_from_pixels
        if parts := list(_parts(layer.weights > 0, layer_from_pixels, shape)):
            frame = _filtered(full(layer.sample), layer.scale / step)
            for box, layer_from_part in parts:
                colours, inside = _warped(frame, layer, window, box)
                weights, gains = (
                    resample(values, layer_from_part, inside.shape) for values in (layer.weights, layer.gains)
                )
                add(box, cv2.multiply(colours, gains, dtype=cv2.CV_8U), cv2.copyTo(weights, inside))
    for box, cells_from_part in _parts(mosaic.guessed > 0, cells_from_pixels, shape):
        weights = resample(mosaic.guessed, cells_from_part, total[box].shape)
        add(box, resample(mosaic.guess, cells_from_part, weights.shape), weights)
    seen = total > _FAINT / 4
    return cv2.copyTo(cv2.LUT(image, mosaic.tones), seen.view(np.uint8)), seen


def _layer(patch: Patch, gain: np.ndarray, own: np.ndarray, usual: UsualView) -> Layer:
    """Besides its gain, a layer is shaded towards the usual view, so that vignetting and glare leave no seam."""
    # The rim reaches the picture's border, and the corners of cells that their own layer only partly covers.
    rim = cv2.dilate(own.view(np.uint8), None, iterations=2) * (patch.doubt < FOREGROUND)
    weights = np.where(own, _FULL, 10 * _FAINT * rim)
    alike = (
        patch.clean
        & ~usual.busy[patch.box]
        & ~usual.uneven[patch.box]
        & (cv2.absdiff(patch.colour, usual.colour[patch.box]).max(-1) < 50)
    )
    gains = fading_gains(patch.colour, usual.colour[patch.box], alike, LINES / 4) * gain
    return Layer(
        patch.sample,
        patch.limit,
        float(2 ** np.median(patch.enlargement[own])),
        patch.box,
        weights.astype(np.float32),
        gains.astype(np.float32),
    )


def _parts(cells: np.ndarray, cells_from_pixels: np.ndarray, shape: Shape) -> Iterator[tuple[Box, np.ndarray]]:
    """Disjoint boxes of pixels that hold all that the true `cells` reach, each with its `cells_from_part`."""
    scale, origin = cells_from_pixels[0, 0], cells_from_pixels[1::-1, 2]
    low, high = (np.maximum(bound, 0).astype(int) for bound in (origin - 2, origin + scale * np.array(shape) + 3))
    near = cells[low[0] : high[0], low[1] : high[1]]
    for spans in cover(cv2.dilate(near.astype(np.uint8), None), _SPARE_CELLS, *low) if near.size else ():
        edges = np.array([(span.start, span.stop) for span in spans]).T
        (top, left), (bottom, right) = np.ceil((edges - 0.5 - origin) / scale).clip(0, shape).astype(int).tolist()
        if top < bottom and left < right:
            yield (slice(top, bottom), slice(left, right)), cells_from_pixels @ translation(left, top)


def _filtered(frame: np.ndarray, scale: float) -> np.ndarray:
    """The frame shrunk, where the picture shows it at so small a `scale` that it would alias."""
    return resize(frame, tuple(max(round(side * scale), 2) for side in frame.shape[:2])) if scale < 0.6 else frame


def _warped(frame: np.ndarray, layer: Layer, window: Surface, box: Box) -> tuple[np.ndarray, np.ndarray]:
    """The layer's frame in a box of the picture, and a uint8 mask of the pixels that it shows."""
    (height, width), working = frame.shape[:2], layer.sample.shape
    scene_from_frame = layer.sample.scene_from_frame @ resizing((height, width), working)
    positions = positions_in(window, scene_from_frame, *(np.arange(span.start, span.stop) for span in box[::-1]))
    inside = cv2.inRange(positions, (-0.6, -0.6), (width - 0.4, height - 0.4))
    if layer.limit[:2].any():
        inside &= cv2.compare(
            cv2.transform(positions, layer.limit[None] @ resizing((height, width), working)), 0, cv2.CMP_GT
        )
    return remap(frame, positions, cv2.INTER_CUBIC), inside
