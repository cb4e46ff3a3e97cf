"""Following the regions of the masks from frame to frame, with the camera's motion taken out."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from japols_jax.geometry.homography import normalised, transform_points
from japols_jax.segmentation.objects.association import associate, find_hosts
from japols_jax.segmentation.objects.dividing import divide
from japols_jax.segmentation.objects.regions import Foreground, Region, centre, connected_regions, overlap
from japols_jax.segmentation.objects.tracks import (
    LONGEST_HIDDEN,
    OBJECT_SCORE,
    Place,
    Sighting,
    Track,
    colour_similarity,
)
from japols_jax.streams import Stored
from japols_jax.tracking.poses import FramePose, other_from_frame

DOUBTFUL = 1.3
"""The mean logit below which a frame speaks against a small region."""
MASS = 200
"""The evidence of a region that fills the frame, at a logit of 1."""
REMEMBERED = 200
"""How many lost objects can still be recognised."""


@dataclass(slots=True)
class Labelled:
    """A frame's foreground, divided among tracks."""

    foreground: Foreground
    labels: Stored
    """uint16, of the shape of the foreground's planes."""
    sightings: list[Sighting]


def camera_step(frame: FramePose, previous: FramePose) -> np.ndarray:
    """`frame_from_previous`, or no motion where that is unknown."""
    if frame.scene_from_frame is None or previous.scene_from_frame is None:
        return np.eye(3)
    return normalised(other_from_frame(frame, previous))


def follow(frames: Iterable[Foreground]) -> Iterator[Labelled]:
    """Give every region a track, with no delay. Later frames still add to those tracks' evidence."""
    live: list[Track] = []
    lost: deque[Track] = deque(maxlen=REMEMBERED)
    previous = None
    for position, frame in enumerate(frames):
        if previous is None or previous.scene != frame.pose.scene:
            live, previous = [], frame.pose
            lost.clear()
        if live:
            motion = camera_step(frame.pose, previous).tolist()
            for track in live:
                track.predict(motion)
        previous = previous if frame.pose.scene_from_frame is None else frame.pose

        labelled = _update(live, frame, position)
        find_hosts(labelled.sightings, live)
        for track in (sighting.track for sighting in labelled.sightings):
            if track.is_object or track.has_evidence:
                if not track.is_object:
                    _recognise(track, frame.pose, position, lost, live)
                    track.part_of = None
                track.last = Place(position, track.box, track.velocity, frame.pose)
        lost.extend(track for track in live if track.is_object and track.has_ended)
        live = [track for track in live if not track.has_ended]
        yield labelled


def _update(live: list[Track], frame: Foreground, position: int) -> Labelled:
    """Correct the tracks by the frame's regions, and start a track in each region that is left."""
    planes = np.asarray(frame.planes)
    labels, regions = connected_regions(frame, planes)
    owners = associate(live, regions, frame, labels)
    for track in set(live).difference(*owners.values()):
        track.missed += 1
        track.add_evidence(-0.5 if track.is_moving else -2.0)
    sightings, unused = [], len(regions) + 1
    for region in regions:
        tracks = owners.get(region.label, [])
        if len(tracks) > 1:
            shares = divide(frame, planes, labels, region, tracks, unused)
            sightings += [Sighting(share, track) for share, track in zip(shares, tracks, strict=True) if share]
            unused += len(tracks)
            continue
        if tracks:
            (track,) = tracks
            track.add_evidence(_evidence(region, frame) + _course(track, region))
            track.correct(region, frame.shape)
        else:
            live.append(track := Track(position, region.box, region.area))
            track.add_evidence(_evidence(region, frame))
        if track.peak >= OBJECT_SCORE and (track.colours is None or track.seen % 4 == 0):
            track.learn_colours(frame, planes, labels, region)
        sightings.append(Sighting(region, track))
    return Labelled(frame, labels, sightings)


def _evidence(region: Region, frame: Foreground) -> float:
    """What one frame says for a region: sure logits count, and many of them count for more."""
    share = region.area / (frame.shape[0] * frame.shape[1])
    return 0.5 * (min(region.logit, 4) - DOUBTFUL) + MASS * share * region.logit


def _course(track: Track, region: Region) -> float:
    """Positive if the region is where the track was heading, whatever its size."""
    fit = max(overlap(track.box, region.box, margin=1) - 0.6, -0.2)
    return fit * (4 if track.is_moving else 1.5)


def _recognise(track: Track, pose: FramePose, position: int, lost: deque[Track], live: list[Track]) -> None:
    """Join a new object to the lost one that it continues, if any: one that stopped, or went on unseen."""
    here = np.array(centre(track.box))
    start = here - np.array(track.velocity) * (position - track.first)

    def cost(other: Track) -> float:
        last = other.last
        gone = other.missed + other.hidden > 0
        if not (last and gone and last.position <= track.first + 1 and 1 / 3 < other.area / track.area < 3):
            return math.inf
        gap, reach = position - last.position, 0.7 * max(track.size, other.size) + 2
        travel = np.array([(0, 0), last.velocity]) * gap
        stopped, onwards = transform_points(camera_step(pose, last.pose), centre(last.box) + travel)
        distance = math.dist(start, stopped) / reach
        if gap <= LONGEST_HIDDEN:
            distance = min(distance, math.dist(here, onwards) / (reach + 0.25 * math.hypot(*travel[1])))
        return distance**2 / 2 + 3 * (1 - colour_similarity(track, other)) if distance < 2 else math.inf

    if (best := min([*lost, *live], key=cost)) and cost(best) < 1:
        (lost if best in lost else live).remove(best)
        track.continues = best.root
