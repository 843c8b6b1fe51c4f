"""The files of an export, on the disk or in zips, which are never unpacked."""

import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

import pydicom

from bidsssm.core.errors import InputError, Problems, refusal

DEEPEST_ZIP = 2  # a zip of zips
MOST_FILES = 1_000_000
MOST_ZIP_GB = 200
MOST_FILE_GB = 2  # of one file in a zip, which is held in memory
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError)
_GB = 2**30
_SMALL_BYTES = 2**26
_MOST_PACKING = 300  # no larger file of scans shrinks so many times
_PREAMBLE = 128
# Older scanners write no preamble, and start with a tag of the group 2 or 8.
_FIRST_TAGS = (b"\x02\x00\x00\x00", b"\x02\x00\x01\x00", b"\x08\x00", b"\x00\x08")
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ENCRYPTED = 0x1
_UNPACK = "Unpack it, and give the folder."


def starts_as_dicom(stream: IO[bytes]) -> bool:
    start = stream.read(_PREAMBLE + 4)
    stream.seek(0)
    return start[_PREAMBLE:] == b"DICM" or start.startswith(_FIRST_TAGS)


def is_export(path: Path) -> bool:
    """A folder, a zip, a DICOMDIR or a DICOM file, and so no NIfTI or Analyze image."""
    if path.is_dir():
        return True
    if not path.is_file() or path.with_suffix(".hdr").exists() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as stream:
        return _is_zip(path.name) or starts_as_dicom(stream)


def _is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


class Member(NamedTuple):
    file: Path
    inside: tuple[int, ...] = ()  # its place in that zip, and in each zip within


@dataclass
class ExportFiles:
    path: Path
    damaged: Problems = field(
        default_factory=Problems
    )  # zips, which keep no others from being read
    _open_zips: dict[Member, zipfile.ZipFile] = field(default_factory=dict)
    _count: int = 0
    _bytes: int = 0

    def members(self) -> Iterator[Member]:
        """In the order of their names."""
        for file in self._on_disk():
            if _is_zip(file.name):
                yield from self._in_zip(Member(file))
            else:
                yield Member(file)

    def open(self, member: Member) -> IO[bytes]:
        if not member.inside:
            return member.file.open("rb")
        archive = self._zip(Member(member.file, member.inside[:-1]))
        # pydicom reads a few bytes at a time, and steps back, which is slow in a packed stream.
        return io.BufferedReader(archive.open(archive.filelist[member.inside[-1]]), 2**13)  # type: ignore[type-var]

    def read(self, member: Member) -> bytes:
        """All of it, so that a zip's checksum is compared."""
        with self.open(member) as stream:
            return stream.read()

    def check_listed(self, members: list[Member]) -> None:
        """The DICOMDIRs of a folder or a zip show whether it was copied whole."""
        listed = 0
        for member in members:
            if self._name(member).upper() == "DICOMDIR":
                with suppress(Exception):  # it is not needed, so its own damage is no matter
                    listed += len(_names_in(io.BytesIO(self.read(member))))
        if listed > len(members):
            cause = f"has {len(members)} files, and its DICOMDIR lists {listed}"
            remedy = "Copy it again, or remove the DICOMDIR if the rest is not wanted."
            self.damaged.add(self.path, cause, remedy)

    def _name(self, member: Member) -> str:
        """Empty within an inner zip, which would have to be read again."""
        if len(member.inside) == 1:
            return Path(self._zip(Member(member.file)).filelist[member.inside[0]].filename).name
        return "" if member.inside else member.file.name

    def _on_disk(self) -> list[Path]:
        if self.path.is_dir():
            return _below(self.path)
        if self.path.stem.upper() == "DICOMDIR":
            return _listed_in(self.path)
        return [self.path]

    def _in_zip(self, member: Member) -> Iterator[Member]:
        if len(member.inside) == DEEPEST_ZIP:
            cause = f"holds zips that are nested more than {DEEPEST_ZIP} deep"
            raise refusal(member.file, cause, _UNPACK)
        try:
            entries = self._zip(member).filelist
        except InputError as error:
            self.damaged.extend(error)
            return
        self._check_sizes(member.file, entries)
        for number, entry in sorted(enumerate(entries), key=lambda each: each[1].filename):
            inner = Member(member.file, (*member.inside, number))
            if entry.is_dir() or entry.filename.startswith("__MACOSX/"):
                continue
            if _is_zip(entry.filename):
                yield from self._in_zip(inner)
            else:
                yield inner

    def _check_sizes(self, file: Path, entries: list[zipfile.ZipInfo]) -> None:
        total = sum(entry.file_size for entry in entries)
        self._count += len(entries)
        self._bytes += total
        if self._count > MOST_FILES or self._bytes > MOST_ZIP_GB * _GB:
            cause = f"holds more than {MOST_FILES:,} files or {MOST_ZIP_GB} GB"
            raise refusal(file, cause, "Export fewer people at a time.")
        if any(entry.file_size > MOST_FILE_GB * _GB for entry in entries):
            raise refusal(file, f"holds a file of more than {MOST_FILE_GB} GB", _UNPACK)
        for entry in entries:
            if entry.file_size > max(_SMALL_BYTES, _MOST_PACKING * entry.compress_size):
                cause = f"holds a file that is over {_MOST_PACKING} times larger when unpacked"
                raise refusal(file, cause, "That is no scan. Export the study again.")
            if entry.flag_bits & _ENCRYPTED:
                raise refusal(file, "is protected by a password", _UNPACK)
            if entry.compress_type not in _METHODS:
                raise refusal(file, "is packed by a method that Python cannot read", _UNPACK)

    def _zip(self, member: Member) -> zipfile.ZipFile:
        if member in self._open_zips:
            return self._open_zips[member]
        try:
            archive = zipfile.ZipFile(
                io.BytesIO(self.read(member)) if member.inside else member.file
            )
        except (*_ZIP_ERRORS, NotImplementedError, ValueError):
            cause = f"{'holds' if member.inside else 'is'} a damaged or incomplete zip"
            raise refusal(member.file, cause, "Copy or export it again.") from None
        # A zip within a zip is in memory, so only the outer one stays open beside it.
        outer = {key: kept for key, kept in self._open_zips.items() if key == Member(member.file)}
        self._open_zips = outer | {member: archive}
        return archive


def _below(folder: Path) -> list[Path]:
    return sorted(filter(Path.is_file, folder.rglob("*")))


def _names_in(dicomdir: Path | io.BytesIO) -> list[str]:
    records = pydicom.dcmread(dicomdir).DirectoryRecordSequence
    listed = [record["ReferencedFileID"] for record in records if "ReferencedFileID" in record]
    return ["/".join(each.value) if each.VM > 1 else str(each.value) for each in listed]


def _listed_in(dicomdir: Path) -> list[Path]:
    """A disc's names are in capitals, and some systems show them in lower case."""
    try:
        names = _names_in(dicomdir)
    except Exception:  # a damaged file fails in a way of its own
        raise _unlisted(dicomdir, "is damaged") from None
    folder = dicomdir.parent
    tops = {name.partition("/")[0].casefold() for name in names}
    beside = [path for path in folder.iterdir() if path.name.casefold() in tops]
    files = [file for path in beside for file in (_below(path) if path.is_dir() else [path])]
    by_name = {file.relative_to(folder).as_posix().casefold(): file for file in files}
    if absent := [name for name in names if name.casefold() not in by_name]:
        raise _unlisted(dicomdir, f"lists {len(names)} files, of which {len(absent)} are not there")
    return [by_name[name.casefold()] for name in names]


def _unlisted(dicomdir: Path, cause: str) -> InputError:
    return refusal(dicomdir, cause, "Copy the export again, or remove this and give its folder.")
