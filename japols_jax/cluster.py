"""Dealing charts and frames out over the processes of `jax.distributed`.

Every process tracks the whole clip, so all know the same jobs and none has to hand them out. What passes between
processes is JSON and plain arrays, never a pickle. With one process, nothing here does anything.
"""

import io
import json
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, TypeVar, cast

import jax
import numpy as np

from japols_jax.background.survey import Survey
from japols_jax.config import ForegroundConfig
from japols_jax.errors import InputError
from japols_jax.geometry.homography import coarse_shape
from japols_jax.imaging.views import View
from japols_jax.model import Chart
from japols_jax.motion.features import CHANNELS, MotionFeatures
from japols_jax.motion.measuring import Window, grouped
from japols_jax.results import Separation
from japols_jax.streams import Map, Store, Stored
from japols_jax.tracking.poses import FramePose, Tracked

Item = TypeVar("Item")
Learnt = tuple[Chart, dict[int, np.ndarray]]

OTHER_FOOTAGE = "see different footage: give all the same files, on machines of one kind"
_PIECE = 1 << 18
"""Bytes travel in pieces of one size, so that one compiled program carries them all."""
_FRAMES_AT_ONCE = 16
_SETTLING = 24
"""Motion features remember earlier frames by a factor of 0.7 each, which after this many is below their rounding."""
_apart = ContextVar("apart", default=False)


@contextmanager
def apart() -> Iterator[None]:
    """Within the block each process works on footage of its own. At its end all wait for each other, and part."""
    _apart.set(True)
    try:
        yield
    finally:
        _apart.set(False)
    # Unlike an exchange, this may wait for days.
    jax.distributed.shutdown()


def shared_folder(out: Path, folder: Path) -> Path:
    """The first process's `folder`, which lies in `out`. Raises InputError unless all can see it."""
    folder = out / gather(folder.name)[0]
    if not all(gather(folder.is_dir())):
        raise InputError(f"not all processes see the same {out}: put --out on a file system that all share")
    return folder


def in_turns(map: Map) -> Map:
    """A `map` for `measure_motion`, by which the processes measure frames in turn and each gets them all."""
    rank, processes = jax.process_index(), jax.process_count()
    if _apart.get() or processes == 1:
        return map
    from jax.experimental.multihost_utils import process_allgather

    turns = -(-_FRAMES_AT_ONCE // processes)

    def shared(measure: Callable[[Window], MotionFeatures], windows: Iterable[Window]) -> Iterator[MotionFeatures]:
        def own(item: tuple[int, Window]) -> MotionFeatures:
            position, (_, (frame, *followers), _) = item
            return measure(item[1]) if position % processes == rank else MotionFeatures(frame, np.empty(0), followers)

        frames = map(own, enumerate(windows))
        while batch := list(islice(frames, turns * processes)):
            shape = coarse_shape(batch[0].tracked.view.shape)
            agree([len(batch), shape], OTHER_FOOTAGE)
            channels = np.zeros((turns, *shape, CHANNELS), np.int8)
            for turn, frame in enumerate(batch[rank::processes]):
                channels[turn] = frame.channels
            everyones = process_allgather(channels)
            for position, frame in enumerate(batch):
                yield replace(frame, channels=everyones[position % processes, position // processes].copy())

    return shared


def own_jobs(jobs: Sequence[Item], survey: Survey) -> Sequence[Item]:
    """The charts that this process is to learn. Raises InputError unless all processes have surveyed the same clip."""
    if _apart.get():
        return jobs
    if jax.process_count() > 1:
        pictures = [zlib.crc32(np.asarray(sample.frame.colour).tobytes()) for sample in survey.samples]
        agree([len(jobs), len(survey.poses), pictures], OTHER_FOOTAGE)
    return jobs[jax.process_index() :: jax.process_count()]


def all_charts(own: Iterable[Learnt], total: int, store: Store) -> Iterator[Learnt]:
    """What every process learnt from its `own_jobs`, in the jobs' order. One chart at a time is in memory."""
    # All of our own come first, so that no process stands idle while it has work left.
    learnt = iter(list(own))
    if _apart.get():
        yield from learnt
        return
    for job in range(total):
        if (owner := job % jax.process_count()) == jax.process_index():
            mine = next(learnt)
            if jax.process_count() > 1:
                _broadcast(_packed(*mine), owner)
            yield mine
        else:
            yield _unpacked(_broadcast(b"", owner), store)


def block(frames: int) -> range:
    """The positions of this process's frames, in a clip of that many. The blocks follow the processes' order."""
    rank, processes = jax.process_index(), jax.process_count()
    return range(frames * rank // processes, frames * (rank + 1) // processes)


def own_block(
    separate: Callable[[Iterable[Tracked], list[Stored] | None], Iterator[Separation]],
    frames: Iterable[Tracked],
    motion: list[Stored] | None,
    poses: Sequence[FramePose],
    config: ForegroundConfig,
    reach: int = 0,
) -> Iterator[Separation]:
    """The `block` of `separate(frames, motion)`, worked out from those frames and a halo on either side.

    The halo also holds the frames within `reach`, from which backgrounds are filled or masks refined.
    """
    own, halo = block(len(poses)), config.reach + (_SETTLING if motion is None else 0)
    halo += -(-reach // config.stride)
    # A cut inside a group would change which frames are segmented. Groups depend on the poses alone.
    groups = grouped((Tracked(cast(View, None), pose) for pose in poses), config.stride)
    starts = list(accumulate(map(len, groups), initial=0))
    first = max(bisect_right(starts, own.start) - 1 - halo, 0)
    last = min(bisect_left(starts, own.stop) + halo, len(starts) - 1)
    results = separate(islice(frames, starts[first], starts[last]), motion and motion[first:last])
    return islice(results, own.start - starts[first], own.stop - starts[first])


def gather(value: Any) -> list[Any]:
    """Every process's `value`, which must suit JSON, in the processes' order. It returns once all have called it."""
    text = json.dumps(value, default=lambda array: array.tolist()).encode()
    return [json.loads(_broadcast(text, owner)) for owner in range(jax.process_count())]


def agree(value: Any, otherwise: str) -> None:
    """Raise InputError in every process unless all have the same `value`."""
    from jax.experimental.multihost_utils import process_allgather

    if len(np.unique(process_allgather(np.uint32(zlib.crc32(json.dumps(value, default=str).encode()))))) > 1:
        raise InputError(f"the processes {otherwise}")


def _broadcast(payload: bytes, owner: int) -> bytes:
    """The `payload` of the process `owner`."""
    from jax.experimental.multihost_utils import broadcast_one_to_all

    sent, received = len(payload).to_bytes(8) + payload, bytearray()
    while len(received) < 8 + int.from_bytes(received[:8]):
        piece = np.frombuffer(sent[len(received) : len(received) + _PIECE].ljust(_PIECE, b"\0"), np.uint8)
        received += broadcast_one_to_all(piece, is_source=owner == jax.process_index()).tobytes()
    return bytes(received[8 : 8 + int.from_bytes(received[:8])])


def _packed(chart: Chart, placed: dict[int, np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    arrays: dict[str, Any] = {name: np.asarray(part) for name, part in chart.subspaces.items()}
    np.savez(
        buffer,
        facts=json.dumps([chart.scene, chart.certified, chart.converged]),
        chart_from_scene=chart.chart_from_scene,
        quality=np.asarray(chart.quality),
        indices=list(placed),
        poses=list(placed.values()),
        **arrays,
    )
    return buffer.getvalue()


def _unpacked(payload: bytes, store: Store) -> Learnt:
    arrays = dict(np.load(io.BytesIO(payload)))
    placed = dict(zip(arrays.pop("indices").tolist(), arrays.pop("poses"), strict=True))
    scene, *statuses = json.loads(arrays.pop("facts").item())
    chart_from_scene, quality = (arrays.pop(name) for name in ("chart_from_scene", "quality"))
    subspaces = {name: store(part) for name, part in arrays.items()}
    return Chart(scene, chart_from_scene, subspaces, store(quality), *statuses), placed
