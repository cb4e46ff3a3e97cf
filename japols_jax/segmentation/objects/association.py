"""Which tracks are in which regions of a frame, and which small tracks may be parts of larger ones."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from japols_jax.segmentation.objects.regions import Foreground, Region
from japols_jax.segmentation.objects.tracks import OBJECT_SCORE, Sighting, Track

LEAST_OVERLAP = 0.15
NEAR = 0.2
"""A part lies within this share of its object's size from that object's box."""
_OUTWARDS = np.array([-1.0, -1.0, 1.0, 1.0])


def associate(
    tracks: Sequence[Track], regions: Sequence[Region], frame: Foreground, labels: np.ndarray
) -> dict[int, list[Track]]:
    """The tracks in the region with each label."""
    owners: dict[int, list[Track]] = defaultdict(list)
    if not tracks or not regions:
        return owners
    expected = np.array([track.box for track in tracks]).clip(0, frame.shape[::-1] * 2)[:, None]
    # A margin lets a small track, or one whose speed is unknown, reach a region that it does not overlap.
    margins = np.array([track.margin for track in tracks])[:, None, None] * _OUTWARDS
    a, b = expected + margins, np.array([region.box for region in regions]) + margins
    shared = _shared_sides(a, b).clip(0).prod(-1)
    overlaps = shared / (_areas(a) + _areas(b) - shared)
    rows, columns = np.nonzero(overlaps > LEAST_OVERLAP)
    pairs = zip(overlaps[rows, columns].tolist(), rows.tolist(), columns.tolist(), strict=True)

    matched = set()
    for _, row, column in sorted(pairs, key=lambda pair: -pair[0] - _precedence(tracks[pair[1]])):
        if row not in matched and regions[column].label not in owners:
            matched.add(row)
            owners[regions[column].label].append(tracks[row])
    # A track with no region of its own may have run into another's.
    for row, track in enumerate(tracks):
        alone = row not in matched and _may_share(track) and track.missed <= 2
        if alone and (label := label_under(track, frame, labels)):
            owners[label] = [other for other in owners[label] if _may_share(other)] + [track]
    return owners


def _may_share(track: Track) -> bool:
    """An object does, and for a while so does a sure track that has begun to show itself apart."""
    begun = track.peak >= OBJECT_SCORE and track.independence >= 0.5
    return track.is_object or (begun and track.shared < 8 * track.independence)


def _precedence(track: Track) -> float:
    return 0.3 * track.is_object - 0.02 * track.missed - 0.2 * (track.hidden > 0)


def label_under(track: Track, frame: Foreground, labels: np.ndarray) -> int:
    """The region that fills enough of the track's box to hold it, or 0."""
    left, top, right, bottom = track.box
    window = frame.slices((max(left, frame.left), max(top, frame.top), max(right, frame.left), max(bottom, frame.top)))
    counts = np.bincount(labels[window].ravel(), minlength=2)[1:]
    return int(counts.argmax()) + 1 if counts.max() > 0.4 * track.area else 0


def find_hosts(sightings: Sequence[Sighting], tracks: Sequence[Track]) -> None:
    """Note what each track that is not yet an object may be part of, and count its time apart from such hosts."""
    unproven = [sighting for sighting in sightings if not sighting.track.is_object]
    if not unproven:
        return
    hosts = [track for track in tracks if track.is_object or not track.missed]
    boxes = np.array([sighting.region.box for sighting in unproven])
    sides = _shared_sides(boxes[:, None], np.array([host.box for host in hosts]))
    areas, reaches, proven = np.array([(host.area, NEAR * host.size + 1, host.is_object) for host in hosts]).T
    larger = areas > np.array([sighting.track.area for sighting in unproven])[:, None]
    gaps = -sides.min(-1) / reaches
    # Any object in reach comes before the other tracks.
    ranks = np.where((gaps < 1) & (larger | (proven > 0)), gaps.clip(-9) - 10 * proven, np.inf)
    for row, (sighting, column) in enumerate(zip(unproven, ranks.argmin(1).tolist(), strict=True)):
        weight = 1.0
        if ranks[row, column] < np.inf:
            sighting.host = hosts[column]
            sighting.track.part_of = sighting.host if sighting.host.is_object else sighting.track.part_of
            inside = float(sides[row, column].clip(0).prod() / _areas(boxes[row]))
            weight = 0.5 * min(3 * sighting.track.area / sighting.host.area, 1) * (1 - inside)
        sighting.track.independence += 0 if sighting.track.shared else weight


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def _shared_sides(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The width and height that (..., 4) boxes have in common. A negative one is the gap between them."""
    return np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
