"""The supplement's Table 2: the published method with and without SE-Sync's start and the regulariser.

python -m experiments.alignment --out DIR
"""

from typing import Any

import numpy as np

from experiments.common import Experiment, bar_chart, f_cell, launch, print_table
from experiments.footage import Footage, score_masks
from japols_jax import pipeline
from japols_jax.alignment.loss import alignment_loss
from japols_jax.config import Config, override
from japols_jax.geometry.lie import distance_to_se2

VARIANTS = {
    "SE-Sync, regulariser": {},
    "SE-Sync, no regulariser": {"joint.regulariser": "none"},
    "no SE-Sync, regulariser": {"alignment.start": "identity"},
    "no SE-Sync, no regulariser": {"alignment.start": "identity", "joint.regulariser": "none"},
}


def measure(footage: Footage, config: Config) -> dict[str, Any]:
    """F, and for the first scene the STN loss without its regulariser and the poses' mean distance to SE(2)."""
    model, separations = pipeline.run(footage.frames, config, backgrounds=False)
    chart, samples = model.atlas.charts[0], model.samples[0]
    poses = chart.chart_from_scene @ np.stack([sample.scene_from_frame for sample in samples])
    frames = np.stack([np.asarray(sample.colour) for sample in samples])
    return score_masks(footage, (separation.mask for separation in separations)) | {
        "loss": alignment_loss(frames, poses, chart.shape),
        "distance_to_se2": np.mean(np.asarray(distance_to_se2(poses / poses[:, 2:, 2:]))),
    }


def run(experiment: Experiment) -> None:
    configs = {name: override(experiment.preset("paper"), changes) for name, changes in VARIANTS.items()}
    scores = experiment.sweep(experiment.clips("jitter", "pan"), configs, measure)
    print_table(
        ["clip", "alignment", "F", "loss x 1000", "distance to SE(2)"],
        (
            [clip, name, f_cell(row), 1000 * row["loss"], row["distance_to_se2"]]
            for clip, rows in scores.items()
            for name, row in rows.items()
        ),
    )
    experiment.save_figure(bar_chart(scores), "alignment")
    experiment.save_results(configs, {"clips": scores})


if __name__ == "__main__":
    launch("alignment", run)
