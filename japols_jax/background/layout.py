"""Where the atlas's charts lie, and which samples each one learns from."""

from collections.abc import Sequence

import numpy as np

from japols_jax.background.survey import Candidate
from japols_jax.geometry.homography import (
    Shape,
    centre,
    chart_fitness,
    coarse_shape,
    coverage,
    remoteness,
    resizing,
    translation,
)
from japols_jax.imaging.resampling import resample

LOOK_AHEAD, MOST_CANDIDATES = 400, 40


def canvas_shape(shape: Shape, margin: float) -> Shape:
    """A frame with `margin` of its size added on each side, rounded up to whole blocks."""
    height, width = (16 * int(np.ceil(side * (1 + 2 * margin) / 16)) for side in shape)
    return height, width


def place_charts(scene_from_frames: np.ndarray, shape: Shape, canvas: Shape) -> np.ndarray:
    """(charts, 3, 3) `chart_from_scene`: frames' own planes, as few as will serve all the frames."""
    centred = translation(*np.rint(centre(canvas) - centre(shape)))
    charts, current = np.zeros((0, 3, 3)), slice(0, 0)
    for index, pose in enumerate(scene_from_frames):
        if (chart_fitness(charts[current] @ pose, shape, canvas) > 0).any():
            continue
        if len(serving := np.flatnonzero(chart_fitness(charts @ pose, shape, canvas) > 0)):
            current = slice(serving[0], serving[0] + 1)
            continue
        coming = scene_from_frames[index : index + LOOK_AHEAD]
        options = centred @ np.linalg.inv(coming)
        options = _spread(options[chart_fitness(options @ pose, shape, canvas) > 0], 16)
        served = chart_fitness(options[:, None] @ _spread(coming, 100), shape, canvas)
        best = np.argmax((served > 0).sum(1) + served.clip(0).sum(1))
        current, charts = slice(len(charts), None), np.concatenate([charts, options[best, None]])
    return charts


def _spread(items: np.ndarray, most: int) -> np.ndarray:
    return items[np.linspace(0, len(items) - 1, min(len(items), most)).round().astype(int)]


def choose_samples(
    samples: Sequence[Candidate], chart_from_samples: np.ndarray, canvas: Shape, count: int
) -> list[int]:
    """Which samples together show the most of a chart, cleanly and from near by. The nearest comes first."""
    shape, grid = samples[0].shape, coarse_shape(canvas, 8)
    distances = remoteness(translation(*centre(shape) - centre(canvas)) @ chart_from_samples, shape, shape).clip(0, 9)
    close = np.flatnonzero((distances < 1.5) | (distances == distances.min()))
    close = close[np.argsort(distances[close], kind="stable")]
    close = close[: max(int((coverage(chart_from_samples[close], shape, canvas) > 0.2).sum()), 1)][
        : 2 * MOST_CANDIDATES
    ]
    close = _spread(close, MOST_CANDIDATES)
    shown = []
    for index in close.tolist():
        weights = samples[index].weights()
        weights_from_grid = resizing(shape, weights.shape) @ np.linalg.solve(
            chart_from_samples[index], resizing(grid, canvas)
        )
        shown.append(resample(weights, weights_from_grid, grid, extend=False).ravel())
    shows = (0.9 * np.array(shown) + 0.1 * (np.array(shown) > 0)).astype(np.float32)
    worth, need, chosen = np.exp(-(distances[close] ** 2)), np.ones(shows.shape[1], np.float32), [0]
    while len(chosen) < min(count, len(close)):
        need *= 1 - 0.4 * shows[chosen[-1]]
        worth[chosen[-1]] = -1
        chosen.append(int(np.argmax(worth * (shows @ need + 1e-6))))
    return [int(close[position]) for position in chosen]
