import cv2
import numpy as np

from experiments.t_grasta import t_grasta
from japols_jax.geometry.homography import translation
from japols_jax.imaging.resampling import resample


def test_it_aligns_a_shaking_clip_and_finds_the_object():
    random = np.random.default_rng(0)
    noise = cv2.GaussianBlur(random.standard_normal((80, 100, 3), np.float32), (0, 0), 2.5)
    scene = (140 + 45 * noise / noise.std()).clip(60, 255).astype(np.uint8)
    frames = np.stack([resample(scene, translation(*random.uniform(7, 13, 2)), (60, 80)) for _ in range(30)])
    truth = np.zeros(frames.shape[:3], bool)
    for index, mask in enumerate(truth):
        mask[10 + index : 26 + index, 2 * index + 3 : 2 * index + 17] = True
    frames[truth] = 20

    def f_measure(masks):
        return 2 * (masks & truth).sum() / (masks.sum() + truth.sum())

    unaligned = np.sqrt(((frames - np.median(frames, 0)) ** 2).mean(-1)) / 255 > 0.1
    assert f_measure(unaligned) < 0.4
    assert f_measure(t_grasta(frames)) > 0.8
