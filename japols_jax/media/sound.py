"""A video's sound, cut to match the pictures that are written and encoded as AAC, which every browser plays."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import groupby
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from japols_jax.media.clip import Soundtrack
from japols_jax.media.containers import open_video, packets

SAMPLE_RATE = 48_000
_ROUNDING = 0.02
"""Containers round their timestamps, by up to about this many seconds: following them to the sample would click."""
_PATIENCE = 5.0
"""Seconds that sound whose clock has jumped back waits for the pictures' clock to do the same."""

Block = tuple[float | None, np.ndarray]
"""Seconds on the container's clock, where it says, and (channels, samples)."""


@contextmanager
def sound_copier(sound: Soundtrack | None, output: Any, warn: Callable[[str], None]) -> Iterator["Copier | None"]:
    """Add the first track that can be decoded to the container `output`. `warn` is told of sound that is missing."""
    if sound is None:
        yield None
        return
    with _opened(sound) as source:
        track = next((track for track in source.streams.audio if track.codec_context), None)
        copier = Copier(sound, source, track, output) if track else None
        yield copier
        if copier:
            copier.finish()
        if copier and copier.gaps:
            more = f" and in {len(copier.gaps) - 1} more places" if len(copier.gaps) > 1 else ""
            warn(f"The sound of {sound.path} is broken at {copier.gaps[0]:.1f} s{more}; the videos are silent there.")
        elif source.streams.audio and not (copier and copier.decodes):
            warn(f"The sound of {sound.path} cannot be decoded, so the videos have none.")


def _opened(sound: Soundtrack) -> InputContainer:
    source = open_video(sound.path)
    if source.format.name == "mpeg" and not source.streams.audio:
        # A program stream lists no tracks, so one that starts late is found only by reading on.
        source.close()
        source = open_video(sound.path, probesize=str(2**62), analyzeduration=str(2**56), fflags="nobuffer")
        source.seek(0)
    return source


class Copier:
    """Passes one track on in step with the pictures."""

    def __init__(self, sound: Soundtrack, source: InputContainer, track: av.AudioStream, output: Any) -> None:
        self.gaps: list[float] = []
        """The clip's times, within what has been copied, at which the sound breaks."""
        self._output, self._origins, self._recording = output, sound.origins, 0
        self._layout = "mono" if track.codec_context.channels == 1 else "stereo"
        self._end, self._written, self._broke = 0.0, 0, False
        self._blocks = self._resampled(self._decoded(source, track))
        self._block = next(self._blocks, None)
        self.decodes = self._block is not None
        if self.decodes:
            # The coder that PyAV 19 chooses by itself can hang.
            options = {"aac_coder": "twoloop"}
            self._stream = output.add_stream("aac", SAMPLE_RATE, options, layout=self._layout, bit_rate=192_000)

    def _decoded(self, source: InputContainer, track: av.AudioStream) -> Iterator[av.AudioFrame]:
        for packet in packets(source, track):
            try:
                yield from track.decode(packet)
            except av.FFmpegError:
                self._broke = True

    def _resampled(self, frames: Iterator[av.AudioFrame]) -> Iterator[Block]:
        # A resampler takes one kind of input, and a broadcast changes its layout between programmes.
        for _, run in groupby(frames, lambda frame: (frame.format.name, frame.layout.name, frame.sample_rate)):
            resampler = av.AudioResampler("fltp", self._layout, SAMPLE_RATE)
            for frame in run:
                stamp = frame.time
                for block in resampler.resample(frame):
                    yield stamp, block.to_ndarray()
                    stamp = None

    def copy(self, start: float, until: float) -> None:
        """Encode what is left of the clip's stretch from `start` to `until` seconds, with silence in its gaps."""
        offset, wanted = round(start * SAMPLE_RATE), round((until - start) * SAMPLE_RATE)
        while self._written < wanted and self._block:
            stamp, samples = self._block
            now = (offset + self._written) / SAMPLE_RATE
            recording, time = self._place(stamp, now)
            late = round(time * SAMPLE_RATE) - offset - self._written
            part = np.zeros((len(samples), min(late, SAMPLE_RATE)), np.float32) if late > 0 else samples[:, -late:]
            self._encode(part[:, : wanted - self._written])
            if round(time * SAMPLE_RATE) + samples.shape[1] <= offset + self._written:
                self._recording, self._end = recording, time + samples.shape[1] / SAMPLE_RATE
                self._broke = False
                self._block = next(self._blocks, None)
                if self._broke and self._end >= start:
                    self.gaps.append(self._end)

    def _place(self, stamp: float | None, now: float) -> tuple[int, float]:
        """Which of the joined recordings a block belongs to, and its time in the clip."""
        if stamp is None or not self._origins:
            return self._recording, self._end
        begun = bool(self._end)
        candidates = range(self._recording, len(self._origins)) if begun else [0]
        recording = min(candidates, key=lambda index: abs(stamp - self._origins[index] - self._end))
        time = stamp - self._origins[recording]
        if begun and time < self._end - 0.5 and now < self._end + _PATIENCE:
            return recording, self._end + _PATIENCE + 1
        continues = recording == self._recording and not self._broke and abs(time - self._end) <= _ROUNDING
        return recording, self._end if continues else time

    def finish(self) -> None:
        if self.decodes:
            self._output.mux(self._stream.encode(None))

    def _encode(self, samples: np.ndarray) -> None:
        if samples.size:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", self._layout)
            frame.sample_rate, frame.pts, frame.time_base = SAMPLE_RATE, self._written, Fraction(1, SAMPLE_RATE)
            self._written += frame.samples
            self._output.mux(self._stream.encode(frame))
