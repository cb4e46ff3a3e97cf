"""The stabiliser beside ffmpeg's vid.stab, each with its defaults, measured from the videos' pixels.

    python -m experiments.stabilising --data shaky.mp4 --out DIR

It needs an ffmpeg with libvidstab on the PATH.
"""

import subprocess
from pathlib import Path

import cv2
import numpy as np

from experiments.common import Experiment, launch, print_table
from japols_jax import InputError, read_clip
from japols_jax.cli import main


def jitter(frames: list[np.ndarray]) -> float:
    """The mean over frames of the median acceleration of tracked corners, in pixels a frame squared."""
    accelerations = []
    for before, frame, after in zip(frames, frames[1:], frames[2:], strict=False):
        points = cv2.goodFeaturesToTrack(frame, 120, 0.01, 15)
        (earlier, found, _), (later, kept, _) = (
            cv2.calcOpticalFlowPyrLK(frame, other, points, None) for other in (before, after)
        )
        accelerations.append(np.median(np.linalg.norm(earlier + later - 2 * points, axis=-1)[(found & kept) > 0]))
    return float(np.mean(accelerations))


def kept(frame: np.ndarray, steadied: np.ndarray) -> float:
    """The square root of the share of the frame's area that its stabilised view shows."""
    sift = cv2.SIFT_create(400)
    (ours, descriptors), (theirs, others) = (sift.detectAndCompute(image, None) for image in (steadied, frame))
    matches = cv2.BFMatcher(crossCheck=True).match(descriptors, others)
    pairs = np.float32([(ours[match.queryIdx].pt, theirs[match.trainIdx].pt) for match in matches])
    frame_from_output = cv2.findHomography(pairs[:, 0], pairs[:, 1], cv2.RANSAC, 1)[0]
    ends = np.float32([[[0, 0], [1, 0], [1, 1], [0, 1]]]) * np.float32(frame.shape[::-1])
    return float(np.sqrt(cv2.contourArea(cv2.perspectiveTransform(ends, frame_from_output)) / frame.size))


def _grey(path: Path) -> list[np.ndarray]:
    return [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in read_clip(path)]


def run(experiment: Experiment) -> None:
    if len(experiment.data) != 1:
        raise InputError("give one video with --data")
    video, out = experiment.data[0].absolute(), experiment.out
    if main(["align", str(video), "--out", str(out), "--save", "stabilised", "--overwrite"]):
        raise InputError(f"{video} could not be stabilised")
    ffmpeg = ["ffmpeg", "-v", "fatal", "-y", "-i", str(video), "-an", "-fps_mode", "passthrough", "-vf"]
    subprocess.run([*ffmpeg, "vidstabdetect", "-f", "null", "-"], cwd=out, check=True)
    subprocess.run(
        [*ffmpeg, "vidstabtransform", "-crf", "17", "-preset", "veryfast", "vidstab.mp4"], cwd=out, check=True
    )

    original = _grey(video)
    rows = [("input", jitter(original), 1.0, 1.0)]
    for name, file in (("vid.stab", "vidstab.mp4"), ("japols", "stabilised.mp4")):
        frames = _grey(out / file)
        shares = [kept(*pair) for pair in list(zip(original, frames, strict=True))[::10]]
        rows.append((name, jitter(frames), float(np.mean(shares)), min(shares)))
    print_table(["video", "jitter", "mean kept", "least kept"], rows)


if __name__ == "__main__":
    launch("stabilising", run)
