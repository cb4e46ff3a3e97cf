"""`--masks`: the forms in which masks are saved, and what the command does with a folder of them."""

import cv2
import numpy as np
import pytest
from footage import write_images
from PIL import Image

from japols_jax import InputError, read_clip, render
from japols_jax.cli import commands, main
from japols_jax.media.given_masks import MaskFolder

LABELS = np.zeros((48, 64), np.uint8)
LABELS[8:24, 8:24], LABELS[32:40, 32:56] = 1, 2
MASK = LABELS > 0


def palette(indices, colours, **info):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colours).tolist())
    image.info.update(info)
    return image


FORMS = {
    "bits.png": Image.fromarray(MASK),
    "ones.png": Image.fromarray(MASK * np.uint8(1)),
    "white.png": Image.fromarray(MASK * np.uint8(255)),
    "white.jpg": Image.fromarray(MASK * np.uint8(255)),
    "labels.png": Image.fromarray(np.uint8([0, 1, 255])[LABELS]),
    "deep.png": Image.fromarray(np.uint16([0, 1, 4000])[LABELS]),
    "floats.tif": Image.fromarray(np.where(MASK, 0.9, 0.1).astype(np.float32)),
    "soft.png": Image.fromarray(np.where(MASK, 255, np.arange(64)).astype(np.uint8)),
    "colours.png": Image.fromarray(np.uint8([(0, 0, 0), (128, 0, 0), (0, 0, 60)])[LABELS]),
    "davis.png": palette(LABELS, [(0, 0, 0), (128, 0, 0), (0, 128, 0)]),
    "viridis.png": palette(LABELS, [(68, 1, 84), (33, 145, 140), (253, 231, 37)]),
    "black-last.png": palette(2 - LABELS, [(255, 0, 0), (255, 255, 255), (0, 0, 0)]),
    "clear-palette.png": palette(LABELS, [(255, 255, 255), (0, 0, 0), (9, 9, 9)], transparency=0),
    "alpha.png": Image.fromarray(np.dstack([~MASK] * 3 + [MASK]) * np.uint8(255)),
    "tint.png": Image.fromarray(MASK[..., None] * np.uint8([255, 0, 0, 100])),
    "opaque.png": Image.fromarray(np.dstack([MASK] * 3 + [MASK | True]) * np.uint8(255)),
}


def read(tmp_path, name, image):
    clip = read_clip(write_images([np.zeros((48, 64, 3), np.uint8)], tmp_path, "007.jpg"))
    list(clip)
    (tmp_path / "masks").mkdir()
    image.save(tmp_path / "masks" / name)
    return MaskFolder(tmp_path / "masks", clip)[0]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_mask(form, tmp_path):
    np.testing.assert_array_equal(read(tmp_path, "007." + form.split(".")[1], FORMS[form]), MASK)


@pytest.mark.parametrize("mode", ["L", "RGBA"])
@pytest.mark.parametrize("name", ["007.jpg.png", "7.png"])
def test_an_empty_mask_under_a_like_name_marks_nothing(name, mode, tmp_path):
    assert not read(tmp_path, name, Image.new(mode, (64, 48))).any()


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [("008.png", (64, 48), "frame 007 has no mask"), ("007.png", (48, 64), "007.png is 48x64")],
)
def test_a_missing_or_misfitting_mask_is_named(name, size, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, Image.new("L", size))


def test_the_command_uses_the_masks_and_never_replaces_them(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(commands, "use_compilation_cache", lambda: None)
    monkeypatch.chdir(tmp_path)
    clip = render("jitter", frames=6, shape=(180, 320))
    write_images(clip.frames, tmp_path)
    write_images(clip.masks[:, ::-1] * np.uint8(1), tmp_path, name="mine")
    assert main(["run", "frames", "--masks", "mine", "--start", "1", "--out", "out", "--save", "masks"]) == 0
    before = {path: path.read_bytes() for path in (tmp_path / "out/masks").iterdir()}
    for path in before:
        np.testing.assert_array_equal(cv2.imread(str(path), 0) > 0, clip.masks[int(path.stem), ::-1])
    for save in ("masks", "transforms"):
        assert main(f"run frames --masks out/masks --start 1 --out out --overwrite --save {save}".split()) == 2
        assert "would write over the input" in capsys.readouterr().err
    assert main(["run", "frames", "--masks", "out/masks", "--out", "other"]) == 2
    assert "frame 00000 has no mask" in capsys.readouterr().err
    assert len(before) == 5 and before == {path: path.read_bytes() for path in before}
