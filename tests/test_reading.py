import os
import struct
import subprocess
import sys
import tracemalloc
import zlib
from operator import length_hint

import av
import cv2
import numpy as np
import pillow_heif
import pytest
from footage import (
    BUILDERS,
    RATE,
    animation,
    cover_art,
    grey,
    resized_midway,
    sound,
    uneven_milliseconds,
    woven,
    write_images,
    write_video,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from japols_jax.errors import InputError
from japols_jax.media.colour import BT709, HLG, PQ, tone_map
from japols_jax.media.reading import list_videos, read_clip, read_mask

COUNT, SHAPE = 24, (64, 96)
LOSSLESS = {"png", "avi-rgb", "exif-png", "exif-tiff", "alpha", "12-bit-tiff", "12-bit-png"}
LOSSLESS |= {"apng", "animated-webp", "float-tiff", "planar-16-bit-tiff", "cmyk-16-bit-tiff"}


@pytest.fixture(scope="module")
def frames():
    """A pan over detail and broad colours: a wrong frame or range shows, and a codec does not."""
    rng, size = np.random.default_rng(0), (SHAPE[1] + 4 * COUNT, SHAPE[0])
    colours = cv2.resize(rng.uniform(20, 190, (1, 4, 3)), size)
    detail = cv2.resize(rng.uniform(-20, 40, (8, 32)), size, interpolation=cv2.INTER_CUBIC)
    scene = (colours + detail[..., None]).clip(0, 235)
    return np.array([scene[:, 4 * index :][:, : SHAPE[1]] for index in range(COUNT)], np.uint8)


@pytest.fixture(scope="module")
def clean(frames, tmp_path_factory):
    return {name: BUILDERS[name](frames, tmp_path_factory.mktemp(name)) for name in ("mp4", "mkv", "png")}


def error(found, expected):
    """The worst frame's mean absolute error."""
    return np.abs(np.array(found, float) - expected).mean((1, 2, 3)).max()


def refusal(path, **selection):
    with pytest.raises(InputError) as caught:
        read_clip(path, **selection)
    assert "\n" not in str(caught.value) and "; " in str(caught.value)
    return str(caught.value)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", BUILDERS)
def test_footage_reads_as_the_clean_clip(name, frames, tmp_path, capfd):
    path = BUILDERS[name](frames, tmp_path)
    capfd.readouterr()
    clip = read_clip(path)
    found = list(clip)
    assert (clip.shape, len(found), clip.damage, clip.is_video) == (SHAPE, COUNT, None, path.is_file())
    assert all(frame.dtype == np.uint8 and frame.flags.c_contiguous and frame.flags.writeable for frame in found)
    expected = grey(frames)[..., None] if name.startswith("grey") else frames
    exact = name in LOSSLESS or name.startswith("grey")
    assert error(found, expected) <= (0 if exact else 3)
    assert np.array_equal(list(clip), found)
    assert [record.index for record in clip.records] == list(range(COUNT))
    times = uneven_milliseconds(COUNT) / 1000 if name == "variable-rate" else np.arange(COUNT) / RATE
    np.testing.assert_allclose([record.time for record in clip.records], times, atol=1e-6)
    assert clip.rate == pytest.approx(1 / np.diff(times).mean(), rel=0.1)
    # These formats state no length, and FFmpeg guesses it from the last timestamp that it finds.
    assert name in ("two-recordings", "h264-mpg") or clip.expected in (
        COUNT + 3 * (name in ("trimmed", "joined-late")),
        None,
    )
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("tags", [{"matrix": "ITU709"}, {"matrix": "BT2020"}, {"full_range": True}, {}])
def test_the_colour_matrix_and_range_are_obeyed(tags, tmp_path):
    bars = np.array([[220, 30, 30], [30, 220, 30], [30, 30, 220], [10, 10, 10], [245, 245, 245]], np.uint8)
    image = np.repeat(np.repeat(bars[None], 16, 0), 16, 1)
    found = next(iter(read_clip(write_video([image] * 2, tmp_path, **tags))))
    np.testing.assert_allclose(found[8, 8::16].astype(int), bars, atol=3)


def test_interlacing_would_show_if_left_in(frames):
    assert error(woven(frames), frames) > 6


@pytest.mark.parametrize(("transfer", "white"), [(PQ, 0.58), (HLG, 0.75)])
def test_tone_mapping_keeps_highlights_in_order(transfer, white):
    ramp = np.repeat(np.linspace(0, 65535, 101).astype(np.uint16)[None, :, None], 3, 2)
    shown = tone_map(ramp, transfer, BT709)[0, :, 0].astype(int)
    assert shown[0] == 0 and (np.diff(shown) >= 0).all()
    assert 235 < shown[round(100 * white)] < 245 < shown[-1]


@pytest.mark.parametrize("kind", ["mp4", "mkv", "png"])
@given(start=st.integers(0, COUNT - 1), length=st.none() | st.integers(1, 40), step=st.integers(1, 30))
def test_a_selection_keeps_the_inputs_indices(clean, kind, start, length, step):
    end = length and start + length
    clip, indices = read_clip(clean[kind], start=start, end=end, step=step), range(COUNT)[start:end:step]
    assert length_hint(clip) == clip.expected == len(indices)
    assert np.array_equal(list(clip), list(read_clip(clean[kind]))[start:end:step])
    assert [(r.name, r.index, round(r.time * RATE)) for r in clip.records] == [(f"{i:05d}", i, i) for i in indices]
    assert clip.rate == pytest.approx(RATE / step)


@pytest.mark.parametrize("kind", ["mp4", "mkv", "png"])
@pytest.mark.parametrize("selection", [{"start": COUNT}, {"start": 3, "end": 3}, {"start": -1}, {"step": 0}])
def test_an_empty_selection_is_refused(clean, kind, selection):
    assert "start" in refusal(clean[kind], **selection)


def test_passes_may_overlap_or_stop_early(clean):
    clip = read_clip(clean["mp4"])
    assert clip.records == []
    next(iter(clip))
    assert len(clip.records) == 1
    assert all(np.array_equal(first, second) for first, second in zip(clip, clip, strict=True))
    assert [record.index for record in clip.records] == list(range(COUNT))


@pytest.mark.parametrize("build", [write_images, lambda *given: write_video(*given, pixels="yuv444p")])
def test_odd_sizes(build, frames, tmp_path):
    odd = frames[:4, :61, :95]
    assert error(list(read_clip(build(odd, tmp_path))), odd) < 3


def test_a_photograph_is_a_clip_of_one_frame(clean, frames):
    clip = read_clip(clean["png"] / "00003.png")
    assert np.array_equal(list(clip), frames[3:4])
    assert (clip.records[0].name, clip.is_video) == ("00003", False)


def test_deep_images_share_one_scale(tmp_path):
    for index, value in enumerate([160, 4095, 16]):
        cv2.imwrite(str(tmp_path / f"{index}.tif"), np.full((8, 8), value, np.uint16))
    assert [frame.max() for frame in read_clip(tmp_path)] == [10, 255, 1]


def test_frames_are_not_kept(frames, tmp_path):
    clip = read_clip(write_video(np.tile(frames, (10, 1, 1, 1)), tmp_path, codec="png", name="a.avi", pixels="rgb24"))
    tracemalloc.start()
    count = sum(1 for _ in clip)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 10 * COUNT and peak < 12 * frames[0].nbytes


def test_images_need_neither_pyav_nor_jax(clean):
    code = "import sys; from japols_jax.media.reading import read_clip; list(read_clip(sys.argv[1]));"
    code += "sys.exit('av' in sys.modules or 'jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, clean["png"]], check=True)


@pytest.mark.parametrize("name", ["faststart", "mp4-fragmented", "mkv", "webm", "avi-mjpeg", "avi-h264", "gif"])
def test_a_truncated_video_gives_its_readable_frames(name, frames, tmp_path):
    faststart = name == "faststart"
    path = (
        write_video(frames, tmp_path, muxer={"movflags": "faststart"})
        if faststart
        else BUILDERS[name](frames, tmp_path)
    )
    whole, content = list(read_clip(path)), path.read_bytes()
    with av.open(path) as container:
        positions = [packet.pos for packet in container.demux()]
    for size in (*np.linspace(positions[8], positions[-6], 9).astype(int), positions[-6] + 20):
        path.write_bytes(content[:size])
        clip = read_clip(path)
        found = list(clip)
        assert 0 < len(found) < COUNT and np.array_equal(found, whole[: len(found)])
        assert clip.damage == f"{path} is cut short at frame {len(found)}"
        assert np.array_equal(list(clip), found)
    assert len(found) >= COUNT - 9
    before = read_clip(path, end=5)
    assert len(list(before)) == 5 and before.damage is None
    assert "cut short" in refusal(path, start=COUNT - 1)


def test_an_mp4_without_its_index_is_refused(clean, tmp_path):
    (tmp_path / "a.mp4").write_bytes(clean["mp4"].read_bytes()[:3000])
    assert "index" in refusal(tmp_path / "a.mp4")


def test_data_appended_by_a_phone_is_no_damage(clean, tmp_path):
    (tmp_path / "a.mp4").write_bytes(clean["mp4"].read_bytes() + b"\0\1\0\0maker notes" * 9)
    clip = read_clip(tmp_path / "a.mp4")
    assert len(list(clip)) == COUNT and clip.damage is None


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv"])
@pytest.mark.parametrize("reordered", [0, 3])
@pytest.mark.parametrize("packet", [0, 1, 3, 9, 13, COUNT - 3])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_reading_goes_on_at_the_key_frame_after_a_bad_packet(name, reordered, packet, kept, frames, tmp_path):
    path = write_video(
        frames, tmp_path, name, options={"x264-params": f"keyint=12:scenecut=0:b-adapt=0:bframes={reordered}"}
    )
    whole, content = np.array(list(read_clip(path))), path.read_bytes()
    with av.open(path) as container:
        stored = [(bytes(each), round(each.pts * each.time_base * RATE)) for each in container.demux() if each.size]
    data = stored[packet][0]
    path.write_bytes(content.replace(data, data[: int(kept * len(data))].ljust(len(data), b"\xff")))
    clip = read_clip(path)
    found, indices = list(clip), [record.index for record in clip.records]
    # Whatever is decoded from the bad packet on may lean on it, even if it is shown earlier.
    first, key = min(index for _, index in stored[packet:]), packet // 12 * 12 + 12
    skipped = sorted(set(range(COUNT)) - set(indices))
    assert skipped == list(range(skipped[0], key)) and first - reordered <= skipped[0] <= first
    assert np.array_equal(found, whole[indices]) and np.array_equal(list(clip), found)
    np.testing.assert_allclose([record.time for record in clip.records], np.array(indices) / RATE, atol=1e-6)
    assert clip.damage == f"{path} is corrupt: frames {skipped[0]} to {key - 1} were skipped"
    if key < COUNT:
        after = read_clip(path, start=key)
        assert np.array_equal(list(after), whole[key:]) and after.damage is None
        with pytest.raises(InputError, match="frames 10 to 11 were skipped"):
            list(read_clip(path, start=10, end=12))


def test_joined_recordings_reach_further_than_their_header_says(frames, tmp_path):
    clip = read_clip(BUILDERS["two-recordings"](frames, tmp_path))
    assert clip.expected < COUNT and clip.reaches(COUNT - 1) and not clip.reaches(COUNT)


def test_a_rate_in_the_header_that_the_frames_belie_is_not_used(frames, tmp_path):
    times = uneven_milliseconds(COUNT)
    path = write_video(frames, tmp_path, "clip.webm", codec="libvpx", milliseconds=times, rate=1000)
    with av.open(path) as container:
        assert container.streams.video[0].average_rate == 1000
    clip, rate = read_clip(path), 1000 / np.diff(times).mean()
    assert clip.rate == pytest.approx(rate, rel=0.01) and abs(clip.expected - COUNT) <= 1
    assert len(list(clip)) == COUNT and clip.rate == pytest.approx(rate)


def test_a_colour_space_that_cannot_be_converted_is_named(frames, tmp_path):
    path = write_video(frames, tmp_path, options={"x264-params": "colormatrix=YCgCo"}, name="a.ts")
    assert "YCgCo" in refusal(path)


@pytest.mark.parametrize("suffix", ["png", "webp"])
def test_an_animation_keeps_its_times_and_can_be_picked_from(suffix, frames, tmp_path):
    path = animation(frames[:5], tmp_path, suffix, duration=[10, 200, 30, 40, 50])
    clip = read_clip(path, start=1, end=4, step=2)
    assert np.array_equal(list(clip), frames[1:4:2]) and clip.expected == 2
    assert [(record.index, round(record.time, 3)) for record in clip.records] == [(1, 0.01), (3, 0.24)]
    assert "start" in refusal(path, start=5)


@pytest.mark.parametrize("name", ["IMG_1.HEIC", "misnamed.jpg"])
def test_a_tiled_phone_photograph_is_read_whole_and_upright(name, frames, tmp_path):
    photograph, exif = cv2.resize(frames[0], (192, 128)), Image.Exif()
    exif[274] = 6
    pillow_heif.register_heif_opener()
    Image.fromarray(np.rot90(photograph)).save(tmp_path / name, "HEIF", quality=95, tile_size=64, exif=exif.tobytes())
    assert b"grid" in (tmp_path / name).read_bytes()
    assert error(list(read_clip(tmp_path / name)), [photograph]) < 3
    Image.fromarray(photograph).save(tmp_path / "IMG_1.JPG")
    assert [frame.shape for frame in read_clip(tmp_path)] == [photograph.shape] * (1 + (name == "misnamed.jpg"))


@pytest.mark.parametrize("kept", [0.02, 0.5])
@pytest.mark.parametrize("name", ["planar-16-bit-tiff", "heic"])
def test_a_broken_tiff_or_heic_is_skipped_quietly(name, kept, frames, tmp_path):
    folder = BUILDERS[name](frames[:3], tmp_path)
    path = sorted(folder.iterdir())[1]
    path.write_bytes(path.read_bytes()[: round(kept * path.stat().st_size)])
    clip = read_clip(folder)
    assert len(list(clip)) == 2 and path.name in clip.damage


@pytest.mark.parametrize(
    ("names", "videos"),
    [
        ("b10.mp4 b9.MOV stray.png ._a.mp4 notes.txt", "b9.MOV b10.mp4"),
        ("a.mts stray.png", "a.mts"),
        ("a.mp4 a.jpg b.mp4 b.jpg logo.png", "a.mp4 b.mp4"),
        ("0.png 1.png preview.mp4", ""),
    ],
)
def test_a_folder_holds_videos_unless_its_frames_outnumber_them(names, videos, frames, tmp_path):
    for name in names.split():
        Image.fromarray(frames[0]).save(tmp_path / name, "PNG")
    assert [path.name for path in list_videos(tmp_path)] == videos.split()
    if videos:
        assert "folder of videos" in refusal(tmp_path)
    else:
        assert len(list(read_clip(tmp_path))) == 2


def test_a_change_of_shape_ends_the_clip(frames, tmp_path):
    clip = read_clip(resized_midway(frames, tmp_path, (1, 2)))
    assert len(list(clip)) == COUNT // 2
    assert clip.damage.endswith("changes shape to 96x128 at frame 12")


def test_unreadable_images_are_skipped(frames, tmp_path):
    folder = write_images(frames[:6], tmp_path, "{}.jpg")
    whole = list(read_clip(folder))
    (folder / "1.jpg").write_bytes((folder / "1.jpg").read_bytes()[:-300])
    (folder / "3.jpg").write_bytes(b"")
    (folder / "4.jpg").unlink()
    (folder / "4.jpg").symlink_to("gone.jpg")
    clip = read_clip(folder)
    assert np.array_equal(list(clip), [whole[0], whole[2], whole[5]])
    assert [record.name for record in clip.records] == ["0", "2", "5"]
    assert clip.damage == f"{folder / '1.jpg'} (frame 1) cannot be read, nor can 2 more after it"


def test_what_is_not_footage_is_refused(tmp_path):
    assert "does not exist" in refusal(tmp_path / "gone.mp4")
    assert "no images" in refusal(tmp_path)
    for name, content, cause in [
        ("empty.mp4", b"", "is empty"),
        ("notes.txt", b"some notes\n" * 500, "not a video"),
        ("noise.mp4", np.random.default_rng(0).bytes(5000), "not a video"),
        ("text.png", b"some notes", "cannot be read"),
    ]:
        (tmp_path / name).write_bytes(content)
        assert cause in refusal(tmp_path / name)
    with av.open(tmp_path / "song.mp4", "w") as container:
        container.mux(sound(container, 0.5) + cover_art(container))
    assert "no video track" in refusal(tmp_path / "song.mp4")
    os.mkfifo(tmp_path / "pipe.mp4")
    assert "not an ordinary file" in refusal(tmp_path / "pipe.mp4")


def test_a_path_is_only_ever_one_local_file(frames, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(frames, tmp_path, "a.ts")
    assert "does not exist" in refusal("concat:a.ts|a.ts")
    assert "does not exist" in refusal("file:a.ts")
    write_video(frames[:5], tmp_path, "concat:a.ts")
    assert len(list(read_clip("concat:a.ts"))) == 5
    (tmp_path / "list.m3u8").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.ts\n#EXT-X-ENDLIST\n")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.ts\n")
    assert "not a video" in refusal("list.m3u8")
    assert "not a video" in refusal("list.mp4")


def test_mixed_sizes_and_shared_stems_are_refused(frames, tmp_path):
    folder = write_images(frames[:3], tmp_path, "a{}.png")
    Image.fromarray(frames[0, :10]).save(folder / "a3.png")
    assert "a3.png is 96x10 but a0.png is 96x64" in refusal(folder)
    Image.fromarray(frames[0]).save(folder / "A1.jpg")
    assert "one name" in refusal(folder)


def png_header(width, height):
    """A PNG that claims a size and holds no pixels, so that decoding it would fail in another way."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT", b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [(7000, 7000), (11_000, 11_000), (60_000, 60_000), (20_000, 16)])
def test_an_image_past_the_limit_is_refused_from_its_header(size, tmp_path):
    (tmp_path / "a.png").write_bytes(png_header(*size))
    assert "40 megapixels" in refusal(tmp_path)


def test_8k_is_within_the_limit(tmp_path):
    (tmp_path / "a.png").write_bytes(png_header(8192, 4320))
    assert read_clip(tmp_path).shape == (4320, 8192)


def test_a_video_past_the_limit_is_refused(frames, tmp_path):
    (tmp_path / "a.y4m").write_bytes(b"YUV4MPEG2 W12000 H12000 F25:1 Ip A1:1 C420\nFRAME\n")
    assert "40 megapixels" in refusal(tmp_path / "a.y4m")
    path = BUILDERS["avi-mjpeg"](frames[:2], tmp_path)  # Here only the frames themselves tell their size.
    path.write_bytes(path.read_bytes().replace(struct.pack(">BHH", 8, *SHAPE), struct.pack(">BHH", 8, 9000, 9000)))
    assert "40 megapixels" in refusal(path)


def test_masks_mark_what_is_white_or_opaque(tmp_path):
    region = np.zeros(SHAPE, bool)
    region[8:24, 16:48] = True
    white, black = region.astype(np.uint8) * 255, np.zeros(SHAPE, np.uint8)
    drawings = {
        "grey.jpg": white,
        "bits.png": region,
        "ones.png": white // 255,
        "deep.png": white.astype(np.uint16) * 257,
        "opaque.png": np.dstack([white] * 3 + [~black]),
        "layer.png": np.dstack([~white] * 3 + [white]),
    }
    for name, drawing in drawings.items():
        Image.fromarray(drawing).save(tmp_path / name)
        assert np.array_equal(read_mask(tmp_path / name, SHAPE), region), name
    with pytest.raises(InputError, match="is 96x64 but the frames are 64x96"):
        read_mask(tmp_path / "ones.png", SHAPE[::-1])
    Image.fromarray(~black).save(tmp_path / "all.png")
    with pytest.raises(InputError, match="marks everything"):
        read_mask(tmp_path / "all.png", SHAPE)


def test_real_clips_read_as_opencv_reads_them(data):
    for path in sorted((data / "clips").iterdir()):
        capture = cv2.VideoCapture(str(path))
        found = list(read_clip(path, end=3))
        assert error(found, np.array([capture.read()[1][..., ::-1] for _ in found])) < 1


@pytest.mark.parametrize("kind", ["video", "images"])
@pytest.mark.parametrize("promised", [3, COUNT // 2])
def test_a_clip_decoded_once_gives_the_same_passes_whatever_its_header_promises(kind, promised, frames, tmp_path):
    path = (write_video if kind == "video" else write_images)(frames, tmp_path)
    plain, kept = (read_clip(path, step=2) for _ in range(2))
    kept.expected = promised
    kept.decode_once()
    wanted = list(plain)
    np.testing.assert_array_equal(list(kept), wanted)
    if promised == len(wanted):
        path.rename(tmp_path.with_name(f"{tmp_path.name}-gone"))
    np.testing.assert_array_equal(list(kept), wanted)
    assert (kept.records, kept.rate) == (plain.records, plain.rate)
