"""Videos that keep the input's timing and sound: H.264 for browsers, ProRes 4444 where there is alpha."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from japols_jax.geometry.homography import Shape
from japols_jax.media.clip import Soundtrack
from japols_jax.media.sound import sound_copier

TICK = Fraction(1, 120_000)
"""Divides the frame time of every common rate, 24000/1001 included."""
BT709 = 1
# Without B-frames packets leave in display order, so a variable rate survives in every player.
# With AVX-512, x264 repeats its output only in the CPU-independent mode.
H264 = {"preset": "veryfast", "crf": "17", "bf": "0", "x264-params": "cpu-independent=1"}


@contextmanager
def video_writer(
    path: Path,
    shape: Shape,
    rate: float,
    *,
    sound: Soundtrack | None = None,
    warn: Callable[[str], None] = lambda line: None,
) -> Iterator[Callable[[np.ndarray, float], None]]:
    """Yield `write(image, seconds)`, which takes RGB for an `.mp4` path and RGBA for `.mov`.

    The video starts at the first image, and `seconds` is a `Record.time`. The `sound` is cut to match, and `warn` is
    given a line if any of it is missing. H.264 needs even sides, so an odd side repeats its last line.
    """
    with av.open(path.absolute(), "w", options={"movflags": "+faststart"}) as container:
        pictures = _Pictures(container, path.suffix == ".mov", shape, rate)
        with sound_copier(sound, container, warn) as copier:

            def write(image: np.ndarray, seconds: float) -> None:
                stretch = pictures.write(image, seconds)
                if copier:
                    copier.copy(*stretch)

            yield write
            pictures.encode(None)


class _Pictures:
    def __init__(self, container: Any, alpha: bool, shape: Shape, rate: float) -> None:
        self._container, self._alpha = container, alpha
        self._start: float | None = None
        self._last, self._duration = -1, round(1 / rate / TICK)
        # The faster of the two ProRes encoders refuses an odd width.
        codec, options = ("prores_ks" if shape[1] % 2 else "prores_aw", {}) if alpha else ("libx264", dict(H264))
        stream = container.add_stream(codec, Fraction(rate).limit_denominator(1001) or Fraction(1, 1001), options)
        context = stream.codec_context
        context.height, context.width = shape if alpha else (side + side % 2 for side in shape)
        context.pix_fmt = "yuva444p10le" if alpha else "yuv420p"
        stream.time_base = context.time_base = TICK
        context.colorspace = context.color_primaries = context.color_trc = BT709
        self._video, self._context = stream, context

    def write(self, image: np.ndarray, seconds: float) -> tuple[float, float]:
        """Returns the times at which the video so far begins and ends."""
        if self._start is None:
            self._start = seconds
        below, right = self._context.height - image.shape[0], self._context.width - image.shape[1]
        image = cv2.copyMakeBorder(image, 0, below, 0, right, cv2.BORDER_REPLICATE)
        frame = av.VideoFrame.from_ndarray(image, "rgba" if self._alpha else "rgb24")
        frame = frame.reformat(format=self._context.pix_fmt, dst_colorspace="ITU709", dst_color_range="MPEG")
        frame.pts = self._last = max(round((seconds - self._start) / TICK), self._last + 1)
        frame.time_base = TICK
        self.encode(frame)
        return self._start, seconds + float(self._duration * TICK)

    def encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._video.encode(frame):
            # Only the last packet keeps this duration; the others last until the next.
            packet.duration = round(self._duration * TICK / packet.time_base)
            self._container.mux(packet)
