"""Movers of a few pixels, which are found at the input's resolution."""

import cv2
import numpy as np
import pytest

from japols_jax import run

FRAMES, SIZE = 20, (720, 1280)


def pan_with(paint):
    """A pan over a smooth random ground. `paint(ground, index)` draws on it, and gives where."""
    random = np.random.default_rng(0)
    ground = cv2.resize(random.integers(70, 150, (30, 56, 3), np.uint8), (1400, 750), interpolation=cv2.INTER_CUBIC)
    for corner in random.integers(0, (1400, 750), (150, 2)):
        if not 250 < corner[1] < 450:
            cv2.rectangle(ground, corner, corner + 30, random.integers(0, 256, 3).tolist(), -1)
    frames, places = [], []
    for index in range(FRAMES):
        picture = ground.copy()
        x, y = paint(picture, index)
        frames.append(picture[: SIZE[0], 3 * index :][:, : SIZE[1]])
        places.append((y, x - 3 * index))
    return frames, places


def dot(picture, x, y):
    cv2.circle(picture, (x, y), 2, (255, 255, 255), -1)
    return x, y


@pytest.mark.parametrize("velocity", [(2, 0), (-9, 4)])
def test_a_dot_under_two_working_pixels_wide_is_one_object_throughout(velocity):
    frames, places = pan_with(lambda picture, i: dot(picture, 600 + velocity[0] * i, 320 + velocity[1] * i))
    results = list(run(frames, backgrounds=False)[1])
    assert np.mean([result.mask[place] for result, place in zip(results, places, strict=True)]) >= 0.9
    assert max(result.mask.sum() for result in results) < 80
    assert {found.id for result in results for found in result.objects} == {1}


def test_a_light_that_blinks_in_one_place_is_no_mover():
    frames, _ = pan_with(lambda picture, i: dot(picture, 600, 320) if i % 10 < 3 else (600, 320))
    assert not any(result.mask.any() for result in run(frames, backgrounds=False)[1])


def test_a_mover_with_a_light_and_a_dark_half_is_marked_whole():
    def van(picture, index):
        x, y = 600 + 7 * index, 320
        picture[y - 3 : y - 1, x : x + 6], picture[y : y + 2, x : x + 6] = 225, 0
        return x + 3, y

    frames, places = pan_with(van)
    masks = (result.mask for result in run(frames, backgrounds=False)[1])
    assert np.mean([mask[y - 2, x] & mask[y, x] for mask, (y, x) in zip(masks, places, strict=True)]) >= 0.9
