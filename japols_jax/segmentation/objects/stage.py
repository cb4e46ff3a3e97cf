"""The pipeline's stage that turns masks into objects: for a stream with a short delay, or for a whole clip."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from operator import index

import numpy as np

from japols_jax.config import ForegroundConfig
from japols_jax.errors import InputError
from japols_jax.imaging.run_lengths import RunLengths
from japols_jax.imaging.views import View
from japols_jax.segmentation.masks import Masked
from japols_jax.segmentation.objects.backward import trace_back
from japols_jax.segmentation.objects.labelling import Parts, identify, objects_in
from japols_jax.segmentation.objects.regions import Foreground, foreground
from japols_jax.segmentation.objects.tracker import Labelled, follow
from japols_jax.streams import Map, Store, Stored, in_memory, windows
from japols_jax.tracking.poses import FramePose, Tracked

LOOK_AHEAD = 8
"""The frames for which a stream waits, to tell a new object from a speck."""


@dataclass(frozen=True)
class Choice:
    """Which objects count as foreground: `only` these, or all but those to `keep`."""

    only: frozenset[int] | None = None
    keep: frozenset[int] = frozenset()

    @classmethod
    def of(cls, only: Collection[int] | None, keep: Collection[int] | None) -> "Choice":
        if only is not None and keep is not None:
            raise InputError("objects are chosen either by only or by keep: give one of them")
        chosen = frozenset(map(index, only if only is not None else () if keep is None else keep))
        if min(chosen, default=1) < 1:
            raise InputError(f"there is no object {min(chosen)}: ids count from 1")
        return cls(None, chosen) if only is None else cls(chosen)

    def is_foreground(self, identity: int) -> bool:
        return identity not in self.keep if self.only is None else identity in self.only

    def check(self, objects: int) -> None:
        """Refuse an id beyond the number of objects that there are."""
        if (highest := max(self.only or self.keep, default=0)) > objects:
            known = f"its ids run from 1 to {objects}" if objects else "it has no objects"
            raise InputError(
                f"this footage has no object {highest}, as {known}: "
                "take the ids from a run with the same frames and settings"
            )


def track_stream(frames: Iterable[Masked], config: ForegroundConfig, choice: Choice) -> Iterator[Masked]:
    """Each frame with its objects, `LOOK_AHEAD` frames late. An unknown id is refused when the stream ends."""
    waiting: list[Masked] = []

    def foregrounds() -> Iterator[Foreground]:
        for frame in frames:
            waiting.append(frame)
            yield foreground(frame, config.bias)

    ids = count(1)
    for labelled, parts in _identified(follow(foregrounds()), ids, config):
        yield _with_objects(waiting.pop(0), labelled, parts, choice)
    choice.check(next(ids) - 1)


@dataclass(frozen=True, slots=True)
class SetAside:
    """A `Masked` without its frame and its logits."""

    index: int
    previous: FramePose | None
    foreground: Foreground
    mask: Stored
    projection: Stored | None
    unmarked: Stored | None = None

    def restore(self, view: View) -> Masked:
        projection, unmarked = (None if part is None else np.asarray(part) for part in (self.projection, self.unmarked))
        tracked = Tracked(view, self.foreground.pose)
        return Masked(tracked, self.previous, np.asarray(self.mask), None, projection, unmarked=unmarked)


def set_aside(frames: Iterable[Masked], config: ForegroundConfig, store: Store = in_memory) -> Iterator[SetAside]:
    """Store the masks until the whole clip is known."""

    def one(frame: Masked) -> SetAside:
        found = foreground(frame, config.bias)
        found = replace(found, planes=RunLengths.of(np.asarray(found.planes), store))
        # Only the paper's method takes it for the clean background.
        projection = store(frame.projection) if config.method == "threshold" and frame.projection is not None else None
        unmarked = None if frame.unmarked is None else RunLengths.of(frame.unmarked, store)
        mask = RunLengths.of(frame.mask, store)
        return SetAside(frame.tracked.view.index, frame.previous, found, mask, projection, unmarked)

    return map(one, frames)


def track_clip(
    foregrounds: Iterable[Foreground], config: ForegroundConfig, choice: Choice, store: Store = in_memory
) -> list[tuple[Labelled, Parts]]:
    """The objects of every frame, decided with all of them in view. An unknown id is refused at once."""
    pack = partial(RunLengths.of, store=store)
    frames = [replace(frame, labels=pack(np.asarray(frame.labels))) for frame in follow(foregrounds)]
    trace_back(frames, pack)
    ids = count(1)
    objects = list(_identified(frames, ids, config))
    choice.check(next(ids) - 1)
    return objects


def with_objects(
    frames: list[SetAside], objects: list[tuple[Labelled, Parts]], views: Iterable[View], choice: Choice, map: Map = map
) -> Iterator[Masked]:
    """Consecutive frames that were set aside, with their `objects` and their pictures from the whole clip's `views`."""

    def one(item: tuple[SetAside, View]) -> Masked:
        frame, view = item
        return _with_objects(frame.restore(view), *objects[frame.index], choice)

    stop = frames[-1].index + 1
    return map(one, zip(frames, islice(views, frames[0].index, stop if stop < len(objects) else None), strict=True))


def _identified(
    frames: Iterable[Labelled], ids: Iterator[int], config: ForegroundConfig
) -> Iterator[tuple[Labelled, Parts]]:
    for earlier, frame, later in windows(frames, LOOK_AHEAD, LOOK_AHEAD):
        pose, others = frame.foreground.pose, (other.foreground.pose for other in earlier + later)
        # A photograph, or a shot of a few frames, gives nothing the time to prove itself.
        brief = sum((other.scene, other.take) == (pose.scene, pose.take) for other in others) < LOOK_AHEAD
        yield frame, identify(frame, ids, brief or not config.drop_specks)


def _with_objects(frame: Masked, labelled: Labelled, parts: Parts, choice: Choice) -> Masked:
    found = objects_in(frame.mask, labelled, parts)
    objects = tuple(one for one in found if choice.is_foreground(one.id))
    mask = np.zeros(frame.mask.shape, bool)
    for one in objects:
        mask[one.slices] |= one.mask
    kept = tuple(one for one in found if not choice.is_foreground(one.id))
    return replace(frame, mask=mask, objects=objects, kept=kept)
