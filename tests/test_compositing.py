import numpy as np
import pytest
from scenes import SHAPE, sample, texture, view

from japols_jax.geometry.homography import translation
from japols_jax.geometry.projections import Plane
from japols_jax.imaging.resampling import resize
from japols_jax.model import Sample
from japols_jax.rendering.compositing import Painting, cells, fill

GROUND = texture((200, 320))
TRUTH, HOLE = GROUND[40:160, 60:260], np.s_[40:80, 72:128]
TILTED = translation(50, 30) @ np.array([[1.05, 0.04, 0], [-0.03, 1.02, 0], [1e-4, 0, 1]])


def painting():
    hole = np.zeros(cells(SHAPE), bool)
    hole[4:11, 8:17] = True
    return Painting(Plane(SHAPE, translation(60, 40)), Sample.full, resize(TRUTH, cells(SHAPE)).copy(), hole)


def error(painted):
    return np.abs(painted.result()[0][HOLE].astype(int) - TRUTH[HOLE])


@pytest.mark.parametrize("gain", [1, 0.7, 1.2])
def test_a_hole_is_painted_from_another_view_at_the_surroundings_exposure(gain):
    painted = painting()
    assert painted.paint(sample((view(GROUND, TILTED) * gain).round().astype(np.uint8), TILTED))
    assert error(painted).mean() < 1.5
    weight = painted.result()[1]
    assert weight[HOLE].min() > 0.99 and not weight[:, :48].any() and not painted.open.any()


def test_foreground_is_left_open_for_the_next_sample():
    blocked, mask = TRUTH.copy(), np.zeros(SHAPE, bool)
    blocked[50:70, 90:110], mask[50:70, 90:110] = 255, True
    painted = painting()
    painted.paint(sample(blocked, translation(60, 40), mask))
    assert not painted.result()[1][mask].any()
    painted.paint(sample(view(GROUND, TILTED), TILTED))
    assert error(painted).max() < 8


def test_faint_layers_average_the_noise_away():
    rng, one, many = np.random.default_rng(0), painting(), painting()
    noisy = [
        sample((TRUTH + rng.normal(0, 6, TRUTH.shape)).round().astype(np.uint8), translation(60, 40)) for _ in range(8)
    ]
    one.paint(noisy[0])
    for layer in noisy:
        many.paint(layer, opacity=0.22)
    assert error(many).mean() < 0.6 * error(one).mean()


def test_a_sample_that_is_doubtful_elsewhere_or_facing_away_adds_nothing():
    painted, doubtful = painting(), sample(TRUTH, translation(60, 40), doubt=1.5)
    facing_away = sample(TRUTH, translation(60, 40) @ np.diag([-1.0, 1, -1]) @ translation(-200, -120))
    assert not any(painted.paint(other) for other in (doubtful, sample(TRUTH, translation(900, 0)), facing_away))
    assert not painted.result()[1].any()
    assert painted.paint(doubtful, most_doubt=2)


def test_a_sample_that_would_add_too_little_is_refused():
    assert not painting().paint(sample(TRUTH, translation(60, 40)), least_share=0.5)


@pytest.mark.parametrize("cell", [1, 8])
def test_fill_carries_a_ramp_across_a_gap_whatever_was_in_it(cell):
    ramp = np.linspace([40, 200, 90], [200, 60, 90], 200).astype(np.uint8)[None].repeat(120, 0)
    spoilt, known = ramp.copy(), np.ones(SHAPE, bool)
    spoilt[HOLE], known[HOLE] = 255, False
    assert np.abs(fill(spoilt, known, cell).astype(int) - ramp)[HOLE].max() < 12


def test_fill_spreads_one_known_corner_and_is_black_without_any():
    image, known = np.full((*SHAPE, 3), (200, 100, 50), np.uint8), np.zeros(SHAPE, bool)
    assert not fill(image, known).any()
    known[:16, :16] = True
    assert np.abs(fill(image, known).astype(int) - image).max() <= 2
