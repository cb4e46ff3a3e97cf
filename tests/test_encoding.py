from fractions import Fraction

import av
import numpy as np
import pytest

from japols_jax.media.encoding import video_writer
from japols_jax.media.reading import read_clip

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
        assert (
            stream.codec_context.name,
            stream.codec_context.pix_fmt,
            stream.codec_context.height,
            stream.codec_context.width,
        ) == ("h264", "yuv420p", 50, 66)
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
        video.codec_context.height, video.codec_context.width = 48, 64
        for index in range(50):
            frame = av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8), "rgb24")
            frame.pts = round(25 * picture_starts) + index
            container.mux(video.encode(frame))
        clock = np.arange(2 * 44100) / 44100 + sound_starts - picture_starts
        wave = 0.5 * np.sin(2 * np.pi * 1000 * clock) * (abs(clock - 1.1) < 0.1)
        for first in range(0, len(wave), 882):
            samples = np.tile(wave[first : first + 882], (audio.codec_context.channels, 1)).astype(np.float32)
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
    write(tmp_path / "out.mp4", np.arange(10, 35) / 25, sound=read_clip(tmp_path / name).sound)
    with av.open(tmp_path / "out.mp4") as container:
        assert container.streams.audio[0].codec_context.name == "aac"
        sound = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    np.testing.assert_allclose(np.flatnonzero(abs(sound) > 0.2)[[0, -1]] / 48000, [0.6, 0.8], atol=0.005)
    assert len(sound) / 48000 == pytest.approx(1.0, abs=0.025)


@pytest.mark.parametrize("shape", [(48, 65), (49, 64), (49, 65)])
def test_a_cutout_keeps_an_odd_size(shape, tmp_path):
    image = np.full((*shape, 4), (*COLOUR, 0), np.uint8)
    image[:, -5:, 3] = 255
    with video_writer(tmp_path / "a.mov", shape, 25) as add:
        add(image, 0)
    with av.open(tmp_path / "a.mov") as container:
        np.testing.assert_allclose(next(container.decode(video=0)).to_ndarray(format="rgba").astype(int), image, atol=3)


def recording(
    path, seconds, *, codec="aac", layout="stereo", beeps=(0, np.inf), sounding=(0, np.inf), tracks=1, x264=""
):
    """A tone from `beeps[0]` to `beeps[1]` seconds, while which the picture is white. Key frames are 2 s apart."""
    with av.open(path, "w") as container:
        video = container.add_stream(
            "libx264", 25, {"x264-params": f"keyint=50:scenecut=0{x264}", "preset": "veryfast"}
        )
        video.codec_context.height, video.codec_context.width = 48, 64
        sounds = [container.add_stream(codec, 48000, layout=layout) for _ in range(tracks)]
        for index in range(round(25 * seconds)):
            on = beeps[0] <= index / 25 < beeps[1]
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), 255 * on, np.uint8))
            frame.pts = index
            container.mux(video.encode(frame))
            for audio in sounds if sounding[0] <= index / 25 < sounding[1] else []:
                wave = np.float32(0.5 * on) * np.sin(np.arange(1920, dtype=np.float32) * np.pi / 24)
                frame = av.AudioFrame.from_ndarray(np.tile(wave, (audio.codec_context.channels, 1)), "fltp", layout)
                frame.sample_rate, frame.pts = 48000, 1920 * index
                container.mux(audio.encode(frame))
        for stream in (video, *sounds):
            container.mux(stream.encode(None))
    return path


def joined(first, *others):
    first.write_bytes(b"".join(path.read_bytes() for path in (first, *others)))
    return first


def copied(path):
    """Write the clip again as it is read. Gives which frames are white, which have sound, and the warnings."""
    clip, warnings, white = read_clip(path), [], []
    with video_writer(path.with_name("out.mp4"), clip.shape, clip.rate, sound=clip.sound, warn=warnings.append) as add:
        for position, frame in enumerate(clip):
            add(frame, clip.records[position].time)
            white.append(frame.mean() > 128)
    assert clip.damage is None
    with av.open(path.with_name("out.mp4")) as container:
        if not container.streams.audio:
            return white, None, warnings
        sound = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    middles = np.resize(np.append(sound, np.zeros(1920 * len(white))), (len(white), 1920))[:, 720:1200]
    return white, list(abs(middles).max(1) > 0.1), warnings


def test_sound_is_in_step_when_a_recording_starts_between_key_frames(tmp_path):
    path = recording(tmp_path / "a.ts", 4, beeps=(2.8, 3))
    with av.open(path) as container:
        start = [packet.pos for packet in container.demux(video=0)][14]
    path.write_bytes(path.read_bytes()[start:])
    white, loud, warnings = copied(path)
    assert white == loud == [20 <= index < 25 for index in range(50)] and not warnings


@pytest.mark.parametrize("layouts", [("stereo", "5.1(side)"), ("5.1(side)", "stereo"), ("mono", "stereo")])
def test_sound_is_whole_and_in_step_across_joins_and_changes_of_layout(layouts, tmp_path):
    parts = [
        recording(tmp_path / f"{index}.ts", 1.2, codec="ac3", layout=layout, beeps=(0.4, 0.8))
        for index, layout in enumerate([*layouts, layouts[0]])
    ]
    white, loud, warnings = copied(joined(*parts))
    assert white == loud == [10 <= index % 30 < 20 for index in range(90)] and not warnings


def test_a_bad_sound_packet_leaves_a_gap_and_a_line(tmp_path):
    path = recording(tmp_path / "a.mp4", 2)
    with av.open(path) as container:
        spoilt = [(packet.pos, packet.size) for packet in container.demux(audio=0)][20:23]
    content = bytearray(path.read_bytes())
    for start, size in spoilt:
        content[start : start + size] = b"\x01" * size
    path.write_bytes(content)
    _, loud, (warning,) = copied(path)
    assert np.flatnonzero(np.logical_not(loud)).tolist() in ([10], [10, 11]) and "broken at 0.4 s" in warning


@pytest.mark.parametrize("tracks", [1, 2])
def test_a_track_without_a_decoder_gives_way_to_the_next_or_to_a_line(tracks, tmp_path):
    path = recording(tmp_path / "a.mov", 0.4, codec="pcm_s16le", tracks=tracks)
    path.write_bytes(path.read_bytes().replace(b"sowt", b"apac", 1))
    _, loud, warnings = copied(path)
    if tracks == 1:
        assert loud is None and len(warnings) == 1 and "cannot be decoded" in warnings[0]
    else:
        assert all(loud) and not warnings


def test_a_vob_whose_sound_starts_late_is_read_whole_with_it(tmp_path):
    # Filled to a megabyte a second, so that the track lies beyond what is probed at either end.
    filled = ":nal-hrd=cbr:bitrate=8000:vbv-maxrate=8000:vbv-bufsize=400"
    path = recording(tmp_path / "a.vob", 13, codec="ac3", sounding=(11, 12), beeps=(11.2, 11.6), x264=filled)
    with av.open(path) as container:
        assert not container.streams.audio
    white, loud, warnings = copied(path)
    assert white == loud == [280 <= index < 290 for index in range(325)] and not warnings
