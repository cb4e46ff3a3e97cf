"""The supplement's Table 2: the published method with and without SE-Sync's start and the regulariser, by each solver.

python -m experiments.alignment --out DIR [--solvers NAME]
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import flags

from experiments.common import Experiment, bar_chart, f_cell, launch, print_table
from experiments.footage import Footage, score_masks
from japols_jax import pipeline
from japols_jax.alignment.loss import alignment_loss
from japols_jax.alignment.stn import CollapseError
from japols_jax.config import Config, override
from japols_jax.geometry.homography import magnification
from japols_jax.geometry.lie import distance_to_se2

SOLVERS: dict[str, dict[str, Any]] = {
    "gauss-newton": {"joint.solver": "gauss-newton"},
    "stn": {"joint.solver": "stn"},
    "stn-long-steps": {"joint.solver": "stn", "joint.stn_gain": 10, "joint.stn_steps": 500},
}
VARIANTS = {
    "SE-Sync, regulariser": {},
    "SE-Sync, no regulariser": {"joint.regulariser": "none"},
    "no SE-Sync, regulariser": {"alignment.start": "identity"},
    "no SE-Sync, no regulariser": {"alignment.start": "identity", "joint.regulariser": "none"},
}


def measure(footage: Footage, config: Config) -> dict[str, Any]:
    """Pixel F, and of the first scene's alignment, before any frame is refined against the mean image: the STN loss
    without its regulariser, the mean distance to SE(2), and the median frame's size in the scene, as a factor.

    An alignment that has collapsed gives no model to score.
    """
    try:
        model, separations = pipeline.run(footage.frames, config, backgrounds=False)
    except CollapseError as error:
        return dict.fromkeys(("f", "f_sd", "loss", "distance_to_se2")) | {"size": error.size, "collapsed": True}
    chart, samples = model.atlas.charts[0], model.samples[0]
    poses = chart.chart_from_scene @ model.paths[0][[sample.index for sample in samples]]
    frames = np.stack([np.asarray(sample.colour) for sample in samples])
    return score_masks(footage, (separation.mask for separation in separations)) | {
        "loss": alignment_loss(frames, poses, chart.shape),
        "distance_to_se2": np.mean(np.asarray(distance_to_se2(poses / poses[:, 2:, 2:]))),
        "size": np.median(magnification(poses, model.shape)),
    }


def _cells(row: dict[str, Any]) -> list[Any]:
    if row.get("collapsed"):
        return ["collapsed", None, None, row["size"]]
    return [f_cell(row), 1000 * row["loss"], row["distance_to_se2"], row["size"]]


def run(experiment: Experiment, solvers: Sequence[str] = tuple(SOLVERS)) -> None:
    brief = {"joint.stn_steps": 20} if experiment.quick else {}
    configs = {
        f"{solver}: {name}": override(experiment.preset("paper"), SOLVERS[solver] | changes | brief)
        for solver in solvers
        for name, changes in VARIANTS.items()
    }
    scores = experiment.sweep(experiment.clips("jitter", "narrow-pan"), configs, measure)
    print_table(
        ["clip", "alignment", "pixel F", "loss x 1000", "distance to SE(2)", "size"],
        ([clip, name, *_cells(row)] for clip, rows in scores.items() for name, row in rows.items()),
    )
    experiment.save_figure(bar_chart(scores), "alignment")
    experiment.save_results(configs, {"clips": scores})


if __name__ == "__main__":
    CHOSEN = flags.DEFINE_multi_enum("solvers", list(SOLVERS), list(SOLVERS), "The solvers to measure.")
    launch("alignment", lambda experiment: run(experiment, CHOSEN.value))
