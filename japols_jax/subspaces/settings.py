"""The settings of the local subspaces. Imports no JAX."""

from dataclasses import dataclass
from typing import Literal, get_args

Learner = Literal["tga", "rpca", "pcp", "auto"]


@dataclass(frozen=True)
class PolsConfig:
    """How a canvas is cut into domains, what each learns, and how a frame is projected."""

    domain: tuple[int, int] = (160, 208)
    """(height, width) of a domain in pixels; clipped to the canvas."""
    stride: tuple[int, int] = (128, 168)
    """(down, across) from one domain to the next; the last lies flush with the canvas's edge."""
    k: int = 3
    """Dimensions of a domain's subspace; 0 keeps the mean alone."""
    trim: float = 0.6
    """The share of frames that TGA drops at each pixel, over both ends."""
    learner: Learner = "tga"
    """`rpca` is denoising RPCA and `pcp` is Candès's; `auto` is `rpca` under 80 frames, else `tga`."""
    rpca_rank: int = 1
    """The rank that denoising RPCA keeps, if `k` is no smaller."""
    training_coverage: float = 0.0
    """A frame trains a domain when it sees more than this share of it."""
    projection_coverage: float = 0.0
    """A frame is projected on a domain when it sees more than this share of it."""
    min_frames: int = 1
    """A domain with fewer training frames learns nothing."""
    max_frames: int = 500
    """A domain with more training frames takes this many, evenly spaced."""
    robust: bool = True
    """Reweight the projection and hold it to the spread seen in training; otherwise plain least squares."""
    feather: bool = True
    """Fade domains into each other over their overlap; otherwise a plain average."""

    def __post_init__(self) -> None:
        if self.learner not in get_args(Learner):
            raise ValueError(f"expected a learner among {get_args(Learner)}, got {self.learner!r}")
        if not all(1 <= step <= size for step, size in zip(self.stride, self.domain, strict=True)):
            raise ValueError(f"expected a stride from 1 to the domain's size {self.domain}, got {self.stride}")
        if self.k < 0 or self.rpca_rank < 1:
            raise ValueError(f"expected k >= 0 and rpca_rank >= 1, got {self.k} and {self.rpca_rank}")
        if not 1 <= self.min_frames <= self.max_frames:
            raise ValueError(f"expected 1 <= min_frames <= max_frames, got {self.min_frames} and {self.max_frames}")
        for name in ("trim", "training_coverage", "projection_coverage"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"expected {name} from 0 to 1, got {getattr(self, name)}")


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
