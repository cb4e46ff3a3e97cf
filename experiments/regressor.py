"""The supplement's Table 3 and Figure 3: three ways to place unseen frames as the scene widens, and a static change.

python -m experiments.regressor --out DIR

A clip under --data is learnt from its even frames and tested on its odd ones.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from experiments.common import Experiment, bar_chart, f_cell, launch, picture_grid, print_table
from experiments.footage import Footage, Source, score_masks
from japols_jax import pipeline
from japols_jax.cli.terminal import Stages
from japols_jax.config import Config, override
from japols_jax.geometry.homography import corners, resizing, transform_points
from japols_jax.model import Model
from japols_jax.results import Pose
from japols_jax.tracking.regressor.regressing import predictor

DEGREES = (20, 70, 140)
TRAINING_FRAMES, TEST_FRAMES = 60, 24
STEPS = 300
METHODS = {"keyframes": "keyframes", "regressor": "regressor", "refinement alone": "mean-image"}
QUICK_TRAINING = {"locating.steps": 2, "locating.batch": 2, "locating.lines": 32}


@dataclass(frozen=True)
class Visits:
    """Footage to learn from, and footage to separate: from a second clip, or else the first one's odd frames."""

    first: Source
    second: Source | None = None

    def open(self) -> tuple[list[np.ndarray], Footage]:
        clip = self.first.open()
        frames = list(clip.frames)
        if self.second:
            return frames, self.second.open()
        return frames[::2], Footage(frames[1::2], lambda i: clip.truth(2 * i + 1), lambda i: clip.frame_name(2 * i + 1))


def revisit(experiment: Experiment, degrees: float) -> Visits:
    first, second = (replace(experiment.rendered(f"revisit-{visit}"), degrees=degrees) for visit in ("train", "test"))
    if experiment.quick:
        return Visits(first, second)
    return Visits(replace(first, frames=TRAINING_FRAMES), replace(second, frames=TEST_FRAMES))


def corner_error(scene_from_frame: np.ndarray | None, reference: Pose, shape: tuple[int, int]) -> float:
    """The mean distance, in the frame's pixels, between where two poses put its corners; infinite if one is unknown."""
    if scene_from_frame is None or reference.scene_from_frame is None:
        return np.inf
    moved = transform_points(np.linalg.solve(reference.scene_from_frame, scene_from_frame), corners(shape))
    return float(np.nan_to_num(np.linalg.norm(moved - corners(shape), axis=1).mean(), nan=np.inf))


def unrefined(model: Model, test: Footage, references: list[Pose]) -> dict[str, float]:
    """The median corner errors of the bare regressor, and of always answering the training frames' mean pose."""
    assert model.regressor is not None
    predict, working_from_input = predictor(model.regressor), resizing(model.size, model.shape)
    poses = [np.stack([sample.scene_from_frame for sample in samples]) for samples in model.samples]
    means = [(scene / scene[:, 2:, 2:]).mean(0) @ working_from_input for scene in poses]
    errors = [
        [
            corner_error(np.linalg.solve(working_from_input, guesses[reference.scene]), reference, model.size)
            for guesses in (predict(frame), means)
        ]
        for frame, reference in zip(test.frames, references, strict=True)
    ]
    return dict(zip(("regressor", "mean_pose"), np.median(errors, 0), strict=True))


def measure(visits: Visits, config: Config) -> dict[str, Any]:
    training, test = visits.open()
    model, methods, poses = pipeline.fit(training, config, progress=Stages()), {}, {}
    for name, method in METHODS.items():
        results = list(
            pipeline.separate(model, test.frames, override(config, {"locating.method": method}), backgrounds=False)
        )
        poses[name] = [result.pose for result in results]
        errors = [
            corner_error(pose.scene_from_frame, reference, model.size)
            for pose, reference in zip(poses[name], poses["keyframes"], strict=True)
        ]
        methods[name] = score_masks(test, (result.mask for result in results)) | {
            "lost": np.mean([pose.status == "lost" for pose in poses[name]]),
            "within_a_pixel": np.mean(np.less(errors, 1)),
        }
    return {"methods": methods, "corner_error": unrefined(model, test, poses["keyframes"])}


def static_change(experiment: Experiment, visits: Visits) -> dict[str, Any]:
    """Figure 3, under both presets, with frames placed by keyframes."""
    (training, test), scores = visits.open(), {}
    shown = test.typical(3)
    rows: list[dict[str, Any]] = [
        {f"unseen frame {position}": frame, "truth": truth} for position, frame, truth in shown
    ]
    for preset in ("paper", "default"):
        model = pipeline.fit(training, override(experiment.preset(preset), {"locating.method": "keyframes"}))
        results = list(pipeline.separate(model, test.frames))
        scores[preset] = score_masks(test, (result.mask for result in results))
        for row, (position, _, _) in zip(rows, shown, strict=True):
            row |= {f"{preset}: mask": results[position].mask, f"{preset}: background": results[position].background}
    experiment.save_figure(picture_grid(rows), "static_change")
    return scores


def run(experiment: Experiment) -> None:
    config = experiment.preset("paper")
    if not any(setting.startswith("locating.steps=") for setting in experiment.settings):
        config = override(config, QUICK_TRAINING if experiment.quick else {"locating.steps": STEPS})
    if experiment.data:
        scenes = {source.name: Visits(source) for source in experiment.clips()}
    else:
        scenes = {f"{degrees}°": revisit(experiment, degrees) for degrees in DEGREES[: 1 if experiment.quick else None]}
    scores = {
        name: experiment.resumed([visits, config], partial(measure, visits, config)) for name, visits in scenes.items()
    }
    print_table(
        ["scene", "placed by", "pixel F", "lost", "within 1 pixel of keyframes"],
        (
            [scene, name, f_cell(row), row["lost"], row["within_a_pixel"]]
            for scene, result in scores.items()
            for name, row in result["methods"].items()
        ),
    )
    print_table(
        ["scene", "corner error of the unrefined regressor", "of the mean pose"],
        ([scene, *result["corner_error"].values()] for scene, result in scores.items()),
    )
    experiment.save_figure(bar_chart({scene: result["methods"] for scene, result in scores.items()}), "regressor")
    change = static_change(experiment, revisit(experiment, DEGREES[0]))
    print_table(["a static change", "pixel F"], ([preset, f_cell(row)] for preset, row in change.items()))
    experiment.save_results(config, {"scenes": scores, "static_change": change})


if __name__ == "__main__":
    launch("regressor", run)
