"""Video files as clips, through PyAV."""

import math
import re
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from itertools import groupby, islice, pairwise
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from japols_jax.errors import InputError
from japols_jax.media.clip import ASSUMED_RATE, MAX_PIXELS, SIZE_LIMIT, Clip, Record, check_size
from japols_jax.media.colour import HLG, PQ, tone_map
from japols_jax.media.orientation import Orientation
from japols_jax.media.truncation import is_cut_short

# Formats that hold their own pictures. Playlists and scripts, which make FFmpeg open other files, are not among them.
_DEMUXERS = (
    "mov,matroska,avi,gif,apng,mpegts,mpeg,mpegvideo,flv,asf,ogg,mxf,dv,nut,ivf,obu,h264,hevc,m4v,mjpeg,yuv4mpegpipe"
)
# Decoders count their padding against the limit.
_DECODER_OPTIONS = {"max_pixels": str(MAX_PIXELS + MAX_PIXELS // 16)}

Stamped = tuple[Record, av.VideoFrame]


def open_container(source: Any) -> InputContainer:
    """Open an address or an object with `read`, if it is in a format that holds its own pictures."""
    return av.open(
        source,
        "r",
        options=_DECODER_OPTIONS,
        container_options={"format_whitelist": _DEMUXERS, "protocol_whitelist": "file"},
        metadata_errors="replace",
    )


def open_video(path: Path) -> InputContainer:
    """Open one local file, whatever its name looks like, and nothing that it refers to."""
    try:
        return open_container(f"file:{path}")
    except PermissionError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}; check its permissions") from error
    except av.FFmpegError as error:
        raise InputError(
            f"{path} is not a video, or has lost its index; give a whole video file or a folder of images"
        ) from error


class VideoClip(Clip):
    """The main picture track of a video file. Iteration ends where the file breaks, and `damage` says so."""

    is_video = True

    def __init__(self, path: Path, picked: range) -> None:
        super().__init__(path, picked)
        with open_video(path) as container:
            stream = self._stream(container)
            check_size(path, stream.height, stream.width)
            self._period = self._stated_period(stream)
            self._cut_short = is_cut_short(path, container.format.name)
            count = stream.frames or round(_duration(container, stream) / self._period)
            first = next(filter(None, self._decode(container, stream)), None)
            if first is None:
                cause = "cut short" if self._cut_short else f"broken, or past {SIZE_LIMIT}"
                raise InputError(f"{path} has no frame to read: it is {cause}; copy or export it again")
            self._describe(stream, first)
        self.expected = len(range(picked.start, min(picked.stop, count), picked.step)) or None
        if picked.start and not self._reaches(picked.start):
            self.damage = f"{path} is cut short before frame {picked.start}" if self._cut_short else None
            raise self._nothing_to_read()

    def _stated_period(self, stream: av.VideoStream) -> float:
        return 1 / float(stream.average_rate or stream.guessed_rate or ASSUMED_RATE)

    def _describe(self, stream: av.VideoStream, first: av.VideoFrame) -> None:
        pixel_aspect = float(stream.sample_aspect_ratio or 1)
        self._stored_aspect = first.width / first.height
        # Scaling to 854x480 leaves a pixel aspect of 1280:1281, which is not worth a resampling.
        square = math.isclose(pixel_aspect, 1, rel_tol=0.01)
        self._height, self._width = first.height, first.width if square else max(round(first.width * pixel_aspect), 1)
        check_size(self.path, self._height, self._width)
        matrix = first.side_data.get("DISPLAYMATRIX")
        self._orientation = (
            Orientation.from_display_matrix(np.frombuffer(matrix, np.int32)) if matrix else Orientation()
        )
        self.shape = self._orientation.shape(self._height, self._width)
        self.rate = 1 / (self._period * self.picked.step)

    def _stream(self, container: InputContainer) -> av.VideoStream:
        """The default picture track, or else the largest; never cover art."""
        flags = av.stream.Disposition
        tracks = [s for s in container.streams.video if s.codec_context and not s.disposition & flags.attached_pic]
        if not tracks:
            raise InputError(f"{self.path} has no video track that can be decoded; give a video or a folder of images")
        stream = max(tracks, key=lambda s: (bool(s.disposition & flags.default), s.width * s.height))
        stream.codec_context.options = dict(_DECODER_OPTIONS)
        return stream

    def _reaches(self, index: int) -> bool:
        """Whether the file has a packet for that frame. Nothing is decoded."""
        with open_video(self.path) as container:
            return next(islice(_packets(container, self._stream(container)), index, None), None) is not None

    def _frames(self) -> Iterator[tuple[Record, np.ndarray]]:
        with open_video(self.path) as container:
            stream = self._stream(container)
            stream.thread_type = "AUTO"
            yield from self._upright(self._intact(container, stream, self._decode(container, stream)))

    def _upright(self, frames: Iterator[Stamped]) -> Iterator[tuple[Record, np.ndarray]]:
        reformatter = VideoReformatter()
        for record, frame in _progressive(frames):
            if record.index in self.picked:
                yield record, self._orientation.upright(self._rgb(frame, reformatter))

    def _rgb(self, frame: av.VideoFrame, reformatter: VideoReformatter) -> np.ndarray:
        hdr = frame.color_trc in (PQ, HLG)
        pixels = reformatter.reformat(
            frame, self._width, self._height, "rgb48le" if hdr else "rgb24", interpolation="BICUBIC", threads=1
        ).to_ndarray()
        if hdr:
            return tone_map(pixels, frame.color_trc, frame.color_primaries)
        # An RGB frame passes through as it is, and the decoder may still predict from it.
        return pixels.copy() if frame.format.name == "rgb24" else pixels

    def _intact(
        self, container: InputContainer, stream: av.VideoStream, decoded: Iterator[av.VideoFrame | None]
    ) -> Iterator[Stamped]:
        """The frames from the selection's start to its end, or to the first break."""
        index, time, origin, broken = -1, -self._period, None, False
        for index, frame in enumerate(decoded):
            # A fault spreads until the next key frame, so one before the selection need not matter.
            broken = frame is None or frame.is_corrupt or (broken and not frame.key_frame)
            # AVI stores no presentation times, and raw streams no times at all.
            stamp = None if frame is None else frame.dts if container.format.name == "avi" else frame.pts
            stated = -math.inf if stamp is None else float(stamp * (stream.time_base or 0))
            if origin is None and stamp is not None:
                origin = stated - index * self._period
            stated -= origin or 0
            time = stated if stated > time else time + self._period
            if index < self.picked.start:
                continue
            if frame is None or broken:
                self.damage = f"{self.path} is {'cut short' if self._cut_short else 'corrupt'} at frame {index}"
                return
            if not math.isclose(frame.width / frame.height, self._stored_aspect, rel_tol=0.02):
                self.damage = f"{self.path} changes shape to {frame.width}x{frame.height} at frame {index}"
                return
            yield Record(f"{index:05d}", index, time), frame
            if index >= self.picked[-1]:
                return

    def _decode(self, container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame | None]:
        """Frames in the order shown, and None for each one lost."""
        sent, shown, whole = -math.inf, None, not self._cut_short
        packets = _packets(container, stream)
        if self._cut_short and container.format.name == "gif":  # Half a GIF frame decodes without complaint.
            packets = (packet for packet, _ in pairwise(packets))
        for packet in packets:
            if packet is None or (packet.is_corrupt and self._cut_short):
                whole = False
                continue
            if packet.pts is not None and not packet.is_discard:
                sent = max(sent, packet.pts)
            try:
                for frame in stream.decode(packet):
                    shown = frame.pts or 0
                    yield frame
            except av.FFmpegError:
                # A recording that begins between key frames has lost nothing that could have been shown.
                if shown is not None:
                    yield None
        try:
            held_back = stream.decode(None)
        except av.FFmpegError:
            held_back, whole = [], False
        if not whole:  # The frames kept for reordering may belong after ones that were cut off.
            held_back = held_back[: max(len(held_back) - stream.codec_context.reorder_depth, 0)]
        shown = max([shown or 0, *(frame.pts or 0 for frame in held_back)])
        yield from held_back
        # PyAV hides an error that follows a good frame while the decoder drains; then the last frames never come.
        if not whole or (sent - shown) * (stream.time_base or 0) > 1.5 * self._period:
            yield None


def _duration(container: InputContainer, stream: av.VideoStream) -> float:
    """The picture's length in seconds, or 0. The container's own is the last resort, since sound may run longer."""
    if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", stream.metadata.get("DURATION", "")):
        return 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
    return float((stream.duration or 0) * (stream.time_base or 0)) or (container.duration or 0) / av.time_base


def _packets(container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet | None]:
    """The track's packets, and then None if the file could not be read to its end."""
    try:
        yield from (packet for packet in container.demux(stream) if packet.size)
    except av.FFmpegError:
        yield None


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
