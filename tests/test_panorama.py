import json
import tracemalloc

import cv2
import numpy as np
import pytest
from PIL import Image
from scenes import SHAPE, flight, pan, sample, texture, view

from japols_jax import Pose, align, panoramas, render, save_tiff
from japols_jax.geometry.homography import lattice, transform_points, translation
from japols_jax.media.panoramas import shrunk, write_transparent
from japols_jax.media.transforms import Picture, write_transforms
from japols_jax.rendering import panorama as painting

GROUND = texture((160, 640))
PATH = np.array([translation(x, 20) for x in range(0, 440, 20)])


def mosaic(frames, poses=PATH, masks=None, projection="auto"):
    masks = [None] * len(poses) if masks is None else masks
    samples = [sample(*parts) for parts in zip(frames, poses, masks, strict=True)]
    return painting.panorama(samples, poses, SHAPE, projection)


def as_ground(panorama):
    """The part of the panorama that `PATH` sees, as signed levels, and the truth."""
    x, y = np.rint(panorama.from_frame([0, 20], Pose(0, "ok", None, np.eye(3)))).astype(int)
    return panorama.image[y : y + 120, x : x + 620].astype(int), GROUND[20:140, :620]


def test_exact_samples_give_the_exact_ground():
    panorama = mosaic([view(GROUND, pose) for pose in PATH])
    assert panorama.image.shape == (120, 620, 3) and panorama.seen.all()
    assert np.abs(np.subtract(*as_ground(panorama))).max() <= 1


@pytest.mark.parametrize("gains", [0.8 + 0.2 * np.sin(np.arange(22) / 2), np.where(np.arange(22) < 9, 0.6, 1)])
def test_exposure_is_even(gains):
    tints = np.column_stack([gains, gains, gains**1.3])
    image, truth = as_ground(
        mosaic([(view(GROUND, pose) * tint).astype(np.uint8) for pose, tint in zip(PATH, tints, strict=True)])
    )
    ratios = image.reshape(120, 31, 20, 3).mean((0, 2)) / truth.reshape(120, 31, 20, 3).mean((0, 2))
    assert np.abs(ratios / np.median(ratios, 0) - 1).max() < 0.05


def test_a_sunlit_end_keeps_its_detail():
    light = np.interp(np.arange(640), (420, 500), (1, 2.2))
    frames = [view(GROUND * light[:, None], pose) / light[int(pose[0, 2]) :][:200].max() for pose in PATH]
    image, truth = as_ground(mosaic([frame.astype(np.uint8) for frame in frames]))
    assert (image[:, 520:] == 255).mean() < 0.1
    assert np.corrcoef(image[:, 520:].ravel(), truth[:, 520:].ravel())[0, 1] > 0.9


def test_a_slow_car_that_no_mask_marks_is_left_out():
    grounds = [cv2.rectangle(GROUND.copy(), (270 + 4 * t, 70), (284 + 4 * t, 78), (250, 30, 30), -1) for t in range(22)]
    image, truth = as_ground(mosaic([view(ground, pose) for ground, pose in zip(grounds, PATH, strict=True)]))
    assert np.abs(image - truth).max() < 12


def test_a_seam_goes_round_a_roof():
    """Two views see the roof 14 pixels apart, in the middle of their overlap."""
    poses = np.array([translation(0, 20), translation(100, 20)])
    roof, grounds = texture((40, 40), 1, 2), [GROUND.copy(), GROUND.copy()]
    grounds[0][60:100, 123:163], grounds[1][60:100, 137:177] = roof, roof
    image = mosaic([view(ground, pose) for ground, pose in zip(grounds, poses, strict=True)], poses).image
    assert min(np.abs(image.astype(int) - ground[20:140, :300]).max() for ground in grounds) < 10


def test_what_is_always_covered_is_filled_and_what_is_never_seen_is_transparent(tmp_path):
    poses = np.array([translation(10 * t, 4 * t) for t in range(10)])
    statue = cv2.circle(np.zeros(GROUND.shape[:2], np.uint8), (150, 80), 10, 255, -1)
    frames = [view(np.where(statue[..., None], np.uint8(255), GROUND), pose) for pose in poses]
    panorama = mosaic(frames, poses, [view(statue, pose) > 0 for pose in poses])
    write_transparent(tmp_path / "p.png", panorama.image, panorama.seen)
    pixels = np.array(Image.open(tmp_path / "p.png"))
    covered = np.any([view(np.ones(SHAPE), np.linalg.inv(pose), pixels.shape[:2]) for pose in poses], 0)
    assert np.mean((pixels[..., 3] == 255) != covered) < 0.002 and not pixels[~covered].any()
    assert pixels[70:90, 140:160, :3].min() > 90 and pixels[70:90, 140:160, :3].max() < 150


def test_a_scene_that_is_all_foreground_or_all_black_is_no_error():
    black = np.zeros((3, *SHAPE, 3), np.uint8)
    assert mosaic(black, PATH[:3]).seen.all()
    assert not mosaic(black, PATH[:3], np.ones((3, *SHAPE), bool)).image.any()


def test_the_sky_stays_out_of_a_flat_mosaic():
    poses = np.array([[40, 0, 300], [0, 40, 600], [0, 0, 1]]) @ flight(12, length=5, frames=12)
    above = [(np.insert(np.mgrid[:200, :120].T, 2, 1, axis=2) @ pose[2]) < 0 for pose in poses]
    frames = [np.where(sky[..., None], np.uint8(255), np.full((*SHAPE, 3), 99, np.uint8)) for sky in above]
    panorama = mosaic(frames, poses)
    assert np.mean(above) > 0.1 and panorama.seen.sum() > 3 * np.prod(SHAPE)
    assert np.abs(panorama.image[panorama.seen].astype(int) - 99).max() < 3


@pytest.mark.parametrize("projection", ["plane", "sphere"])
def test_a_limited_picture_says_so_and_its_tiff_is_whole(projection, monkeypatch, tmp_path):
    poses = pan(120, frames=12)
    frames = [texture(SHAPE, seed) for seed in range(12)]
    whole = mosaic(frames, poses, projection=projection)
    monkeypatch.setattr(painting, "MOST_PIXELS", 15_000)
    limited = mosaic(frames, poses, projection=projection)
    assert 14_000 < limited.seen.size <= 15_000
    assert (
        shrunk("p", whole) == [] and f"full {whole.seen.shape[1]}x{len(whole.seen)} pixels" in shrunk("p", limited)[0]
    )
    scale = limited.seen.shape[1] / whole.seen.shape[1]
    np.testing.assert_allclose(limited.path + 0.5, (whole.path + 0.5) * scale, atol=1e-6)

    save_tiff(limited, tmp_path / "p.tif")
    with Image.open(tmp_path / "p.tif") as file:
        assert file.mode == "RGBA" and file.tag_v2[322] == 512 < file.width
        difference = np.array(file).astype(int) - np.dstack([whole.image, 255 * whole.seen])
    assert np.mean(np.abs(difference) > 2) < 1e-3


def test_a_tiff_takes_less_memory_than_its_picture(monkeypatch, tmp_path):
    monkeypatch.setattr(painting, "MOST_PIXELS", 15_000)
    panorama = painting.panorama([sample(view(GROUND, pose), pose) for pose in PATH], PATH, (1440, 2400))
    save_tiff(mosaic([view(GROUND, PATH[0])], PATH[:1]), tmp_path / "p.tif")  # Its imports are not to count.
    tracemalloc.start()
    save_tiff(panorama, tmp_path / "p.tif")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert panorama.mosaic.surface.shape == (1440, 7440) and peak < 1440 * 7440 * 4 / 2


@pytest.fixture(scope="module")
def turn():
    clip = render("pan", frames=24, shape=(180, 320), degrees=70)
    return clip, align(clip.clean)


@pytest.mark.parametrize("projection", ["plane", "sphere"])
def test_a_landmark_maps_to_itself_from_two_frames_also_by_transforms_json(turn, projection, tmp_path):
    clip, alignment = turn
    (panorama,), (early, late) = panoramas(alignment, projection), (alignment.poses[8], alignment.poses[14])
    points = lattice((180, 320), 5)[[8, 13, 18]]
    later = transform_points(np.linalg.solve(clip.scene_from_frame[14], clip.scene_from_frame[8]), points)
    found = panorama.from_frame(points, early)
    assert np.abs(panorama.from_frame(later, late) - found).max() < 1
    painted = cv2.remap(panorama.image, panorama.from_frame(np.mgrid[:320, :180].T, early).astype(np.float32), None, 1)
    shift, _ = cv2.phaseCorrelate(*(image.mean(-1) for image in (painted, clip.clean[8])))
    assert np.hypot(*shift) < 0.3

    write_transforms(tmp_path / "t.json", (180, 320), [], [], [Picture("panorama.png", 0, panorama.surface)])
    (entry,) = json.loads((tmp_path / "t.json").read_text())["panoramas"]
    x, y, z = np.array(entry["rays_from_scene"]) @ early.scene_from_frame @ np.insert(points, 2, 1, axis=1).T
    if entry["projection"] == "plane":
        by_the_manual = np.array([x / z, y / z]).T
    else:
        angles = np.array([np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))]).T
        by_the_manual = entry["origin"] + entry["pixels_per_radian"] * angles
    np.testing.assert_allclose(by_the_manual, found, atol=1e-6)


def test_an_oblique_flight_over_a_grid_has_straight_lines_and_right_angles():
    """Lines are measured in the painted picture, by the centres of the dots that mark their crossings."""
    ground, shape = texture((1500, 1500), blur=4), (180, 320)
    dots = np.mgrid[50:1500:60, 50:1500:60].T
    for x, y in dots.reshape(-1, 2).tolist():
        cv2.circle(ground, (x, y), 7, (255, 255, 255), -1, cv2.LINE_AA)
    poses = np.array([[350, 0, 400], [0, 350, 1400], [0, 0, 1]]) @ flight(
        50, length=1.2, wobble=0.5, frames=40, shape=shape
    )
    alignment = align([view(ground, pose, shape) for pose in poses])
    (panorama,) = panoramas(alignment)
    assert panorama.projection == "plane"

    within = cv2.erode(panorama.seen.view(np.uint8), np.ones((41, 41), np.uint8), borderValue=0)
    found = cv2.connectedComponentsWithStats((panorama.image.min(-1) > 200).view(np.uint8))[3][1:]
    found = found[within[tuple(found.astype(int).T[::-1])] > 0]
    ground_from_picture = poses[20] @ np.linalg.solve(
        alignment.poses[20].scene_from_frame, panorama.surface.scene_from_rays
    )
    numbers = np.rint((transform_points(ground_from_picture, found) - 50) / 60)
    directions, bends = [[], []], []
    for axis in (0, 1):
        for line in (found[numbers[:, axis] == number] for number in np.unique(numbers[:, axis])):
            if len(line) >= 5:
                along, across = np.linalg.svd(line - line.mean(0))[2]
                directions[axis].append(along)
                bends.append(np.abs((line - line.mean(0)) @ across).max())
    assert len(bends) > 12 and max(bends) < 1
    assert np.degrees(np.arcsin(np.abs(np.array(directions[0]) @ np.array(directions[1]).T).max())) < 2
