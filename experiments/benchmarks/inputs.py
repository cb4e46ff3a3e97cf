"""The benchmark's clips and its pose graphs: from `--data` if it holds them, and made up otherwise."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from experiments.common import Experiment
from experiments.footage import Rendered
from japols_jax.alignment.pose_graph import to_matrices
from japols_jax.errors import InputError
from japols_jax.geometry.homography import Shape
from japols_jax.imaging.resampling import resize
from japols_jax.media.truth import find_clips
from japols_jax.synthetic.clips import stream


@dataclass(frozen=True)
class Input:
    name: str
    path: Path
    truth: Path | None = None


@dataclass(frozen=True)
class Inputs:
    experiment: Experiment
    scratch: Path
    """A folder that lasts as long as the benchmark."""
    earlier: Path | None = None
    """A checkout of another commit, to hold this one against."""
    repeats: int = 3
    """How often each side of a comparison of commands is run."""
    only: str = ""
    """The name of the one clip to use, where there are several."""

    @cached_property
    def small(self) -> Input:
        if self._real:
            clips = (clip for folder in self.experiment.data for clip in find_clips(folder))
            for clip in clips:
                if Path(clip.name).name == "tennis" and clip.truth:
                    return Input("tennis", clip.frames, clip.truth.folder)
            raise self._missing("DAVIS's tennis")
        full = Rendered("pan", self.experiment.seed, 70, (480, 854), degrees=60)
        return self._rendered(self.experiment.rendered("pan") if self.experiment.quick else full)

    @cached_property
    def clips(self) -> list[Input]:
        """The small clip and, unless quick, the longer ones."""
        clips = [self.small]
        if self._real:
            crossing = replace(self._found("crossing/video.mp4"), name="crossing")
            clips += [self._found("street-pan-roll.mp4"), self.shaky, crossing]
        elif not self.experiment.quick:
            clips.append(self._rendered(replace(self.experiment.rendered("pan"), frames=300)))
        if self.only not in ("", *(names := [clip.name for clip in clips])):
            raise InputError(f"there is no clip {self.only!r}; choose from {', '.join(names)}")
        return [clip for clip in clips if self.only in ("", clip.name)]

    @cached_property
    def shaky(self) -> Input:
        """A video file."""
        if self._real:
            return self._found("shaky-plaza.m4v")
        return self.video("jitter", *((6, (96, 160)) if self.experiment.quick else (300, (360, 640))))

    def video(self, kind: str, frames: int, shape: Shape, size: Shape | None = None) -> Input:
        """A video file of a clip that is rendered at `shape`, and enlarged to `size`."""
        size = size or shape
        path = self.scratch / f"{kind}-{frames}-{size[0]}p.mp4"
        if not path.exists():
            video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 30, size[::-1])
            for rendered in stream(kind, frames=frames, shape=shape, seed=self.experiment.seed):
                video.write(cv2.cvtColor(resize(rendered.frame, size), cv2.COLOR_RGB2BGR))
            video.release()
        return Input(path.stem, path)

    @cached_property
    def graphs(self) -> list[Input]:
        if self._real:
            return [self._found(f"{name}.g2o") for name in ("manhattan", "city10000")]
        return [self._lawnmower(side) for side in ((4,) if self.experiment.quick else (30, 100))]

    @property
    def _real(self) -> bool:
        return bool(self.experiment.data) and not self.experiment.quick

    def _found(self, name: str) -> Input:
        for folder in self.experiment.data:
            for path in sorted(folder.rglob(name)):
                return Input(path.stem, path)
        raise self._missing(name)

    def _missing(self, what: str) -> InputError:
        return InputError(f"--data does not hold {what}; add a folder that does, or leave --data out")

    def _rendered(self, source: Rendered) -> Input:
        name = f"{source.name}-{source.frames}"
        if not (self.scratch / name).exists():
            source.open().export(self.scratch / name)
        return Input(name, self.scratch / name / "frames", self.scratch / name / "masks")

    def _lawnmower(self, side: int) -> Input:
        """A robot that drives to and fro over a square, and sees the row before at every step."""
        random, nodes = np.random.default_rng(self.experiment.seed), np.arange(side * side)
        row, along = np.divmod(nodes, side)
        poses = to_matrices((-1.0 + 0j) ** row, np.where(row % 2, side - 1 - along, along) + 1j * row)
        closing = nodes[(row > 0) & (along > 0)]
        first = np.concatenate([nodes[:-1], closing - 2 * along[closing] - 1])
        second = np.concatenate([nodes[1:], closing])
        steps = np.linalg.solve(poses[first], poses[second])
        measured = np.column_stack([steps[:, :2, 2], np.arctan2(steps[:, 1, 0], steps[:, 0, 0])])
        measured += random.normal(0, (0.1, 0.1, 0.02), measured.shape)
        path = self.scratch / f"lawnmower-{len(nodes)}.g2o"
        np.savetxt(path, np.column_stack([first, second, measured]), "EDGE_SE2 %d %d %f %f %f 100 0 0 100 0 1250")
        return Input(path.stem, path)
