"""Camera motion from the trained networks, for a clip of any length and size."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import jax
import numpy as np

from japols_jax.geometry.homography import normalised, resizing, translation
from japols_jax.sequence.config import Method
from japols_jax.sequence.footage import view_window, working_frame
from japols_jax.sequence.networks import blank_state, run_sequence
from japols_jax.sequence.weights import Weights, load_weights

_CHUNK = 4
_run_chunk = jax.jit(run_sequence, static_argnames="config")


def estimate_motion(
    frames: Iterable[np.ndarray], method: Method = "lstm", weights: Weights | Path | None = None
) -> Iterator[np.ndarray]:
    """One `previous_from_frame` for each (H, W, 3) uint8 RGB frame: 3x3, in input pixels, at determinant 1.

    The first is the identity. Frames stream, and the LSTM's state runs through them all. `weights` default to the
    shipped ones, and are checked before any frame is read. The networks answer for every pair, even across a cut.
    """
    trained = weights if isinstance(weights, Weights) else load_weights(weights)
    return _stream(iter(frames), trained.for_method(method))


def _stream(frames: Iterator[np.ndarray], weights: Weights) -> Iterator[np.ndarray]:
    if (first := next(frames, None)) is None:
        return
    working = working_frame(first)
    rows, columns = view_window(weights.config, working.shape)
    view_from_frame = translation(-columns.start, -rows.start) @ resizing(first.shape, working.shape)

    def view(frame: np.ndarray) -> np.ndarray:
        if np.shape(frame) != first.shape:
            raise ValueError(f"expected all frames to have the first one's shape {first.shape}, not {np.shape(frame)}")
        return working_frame(frame)[rows, columns]

    last = working[rows, columns]
    params, state = jax.device_put((weights.params, blank_state(weights.config, last.shape)))
    yield np.eye(3)
    while chunk := list(map(view, islice(frames, _CHUNK))):
        images = np.stack([last, *chunk] + chunk[-1:] * (_CHUNK - len(chunk)))
        state, found = _run_chunk(weights.config, params, images, state)
        last = chunk[-1]
        yield from normalised(np.linalg.inv(view_from_frame) @ np.asarray(found, float)[: len(chunk)] @ view_from_frame)
