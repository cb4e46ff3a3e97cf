"""Local subspaces on a rendered scene whose light changes differently from place to place."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from japols_jax.config import PAPER_POLS, PolsConfig
from japols_jax.subspaces import pols
from japols_jax.subspaces.domains import domain_corners, domain_shape
from japols_jax.subspaces.pols import fitting_points, learn

N, H, W = 12, 56, 104
CONFIG = PolsConfig(domain=(32, 40), stride=(24, 32))
SCENE = cv2.resize(np.random.default_rng(0).uniform(60, 180, (14, 26, 3)), (W, H))
ALL = np.ones((H, W), bool)


def lit(left, right):
    """The scene with one gain at its left edge and another at its right."""
    return SCENE * np.linspace(left, right, W)[:, None]


def photograph(image, seed=0):
    return np.rint(image + np.random.default_rng(seed).standard_normal(image.shape)).astype(np.uint8)


def project(model, canvas, seen, config):
    x, y = fitting_points(model)
    return pols.project(model, canvas[y, x], seen[y, x], config)


def rms(image, truth):
    return np.sqrt(np.mean((np.asarray(image, float) - truth) ** 2))


def clip():
    """Frames with an unmasked red square passing through."""
    gains = np.random.default_rng(1).uniform(0.8, 1.2, (N, 2))
    frames = np.stack([photograph(lit(*gain), seed) for seed, gain in enumerate(gains)])
    for index, frame in enumerate(frames):
        frame[22:32, 8 * index :][:, :10] = 255, 0, 0
    return frames, np.ones((N, H, W), bool)


@pytest.fixture(scope="module")
def model():
    return learn(*clip(), CONFIG)


@given(*[st.integers(1, 90)] * 4, st.floats(0, 1))
def test_domains_cover_the_canvas_and_stay_inside(height, width, down, across, step):
    config = PolsConfig(domain=(down, across), stride=(max(int(down * step), 1), max(int(across * step), 1)))
    (h, w), covered = domain_shape((height, width), config), np.zeros((height, width), bool)
    for x, y in domain_corners((height, width), config):
        assert 0 <= x <= width - w and 0 <= y <= height - h
        covered[y : y + h, x : x + w] = True
    assert covered.all()


def test_new_light_is_explained_and_an_object_is_not(model):
    truth = lit(1.15, 0.85)
    frame = photograph(truth)
    frame[10:30, 30:55] = 250
    assert rms(model.mean_image, truth) > 8
    assert rms(project(model, frame, ALL, CONFIG), truth) < 3
    assert rms(project(model, frame, ALL, replace(CONFIG, robust=False)), truth) > 10


def test_unseen_pixels_do_not_affect_the_projection(model):
    frame, seen = photograph(lit(0.9, 1.1)), ALL.copy()
    seen[:, 20:40] = False
    background = project(model, frame, seen, CONFIG)
    np.testing.assert_array_equal(project(model, frame * seen[..., None], seen, CONFIG), background)
    assert rms(background, lit(0.9, 1.1)) < 2


def test_a_hidden_domain_falls_back_to_its_mean_without_a_seam(model):
    frame, seen = photograph(lit(1.15, 1.15)), ALL.copy()
    seen[:, :40] = False
    change = (np.asarray(project(model, frame, seen, CONFIG), float) - model.mean_image).mean((0, 2))
    assert not change[:32].any() and change[45:].min() > 10
    assert np.abs(np.diff(change)).max() < 4


def test_a_domain_filled_by_an_object_stays_near_its_mean(model):
    frame = photograph(SCENE)
    frame[:, :40] = 230
    assert rms(np.asarray(project(model, frame, ALL, CONFIG))[:, :32], np.asarray(model.mean_image)[:, :32]) < 3


def test_padding_and_foreground_stay_out_and_unseen_places_are_black():
    frames, seen = clip()
    seen[8:], seen[:, :, 60:], seen[:5, :20] = False, False, False
    model = learn(frames, seen, CONFIG)
    scribbled = learn(np.where(seen[..., None], frames, np.uint8(255)), seen, CONFIG)
    for part, other in zip(model, scribbled, strict=True):
        assert np.isfinite(part).all()
        np.testing.assert_array_equal(part, other)
    np.testing.assert_array_equal(model.known, seen.any(0))
    background = np.asarray(project(model, frames[6], ALL, CONFIG))
    assert not background[:, 60:].any()
    assert rms(background[:20, :60], frames[6, :20, :60]) < 5


def test_k_zero_gives_the_trimmed_mean():
    frames, seen = clip()
    config = replace(CONFIG, k=0)
    background = project(learn(frames, seen, config), frames[0], ALL, config)
    np.testing.assert_allclose(background, np.sort(frames, 0)[4:8].mean(0), atol=0.51)


@pytest.mark.parametrize(("learner", "k"), [("auto", 1), ("pcp", 5)])
def test_paper_settings_on_a_pan(learner, k):
    config = replace(PAPER_POLS, domain=(250, 40), stride=(8, 8), learner=learner)
    lefts = [*range(26), 64]  # The last frame is alone, so it trains no domain.
    gains = 1 + 0.1 * (-1) ** np.arange(len(lefts))
    frames, seen = np.zeros((len(lefts), H, W, 3), np.uint8), np.zeros((len(lefts), H, W), bool)
    for index, left in enumerate(lefts):
        seen[index, :, left : left + 40] = True
        frames[index] = photograph(SCENE * gains[index], index) * seen[index, ..., None]
    model = learn(frames, seen, replace(config, max_frames=24))
    assert np.asarray(model.corners).tolist() == [[x, 0] for x in (0, 8, 16, 24, 32)]
    assert model.bases.shape[1] == k
    assert rms(np.asarray(project(model, frames[12], seen[12], config))[seen[12]], 1.1 * SCENE[seen[12]]) < 2.5
    np.testing.assert_array_equal(project(model, frames[-1], seen[-1], config), model.mean_image)
    np.testing.assert_array_equal(np.asarray(model.mean_image)[:, 72:], frames[-1, :, 72:])


def test_bad_input_is_refused(model):
    frames, seen = clip()
    with pytest.raises(TypeError, match="uint8"):
        learn(frames / 255, seen, CONFIG)
    with pytest.raises(ValueError, match="mask"):
        learn(frames, seen[1:], CONFIG)
    with pytest.raises(ValueError, match="fitting points"):
        pols.project(model, frames[0], ALL, CONFIG)


@pytest.mark.parametrize(
    "fields", [{"stride": (200, 8)}, {"learner": "pca"}, {"k": -1}, {"trim": 60}, {"min_frames": 0}]
)
def test_bad_settings_are_refused(fields):
    with pytest.raises(ValueError, match="expected"):
        PolsConfig(**fields)
