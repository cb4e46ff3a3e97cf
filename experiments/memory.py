"""This process's peak memory over a stretch of work. Only Linux tells it."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")


def with_peak_memory(work: Callable[[], Result]) -> tuple[Result, float | None]:
    """`work()`, and the most by which resident memory grew meanwhile, in MB; None on other systems."""
    if sys.platform != "linux":
        return work(), None
    Path("/proc/self/clear_refs").write_text("5")  # lowers the high-water mark to the present use
    before = _high_water_mark()
    return work(), _high_water_mark() - before


def _high_water_mark() -> float:
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6
