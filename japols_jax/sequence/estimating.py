"""Camera motion from the trained networks, for a clip of any length and size."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import jax
import numpy as np

from japols_jax.errors import InputError
from japols_jax.geometry.homography import normalised, resizing, translation
from japols_jax.sequence.config import Method, NetworkConfig
from japols_jax.sequence.footage import cut_patch, working_frame
from japols_jax.sequence.networks import blank_state, run_sequence
from japols_jax.sequence.weights import Weights, load_weights
from japols_jax.streams import ahead

_CHUNK = 4
_run_chunk = jax.jit(run_sequence, static_argnames="config")


def network_view(config: NetworkConfig, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What a network sees of a frame, and `view_from_frame`: the working frame, or for BASE its central patch."""
    image = working_frame(frame)
    working_from_frame = resizing(frame.shape, image.shape)
    if config.design == "fitting":
        return image, working_from_frame
    corner = (np.array(image.shape[::-1]) - config.patch) // 2
    return cut_patch(image, corner, config.patch), translation(*-corner) @ working_from_frame


def estimate_motion(
    frames: Iterable[np.ndarray], method: Method = "lstm", weights: Weights | Path | None = None
) -> Iterator[np.ndarray]:
    """One `previous_from_frame` for each (H, W, 3) uint8 RGB frame: 3x3, in input pixels, at determinant 1.

    The first is the identity. Frames stream, and the LSTM's state runs through them all. `weights` default to the
    shipped ones, and are checked before any frame is read. The networks answer for every pair, even across a cut.
    """
    if method not in ("cnn", "lstm"):
        raise ValueError(f"method must be 'cnn' or 'lstm', not {method!r}")
    trained = weights if isinstance(weights, Weights) else load_weights(weights)
    if method not in trained.params:
        raise InputError("these weights have no trained LSTM; use --method cnn, or train with --lstm-steps above 0")
    params = {name: trained.params[name] for name in ("cnn", method)}
    return _stream(frames, Weights(trained.config, jax.device_put(params)))


def _stream(frames: Iterable[np.ndarray], weights: Weights) -> Iterator[np.ndarray]:
    views = ahead((network_view(weights.config, frame) for frame in frames), _CHUNK)
    if (first := next(views, None)) is None:
        return
    last, view_from_frame = first
    state = jax.device_put(blank_state(weights.config, last.shape))
    yield np.eye(3)
    while chunk := list(islice(views, _CHUNK)):
        if not all(np.array_equal(matrix, view_from_frame) for _, matrix in chunk):
            raise ValueError("expected all frames to have the size of the first")
        images = [last, *(image for image, _ in chunk)]
        last = images[-1]
        state, found = _run_chunk(
            weights.config, weights.params, np.stack(images + [last] * (_CHUNK - len(chunk))), state
        )
        yield from normalised(np.linalg.inv(view_from_frame) @ np.asarray(found, float)[: len(chunk)] @ view_from_frame)
