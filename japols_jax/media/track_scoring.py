"""Scoring MOT rows against a true `gt.txt`."""

import warnings
from collections.abc import Collection
from pathlib import Path

import numpy as np

from japols_jax.errors import InputError


def find_track_truth(path: Path) -> Path | None:
    """The file itself if its name ends in gt.txt, or a clip's gt.txt or gt/gt.txt."""
    choices = path, path / "gt.txt", path / "gt" / "gt.txt"
    return next((choice for choice in choices if choice.name.endswith("gt.txt") and choice.is_file()), None)


def read_mot(path: Path) -> np.ndarray:
    """(n, 7) rows of frame, id, left, top, width, height and the flag or confidence."""
    remedy = "write rows of frame,id,left,top,width,height,1"
    try:
        with warnings.catch_warnings(action="ignore"):  # An empty file is no fault.
            rows = np.loadtxt(path, delimiter=",", usecols=range(7), ndmin=2, encoding="utf-8-sig")
    except ValueError as error:
        raise InputError(f"{path} is not in the MOT format ({str(error).partition(';')[0]}); {remedy}") from error
    if not np.isfinite(rows).all() or (rows[:, 4:6] < 0).any():
        raise InputError(f"{path} has a value that is not finite, or a negative size; {remedy}")
    return rows


def score_tracks(boxes: Path, truth: Path, frames: Collection[int] | None, overlap: float) -> dict[str, float]:
    """`track_scores` of two files, on the `frames` that the results cover, which count from 0."""
    if not 0 < overlap <= 1:
        raise InputError(f"an overlap of {overlap} is no share: give one above 0 and up to 1")
    true = read_mot(truth)
    true = true if frames is None else true[np.isin(true[:, 0] - 1, list(frames))]
    if not true[:, 6].any():
        raise InputError(f"{truth} has no object in the frames of {boxes}; give the truth of this clip")
    return track_scores(read_mot(boxes), true, overlap)


def track_scores(found: np.ndarray, true: np.ndarray, overlap: float) -> dict[str, float]:
    """IDF1 (Ristani et al., 2016) of MOT rows, where boxes match from this intersection over union.

    A true row whose seventh value is 0 is not to be found. A found box that matches no other true row, and lies mostly
    inside such a one, is not scored.
    """
    from scipy.optimize import linear_sum_assignment

    found, true = (rows[np.argsort(rows[:, 0], kind="stable")] for rows in (found, true))
    wanted, times = true[:, 6] != 0, (true[:, 0].copy(), found[:, 0].copy())
    true_ids, found_ids = np.unique(true[wanted, 1]), np.unique(found[:, 1])
    together, scored = np.zeros((len(true_ids), len(found_ids)), np.int32), 0
    for frame in np.unique(found[:, 0]):
        a, b = (
            rows[slice(*index.searchsorted([frame, frame + 0.5]))]
            for rows, index in zip((true, found), times, strict=True)
        )
        sides = np.minimum(a[:, None, 2:4] + a[:, None, 4:6], b[:, 2:4] + b[:, 4:6])
        shared, areas = (sides - np.maximum(a[:, None, 2:4], b[:, 2:4])).clip(0).prod(-1), b[:, 4:6].prod(-1)
        ignored = a[:, 6:7] == 0
        matches = (shared >= overlap * (a[:, None, 4:6].prod(-1) + areas - shared)) & ~ignored
        scored += int((matches.any(0) | ~((2 * shared > areas) & ignored).any(0)).sum())
        rows, columns = np.nonzero(matches)
        np.add.at(together, (true_ids.searchsorted(a[rows, 1]), found_ids.searchsorted(b[columns, 1])), 1)
    hits, boxes = int(together[linear_sum_assignment(together, maximize=True)].sum()), int(wanted.sum())
    return {
        "idf1": 2 * hits / (scored + boxes),
        "id_recall": hits / boxes,
        "ids_per_object": len(found_ids) / len(true_ids),
        "overlap": overlap,
    }
