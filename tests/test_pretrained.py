"""`--preset best`: loading small random weights, the stage on stand-in networks, and the real ones if they download."""

import sys
from dataclasses import replace

import cv2
import huggingface_hub
import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from safetensors.numpy import save_file

from experiments import fit_objectness
from japols_jax import PRESETS, InputError, override, render, run, separate
from japols_jax.cli import main
from japols_jax.imaging.views import views
from japols_jax.motion.features import CHANNELS, MotionFeatures
from japols_jax.segmentation.pretrained import networks, outlines, stage
from japols_jax.segmentation.pretrained.dinov2 import PATCH, Dinov2
from japols_jax.segmentation.pretrained.hiera import ImageEncoder
from japols_jax.segmentation.pretrained.sam import INSIDE, MASKS, MaskDecoder
from japols_jax.segmentation.segmenting import Segmented
from japols_jax.tracking.poses import FramePose, Tracked

BEST = PRESETS["best"]
SHAPE = (120, 216)
RED, BLUE = (230, 30, 30), (30, 30, 230)


def random_checkpoint(*networks_with_inputs):
    random = np.random.default_rng(0)
    return {
        ".".join(name[1:]): random.normal(0, 0.1, shaped.shape).astype(np.float32)
        for network, *inputs in networks_with_inputs
        for name, shaped in flatten_dict(jax.eval_shape(network.init, jax.random.key(0), *inputs)).items()
    }


def test_dinov2_loads_by_the_published_names_and_refuses_other_weights(tmp_path):
    small, image, path = Dinov2(16, 1, 2), np.zeros((2 * PATCH, 3 * PATCH, 3), np.uint8), tmp_path / "model.safetensors"
    tensors = random_checkpoint((small, image))
    assert tensors["encoder.layer.0.mlp.fc1.weight"].shape == (64, 16)
    save_file(tensors | {"layernorm.weight": np.ones(16, "f"), "layernorm.bias": np.full(16, 3, "f")}, path)
    tokens = np.asarray(networks.load_dinov2(path, small)(image))
    assert tokens.shape == (2, 3, 16)
    np.testing.assert_allclose([tokens.mean(-1) - 2, tokens.std(-1)], 1, atol=1e-3)
    with pytest.raises(InputError, match=r"of shape .* give the model\.safetensors of facebook/dinov2-small"):
        networks.load_dinov2(path, Dinov2(32, 1, 2))


def test_sam_loads_by_the_published_names_and_masks_a_quarter_of_any_size(tmp_path):
    small, path = ImageEncoder(32, 8, (1, 1, 2, 1), (3,)), tmp_path / "model.safetensors"
    image, embedding, prompt = networks.sam_inputs(32)
    tensors = random_checkpoint((small, image), (MaskDecoder(), embedding, prompt))
    assert tensors["vision_encoder.backbone.blocks.1.attn.qkv.weight"].shape == (48, 8)
    save_file(tensors, path)
    encode, decode = networks.load_sam(path, small)
    masks, overlaps = jax.eval_shape(lambda image: decode(encode(image), prompt), np.zeros((64, 96, 3), np.uint8))
    assert (masks.shape, overlaps.shape) == ((MASKS, 16, 24), (MASKS,))


def colour_features(image):
    """Stands in for DINOv2: how red, green and blue each patch is, and where it lies."""
    rows, columns = image.shape[0] // PATCH, image.shape[1] // PATCH
    colours = cv2.resize((image > 200).astype(np.float32), (columns, rows), interpolation=cv2.INTER_AREA)
    return 40 * np.dstack([colours, colours[..., :1] * (np.arange(rows)[:, None, None] > rows / 2)])


def flood_fill(image, prompt):
    """Stands in for SAM's decoder: the patch of one colour round the first point."""
    x, y = (prompt.points[prompt.labels == INSIDE][0] * len(image)).astype(int)
    labels = cv2.connectedComponents((np.abs(image.astype(int) - image[y, x]).max(-1) < 70).view(np.uint8))[1]
    return np.stack([np.where(labels == labels[y, x], 8, -8).astype("f")] * MASKS), np.full(MASKS, 0.9)


STAND_INS = stage.Networks(
    colour_features,
    np.float32([0.2, 0.2, 0, 0, -0.4]),  # Red and green things are objects.
    (lambda image: cv2.resize(image, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA), flood_fill),
)


def scene(index):
    """Where each thing is in a frame."""
    x = 20 + index
    return {
        "car": np.s_[16:44, x : x + 48],
        "seen": np.s_[16:44, x : x + 36],
        "smoke": np.s_[70:100, x : x + 40],
        "parked": np.s_[76:104, 150:198],
        "speck": np.s_[20:24, 200 - index : 204 - index],
    }


def segmented(count, first=0, missed=()):
    """A red car, of which motion finds the most but for the frames `missed`, and a twin that is parked."""
    ground = cv2.GaussianBlur(np.random.default_rng(0).integers(60, 140, (*SHAPE, 3), np.uint8), (3, 3), 0)
    for index in range(first, count):
        image, logits, things = ground.copy(), np.full(SHAPE, -6, np.float32), scene(index)
        image[things["car"]], image[things["parked"]], image[things["smoke"]], image[things["speck"]] = (
            RED,
            RED,
            BLUE,
            0,
        )
        logits[things["seen"]] = -4 if index in missed else 5
        logits[things["smoke"]] = logits[things["speck"]] = 4
        tracked = Tracked(replace(next(views([image], 240)), index=index), FramePose(0, "ok", np.eye(3)))
        yield Segmented(MotionFeatures(tracked, np.zeros((30, 54, CHANNELS), np.int8)), logits)


def test_objects_are_completed_and_mended_while_motion_still_decides():
    results = list(stage.refine(segmented(14, missed=range(5, 9)), STAND_INS, BEST))
    assert len(results) == 14
    for index, result in enumerate(results):
        marked = {name: (result.logits[where] > 0).mean() for name, where in scene(index).items()}
        assert marked["car"] > 0.9 and marked["speck"] > 0.7, index
        assert marked["smoke"] == marked["parked"] == 0, index


def test_a_stream_is_answered_after_a_bounded_delay_and_a_block_equals_its_part():
    read = []
    results = stage.refine((read.append(frame) or frame for frame in segmented(46)), STAND_INS, BEST)
    whole = [next(results)]
    assert len(read) == 1 + stage.AHEAD + BEST.pretrained.spacing + 1
    whole += results
    part = list(stage.refine(segmented(46, first=42 - stage.reach(BEST)), STAND_INS, BEST))
    for result, expected in zip(part[-4:], whole[-4:], strict=True):
        np.testing.assert_array_equal(result.logits, expected.logits)


def test_frames_without_logits_pass_and_nothing_is_carried_over_a_cut():
    frames = list(segmented(4))
    frames[0] = replace(frames[0], logits=None)
    after_cut = replace(frames[3].frame.tracked, pose=FramePose(1, "ok", np.eye(3)))
    frames[3] = Segmented(replace(frames[3].frame, tracked=after_cut), np.full(SHAPE, -6, np.float32))
    results = list(stage.refine(frames, STAND_INS, BEST))
    assert results[0].logits is None and (results[2].logits > 0).any() and not (results[3].logits > 0).any()


def test_regions_beyond_those_that_sam_has_time_for_are_left_to_the_evidence(monkeypatch):
    monkeypatch.setattr(outlines, "MOST_OBJECTS", 1)
    frame, things = next(segmented(1)), scene(0)
    logits = outlines.outline(STAND_INS.sam, frame.frame.tracked.view.full, frame.logits, frame.logits)
    assert (logits[things["smoke"]] > 0).mean() > 0.9 and not logits[things["seen"]].any()


def test_run_and_separate_go_through_the_networks(monkeypatch):
    """To these stand-ins nothing is an object, so only what is smaller than a patch remains."""
    nothing = replace(STAND_INS, head=np.float32([0, 0, 0, 0, -4]), sam=None)
    monkeypatch.setattr(stage.Networks, "load", lambda config: nothing)
    frames = render("pan", frames=16, shape=(180, 320), degrees=15).frames
    model, results = run(frames, BEST, backgrounds=False)
    plain = sum(result.mask.sum() for result in separate(model, frames, PRESETS["default"], backgrounds=False))
    for refined in (results, separate(model, frames, backgrounds=False)):
        assert sum(result.mask.sum() for result in refined) < plain / 4


def test_missing_weights_are_refused_in_one_line_before_any_work(monkeypatch, tmp_path, capsys):
    def offline(*_):
        raise ConnectionError

    frames = [None]  # Reading one would raise TypeError.
    with pytest.raises(InputError, match=r"no file of weights at .*dinov2-small.model\.safetensors"):
        run(frames, override(BEST, {"pretrained.folder": tmp_path}))
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", offline)
    with pytest.raises(InputError, match=r"go online, or set pretrained\.folder"):
        run(frames, BEST)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert main(["run", "a.mp4", "b.mp4", "--out", str(tmp_path / "out"), "--preset", "best"]) == 2
    error = capsys.readouterr().err
    assert error.count("\n") == 1 and ".[pretrained]" in error and not (tmp_path / "out").exists()


def test_the_head_learns_objects_from_masks_that_also_hold_spray():
    random = np.random.default_rng(0)

    def clip(spray):
        kinds = random.choice(3, 2000, p=[0.8, 0.15, 0.05])  # ground, object, water
        features = np.c_[10 * np.eye(3)[kinds] + random.normal(size=(2000, 3)), np.full(2000, 10)].astype("f")
        return fit_objectness.Patches(features, (kinds == 1) | ((kinds == 2) & spray))

    head = fit_objectness.fit_head([clip(spray) for spray in (True, False, False, False, False, False, False, False)])
    assert list(np.c_[10 * np.eye(3), [10] * 3] @ head > 0) == [False, True, False]
    assert fit_objectness.area_under_roc(clip(False), head) > 0.99


@pytest.fixture(scope="module")
def published():
    try:
        return [networks.weights_file(name, BEST.pretrained) for name in (networks.DINOV2, networks.SAM)]
    except InputError as error:
        pytest.skip(str(error))


def pattern(side):
    """A red disc on waves."""
    y, x = np.indices((side, side))
    disc = np.hypot(x - 0.4 * side, y - 0.55 * side) < side / 4
    waves = np.dstack([100 + 40 * np.sin(x / 5), 130 + 40 * np.cos(y / 7), 160 + 30 * np.sin((x + y) / 9)])
    return np.where(disc[..., None], RED, waves).astype(np.uint8), disc


def test_the_published_dinov2_gives_what_transformers_gives(published):
    tokens = np.asarray(networks.load_dinov2(published[0], dtype=np.float32)(pattern(56)[0]))
    np.testing.assert_allclose(
        tokens[[0, 1, 2, 3], [0, 2, 1, 3], [0, 100, 200, 300]], [-3.9611, 0.1118, -0.0633, 1.5741], atol=2e-3
    )


def test_the_published_sam_gives_what_transformers_gives_and_outlines_a_disc(published):
    (encode, decode), (image, disc) = networks.load_sam(published[1], dtype=np.float32), pattern(256)
    masks, overlaps = decode(encode(image), outlines.prompts(disc)[0])
    np.testing.assert_allclose(overlaps, [0.9842, 0.9638, 0.9179, 0.9739], atol=1e-3)
    np.testing.assert_allclose(masks[:, 35, 25], [4.1236, 4.7365, 0.7994, 3.8999], atol=1e-2)
    assert np.mean((masks[0] > 0) != disc[2::4, 2::4]) < 0.02
