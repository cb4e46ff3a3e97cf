"""Footage as people really have it. Each builder stores RGB frames in a folder and returns the path to read."""

from fractions import Fraction
from functools import partial

import av
import cv2
import numpy as np
import pillow_heif
import tifffile
from PIL import Image

RATE = 25
CODEC_OPTIONS = {
    "libx264": {"crf": "8", "preset": "veryfast"},
    "libx265": {"crf": "8", "preset": "ultrafast", "x265-params": "log-level=none"},
    "libvpx": {"deadline": "realtime"},
    "libvpx-vp9": {"crf": "8", "b": "0", "deadline": "realtime", "cpu-used": "8"},
}
MATRIX_CODES = {"ITU709": 1, "ITU601": 6, "BT2020": 9}


def write_video(
    frames,
    folder,
    name="clip.mp4",
    *,
    codec="libx264",
    pixels="yuv420p",
    matrix="ITU601",
    full_range=False,
    milliseconds=None,
    rate=RATE,
    options=None,
    muxer=None,
    prepare=None,
):
    """`prepare(container, stream)` may tag the stream or add others; it returns packets to store, if any."""
    with av.open(f"file:{folder / name}", "w", options=muxer or {}) as container:
        settings = CODEC_OPTIONS.get(codec, {"qmax": "2", "qmin": "1"}) | (options or {})
        stream = container.add_stream(codec, rate, settings)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = pixels
        colour = {}
        if pixels.startswith("yuv"):
            stream.codec_context.colorspace, stream.codec_context.color_range = MATRIX_CODES[matrix], 1 + full_range
            colour = {"dst_colorspace": matrix, "dst_color_range": 1 + full_range}
        tick = Fraction(1, RATE if milliseconds is None else 1000)
        stream.codec_context.time_base = tick
        container.mux((prepare and prepare(container, stream)) or [])
        for index, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(image), f"rgb{24 * image.itemsize}".replace("48", "48le")
            )
            frame = frame.reformat(format=pixels, **colour)
            frame.pts, frame.time_base = index if milliseconds is None else int(milliseconds[index]), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return folder / name


def turned_video(frames, folder, quarter_turns, mirrored=False):
    """A player turns the stored picture anticlockwise, then mirrors it."""
    stored = [np.rot90(frame[:, ::-1] if mirrored else frame, -quarter_turns) for frame in frames]
    return write_video(
        stored, folder, "phone.mov", prepare=lambda _, s: s.set_display_rotation(90 * quarter_turns, hflip=mirrored)
    )


def uneven_milliseconds(count):
    return np.cumsum([0, *np.resize([20, 70, 33, 120, 41], count - 1)])


def trimmed_video(frames, folder):
    """Trimmed without re-encoding: an edit list hides the first three frames."""
    return write_video([*frames[:-4:-1], *frames], folder, milliseconds=np.arange(-3, len(frames)) * 1000 // RATE)


def joined_late(frames, folder):
    """A broadcast recording that begins between two key frames."""
    options = {"g": "4", "bf": "0", "sc_threshold": "0"}
    path = write_video([*frames[:4], *frames], folder, "broadcast.ts", options=options)
    with av.open(path) as container:
        second = [packet.pos for packet in container.demux()][1]
    path.write_bytes(path.read_bytes()[second:])
    return path


def hdr_video(frames, folder, transfer):
    """Ordinary footage placed in BT.2100, with its white at 203 nits."""
    xyz_from_709 = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
    xyz_from_2020 = np.array([[0.6370, 0.1446, 0.1689], [0.2627, 0.6780, 0.0593], [0.0, 0.0281, 1.0610]])
    nits = 203 * (np.array(frames) / 255) ** 2.4 @ np.linalg.solve(xyz_from_2020, xyz_from_709).T + 1e-9
    if transfer == "pq":
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        scene = nits / 1000 * (nits @ xyz_from_2020[1] / 1000)[..., None] ** (-0.2 / 1.2)
        bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)

    def tag(_, stream):
        stream.codec_context.color_trc, stream.codec_context.color_primaries = 16 if transfer == "pq" else 18, 9

    stored = np.rint(65535 * signal).astype(np.uint16)
    return write_video(stored, folder, "hdr.mov", codec="libx265", pixels="yuv420p10le", matrix="BT2020", prepare=tag)


def woven(frames):
    """Each frame's even lines, with the odd lines of the moment after."""
    fields = np.array(frames)
    fields[:-1, 1::2] = fields[1:, 1::2]
    return fields


def interlaced_video(frames, folder):
    options = {"flags": "+ildct+ilme", "x264-params": "tff=1"}
    graph = av.filter.Graph()
    height, width = frames[0].shape[:2]
    source = graph.add_buffer(width=width, height=height, format="yuv422p", time_base=Fraction(1, RATE))
    graph.link_nodes(source, graph.add("setfield", "tff"), graph.add("buffersink")).configure()
    with av.open(f"file:{folder / 'camcorder.ts'}", "w") as container:
        stream = container.add_stream("libx264", RATE, CODEC_OPTIONS["libx264"] | options)
        stream.codec_context.height, stream.codec_context.width, stream.codec_context.pix_fmt = height, width, "yuv422p"
        stream.codec_context.colorspace = MATRIX_CODES["ITU709"]
        for index, image in enumerate(woven(frames)):
            frame = av.VideoFrame.from_ndarray(image).reformat(format="yuv422p", dst_colorspace="ITU709")
            frame.pts = index
            graph.vpush(frame)
            container.mux(stream.encode(graph.vpull()))
        container.mux(stream.encode(None))
    return folder / "camcorder.ts"


def anamorphic_video(frames, folder):
    height, width = frames[0].shape[:2]
    narrow = width * 3 // 8 * 2

    def tag(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(width, narrow)

    stored = [cv2.resize(frame, (narrow, height), interpolation=cv2.INTER_CUBIC) for frame in frames]
    return write_video(stored, folder, prepare=tag)


def sound(container, seconds):
    stream = container.add_stream("aac", 8000, layout="mono")
    tone = av.AudioFrame.from_ndarray(np.sin(np.arange(int(8000 * seconds), dtype=np.float32))[None], "fltp", "mono")
    tone.sample_rate, tone.pts = 8000, 0
    return stream.encode(tone) + stream.encode(None)


def cover_art(container):
    stream = container.add_stream("png", RATE)
    stream.codec_context.height, stream.codec_context.width, stream.codec_context.pix_fmt = 600, 600, "rgb24"
    stream.disposition = av.stream.Disposition.attached_pic
    return stream.encode(av.VideoFrame.from_ndarray(np.zeros((600, 600, 3), np.uint8))) + stream.encode(None)


def video_with_extras(frames, folder, name):
    """Sound that outlasts the picture, and a cover that is larger than it."""
    return write_video(frames, folder, name, prepare=lambda c, _: sound(c, len(frames) / RATE + 1) + cover_art(c))


def resized_midway(frames, folder, scale=(2, 2)):
    """Two recordings joined byte by byte, as a stream that changes quality is."""
    half = len(frames) // 2
    larger = [
        cv2.resize(frame, None, fx=scale[0], fy=scale[1], interpolation=cv2.INTER_CUBIC) for frame in frames[half:]
    ]
    parts = write_video(frames[:half], folder, "a.h264"), write_video(larger, folder, "b.h264")
    (folder / "joined.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    return folder / "joined.h264"


def two_recordings(frames, folder):
    """Joined byte by byte, so that the clock starts again in the middle."""
    parts = write_video(frames[:15], folder, "a.ts"), write_video(frames[15:], folder, "b.ts")
    (folder / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    return folder / "joined.ts"


def animation(frames, folder, suffix, duration=1000 // RATE):
    first, *rest = (Image.fromarray(frame) for frame in frames)
    first.save(folder / f"clip.{suffix}", save_all=True, append_images=rest, duration=duration, lossless=True, method=0)
    return folder / f"clip.{suffix}"


def tiff_folder(frames, folder, stored, **options):
    (folder / "frames").mkdir()
    for index, frame in enumerate(frames):
        tifffile.imwrite(folder / "frames" / f"{index:05d}.tif", stored(frame), **options)
    return folder / "frames"


def sixteen(frame):
    return frame * np.uint16(257)


def heic_folder(frames, folder):
    pillow_heif.register_heif_opener()
    return write_images(frames, folder, "IMG_{}.HEIC", quality=95, enc_params={"preset": "ultrafast"})


def gif(frames, folder):
    first, *rest = (Image.fromarray(frame) for frame in frames)
    first.save(folder / "clip.gif", save_all=True, append_images=rest, duration=1000 // RATE)
    return folder / "clip.gif"


def write_images(frames, folder, pattern="{:05d}.png", *, name="frames", convert=lambda image: image, **options):
    (folder / name).mkdir()
    for index, frame in enumerate(frames):
        convert(Image.fromarray(frame)).save(folder / name / pattern.format(index), **options)
    return folder / name


def littered_folder(frames, folder):
    """Unpadded numbers, mixed case and formats, clutter, and an awkward path."""
    path = folder / "Día [1] 海 %d *"
    (path / "thumbs.png").mkdir(parents=True)
    for index, frame in enumerate(frames):
        name = ("shot {}.JPG", "Shot {}.png", "SHOT {}.jpeg")[index % 3].format(index + 1)
        Image.fromarray(frame).save(path / name, quality=98, subsampling=0)
    for clutter in (".DS_Store", "._shot 1.JPG", "Thumbs.db", "shot 2.xmp", "notes.txt"):
        (path / clutter).write_bytes(b"\0\5\26\7")
    return path


def exif_folder(frames, folder, suffix):
    """Every one of EXIF's eight orientations in turn."""
    way = Image.Transpose
    storing = [None, way.FLIP_LEFT_RIGHT, way.ROTATE_180, way.FLIP_TOP_BOTTOM]
    storing += [way.TRANSPOSE, way.ROTATE_90, way.TRANSVERSE, way.ROTATE_270]
    (folder / "frames").mkdir()
    for index, frame in enumerate(frames):
        image, exif = Image.fromarray(frame), Image.Exif()
        exif[274] = index % 8 + 1
        image = image.transpose(storing[index % 8]) if index % 8 else image
        options = {"quality": 98, "subsampling": 0} if suffix == "jpg" else {}
        image.save(folder / "frames" / f"{index:05d}.{suffix}", exif=exif, **options)
    return folder / "frames"


def grey(frames):
    return np.array([cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames])


def twelve_bit_folder(frames, folder, suffix, colour):
    (folder / "frames").mkdir()
    for index, frame in enumerate(np.array(frames)[..., ::-1] if colour else grey(frames)):
        cv2.imwrite(str(folder / "frames" / f"{index:05d}.{suffix}"), np.rint(frame / 255 * 4095).astype(np.uint16))
    return folder / "frames"


def with_alpha(image):
    image.putalpha(200)
    return image


def paletted(image):
    image = image.quantize()
    image.info["transparency"] = bytes([128] * 4)
    return image


BUILDERS = {
    "mp4": write_video,
    "mov-prores": partial(write_video, name="clip.mov", codec="prores_ks", pixels="yuv422p10le"),
    "mkv": partial(write_video, name="clip.mkv"),
    "mkv-live": partial(write_video, name="clip.mkv", muxer={"live": "1"}),
    "mp4-fragmented": partial(write_video, muxer={"movflags": "frag_keyframe+empty_moov"}),
    "avi-mjpeg": partial(write_video, name="clip.avi", codec="mjpeg", pixels="yuvj420p", full_range=True),
    "avi-h264": partial(write_video, name="clip.AVI"),
    "avi-rgb": partial(write_video, name="clip.avi", codec="png", pixels="rgb24"),
    "webm": partial(write_video, name="clip.webm", codec="libvpx-vp9"),
    "gif": gif,
    "apng": partial(animation, suffix="png"),
    "animated-webp": partial(animation, suffix="webp"),
    "two-recordings": two_recordings,
    "h264-mpg": partial(write_video, name="clip.mpg"),
    "turned-90": partial(turned_video, quarter_turns=1),
    "turned-180": partial(turned_video, quarter_turns=2),
    "turned-270": partial(turned_video, quarter_turns=3),
    "mirrored": partial(turned_video, quarter_turns=0, mirrored=True),
    "mirrored-90": partial(turned_video, quarter_turns=1, mirrored=True),
    "variable-rate": lambda frames, folder: write_video(frames, folder, milliseconds=uneven_milliseconds(len(frames))),
    "trimmed": trimmed_video,
    "joined-late": joined_late,
    "hevc-10-bit": partial(write_video, codec="libx265", pixels="yuv420p10le"),
    "hdr-pq": partial(hdr_video, transfer="pq"),
    "hdr-hlg": partial(hdr_video, transfer="hlg"),
    "bt709": partial(write_video, matrix="ITU709"),
    "full-range": partial(write_video, name="clip.webm", codec="libvpx-vp9", matrix="ITU709", full_range=True),
    "interlaced": interlaced_video,
    "anamorphic": anamorphic_video,
    "sound-and-cover": partial(video_with_extras, name="clip.mp4"),
    "mkv-sound": lambda frames, folder: write_video(frames, folder, "clip.mkv", prepare=lambda c, _: sound(c, 3)),
    "resized-midway": resized_midway,
    "odd-video-name": partial(write_video, name="concat:Día [1] %03d?#.mp4"),
    "png": write_images,
    "littered": littered_folder,
    "exif-jpeg": partial(exif_folder, suffix="jpg"),
    "exif-png": partial(exif_folder, suffix="png"),
    "exif-tiff": partial(exif_folder, suffix="tif"),
    "alpha": partial(write_images, convert=with_alpha),
    "palette": partial(write_images, convert=paletted),
    "cmyk": partial(write_images, pattern="{}.jpg", convert=lambda image: image.convert("CMYK"), quality=98),
    "12-bit-tiff": partial(twelve_bit_folder, suffix="tif", colour=True),
    "12-bit-png": partial(twelve_bit_folder, suffix="png", colour=True),
    "heic": heic_folder,
    "avif": partial(write_images, pattern="{}.avif", quality=95, speed=10),
    "float-tiff": partial(tiff_folder, stored=lambda frame: frame / np.float32(255), photometric="rgb"),
    "planar-16-bit-tiff": partial(
        tiff_folder,
        stored=lambda frame: np.moveaxis(sixteen(np.rot90(frame)), -1, 0),
        photometric="rgb",
        planarconfig="separate",
        compression="lzw",
        extratags=[(274, "H", 1, 6)],
    ),
    "cmyk-16-bit-tiff": partial(
        tiff_folder, stored=lambda frame: sixteen(np.insert(~frame, 3, 0, axis=2)), photometric="separated"
    ),
    "grey-min-is-white-tiff": lambda frames, folder: tiff_folder(
        ~grey(frames), folder, sixteen, photometric="miniswhite"
    ),
    "grey": lambda frames, folder: write_images(grey(frames), folder),
    "grey-12-bit-tiff": partial(twelve_bit_folder, suffix="tif", colour=False),
    "grey-12-bit-png": partial(twelve_bit_folder, suffix="png", colour=False),
}
"""Each reads back as the frames given, which need even sides. Those named `grey...` lose their colour."""
