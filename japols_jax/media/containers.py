"""Opening a video's container, and what it tells without decoding."""

import re
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from japols_jax.errors import InputError
from japols_jax.media.clip import ASSUMED_RATE, MAX_PIXELS

# Formats that hold their own pictures. Playlists and scripts, which make FFmpeg open other files, are not among them.
_DEMUXERS = (
    "mov,matroska,avi,gif,apng,mpegts,mpeg,mpegvideo,flv,asf,ogg,mxf,dv,nut,ivf,obu,h264,hevc,m4v,mjpeg,yuv4mpegpipe"
)
# Decoders count their padding against the limit.
_DECODER_OPTIONS = {"max_pixels": str(MAX_PIXELS + MAX_PIXELS // 16)}
# PyAV 18 refuses tags that are not UTF-8 unless told otherwise. Later versions have no such argument.
_LENIENT: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
_TIMED_PACKETS = 64


def open_container(source: Any, **options: str) -> InputContainer:
    """Open an address, or an object with `read`, with these options for FFmpeg's demuxer."""
    options |= {"format_whitelist": _DEMUXERS, "protocol_whitelist": "file"}
    return av.open(source, "r", options=_DECODER_OPTIONS, container_options=options, **_LENIENT)


def open_video(path: Path, **options: str) -> InputContainer:
    """Open one local file, whatever its name looks like, and nothing that it refers to."""
    try:
        return open_container(f"file:{path}", **options)
    except PermissionError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}; check its permissions") from error
    except av.FFmpegError as error:
        raise InputError(
            f"{path} is not a video, or has lost its index; give a whole video file or a folder of images"
        ) from error


def picture_track(container: InputContainer, path: Path) -> av.VideoStream:
    """The default picture track, or else the largest; never cover art."""
    flags = av.stream.Disposition
    tracks = [s for s in container.streams.video if s.codec_context and not s.disposition & flags.attached_pic]
    if not tracks:
        raise InputError(f"{path} has no video track that can be decoded; give a video or a folder of images")
    stream = max(
        tracks, key=lambda s: (bool(s.disposition & flags.default), s.codec_context.width * s.codec_context.height)
    )
    stream.codec_context.options = dict(_DECODER_OPTIONS)
    return stream


def packets(container: InputContainer, stream: av.VideoStream | av.AudioStream) -> Iterator[av.Packet | None]:
    """The track's packets, and then None if the file could not be read to its end."""
    try:
        yield from (packet for packet in container.demux(stream) if packet.size)
    except av.FFmpegError:
        yield None
    except IndexError:  # PyAV 18 raises this after the last packet, if a track has appeared since it opened the file.
        pass


def duration(container: InputContainer, stream: av.VideoStream) -> float:
    """The picture's length in seconds, or 0. The container's own is the last resort, since sound may run longer."""
    if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", stream.metadata.get("DURATION", "")):
        return 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
    return float((stream.duration or 0) * (stream.time_base or 0)) or (container.duration or 0) / av.time_base


def stated_period(stream: av.VideoStream) -> float:
    """Seconds from one frame to the next, by the header."""
    return 1 / float(stream.average_rate or stream.guessed_rate or ASSUMED_RATE)


def frame_period(container: InputContainer, stream: av.VideoStream) -> float:
    """Seconds from one frame to the next, by the times of the first packets, which this uses up."""
    first = enumerate(islice(packets(container, stream), _TIMED_PACKETS))
    stamped = [(number, packet.dts) for number, packet in first if packet and packet.dts is not None]
    steps = np.array([(late - early) / (j - i) for (i, early), (j, late) in pairwise(stamped) if late > early])
    stated = stated_period(stream)
    if not steps.size:
        return stated
    measured = float(steps[steps < 10 * np.median(steps)].mean() * float(stream.time_base or 0))
    # A header that the packets bear out is the more exact, and knows when they are fields.
    return stated if 0.8 * measured <= stated <= 2.1 * measured else measured
