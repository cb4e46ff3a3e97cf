"""Every setting, and the presets. Imports no JAX."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, Literal, get_args, get_origin

from japols_jax.errors import InputError

_LEAST_STRIDE, _MOST_OVERLAP = 4, 1000

Backbone = Literal["googlenet", "resnet18"]


def _within(default: float, low: float, high: float) -> Any:
    return field(default=default, metadata={"range": (low, high)})


class _Checked:
    def __post_init__(self: Any) -> None:
        for entry in fields(self):
            value, (low, high) = getattr(self, entry.name), entry.metadata.get("range", (None, None))
            if low is not None and not low <= value <= high:
                raise ValueError(f"expected {entry.name} from {low} to {high}, not {value}")
            if get_origin(entry.type) is Literal and value not in get_args(entry.type):
                raise ValueError(f"expected {entry.name} to be one of {', '.join(get_args(entry.type))}, not {value!r}")


@dataclass(frozen=True)
class AlignmentConfig(_Checked):
    """How frames are brought into a chart."""

    matcher: Literal["tracks", "sift"] = "tracks"
    """How pairs of frames are measured: tracked points, or SIFT and FLANN as in the paper."""
    reach: int = _within(2, 1, 20)
    """Each sample is paired with this many that follow it."""
    close_loops: bool = True
    """Tie keyframes together when the camera comes back."""
    start: Literal["se-sync", "tracker", "identity"] = "se-sync"
    """Where the joint alignment starts."""
    jointly: bool = True
    """Refine the start with the STN loss."""
    refine: bool = True
    """Fit each frame's remaining homography against the chart's mean image before projecting it."""


@dataclass(frozen=True)
class JointConfig(_Checked):
    """How `align_jointly` refines a start."""

    group: Literal["aff2", "sl3"] = "sl3"
    """What a frame's correction may be: affine, as in the paper, or a homography."""
    regulariser: Literal["se2", "start", "none"] = "start"
    """`se2` is the paper's distance from a rigid correction. `start` holds a frame where its pixels say little."""
    levels: int = _within(4, 1, 100)
    """Pyramid levels. The coarsest blurs by 2^(levels - 1) pixels, and corrects errors of two or three times that."""
    iterations: int = _within(10, 1, 10000)
    """The most Gauss-Newton steps at one level. A level ends sooner once the frames stop moving."""
    points: int = _within(1500, 1, 1000000)
    """At how many points each frame is compared with the others."""
    anchor: int | None = None
    """The index of a frame that stays exactly put. Without one, the frames stay put on average."""
    solver: Literal["gauss-newton", "stn"] = "gauss-newton"
    """`stn` is the paper's: a network trained to output the corrections. The fields below are its own."""
    stn_steps: int = _within(2000, 1, 1000000)
    """Adam steps, on ten frames each."""
    stn_gain: float = _within(1.0, 0, 100)
    """A factor on the network's output, and so on how far one step moves a frame."""
    stn_lines: int = _within(64, 16, 1080)
    """The STN compares frames whose shorter side is shrunk to this."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.solver == "stn" and (self.group != "aff2" or self.regulariser == "start"):
            raise ValueError("expected group aff2 and regulariser se2 or none with the solver stn, as in `paper`")


@dataclass(frozen=True)
class AtlasConfig(_Checked):
    """How the scene is divided into charts, and which frames they learn from."""

    single_chart: bool = False
    """One chart for a whole scene, learnt from all its samples, as in the paper."""
    margin: float = _within(0.33, 0.05, 1)
    """How far a chart reaches beyond its frame on each side, as a share of the frame."""
    sample_stride: int = _within(3, 1, 1000)
    """Frames from one sample to the next, until a place has too many."""
    samples_per_place: int = _within(16, 2, 1000)
    """Beyond this many, every other sample of a place is dropped and its stride doubles."""
    samples_per_chart: int = _within(12, 1, 40)
    """How many samples a chart learns from."""
    exclude_foreground: bool = True
    """Keep what moves, or has paused, out of the model."""
    match_exposure: bool = True
    """Fit a gain and an offset for each colour between every frame and the chart."""


@dataclass(frozen=True)
class PolsConfig(_Checked):
    """How a canvas is cut into domains, what each learns, and how a frame is projected."""

    domain: tuple[int, int] = (160, 208)
    """(height, width) of a domain in pixels; clipped to the canvas."""
    stride: tuple[int, int] = (128, 168)
    """(down, across) from one domain to the next; the last lies flush with the canvas's edge."""
    k: int = _within(3, 0, 200)
    """Dimensions of a domain's subspace; 0 keeps the mean alone."""
    trim: float = _within(0.6, 0, 1)
    """The share of frames that TGA drops at each pixel, over both ends."""
    learner: Literal["tga", "rpca", "pcp", "auto"] = "tga"
    """`rpca` is denoising RPCA and `pcp` is Candès's; `auto` is `rpca` under 80 frames, else `tga`."""
    rpca_rank: int = _within(1, 1, 200)
    """The rank that denoising RPCA keeps, if `k` is no smaller."""
    training_coverage: float = _within(0.0, 0, 1)
    """A frame trains a domain when it sees more than this share of it."""
    projection_coverage: float = _within(0.0, 0, 1)
    """A frame is projected on a domain when it sees more than this share of it."""
    min_frames: int = _within(1, 1, 1000000)
    """A domain with fewer training frames learns nothing."""
    max_frames: int = _within(500, 1, 1000000)
    """A domain with more training frames takes this many, evenly spaced."""
    robust: bool = True
    """Reweight the projection and hold it to the spread seen in training; otherwise plain least squares."""
    feather: bool = True
    """Fade domains into each other over their overlap; otherwise a plain average."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(1 <= step <= size for step, size in zip(self.stride, self.domain, strict=True)):
            raise ValueError(f"expected a stride from 1 to the domain's size {self.domain}, not {self.stride}")
        if self.min_frames > self.max_frames:
            raise ValueError(f"expected min_frames up to max_frames, {self.max_frames}, not {self.min_frames}")


@dataclass(frozen=True)
class RelocalisationConfig(_Checked):
    """How an unseen frame finds its place, and how the regressor is trained."""

    method: Literal["keyframes", "regressor", "mean-image"] = "keyframes"
    """`keyframes` needs no training. `regressor` is the paper's network, which `fit` then trains. `mean-image` is the
    supplement's ablation: the refinement alone, against the whole scene."""
    backbone: Backbone = "googlenet"
    """The regressor's feature network."""
    weights: str | None = None
    """A safetensors or npz file to start from. Without one GoogLeNet starts at random and ResNet-18 is downloaded."""
    lines: int = _within(56, 32, 480)
    """The shorter side of the network's input, in pixels."""
    steps: int = _within(1400, 1, 1000000)
    """Adam steps."""
    batch: int = _within(16, 2, 1024)
    """Augmented frames in each step."""


@dataclass(frozen=True)
class ForegroundConfig(_Checked):
    """How evidence becomes a mask."""

    method: Literal["network", "threshold"] = "network"
    """`network` fuses all the evidence. `threshold` is the paper's: the squared error of the projection."""
    sensitivity: float = _within(0.5, 0, 1)
    """Higher finds more, with more false alarms."""
    threshold: float = _within(0.02, 0, 1)
    """The mean squared RGB error, in [0, 1], above which `threshold` marks a pixel at sensitivity 0.5."""
    motion: bool = True
    """Use optical flow as evidence."""
    stride: int = _within(1, 1, 8)
    """Segment one frame in this many. The others take their masks from those on either side, along the flow."""
    flow_scale: int = _within(1, 0, 2)
    """The pyramid level at which optical flow stops: each step up halves its detail."""
    model: bool = True
    """Use disagreement with the background model as evidence."""
    smoothing: int = _within(1, 0, 8)
    """Average the logits along the flow over this many frames each way."""
    interpolate: bool = True
    """While everything moves slowly, `run` gives every other frame the logits of its neighbours, along the flow."""
    snap_edges: bool = True
    """Fit the outline to the edges of the input-sized frame."""
    small_movers: bool = True
    """Look at the input's resolution for movers of a few pixels, which the network misses."""
    drop_specks: bool = True
    """Take out of the masks whatever does not prove to be an object over time."""

    @property
    def reach(self) -> int:
        """How many segmented frames on each side a mask depends on."""
        return max(self.smoothing, 2 if self.small_movers else 1)

    @property
    def bias(self) -> float:
        """What the sensitivity adds to the logits."""
        return 10 * (self.sensitivity - 0.5)


@dataclass(frozen=True)
class PretrainedConfig(_Checked):
    """Which pretrained networks improve the masks."""

    dinov2: bool = False
    """Tell objects from spray, smoke and parallax by DINOv2's features."""
    sam: bool = False
    """Outline each object with SAM 2.1."""
    spacing: int = _within(3, 1, 8)
    """The networks see one segmented frame in this many. Their results are carried to the others along the flow."""
    folder: str | None = None
    """Holds dinov2-small/ and sam2.1-hiera-tiny/, each with its model.safetensors. Without one they are downloaded."""

    @property
    def any(self) -> bool:
        return self.dinov2 or self.sam


@dataclass(frozen=True)
class Config(_Checked):
    """All the settings. Start from one of `PRESETS`, and change it with `override`."""

    lines: int = _within(240, 48, 1080)
    """The working size: frames are shrunk until their shorter side has at most this many pixels."""
    alignment: AlignmentConfig = AlignmentConfig()
    joint: JointConfig = JointConfig(levels=2, iterations=3, points=1000)
    atlas: AtlasConfig = AtlasConfig()
    pols: PolsConfig = PolsConfig(domain=(216, 288), stride=(184, 256))
    locating: RelocalisationConfig = RelocalisationConfig()
    foreground: ForegroundConfig = ForegroundConfig()
    pretrained: PretrainedConfig = PretrainedConfig()

    @property
    def uses_input_size(self) -> bool:
        """Whether finding the masks takes more of a frame than its working size."""
        return self.foreground.snap_edges or self.foreground.small_movers or self.pretrained.any

    @property
    def interpolates(self) -> bool:
        """Whether frames may be interpolated. A threshold and a single chart need each frame's own fit."""
        own = self.foreground
        return own.interpolate and own.method == "network" and not self.atlas.single_chart


PAPER_POLS = PolsConfig(
    domain=(250, 420),
    stride=(40, 40),
    k=5,
    learner="auto",
    training_coverage=0.6,
    projection_coverage=0.7,
    min_frames=6,
    robust=False,
    feather=False,
)
"""The published settings."""

PRESETS = {
    "default": Config(),
    "best": Config(
        foreground=ForegroundConfig(smoothing=0, interpolate=False), pretrained=PretrainedConfig(dinov2=True, sam=True)
    ),
    "fast": Config(
        lines=120,
        alignment=AlignmentConfig(start="tracker", jointly=False, refine=False),
        atlas=AtlasConfig(margin=0.4, sample_stride=1, samples_per_place=8),
        pols=PolsConfig(domain=(512, 512), stride=(512, 512), k=0),
        foreground=ForegroundConfig(stride=4, smoothing=0, snap_edges=False, small_movers=False),
    ),
    "paper": Config(
        lines=250,
        alignment=AlignmentConfig(matcher="sift", reach=3, close_loops=False),
        joint=JointConfig(group="aff2", regulariser="se2"),
        atlas=AtlasConfig(
            single_chart=True, sample_stride=1, samples_per_place=200, exclude_foreground=False, match_exposure=False
        ),
        pols=PAPER_POLS,
        locating=RelocalisationConfig(method="regressor"),
        foreground=ForegroundConfig(
            method="threshold", motion=False, smoothing=0, snap_edges=False, small_movers=False, drop_specks=False
        ),
    ),
}


def check_learnable(config: Config) -> None:
    """Refuse, before any work, settings that are each in range but cannot learn a scene together."""
    anchor, slots = config.joint.anchor, config.atlas.samples_per_chart
    if anchor is not None and not config.atlas.single_chart and not -slots <= anchor < slots:
        raise InputError(f"joint.anchor is {anchor}, but a chart has {slots} samples: choose a lower index")
    # A few spare dimensions only stay zero, but many take minutes.
    if not config.atlas.single_chart and config.pols.k > max(slots, 16):
        raise InputError(f"pols.k is {config.pols.k}, but a chart has {slots} samples: choose fewer dimensions")
    # Each pixel of a chart is learnt once for every domain that holds it.
    sides = (
        min(size, 4 * config.lines) / step for size, step in zip(config.pols.domain, config.pols.stride, strict=True)
    )
    if min(config.pols.stride) < _LEAST_STRIDE or math.prod(sides) > _MOST_OVERLAP:
        raise InputError(f"pols.stride {config.pols.stride} makes too many domains: choose a longer stride")


def override(config: Any, settings: Mapping[str, Any]) -> Any:
    """A copy of `config` with fields such as `foreground.sensitivity` set, from values or from their text."""
    kinds = {entry.name: entry.type for entry in fields(config)}
    changes: dict[str, Any] = {}
    for path, value in settings.items():
        name, _, rest = path.partition(".")
        if name not in kinds or bool(rest) != is_dataclass(kinds[name]):
            choices = (f"{key}.FIELD" if is_dataclass(kind) else key for key, kind in kinds.items())
            raise InputError(f"there is no setting {path!r} here: choose from {', '.join(choices)}")
        if rest:
            changes.setdefault(name, {})[rest] = value
        else:
            changes[name] = _parse(name, str(value), kinds[name])
    for name in [name for name in changes if is_dataclass(kinds[name])]:
        changes[name] = override(getattr(config, name), changes[name])
    try:
        return replace(config, **changes)
    except ValueError as error:
        raise InputError(f"bad setting: {error}") from error


def _parse(name: str, text: str, kind: Any) -> Any:
    try:
        if kind is bool:
            return {"true": True, "false": False}[text.lower()]
        if get_origin(kind) is tuple:
            first, second = text.strip("()[]").replace("x", ",").split(",")
            return int(first), int(second)
        if get_origin(kind) is Literal:
            return text
        if type(None) in get_args(kind):
            return None if text.lower() == "none" else get_args(kind)[0](text)
        return kind(text)
    except (KeyError, ValueError):
        wanted = {bool: "true or false", float: "a number", tuple: "two whole numbers, as in 250,420"}
        raise InputError(
            f"cannot set {name} to {text!r}: give {wanted.get(get_origin(kind) or kind, 'a whole number')}"
        ) from None
