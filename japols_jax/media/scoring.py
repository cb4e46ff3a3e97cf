"""Score a folder of results against truth on disk."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from japols_jax import metrics
from japols_jax.errors import InputError
from japols_jax.media.folder import MANIFEST
from japols_jax.media.images import list_images, open_image
from japols_jax.media.reading import read_clip
from japols_jax.media.tables import read_pairs
from japols_jax.media.track_scoring import find_track_truth, score_tracks
from japols_jax.media.truth import MaskTruth, find_truth


def score(
    out_dir: str | os.PathLike[str], truth_path: str | os.PathLike[str], overlap: float = 0.5
) -> dict[str, float]:
    """Every score for which `out_dir` has results and `truth_path`, a folder, `.pairs` file or `gt.txt`, has truth.

    Masks give `f`, `pooled_f`, `false_alarms`, `j` and `boundary_f`, over `frames` of the `truth_frames`. Backgrounds
    give `psnr` and `psnr_hidden`. Transforms give `mace` and `unaligned_pairs`, over `pairs` of the `truth_pairs`.
    `metrics` defines them. Boxes give `idf1`, `id_recall` and `ids_per_object`, and match from an `overlap`.
    Raises InputError if there is nothing to compare, or if results and truth do not belong together.
    """
    out = Path(out_dir)
    if not out.is_dir():
        raise InputError(f"{out} is not a folder; give the folder that --out named")
    scores: dict[str, float] = {}
    tracks = find_track_truth(Path(truth_path))
    try:
        masks, landmarks, clean = (None, None, None) if tracks == Path(truth_path) else find_truth(Path(truth_path))
    except InputError:
        if not tracks:
            raise
        masks = landmarks = clean = None
    if tracks and (out / "boxes.txt").is_file():
        scores |= score_tracks(out / "boxes.txt", tracks, _frames(out), overlap)
    if masks and (out / "masks").is_dir():
        scores |= _score_masks(out, masks)
    if masks and clean and (out / "background").is_dir():
        scores |= metrics.background_scores(_backgrounds(out, masks, clean))
    if landmarks and (out / "transforms.json").is_file():
        scores |= _score_transforms(out / "transforms.json", landmarks, required=not scores)
    if not scores:
        word = "masks" if masks else "transforms" if landmarks else "boxes"
        raise InputError(f"{out} holds no {word} to score against {truth_path}; run again with --save {word}")
    return scores


def _frames(out: Path) -> list[int] | None:
    """The input's indices of the frames that were read, if the results tell."""
    return list(_read_steps(out / "transforms.json")[0]) if (out / "transforms.json").is_file() else None


def _score_masks(out: Path, truth: MaskTruth) -> dict[str, float]:
    counts, davis, inner = [], [], set(list(truth.files)[1:-1])
    for name, path in _results(out, "masks", truth).items():
        moving, scored = _labels(truth, name)
        found = _pixels(path, "L", truth.files[name], moving.shape)
        found = (found > (127 if found.max() > 1 else 0)) & scored
        counts.append(metrics.count(found, moving, scored))
        if name in inner and scored.any():
            davis.append((metrics.region_similarity(found, moving), metrics.boundary_f(found, moving)))
    frames = sum(count.moving + count.still > 0 for count in counts)
    if not frames:
        raise InputError(f"{truth.folder} scores no pixel of the frames in {out}; run on the labelled frames")
    j, boundary_f = np.mean(davis, 0).tolist() if davis else (np.nan, np.nan)
    return metrics.mask_scores(counts) | {
        "j": j,
        "boundary_f": boundary_f,
        "frames": frames,
        "truth_frames": len(truth.files),
    }


def _backgrounds(out: Path, truth: MaskTruth, clean: Path) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    waiting, plates = _results(out, "background", truth), read_clip(clean)
    for position, plate in enumerate(plates):
        name = plates.records[position].name
        if path := waiting.pop(name, None):
            moving, _ = _labels(truth, name)
            _check_shape(clean, plates.shape, truth.files[name], moving.shape)
            yield _pixels(path, "RGB", clean, plates.shape), plate, moving
        if not waiting:
            return
    raise InputError(f"{clean} has no frame {next(iter(waiting))}; give the clean plate of the whole clip")


def _results(out: Path, word: str, truth: MaskTruth) -> dict[str, Path]:
    """The result for each frame that has truth. Frames may have been left out by choice, but not lost since."""
    held = {path.stem: path for path in list_images(out / word)}
    names = [name for name in truth.files if name in held]
    if not names:
        raise InputError(
            f"no frame in {out / word} ({_span(list(held))}) has truth in {truth.folder} ({_span(list(truth.files))}); "
            "give the truth of this clip, named like its frames"
        )
    if (out / MANIFEST).is_file():
        written = set(_json(out / MANIFEST))
        picked = [name for name in truth.files if f"{word}/{name}.png" in written]
    else:  # Another program's results: they must be evenly spaced, as a start, an end and a step leave them.
        places = [place for place, name in enumerate(truth.files) if name in held]
        picked = list(truth.files)[places[0] : places[-1] + 1 : np.gcd.reduce(np.diff(places)) or 1]
    if lost := [name for name in picked if name not in held]:
        raise InputError(f"{out / word / lost[0]}.png is missing, so the score would leave it out; run again")
    return {name: held[name] for name in names}


def _span(names: list[str]) -> str:
    return f"{names[0]} to {names[-1]}" if names else "none"


def _labels(truth: MaskTruth, name: str) -> tuple[np.ndarray, np.ndarray]:
    labels = truth.for_frame(name)
    assert labels is not None
    return labels


def _pixels(path: Path, mode: str, truth: Path, shape: tuple[int, ...]) -> np.ndarray:
    file = open_image(path)
    _check_shape(path, file.shape, truth, shape)
    if file.deep:
        raise InputError(f"{path} has more than 8 bits a sample; save results with 8")
    return file.pixels(mode)


def _check_shape(path: Path, shape: tuple[int, ...], truth: Path, true_shape: tuple[int, ...]) -> None:
    if shape != true_shape:
        raise InputError(
            f"{path} is {shape[1]}x{shape[0]} but {truth} is {true_shape[1]}x{true_shape[0]}; "
            "give the truth of this clip, at the size of its frames"
        )


def _score_transforms(path: Path, landmarks: Path, required: bool) -> dict[str, float]:
    rows = read_pairs(landmarks)
    steps, size = _read_steps(path)
    if (np.abs(rows[:, [1, 2, 4, 5]].reshape(-1, 2) / size - 0.5) > 0.75).any():
        raise InputError(
            f"{landmarks} has points far outside the {size[0]:.0f}x{size[1]:.0f} frames of {path}; "
            "give the landmarks of this clip, in its pixels"
        )
    scores = metrics.landmark_scores(steps, rows)
    if not scores["pairs"]:
        if required:
            raise InputError(f"{path} holds both frames of no pair in {landmarks}; run on the frames that it names")
        del scores["mace"]
    return scores | {"truth_pairs": len(np.unique(np.sort(rows[:, [0, 3]]), axis=0))}


def _read_steps(path: Path) -> tuple[dict[int, np.ndarray | None], np.ndarray]:
    """`previous_from_frame` by the input's index, and the frames' (width, height), infinite if not stated."""
    document = _json(path)
    try:
        steps = {}
        for position, frame in enumerate(document["frames"]):
            matrix = frame["previous_from_frame"]
            step = None if matrix is None else np.asarray_chkfinite(matrix, float).reshape(3, 3)
            steps[int(frame.get("index", position))] = step
        return steps, np.array([document.get(side, np.inf) for side in ("width", "height")], float)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} lacks a 3x3 or null previous_from_frame for every frame; run again") from error


def _json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not JSON; run again") from error
