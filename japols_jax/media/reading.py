"""The one reader for footage: a video, a folder of images or a single photograph."""

import operator
import os
import sys
from pathlib import Path
from threading import Event

import numpy as np

from japols_jax.errors import InputError
from japols_jax.media.animation import animation
from japols_jax.media.clip import Clip, Record
from japols_jax.media.images import SUFFIXES, ImageClip, list_images, natural_key, open_image

__all__ = ["Clip", "Record", "list_videos", "read_clip", "read_mask", "read_stream"]

VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".m2t"),
    *(".mpg", ".mpeg", ".m2v", ".vob", ".mod", ".tod", ".flv", ".wmv", ".asf", ".ogv", ".mxf", ".dv", ".nut"),
    *(".ivf", ".y4m", ".h264", ".264", ".hevc", ".h265", ".265", ".obu", ".mjpeg", ".mjpg"),
}


def read_clip(path: str | os.PathLike[str], *, start: int = 0, end: int | None = None, step: int = 1) -> Clip:
    """Open a local video, folder of images or photograph, and pick frames `start`, `start + step`... before `end`.

    Iterating over the clip decodes upright (H, W, 3) uint8 RGB frames one at a time, as often as wanted.
    Input that cannot be used raises InputError here. Input that breaks part-way gives its readable frames
    and sets `Clip.damage`; if that leaves none, the pass raises InputError.
    """
    picked = _selection(start, end, step)
    source = Path(path)
    try:
        if source.is_dir() and os.fspath(path):
            if list_videos(source):
                raise InputError(f"{source} is a folder of videos, and one clip is needed here; name one of them")
            if not (images := list_images(source)):
                raise InputError(
                    f"{source} holds no images (JPEG, PNG, HEIC, AVIF, TIFF, BMP, WebP, GIF or PPM); "
                    "give the folder that holds the frames themselves, or a video file"
                )
            return ImageClip(source, picked, images)
        _check_file(source)
        if source.suffix.lower() in SUFFIXES - {".gif"}:
            return animation(source, picked) or ImageClip(source, picked, [source])
        from japols_jax.media.decoding import VideoClip  # Images must work without PyAV.

        return VideoClip(source, picked)
    except OSError as error:
        raise InputError(f"{source} cannot be opened: {error.strerror}; check the path and its permissions") from error


def read_stream(
    descriptor: int, *, start: int = 0, end: int | None = None, step: int = 1, stop: Event | None = None
) -> Clip:
    """`read_clip` for a container that arrives on an open file descriptor. Its frames can be read only once.

    This waits for the first frame. Setting `stop`, from any thread, ends the clip as the stream's own end would.
    """
    from japols_jax.media.streaming import StreamClip

    return StreamClip(descriptor, _selection(start, end, step), stop or Event())


def list_videos(folder: Path) -> list[Path]:
    """The videos directly in a folder, in natural order; none if it is no folder, or a folder of frames.

    It is a folder of frames if its images outnumber its videos. A thumbnail with a video's stem does not count.
    """
    try:
        named = [path for path in folder.iterdir() if path.suffix.lower() in VIDEO_SUFFIXES]
    except OSError:
        return []
    videos = sorted((path for path in named if not path.name.startswith(".") and not path.is_dir()), key=natural_key)
    stems = {video.stem for video in videos}
    return videos if videos and sum(image.stem not in stems for image in list_images(folder)) <= len(videos) else []


def read_mask(path: str | os.PathLike[str], shape: tuple[int, int]) -> np.ndarray:
    """The region to ignore, as (H, W) bool, from an image of the upright frames' `shape`.

    The region is what is opaque, if part of the image is transparent; otherwise what is nearer white than black.
    In an image of only 0 and 1, 1 is white.
    """
    source = Path(path)
    _check_file(source)
    file = open_image(source)
    if file.shape != tuple(shape):
        raise InputError(
            f"{source} is {file.shape[1]}x{file.shape[0]} but the frames are {shape[1]}x{shape[0]}; "
            "draw the mask on an upright frame"
        )
    if file.deep:
        grey = file.pixels().mean(-1)
        region = grey > grey.max() / 2
    else:
        grey, alpha = np.moveaxis(file.pixels("LA"), -1, 0)
        region = alpha > 127 if alpha.min() <= 127 else grey > (127 if grey.max() > 1 else 0)
    if region.all() or not region.any():
        raise InputError(
            f"{source} marks {'everything' if region.any() else 'nothing'}; "
            "paint the region to ignore white on black, or opaque on transparent"
        )
    return region


def _selection(start: int, end: int | None, step: int) -> range:
    if operator.index(start) < 0 or operator.index(step) < 1:
        raise InputError(f"start is {start} and step is {step}; give a start of 0 or more and a step of 1 or more")
    picked = range(start, sys.maxsize if end is None else end, step)
    if not picked:
        raise InputError(f"no frame lies from {start} up to {end}; give an end that is past the start")
    return picked


def _check_file(path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path, which must be a local one")
    if not path.is_file():
        raise InputError(f"{path} is not an ordinary file; give a file on disk, which can be read more than once")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty; copy or export it again")
