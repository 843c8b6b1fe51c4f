"""A unit of work, and the key that says whether its cached result still holds.

nipype's own hashing misses changes of code, of arrays and of files that keep their size and
time, so each node gets this key as its one hashed input.
"""

import functools
import hashlib
import json
import pickle
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import joblib
from threadpoolctl import threadpool_limits

import bidsssm
from bidsssm.core.errors import ExitCode, InputError, Problem

LIBRARIES = ("numpy", "scipy", "pandas", "nibabel", "numba", "matplotlib", "nipype", "pybids")
_DONE, _PROBLEMS = "done.json", "problems.pickle"


@functools.cache
def versions() -> dict[str, str]:
    return {"bidsssm": bidsssm.__version__} | {name: version(name) for name in LIBRARIES}


@functools.cache
def _code_hash() -> str:
    digest = hashlib.sha256(repr(versions()).encode())
    for path in sorted(Path(bidsssm.__file__).parent.rglob("*")):
        if path.suffix in (".py", ".html", ".css"):
            digest.update(path.read_bytes())
    return digest.hexdigest()


@dataclass(frozen=True, eq=False)
class Step:
    """`function(folder, upstream, *arguments)` fills its folder from those of the steps it needs.

    `upstream` is grouped as `needs` is. `files` are the inputs that the function opens itself.
    """

    name: str
    label: str
    function: Callable[..., None]
    arguments: tuple[Any, ...] = ()
    needs: tuple[tuple["Step", ...], ...] = ()
    files: tuple[Path, ...] = ()
    memory_gb: float = 0.4

    @functools.cached_property
    def key(self) -> str:
        # No tool can keep a file's ctime through an edit.
        stamps = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, self.files)]
        upstream = [[step.key for step in group] for group in self.needs]
        return joblib.hash((_code_hash(), self.function.__name__, self.arguments, stamps, upstream))


def in_order(steps: Iterable[Step]) -> list[Step]:
    """The steps and all that they need, each once and after its own needs."""

    def walk(step: Step) -> Iterator[Step]:
        for group in step.needs:
            for needed in group:
                yield from walk(needed)
        yield step

    return list({found.name: found for step in steps for found in walk(step)}.values())


def perform(task: Path, folder: Path) -> None:
    """Run a pickled step. What the user can fix is left in the folder, for the runner to tell."""
    function, upstream, arguments = pickle.loads(task.read_bytes())
    if not all(is_done(needed) for group in upstream for needed in group):
        return
    before = set(folder.rglob("*"))
    try:
        # One thread a step: the same sums in the same order, whatever runs beside it.
        with threadpool_limits(1):
            function(folder, upstream, *arguments)
        made = (path for path in set(folder.rglob("*")) - before if path.is_file())
        sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in made}
        (folder / "done.part").write_text(json.dumps(sizes), "utf-8")
        (folder / "done.part").replace(folder / _DONE)
    except InputError as error:
        (folder / _PROBLEMS).write_bytes(pickle.dumps(error.problems))
    except OSError as error:
        for path in set(folder.iterdir()) - before:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        (folder / _PROBLEMS).write_bytes(pickle.dumps([cannot_write(error, folder)]))


def cannot_write(error: OSError, fallback: Path) -> Problem:
    cause = f"cannot be written ({error.strerror or error})"
    remedy = "Free some space or check the permissions, then run the same command to resume."
    return Problem(str(error.filename or fallback), cause, remedy, ExitCode.CANNOT_WRITE)


def is_done(folder: Path) -> bool:
    """Whether a step finished, and all that it made is still whole."""
    try:
        sizes = json.loads((folder / _DONE).read_text("utf-8"))
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def finished_at(folder: Path) -> int | None:
    return (folder / _DONE).stat().st_mtime_ns if (folder / _DONE).exists() else None


def problems_of(folder: Path) -> list[Problem]:
    path = folder / _PROBLEMS
    return list(pickle.loads(path.read_bytes())) if path.exists() else []
