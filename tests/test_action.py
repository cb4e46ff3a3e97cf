import cv2
import numpy as np
from scenes import SHAPE

from japols_jax import Panorama, Pose, Separation
from japols_jax.geometry.homography import translation
from japols_jax.geometry.projections import Plane
from japols_jax.rendering.action import Cutouts, action_picture
from japols_jax.results import TrackedObject

GREY = Panorama(
    np.full((120, 600, 3), 100, np.uint8), np.ones((120, 600), bool), np.zeros((0, 2)), Plane((120, 600), np.eye(3))
)
COLOURS = {1: (255, 0, 0), 2: (0, 0, 255)}


def filmed(places, speed=5):
    """The cut-outs of 20x40 boxes, from each frame's {id: (x, y)}, as the camera moves right."""
    cutouts = Cutouts()
    for time, boxes in enumerate(places):
        frame, objects = np.full((*SHAPE, 3), 100, np.uint8), []
        for number, (x, y) in boxes.items():
            frame[y : y + 40, x : x + 20] = COLOURS[number]
            objects.append(TrackedObject(number, 1, x, y, np.ones((40, min(20, 200 - x)), bool)))
        pose = Pose(0, "ok", None, translation(speed * time, 0))
        cutouts.add(Separation(frame, (frame != 100).any(-1), None, pose, tuple(objects)))
    return cutouts.found


def poses(image, number):
    """(left, top, width, height) of each patch of an object's colour."""
    return cv2.connectedComponentsWithStats((image[..., 2 * number - 2] > 200).view(np.uint8))[2][1:, :4]


def test_poses_are_whole_apart_and_all_along_the_path():
    image = action_picture(GREY, filmed([{1: (90, 30)}] * 80), lambda _: (0, 190, 0))
    found = poses(image, 1)
    assert (found[:, 1:] == [30, 20, 40]).all() and found[0, 0] == 90 and found[-1, 0] > 460
    assert set(np.diff(found[:, 0])) == {25}
    path = (image[..., 1] > 130).nonzero()
    assert len(path[0]) > 50 and np.abs(path[0] - 49.5).max() < 2
    np.testing.assert_array_equal(image[75:], GREY.image[75:])


def test_two_objects_on_one_path_both_appear():
    image = action_picture(GREY, filmed([{1: (120, 30), 2: (60, 40)}] * 80), lambda _: (100, 100, 100))
    for number in (1, 2):
        assert len(poses(image, number)) >= 6 and (poses(image, number)[:, 2:] == [20, 40]).all()


def test_a_pose_that_the_border_cuts_is_skipped():
    image = action_picture(GREY, filmed([{1: (x, 30)} for x in range(192, 100, -4)], 0), lambda _: (100, 100, 100))
    assert len(poses(image, 1)) > 2 and (poses(image, 1)[:, 2] == 20).all()


def test_an_object_that_stands_still_is_kept_once_and_none_leave_the_panorama_as_it_is():
    assert len(filmed([{1: (150 - 5 * time, 30)} for time in range(25)])) == 1
    np.testing.assert_array_equal(action_picture(GREY, [], lambda _: (0, 0, 0)), GREY.image)


def test_a_pose_whose_mask_is_in_pieces_is_skipped():
    cutouts, mask = Cutouts(), np.ones((40, 20), bool)
    for x, shown in ((20, mask), (60, mask & (np.arange(40) // 4 != 5)[:, None]), (100, mask)):
        frame = np.full((*SHAPE, 3), 100, np.uint8)
        frame[30:70, x : x + 20] = COLOURS[1]
        objects = (TrackedObject(1, 1, x, 30, shown),)
        cutouts.add(Separation(frame, (frame != 100).any(-1), None, Pose(0, "ok", None, np.eye(3)), objects))
    assert poses(action_picture(GREY, cutouts.found, lambda _: (100, 100, 100)), 1)[:, 0].tolist() == [20, 100]
