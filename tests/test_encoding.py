from fractions import Fraction

import av
import numpy as np
import pytest

from japols_jax.media.encoding import video_writer

COLOUR = (200, 40, 90)


def write(path, times, *, shape=(48, 64), rate=25, sound=None):
    with video_writer(path, shape, rate, sound=sound) as add:
        for time in times:
            add(np.full((*shape, 3), COLOUR, np.uint8), time)


def test_video_suits_browsers_and_keeps_uneven_timing_and_colour(tmp_path):
    times = 7 + np.array([0, 0.04, 0.05, 0.2, 0.233, 0.9])
    write(tmp_path / "a:b.mp4", times, shape=(49, 65))
    with av.open(tmp_path / "a:b.mp4") as container:
        stream, frames = container.streams.video[0], list(container.decode(video=0))
        assert (stream.codec_context.name, stream.pix_fmt, stream.height, stream.width) == ("h264", "yuv420p", 50, 66)
        assert container.duration / av.time_base == pytest.approx(0.94, abs=1e-3)
    np.testing.assert_allclose([frame.time for frame in frames], times - 7, atol=1e-4)
    assert np.abs(frames[-1].to_ndarray(format="rgb24") - np.array(COLOUR)).max() <= 4
    data = (tmp_path / "a:b.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")


def test_an_ntsc_rate_is_kept_exactly(tmp_path):
    write(tmp_path / "a.mp4", np.arange(10) * 1001 / 30000, rate=30000 / 1001)
    with av.open(tmp_path / "a.mp4") as container:
        assert container.streams.video[0].average_rate == Fraction(30000, 1001)


def with_a_beep(path, codec, layout, picture_starts, sound_starts):
    """Two seconds of video, with a beep from 1.0 to 1.2 s after its first picture."""
    with av.open(path, "w") as container:
        video, audio = container.add_stream("mpeg4", 25), container.add_stream(codec, 44100, layout=layout)
        video.height, video.width = 48, 64
        for index in range(50):
            frame = av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8), "rgb24")
            frame.pts = round(25 * picture_starts) + index
            container.mux(video.encode(frame))
        clock = np.arange(2 * 44100) / 44100 + sound_starts - picture_starts
        wave = 0.5 * np.sin(2 * np.pi * 1000 * clock) * (abs(clock - 1.1) < 0.1)
        for first in range(0, len(wave), 882):
            samples = np.tile(wave[first : first + 882], (audio.channels, 1)).astype(np.float32)
            frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
            frame.sample_rate, frame.pts = 44100, round(44100 * sound_starts) + first
            container.mux(audio.encode(frame))
        container.mux(video.encode(None) + audio.encode(None))


@pytest.mark.parametrize(
    ("name", "codec", "layout", "picture_starts", "sound_starts"),
    [("a.mp4", "aac", "stereo", 0, 0), ("a.mkv", "pcm_s16le", "mono", 0, 0.7), ("a.mov", "pcm_s16le", "5.1", 0.4, 0)],
)
def test_sound_stays_in_step_with_a_trimmed_clip(tmp_path, name, codec, layout, picture_starts, sound_starts):
    with_a_beep(tmp_path / name, codec, layout, picture_starts, sound_starts)
    write(tmp_path / "out.mp4", np.arange(10, 35) / 25, sound=tmp_path / name)
    with av.open(tmp_path / "out.mp4") as container:
        assert container.streams.audio[0].codec_context.name == "aac"
        sound = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    np.testing.assert_allclose(np.flatnonzero(abs(sound) > 0.2)[[0, -1]] / 48000, [0.6, 0.8], atol=0.005)
    assert len(sound) / 48000 == pytest.approx(1.0, abs=0.025)
