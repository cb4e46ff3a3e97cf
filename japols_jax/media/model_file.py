"""A model as one file. docs/models.md gives the format; every name in it is spelt out here, and none may change."""

import errno
import io
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields, is_dataclass
from itertools import groupby
from pathlib import Path
from tokenize import TokenError
from typing import Any, get_args

import cv2
import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from japols_jax.config import Backbone, Config, override
from japols_jax.errors import InputError
from japols_jax.geometry.homography import Shape, coarse_shape
from japols_jax.imaging.resampling import resize
from japols_jax.media.archive import MANIFEST, Reader, Writer, writing
from japols_jax.media.clip import MAX_PIXELS, MAX_SIDE, SIZE_LIMIT
from japols_jax.model import Atlas, Chart, Model, Regressor, Sample
from japols_jax.rendering.scrubbing import scrubbed
from japols_jax.runtime.spill import Spilled, SpillFile

FORMAT, VERSION = "japols model", 1
_DOUBTFUL = 100
"""The greatest level in a sample's `clean` member that stands for a doubt."""
_SUBSPACES = ("mean_image", "known", "corners", "means", "bases", "scales", "spreads", "noise")
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ValueError, TypeError, LookupError, AttributeError, OverflowError, SyntaxError, TokenError),
)
"""What the zip, JSON, .npy and JPEG parsers raise on bad bytes, and what a manifest of the wrong structure leads to."""


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write the model, with its foreground painted out, to one file, which appears whole or not at all.

    Equal models give equal bytes.
    """
    model = scrubbed(model, SpillFile().put)
    with writing(path) as archive:
        archive.manifest(_manifest(model))
        archive.array("overlay", model.overlay)
        for scene, (samples, poses) in enumerate(zip(model.samples, model.paths, strict=True)):
            archive.array(f"paths/{scene}", poses)
            for sample in samples:
                archive.array(f"samples/{sample.index}/jpeg", np.asarray(sample.jpeg).ravel(), compress=False)
                archive.array(f"samples/{sample.index}/clean", _levels(sample))
        for number, chart in enumerate(model.atlas.charts):
            _write_chart(archive, f"charts/{number}", chart)
        for name, array in sorted(model.regressor.weights.items()) if model.regressor else []:
            archive.array(f"regressor/{name}", array, compress=False)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model, checking all of it, one array at a time. The file is not needed afterwards.

    Raises InputError, with the reason, for a file that is missing, foreign, damaged, oversized or of a newer format.
    """
    path = Path(path)
    if not path.is_file():
        raise InputError(f"there is no model file {path}: make one with japols fit")
    foreign = InputError(f"{path} is not a japols model: give a file that japols fit wrote")
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise foreign
        try:
            archive = zipfile.ZipFile(file)
            if MANIFEST not in archive.namelist():
                raise foreign
            reader = Reader(archive, path.stat().st_size)
            manifest = reader.manifest()
            if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
                raise foreign
            if (version := manifest["version"]) > VERSION:
                raise InputError(f"{path} has format {version}, newer than this release's {VERSION}: upgrade japols")
            return _model(reader, manifest)
        except _DAMAGE as error:
            # A full temporary folder is no fault of the file's.
            if isinstance(error, InputError) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise
            reason = f"missing: {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
            raise InputError(f"{path} is damaged ({reason[:200]}): copy it again, or fit a new model") from error


def _manifest(model: Model) -> dict[str, Any]:
    regressor = model.regressor and {
        "backbone": model.regressor.backbone,
        "input_shape": model.regressor.input_shape,
        "scene_from_plane": model.regressor.scene_from_plane.tolist(),
        "weights": sorted(model.regressor.weights),
    }
    return {
        "format": FORMAT,
        "version": VERSION,
        "settings": asdict(model.config),
        "input_shape": model.size,
        "working_shape": model.shape,
        "samples": [
            {
                "index": sample.index,
                "scene": sample.scene,
                "scene_from_frame": sample.scene_from_frame.tolist(),
                "aligned": None if sample.aligned is None else sample.aligned.tolist(),
            }
            for samples in model.samples
            for sample in samples
        ],
        "charts": [
            {
                "scene": chart.scene,
                "chart_from_scene": chart.chart_from_scene.tolist(),
                "certified": chart.certified,
                "converged": chart.converged,
            }
            for chart in model.atlas.charts
        ],
        "regressor": regressor,
        "backgrounds_only": model.backgrounds_only,
    }


def _write_chart(archive: Writer, folder: str, chart: Chart) -> None:
    for name in _SUBSPACES:
        archive.array(f"{folder}/{name}", np.asarray(chart.subspaces[name]))
    archive.array(f"{folder}/quality", np.asarray(chart.quality))


def _model(reader: Reader, manifest: dict[str, Any]) -> Model:
    size, shape, spill = _shape(manifest["input_shape"]), _shape(manifest["working_shape"]), SpillFile()
    _expect(shape[0] <= size[0] and shape[1] <= size[1], "its working size exceeds its frames")
    _expect(len({entry["index"] for entry in manifest["samples"]}) == len(manifest["samples"]), "samples repeat")
    samples = [_sample(reader, entry, size, shape, spill) for entry in manifest["samples"]]
    by_scene = [list(group) for _, group in groupby(samples, lambda sample: sample.scene)]
    charts = [_chart(reader, f"charts/{number}", entry, spill) for number, entry in enumerate(manifest["charts"])]
    scenes = list(range(len(by_scene)))
    numbered = [group[0].scene for group in by_scene] == scenes == sorted({chart.scene for chart in charts})
    _expect(numbered and bool(scenes), "a scene lacks samples or charts")
    return Model(
        config=_config(manifest["settings"]),
        size=size,
        shape=shape,
        atlas=Atlas(charts),
        samples=by_scene,
        paths=[reader.array(f"paths/{scene}", np.float64, (None, 3, 3)) for scene in scenes],
        overlay=reader.array("overlay", np.uint8, shape),
        regressor=manifest["regressor"] and _regressor(reader, manifest["regressor"], len(scenes)),
        backgrounds_only=manifest.get("backgrounds_only") is True,
    )


def _config(settings: Mapping[str, Any]) -> Config:
    try:
        return override(Config(), dict(_known(Config, settings)))
    except InputError as error:
        raise ValueError(error) from error


def _known(kind: Any, settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """The settings that this release has, as text, so that they are checked like those typed on a command line."""
    for entry in fields(kind):
        if entry.name in settings and is_dataclass(entry.type):
            yield from _known(entry.type, settings[entry.name], f"{prefix}{entry.name}.")
        elif entry.name in settings:
            yield prefix + entry.name, str(settings[entry.name])


def _sample(reader: Reader, entry: Mapping[str, Any], size: Shape, shape: Shape, spill: SpillFile) -> Sample:
    index = int(entry["index"])
    jpeg = reader.array(f"samples/{index}/jpeg", np.uint8, (None,))
    _expect(JpegImageFile(io.BytesIO(jpeg.data)).size == size[::-1], f"sample {index} has another size than the rest")
    full = cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB)
    _expect(full is not None, f"sample {index} cannot be decoded")
    levels = reader.array(f"samples/{index}/clean", np.uint8, coarse_shape(shape))
    doubt = np.where(levels > _DOUBTFUL, 0, np.maximum((_DOUBTFUL - 1) / np.maximum(levels - 0.5, 0.5), 1))
    return Sample(
        index=index,
        scene=int(entry["scene"]),
        scene_from_frame=_homographies(entry["scene_from_frame"]),
        aligned=_homographies(entry["aligned"]) if entry.get("aligned") else None,
        colour=spill.put(resize(full, shape)),
        jpeg=spill.put(jpeg),
        background=spill.put(levels > 0),
        doubt=spill.put(doubt.astype(np.float16)),
    )


def _levels(sample: Sample) -> np.ndarray:
    """A sample's `background` and `doubt` in the file's one byte."""
    doubt = np.asarray(sample.doubt, np.float32)
    levels = np.where(doubt < 1, 255, 1 + (_DOUBTFUL - 1) / np.maximum(doubt, 1)).astype(np.uint8)
    return levels * np.asarray(sample.background)


def _chart(reader: Reader, folder: str, entry: Mapping[str, Any], spill: SpillFile) -> Chart:
    parts: dict[str, Spilled] = {}

    def read(name: str, dtype: type, *shape: int | None) -> Spilled:
        array = reader.array(f"{folder}/{name}", dtype, shape)
        _expect(array.dtype.kind != "f" or bool(np.isfinite(array).all()), f"{folder}/{name} is not finite")
        parts[name] = spill.put(array)
        return parts[name]

    height, width = read("known", bool, None, None).shape
    canvas = height, width
    domains, rows, values = read("means", np.uint8, None, None, None).shape
    k = read("bases", np.int8, domains, None, rows, values).shape[1]
    read("mean_image", np.uint8, *canvas, 3)
    read("scales", np.float32, domains, k)
    read("spreads", np.float32, domains, k)
    read("noise", np.float32, domains)
    # The projection reads at these corners without checking bounds.
    corners, furthest = np.asarray(read("corners", np.int32, domains, 2)), (canvas[1] - values // 3, canvas[0] - rows)
    within = domains * rows * values > 0 and values % 3 == 0 and ((corners >= 0) & (corners <= furthest)).all()
    _expect(bool(within), f"the domains of {folder} lie outside it")
    quality = spill.put(reader.array(f"{folder}/quality", np.uint8, (*coarse_shape(canvas), 2)))
    return Chart(
        scene=int(entry["scene"]),
        chart_from_scene=_homographies(entry["chart_from_scene"]),
        subspaces=parts,
        quality=quality,
        certified=entry.get("certified"),
        converged=entry.get("converged"),
    )


def _regressor(reader: Reader, entry: Mapping[str, Any], scenes: int) -> Regressor:
    input_shape = _shape(entry["input_shape"])
    _expect(entry["backbone"] in get_args(Backbone) and max(input_shape) <= 2048, "its regressor is of no known kind")
    return Regressor(
        backbone=entry["backbone"],
        input_shape=input_shape,
        scene_from_plane=_homographies(entry["scene_from_plane"], scenes),
        weights={name: reader.array(f"regressor/{name}", np.float32, None) for name in set(entry["weights"])},
    )


def _shape(entry: Any) -> Shape:
    height, width = map(int, entry)
    plausible = min(height, width) > 0 and max(height, width) <= MAX_SIDE and height * width <= MAX_PIXELS
    _expect(plausible, f"frames of {width}x{height} are empty or past {SIZE_LIMIT}")
    return height, width


def _homographies(entry: Any, *leading: int) -> np.ndarray:
    matrices = np.array(entry, np.float64)
    _expect(matrices.shape == (*leading, 3, 3) and bool(np.isfinite(matrices).all()), "a pose is no 3x3 matrix")
    _expect(bool((np.linalg.det(matrices) > 0).all()), "a pose cannot be inverted")
    return matrices


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
