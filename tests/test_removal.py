"""Clean plates and cut-outs, on scenes whose true background, shadows and alpha are known."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
from scipy import ndimage

from japols_jax import Config, render, run
from japols_jax.geometry.homography import coarse_shape, translation
from japols_jax.imaging.membrane import interpolate
from japols_jax.imaging.views import views
from japols_jax.model import Atlas, Model, Sample
from japols_jax.rendering import removal
from japols_jax.rendering.background_flow import fine_flow, rough_flow
from japols_jax.rendering.holes import grid_of, on_grid
from japols_jax.rendering.matting import matte
from japols_jax.rendering.removal import Remover
from japols_jax.results import TrackedObject
from japols_jax.segmentation.given import with_given_mask
from japols_jax.segmentation.masks import Masked
from japols_jax.segmentation.shadows import without_shadows
from japols_jax.tracking.poses import FramePose, Tracked

SHAPE, FRAMES = (120, 240), 20
Y, X = np.indices(SHAPE, np.float32)


@cache
def texture(seed):
    noise = np.random.default_rng(seed).normal(size=(SHAPE[0], 400, 4))
    noise = ndimage.gaussian_filter(noise, (1.5, 1.5, 0)) + ndimage.gaussian_filter(noise, (5, 5, 0))
    return (140 + 100 * noise[..., :1] + 20 * noise[..., 1:]).astype(np.float32)


def ground(index, parallax=0.0):
    """A pan of one pixel a frame. With `parallax` the middle rows move faster, which no homography explains."""
    return cv2.remap(texture(0), X + index * (1 + parallax * np.sin(np.pi * Y / SHAPE[0])), Y, cv2.INTER_CUBIC)


def box(left, top=30, width=16, height=40):
    return (left <= X) & (left + width > X) & (top <= Y) & (top + height > Y)


def shadow_of(left):
    return box(left + 4, 70, 36, 10)


def shot(plate, bodies, shade=None):
    frame = plate * (1 if shade is None else np.where(shade, 0.55, 1)[..., None])
    return np.where(bodies[..., None], (200, 30, 40), frame).round().clip(0, 255).astype(np.uint8)


def stream(frames, masks):
    for view in views(frames, SHAPE[0]):
        pose = FramePose(0, "ok", translation(view.index, 0), error=0.3)
        yield Masked(Tracked(view, pose), None, masks[view.index], None, None)


def remover():
    """Its model has seen nothing, so that all has to come from the frames."""
    nothing = np.zeros(coarse_shape(SHAPE), bool)
    picture = np.zeros((*SHAPE, 3), np.uint8)
    sample = Sample(0, 0, np.eye(3), picture, cv2.imencode(".jpg", picture)[1], nothing, nothing.astype(np.float16))
    return Remover(Model(Config(), SHAPE, SHAPE, Atlas([]), [[sample]], [], np.zeros(SHAPE, np.uint8)), False)


def plates_of(frames):
    return np.array([plate for _, plate in remover().along_flow(frames)])


def psnr(found, truth, where):
    return 10 * np.log10(255**2 / (np.mean((np.array(found, float) - truth)[np.array(where)] ** 2) + 1e-6))


def test_a_membrane_spans_a_gap_between_its_sides():
    ramp, weights = np.dstack([X, Y]), ~box(100, 40, 40, 40)
    assert (
        np.abs(interpolate(np.where(weights[..., None], ramp, 1e3), weights) - ramp)[box(90, 30, 60, 60)].max() < 40 / 8
    )
    assert not interpolate(ramp, 0 * weights).any()


def test_the_fill_follows_parallax_and_takes_the_shadow():
    truth = [ground(index, 0.8) for index in range(FRAMES)]
    masks, shadows = ([shape(20 + 8 * index) for index in range(FRAMES)] for shape in (box, shadow_of))
    frames = list(map(shot, truth, masks, shadows))
    plates = plates_of(stream(frames, masks))
    assert psnr(plates, truth, masks) > 35 and psnr(plates, truth, shadows) > 33
    far = ~ndimage.binary_dilation(np.array(masks) | shadows, np.ones((1, 45, 45)))
    np.testing.assert_array_equal(plates[far], np.array(frames)[far])


def test_the_flow_spans_a_hidden_gap_and_takes_an_edge_at_its_word():
    """Upright stripes show only sideways motion, and offer a general flow no corner."""
    shifts = 1.5 * Y / SHAPE[0]
    stripes = [128 + 60 * np.sin((X - moved) / 5) + 30 * np.sin((X - moved) / 2.3) for moved in (0, shifts - 1)]
    bodies = box(100, 30, 30, 60), box(108, 30, 30, 60)
    frames = [one.tracked for one in stream(map(shot, (np.dstack([one] * 3) for one in stripes), bodies), bodies)]
    hidden = [on_grid(body, grid_of(SHAPE)) for body in bodies]
    flow = fine_flow(frames, hidden, rough_flow(frames, hidden), 0).forwards
    assert np.abs(2 * flow[..., 0] - (shifts - 1)[1::2, ::2])[4:-4, 4:-4].max() < 0.15


def test_a_leg_that_the_mask_missed_goes_too():
    truth = [ground(index) for index in range(FRAMES)]
    masks = [box(20 + 9 * index, 10, 16, 30) for index in range(FRAMES)]
    legs = [box(36 + 9 * index, 32, 30, 8) for index in range(FRAMES)]
    frames = [shot(plate, mask | leg) for plate, mask, leg in zip(truth, masks, legs, strict=True)]
    assert psnr(plates_of(stream(frames, masks)), truth, legs) > 33


def test_a_shadow_still_goes_while_its_object_jumps():
    truth, shadows = [ground(index) for index in range(FRAMES)], [shadow_of(20 + 8 * index) for index in range(FRAMES)]
    truth = [140 + (plate - 140) / 3 for plate in truth]
    masks = [box(20 + 8 * index, 4 if index in (9, 10) else 30) for index in range(FRAMES)]
    assert psnr(plates_of(stream(list(map(shot, truth, masks, shadows)), masks)), truth, shadows) > 33


def test_scenery_that_was_taken_for_a_mover_keeps_no_shadow():
    truth = [ground(index) for index in range(FRAMES)]
    masks, shadows = ([shape(20 + 8 * index) for index in range(FRAMES)] for shape in (box, shadow_of))
    poles = [box(150 - index, 0, 10, 120) for index in range(FRAMES)]
    found = stream(list(map(shot, truth, masks, shadows)), np.array(masks) | poles)
    assert psnr(plates_of(with_given_mask(frame, masks) for frame in found), truth, shadows) > 33


def test_a_reflection_goes_too():
    truth = [ground(index) for index in range(FRAMES)]
    masks, mirrored = ([box(20 + 8 * index, top) for index in range(FRAMES)] for top in (20, 62))
    wet = [
        np.where(where[..., None], 0.7 * plate + (70, 10, 10), plate)
        for plate, where in zip(truth, mirrored, strict=True)
    ]
    assert psnr(plates_of(stream(list(map(shot, wet, masks)), masks)), truth, mirrored) > 33


@pytest.mark.parametrize("by", ["keep", "masks"])
def test_an_object_that_stays_keeps_its_shadow(by):
    lefts = [(20 + 7 * index, 190 - 7 * index) for index in range(FRAMES)]
    truth, frames, staying = [], [], []
    for index, (gone, stays) in enumerate(lefts):
        truth.append(shot(ground(index), box(stays), shadow_of(stays)))
        frames.append(shot(ground(index), box(gone) | box(stays), shadow_of(gone) | shadow_of(stays)))
        staying.append(box(stays) | shadow_of(stays))
    masks = [box(gone) & ~box(stays) for gone, stays in lefts]
    if by == "keep":
        kept = [(TrackedObject(2, 1.0, stays, 30, np.ones((40, 16), bool)),) for _, stays in lefts]
        masked = [replace(frame, kept=own) for frame, own in zip(stream(frames, masks), kept, strict=True)]
    else:
        masked = [with_given_mask(frame, masks) for frame in stream(frames, [box(a) | box(b) for a, b in lefts])]
    plates = plates_of(masked)
    for index, (gone, stays) in enumerate(lefts):
        if by == "keep" or abs(gone - stays) > 22:
            np.testing.assert_array_equal(plates[index][box(stays)], frames[index][box(stays)])
        if abs(gone - stays) > 60:
            np.testing.assert_array_equal(plates[index][staying[index]], frames[index][staying[index]])
            assert psnr(plates[index], truth[index], box(gone) | shadow_of(gone)) > 30


def test_what_nobody_saw_gets_a_texture_that_holds_still():
    masks = [box(120 - index, 40, 36, 36) for index in range(30)]
    plates = plates_of(stream([shot(ground(index), mask) for index, mask in enumerate(masks)], masks))
    fills = np.array([plate[mask] for plate, mask in zip(plates, masks, strict=True)], float)
    assert 0.6 < fills[..., 1].std(1).min() / ground(0)[..., 1].std() < 1.4
    assert np.abs(fills.mean((0, 1)) - ground(0).mean((0, 1))).max() < 15
    assert np.abs(np.diff(fills, axis=0)).mean((1, 2)).max() < 2.5


def test_the_fill_has_the_frames_blur_and_grain():
    def detail(image, where):
        return ndimage.laplace(image[..., 1].astype(float))[ndimage.binary_erosion(where, iterations=2)].std()

    rng, masks = np.random.default_rng(0), [box(20 + 24 * index) for index in range(9)]
    noisy = [shot(ground(index) + rng.normal(0, 5, (*SHAPE, 1)), mask) for index, mask in enumerate(masks)]
    assert 0.75 < detail(plates_of(stream(noisy, masks))[4], masks[4]) / detail(noisy[4], ~masks[4]) < 1.2
    truth = [ground(index) for index in range(9)]
    sharp, truth[4] = truth[4], cv2.blur(truth[4], (3, 3))
    found = plates_of(stream(list(map(shot, truth, masks)), masks))[4]
    assert psnr(found, truth[4], masks[4]) > psnr(sharp, truth[4], masks[4]) + 3


def test_a_samples_shadow_is_no_background_but_dark_scenery_is():
    samples = []
    for index in range(8):
        left = 20 + 24 * index
        colour = shot(ground(index), box(left), shadow_of(left) | box(100 - index, 4, 40, 16))
        background = ~box(left - 4, 26, 24, 48)[2::4, 2::4]
        samples.append(Sample(index, 0, translation(index, 0), colour, colour, background, np.float16(0) * background))
    background = without_shadows(samples)[3].background
    assert not background[shadow_of(92)[2::4, 2::4]].any() and background[:5].all() and background[:, 40:].all()


def test_a_frame_that_is_all_mask_or_has_no_pose_gets_a_plate():
    frames, masks = [shot(ground(0), box(50))] * 2, [np.ones(SHAPE, bool), box(50)]
    lost = [
        replace(one, tracked=Tracked(one.tracked.view, FramePose(0, "lost", recognised=False)))
        for one in stream(frames, masks)
    ]
    assert psnr(plates_of(lost)[1], ground(0), box(50)) > 15


def test_plates_come_after_a_bounded_delay(monkeypatch):
    monkeypatch.setattr(removal, "PIXELS_IN_REACH", 0)
    read, frame = [], shot(ground(0), box(50))
    frames = (read.append(index) or frame for index in range(60))
    for done, _ in enumerate(remover().along_flow(stream(frames, np.zeros((60, *SHAPE), bool)))):
        assert len(read) - done <= 4 * removal.LEAST_REACH


@pytest.mark.parametrize("blur", [1, 9])
def test_a_soft_cutout_has_under_half_the_error_of_a_hard_one(blur):
    outline = np.zeros((4 * 360, 4 * 400), np.float32)
    cv2.ellipse(outline, (800, 700), (300, 440), 25, 0, 360, 1, -1)
    alpha = cv2.blur(cv2.resize(outline, (400, 360), interpolation=cv2.INTER_AREA), (blur, 1))[..., None]
    behind, colour = np.tile(texture(0), (3, 1, 1)), np.tile(texture(1), (3, 1, 1)) * (1.2, 0.4, 0.3)
    frame = alpha * colour + (1 - alpha) * behind + np.random.default_rng(0).normal(0, 2, behind.shape)
    frame, mask = frame.round().clip(0, 255).astype(np.uint8), alpha[..., 0] > 0.5
    edge = ndimage.binary_dilation(mask, iterations=8) & ~ndimage.binary_erosion(mask, iterations=8)

    def errors(cutout):
        found = cutout[..., 3:] / 255
        return np.abs(found - alpha)[edge].mean(), np.abs(found * cutout[..., :3] - alpha * colour)[edge].mean()

    soft = matte(frame, mask, behind.round().astype(np.uint8))
    assert errors(soft)[0] < 0.5 * errors(np.dstack([frame, 255 * mask]))[0]
    assert errors(soft)[1] < 0.6 * errors(np.dstack([frame, 255 * mask]))[1]
    np.testing.assert_array_equal(soft[~edge], (np.dstack([frame, np.full(mask.shape, 255)]) * mask[..., None])[~edge])


def test_given_masks_come_back_exactly_and_remove_a_still_object():
    clip = render("still", frames=12, shape=(180, 320))
    frames, masks = clip.frames.copy(), clip.masks.copy()
    frames[:, 20:40, 30:60], masks[:, 20:40, 30:60] = (255, 0, 255), True
    masks[5, 170, 3] = True
    model, results = run(frames, masks=masks * np.uint8(3))
    results = list(results)
    np.testing.assert_array_equal([result.mask for result in results], masks)
    assert all(np.abs(result.background.astype(int) - (255, 0, 255)).max(-1).min() > 60 for result in results)
    assert not any(np.asarray(sample.background)[5:10, 8:15].any() for sample in model.samples[0])


@pytest.mark.parametrize(("shape", "message"), [((2, 180, 320), "frame 2 has none"), ((4, 90, 160), "mask 0")])
def test_given_masks_must_fit(shape, message):
    with pytest.raises(ValueError, match=message):
        run(np.zeros((4, 180, 320, 3), np.uint8), masks=np.zeros(shape, bool))
