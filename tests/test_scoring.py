import json
import math

import cv2
import numpy as np
import pytest
from footage import write_images, write_video
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from japols_jax import metrics
from japols_jax.errors import InputError
from japols_jax.geometry.homography import translation
from japols_jax.media.folder import MANIFEST
from japols_jax.media.reading import read_clip
from japols_jax.media.scoring import score
from japols_jax.media.truth import find_clips

COUNT, SHAPE = 6, (10, 20)
FRAMES = np.full((COUNT, *SHAPE, 3), 100, np.uint8)


def columns(*spans):
    """The same labels on every frame, from (first column, column after the last, label)."""
    labels = np.zeros((COUNT, *SHAPE), np.uint8)
    for first, stop, label in spans:
        labels[..., first:stop] = label
    return labels


def davis_palette(image):
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, *np.repeat(np.arange(3, 256), 3).tolist()])
    return image


def write_steps(out, indices, shift=1.0):
    steps = [None, *(translation(shift * gap, 0).tolist() for gap in np.diff(indices))]
    frames = [{"index": index, "previous_from_frame": step} for index, step in zip(indices, steps, strict=True)]
    (out / "transforms.json").write_text(json.dumps({"width": 20, "height": 10, "frames": frames}))


@pytest.fixture
def out(tmp_path):
    """Masks that mark columns 2 to 7."""
    (tmp_path / "out").mkdir()
    return write_images(columns((2, 8, 255)), tmp_path / "out", name="masks").parent


@pytest.fixture
def truth(tmp_path):
    """Columns 0 to 3 move, and the camera moves a pixel a frame."""
    folder = tmp_path / "set" / "walk"
    folder.mkdir(parents=True)
    write_images(columns((0, 4, 255)), folder, name="masks")
    (folder / "landmarks.pairs").write_text("0 5 5 2 3 5\n0 9 1 2 7 1\n5 1 1 2 4 1\n")
    return folder


@given(arrays(bool, (3, 4, 5), fill=st.nothing()))
def test_f_is_the_harmonic_mean_of_precision_and_recall(masks):
    found, moving, scored = masks
    found[0, 0] = moving[0, 0] = scored[0, 0] = True
    precision, recall = moving[found & scored].mean(), found[moving & scored].mean()
    scores = metrics.mask_scores([metrics.count(found, moving, scored)])
    assert scores["f"] == scores["pooled_f"] == pytest.approx(2 / (1 / precision + 1 / recall))


def test_empty_frames_count_only_when_pooled():
    empty = metrics.Counts(0, 10, 0, 100)
    scores = metrics.mask_scores([metrics.Counts(10, 0, 10, 100), empty])
    assert scores == pytest.approx({"f": 1, "pooled_f": 2 / 3, "false_alarms": 0.05})
    assert math.isnan(metrics.mask_scores([empty])["f"])


def test_masks_must_be_bool_and_of_one_shape():
    for found in (np.ones(SHAPE, np.uint8), np.ones(SHAPE[1], bool)):
        with pytest.raises(ValueError, match="expected bool masks"):
            metrics.count(found, np.ones(SHAPE, bool))


def test_psnr_matches_opencv():
    first, second = np.random.default_rng(0).integers(0, 256, (2, *SHAPE, 3), np.uint8)
    scores = metrics.background_scores([(first, second, columns((0, 4, 1))[0] > 0)])
    expected = {"psnr": cv2.PSNR(first, second), "psnr_hidden": cv2.PSNR(first[:, :4], second[:, :4])}
    assert scores == pytest.approx(expected)


def test_mace_chains_in_order_and_counts_unknown_steps():
    steps = {0: None, 1: np.diag([2.0, 2, 1]), 2: translation(1, 0), 3: None}
    exact, lost = [0, 4, 2, 2, 1, 1], [2, 3, 4, 3, 0, 0]
    scores = metrics.landmark_scores(steps, np.array([exact, lost, exact, [0, 0, 0, 9, 0, 0]]))
    assert scores == {"mace": 2.5, "pairs": 2, "unaligned_pairs": 1}


def test_a_truth_folder_gives_every_score_that_has_results(out, truth):
    of_masks = {"f": 0.4, "pooled_f": 0.4, "false_alarms": 0.25, "frames": 6, "truth_frames": 6}
    of_masks |= {"j": 0.25, "boundary_f": 0}
    assert score(out, truth) == score(out, truth / "masks") == pytest.approx(of_masks)
    write_steps(out, range(COUNT), shift=1.5)
    of_motion = {"mace": 1.25, "pairs": 2, "truth_pairs": 2, "unaligned_pairs": 0}
    assert score(out, truth / "landmarks.pairs") == pytest.approx(of_motion)
    write_video(FRAMES, truth, "clean.avi", codec="png", pixels="rgb24")
    write_images(FRAMES + columns((0, 4, 10))[..., None], out, name="background")
    of_plates = {"psnr": 10 * math.log10(255**2 / 20), "psnr_hidden": 10 * math.log10(255**2 / 100)}
    assert score(out, truth) == pytest.approx(of_masks | of_motion | of_plates)


@pytest.mark.parametrize(
    ("labels", "convert", "f"),
    [
        (columns((0, 4, 1)), Image.Image.copy, 0.4),
        (columns((0, 3, 1), (3, 4, 2)), Image.Image.copy, 0.4),
        (columns((0, 4, 255)), lambda image: image.convert("1"), 0.4),
        (columns((0, 4, 255)), lambda image: image.convert("LA"), 0.4),
        (columns((0, 4, 255)), lambda image: image.convert("RGB"), 0.4),
        (columns((0, 4, 255)), lambda image: image.convert("P"), 0.4),
        (columns((0, 4, 255)), lambda image: image.quantize(2), 0.4),
        (columns((0, 4, 255), (4, 6, 128)), Image.Image.copy, 0.5),
        (columns((0, 3, 1), (3, 4, 2), (4, 6, 255)), davis_palette, 0.5),
        (columns((0, 4, 255), (4, 5, 170), (5, 6, 85), (6, 7, 50)), Image.Image.copy, 0.5),
    ],
)
def test_label_formats(labels, convert, f, out, tmp_path):
    assert score(out, write_images(labels, tmp_path, convert=convert))["f"] == pytest.approx(f)


@pytest.mark.parametrize(
    ("labels", "convert"),
    [
        (columns((0, 4, 128)), Image.Image.copy),
        (columns((0, 4, 1), (4, 6, 255)), Image.Image.copy),
        (columns((0, 4, 1)), lambda image: davis_palette(image).convert("RGB")),
    ],
)
def test_labels_with_no_sure_meaning_are_refused(labels, convert, out, tmp_path):
    with pytest.raises(InputError, match="save the truth as 0 and 255"):
        score(out, write_images(labels, tmp_path, convert=convert))


def test_a_selection_is_scored_on_the_frames_it_holds(out, truth):
    for index in (1, 3, 5):
        (out / "masks" / f"{index:05d}.png").unlink()
    write_steps(out, [0, 2, 4])
    scores = score(out, truth)
    assert scores["f"] == pytest.approx(0.4)
    assert [scores[key] for key in ("frames", "truth_frames", "mace", "pairs", "truth_pairs")] == [3, 6, 0, 1, 2]


def test_a_lost_mask_is_an_error(out, truth):
    (out / "masks" / "00002.png").rename(out / "kept.png")
    with pytest.raises(InputError, match=r"00002\.png is missing"):
        score(out, truth)
    (out / MANIFEST).write_text(json.dumps([f"masks/{path.name}" for path in (out / "masks").iterdir()]))
    assert score(out, truth)["frames"] == 5
    (out / "masks" / "00005.png").unlink()
    with pytest.raises(InputError, match=r"00005\.png is missing"):
        score(out, truth)


def test_mismatches_are_errors(out, truth, tmp_path):
    pairs = truth / "landmarks.pairs"
    cases = [
        (tmp_path / "gone", truth, "not a folder"),
        (out, tmp_path / "gone", "does not exist"),
        (out, truth.parent, "holds no masks to score against"),
        (tmp_path, truth, "--save masks"),
        (out, pairs, "--save transforms"),
        (out, write_images(FRAMES, tmp_path, "{:05d}.jpg", name="photographs"), "holds no masks"),
        (out, write_images(columns(), tmp_path, "a{}.png", name="renamed"), r"\(00000 to 00005\) has truth"),
        (out, write_images(columns()[:, :5], tmp_path, name="smaller"), "is 20x10 but .* is 20x5"),
        (out, write_images(columns((0, 20, 85)), tmp_path, name="unscored"), "scores no pixel"),
    ]
    for results, labels, message in cases:
        with pytest.raises(InputError, match=message):
            score(results, labels)
    write_steps(out, [0, 1])
    with pytest.raises(InputError, match="both frames of no pair"):
        score(out, pairs)
    pairs.write_text("0 500 5 1 499 5\n")
    with pytest.raises(InputError, match="far outside"):
        score(out, pairs)
    for content in ("{", "[]", '{"frames": [{"previous_from_frame": [1, 2]}]}'):
        (out / "transforms.json").write_text(content)
        with pytest.raises(InputError, match="run again"):
            score(out, pairs)


def test_cdnet_as_published(tmp_path):
    video = tmp_path / "dataset" / "cameraJitter" / "road"
    video.mkdir(parents=True)
    write_images(FRAMES, video, "in{:06d}.jpg", name="input")
    labels = columns((0, 4, 255), (4, 5, 170), (6, 7, 50))
    labels[:2] = 0
    write_images(labels, video, "gt{:06d}.png", name="groundtruth")
    (video / "temporalROI.txt").write_text("2 4\r\n")
    Image.fromarray(columns((5, 6, 1))[0] == 0).save(video / "ROI.bmp")
    write_images(columns((2, 8, 255)), tmp_path, "in{:06d}.png", name="masks")
    expected = {"f": 0.5, "pooled_f": 0.5, "false_alarms": 2 / 14, "frames": 3, "truth_frames": 3}
    expected |= {"j": 1 / 3, "boundary_f": 0.4}
    assert score(tmp_path, video) == score(tmp_path, video / "groundtruth") == pytest.approx(expected)
    (clip,) = find_clips(tmp_path / "dataset")
    assert (clip.name, clip.frames) == ("cameraJitter/road", video / "input")
    assert clip.truth.for_frame("in000001") is None
    assert [mask.sum() for mask in clip.truth.for_frame("in000002")] == [40, 180]


def test_davis_as_published(out, tmp_path):
    root = tmp_path / "DAVIS"
    for resolution in ("480p", "1080p"):
        images, annotations = root / "JPEGImages" / resolution, root / "Annotations" / resolution
        images.mkdir(parents=True)
        annotations.mkdir(parents=True)
        for name in ("dog", "bear"):
            write_images(FRAMES, images, "{:05d}.jpg", name=name)
            write_images(columns((0, 4, 1)), annotations, name=name, convert=davis_palette)
    write_images(FRAMES, root / "JPEGImages" / "480p", "{:05d}.jpg", name="unlabelled")
    bear, dog = find_clips(root)
    assert (bear.name, dog.name) == ("bear", "dog")
    assert (bear.frames, bear.truth.folder) == (root / "JPEGImages/480p/bear", root / "Annotations/480p/bear")
    assert find_clips(bear.frames) == find_clips(bear.truth.folder) == [bear]
    assert score(out, bear.frames)["f"] == score(out, bear.truth.folder)["f"] == pytest.approx(0.4)


def test_our_own_layout(truth):
    with pytest.raises(InputError, match="no labelled clip"):
        find_clips(truth)
    video, plate = write_video(FRAMES, truth, "video.mp4"), write_video(FRAMES, truth, "clean.mp4")
    (clip,) = find_clips(truth.parent)
    assert (clip.name, clip.frames, clip.clean, clip.landmarks) == ("walk", video, plate, truth / "landmarks.pairs")
    assert find_clips(truth) == [clip]


def test_real_truth_fits_its_footage(data):
    clips = [clip for clip in find_clips(data) if clip.truth]
    assert len(clips) > 30
    for clip in clips[::6]:
        moving, scored = clip.truth.for_frame(next(iter(clip.truth.files)))
        assert moving.shape == read_clip(clip.frames).shape and scored.any()


def test_j_and_boundary_f_leave_out_the_first_and_last_frames(tmp_path, truth):
    masks = columns((0, 5, 255))
    masks[[0, -1]] = masks[1] = 0
    (tmp_path / "out").mkdir()
    scores = score(write_images(masks, tmp_path / "out", name="masks").parent, truth)
    assert (scores["j"], scores["boundary_f"]) == pytest.approx((0.75 * 4 / 5, 0.75))


def write_rows(path, *tracks):
    """From (id, frames, left, seventh value) of boxes that are 10 pixels a side."""
    rows = (
        f"{frame},{identity},{left},1,10,10,{last},-1\n" for identity, frames, left, last in tracks for frame in frames
    )
    path.write_text("".join(rows))


def test_idf1_by_hand(out, tmp_path):
    truth, frames = tmp_path / "clip" / "gt.txt", range(1, 7)
    truth.parent.mkdir()
    write_rows(truth, (1, frames, 1, 1), (9**12, frames, 50, 1), (0, frames, 100, 0))
    # The first changes its id after four frames, the second overlaps by 3/7, and the last is not scored.
    write_rows(
        out / "boxes.txt", (1, frames[:4], 1, 0.6), (2, frames[4:], 1, 0.6), (3, frames, 54, 1), (4, frames, 101, 1)
    )
    expected = {"idf1": 1 / 3, "id_recall": 1 / 3, "ids_per_object": 2, "overlap": 0.5}
    assert score(out, truth) == score(out, truth.parent) == pytest.approx(expected)
    assert score(out, truth, overlap=0.3)["idf1"] == pytest.approx(10 / 12)

    write_steps(out, [0, 2])
    write_rows(out / "boxes.txt", (1, [1, 3], 1, 1))
    assert score(out, truth)["id_recall"] == 0.5
    write_rows(out / "boxes.txt")
    assert score(out, truth)["idf1"] == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [("1,1,5,5", "MOT format"), ("frame,id,a,b,c,d,e", "MOT format"), ("1,1,nan,1,1,1,1", "finite"), ("", "no object")],
)
def test_bad_true_tracks_are_refused(out, tmp_path, text, cause):
    (tmp_path / "gt.txt").write_text(text)
    with pytest.raises(InputError, match="--save boxes"):
        score(out, tmp_path / "gt.txt")
    write_rows(out / "boxes.txt", (1, [1], 1, 1))
    with pytest.raises(InputError, match=cause):
        score(out, tmp_path / "gt.txt")
