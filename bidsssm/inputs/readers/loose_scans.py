"""Scans that lie in no dataset, as a table of scans: files, DICOM series and nibabel images."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.spatialimages import SpatialImage

from bidsssm.core.cohort import SEX_HEADERS
from bidsssm.core.errors import ExitCode, Problems, refusal
from bidsssm.images.nifti import ImageFile, LoadedImage
from bidsssm.inputs.dicom.name_and_number import Identity
from bidsssm.inputs.dicom.series import Series
from bidsssm.inputs.features.file_choice import is_among
from bidsssm.inputs.features.smoothness import width_of
from bidsssm.inputs.features.tracers import settled_tracer
from bidsssm.inputs.files import entities_in_name
from bidsssm.inputs.identifiers import Key, bids_id, neutral_label
from bidsssm.inputs.identity import header_warnings
from bidsssm.inputs.loose.images import LooseImage, digest_of, open_images, sidecar_beside
from bidsssm.inputs.loose.import_settings import IMAGE_SUFFIXES, Stated
from bidsssm.inputs.readers.dataset_files import files_in_datasets
from bidsssm.inputs.readers.listed_tracers import with_listed_tracers
from bidsssm.inputs.scan_table import ScanFile, ScanTable
from bidsssm.inputs.tables.facts import Facts


@dataclass(frozen=True)
class LooseScan:
    """One that is open, and has no key yet."""

    path: Path | None  # None for an image that was made in memory
    image: Path | SpatialImage
    sidecar: dict[str, Any]
    voxel_digest: Callable[[], str] = str
    facts: dict[str, str] = field(default_factory=dict)  # from a DICOM header
    identity: Identity | None = None  # likewise
    pipeline: str = ""  # that made the dataset in which it lies

    @property
    def is_dicom(self) -> bool:
        return self.identity is not None

    def label(self) -> str:
        """For a person whom nothing else may name."""
        return neutral_label(self.voxel_digest())

    @property
    def named(self) -> dict[str, str]:
        """The entities of its file's name, if that starts as one of BIDS does."""
        if self.path is None or self.is_dicom or not self.path.name.startswith("sub-"):
            return {}
        return entities_in_name(self.path.name)

    @property
    def named_key(self) -> Key | None:
        person = bids_id("sub", self.named.get("subject", ""))
        return (person, bids_id("ses", self.named.get("session", ""))) if person else None


def open_scans(sources: Sequence[Path | SpatialImage | Series], stated: Stated) -> list[LooseScan]:
    """A NIfTI file stays where it is. Any other format is converted, and held in memory."""
    stored = [source for source in sources if not isinstance(source, SpatialImage)]
    opened = []
    problems = Problems()
    for image in open_images(stored, stated, may_inherit=True):
        with problems.collect():
            opened.append(_from_file(image))
    problems.raise_any()
    in_turn = iter(opened)
    scans = [
        _from_memory(source) if isinstance(source, SpatialImage) else next(in_turn)
        for source in sources
    ]
    in_datasets = files_in_datasets(scan.path for scan in scans if scan.path and scan.named)
    for number, scan in enumerate(scans):
        if scan.path and (file := in_datasets.get(scan.path)):
            scans[number] = replace(scan, sidecar=file.sidecar, pipeline=file.pipeline)
    return scans


def _from_file(loose: LooseImage) -> LooseScan:
    sidecar = loose.sidecar if loose.identity else sidecar_beside(loose.path)
    if loose.is_plain_nifti:
        return LooseScan(loose.path, loose.path.absolute(), sidecar, loose.voxel_digest)
    image = loose.as_nifti()
    digest = partial(str, digest_of(image))
    if (
        not loose.identity
    ):  # through its bytes, so that the voxels are scaled as those of a file are
        image = nib.Nifti1Image.from_bytes(image.to_bytes())
    return LooseScan(loose.path, image, sidecar, digest, loose.facts, loose.identity)


def _from_memory(image: SpatialImage) -> LooseScan:
    """One that was loaded from a file is known by that file's name and sidecar."""
    _check_cache(image)
    if (filename := image.get_filename()) is None:
        return LooseScan(None, image, {})
    return LooseScan(Path(filename), image, sidecar_beside(Path(filename)))


def _check_cache(image: SpatialImage) -> None:
    """nibabel keeps what `get_fdata` gave, so an edit of that leaves two sets of voxels."""
    if not image.in_memory or image.get_data_dtype().kind not in "iuf":
        return
    cached = image.get_fdata(caching="unchanged")
    if not np.allclose(cached, np.asarray(image.dataobj), rtol=1e-5, atol=0, equal_nan=True):
        cause = "was edited in memory, so get_fdata() and dataobj have different voxels"
        remedy = "Make a new image of those that you mean, as in Nifti1Image(voxels, image.affine)."
        raise refusal(image.get_filename() or "An image", cause, remedy)


def table_of_scans(
    scans: Sequence[LooseScan],
    keys: Sequence[Key],
    *,
    uris: Sequence[str],
    facts: Facts,
    stated: Stated,
    session_order: tuple[str, ...] = (),
) -> ScanTable:
    files = []
    problems = Problems()
    for scan, key, uri in zip(scans, keys, uris, strict=True):
        with problems.collect():
            files.append(_scan_file(scan, key, uri, stated))
    problems.raise_any()
    return ScanTable(
        name="this site",
        origin="the scans",
        facts=facts,
        files=with_listed_tracers(files, facts),
        session_order=session_order,
        warnings=tuple(_header_warnings(scans, keys, facts)),
    )


def _header_warnings(scans: Sequence[LooseScan], keys: Sequence[Key], facts: Facts) -> list[str]:
    if not any(scan.facts for scan in scans):
        return []
    typed = {name: facts.text(name, keys) for name in ("age", *SEX_HEADERS) if facts.holds(name)}
    warnings = []
    for row, (scan, key) in enumerate(zip(scans, keys, strict=True)):
        warnings += header_warnings(key, {name: typed[name][row] for name in typed}, scan.facts)
    return warnings


def _scan_file(scan: LooseScan, key: Key, uri: str, stated: Stated) -> ScanFile:
    label = f"the scan of {' '.join(key).strip()}"
    path = scan.path or Path(label)
    has_bids_name = scan.named.get("suffix") in (*IMAGE_SUFFIXES, stated.entities["suffix"])
    entities = dict(stated.entities)
    if has_bids_name:
        is_of_that_kind = scan.named["suffix"] == entities["suffix"]
        entities = {"datatype": entities["datatype"]} if is_of_that_kind else {}
        entities |= scan.named
    entities.pop("space", None)
    if space := _space(scan, path, stated, has_bids_name=has_bids_name):
        entities["space"] = space
    sidecar = dict(scan.sidecar)
    if stated.smoothed_fwhm is not None:
        recorded = width_of(str(sidecar.get("SmoothingFWHM", entities.get("fwhm"))))
        if recorded not in (None, stated.smoothed_fwhm):
            cause = (
                f"is recorded as smoothed by {recorded:g} mm, and is said to be by "
                f"{stated.smoothed_fwhm:g} mm"
            )
            raise refusal(path, cause, "Correct one of them.", ExitCode.USAGE)
        sidecar["SmoothingFWHM"] = stated.smoothed_fwhm
    named_tracer = entities.pop("tracer", "")
    if stated.tracer and named_tracer and not is_among("tracer", named_tracer, stated.tracer):
        cause = f"is of {named_tracer} by its name, and is said to be of {stated.tracer}"
        raise refusal(path, cause, "Give scans of one tracer.")
    if tracer := settled_tracer(path, stated.tracer or named_tracer, sidecar.get("TracerName")):
        sidecar["TracerName"] = tracer
    return ScanFile(
        key=key,
        image=_image_file(scan, label),
        path=path,
        name="it",
        uri=uri,
        entities=entities,
        has_bids_name=has_bids_name,
        pipeline=scan.pipeline,
        read_sidecar=sidecar.copy,
    )


def _space(scan: LooseScan, path: Path, stated: Stated, *, has_bids_name: bool) -> str | None:
    """None for a native scan. Any scan may be called that, and is then normalised here."""
    named = scan.named.get("space")
    if stated.is_native:
        return None
    if stated.space is None and not (named or has_bids_name or scan.is_dicom):
        remedy = 'Name their template, as in space="IXI549Space", or say space="native".'
        raise refusal("`space`", "is needed for images", remedy, ExitCode.USAGE)
    if stated.space and named and not is_among("space", named, stated.space):
        cause = f"is in {named} space by its name, and is said to be in {stated.space}"
        raise refusal(path, cause, "Give scans of one space.")
    return named or stated.space


def _image_file(scan: LooseScan, label: str) -> ImageFile:
    if isinstance(scan.image, Path):
        return scan.image
    # The cache must know a converted file again. An image in memory is never cached.
    voxels = scan.voxel_digest() or str(id(scan.image))
    header = scan.image.header.binaryblock if isinstance(scan.image, nib.Nifti1Image) else b""
    return LoadedImage(label, scan.image, f"{voxels} {hashlib.sha256(header).hexdigest()}")
