import itertools

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments.renderer import cast, solids
from experiments.renderer.layered import random_clip
from experiments.renderer.stage import Stage, random_take
from japols_jax.geometry.homography import centre, transform_points
from japols_jax.imaging.resampling import resample
from japols_jax.synthetic import figures, textures
from japols_jax.synthetic.clips import KINDS, render, stream
from japols_jax.synthetic.sprites import Wardrobe

SHAPE = (180, 320)
SEEDS = st.integers(0, 2**32 - 1)
quick = settings(max_examples=20, deadline=None, derandomize=True)


def grey(image):
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def tracked(first, second):
    points = cv2.goodFeaturesToTrack(grey(first), 100, 0.01, 8)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(grey(first), grey(second), points, None)
    return points[found == 1], moved[found == 1]


def blobs(mask):
    return cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2][1:]


@pytest.fixture(scope="module")
def wardrobe():
    return Wardrobe(np.random.default_rng(0), lambda: np.full(3, 0.5))


@quick
@given(SEEDS, st.integers(2, 90), st.integers(2, 90))
def test_textures_have_the_asked_shape_and_range(seed, height, width):
    rng = np.random.default_rng(seed)
    photo = rng.integers(0, 256, (40, 60, 3), np.uint8)
    image = textures.texture(rng, (height, width), [photo])
    assert image.shape == (height, width, 3) and image.dtype == np.float32
    assert image.min() >= 0 and image.max() <= 1


def test_a_standing_foot_does_not_slide(wardrobe):
    skin = wardrobe.skin()
    shin = figures.leg((skin, skin), (0, -0.5), 0.05, stride=0.8, phase=0)[0]
    ankle = shin.outlines[1][shin.outlines[1][:, 1] > -1e-6].mean(0) * (1, 0)
    travels = np.linspace(0.02, 0.46, 9)
    on_ground = [transform_points(shin.motion(travel), ankle[None])[0] + (travel, 0) for travel in travels]
    assert np.ptp(on_ground, axis=0).max() < 0.01


@pytest.mark.parametrize("kind", KINDS)
def test_the_truth_agrees_with_the_pixels(kind):
    clip = render(kind, frames=90 if kind == "circle" else 24, shape=SHAPE)
    assert clip.frames.dtype == clip.clean.dtype == np.uint8 and clip.masks.dtype == bool
    assert clip.frames.shape == clip.clean.shape == (*clip.masks.shape, 3)
    np.testing.assert_allclose(np.linalg.det(clip.scene_from_frame), 1)
    np.testing.assert_allclose(clip.scene_from_frame[0], np.eye(3), atol=1e-9)
    assert clip.masks.any((1, 2)).tolist() == [kind != "empty"] * len(clip.masks)

    index = len(clip.frames) // 2
    points, moved = tracked(clip.clean[index], clip.clean[index + 1])
    next_from_frame = np.linalg.inv(clip.scene_from_frame[index + 1]) @ clip.scene_from_frame[index]
    assert np.median(np.linalg.norm(transform_points(next_from_frame, points) - moved, axis=1)) < 0.25

    error = np.abs(clip.frames[index].astype(int) - clip.clean[index]).max(-1)
    near = cv2.dilate(clip.masks[index].astype(np.uint8), np.ones((7, 7))) > 0
    # Limbs under half a pixel thick show in the frame but not in the mask.
    assert (error[~near] > 30).sum() < 10
    assert kind == "empty" or np.median(error[clip.masks[index]]) > 30


@pytest.mark.parametrize(("options", "degrees"), [({}, 100), ({"degrees": 30}, 30)])
def test_a_pan_turns_through_its_angle(options, degrees):
    last = render("pan", frames=3, shape=SHAPE, **options).scene_from_frame[-1]
    assert np.degrees(np.abs(np.angle(np.linalg.eigvals(last))).max()) == pytest.approx(degrees, abs=1)


def test_a_circle_comes_back_to_its_start():
    clip = render("circle", frames=11, shape=SHAPE)
    again = resample(clip.clean[0], clip.scene_from_frame[9], SHAPE)
    assert np.corrcoef(again[20:-20, 20:-20].ravel(), clip.clean[9, 20:-20, 20:-20].ravel())[0, 1] > 0.99


def test_a_swarm_has_six_movers_and_one_is_12_pixels_across():
    found = blobs(render("swarm", frames=3).masks[1])
    found = found[found[:, cv2.CC_STAT_AREA] > 30]
    assert len(found) == 6
    assert found[0, cv2.CC_STAT_HEIGHT] == pytest.approx(12, abs=1)


def test_a_pausing_mover_stands_for_over_half_of_the_clip():
    clip = render("pause", frames=40, shape=SHAPE)
    pairs = zip(clip.masks.astype(np.uint8), clip.scene_from_frame, strict=True)
    covered = np.mean([resample(mask, np.linalg.inv(matrix), SHAPE) for mask, matrix in pairs], 0)
    assert (covered > 0.55).sum() > 600
    assert (covered == 1).sum() == 0


def test_a_followed_subject_fills_a_third_of_the_frame():
    np.testing.assert_allclose(render("follow", frames=8, shape=SHAPE).masks.mean((1, 2)), 1 / 3, atol=0.03)


def test_a_revisit_marks_both_places_of_the_parked_vehicle():
    train, test = (render(f"revisit-{part}", frames=41, shape=SHAPE) for part in ("train", "test"))

    old, new = np.s_[20, 124:130, 93:113], np.s_[20, 124:130, 211:231]
    for place in (old, new):
        assert test.masks[place].all() and train.masks[place].mean() < 0.5
        assert np.abs(test.frames[place].astype(int) - test.clean[place]).mean() > 20
        np.testing.assert_allclose(test.clean[place].mean((0, 1)) / 0.83, train.clean[place].mean((0, 1)), atol=15)
    assert test.clean.mean() < 0.9 * train.clean.mean()


def difficulty(frames, clean, masks):
    shake = [np.median(np.linalg.norm(np.subtract(*tracked(*clean[i : i + 2])), axis=1)) for i in range(0, 58, 2)]
    error = frames[::6].astype(np.float32) - clean[::6]
    far = np.array([cv2.dilate(mask.astype(np.uint8), np.ones((15, 15))) == 0 for mask in masks[::6]])
    return np.array([np.mean(shake), error[far].std(), -masks.mean(), -np.abs(error[masks[::6]]).mean()])


def test_jitter_is_no_easier_than_the_reference_clip(data):
    folder = data / "rendered" / "jitter"
    masks = np.array([cv2.imread(str(path), 0) > 0 for path in sorted((folder / "masks").iterdir())])
    videos = [cv2.VideoCapture(str(folder / name)) for name in ("video.mp4", "clean.mp4")]
    frames, clean = (np.array([video.read()[1] for _ in masks]) for video in videos)
    ours = render("jitter")
    assert (difficulty(ours.frames, ours.clean, ours.masks) >= difficulty(frames, clean, masks)).all()


def test_the_seed_alone_decides_a_clip():
    first, second, other = (render("jitter", frames=3, shape=SHAPE, seed=seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first.frames, second.frames)
    assert np.abs(first.clean.astype(int) - other.clean).mean() > 10


def test_a_stream_renders_only_what_is_taken():
    taken = list(itertools.islice(stream("pan", frames=20_000, shape=SHAPE), 2))
    assert [item.frame.shape for item in taken] == [(*SHAPE, 3)] * 2


@pytest.mark.parametrize(
    "call", [lambda: stream("spin"), lambda: render("pan", frames=0), lambda: random_clip(0, (), 1)]
)
def test_bad_requests_say_what_was_expected(call):
    with pytest.raises(ValueError, match="expected"):
        call()


@quick
@given(SEEDS)
def test_a_parked_figure_stays_on_its_spot_of_the_ground(wardrobe, seed):
    rng = np.random.default_rng(seed)
    stage = Stage((240, 426), focal=500, horizon=-60, base=-30, feet=50)
    take, spot = random_take(rng, stage, 12, None), rng.uniform((-150, -20), (150, 100))
    track = cast.parked(rng, stage, cast.Body(figures.ball, figures.ball(rng, wardrobe), 40), spot, 12)
    feet = transform_points(track.project(stage, take)[0], np.zeros((1, 2)))
    np.testing.assert_allclose(feet, transform_points(take.project(np.eye(3), stage.ground), spot[None]), atol=1e-6)


def test_a_following_camera_keeps_its_subject_in_view():
    stage = Stage((240, 426), focal=500, horizon=-60, base=-30, feet=50)
    subject = np.c_[np.linspace(-300, 300, 40), np.full(40, 50), np.ones(40)]
    for seed in range(8):
        take = random_take(np.random.default_rng(seed), stage, 40, subject)
        frame_from_ground = take.project(np.eye(3), stage.ground)
        seen = np.array([transform_points(m, p[None, :2])[0] for m, p in zip(frame_from_ground, subject, strict=True)])
        assert (np.abs(seen - centre(stage.shape)) < centre(stage.shape)).all()


@quick
@given(SEEDS, st.integers(2, 4), st.sampled_from([(32, 32), (96, 54), (60, 107)]))
def test_any_seed_gives_the_same_layered_clip_twice(seed, frames, shape):
    first, second = (random_clip(seed, frames=frames, shape=shape) for _ in range(2))
    assert first.frames.shape == (frames, *shape, 3) and first.masks.shape == (frames, *shape)
    np.testing.assert_array_equal(first.frames, second.frames)
    np.testing.assert_array_equal(first.masks, second.masks)


def test_layered_clips_range_from_empty_to_crowded():
    shares = np.array([random_clip(seed, frames=2, shape=(120, 213)).masks.mean() for seed in range(50)])
    assert 0.02 < (shares == 0).mean() < 0.3
    assert 0.02 < np.median(shares) < 0.15 < shares.max()


@quick
@given(SEEDS)
def test_a_solid_stands_on_the_ground_and_shows_the_faces_that_look_at_the_camera(wardrobe, seed):
    rng, stage = np.random.default_rng(seed), Stage((240, 426), focal=500, horizon=-160, base=-100, feet=50)
    take, solid = random_take(rng, stage, 4, None), solids.wall(rng, wardrobe)
    track = cast.parked(rng, stage, cast.Body(solids.wall, solid, 20), rng.uniform((-80, 0), (80, 60)), 4)
    cameras = track.cameras(stage, take)
    on_ground = np.linalg.solve(take.project(np.eye(3), stage.ground), cameras[..., [0, 1, 3]])
    np.testing.assert_allclose(on_ground / on_ground[:, 2:, 2:], [on_ground[0] / on_ground[0, 2, 2]] * 4, atol=1e-6)
    patch = solids.Model(solid, 20).draw(cameras[2], stage.shape, 1)
    points = solid.corners @ cameras[2].T
    outline = cv2.convexHull((points[:, :2] / points[:, 2:]).astype(np.float32))
    assert 0.9 < (patch.pixels[..., 3] > 127).sum() / cv2.contourArea(outline) < 1.25
