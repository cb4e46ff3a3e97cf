"""The `--save` words: turns one clip's results into files as they stream past."""

import shutil
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from japols_jax.media import pictures
from japols_jax.media.boxes import TrackTable, label_image, mot_rows, read_objects, write_objects
from japols_jax.media.failures import Failures
from japols_jax.media.overlay import colour_of, overlay
from japols_jax.media.panoramas import numbered, save_tiff, shrunk, write_transparent
from japols_jax.media.reading import Clip, Record
from japols_jax.media.report import About, Report
from japols_jax.media.summary import troubles
from japols_jax.media.transforms import Picture, write_transforms
from japols_jax.media.words import FILES
from japols_jax.progress import Progress, silent
from japols_jax.rendering.action import Cutouts, action_picture, with_objects_once
from japols_jax.rendering.matting import matte
from japols_jax.rendering.stabilising import describe_crop, steadied, steady_views
from japols_jax.results import Panorama, Pose, Separation
from japols_jax.runtime.spill import SpillFile, SpillList
from japols_jax.runtime.threads import ahead, in_parallel, reading_ahead

Row = tuple[dict[str, Any], float, int]
"""The fields of a frame's pose, its share of foreground, and its highest id."""

_BY_FRAME, _VIDEOS = {"masks", "background", "objects"}, {"overlay", "clean", "cutout"}
_PASSED = "objects-of-blocks"
"""The folder through which each process passes its objects to the first."""
_PICTURES: dict[str, Callable[[Separation], np.ndarray]] = {
    "masks": lambda result: result.mask,
    "background": lambda result: np.asarray(result.background),
    "overlay": lambda result: overlay(result.frame, result.objects),
    "objects": label_image,
    "clean": lambda result: np.asarray(result.background),
    "cutout": lambda result: matte(result.frame, result.mask, np.asarray(result.background)),
}
_PROJECTED = _PICTURES | {
    "clean": lambda result: pictures.clean(result.frame, result.mask, np.asarray(result.background))
}
_NEED_BACKGROUNDS = {"background", "clean", "cutout"}


class Outputs:
    """Writes into an existing `folder`: call `add_separations`, `add_blocks` or `add_poses` once, then `finish`.

    Every write goes through `failures`, so that an output that fails is left out and the others are kept.
    """

    def __init__(
        self,
        folder: Path,
        words: Collection[str],
        clip: Clip,
        about: About,
        progress: Progress = silent,
        *,
        replacing: bool = False,
    ):
        self._folder, self._words, self._clip, self._progress = folder, set(words), clip, progress
        self._report = Report(about, clip.expected) if "report" in words else None
        self._makers = _PROJECTED if about.settings.get("foreground.method") == "threshold" else _PICTURES
        self._table = TrackTable() if "tracks" in words else None
        self._kept = Cutouts(SpillFile().put) if about.chosen and self.mosaic else None
        self.objects = 0
        """How many there are, chosen or not."""
        self._cutouts = Cutouts(SpillFile().put) if "action" in words else None
        self._pictures: list[tuple[str, Picture]] = []
        self.notes: list[str] = []
        """What the summary is to say of the panoramas' size and the stabiliser's crop."""
        self.failures = Failures(words, replacing)
        self.warnings: list[str] = []
        """What the model reports of its solvers, and the videos of their sound."""
        # A stream may go on for days.
        self.records: list[Record] | SpillList[Record] = SpillList() if clip.once else []
        self.poses: list[Pose] | SpillList[Pose] = SpillList() if clip.once else []
        self.shares: list[float] | SpillList[float] = SpillList() if clip.once else []
        """Each frame's share of foreground; empty if the clip was only aligned."""

    @property
    def names(self) -> list[str]:
        return [record.name for record in self.records]

    @property
    def troubles(self) -> list[str]:
        damage = [self._clip.damage] if self._clip.damage else []
        return troubles(self.names, self.poses) + self.warnings + damage + self.failed

    @property
    def failed(self) -> list[str]:
        """One line for each output that could not be written."""
        return [
            f"{FILES[word].removesuffix('*.png')} could not be written ({cause}); the other results are kept"
            for word, cause in self.failures.causes.items()
        ]

    @property
    def backgrounds(self) -> bool | Callable[[int], bool]:
        """Which frames need a background: all, none, or those whose position the report samples."""
        if self._words & _NEED_BACKGROUNDS:
            return True
        return self._report.wants if self._report else False

    @property
    def pictures(self) -> bool:
        """Whether anything needs the frames' pixels."""
        return bool(self._kept or self._words & {*_VIDEOS, "background", "action", "report"})

    @property
    def mosaic(self) -> bool:
        """Whether anything needs the panoramas."""
        return bool(self._words & {"panorama", "full-size", "action", "tracks", "report"})

    @property
    def all_lost(self) -> bool:
        return all(pose.status == "lost" for pose in self.poses)

    def add_separations(self, separations: Iterable[Separation]) -> None:
        """Encode each frame's outputs on other threads, while the next frames are computed."""
        filmed = self._words & _VIDEOS

        def pictured(frame: tuple[int, Separation]) -> tuple[int, Separation, dict[str, np.ndarray]]:
            for word in self._words & _BY_FRAME:
                self.failures.attempt(word, self._write_files, *frame, [word])
            return *frame, {word: self.failures.attempt(word, self._makers[word], frame[1]) for word in filmed}

        with ExitStack() as stack:
            videos = {word: stack.enter_context(self.failures.writer(word, self._video(word))) for word in filmed}
            arriving = enumerate(ahead(separations) if filmed else separations)
            frames = in_parallel(pictured, arriving, reading_ahead(self._clip.shape))
            for position, result, shots in stack.enter_context(closing(frames)):
                for word, write in videos.items():
                    write(shots[word], self._clip.records[position].time)
                self._add(position, result)

    def _write_files(self, position: int, result: Separation, words: Iterable[str]) -> None:
        for word in words:
            pictures.write_png(self._file(word, self._clip.records[position]), _PICTURES[word](result))

    def _add(self, position: int, result: Separation) -> None:
        record = self._clip.records[position]
        if "boxes" in self._words:
            with self.failures.guard("boxes"), (self._folder / FILES["boxes"]).open("a") as file:
                file.write(mot_rows(record.index, result.objects))
        if self._table:
            self.failures.attempt("tracks", self._table.add, result.objects)
        if self._report:
            self.failures.attempt("report", self._report.add, position, result)
        if self._kept:
            self._kept.add(replace(result, objects=result.kept))
        self.objects = max(self.objects, _last_id(result))
        if self._cutouts:
            self.failures.attempt("action", self._cutouts.add, result)
        self.records.append(record)
        self.poses.append(result.pose)
        self.shares.append(_share(result.mask))

    @property
    def _joining(self) -> bool:
        """Whether some output runs through the clip, so that the first process must go over every block."""
        return bool(self._kept or self._words & {*_VIDEOS, "boxes", "tracks", "action", "report"})

    def write_block(self, separations: Iterable[Separation], positions: range) -> list[Row]:
        """Write the masks and backgrounds of one process's frames, and return what else `add_blocks` needs of them."""

        def write(frame: tuple[int, Separation]) -> Row:
            result = frame[1]
            words = ["masks"] if result.background is None else ["masks", "background"]
            self._write_files(*frame, [*words, *self._words & {"objects"}])
            if self._joining:
                write_objects(self._folder / _PASSED / f"{frame[0]}.json", result)
            return asdict(result.pose), _share(result.mask), _last_id(result)

        return list(in_parallel(write, zip(positions, separations, strict=True)))

    def add_blocks(self, blocks: Iterable[Iterable[Row]]) -> None:
        """Take over from every process's `write_block`. Outputs that run through the clip are made from their files."""
        rows, unwanted = list(chain.from_iterable(blocks)), _BY_FRAME - self._words
        poses = [_pose(**fields) for fields, *_ in rows]
        self._words -= _BY_FRAME
        if self._joining:
            frames = enumerate(
                zip(self._progress(ahead(self._clip), "joining the blocks", len(poses)), poses, strict=True)
            )
            self.add_separations(in_parallel(lambda item: self._read_back(item[0], *item[1]), frames))
        else:
            self.records, self.poses, self.shares = list(self._clip.records), poses, [row[1] for row in rows]
            self.objects = max(row[2] for row in rows)
        for word in (*unwanted, _PASSED):
            if (self._folder / word).exists():
                shutil.rmtree(self._folder / word)

    def _read_back(self, position: int, frame: np.ndarray, pose: Pose) -> Separation:
        mask, background = (self._file(word, self._clip.records[position]) for word in ("masks", "background"))
        wanted = self._words & _NEED_BACKGROUNDS or (self._report and self._report.wants(position))
        objects, kept = read_objects(self._folder / _PASSED / f"{position}.json")
        return Separation(frame, _read(mask)[..., 0] > 0, _read(background) if wanted else None, pose, objects, kept)

    def _file(self, word: str, record: Record) -> Path:
        return self._folder / word / f"{record.name}.png"

    def add_poses(self, poses: Iterable[Pose]) -> None:
        """For a clip that was only aligned. The report's pictures take another pass over it."""
        self.records, self.poses = list(self._clip.records), list(poses)
        if self._report:
            for position, frame in enumerate(self._progress(self._clip, "report", len(self.poses))):
                if self._report.wants(position):
                    self.failures.attempt("report", self._report.add_sample, position, {"Input": frame})

    def finish(self, panoramas: Iterable[Panorama], lock: int | None = None, **steadying: float) -> None:
        """Write what needs the whole clip. `lock` is the input's index of the frame that `stabilised` holds.

        `steadying` goes to `steady_views`.
        If every frame is lost, transforms.json alone is kept: empty masks would pass for a result.
        """
        if self.all_lost:
            shutil.rmtree(self._folder)
            self._folder.mkdir()
            self._words, self._report, self._table = {"transforms"}, None, None
        attempt = self.failures.attempt
        # An output that has filled the disk makes room for the others.
        self._remove_failed()
        if "stabilised" in self._words:
            attempt("stabilised", self._write_stabilised, lock, steadying)
            self._remove_failed()
        if self.mosaic:
            self._add_panoramas(panoramas)
            self._remove_failed()
        if "transforms" in self._words:
            path = self._folder / FILES["transforms"]
            written = [picture for word, picture in self._pictures if word not in self.failures.causes]
            attempt("transforms", write_transforms, path, self._clip.shape, self.records, self.poses, written)
        if self._table:
            attempt("tracks", self._table.write, self._folder / FILES["tracks"], self.records, self.poses)
        if self._report:
            path, times = self._folder / FILES["report"], [record.time for record in self.records]
            filmed = sorted((self._words & {*_VIDEOS, "stabilised"}) - self.failures.causes.keys())
            videos = [FILES[word] for word in filmed]
            attempt(
                "report", self._report.write, path, self.names, self.poses, self.shares, self.troubles, times, videos
            )
        self._remove_failed()

    def _add_panoramas(self, panoramas: Iterable[Panorama]) -> None:
        words: list[str] = [word for word in ("panorama", "full-size", "action") if word in self._words]
        try:
            for scene, panorama in enumerate(self._progress(panoramas, "panorama", None)):
                if self._kept:
                    panorama = replace(panorama, image=with_objects_once(panorama, self._kept.in_scene(scene)))
                if self._table:
                    self._table.add_panorama(panorama)
                if self._report:
                    self.failures.attempt("report", self._report.add_panorama, panorama, self.poses)
                for word in words:
                    self.failures.attempt(word, self._write_panorama, word, scene, panorama)
        except Exception:
            # A panorama that cannot be painted fails every picture of it.
            for word in [*words, *self._words & {"tracks"}] or ["report"]:
                with self.failures.guard(word):
                    raise

    def _write_panorama(self, word: str, scene: int, panorama: Panorama) -> None:
        name, surface, image = numbered(FILES[word], scene), panorama.surface, panorama.image
        if word == "full-size" and panorama.mosaic:
            save_tiff(panorama, self._folder / name)
            surface = panorama.mosaic.surface
        else:
            if word == "action" and self._cutouts:
                image = action_picture(panorama, self._cutouts.in_scene(scene), colour_of)
            write_transparent(self._folder / name, image, panorama.seen)
            self.notes += shrunk(name, panorama) if word == "panorama" else []
        self._pictures.append((word, Picture(name, scene, surface)))

    def _remove_failed(self) -> None:
        """Part of an output would pass for the whole."""
        for word in self.failures.causes:
            # The star also finds the numbered files of later scenes.
            for path in self._folder.glob(FILES[word] if "*" in FILES[word] else FILES[word].replace(".", "*.")):
                path.unlink()

    def _write_stabilised(self, lock: int | None, steadying: dict[str, float]) -> None:
        if lock is not None:
            distances = {
                position: abs(record.index - lock)
                for position, (record, pose) in enumerate(zip(self.records, self.poses, strict=True))
                if pose.scene_from_frame is not None
            }
            lock = min(distances, key=distances.__getitem__)
        views = steady_views(self.poses, self._clip.shape, self._clip.rate, lock, **steadying)
        frames = zip(self._progress(ahead(self._clip), "stabilise", len(views)), views, strict=True)
        with self._video("stabilised") as write, closing(in_parallel(lambda pair: steadied(*pair), frames)) as steady:
            for frame, record in zip(steady, self.records, strict=True):
                write(frame, record.time)
        self.notes.append(describe_crop(views, self._clip.shape))

    def _video(self, word: str) -> AbstractContextManager[Callable[[np.ndarray, float], None]]:
        from japols_jax.media.encoding import video_writer

        clip = self._clip
        return video_writer(self._folder / FILES[word], clip.shape, clip.rate, sound=clip.sound, warn=self._warn)

    def _warn(self, line: str) -> None:
        if line not in self.warnings:
            self.warnings.append(line)


def _last_id(result: Separation) -> int:
    return max((found.id for found in result.objects + result.kept), default=0)


def _share(mask: np.ndarray) -> float:
    return np.count_nonzero(mask) / mask.size


def _pose(**fields: Any) -> Pose:
    """From fields that have been through JSON, where matrices become lists."""
    arrays: dict[str, Any] = {name: np.array(value) for name, value in fields.items() if isinstance(value, list)}
    return Pose(**fields | arrays)


def _read(path: Path) -> np.ndarray:
    return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB)
