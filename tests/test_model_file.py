"""The model file: what it keeps, what it refuses, and that version 1 stays readable."""

import io
import json
import zipfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from japols_jax import Config, InputError, fit, load, override, panoramas, render, run, save, separate
from japols_jax.geometry.homography import corners, transform_points
from japols_jax.metrics import count, mask_scores

FIXTURES = Path(__file__).parent / "fixtures"
VERSION_1 = FIXTURES / "version-1.japols"
"""Never written again. `version-1.npz` has later frames of its rendered clip, with their true masks and poses."""


def npy(array):
    packed = io.BytesIO()
    np.save(packed, array)
    return packed.getvalue()


def header(*shape):
    packed = io.BytesIO()
    np.lib.format.write_array_header_1_0(packed, {"descr": "|u1", "fortran_order": False, "shape": shape})
    return packed.getvalue()


def edited(path, members=(), edit=lambda manifest: None):
    """The version-1 file with other `members` (None drops one), and its manifest changed by `edit`."""
    with zipfile.ZipFile(VERSION_1) as source:
        contents = {name: source.read(name) for name in source.namelist()}
    manifest = json.loads(contents["manifest.json"])
    edit(manifest)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=6) as target:
        for name, content in (contents | {"manifest.json": json.dumps(manifest)} | dict(members)).items():
            if content is not None:
                target.writestr(name, content)
    return path


def test_version_1_places_and_separates_frames_of_its_clip():
    truth = np.load(FIXTURES / "version-1.npz")
    frames = [cv2.imdecode(truth[f"jpeg{index}"], cv2.IMREAD_COLOR_RGB) for index in range(len(truth["masks"]))]
    model = load(VERSION_1)
    results, points = list(separate(model, frames)), corners(model.size)
    poses = np.array([result.pose.scene_from_frame for result in results])
    assert np.abs(transform_points(poses, points) - transform_points(truth["scene_from_frame"], points)).max() < 1.5
    assert mask_scores(map(count, (result.mask for result in results), truth["masks"]))["f"] > 0.6
    assert next(panoramas(model)).image.shape[1] > model.size[1]


def test_a_saved_model_separates_as_the_original_and_its_bytes_repeat(tmp_path):
    clip, config = render("pan", frames=20, shape=(180, 320), degrees=12), override(Config(), {"pols.trim": 0.5})
    model = fit(clip.frames[::2], config)
    save(model, tmp_path / "first")
    save(fit(clip.frames[::2], config), tmp_path / "second")
    loaded = load(tmp_path / "first")
    save(loaded, tmp_path / "third")
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1
    (tmp_path / "first").unlink()
    assert loaded.config == config
    for ours, theirs in zip(*(separate(each, clip.frames[1::2]) for each in (model, loaded)), strict=True):
        assert (ours.mask != theirs.mask).mean() < 0.002
        assert np.abs(ours.background.astype(int) - theirs.background).mean() < 0.5


@pytest.mark.parametrize("marked", ["walking", "standing"])
def test_the_file_shows_nobody(marked, tmp_path):
    """One who stands still throughout is all that the samples and the charts have ever seen of that place."""
    clip = render("still", frames=16, shape=(180, 320))
    frames, masks = clip.frames.copy(), None
    if marked == "standing":
        masks = clip.masks.copy()
        frames[:, 20:50, 30:60], masks[:, 20:50, 30:60] = (255, 0, 255), True
    save(run(frames, masks=masks, backgrounds=False)[0], tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.backgrounds_only and not load(VERSION_1).backgrounds_only
    for sample in model.samples[0]:
        where = clip.masks[sample.index]
        assert np.median(np.abs(sample.full().astype(int) - frames[sample.index])[where].max(-1)) > 40
    chart = {name: np.asarray(part) for name, part in model.atlas.charts[0].subspaces.items()}
    for picture in [chart["mean_image"], chart["means"], *(sample.full() for sample in model.samples[0])]:
        assert np.abs(picture.reshape(-1, 3).astype(int) - (255, 0, 255)).max(-1).min() > 80


def test_a_failed_save_leaves_the_earlier_file(tmp_path):
    (tmp_path / "model").write_text("earlier")
    with pytest.raises(ValueError, match="zip"):
        save(replace(load(VERSION_1), paths=[]), tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_unknown_settings_are_skipped_and_missing_ones_take_their_defaults(tmp_path):
    settings = {"retired": {"a": 1}, "foreground": {"retired": True, "sensitivity": 0.25}}
    model = load(edited(tmp_path / "model", edit=lambda manifest: manifest.update(settings=settings)))
    assert model.config == override(Config(), {"foreground.sensitivity": 0.25})


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"version": 2}, "format 2, newer"),
        ({"version": "one"}, "damaged"),
        ({"format": "another"}, "not a japols model"),
        ({"input_shape": [100_000, 100_000]}, "past the limit"),
        ({"input_shape": [400, 400]}, "another size"),
        ({"charts": []}, "lacks samples or charts"),
        ({"charts": [{"scene": 0, "chart_from_scene": [[0] * 3] * 3}]}, "cannot be inverted"),
        ({"samples": [{"index": 9999}]}, "missing"),
        ({"settings": {"lines": -1}}, "lines"),
        ({"regressor": {"backbone": "other", "input_shape": [32, 32]}}, "no known kind"),
    ],
)
def test_a_bad_manifest_is_refused_with_the_reason(tmp_path, changes, reason):
    with pytest.raises(InputError, match=reason):
        load(edited(tmp_path / "model", edit=lambda manifest: manifest.update(changes)))


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("manifest.json", lambda: None, "not a japols model"),
        ("manifest.json", lambda: "{", "damaged"),
        ("overlay.npy", lambda: npy(np.array([{}])), "overlay is object"),
        ("charts/0/means.npy", lambda: header(10**6, 10**6, 3), "does not hold the shape"),
        ("charts/0/corners.npy", lambda: npy(np.int32([[9999, 0]])), "lie outside"),
        ("charts/0/noise.npy", lambda: npy(np.float32([np.nan])), "not finite"),
        ("samples/0/jpeg.npy", lambda: npy(np.zeros(99, np.uint8)), "not a JPEG"),
        ("filler.npy", lambda: bytes(130 << 20), "would unpack to"),
    ],
)
def test_a_bad_member_is_refused_with_the_reason(tmp_path, name, content, reason):
    with pytest.raises(InputError, match=reason):
        load(edited(tmp_path / "model", {name: content()}))


def test_a_missing_foreign_or_truncated_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="no model file"):
        load(tmp_path)
    for content, reason in [
        (b"", "not a japols"),
        (b"text", "not a japols"),
        (VERSION_1.read_bytes()[:-99], "damaged"),
    ]:
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(InputError, match=reason):
            load(tmp_path / "model")


@given(at=st.integers(-2000, 200_000), bit=st.integers(0, 7))
def test_a_flipped_bit_is_refused_or_changes_nothing(tmp_path_factory, at, bit):
    folder, content = tmp_path_factory.mktemp("flipped"), bytearray(VERSION_1.read_bytes())
    content[at % len(content)] ^= 1 << bit
    (folder / "model").write_bytes(content)
    try:
        save(load(folder / "model"), folder / "ours")
    except InputError as error:
        assert "\n" not in str(error)
    else:
        save(load(VERSION_1), folder / "theirs")
        assert (folder / "ours").read_bytes() == (folder / "theirs").read_bytes()
