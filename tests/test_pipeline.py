"""`run` from end to end, on rendered clips with exact truth and on real ones."""

from functools import cache

import cv2
import numpy as np
import pytest
from footage import BUILDERS

from japols_jax import PRESETS, InputError, align, fit, override, panoramas, read_clip, render, run
from japols_jax.background import survey
from japols_jax.media.truth import find_clips
from japols_jax.metrics import background_scores, count, mask_scores

SHAPE = (180, 320)


@cache
def clip_of(kind, frames=24, **options):
    return render(kind, frames=frames, shape=SHAPE, **options)


def masks_of(frames, config=None, **options):
    return np.array([result.mask for result in run(frames, config, backgrounds=False, **options)[1]])


def scores(masks, truth):
    return mask_scores(map(count, masks, truth))


@cache
def clean_f():
    clip = clip_of("pan", degrees=15)
    return scores(masks_of(clip.frames), clip.masks)["f"]


@pytest.mark.parametrize("kind", ["jitter", "pan", "zoom", "still", "follow", "pause"])
def test_masks_and_backgrounds_match_the_truth(kind):
    clip = clip_of(kind, 40)
    results = list(run(clip.frames)[1])
    assert scores([result.mask for result in results], clip.masks)["f"] > 0.88
    # Part of what is behind a followed subject is never seen.
    compared = zip((result.background for result in results), clip.clean, clip.masks, strict=True)
    assert background_scores(list(compared)[15:25] if kind == "follow" else compared)["psnr_hidden"] > 27
    for result in results:
        far = cv2.dilate(result.mask.view(np.uint8), np.ones((71, 71), np.uint8)) == 0
        np.testing.assert_array_equal(result.background[far], result.frame[far])


def test_an_empty_scene_gives_empty_masks():
    assert masks_of(clip_of("empty").frames).mean() <= 1e-4


def test_each_of_six_small_movers_is_found():
    clip = render("swarm", frames=24, shape=(360, 640))
    found = masks_of(clip.frames)
    recalls, widths = [], []
    for mask, truth in zip(found, clip.masks, strict=True):
        total, labels, stats, _ = cv2.connectedComponentsWithStats(truth.view(np.uint8))
        if total == 7:
            recalls.append(min(mask[labels == label].mean() for label in range(1, 7)))
            widths.append(stats[1:, 2:4].max(1).min())
    assert len(recalls) > 10
    assert np.median(widths) <= 13
    assert np.median(recalls) > 0.7


def test_the_panorama_is_the_empty_scene():
    clip = clip_of("pan", 40)
    (picture,) = panoramas(fit(clip.frames))
    assert picture.image.shape[1] > 2 * SHAPE[1]
    for index in (5, 20, 35):
        x, y = picture.path[index]
        seen = cv2.getRectSubPix(picture.image, (24, 24), (x, y))
        exact = clip.clean[index, 90 - 12 : 90 + 12, 160 - 12 : 160 + 12]
        assert np.corrcoef(cv2.blur(seen, (3, 3)).ravel(), cv2.blur(exact, (3, 3)).ravel())[0, 1] > 0.9


def test_a_full_turn_gives_a_panorama_whose_ends_meet():
    (picture,) = panoramas(fit(clip_of("circle", 100).frames))
    rows = picture.image[picture.image[:, [0, -1]].any(-1).all(1)].astype(float)
    across_the_join, typical = np.abs(rows[:, 0] - rows[:, -1]).mean(), np.abs(np.diff(rows, axis=1)).mean()
    assert picture.projection == "sphere"
    assert len(rows) > 120
    assert across_the_join < 2 * typical


def test_each_shot_has_its_own_panorama():
    frames = [*clip_of("jitter").frames[:10], *clip_of("jitter", seed=3).frames[:10, ::-1]]
    model, results = run(frames)
    assert [result.pose.scene for result in results] == [0] * 10 + [1] * 10
    assert [len(picture.path) for picture in panoramas(model)] == [10, 10]


def test_the_same_input_gives_the_same_output_whether_or_not_flow_is_remembered(monkeypatch):
    frames = clip_of("jitter").frames
    first, second = (list(run(frames)[1]) for _ in range(2))
    for one, other in zip(first, second, strict=True):
        np.testing.assert_array_equal(one.mask, other.mask)
        np.testing.assert_array_equal(one.background, other.background)
        np.testing.assert_array_equal(one.pose.scene_from_frame, other.pose.scene_from_frame)
    monkeypatch.setattr(survey, "MOST_REMEMBERED", 5)
    assert scores(masks_of(frames), [result.mask for result in first])["f"] > 0.98


def test_run_reports_the_camera_that_align_does_across_charts():
    frames = clip_of("pan", 40).frames
    model, results = run(frames, backgrounds=False)
    assert len(model.atlas.charts) > 1
    for result, pose in zip(results, align(frames, mosaic=False).poses, strict=True):
        np.testing.assert_allclose(result.pose.scene_from_frame, pose.scene_from_frame, atol=1e-9)


def test_a_long_stay_keeps_a_bounded_sample():
    frames = clip_of("jitter").frames
    model = fit(frames[index % 24] for index in range(200))
    assert len(model.atlas.charts) == 1
    assert len(model.samples[0]) <= model.config.atlas.samples_per_place + 1
    assert np.diff([sample.index for sample in model.samples[0]]).max() <= 24


@pytest.mark.parametrize("name", BUILDERS)
def test_any_file_gives_the_clean_clips_result(name, tmp_path):
    clip = clip_of("pan", degrees=15)
    found = masks_of(read_clip(BUILDERS[name](clip.frames, tmp_path)))
    assert scores(found, clip.masks)["f"] > clean_f() - (0.2 if name.startswith("grey") else 0.06)


def letterboxed(frames, masks):
    frames[:, :22] = frames[:, -22:] = masks[:, :22] = masks[:, -22:] = 0
    return frames, masks


def captioned(frames, masks):
    for frame in frames:
        cv2.putText(frame, "CAM 2 HARBOUR", (70, 30), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (0, 0, 0), 4)
        cv2.putText(frame, "CAM 2 HARBOUR", (70, 30), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 2)
    return frames, masks


def branded(frames, masks):
    frames[:, 140:170, 270:310], masks[:, 140:170, 270:310] = (200, 20, 20), False
    frames[:, 150:160, 280:300] = 255
    return frames, masks


def blacked_out(frames, masks):
    frames[[0, 1, 11, 12]], masks[[0, 1, 11, 12]] = 0, False
    return frames, masks


def repeated(frames, masks):
    return frames.repeat(2, 0), masks.repeat(2, 0)


def flashed(frames, masks):
    frames[12] = cv2.convertScaleAbs(frames[12], alpha=1.8, beta=60)
    return frames, masks


@pytest.mark.parametrize("spoil", [letterboxed, captioned, branded, blacked_out, repeated, flashed])
def test_edited_content_gives_the_clean_clips_result(spoil):
    clip = clip_of("pan", degrees=15)
    frames, truth = spoil(clip.frames.copy(), clip.masks.copy())
    results = list(run(frames, backgrounds=False)[1])
    found = scores([result.mask for result in results], truth)
    assert {result.pose.scene for result in results} == {0}
    assert min(found["f"], found["pooled_f"]) > clean_f() - 0.06


def test_an_ignored_region_is_never_marked():
    clip, ignore = clip_of("jitter"), np.zeros(SHAPE, bool)
    ignore[:, :150] = True
    found = masks_of(clip.frames, ignore=ignore)
    assert clip.masks[:, ignore].any()
    assert not found[:, ignore].any()
    assert scores(found, clip.masks & ~ignore)["pooled_f"] > 0.85


def test_sensitivity_trades_misses_for_false_alarms():
    frames, default = clip_of("jitter").frames, PRESETS["default"]
    low, high = (masks_of(frames, override(default, {"foreground.sensitivity": value})) for value in (0.2, 0.8))
    assert 0 < low.sum() < 0.95 * high.sum()
    assert (low & ~high).sum() < 0.01 * low.sum()


@pytest.mark.parametrize(("preset", "least"), [("fast", 0.7), ("paper", 0.6)])
def test_the_other_presets_separate_too(preset, least):
    clip = clip_of("jitter")
    assert scores(masks_of(clip.frames, PRESETS[preset]), clip.masks)["f"] > least


def test_floats_and_a_reused_buffer_give_the_same_masks():
    frames, buffer = clip_of("jitter").frames, np.empty((*SHAPE, 3), np.uint8)

    class Camera:
        def __iter__(self):
            for frame in frames:
                buffer[:] = frame
                yield buffer

    np.testing.assert_array_equal(masks_of(frames / 255), masks_of(frames))
    np.testing.assert_array_equal(masks_of(Camera()), masks_of(frames))


@pytest.mark.parametrize(
    ("frames", "error", "message"),
    [
        ([], InputError, "too few"),
        (np.zeros((2, 64, 64, 3), np.uint8), InputError, "too few"),
        (np.zeros((64, 64, 3), np.uint8), ValueError, r"\(height, width, 3\)"),
        (np.zeros((5, 3, 64, 64), np.uint8), ValueError, r"\(height, width, 3\)"),
        (np.zeros((5, 64, 64, 3), np.int64), TypeError, "uint8"),
        (np.full((5, 64, 64, 3), np.nan), ValueError, "NaN"),
        (np.full((5, 64, 64, 3), 255.0), ValueError, r"\[0, 1\]"),
        (np.zeros((5, 8, 8, 3), np.uint8), InputError, "too small"),
        ([np.zeros((64, 64, 3), np.uint8), np.zeros((64, 80, 3), np.uint8)], InputError, "one size"),
        ("clip.mp4", TypeError, "read_clip"),
        (iter([]), TypeError, "read twice"),
    ],
)
def test_bad_input_says_what_was_expected(frames, error, message):
    with pytest.raises(error, match=message):
        run(frames)


@pytest.mark.parametrize(("name", "least"), [("davis/tennis", 0.85), ("davis/bear", 0.85), ("rendered/jitter", 0.92)])
def test_real_clips(data, name, least):
    (labelled,) = find_clips(data / name)
    clip = read_clip(labelled.frames)
    found = masks_of(clip)
    truths = (labelled.truth.for_frame(record.name) for record in clip.records)
    assert mask_scores(count(mask, *truth) for mask, truth in zip(found, truths, strict=True))["f"] >= least


def test_a_pass_that_needs_only_small_frames_is_replayed_unless_the_clip_is_too_long(monkeypatch):
    class Counted(list):
        passes = 0

        def __iter__(self):
            self.passes += 1
            return super().__iter__()

    short, long = (Counted(clip_of("pan", degrees=15).frames) for _ in range(2))
    replayed = masks_of(short, PRESETS["fast"], pictures=False)
    monkeypatch.setattr("japols_jax.imaging.views.MOST_REPLAYED", 100_000)
    assert replayed.any() and np.array_equal(replayed, masks_of(long, PRESETS["fast"], pictures=False))
    assert (short.passes, long.passes) == (1, 2)
