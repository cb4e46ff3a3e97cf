"""Video files as clips, through PyAV."""

import math
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from itertools import groupby, islice
from pathlib import Path

import av
import av.filter
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from japols_jax.errors import InputError
from japols_jax.media.clip import SIZE_LIMIT, Clip, Record, Soundtrack, check_size
from japols_jax.media.colour import HLG, PQ, RARE_MATRICES, tone_map
from japols_jax.media.containers import duration, frame_period, open_video, packets, picture_track
from japols_jax.media.orientation import Orientation
from japols_jax.media.recovery import Slot, decode
from japols_jax.media.truncation import is_cut_short

Stamped = tuple[Record, av.VideoFrame]

_LONGEST_PAUSE = 10
"""In seconds, or in frames if they are longer. Where recordings can be joined, a longer pause is taken for a join."""
_MOST_NAMED = 8


class _Clock:
    """From a container's timestamps to times that start at 0 and always increase."""

    def __init__(self, container: InputContainer, period: float) -> None:
        self._joinable = av.format.Flags.ts_discont in av.format.Flags(container.format.flags)
        self._period, self._time = period, -period
        self.origins: list[float] = []

    def tick(self, slot: Slot) -> float:
        step = 0.0
        if slot.stamp is not None:
            step = slot.stamp - self.origins[-1] - self._time if self.origins else 0
            continuous = 1e-6 < step <= _LONGEST_PAUSE * max(self._period, 1)
            if not self.origins or (self._joinable and slot.frame and slot.frame.key_frame and not continuous):
                step = self._period
                self.origins.append(slot.stamp - self._time - step)
        self._time += step if step > 1e-6 else self._period
        return self._time


class VideoClip(Clip):
    """The main picture track of a video file. Frames that damage has spoilt are skipped, and `damage` names them."""

    is_video = True

    def __init__(self, path: Path, picked: range) -> None:
        super().__init__(path, picked)
        with open_video(path) as container:
            stream = picture_track(container, path)
            check_size(path, stream.codec_context.height, stream.codec_context.width)
            self._period = frame_period(container, stream)
            self._cut_short = is_cut_short(path, container.format.name)
            count = stream.frames or round(duration(container, stream) / self._period)
        with open_video(path) as container:
            stream, clock = picture_track(container, path), _Clock(container, self._period)
            for slot in decode(container, stream, self._cut_short):
                clock.tick(slot)
                if slot.frame:
                    self._describe(stream, slot.frame)
                    break
            else:
                cause = "cut short" if self._cut_short else f"broken, or past {SIZE_LIMIT}"
                raise InputError(f"{path} has no frame to read: it is {cause}; copy or export it again")
        self.sound = Soundtrack(path, clock.origins)
        self.expected = len(range(picked.start, min(picked.stop, count), picked.step)) or None
        if picked.start and not self.reaches(picked.start):
            self.damage = f"{path} is cut short before frame {picked.start}" if self._cut_short else None
            raise self._nothing_to_read()

    def _describe(self, stream: av.VideoStream, first: av.VideoFrame) -> None:
        pixel_aspect = float(stream.sample_aspect_ratio or 1)
        self._frame_bytes = sum(plane.buffer_size for plane in first.planes)
        self._stored_aspect = first.width / first.height
        # Scaling to 854x480 leaves a pixel aspect of 1280:1281, which is not worth a resampling.
        square = math.isclose(pixel_aspect, 1, rel_tol=0.01)
        self._height, self._width = first.height, first.width if square else max(round(first.width * pixel_aspect), 1)
        check_size(self.path, self._height, self._width)
        matrix = first.side_data.get("DISPLAYMATRIX")
        self._orientation = (
            Orientation.from_display_matrix(np.frombuffer(bytes(matrix), np.int32)) if matrix else Orientation()
        )
        self.shape = self._orientation.shape(self._height, self._width)
        self.rate = 1 / (self._period * self.picked.step)
        self._converted(first, VideoReformatter(), "rgb24")

    def reaches(self, index: int) -> bool:
        # The packets are counted, since the header of joined recordings gives the length of one.
        with open_video(self.path) as container:
            return next(islice(packets(container, picture_track(container, self.path)), index, None), None) is not None

    def decode_once(self) -> None:
        self._keep(self._decoded(), self._frame_bytes)

    def _frames(self) -> Iterator[tuple[Record, np.ndarray]]:
        reformatter = VideoReformatter()
        for record, frame in self._kept_or(self._decoded()):
            yield record, self._orientation.upright(self._rgb(frame, reformatter))

    def _decoded(self) -> Iterator[Stamped]:
        with open_video(self.path) as container:
            stream = picture_track(container, self.path)
            stream.codec_context.thread_type = "AUTO"
            yield from self._picked(container, decode(container, stream, self._cut_short))

    def _picked(self, container: InputContainer, slots: Iterator[Slot]) -> Iterator[Stamped]:
        for record, frame in _progressive(self._intact(slots, _Clock(container, self._period))):
            if record.index in self.picked:
                yield record, frame

    def _rgb(self, frame: av.VideoFrame, reformatter: VideoReformatter) -> np.ndarray:
        if frame.color_trc in (PQ, HLG):
            return tone_map(self._converted(frame, reformatter, "rgb48le"), frame.color_trc, frame.color_primaries)
        pixels = self._converted(frame, reformatter, "rgb24")
        # An RGB frame passes through as it is, and the decoder may still predict from it.
        return pixels.copy() if frame.format.name == "rgb24" else pixels

    def _converted(self, frame: av.VideoFrame, reformatter: VideoReformatter, form: str) -> np.ndarray:
        try:
            converted = reformatter.reformat(frame, self._width, self._height, form, interpolation="BICUBIC", threads=1)
        except av.FFmpegError as error:
            space = RARE_MATRICES.get(frame.colorspace, f"number {frame.colorspace} of H.273 ({frame.format.name})")
            raise InputError(
                f"{self.path} is in the colour space {space}, which cannot be converted; export it as BT.709"
            ) from error
        return converted.to_ndarray()

    def _intact(self, slots: Iterator[Slot], clock: _Clock) -> Iterator[Stamped]:
        """The undamaged frames from the selection's start to its end, or to a change of shape."""
        skipped: list[range] = []
        ending, lost_from = None, None
        for index, slot in enumerate(slots):
            frame, time = slot.frame, clock.tick(slot)
            if self.sound:
                self.sound.origins.extend(clock.origins[len(self.sound.origins) :])
            if index < self.picked.start:
                continue
            if frame is None:
                lost_from = index if lost_from is None else lost_from
            elif not math.isclose(frame.width / frame.height, self._stored_aspect, rel_tol=0.02):
                ending = f"changes shape to {frame.width}x{frame.height} at frame {index}"
                break
            else:
                skipped += [] if lost_from is None else [range(lost_from, index)]
                lost_from = None
                yield Record(f"{index:05d}", index, time), frame
            if index >= self.picked[-1]:
                break
        if lost_from is not None and (ending or not self._cut_short):
            skipped.append(range(lost_from, index + (ending is None)))
        elif lost_from is not None:
            ending = self._early_end(lost_from)
        faults = [fault for fault in (self._corruption(skipped), ending) if fault]
        self.damage = f"{self.path} {', and '.join(faults)}" if faults else None

    def _early_end(self, index: int) -> str | None:
        return f"is cut short at frame {index}"

    def _corruption(self, skipped: list[range]) -> str | None:
        """The words for these runs of lost frames, as far as they hold any that were picked."""
        runs = [run for run in skipped if any(index in self.picked for index in run)]
        if not runs:
            return None
        names = ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs[:_MOST_NAMED])
        more = f" and {sum(map(len, runs[_MOST_NAMED:]))} more" if runs[_MOST_NAMED:] else ""
        one = sum(map(len, runs)) == 1
        return f"is corrupt: {'frame' if one else 'frames'} {names}{more} {'was' if one else 'were'} skipped"


def _progressive(frames: Iterator[Stamped]) -> Iterator[Stamped]:
    """The same frames, with those marked as interlaced rebuilt from their first field."""
    for (interlaced, *_), run in groupby(frames, lambda s: (s[1].interlaced_frame, s[1].width, s[1].format.name)):
        yield from (_deinterlace if interlaced else iter)(run)


def _deinterlace(frames: Iterator[Stamped]) -> Iterator[Stamped]:
    graph = av.filter.Graph()
    waiting: deque[Record] = deque()
    for record, frame in frames:
        if not waiting:
            source = graph.add_buffer(
                width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)
            )
            graph.link_nodes(source, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")).configure()
        frame.pts = record.index
        graph.vpush(frame)
        waiting.append(record)
        if len(waiting) > 1:  # The filter looks one frame ahead.
            yield waiting.popleft(), graph.vpull()
    graph.vpush(None)
    yield waiting.popleft(), graph.vpull()
