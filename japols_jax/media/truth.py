"""Truth on disk: in our own layout, and as DAVIS and CDnet publish it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from japols_jax.errors import InputError
from japols_jax.media.images import ImageFile, check_stems, list_images, open_image

_SHADOW = 50
_CDNET_LABELS = [0, _SHADOW, 85, 170, 255]
_DAVIS_VOID = 255
_DAVIS_ANNOTATIONS = ("Annotations", "Annotations_unsupervised")
_SEARCH_DEPTH = 3


@dataclass(frozen=True)
class MaskTruth:
    """A folder of true masks, looked up by the name of the frame."""

    folder: Path

    @cached_property
    def files(self) -> dict[str, Path]:
        """The mask of each frame that is scored, in the frames' order."""
        paths = [path for path in list_images(self.folder) if path.suffix.lower() not in (".jpg", ".jpeg")]
        check_stems(paths)
        numbered = {path.stem[2:]: path for path in paths if path.stem[:2] == "gt" and path.stem[2:].isdecimal()}
        if not numbered:
            return {path.stem: path for path in paths}
        first, last = _temporal_roi(self.folder.parent / "temporalROI.txt")
        return {f"in{number}": path for number, path in numbered.items() if first <= int(number) <= last}

    def for_frame(self, name: str) -> tuple[np.ndarray, np.ndarray] | None:
        """(moving, scored), both (H, W) bool, or None for a frame that is not scored."""
        if name not in self.files:
            return None
        moving, scored = _read_labels(open_image(self.files[name]))
        # CDnet also labels what lies outside as 85, so a region drawn at another size can be passed over.
        if self._region is not None and self._region.shape == scored.shape:
            scored = scored & self._region
        return moving & scored, scored

    @cached_property
    def _region(self) -> np.ndarray | None:
        path = self.folder.parent / "ROI.bmp"
        return open_image(path).pixels("L") > 0 if path.is_file() else None


@dataclass(frozen=True)
class LabelledClip:
    """Footage and whatever truth comes with it."""

    name: str
    frames: Path
    """The video or folder, for `read_clip`."""
    truth: MaskTruth | None = None
    landmarks: Path | None = None
    """A `.pairs` file, for `read_pairs`."""
    clean: Path | None = None
    """The same footage without its foreground, for `read_clip`."""


def find_clips(folder: str | os.PathLike[str]) -> list[LabelledClip]:
    """The labelled clips at or up to three levels below a folder, in order of name. Raises InputError if there is none.

    A clip is a folder with `video.*` or `frames/` beside `masks/` or `landmarks.pairs`; a CDnet folder with `input/`
    and `groundtruth/`; or a DAVIS sequence, at 480p where there is a choice. A clip further down is named by its path.
    """
    root = Path(folder).resolve()
    clips = list(_search(root, "", _SEARCH_DEPTH)) if root.is_dir() else []
    if not clips:
        raise InputError(
            f"{folder} holds no labelled clip; give DAVIS or CDnet as published, "
            "or a folder with video.mp4 or frames/ beside masks/ or landmarks.pairs"
        )
    return clips


def image_set(root: Path, name: str) -> set[str]:
    """The sequences that a list in a DAVIS tree's `ImageSets` names. Raises InputError if there is no such list.

    `name` is `val` or `train`, for DAVIS 2016 where the tree has both years, or a path such as `2017/val`.
    """
    folder = root / "ImageSets"
    options = (folder / part / f"{name}.txt" for part in ("", "2016", "480p", "2017", "1080p"))
    if (path := next(filter(Path.is_file, options), None)) is None:
        held = ", ".join(sorted(file.relative_to(folder).with_suffix("").as_posix() for file in folder.rglob("*.txt")))
        raise InputError(f"{folder} has no list {name!r}; it holds {held or 'none'}")
    # The first release lists each frame's image and mask, and later ones the sequences.
    entries = [word.split("/") for word in path.read_text(encoding="utf-8-sig", errors="replace").split()]
    return {parts[-2:][0] for parts in entries}


def find_truth(path: Path) -> tuple[MaskTruth | None, Path | None, Path | None]:
    """The masks, landmarks and clean plate at a clip's folder, a folder of masks, or a `.pairs` file."""
    if path.is_file():
        return None, path, None
    if not path.is_dir():
        raise InputError(f"{path} does not exist; give a truth folder or a .pairs file")
    masks, landmarks, clean = _truth_in(path.resolve())
    if masks is None and landmarks is None:
        masks = MaskTruth(path.resolve())
    if masks is not None and not masks.files:
        raise InputError(f"{masks.folder} holds no masks to score against; give one clip's truth, as PNG or .pairs")
    return masks, landmarks, clean


def _search(folder: Path, name: str, depth: int) -> Iterator[LabelledClip]:
    masks, landmarks, clean = _truth_in(folder)
    frames = _entry(folder, "frames", "input", "video") or _davis_twin(folder, "JPEGImages")
    if frames and (masks or landmarks):
        yield LabelledClip(name or folder.name, frames, masks, landmarks, clean)
    elif only := _entry(folder, "JPEGImages", "480p"):
        yield from _search(only, name, depth)
    elif depth:
        for child in sorted(folder.iterdir()):
            if child.is_dir() and not child.name.startswith("."):
                yield from _search(child, f"{name}/{child.name}".lstrip("/"), depth - 1)


def _truth_in(folder: Path) -> tuple[MaskTruth | None, Path | None, Path | None]:
    masks = _entry(folder, "masks", "groundtruth") or _davis_twin(folder, *_DAVIS_ANNOTATIONS)
    landmarks = folder / "landmarks.pairs"
    return (
        MaskTruth(masks) if masks and masks.is_dir() else None,
        landmarks if landmarks.is_file() else None,
        _entry(folder, "clean"),
    )


def _entry(folder: Path, *stems: str) -> Path | None:
    """The folder or video of the first of these names that exists."""
    suffixes = ("", ".mp4", ".mov", ".mkv", ".avi", ".webm")
    return next(filter(Path.exists, (folder / f"{stem}{suffix}" for stem in stems for suffix in suffixes)), None)


def _davis_twin(sequence: Path, *trees: str) -> Path | None:
    """DAVIS keeps TREE/RESOLUTION/SEQUENCE; this is the same sequence in the first of `trees` that has it."""
    tree = sequence.parent.parent
    if tree.name not in ("JPEGImages", *_DAVIS_ANNOTATIONS):
        return None
    return next(filter(Path.is_dir, (tree.with_name(name) / sequence.relative_to(tree) for name in trees)), None)


def _temporal_roi(path: Path) -> tuple[float, float]:
    """CDnet's first and last scored frame."""
    try:
        first, last = map(int, path.read_text(encoding="utf-8-sig").split())
    except FileNotFoundError:
        return 0, np.inf
    except ValueError as error:
        raise InputError(f"{path} is not two numbers; write the first and the last frame to score") from error
    return first, last


def _read_labels(file: ImageFile) -> tuple[np.ndarray, np.ndarray]:
    """(moving, scored) from a mask of object numbers, or of CDnet's grey levels, of which 0 and 255 are two."""
    if (objects := file.palette_indices()) is not None:
        return objects > 0, objects != _DAVIS_VOID
    pixels = file.pixels()
    labels = np.ascontiguousarray(pixels[..., 0])
    if (pixels[..., 1] != labels).any() or (pixels[..., 2] != labels).any():
        raise InputError(f"{file.path} is in colour; save the truth as 0 and 255, or as a palette PNG")
    if labels.max() < _SHADOW:
        return labels > 0, np.ones(labels.shape, bool)
    strays = labels[~np.isin(labels, _CDNET_LABELS)]
    soft_edged = labels.max() == 255 and strays.max(initial=0) > _SHADOW
    if strays.size and not soft_edged and not np.isin(labels, (85, 170)).any():
        raise InputError(f"{file.path} has the label {strays.max()}; save the truth as 0 and 255, or as a palette PNG")
    return labels == 255, (labels == 255) | (labels <= _SHADOW)
