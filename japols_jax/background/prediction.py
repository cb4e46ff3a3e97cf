"""What a chart says that a frame should look like. All of it can be traced."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from japols_jax.config import PolsConfig
from japols_jax.geometry import warping
from japols_jax.geometry.homography import coarse_shape, resizing
from japols_jax.geometry.matrices import inverse, product
from japols_jax.imaging.exposure import fit_exposure
from japols_jax.model import Chart
from japols_jax.subspaces import pols


class ChartArrays(NamedTuple):
    """A `Chart` as a pytree."""

    subspaces: pols.LocalSubspaces
    quality: Array
    """(H/4, W/4, 3) uint8: `Chart.quality`, and 255 where the trust is not 0."""


class Prediction(NamedTuple):
    """A frame's background, in that frame's own pixels and at its exposure."""

    background: Array
    """(h, w, 3) uint8."""
    noise: Array
    """(h/4, w/4) uint8, as in `Chart.quality`."""
    trust: Array
    """The same; 0 where the chart knows nothing."""


def chart_arrays(chart: Chart) -> ChartArrays:
    """Read a chart's arrays into the host's memory."""
    quality: np.ndarray = np.asarray(chart.quality)
    arrays: list = [np.asarray(chart.subspaces[name]) for name in pols.LocalSubspaces._fields]
    arrays.append(np.dstack([quality, (quality[..., 1] > 0) * np.uint8(255)]))
    return ChartArrays(pols.LocalSubspaces(*arrays[:-1]), arrays[-1])


def predict_background(
    chart: ChartArrays, frame: Array, chart_from_frame: Array, still: Array, config: PolsConfig, match_exposure: bool
) -> Prediction:
    """Project an (h, w, 3) uint8 frame on the subspaces that it overlaps, fitting where the coarse `still` is true."""
    subspaces, shape, canvas = chart.subspaces, (frame.shape[0], frame.shape[1]), chart.subspaces.known.shape
    cells = coarse_shape(shape)
    columns, rows = pols.fitting_points(subspaces)
    x, y = warping.project(inverse(chart_from_frame), columns.astype(np.float32), rows.astype(np.float32))
    pixels = warping.sample(frame, x, y)
    cell = [(axis * (cells[side] / shape[side])).astype(np.int32) for side, axis in enumerate((y, x))]
    seen = warping.within(x, y, shape) & still.at[cell[0], cell[1]].get(mode="clip", wrap_negative_indices=False)

    gain, offset = jnp.ones(3, np.float32), jnp.zeros(3, np.float32)
    if match_exposure:
        # An image read at whole coordinates is read exactly.
        mean = warping.sample(subspaces.mean_image, columns, rows).reshape(-1, 3)
        used = seen.ravel() & (mean.max(1) > 0)
        gain, offset = fit_exposure(pixels.reshape(-1, 3), mean, used)
    projected = pols.project(subspaces, jnp.clip(gain * pixels + offset, 0, 255), seen, config)
    background = warping.warp(projected, chart_from_frame, shape)[0].reshape(shape[0], -1)
    # Along whole rows, because XLA has no vector code for a last axis of three.
    background = (background - jnp.tile(offset, shape[1])) * jnp.tile(1 / gain, shape[1])
    background = jnp.clip(background + 0.5, 0, 255).astype(np.uint8).reshape(frame.shape)

    grid_from_canvas, frame_from_cells = (
        jnp.asarray(resizing(*sizes), np.float32) for sizes in ((canvas, chart.quality.shape), (cells, shape))
    )
    grid_from_cells = product(product(grid_from_canvas, chart_from_frame), frame_from_cells)
    x, y = warping.source_points(grid_from_cells, cells)
    noise, trust, known = jnp.moveaxis(warping.sample(chart.quality, x, y), -1, 0)
    # A frame's outermost cells lie up to half a cell beyond the chart's.
    known = (known >= 200) & warping.within(x + 1, y + 1, (chart.quality.shape[0] + 2, chart.quality.shape[1] + 2))
    return Prediction(background, *(jnp.where(known, part + 0.5, 0).astype(np.uint8) for part in (noise, trust)))
