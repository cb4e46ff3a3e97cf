"""Whether a video file is shorter than it says. FFmpeg takes most such files for finished ones."""

import os
import struct
from pathlib import Path
from typing import BinaryIO


def is_cut_short(path: Path, demuxer: str) -> bool:
    """Whether a file that FFmpeg's `demuxer` has opened lacks its end. False where the format cannot tell."""
    size = path.stat().st_size
    with path.open("rb") as file:
        match demuxer.split(",")[0]:
            case "mov":
                return _mp4_end(file) > size
            case "matroska":
                return _matroska_end(file) > size
            case "avi":
                return _avi_end(file) > size
            case "gif":
                file.seek(max(size - 4096, 0))
                return not file.read().rstrip(b"\0\r\n").endswith(b"\0;")
    return False


def _mp4_end(file: BinaryIO) -> int:
    """Where the last box of media ends. Other boxes do not count, since phones append data that is no box."""
    start = end = 0
    while len(header := file.read(16)) == 16:
        length, kind, long_length = struct.unpack(">I4sQ", header)
        length = long_length if length == 1 else length
        if not 8 <= length < 2**40:
            break
        start = file.seek(start + length)
        if kind in (b"mdat", b"moof"):
            end = start
    return end


def _matroska_end(file: BinaryIO) -> int:
    """Where the segment, which follows the EBML header, ends; 0 for a live recording, which leaves that open."""
    end = 0
    for _ in ("header", "segment"):
        file.seek(end + 4)
        first = file.read(1)
        width = 9 - int.from_bytes(first).bit_length()
        unknown = 2 ** (7 * width) - 1
        length = int.from_bytes(first + file.read(width - 1)) & unknown
        if length == unknown or width > 8:
            return 0
        end = file.tell() + length
    return end


def _avi_end(file: BinaryIO) -> int:
    """Where the last RIFF chunk ends; a long file has several, and one written to a pipe leaves its length open."""
    end = 0
    while file.read(4) == b"RIFF" and (length := int.from_bytes(file.read(4), "little")) != 2**32 - 1:
        end = file.seek(length, os.SEEK_CUR)
    return end
