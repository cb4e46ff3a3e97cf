"""Settings of the joint alignment. This module imports no JAX."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class JointConfig:
    """How `align_jointly` refines a start."""

    group: Literal["aff2", "sl3"] = "sl3"
    """What a frame's correction may be: affine, as in the paper, or a homography."""
    regulariser: Literal["se2", "start", "none"] = "start"
    """`se2` is the paper's distance from a rigid correction. `start` holds a frame where its pixels say little."""
    levels: int = 4
    """Pyramid levels. The coarsest blurs by 2^(levels - 1) pixels, and corrects errors of two or three times that."""
    iterations: int = 10
    """The most Gauss-Newton steps at one level. A level ends sooner once the frames stop moving."""
    points: int = 1500
    """At how many points each frame is compared with the others."""
    anchor: int | None = None
    """The index of a frame that stays exactly put. Without one, the frames stay put on average."""

    def __post_init__(self) -> None:
        if self.group not in ("aff2", "sl3"):
            raise ValueError(f"group must be 'aff2' or 'sl3', not {self.group!r}")
        if self.regulariser not in ("se2", "start", "none"):
            raise ValueError(f"regulariser must be 'se2', 'start' or 'none', not {self.regulariser!r}")
        for name in ("levels", "iterations", "points"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, not {getattr(self, name)}")
