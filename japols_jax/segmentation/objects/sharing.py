"""Passing foregrounds between processes, so that each can track the whole clip and all give the same ids."""

import base64
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from japols_jax.imaging.run_lengths import RunLengths
from japols_jax.segmentation.objects.regions import Foreground
from japols_jax.streams import Store
from japols_jax.tracking.poses import FramePose

FRAMES_AT_ONCE = 200


def all_foregrounds(own: Sequence[Foreground], gather: Callable[[Any], list[Any]], store: Store) -> list[Foreground]:
    """Every process's `own`, in the processes' order. `gather` gives every process's value, through JSON."""
    lengths = gather(len(own))
    blocks: list[list[Foreground]] = [[] for _ in lengths]
    for start in range(0, max(lengths), FRAMES_AT_ONCE):
        rows = gather([_row(frame) for frame in own[start : start + FRAMES_AT_ONCE]])
        for block, sent in zip(blocks, rows, strict=True):
            block += [_foreground(row, store) for row in sent]
    return [frame for block in blocks for frame in block]


def _row(frame: Foreground) -> list[Any]:
    planes = base64.b64encode(zlib.compress(np.asarray(frame.planes).tobytes(), 1)).decode()
    return [asdict(frame.pose), frame.shape, frame.left, frame.top, frame.planes.shape, planes]


def _foreground(row: list[Any], store: Store) -> Foreground:
    fields, (height, width), left, top, shape, text = row
    pose: dict[str, Any] = {
        name: np.array(value) if isinstance(value, list) else value for name, value in fields.items()
    }
    planes = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8).reshape(shape)
    return Foreground(FramePose(**pose), (height, width), left, top, RunLengths.of(planes, store))
