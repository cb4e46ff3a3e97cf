"""What every experiment shares: its flags, its clips, resuming, the printed table, results.json and the figures.

A script defines `run(experiment)` and ends with `launch("NAME", run)`. `footage` runs and scores a clip.
"""

import hashlib
import json
import logging
import math
import platform
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, is_dataclass
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cv2
import jax
import numpy as np
from absl import app, flags
from matplotlib.figure import Figure

import japols_jax
from experiments.footage import Footage, OnDisk, Rendered, Source, evaluate
from japols_jax.cli import BAD_INPUT
from japols_jax.cli.cache import use_compilation_cache
from japols_jax.cli.terminal import Stages, complain, say
from japols_jax.config import PRESETS, Config, override
from japols_jax.errors import InputError
from japols_jax.media.truth import find_clips
from japols_jax.runtime.atomic import atomic

OUT = flags.DEFINE_string("out", None, "Where results.json and the figures go. By default results/NAME.")
DATA = flags.DEFINE_multi_string("data", [], "A labelled clip or a folder of them, in place of rendered ones.")
QUICK = flags.DEFINE_bool("quick", False, "A few small frames: shows that the script works, and measures nothing.")
SEED = flags.DEFINE_integer("seed", 0, "Seeds the rendered clips and whatever else is random.", lower_bound=0)
SET = flags.DEFINE_multi_string("set", [], "FIELD=VALUE changes every preset, as in pols.stride=80,80.")

QUICK_FRAMES, QUICK_SHAPE = 12, (96, 160)

Measure = Callable[[Footage, Config], dict[str, Any]]


@dataclass(frozen=True)
class Experiment:
    """One run of one script."""

    name: str
    out: Path
    data: tuple[Path, ...] = ()
    quick: bool = False
    seed: int = 0
    settings: tuple[str, ...] = ()
    """FIELD=VALUE, for every preset."""

    def clips(self, *kinds: str) -> list[Source]:
        """The clips with masks under `data`, or else a rendered clip of each kind; if quick, of the first alone."""
        if not self.data:
            return [self.rendered(kind) for kind in (kinds[:1] if self.quick else kinds)]
        found = [clip for folder in self.data for clip in find_clips(folder) if clip.truth]
        if not found:
            raise InputError("--data holds no clip with true masks; give a folder with masks/ beside the frames")
        if len({clip.name for clip in found}) < len(found):
            raise InputError("--data holds two clips of one name; give the folder above both")
        return [OnDisk(clip, QUICK_FRAMES if self.quick else None) for clip in found]

    def rendered(self, kind: str) -> Rendered:
        if self.quick:
            return Rendered(kind, self.seed, QUICK_FRAMES, QUICK_SHAPE, degrees=None if kind == "jitter" else 15)
        return Rendered(kind, self.seed)

    def preset(self, name: str) -> Config:
        """A preset with `settings`. The quick form works on small frames, and shrinks the domains to match."""
        config = PRESETS[name]
        if self.quick:
            scale, sizes = QUICK_SHAPE[0] / config.lines, {"domain": config.pols.domain, "stride": config.pols.stride}
            shrunk = {f"pols.{field}": tuple(round(side * scale) for side in size) for field, size in sizes.items()}
            config = override(config, shrunk | {"lines": QUICK_SHAPE[0]})
        return override(config, dict(setting.partition("=")[::2] for setting in self.settings))

    def resumed(self, key: Any, compute: Callable[[], Any]) -> Any:
        """`compute()` as plain JSON values, or what an earlier run into `out` got for the same `key`.

        `key` holds whatever the result depends on, such as a clip and a Config. The seed, the quick flag, and the
        code and weights of the library and the experiments count too, so a changed method is measured afresh.
        """
        identity = json.dumps(plain([self.name, self.quick, self.seed, key, _fingerprint(), versions()]))
        path = self.out / "rows" / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.json"
        if not path.is_file():
            _write_json(path, compute())
        return json.loads(path.read_bytes())

    def sweep(
        self, sources: Sequence[Source], configs: Mapping[str, Config], measure: Measure = evaluate
    ) -> dict[str, dict[str, Any]]:
        """`measure` of every clip under every configuration, by their names. Each row resumes."""

        def rows(source: Source) -> dict[str, Any]:
            footage = cache(source.open)
            return {
                name: self.resumed([source, config], partial(lambda config: measure(footage(), config), config))
                for name, config in configs.items()
            }

        return {source.name: rows(source) for source in Stages()(sources, "clips", len(sources))}

    def save_results(self, configuration: Any, results: Mapping[str, Any]) -> None:
        """Write results.json: the keys of `results`, and what is needed to get them again."""
        about = {"experiment": self.name, "seed": self.seed, "quick": self.quick, "data": self.data}
        _write_json(
            self.out / "results.json", {**results, **about, "configuration": configuration, "versions": versions()}
        )
        say(f"Wrote {self.out / 'results.json'}")

    def save_figure(self, figure: Figure, name: str) -> None:
        with atomic(self.out / f"{name}.png") as path:
            figure.savefig(path, dpi=120)


def launch(name: str, run: Callable[[Experiment], object]) -> None:
    """Parse the flags and run an experiment. Bad input ends in one line and exit status 2."""

    def main(argv: Sequence[str]) -> None:
        if len(argv) > 1:
            raise app.UsageError(f"unexpected argument {argv[1]!r}; give clips with --data", BAD_INPUT)
        use_compilation_cache()
        logging.getLogger("jax").setLevel(logging.WARNING)  # absl would show JAX's search for accelerators
        out, data = Path(OUT.value or f"results/{name}"), tuple(map(Path, DATA.value))
        try:
            run(Experiment(name, out, data, QUICK.value, SEED.value, tuple(SET.value)))
        except (InputError, OSError) as error:
            complain(str(error))
            sys.exit(BAD_INPUT)

    app.run(main)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table. A float gets three decimals, and None a dash."""
    lines = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        say("| " + " | ".join(map(str.ljust, line, widths)) + " |")
    say("")


def f_cell(scores: Mapping[str, Any]) -> str | None:
    """Pixel F as mean ± deviation over the frames, from `score_masks`; None where nothing moves."""
    return None if plain(scores["f"]) is None else f"{scores['f']:.2f} ± {scores['f_sd']:.2f}"


def picture_grid(rows: Sequence[Mapping[str, np.ndarray]]) -> Figure:
    """Rows of titled images, RGB or boolean."""
    height, width = next(iter(rows[0].values())).shape[:2]
    columns = max(map(len, rows))
    figure = Figure((3.4 * columns, (3.4 * height / width + 0.35) * len(rows)), layout="constrained")
    for axes, row in zip(figure.subplots(len(rows), columns, squeeze=False), rows, strict=True):
        for cell in axes:
            cell.set_axis_off()
        for cell, (title, image) in zip(axes, row.items(), strict=False):
            cell.imshow(image, cmap="gray", vmin=0, vmax=1 if image.dtype == bool else 255)
            cell.set_title(title, fontsize=10, parse_math=False)
    return figure


def bar_chart(scores: Mapping[str, Mapping[str, Any]]) -> Figure:
    """The pixel F of a `sweep`: a group of bars for each clip."""
    figure = Figure((4 + 1.6 * len(scores), 3.6), layout="constrained")
    axes, names = figure.subplots(), list(next(iter(scores.values())))
    width = 0.8 / len(names)
    for place, name in enumerate(names):
        f, deviation = (np.array([rows[name][key] for rows in scores.values()], float) for key in ("f", "f_sd"))
        axes.bar(np.arange(len(scores)) + (place + 0.5) * width - 0.4, f, width, yerr=deviation, label=name)
    axes.set_xticks(range(len(scores)), list(scores), parse_math=False)
    axes.set(ylim=(0, 1), ylabel="pixel F, mean ± deviation over frames")
    figure.legend(loc="outside right upper")
    return figure


def plain(value: Any) -> Any:
    """The value in JSON's own types. NaN and infinity, which JSON lacks, become None."""
    if is_dataclass(value) and not isinstance(value, type):
        return plain(asdict(value))
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


@cache
def versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("japols", "jax", "jaxlib", "flax", "optax", "numpy", "scipy")}
    return packages | {"opencv": cv2.__version__, "python": platform.python_version(), "backend": jax.default_backend()}


@cache
def _fingerprint() -> str:
    folders = Path(japols_jax.__file__).parent, Path(__file__).parent
    files = sorted(path for folder in folders for pattern in ("*.py", "*.npz") for path in folder.rglob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _write_json(path: Path, value: Any) -> None:
    with atomic(path) as temporary:
        temporary.write_text(json.dumps(plain(value), indent=1) + "\n", encoding="utf-8")


def _cell(value: Any) -> str:
    value = plain(value)
    return "–" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value).replace("|", r"\|")
