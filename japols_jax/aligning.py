"""The camera's motion alone. Without a mosaic it needs no JAX, and can finish in the time that JAX takes to load."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from japols_jax.config import Config
from japols_jax.errors import InputError
from japols_jax.geometry.homography import resizing
from japols_jax.imaging.views import Frames, views
from japols_jax.progress import Progress, silent
from japols_jax.results import Alignment
from japols_jax.runtime.spill import SpillFile
from japols_jax.runtime.threads import ahead, feeding
from japols_jax.tracking.camera_path import CameraPath, as_poses
from japols_jax.tracking.tracker import chain, track


def align(
    frames: Frames,
    config: Config | None = None,
    *,
    method: Literal["direct", "cnn", "lstm"] = "direct",
    weights: Path | None = None,
    ignore: np.ndarray | None = None,
    mosaic: bool = True,
    progress: Progress = silent,
) -> Alignment:
    """Measure the camera's motion, against keyframes (`direct`) or with a sequence network and its `weights`."""
    config = config or Config()
    shrunk = views(frames, config.lines, ignore, progress, "tracking")
    if method == "direct":
        if weights is not None:
            raise InputError("the direct method has no weights: choose the method cnn or lstm, or leave them out")
        tracked = track(feeding(shrunk) if mosaic else ahead(shrunk))
    else:
        from japols_jax.sequence.estimating import estimate_motion
        from japols_jax.sequence.weights import load_weights

        tracked = chain(ahead(shrunk), partial(estimate_motion, method=method, weights=load_weights(weights)))
        # The mosaic is to show the network's own work, so nothing refines it.
        config = replace(config, alignment=replace(config.alignment, start="tracker", jointly=False, refine=False))
    if mosaic:
        from japols_jax import pipeline

        learnt = pipeline.learn(tracked, config, pipeline.shipped_weights(), progress, fewest=2)
        return Alignment(as_poses(learnt.survey.poses, resizing(learnt.model.size, learnt.model.shape)), learnt.model)
    path = CameraPath(config.alignment.close_loops, SpillFile().put)
    # Closing a loop takes as long as tracking several frames.
    for frame in ahead(tracked, 16) if method == "direct" else tracked:
        path.add(frame)
    return Alignment(as_poses(path.finish(), resizing(path.size, path.shape)), None)
