"""A clip's objects as files: MOT rows, label images and tracks.csv."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from japols_jax.errors import InputError
from japols_jax.imaging.run_lengths import RunLengths
from japols_jax.media.reading import Record
from japols_jax.results import Panorama, Pose, Separation, TrackedObject
from japols_jax.runtime.spill import SpillList
from japols_jax.streams import in_memory

COLUMNS = "index,time,scene,id,confidence,left,top,width,height,area,x,y,panorama_x,panorama_y"


def mot_rows(index: int, objects: Iterable[TrackedObject]) -> str:
    """The lines of the frame with this 0-based `index`. MOT counts frames and pixels from 1."""
    return "".join(
        f"{index + 1},{one.id},{one.left + 1},{one.top + 1},{one.box[2]},{one.box[3]},{one.confidence:.3f},-1,-1,-1\n"
        for one in objects
    )


def label_image(result: Separation) -> np.ndarray:
    """`result.labels` in 16 bits."""
    if result.objects and result.objects[-1].id > np.iinfo(np.uint16).max:
        raise InputError("a 16-bit PNG holds no id above 65535: cut the footage with --start and --end")
    return result.labels.astype(np.uint16)


class TrackTable:
    """Collects the rows of tracks.csv, which wait for the panoramas."""

    def __init__(self) -> None:
        self._frames: SpillList[list[tuple]] = SpillList()
        self._panoramas: list[Panorama] = []

    def add(self, objects: Iterable[TrackedObject]) -> None:
        self._frames.append([(one.id, one.confidence, one.box, one.area, one.centre.tolist()) for one in objects])

    def add_panorama(self, panorama: Panorama) -> None:
        """Each scene's in turn. Only its geometry is kept."""
        self._panoramas.append(replace(panorama, image=np.empty((0, 0, 3)), seen=np.empty((0, 0))))

    def write(self, path: Path, records: Iterable[Record], poses: Iterable[Pose]) -> None:
        with path.open("w") as file:
            print(COLUMNS, file=file)
            for rows, record, pose in zip(self._frames, records, poses, strict=True):
                centres = np.reshape([row[-1] for row in rows], (-1, 2))
                places = np.hstack([centres, self._panoramas[pose.scene].from_frame(centres, pose)])
                for (identity, confidence, box, area, _), place in zip(rows, places.tolist(), strict=True):
                    start = record.index, round(float(record.time), 6), pose.scene, identity, f"{confidence:.3f}"
                    points = (f"{value:.2f}" if np.isfinite(value) else "" for value in place)
                    print(*start, *box, area, *points, sep=",", file=file)


def write_objects(path: Path, result: Separation) -> None:
    """A frame's objects, for the process that joins the blocks."""

    def rows(objects: Sequence[TrackedObject]) -> list[tuple]:
        return [(one.id, one.confidence, one.box, RunLengths.of(one.mask, in_memory).lengths) for one in objects]

    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps([rows(result.objects), rows(result.kept)], default=np.ndarray.tolist))


def read_objects(path: Path) -> list[tuple[TrackedObject, ...]]:
    """The `objects` and the `kept` ones that `write_objects` wrote."""
    return [
        tuple(
            TrackedObject(
                identity, confidence, left, top, np.asarray(RunLengths((height, width), np.array(runs), None))
            )
            for identity, confidence, (left, top, width, height), runs in rows
        )
        for rows in json.loads(path.read_text())
    ]
