"""From tracks to each frame's objects at the input's size."""

from collections.abc import Iterator

import cv2
import numpy as np

from japols_jax.results import TrackedObject
from japols_jax.segmentation.objects.regions import cell_edges
from japols_jax.segmentation.objects.tracker import Labelled
from japols_jax.segmentation.objects.tracks import OBJECT_SCORE, Sighting, Track

Parts = dict[tuple[int, float], list[Sighting]]


def identify(frame: Labelled, ids: Iterator[int], keep_all: bool) -> Parts:
    """The sightings that make up each object, by its id and confidence. New objects take the next `ids`."""
    by_track = {sighting.track: sighting for sighting in frame.sightings}
    parts: Parts = {}
    for sighting in sorted(frame.sightings, key=lambda sighting: -sighting.region.area):
        if track := _owner(sighting, by_track, keep_all):
            track.id = track.id or next(ids)
            parts.setdefault((track.id, track.confidence), []).append(sighting)
    return parts


def _owner(sighting: Sighting, by_track: dict[Track, Sighting], keep_all: bool) -> Track | None:
    if sighting.track.is_object:
        return sighting.track.root
    if sighting.host and sighting.host.is_object:
        return sighting.host.root
    if sighting.host in by_track and (found := _owner(by_track[sighting.host], by_track, keep_all)):
        return found
    if keep_all or sighting.track.peak >= OBJECT_SCORE:
        return (sighting.track.part_of or sighting.track).root
    return None


def objects_in(mask: np.ndarray, frame: Labelled, parts: Parts) -> list[TrackedObject]:
    """Each object's pixels of the frame's `mask`, by id."""
    labels, objects = np.asarray(frame.labels), []
    down, across = map(cell_edges, mask.shape, frame.foreground.shape)
    for (identity, confidence), sightings in sorted(parts.items()):
        sides = list(zip(*(sighting.region.box for sighting in sightings), strict=True))
        left, top, right, bottom = box = min(sides[0]), min(sides[1]), max(sides[2]), max(sides[3])
        cells = labels[frame.foreground.slices(box)]
        pixels = mask[down[top] : down[bottom], across[left] : across[right]]
        if cv2.countNonZero(cells) > sum(sighting.region.area for sighting in sightings):
            own = np.zeros(int(cells.max()) + 1, bool)
            own[[sighting.region.label for sighting in sightings]] = True
            rows = own.take(cells).repeat(np.diff(across[left : right + 1]), 1)
            pixels = pixels & rows.repeat(np.diff(down[top : bottom + 1]), 0)
        x, y, width, height = cv2.boundingRect(pixels.view(np.uint8))
        if width:
            corner = int(across[left]) + x, int(down[top]) + y
            objects.append(TrackedObject(identity, confidence, *corner, pixels[y : y + height, x : x + width].copy()))
    return objects
