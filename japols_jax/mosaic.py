"""The plan of a panorama, as plain data, from which any part of it can be painted at any resolution."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from japols_jax.geometry.boxes import Box
from japols_jax.geometry.projections import Surface
from japols_jax.model import Sample


@dataclass(frozen=True, eq=False)
class Layer:
    """What one sample adds, within a `box` of the mosaic's cells."""

    sample: Sample
    limit: np.ndarray
    """A line that is positive at the sample's working pixels (x, y, 1) that may be shown."""
    scale: float
    """By about how much the mosaic enlarges the sample."""
    box: Box
    weights: np.ndarray
    """(h, w) float32."""
    gains: np.ndarray
    """(h, w, 3) float32."""


@dataclass(frozen=True, eq=False)
class Mosaic:
    surface: Surface
    """At full resolution, over the scene's plane in input pixels."""
    working_from_input: np.ndarray
    """To that plane in working pixels, where the samples lie."""
    cell: float
    """The side of a cell, in pixels of that surface."""
    layers: Sequence[Layer]
    guessed: np.ndarray
    """Each cell's float32 weight for `guess`: large where foreground always covered it."""
    guess: np.ndarray
    """Each cell's uint8 colour, filled in smoothly where no layer has it."""
    tones: np.ndarray
    """(256,) uint8: the picture's level for each of the painted levels, which leave room for highlights."""
