"""report.html: one self-contained page whose size does not grow with the clip."""

import base64
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import numpy as np

from japols_jax.geometry.homography import resizing, transform_points
from japols_jax.imaging.resampling import resize
from japols_jax.media import summary
from japols_jax.media.gallery import Entry, Gallery
from japols_jax.media.overlay import colour_of, overlay
from japols_jax.media.pictures import encoded
from japols_jax.results import Panorama, Pose, Separation

MOST_SAMPLES = 24
MOST_PANORAMAS = 8
MOST_POINTS = 500
SAMPLE_SIDE = 560
PANORAMA_PIXELS = 800_000


@dataclass(frozen=True)
class About:
    """How the results were made."""

    title: str
    command: str
    settings: Mapping[str, object]
    timings: Mapping[str, float]
    """Seconds for each stage. It is read when the page is written, so it may still be filling."""
    own_path: bool = True
    """False if the panoramas' paths are those of another clip, the one that the model learnt from."""
    again: Sequence[str] = ()
    """A command that finds the same objects, without `--out`; empty if there is none."""
    out: str = "result"
    """How the names of folders for such commands begin."""
    chosen: bool = False
    """Whether `--only` or `--keep` was given."""


@dataclass
class Report:
    """Collects small pictures while the frames stream past, then writes the page."""

    about: About
    expected: int | None
    """About how many frames there will be."""
    _samples: dict[int, dict[str, str]] = field(default_factory=dict)
    _panoramas: list[tuple[str, tuple[int, ...], np.ndarray]] = field(default_factory=list)
    _gallery: Gallery = field(default_factory=Gallery)
    _paths: dict[int, dict[int, str]] = field(default_factory=dict)
    """By scene and by object: its path on the panorama."""

    def wants(self, position: int) -> bool:
        """Whether the frame at this 0-based position should be sampled."""
        return position % self._stride(position) == 0

    def _stride(self, position: int) -> int:
        stride = -(-(self.expected or 1) // MOST_SAMPLES)
        return stride << (position // (stride * MOST_SAMPLES)).bit_length()

    def add(self, position: int, result: Separation) -> None:
        """Take note of every frame in turn. One that is wanted must have its background."""
        self._gallery.add(position, result)
        if self.wants(position):
            panes = {"Input": result.frame, "Overlay": overlay(result.frame, result.objects)}
            self.add_sample(position, panes | {"Background": np.asarray(result.background), "Mask": result.mask})

    def add_sample(self, position: int, pictures: Mapping[str, np.ndarray]) -> None:
        """Keep the named pictures of a wanted frame. A clip longer than expected thins out the earlier samples."""
        self._samples = {kept: sample for kept, sample in self._samples.items() if kept % self._stride(position) == 0}
        self._samples[position] = {
            name: _embedded(image, SAMPLE_SIDE / max(image.shape))[0] for name, image in pictures.items()
        }

    def add_panorama(self, panorama: Panorama, poses: Sequence[Pose]) -> None:
        """Each scene's in turn, once the clip's frames have all been added."""
        if (scene := len(self._panoramas)) < MOST_PANORAMAS:
            full = panorama.image.shape[:2]
            address, shape = _embedded(panorama.image, np.sqrt(PANORAMA_PIXELS / np.prod(full)))
            self._panoramas.append((address, shape, transform_points(resizing(full, shape), panorama.path)))
            self._paths[scene] = {}
            for entry in self._gallery.listed():
                if poses[entry.first].scene == scene:
                    points = np.array([panorama.from_frame(centre, poses[position]) for position, centre in entry.path])
                    self._paths[scene][entry.id] = _line(transform_points(resizing(full, shape), points), shape[1] / 2)

    def write(
        self,
        path: Path,
        names: Sequence[str],
        poses: Sequence[Pose],
        shares: Sequence[float],
        troubles: Sequence[str],
        times: Sequence[float],
        videos: Sequence[str] = (),
    ) -> None:
        """`shares` is each frame's share of foreground, and empty if the clip was only aligned.

        `times` are the frames' own, in seconds. `videos` names the files beside the page that it links to.
        """
        import jinja2

        errors = [np.nan if pose.error is None else pose.error for pose in poses]
        charts = [_chart("Foreground", "%", 100 * np.array(shares))] if shares else []
        template = files(__package__).joinpath("report.html").read_text("utf-8")
        page = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True).render(
            about=self.about,
            findings=summary.findings(names, poses, shares),
            troubles=troubles,
            ends=(names[0], names[-1]),
            samples=[self._sample(position, names, poses, shares) for position in self._samples],
            charts=[*charts, _chart("Alignment error", "px", np.array(errors))],
            marks=_marks(poses),
            panoramas=[
                {"address": address, "shape": shape, "path": _line(_thinned(points), longest=shape[1] / 2)}
                for address, shape, points in self._panoramas
            ],
            objects=[self._object(entry, names, times, poses) for entry in self._gallery.listed()],
            object_count=self._gallery.count,
            object_paths=self._paths,
            colour=lambda identity: "#" + bytes(colour_of(identity)).hex(),
            videos=videos,
            scenes=max(pose.scene for pose in poses) + 1,
        )
        path.write_text(page, "utf-8", errors="replace")

    def _object(
        self, entry: Entry, names: Sequence[str], times: Sequence[float], poses: Sequence[Pose]
    ) -> dict[str, object]:
        def command(flag: str) -> str:
            return shlex.join(
                [*self.about.again, f"--{flag}", str(entry.id), "--out", f"{self.about.out}-{flag}-{entry.id}"]
            )

        return {
            "id": entry.id,
            "picture": _embedded(entry.picture, 1)[0],
            "frames": f"{names[entry.first]} to {names[entry.last]}",
            "times": f"{times[entry.first]:.1f} to {times[entry.last]:.1f} s",
            "along": [entry.first / len(poses), (entry.last + 1) / len(poses)],
            "scene": poses[entry.first].scene,
            "confidence": f"{entry.confidence:.2f}",
            "kept": entry.kept,
            "commands": {"Keep it, remove the rest": command("keep"), "Remove it alone": command("only")},
        }

    def _sample(
        self, position: int, names: Sequence[str], poses: Sequence[Pose], shares: Sequence[float]
    ) -> dict[str, object]:
        pose, point = poses[position], None
        if self.about.own_path and pose.status != "lost" and pose.scene < len(self._panoramas):
            point = self._panoramas[pose.scene][2][sum(other.scene == pose.scene for other in poses[:position])]
        facts = [f"scene {pose.scene}", pose.status]
        facts += [f"foreground {summary.percentage(shares[position])}"] if shares else []
        facts += [] if pose.error is None else [f"error {pose.error:.2f} px"]
        return {
            "name": names[position],
            "facts": " · ".join(facts),
            "pictures": list(self._samples[position].items()),
            "along": (position + 0.5) / len(poses),
            "scene": int(pose.scene),
            "point": point.round(1).tolist() if point is not None and np.isfinite(point).all() else None,
        }


def _embedded(image: np.ndarray, scale: float) -> tuple[str, tuple[int, ...]]:
    """The image as a data address, shrunk by `scale` but never enlarged, and the shape that it then has."""
    shape = tuple(max(1, round(side * min(scale, 1))) for side in image.shape[:2])
    if image.dtype == bool:
        kind, data = "png", encoded(resize(image * np.uint8(255), shape) > 127, ".png")
    else:
        kind, data = "jpeg", encoded(resize(image, shape), ".jpg")
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}", shape


def _pooled(values: np.ndarray) -> np.ndarray:
    """At most `MOST_POINTS` values, each the greatest of its stretch, so that no spike or lost frame is missed."""
    points = min(len(values), MOST_POINTS)
    return np.fmax.reduceat(values, np.arange(points) * len(values) // points)


def _thinned(points: np.ndarray) -> np.ndarray:
    return points[np.linspace(0, len(points) - 1, min(len(points), MOST_POINTS)).astype(int)]


def _chart(name: str, unit: str, values: np.ndarray) -> dict[str, object]:
    """A line in a box of 1000 by 100."""
    pooled = _pooled(values)
    peak = np.nanmax([0.0, *pooled]) or 0.1
    top = min(step * 10 ** np.floor(np.log10(peak)) for step in (1, 2, 5, 10) if step >= 10 ** (np.log10(peak) % 1))
    points = np.column_stack([(np.arange(len(pooled)) + 0.5) / len(pooled) * 1000, 100 - pooled / top * 100])
    return {"name": name, "top": f"{top:g} {unit}", "line": _line(points)}


def _marks(poses: Sequence[Pose]) -> dict[str, list[tuple[float, float]]]:
    """For each kind of event that occurs, the left edge and the width of its stretches, out of 1000."""
    events = {
        "lost": np.array([pose.status == "lost" for pose in poses]),
        "bridged": np.array([pose.status == "bridged" for pose in poses]),
        "not flat": np.array([not pose.planar for pose in poses]),
        "cut": np.isin(np.arange(len(poses)), summary.cuts(poses)),
    }
    unit = 1000 / min(len(poses), MOST_POINTS)
    return {
        kind: [(first * unit, (last + 1 - first) * unit) for first, last in summary.runs(_pooled(flags).tolist())]
        for kind, flags in events.items()
        if flags.any()
    }


def _line(points: np.ndarray, longest: float = np.inf) -> str:
    """SVG path data, broken at NaN and where a step is over `longest`, as at the seam of a full turn."""
    joined = np.linalg.norm(np.diff(points, axis=0, prepend=np.nan), axis=1) < longest
    return "".join(
        f"L{x:.1f} {y:.1f}" if join else f"M{x:.1f} {y:.1f}h0"
        for (x, y), join in zip(points, joined, strict=True)
        if np.isfinite(x + y)
    )
