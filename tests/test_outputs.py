"""The writers, fed with a rendered clip's truth in place of the pipeline's results."""

import json
from dataclasses import replace

import av
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from japols_jax.geometry.projections import Plane
from japols_jax.media import pictures, summary
from japols_jax.media.outputs import Outputs
from japols_jax.media.reading import read_clip
from japols_jax.media.report import About
from japols_jax.media.words import RUN_WORDS
from japols_jax.results import Panorama, Pose, Separation, TrackedObject
from japols_jax.runtime.threads import AHEAD
from japols_jax.synthetic.clips import render

ABOUT = About("clip", "japols run", {}, {})
OK, LOST = Pose(0, "ok", np.eye(3), np.eye(3)), Pose(0, "lost", None, None)
PICKED = range(2, 22, 2)


def regions(mask):
    """Each as an object, with ids beyond 8 bits."""
    labels = ndimage.label(mask)[0]
    return tuple(
        TrackedObject(300 + label, 0.75, box[1].start, box[0].start, labels[box] == label)
        for label, box in enumerate(ndimage.find_objects(labels), 1)
    )


@pytest.fixture(scope="module")
def truth():
    rendered = render("jitter", frames=22, shape=(96, 128))
    path = rendered.scene_from_frame[PICKED]
    steps = [None, *np.linalg.solve(path[:-1], path[1:])]
    return [
        Separation(
            rendered.frames[index],
            rendered.masks[index],
            rendered.clean[index],
            Pose(0, "ok", step, place, 0.1),
            regions(rendered.masks[index]),
        )
        for index, step, place in zip(PICKED, steps, path, strict=True)
    ]


@pytest.fixture(scope="module")
def clip(truth, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    for index in range(22):
        Image.fromarray(truth[max(index // 2 - 1, 0)].frame).save(folder / f"кадр.{index}.png")
    clip = read_clip(folder, start=2, step=2)
    assert len(list(clip)) == len(truth)
    return clip


@pytest.fixture(scope="module")
def out(truth, clip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("out")
    outputs = Outputs(folder, RUN_WORDS, clip, ABOUT)
    outputs.add_separations(truth)
    seen, plane = np.ones_like(truth[0].mask), Plane(truth[0].mask.shape, np.eye(3))
    outputs.finish([Panorama(result.background, seen, np.zeros((10, 2)), plane) for result in truth[:2]], lock=10)
    return folder


def decoded(path, form="rgb24"):
    with av.open(path) as container:
        return np.array([frame.to_ndarray(format=form) for frame in container.decode(video=0)], int)


def test_images_are_exact_and_named_after_the_input(out, truth):
    assert len(list((out / "masks").iterdir())) == len(truth)
    for index, result in zip(PICKED, truth, strict=True):
        np.testing.assert_array_equal(Image.open(out / "masks" / f"кадр.{index}.png"), result.mask * 255)
        np.testing.assert_array_equal(Image.open(out / "background" / f"кадр.{index}.png"), result.background)
    np.testing.assert_array_equal(Image.open(out / "panorama.png").convert("RGB"), truth[0].background)
    np.testing.assert_array_equal(Image.open(out / "panorama-2.png").convert("RGB"), truth[1].background)


def test_transforms_are_exact(out, truth):
    saved = json.loads((out / "transforms.json").read_text())
    assert (saved["version"], saved["width"], saved["height"]) == (1, 128, 96)
    assert [(row["name"], row["index"]) for row in saved["frames"]] == [(f"кадр.{index}", index) for index in PICKED]
    assert saved["frames"][0]["previous_from_frame"] is None
    for row, result in list(zip(saved["frames"], truth, strict=True))[1:]:
        np.testing.assert_array_equal(row["previous_from_frame"], result.pose.previous_from_frame)
        np.testing.assert_array_equal(row["scene_from_frame"], result.pose.scene_from_frame)


def test_videos_show_what_their_words_say(out, truth):
    frames, masks, plates = (np.array([getattr(r, name) for r in truth]) for name in ("frame", "mask", "background"))
    clean, overlay, cutout = (
        decoded(out / "clean.mp4"),
        decoded(out / "overlay.mp4"),
        decoded(out / "cutout.mov", "rgba"),
    )
    assert abs(clean - plates)[masks].mean() < 0.25 * abs(clean - frames)[masks].mean()
    assert abs(overlay - frames)[masks].mean() > 4 * abs(overlay - frames)[~masks].mean()
    assert ((cutout[..., 3] > 127) != masks).sum() < 0.1 * masks.sum() and len(np.unique(cutout[..., 3])) > 50
    assert abs(cutout[..., :3] - frames)[cutout[..., 3] > 250].mean() < 4


def test_a_locked_video_stands_still(out, truth):
    def flicker(video):
        return np.diff(np.array(video, float).mean(-1), axis=0).std()

    assert flicker(decoded(out / "stabilised.mp4")) < 0.75 * flicker([result.frame for result in truth])


def test_clean_touches_only_the_mask_and_its_rim():
    frame, mask = np.full((480, 640, 3), 200, np.uint8), np.zeros((480, 640), bool)
    mask[100:120, 50:90] = True
    expected = frame.copy()
    expected[97:123, 47:93] = 0
    np.testing.assert_array_equal(pictures.clean(frame, mask, np.zeros_like(frame)), expected)
    assert frame.min() == 200


def test_the_objects_files_agree_with_each_other_and_with_the_truth(out, truth):
    boxes, tracks = (
        np.loadtxt(out / "boxes.txt", delimiter=","),
        np.genfromtxt(out / "tracks.csv", delimiter=",", names=True),
    )
    assert len(boxes) == len(tracks) == sum(len(result.objects) for result in truth)
    for box, row in zip(boxes, tracks, strict=True):
        index, identity = int(row["index"]), row["id"]
        with Image.open(out / "objects" / f"кадр.{index}.png") as image:
            assert image.mode == "I;16" and ((np.array(image) > 0) == truth[PICKED.index(index)].mask).all()
            y, x = np.nonzero(np.array(image) == identity)
        sides = [x.min(), y.min(), np.ptp(x) + 1, np.ptp(y) + 1]
        assert box.tolist() == [index + 1, identity, sides[0] + 1, sides[1] + 1, *sides[2:], 0.75, -1, -1, -1]
        u, v, w = truth[PICKED.index(index)].pose.scene_from_frame @ [x.mean(), y.mean(), 1]
        expected = [index, index / 25, 0, identity, 0.75, *sides, len(x), x.mean(), y.mean(), u / w, v / w]
        assert row.tolist() == pytest.approx(expected, abs=0.006)


def test_backgrounds_are_asked_for_only_where_an_output_needs_them(clip, tmp_path):
    assert Outputs(tmp_path, ["masks", "overlay", "panorama"], clip, ABOUT).backgrounds is False
    assert Outputs(tmp_path, ["report", "clean"], clip, ABOUT).backgrounds is True
    assert callable(Outputs(tmp_path, ["report"], clip, ABOUT).backgrounds)


def test_a_failing_writer_stops_the_stream_within_its_backlog(clip, truth, tmp_path):
    results = iter(truth)
    with pytest.raises(FileNotFoundError):
        Outputs(tmp_path / "missing", ["masks"], clip, ABOUT).add_separations(results)
    assert len(list(results)) == len(truth) - AHEAD - 1


def test_with_every_frame_lost_only_the_transforms_are_kept(clip, truth, tmp_path):
    outputs = Outputs(tmp_path, ["masks", "stabilised", "report"], clip, ABOUT)
    outputs.add_separations(replace(result, pose=LOST) for result in truth)
    outputs.finish([])
    assert [path.name for path in tmp_path.iterdir()] == ["transforms.json"]


def test_the_summary_names_cuts_and_troubled_frames():
    poses = [OK, LOST, LOST, LOST, OK, LOST, replace(OK, scene=1, status="bridged"), replace(OK, scene=1, planar=False)]
    assert summary.findings(list("abcdefgh"), poses, [0.08] + [0] * 7) == [
        "8 frames in 2 scenes, with 1 cut at g.",
        "Foreground in 1 frame, 1.0% of all pixels.",
    ]
    lost, bridged, deep = summary.troubles(list("abcdefgh"), poses)
    assert lost.startswith("4 frames lost") and lost.endswith(": b to d, f.")
    assert bridged.startswith("1 frame bridged") and bridged.endswith(": g.")
    assert "no homography fits" in deep and deep.endswith(": h.")
    assert summary.troubles(["a"], [OK]) == []
    assert summary.troubles(["a"] * 2000, [OK, LOST] * 1000)[0].endswith("a and 992 more.")
