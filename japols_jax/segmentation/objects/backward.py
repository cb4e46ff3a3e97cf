"""With the whole clip at hand: following an object backwards into the region that it came out of."""

from collections.abc import Sequence

import numpy as np

from japols_jax.segmentation.objects.association import label_under
from japols_jax.segmentation.objects.dividing import divide
from japols_jax.segmentation.objects.regions import centre, overlap
from japols_jax.segmentation.objects.tracker import Labelled, camera_step
from japols_jax.segmentation.objects.tracks import LONGEST_HIDDEN, Sighting, Track, colour_similarity
from japols_jax.streams import Store

RUN_UP = 12
"""The frames over which two objects' speeds and colours are learnt backwards, before they meet."""
REACH = 4
"""An object is traced back this many times as long as it was seen, which keeps the work linear in the clip's length."""

States = dict[Track, Track]
"""For some tracks, the same track as it runs backwards."""


def trace_back(frames: Sequence[Labelled], store: Store) -> None:
    """Give each object that split off another its share of that one's earlier regions."""
    split_off = [
        (sighting.track, sighting.host)
        for position, frame in enumerate(frames)
        for sighting in frame.sightings
        if sighting.track.first == position > 0 and sighting.track.is_object and sighting.host
    ]
    for track, host in split_off[::-1]:
        _trace(frames, track, host, store)


def _trace(frames: Sequence[Labelled], track: Track, host: Track, store: Store) -> None:
    states: States = {}
    scene, start = frames[track.first].foreground.pose.scene, min(track.first + RUN_UP, len(frames) - 1)
    for position in range(start, max(track.first - LONGEST_HIDDEN - REACH * track.seen, -1), -1):
        frame = frames[position]
        if frame.foreground.pose.scene != scene:
            if position < track.first:
                return
            continue
        for state in states.values():
            state.predict(camera_step(frame.foreground.pose, frames[position + 1].foreground.pose).tolist())
        planes, labels, shared = np.asarray(frame.foreground.planes), np.asarray(frame.labels), None
        if position < track.first:
            own = states.get(track)
            if not own or own.missed > 2 or own.hidden > LONGEST_HIDDEN or _shows(frame, track):
                return
            label = label_under(own, frame.foreground, labels)
            under = next((sighting for sighting in frame.sightings if sighting.region.label == label), None)
            if under is None:
                own.missed += 1
            elif not under.track.is_object:
                under.track = track
            elif under.track not in states and _is_earlier_self(under, track, own):
                track.continues = under.track.root
                return
            else:
                shared, host = under, under.track
                states = {who: state for who, state in states.items() if who in (track, host)}
        for sighting in frame.sightings:
            if sighting.track in (track, host) and (sighting is not shared or host not in states):
                _observe(states, sighting, frame, planes, labels)
        if shared:
            _share(frame, shared, track, states, planes, labels)
            frame.labels = store(labels)


def _shows(frame: Labelled, track: Track) -> bool:
    return any(sighting.track.root is track.root for sighting in frame.sightings)


def _is_earlier_self(sighting: Sighting, track: Track, state: Track) -> bool:
    """Whether the track has come back to an object that was lost before it began."""
    last = sighting.track.last
    lost = last is not None and last.position < track.first and track.continues is None
    return lost and overlap(sighting.region.box, state.box) > 0.4 and colour_similarity(state, sighting.track) > 0.7


def _observe(states: States, sighting: Sighting, frame: Labelled, planes: np.ndarray, labels: np.ndarray) -> None:
    if state := states.get(sighting.track):
        state.correct(sighting.region, frame.foreground.shape)
    else:
        state = states[sighting.track] = Track(0, sighting.region.box, sighting.region.area)
    state.learn_colours(frame.foreground, planes, labels, sighting.region)


def _share(
    frame: Labelled, whole: Sighting, track: Track, states: States, planes: np.ndarray, labels: np.ndarray
) -> None:
    """Divide a sighting between its track and another, and its loose parts too."""
    both, unused = (whole.track, track), max(sighting.region.label for sighting in frame.sightings) + 1
    shares = divide(frame.foreground, planes, labels, whole.region, [states[who] for who in both], unused)
    found = [Sighting(share, who) for share, who in zip(shares, both, strict=True) if share]
    frame.sightings = [sighting for sighting in frame.sightings if sighting is not whole] + found
    for part in frame.sightings:
        if part.host is whole.track:
            offsets = np.array([centre(sighting.region.box) for sighting in found]) - centre(part.region.box)
            part.host = found[np.square(offsets).sum(1).argmin()].track
