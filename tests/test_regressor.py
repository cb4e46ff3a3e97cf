"""The regressor: its backbones, their ImageNet weights, its training, and its experiment. Nothing is downloaded."""

import json
import math
from dataclasses import replace

import flax.linen as nn
import huggingface_hub
import jax
import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.linalg import expm

from experiments import regressor as experiment
from experiments.common import Experiment
from japols_jax import Config, InputError, fit, load, override, render, save
from japols_jax.config import RelocalisationConfig
from japols_jax.geometry.homography import corners, transform_points
from japols_jax.imaging.views import views
from japols_jax.progress import silent
from japols_jax.tracking.regressor import backbones, learning
from japols_jax.tracking.regressor.pretrained import starting_weights
from japols_jax.tracking.regressor.regressing import network_input, predictor, thumbnail, weight_shapes
from japols_jax.tracking.relocalisation.placing import locate

SHAPE = (180, 320)


def state_dict(backbone):
    """Random weights under PyTorch's names, with its OIHW kernels."""
    names = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}
    random, tensors = np.random.default_rng(0), {"fc.weight": np.zeros((3, 3), np.float32)}
    for path, shape in weight_shapes(backbone).items():
        _, part, *layer, kind = path.split("/")
        if part == "backbone":
            array = np.full(shape, kind in ("scale", "var"), np.float32)
            if kind == "kernel":
                array = random.standard_normal((shape[3], shape[2], *shape[:2]), np.float32) / 30
            tensors[".".join([*layer, names[kind]])] = array
    return tensors


@pytest.fixture(scope="module")
def resnet_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "resnet.safetensors"
    save_file(state_dict("resnet18"), path)
    return str(path)


@pytest.fixture(scope="module")
def trained(resnet_file, tmp_path_factory):
    """A clip, the model of its even frames, and the checkpoint that training left."""
    clip, checkpoint = render("pan", frames=48, shape=SHAPE, degrees=50), tmp_path_factory.mktemp("run") / "state"
    locating = RelocalisationConfig("regressor", "resnet18", resnet_file, lines=32, steps=60, batch=8)
    return clip, fit(clip.frames[::2], replace(Config(), locating=locating), checkpoint=checkpoint), checkpoint


@pytest.mark.parametrize(
    ("backbone", "total", "features", "landmark"),
    [
        ("googlenet", 6_624_904, 1024, "inception4e.branch3.1.conv"),
        ("resnet18", 11_689_512, 512, "layer3.0.downsample.0"),
    ],
)
def test_a_backbone_has_torchvisions_parameters_less_the_classifier(backbone, total, features, landmark):
    shapes = weight_shapes(backbone)
    own = sum(math.prod(shape) for name, shape in shapes.items() if name.startswith("params/backbone"))
    assert own == total - 1000 * (features + 1)
    assert f"params/backbone/{landmark}/kernel" in shapes
    assert (shapes["params/hidden/kernel"], shapes["params/pose/kernel"]) == ((features, 256), (256, 6))


def test_the_quick_pooling_and_convolution_equal_the_librarys():
    random = np.random.default_rng(0)
    x, kernel = random.standard_normal((2, 6, 7, 4), np.float32), random.standard_normal((3, 3, 4, 5), np.float32)

    @jax.jit
    def pairs():
        return [
            (backbones._max_pool(x, 3, 2, 1), nn.max_pool(x, (3, 3), (2, 2), [(1, 1), (1, 1)])),
            (backbones._max_pool(x, 3, 2, ceil=True), nn.max_pool(x, (3, 3), (2, 2), [(0, 1), (0, 0)])),
            (
                backbones._by_patches(x, kernel, (2, 2), [(1, 1)] * 2),
                nn.Conv(5, (3, 3), 2, 1, use_bias=False).apply({"params": {"kernel": kernel}}, x),
            ),
        ]

    for ours, theirs in pairs():
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_googlenet_starts_from_a_named_file_and_refuses_a_wrong_one(tmp_path, resnet_file):
    tensors = state_dict("googlenet")
    np.savez(tmp_path / "weights.npz", **tensors)
    kernel = starting_weights(RelocalisationConfig(weights=str(tmp_path / "weights.npz")))[
        "params/backbone/conv1.conv/kernel"
    ]
    assert kernel[1, 2, 0, 9] == tensors["conv1.conv.weight"][9, 0, 1, 2]
    for name in ("text.npz", "text.safetensors", "text.pth"):
        (tmp_path / name).write_text("no weights")
    for path in (*tmp_path.glob("text.*"), tmp_path / "missing.npz", resnet_file):
        config = replace(Config(), locating=RelocalisationConfig("regressor", weights=str(path)))
        with pytest.raises(InputError, match=r"state dict|no finite conv1\."):
            fit(map(pytest.fail, ["a frame was read before the weights"]), config)


def test_resnet_comes_from_the_hub_or_says_what_to_do(monkeypatch, resnet_file):
    def offline(*_):
        raise ConnectionError

    files = {("timm/resnet18.a1_in1k", "model.safetensors"): resnet_file}
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda _: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *name: files[name])
    kernel = starting_weights(RelocalisationConfig(backbone="resnet18"))["params/backbone/conv1/kernel"]
    assert kernel.std() == pytest.approx(1 / 30, rel=0.05)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(InputError, match=r"locating\.weights"):
        starting_weights(RelocalisationConfig(backbone="resnet18"))


def test_an_augmented_picture_shows_what_its_label_says(monkeypatch):
    monkeypatch.setattr(learning, "_PATCHES", 0)
    clip = render("empty", frames=6, shape=SHAPE, degrees=4)
    model = fit(clip.frames)
    examples, middle = (
        learning.Examples(model, RelocalisationConfig(batch=4)),
        model.samples[0][len(model.samples[0]) // 2],
    )
    small = thumbnail(np.asarray(middle.colour), examples.input_shape)
    for picture, label in zip(*examples.batch_at(0), strict=True):
        plane_from_picture = expm(-np.append(label, [0, 0, 0]).reshape(3, 3))
        expected = network_input(small, plane_from_picture, examples.input_shape)
        assert np.corrcoef(picture[14:-14, 24:-24].ravel(), expected[14:-14, 24:-24].ravel())[0, 1] > 0.97


def test_the_saved_regressor_guesses_well_and_refinement_makes_it_exact(trained, tmp_path):
    clip, model, _ = trained
    save(model, tmp_path / "model")
    model, frames, points = load(tmp_path / "model"), clip.frames[1::6], corners(SHAPE)
    truth = clip.scene_from_frame[1::6]

    def errors(poses):
        return np.linalg.norm(transform_points(np.linalg.solve(truth, poses), points) - points, axis=-1).mean(1)

    guesses = [pose[0] for pose in map(predictor(model.regressor), frames)]
    assert np.median(errors(guesses)) < 0.5 * np.median(errors(clip.scene_from_frame[24]))
    assert (
        errors([tracked.pose.scene_from_frame for tracked in locate(model, views(frames, 180), model.config)]).max()
        < 1.5
    )
    hazy = np.rint(0.15 * frames[2:3] + 150).astype(np.uint8)
    assert errors([next(locate(model, views(hazy, 180), model.config)).pose.scene_from_frame])[2] < 1.5
    stranger = render("pan", frames=1, shape=SHAPE, seed=1).frames
    assert next(locate(model, views(stranger, 180), model.config)).pose.status == "lost"


def test_training_resumes_on_the_same_footage_only(trained):
    _, model, checkpoint = trained
    totals = []
    train = learning.trainer(model.config.locating, checkpoint, lambda items, _, total: totals.append(total) or items)
    np.testing.assert_array_equal(
        train(model).weights["params/pose/kernel"], model.regressor.weights["params/pose/kernel"]
    )
    assert totals == [0]
    with pytest.raises(InputError, match="differs in footage"):
        train(replace(model, samples=[model.samples[0][1:]]))


def test_a_scene_that_fits_no_plane_is_refused(trained):
    model, behind = trained[1], np.diag([-1.0, 1, -1])
    first, *others = model.samples[0]
    samples = [[replace(first, scene_from_frame=behind), *others]]
    with pytest.raises(InputError, match="turns too far"):
        learning.trainer(RelocalisationConfig(), None, silent)(replace(model, samples=samples))


def test_settings_out_of_range_are_refused():
    for setting in ({"locating.batch": "1"}, {"locating.backbone": "vgg"}):
        with pytest.raises(InputError, match="expected"):
            override(Config(), setting)


@pytest.mark.slow
def test_the_experiments_quick_form(tmp_path, resnet_file):
    settings = ("locating.backbone=resnet18", f"locating.weights={resnet_file}")
    experiment.run(Experiment("regressor", tmp_path, quick=True, settings=settings))
    saved = json.loads((tmp_path / "results.json").read_bytes())
    (scene,) = saved["scenes"].values()
    assert [row["lost"] for row in scene["methods"].values()] == [0, 0, 0]
    assert scene["corner_error"]["mean_pose"] > 5 and saved["static_change"]["default"]["f"] > 0.3
    assert {path.name for path in tmp_path.glob("*.png")} == {"regressor.png", "static_change.png"}
