"""Removal from real footage into which an intruder has been composited, so that what lies behind it is known.

    python -m experiments.removal CLIP...

Each CLIP is a folder with `frames/`, the footage as it was in `plate/`, the `masks/` that a user would give, and
`regions/`: 255 behind the intruder, 128 in its shadow, and 64 on scenery that should not change.
"""

import sys
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from experiments.common import print_table
from japols_jax import read_clip, run
from japols_jax.imaging.flow import optical_flow
from japols_jax.imaging.resampling import displaced, remap

HIDDEN, SHADOW, SCENERY = 255, 128, 64
CHANGED = 20
"""Grey levels."""
HEADER = ["clip", "masks", "behind, dB", "shadow, dB", "scenery changed, %", "flicker", "the plate's own"]


def measure(clip: Path) -> list[list[float]]:
    """The figures of `HEADER`, with the clip's masks and with those that are found."""
    frames, plates, masks, regions = (
        np.array(list(read_clip(clip / name))) for name in ("frames", "plate", "masks", "regions")
    )
    regions, greys = regions[..., 0], [cv2.cvtColor(plate, cv2.COLOR_RGB2GRAY) for plate in plates]
    origins = [displaced(optical_flow(grey, last, 1, 3), grey.shape) for last, grey in pairwise(greys)]

    def flicker(video: np.ndarray) -> float:
        """The mean change from frame to frame behind the intruder, in grey levels, along the true plate's flow."""
        steps = zip(pairwise(video), origins, regions[1:] == HIDDEN, strict=True)
        changes = [cv2.absdiff(remap(last, at, cv2.INTER_CUBIC), now)[where] for (last, now), at, where in steps]
        return float(np.concatenate(changes).mean())

    rows = []
    for given in (masks[..., 0], None):
        found = np.array([result.background for result in run(frames, masks=given)[1]])
        squares = (cv2.absdiff(*pair).astype(np.float32) ** 2 for pair in zip(found, plates, strict=True))
        errors = np.array([cv2.transform(square, np.full((1, 3), 1 / 3)) for square in squares])
        psnrs = [10 * np.log10(255**2 / errors[regions == label].mean(dtype=float)) for label in (HIDDEN, SHADOW)]
        rows.append([*psnrs, 100 * np.mean(errors[regions == SCENERY] > CHANGED**2), flicker(found), flicker(plates)])
    return rows


def main(folders: list[str]) -> None:
    results = {Path(folder).name: measure(Path(folder)) for folder in folders}
    results["mean"] = np.mean(list(results.values()), 0).tolist()
    rows = [
        [name, kind, *(f"{value:.2f}" for value in row)]
        for name, both in results.items()
        for kind, row in zip(("given", "found"), both, strict=True)
    ]
    print_table(HEADER, rows)


if __name__ == "__main__":
    main(sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
