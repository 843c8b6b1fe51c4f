"""A time window over frames, for dynamic images and time-activity curves alike."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bidsssm.core.errors import listing, refusal
from bidsssm.estimators.arrays import Floats

Window = tuple[float, float]

FRAME_KEYS = ("FrameTimesStart", "FrameDuration")
_LEAST_COVERED = 0.95
_SAME_SPAN_MINUTES = 0.1


class Frames(NamedTuple):
    """Starts and ends in seconds."""

    starts: Floats
    ends: Floats

    @property
    def span(self) -> Window:
        return float(self.starts[0] / 60), float(self.ends[-1] / 60)

    def weights(self, window: Window, where: Path) -> Floats:
        """Each frame's share of the window, by how much of its duration lies inside."""
        start, end = 60 * np.array(window)
        inside = (np.minimum(self.ends, end) - np.maximum(self.starts, start)).clip(0)
        if inside.sum() < _LEAST_COVERED * (end - start):
            cause = (
                f"its frames run from {self.span[0]:g} to {self.span[1]:g} min, and cover "
                f"{inside.sum() / (end - start):.0%} of the window {window[0]:g} to "
                f"{window[1]:g} min"
            )
            raise refusal(where, cause, "Choose a `window`, in minutes, that every scan covers.")
        return inside / inside.sum()


def checked_frames(starts: Floats, ends: Floats, where: Path) -> Frames:
    if not (len(starts) and (ends > starts).all() and (starts[1:] >= ends[:-1] - 1).all()):
        cause = "has frame times that are missing, overlap or run backward"
        raise refusal(where, cause, "Give each frame's start and length in seconds, in order.")
    return Frames(starts, ends)


def sidecar_frames(sidecar: dict[str, Any], count: int, where: Path) -> Frames:
    try:
        starts, lengths = (np.array(sidecar[key], dtype=float).reshape(count) for key in FRAME_KEYS)
    except (KeyError, TypeError, ValueError):
        cause = f"has {count} frames, but its sidecar does not give as many frame times"
        remedy = "Put FrameTimesStart and FrameDuration in the .json file of the same name."
        raise refusal(where, cause, remedy) from None
    return checked_frames(starts, starts + lengths, where)


def whole_span(frames: dict[Path, Frames], where: str) -> tuple[Window, str]:
    """The window when none is chosen, which needs all scans to be equally long, and a note."""
    spans = {path: found.span for path, found in frames.items()}
    if np.ptp(list(spans.values()), axis=0).max() > _SAME_SPAN_MINUTES:
        examples = {f"{start:g} to {end:g} min": path for path, (start, end) in spans.items()}
        cause = "the scans are of unequal length: " + listing(
            (f"{span} ({path.name})" for span, path in examples.items()), 4
        )
        raise refusal(where, cause, "Choose a `window` = [start, end], in minutes, that all cover.")
    start, end = next(iter(spans.values()))
    note = f"No time window was chosen, so all of {start:g} to {end:g} min is averaged."
    return (start, end), note
