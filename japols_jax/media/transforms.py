"""transforms.json: where every frame lies."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from japols_jax.geometry.homography import Shape, normalised
from japols_jax.geometry.projections import Sphere, Surface
from japols_jax.media.reading import Record
from japols_jax.results import Pose

VERSION = 1


class Picture(NamedTuple):
    """A file that shows a whole scene."""

    file: str
    scene: int
    surface: Surface


def write_transforms(
    path: Path, shape: Shape, records: Sequence[Record], poses: Sequence[Pose], pictures: Sequence[Picture] = ()
) -> None:
    """One JSON object, with a line for each frame and for each panoramic picture."""
    with path.open("w") as file:
        file.write(f'{{"version": {VERSION}, "width": {shape[1]}, "height": {shape[0]}, "frames": [')
        for position, (record, pose) in enumerate(zip(records, poses, strict=True)):
            file.write(",\n" if position else "\n")
            file.write(json.dumps(frame_row(record, pose), allow_nan=False))
        file.write('\n], "panoramas": [')
        file.write(",".join(f"\n{json.dumps(_mapping(picture), allow_nan=False)}" for picture in pictures))
        file.write("\n]}\n")


def _mapping(picture: Picture) -> dict[str, object]:
    surface = picture.surface
    fields = {"file": picture.file, "scene": picture.scene, "width": surface.shape[1], "height": surface.shape[0]}
    fields |= {
        "projection": surface.name,
        "rays_from_scene": normalised(np.linalg.inv(surface.scene_from_rays)).tolist(),
    }
    if isinstance(surface, Sphere):
        fields |= {"origin": list(map(float, surface.origin)), "pixels_per_radian": float(surface.pixels_per_radian)}
    return fields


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
