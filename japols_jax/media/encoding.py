"""Videos that keep the input's timing and sound: H.264 for browsers, ProRes 4444 where there is alpha."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from japols_jax.geometry.homography import Shape
from japols_jax.media.decoding import open_video

TICK = Fraction(1, 120_000)
"""Divides the frame time of every common rate, 24000/1001 included."""
SAMPLE_RATE = 48_000
BT709 = 1


@contextmanager
def video_writer(
    path: Path, shape: Shape, rate: float, *, sound: Path | None = None, warn: Callable[[str], None] = lambda line: None
) -> Iterator[Callable[[np.ndarray, float], None]]:
    """Yield `write(image, seconds)`, which takes RGB for an `.mp4` path and RGBA for `.mov`.

    The video starts at the first image. The sound of the file `sound`, in whose time `seconds` counts, is cut to
    match. H.264 needs even sides, so an odd side repeats its last line.
    """
    with ExitStack() as stack:
        container = stack.enter_context(av.open(path.absolute(), "w", options={"movflags": "+faststart"}))
        source = stack.enter_context(open_video(sound)) if sound else None
        writer = _Writer(container, path.suffix == ".mov", shape, rate, source)
        yield writer.write
        writer.finish()


class _Writer:
    def __init__(self, container: Any, alpha: bool, shape: Shape, rate: float, source: Any) -> None:
        self._container, self._alpha = container, alpha
        self._start: float | None = None
        self._last, self._duration = -1, round(1 / rate / TICK)
        # Without B-frames packets leave in display order, so a variable rate survives in every player.
        # With AVX-512, x264 repeats its output only in the CPU-independent mode.
        h264 = {"preset": "veryfast", "crf": "17", "bf": "0", "x264-params": "cpu-independent=1"}
        codec, options = ("prores_aw", {}) if alpha else ("libx264", h264)
        stream = container.add_stream(codec, Fraction(rate).limit_denominator(1001), options)
        stream.height, stream.width = shape if alpha else (side + side % 2 for side in shape)
        stream.pix_fmt = "yuva444p10le" if alpha else "yuv420p"
        context = stream.codec_context
        stream.time_base = context.time_base = TICK
        context.colorspace = context.color_primaries = context.color_trc = BT709
        self._video = stream
        self._sound = _Sound(source, container) if source and source.streams.audio else None

    def write(self, image: np.ndarray, seconds: float) -> None:
        if self._start is None:
            self._start = seconds
        below, right = self._video.height - image.shape[0], self._video.width - image.shape[1]
        image = cv2.copyMakeBorder(image, 0, below, 0, right, cv2.BORDER_REPLICATE)
        frame = av.VideoFrame.from_ndarray(image, "rgba" if self._alpha else "rgb24")
        frame = frame.reformat(format=self._video.pix_fmt, dst_colorspace="ITU709", dst_color_range="MPEG")
        frame.pts = self._last = max(round((seconds - self._start) / TICK), self._last + 1)
        frame.time_base = TICK
        self._encode(frame)
        if self._sound:
            self._sound.copy(self._start, seconds + float(self._duration * TICK))

    def finish(self) -> None:
        self._encode(None)
        if self._sound:
            self._sound.finish()

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._video.encode(frame):
            # Only the last packet keeps this duration; the others last until the next.
            packet.duration = round(self._duration * TICK / packet.time_base)
            self._container.mux(packet)


class _Sound:
    """The source's sound as AAC, which every browser plays, passed on in step with the pictures."""

    def __init__(self, source: Any, container: Any) -> None:
        self._container = container
        self._layout = "mono" if source.streams.audio[0].channels == 1 else "stereo"
        self._stream = container.add_stream("aac", SAMPLE_RATE, layout=self._layout, bit_rate=192_000)
        self._blocks = self._decoded(source)
        self._block = next(self._blocks, None)
        self._written = 0

    def _decoded(self, source: Any) -> Iterator[tuple[int, np.ndarray]]:
        """Blocks of (channels, samples), each with its first sample's number, counted from the picture's start."""
        picture = source.streams.best("video")
        origin, end = float((picture.start_time or 0) * picture.time_base), 0
        resampler = av.AudioResampler("fltp", self._layout, SAMPLE_RATE)
        # In a damaged file the sound ends where it breaks.
        with suppress(av.FFmpegError, ValueError):
            for decoded in source.decode(audio=0):
                for block in resampler.resample(decoded):
                    stated = end if block.time is None else round((block.time - origin) * SAMPLE_RATE)
                    # Containers round their timestamps: following those to the sample would click.
                    first = stated if abs(stated - end) > SAMPLE_RATE // 50 else end
                    end = first + block.samples
                    yield first, block.to_ndarray()

    def copy(self, start: float, until: float) -> None:
        """Encode what is left of the stretch from `start` to `until` seconds, with silence in its gaps."""
        offset, wanted = round(start * SAMPLE_RATE), round((until - start) * SAMPLE_RATE)
        while self._written < wanted and self._block:
            first, samples = self._block
            late = first - offset - self._written
            part = np.zeros((len(samples), min(late, SAMPLE_RATE)), np.float32) if late > 0 else samples[:, -late:]
            self._encode(part[:, : wanted - self._written])
            if first + samples.shape[1] <= offset + self._written:
                self._block = next(self._blocks, None)

    def finish(self) -> None:
        self._container.mux(self._stream.encode(None))

    def _encode(self, samples: np.ndarray) -> None:
        if samples.size:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", self._layout)
            frame.sample_rate, frame.pts, frame.time_base = SAMPLE_RATE, self._written, Fraction(1, SAMPLE_RATE)
            self._written += frame.samples
            self._container.mux(self._stream.encode(frame))
