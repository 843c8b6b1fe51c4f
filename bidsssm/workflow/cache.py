"""The results of steps on disk. Each step's folder is whole or absent.

nipype's own hashing misses changes of code, of arrays and of files that keep their size and
time, so a step's name is its key, and nipype is given only the steps that have no result yet.
"""

import json
import mmap
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bidsssm.estimators.wide import release
from bidsssm.images.preparation import ScanStore
from bidsssm.pipeline.steps import Step

_SIZES = "sizes.json"


def scan_store(work: Path) -> ScanStore:
    return ScanStore(work / "scans")


@dataclass(frozen=True)
class StoredResults:
    folder: Path

    @classmethod
    def of(cls, step: Step, work: Path) -> "StoredResults":
        return cls(work / "steps" / step.name)

    @property
    def files(self) -> Path:
        return self.folder / "files"

    def save(self, name: str, value: object) -> None:
        with (self.folder / f"{name}.pickle").open("wb") as file:
            _Pickler(file, self.folder).dump(value)

    def load(self, name: str) -> Any:
        with (self.folder / f"{name}.pickle").open("rb") as file:
            return _Unpickler(file, self.folder).load()

    @property
    def is_whole(self) -> bool:
        """Scratch disks purge old files one by one, so the folder alone proves nothing."""
        try:
            sizes = json.loads((self.folder / _SIZES).read_text("utf-8"))
            return all((self.folder / name).stat().st_size == size for name, size in sizes.items())
        except (OSError, ValueError):
            return False

    def become(self, final: "StoredResults") -> None:
        """A step fills a draft, which takes the place of its results when it has ended."""
        paths = filter(Path.is_file, self.folder.rglob("*"))
        sizes = {path.relative_to(self.folder).as_posix(): path.stat().st_size for path in paths}
        (self.folder / _SIZES).write_text(json.dumps(sizes), "utf-8")
        try:
            self.folder.rename(final.folder)
        except OSError:
            if not final.is_whole:  # otherwise another job was quicker
                raise


class _Pickler(pickle.Pickler):
    """A matrix that is too large for memory gets a file of its own, which the next step maps."""

    def __init__(self, file: BinaryIO, folder: Path) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._folder = folder

    def persistent_id(self, value: object) -> object:
        if not (isinstance(value, np.ndarray) and isinstance(value.base, mmap.mmap)):
            return None
        path = self._folder / f"matrix{id(value)}"
        if not path.exists():
            with path.open("wb") as file:
                for row in value:
                    file.write(row.data)
                    release(value)
        return path.name, value.shape, value.dtype.str


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO, folder: Path) -> None:
        super().__init__(file)
        self._folder = folder

    def persistent_load(self, pid: Any) -> Any:
        name, shape, dtype = pid
        with (self._folder / name).open("rb") as file:
            return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
