"""The objects of each frame as MOT rows, with ids that follow them from frame to frame."""

from dataclasses import dataclass
from itertools import count

import cv2
import numpy as np

from japols_jax.geometry.homography import transform_points
from japols_jax.results import Pose

SMALLEST_AREA = 16
MOST_OBJECTS = 256
LEAST_OVERLAP = 0.1
PATIENCE = 5
"""For how many frames an object may vanish and still keep its id."""


@dataclass(frozen=True)
class _Track:
    box: np.ndarray
    """(2, 2): the top left corner, and the one just past the bottom right."""
    missed: int = 0


class BoxTracker:
    """Links the masks' connected regions by the overlap of their boxes, once the camera's motion is taken out."""

    def __init__(self) -> None:
        self._tracks: dict[int, _Track] = {}
        self._ids = count(1)

    def rows(self, index: int, mask: np.ndarray, pose: Pose, cut: bool) -> str:
        """The lines of the frame with this 0-based `index`. MOT counts frames and pixels from 1."""
        boxes = _boxes(mask)
        tracks = {} if cut else self._carried(pose)
        matched = _match(boxes, tracks)
        found = {matched.get(number) or next(self._ids): _Track(box) for number, box in enumerate(boxes)}
        self._tracks = tracks | found
        return "".join(
            "{},{},{},{},{},{},1,-1,-1,-1\n".format(index + 1, identity, *(box[0] + 1), *(box[1] - box[0]))
            for identity, box in sorted((identity, track.box) for identity, track in found.items())
        )

    def _carried(self, pose: Pose) -> dict[int, _Track]:
        motion = np.eye(3) if pose.previous_from_frame is None else np.linalg.inv(pose.previous_from_frame)
        return {
            identity: _Track(transform_points(motion, track.box), track.missed + 1)
            for identity, track in self._tracks.items()
            if track.missed <= PATIENCE
        }


def _boxes(mask: np.ndarray) -> np.ndarray:
    """(n, 2, 2), the largest region first."""
    regions = cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2][1:]
    regions = regions[regions[:, 4] >= SMALLEST_AREA]
    regions = regions[np.argsort(-regions[:, 4], kind="stable")[:MOST_OBJECTS]]
    return np.stack([regions[:, :2], regions[:, :2] + regions[:, 2:4]], 1)


def _match(boxes: np.ndarray, tracks: dict[int, _Track]) -> dict[int, int]:
    """The id that each box continues, taking pairs greedily by intersection over union."""
    new, old = boxes[:, None], np.reshape([track.box for track in tracks.values()], (1, -1, 2, 2))
    shared = (np.minimum(new, old)[..., 1, :] - np.maximum(new, old)[..., 0, :]).clip(0).prod(-1)
    areas = sum(np.abs(np.diff(side, axis=-2)).prod((-2, -1)) for side in (new, old))
    overlap, identities, matched = np.nan_to_num(shared / (areas - shared)), list(tracks), {}
    while overlap.size and overlap.max() >= LEAST_OVERLAP:
        box, track = np.unravel_index(overlap.argmax(), overlap.shape)
        matched[int(box)] = identities[track]
        overlap[box] = overlap[:, track] = 0
    return matched
