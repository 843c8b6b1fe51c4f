"""A time window over frames, for dynamic images and time-activity curves alike."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bidsssm.core.errors import InputError, listing, refusal
from bidsssm.core.features import FileRecipe
from bidsssm.estimators.types import Bools, Floats

Window = tuple[float, float]
FRAME_KEYS = ("FrameTimesStart", "FrameDuration")
_LEAST_COVERED = 0.95
_SAME_START_SECONDS = 60
_OTHER_PHASE = 2.0  # the ratio of two scans' times after the injection
_LEAST_SEEN = 0.4  # of a value's signal, for the frames that have it to stand in for the others
_SAME_SPAN_MINUTES = 0.1
_FLOW_MINUTES = 15  # frames that centre on an earlier time mostly show blood flow
_DICOM_READERS = ("dcm2niix", "bidsssm")


class Frames(NamedTuple):
    """Starts and ends in seconds, on a clock whose zero is `injection` seconds before that."""

    starts: Floats
    ends: Floats
    injection: float = 0

    def from_injection(self) -> "Frames":
        return Frames(self.starts - self.injection, self.ends - self.injection)

    def on_clock_of(self, recipe: FileRecipe) -> "Frames":
        """Counted from the injection, unless the recipe's window is on these frames' clock."""
        if not recipe.window_from_injection and recipe.window and self.covers(recipe.window):
            return self
        return self.from_injection()

    @property
    def span(self) -> Window:
        return float(self.starts[0] / 60), float(self.ends[-1] / 60)

    def covers(self, window: Window) -> bool:
        start, end = window
        return bool(self._inside(window).sum() >= _LEAST_COVERED * 60 * (end - start))

    def _inside(self, window: Window) -> Floats:
        """The seconds of each frame that lie in the window."""
        start, end = 60 * np.array(window)
        return (np.minimum(self.ends, end) - np.maximum(self.starts, start)).clip(0)

    def weights(self, window: Window, where: Path) -> Floats:
        """Each frame's share of the window, by how much of its duration lies inside."""
        inside = self._inside(window)
        if not self.covers(window):
            first, last = self.span
            start, end = window
            covered = inside.sum() / 60 / (end - start)
            cause = (
                f"its frames run from {first:g} to {last:g} min, and cover "
                f"{covered:.0%} of the window {start:g} to {end:g} min"
            )
            remedy = "Choose a `window`, in minutes after the injection, that every scan covers."
            raise refusal(where, cause, remedy)
        return inside / inside.sum()


def checked_frames(starts: Floats, ends: Floats, sidecar: dict[str, Any], where: Path) -> Frames:
    """Of times in seconds, which must run forward. The sidecar may say when the injection was."""
    if not (len(starts) and (ends > starts).all() and (starts[1:] >= ends[:-1] - 1).all()):
        cause = "has frame times that are missing, overlap or run backward"
        raise refusal(where, cause, "Give each frame's start and length in seconds, in order.")
    injection = sidecar.get("InjectionStart")
    if isinstance(injection, int | float) and abs(injection) > _SAME_START_SECONDS:
        return Frames(starts, ends, float(injection))
    return Frames(starts, ends)


def sidecar_frames(sidecar: dict[str, Any], count: int, where: Path) -> Frames:
    """The times of an image's `count` frames, as its sidecar gives them."""
    try:
        starts, lengths = (np.array(sidecar[key], dtype=float).reshape(count) for key in FRAME_KEYS)
    except (KeyError, TypeError, ValueError):
        cause = f"has {count} frames, but its sidecar does not give as many frame times"
        remedy = "Put FrameTimesStart and FrameDuration in the .json file of the same name."
        raise refusal(where, cause, remedy) from None
    return checked_frames(starts, starts + lengths, sidecar, where)


def stated_window(
    sidecar: dict[str, Any], where: Path, recipe: FileRecipe | None = None
) -> Window | None:
    """The minutes after the injection that a static scan averages, if its sidecar says."""
    try:
        count = np.size(sidecar.get(FRAME_KEYS[0], []))
        if count == 1 and lacks_injection(sidecar):
            return None
        frames = sidecar_frames(sidecar, count, where)
        return (frames.on_clock_of(recipe) if recipe else frames.from_injection()).span
    except InputError:
        return None


def lacks_injection(sidecar: dict[str, Any]) -> bool:
    """Whether its times count from the start of the scan, which may be any time after that."""
    return "InjectionStart" not in sidecar and sidecar.get("ConversionSoftware") in _DICOM_READERS


def minutes_covered(sidecar: dict[str, Any]) -> Frames | None:
    """Counted from the injection, of a sidecar that is known to be in order."""
    if "InjectionStart" not in sidecar:
        return None
    return sidecar_frames(sidecar, len(sidecar[FRAME_KEYS[0]]), Path()).from_injection()


def is_early(window: Window) -> bool:
    return sum(window) / 2 < _FLOW_MINUTES


def is_other_phase(window: Window, usual: Window) -> bool:
    """Clinics' uptake times vary, but early frames show blood flow and late ones the target."""
    return not 1 / _OTHER_PHASE < sum(window) / (sum(usual) or 1) < _OTHER_PHASE


def chosen_window(
    window: Window | None, frames: dict[Path, Frames], where: str
) -> tuple[Window | None, list[str]]:
    """The minutes after the injection to average, and notes on how they were read."""
    late = {times.injection / 60 for times in frames.values()}
    from_injection = {path: times.from_injection() for path, times in frames.items()}
    if window is None and frames:
        return _whole_span(from_injection, where)
    if window is None or not any(late):
        return window, []
    if len(late) == 1 and not any(times.covers(window) for times in from_injection.values()):
        start, end = np.subtract(window, late.pop()).tolist()
        note = (
            f"The window was read on the frames' clock: {start:g} to {end:g} min after injection."
        )
        if all(times.covers(window) for times in frames.values()):
            return (start, end), [note]
    return window, ["The window counts from the injection, which is not at the frames' time zero."]


def _whole_span(frames: dict[Path, Frames], where: str) -> tuple[Window, list[str]]:
    """The window when none is chosen, which needs all scans to be equally long, and a note."""
    spans = {path: times.span for path, times in frames.items()}
    if np.ptp(list(spans.values()), axis=0).max() > _SAME_SPAN_MINUTES:
        examples = {f"{start:g} to {end:g} min": path for path, (start, end) in spans.items()}
        lengths = [f"{span} ({path.name})" for span, path in examples.items()]
        cause = f"the scans are of unequal length: {listing(lengths, 4)}"
        raise refusal(where, cause, "Choose a `window` = [start, end], in minutes, that all cover.")
    start, end = next(iter(spans.values()))
    note = f"No time window was chosen, so all of {start:g} to {end:g} min is averaged."
    return (start, end), [note]


def _frame_level(frame: Floats, measured: Bools, total: Floats, seen: Floats) -> float:
    """A frame against the average so far, `total / seen`, where both have values."""
    both = measured & (seen > 0)
    so_far = (total[both] / seen[both]).sum() if both.any() else 0
    if so_far > 0:
        return max(frame[both].sum() / so_far, 1e-9)
    return 1.0 if measured.any() else 0.0


def average_frames(
    frames: Iterable[tuple[float, Floats]], faint: float = 0
) -> tuple[Floats, float]:
    """The weighted sum of (weight, frame) pairs, in which zero and NaN are not measured.

    Nor is what interpolation leaves of a zero: a value under the share `faint` of its frame's
    maximum. Motion correction leaves slices empty in some frames. There the other frames stand in,
    at the level of the whole. Also gives the share of the signal that was made up in this way.
    """
    total = seen = np.zeros(())
    expected = 0.0
    for weight, frame in frames:
        measured = np.isfinite(frame) & (np.abs(frame) > faint * np.fmax.reduce(frame, axis=None))
        level = _frame_level(frame, measured, total, seen)
        total = total + weight * np.where(measured, frame, 0)
        seen = seen + weight * level * measured
        expected += weight * level
    enough = (seen >= _LEAST_SEEN * expected) & (seen > 0)
    whole = np.divide(expected * total, seen, out=np.full(total.shape, np.nan), where=enough)
    made_up = np.nansum(np.abs(whole - total)) / (np.nansum(np.abs(whole)) or 1)
    return whole, float(made_up)
