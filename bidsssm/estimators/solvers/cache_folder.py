"""Where the solvers' machine code is kept. numba needs a folder that it can write to."""

import atexit
import functools
import hashlib
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

_SOLVERS = Path(__file__).parent


@functools.cache
def cache_folder() -> Path | None:
    """None if there is nowhere to write. Call it before forking, so that workers share a copy."""
    # A solver holds copies of those it calls, but numba watches only the solver's own file.
    sources = b"".join(path.read_bytes() for path in sorted(_SOLVERS.glob("*.py")))
    name = f"solvers-{hashlib.sha256(sources).hexdigest()[:12]}"
    for place in _places():
        folder = place / name
        if _is_writable(folder):
            return folder
        with suppress(OSError):
            if any(folder.iterdir()):
                return _private_copy(folder)
    return None


def _places() -> list[Path]:
    given = os.environ.get("NUMBA_CACHE_DIR")
    of_user = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    usual = [_SOLVERS / "__pycache__", of_user / "bidsssm"]
    return [Path(given), *usual] if given else usual


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _private_copy(folder: Path) -> Path:
    """Of one that was filled for all users, as in the container image."""
    copy = Path(tempfile.mkdtemp(prefix="bidsssm-solvers-"))
    atexit.register(shutil.rmtree, copy, ignore_errors=True)
    for path in filter(Path.is_file, folder.rglob("*")):
        target = copy / path.relative_to(folder)
        target.parent.mkdir(exist_ok=True)
        shutil.copyfile(path, target)  # without its mode, which may forbid writing
    return copy
