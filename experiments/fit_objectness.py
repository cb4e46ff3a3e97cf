"""Fit the objectness head of `--preset best` to `default`'s own masks. No label is read.

    python -m experiments.fit_objectness --data VIDEO --data FRAMES ... [--check VIDEO ...] --out DIR

It writes DIR/objectness.npz, which ships in japols_jax/segmentation/pretrained/, and scores the head on the clips
to `--check`, which it leaves out of the fit.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import flags
from scipy.special import expit
from scipy.stats import rankdata

from experiments.common import Experiment, launch, print_table
from japols_jax import pipeline, read_clip
from japols_jax.cli.terminal import Stages
from japols_jax.errors import InputError
from japols_jax.runtime.atomic import atomic
from japols_jax.segmentation.pretrained import networks
from japols_jax.segmentation.pretrained.objectness import VETO, patch_features, patch_means

FRAMES, STEP = 64, 6
"""A clip's first frames are separated, and one in `STEP` of them is used."""
MOVERS, OTHERS = 300, 1200
"""The patches drawn from each clip, so that a long clip or a large mover counts for no more than another."""
_RIDGE = 0.1


class Patches(NamedTuple):
    features: np.ndarray
    """(n, features)."""
    moving: np.ndarray
    """(n,): the share of each that `default` marks."""


def patches_of(path: Path, dinov2: Callable[..., Any], experiment: Experiment) -> Patches:
    frames = list(islice(read_clip(path), FRAMES))
    _, results = pipeline.run(frames, experiment.preset("default"), backgrounds=False)
    features, moving = [], []
    for result in islice(results, 0, None, STEP):
        features.append(patch_features(dinov2, result.frame))
        moving.append(patch_means(result.mask, features[-1].shape))
    return Patches(np.reshape(features, (-1, features[0].shape[-1])), np.ravel(moving))


def fit_head(clips: Sequence[Patches], seed: int = 0) -> np.ndarray:
    """Two logistic regressions. The first cleans the second's labels of moving spray, and of objects that stand."""
    random = np.random.default_rng(seed)

    def fit(classes: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        movers, others = (
            [
                random.choice(clip.features[of[kind]], count)
                for clip, of in zip(clips, classes, strict=True)
                if of[kind].any()
            ]
            for kind, count in enumerate((MOVERS, OTHERS))
        )
        if not movers:
            raise InputError("nothing moves in these clips; give some with moving objects")
        return _logistic(np.concatenate(movers + others), len(movers) * MOVERS)

    first = fit([(clip.moving > 0.5, clip.moving == 0) for clip in clips])
    scored = ((clip.moving, clip.features @ first) for clip in clips)
    return fit([((moving > 0.5) & (x > VETO), ((moving == 0) & (x < 0)) | (x < 2 * VETO)) for moving, x in scored])


def _logistic(features: np.ndarray, positives: int) -> np.ndarray:
    """By Newton's method. The positive rows come first."""
    count, size = features.shape
    labels, weights = np.arange(count) < positives, np.zeros(size, np.float32)
    for _ in range(7):
        p = expit(features @ weights)
        hessian = (features.T * (p * (1 - p))) @ features / count + _RIDGE * np.eye(size, dtype=np.float32)
        weights -= np.linalg.solve(hessian, features.T @ (p - labels) / count + _RIDGE * weights)
    return weights


def area_under_roc(clip: Patches, head: np.ndarray) -> float:
    """The chance that a moving patch has a higher objectness than a still one."""
    moving = clip.moving > 0.5
    ranks = rankdata(clip.features @ head)[moving]
    return float((ranks.mean() - (len(ranks) + 1) / 2) / np.sum(~moving)) if moving.any() else np.nan


def run(experiment: Experiment, check: Sequence[Path] = ()) -> None:
    if not experiment.data or {path.resolve() for path in check} & {path.resolve() for path in experiment.data}:
        raise InputError("give the clips to fit with --data, and only other clips with --check")
    dinov2 = networks.load_dinov2(networks.weights_file(networks.DINOV2, experiment.preset("best").pretrained))
    paths = [*experiment.data, *check]
    clips = {path: patches_of(path, dinov2, experiment) for path in Stages()(paths, "clips", len(paths))}
    head = fit_head([clips[path] for path in experiment.data], experiment.seed)
    scores = {str(path): area_under_roc(clips[path], head) for path in check}
    print_table(["left out of the fit", "area under the ROC curve"], scores.items())
    experiment.save_results(experiment.preset("default"), {"area_under_roc": scores})
    with atomic(experiment.out / "objectness.npz") as temporary, temporary.open("wb") as file:
        np.savez(file, weights=head)


if __name__ == "__main__":
    CHECK = flags.DEFINE_multi_string("check", [], "A video or folder of frames to score the head on.")
    launch("fit_objectness", lambda experiment: run(experiment, list(map(Path, CHECK.value))))
