"""What a run found and what went wrong, in a few sentences for the terminal and the report."""

from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np

from japols_jax.results import Pose

MOST_LISTED = 8
_OUTCOMES = {"lost": "lost, with no transform", "bridged": "bridged, with the camera's motion estimated"}
_CAUSES = {
    None: "",
    "plain": " (too little texture)",
    "unsteady": " (blur, water or movers fill the picture)",
    "blank": " (blank)",
    "dissolve": " (in a dissolve)",
    "unrecognised": " (scene not recognised)",
}


def cuts(poses: Sequence[Pose]) -> list[int]:
    """The positions of the frames that begin another scene."""
    return [position for position, (before, pose) in enumerate(pairwise(poses), 1) if pose.scene != before.scene]


def findings(names: Sequence[str], poses: Sequence[Pose], shares: Sequence[float]) -> list[str]:
    """`shares` is each frame's share of foreground, and empty if the clip was only aligned."""
    starts, errors = cuts(poses), [pose.error for pose in poses if pose.error is not None]
    found = f"{counted(len(poses), 'frame')} in {counted(len({pose.scene for pose in poses}), 'scene')}"
    if starts:
        found += f", with {counted(len(starts), 'cut')} at {_listed([names[start] for start in starts])}"
    sentences = [f"{found}."]
    if errors:
        sentences.append(f"Median alignment error {np.median(errors):.2f} px.")
    if any(shares):
        moving = counted(sum(share > 0 for share in shares), "frame")
        sentences.append(f"Foreground in {moving}, {percentage(float(np.mean(shares)))} of all pixels.")
    elif shares:
        sentences.append(
            "No foreground. For a faint mover try --sensitivity 0.8, and for a small one --set lines=480; "
            "what never moves needs --masks, or fit on the empty scene and apply."
        )
    return sentences


def troubles(names: Sequence[str], poses: Sequence[Pose]) -> list[str]:
    """One sentence for each kind of frame whose result deserves a look."""
    kinds = {
        f"{outcome}{cause}": [(pose.status, pose.reason) == (status, reason) for pose in poses]
        for status, outcome in _OUTCOMES.items()
        for reason, cause in _CAUSES.items()
    }
    kinds["that no homography fits, as when driving forward, so expect errors"] = [not pose.planar for pose in poses]
    return [
        f"{counted(sum(flags), 'frame')} {kind}: {_listed([_span(names, *run) for run in runs(flags)])}."
        for kind, flags in kinds.items()
        if any(flags)
    ]


def runs(flags: Sequence[bool]) -> list[tuple[int, int]]:
    """The first and last position of each stretch of true flags."""
    stretches = (list(group) for flag, group in groupby(range(len(flags)), flags.__getitem__) if flag)
    return [(stretch[0], stretch[-1]) for stretch in stretches]


def percentage(share: float) -> str:
    """To one decimal, or to as many as a small share needs."""
    decimals = max(1, 1 - int(np.floor(np.log10(100 * share)))) if share > 0 else 0
    return f"{share:.{decimals}%}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _span(names: Sequence[str], first: int, last: int) -> str:
    return names[first] if first == last else f"{names[first]} to {names[last]}"


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - MOST_LISTED} more" if len(items) > MOST_LISTED else ""
    return ", ".join(items[:MOST_LISTED]) + more
