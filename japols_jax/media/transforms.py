"""transforms.json: where every frame lies."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from japols_jax.geometry.homography import Shape
from japols_jax.media.reading import Record
from japols_jax.results import Pose

VERSION = 1


def write_transforms(path: Path, shape: Shape, records: Sequence[Record], poses: Sequence[Pose]) -> None:
    """One JSON object, with a line for each frame."""
    with path.open("w") as file:
        file.write(f'{{"version": {VERSION}, "width": {shape[1]}, "height": {shape[0]}, "frames": [')
        for position, (record, pose) in enumerate(zip(records, poses, strict=True)):
            file.write(",\n" if position else "\n")
            file.write(json.dumps(frame_row(record, pose), allow_nan=False))
        file.write("\n]}\n")


def frame_row(record: Record, pose: Pose) -> dict[str, object]:
    """What is known of one frame, ready for JSON."""
    return {
        "name": record.name,
        "index": record.index,
        "time": round(float(record.time), 6),
        "scene": int(pose.scene),
        "status": pose.status,
        "planar": bool(pose.planar),
        "error": round(float(pose.error), 3) if pose.error is not None and np.isfinite(pose.error) else None,
        "previous_from_frame": None if pose.previous_from_frame is None else pose.previous_from_frame.tolist(),
        "scene_from_frame": None if pose.scene_from_frame is None else pose.scene_from_frame.tolist(),
    }
