"""A pattern from other software: its weights, mask and mean, as NIfTI or Analyze images."""

import hashlib
import re
from pathlib import Path

import nibabel as nib
import numpy as np

from bidsssm.core.errors import ExitCode, refusal
from bidsssm.core.spaces import Grid, VoxelSpace
from bidsssm.estimators.types import Floats
from bidsssm.images.nifti import LoadedImage, read_volume, reading
from bidsssm.images.preparation import resample
from bidsssm.inputs.loose.images import LooseImage, open_image
from bidsssm.inputs.masks_and_atlases import read_mask
from bidsssm.methods.calibrate.settings import CalibrateSettings
from bidsssm.model.schema import LegacyPattern


def read_legacy(settings: CalibrateSettings, scans: Grid) -> LegacyPattern:
    """`scans` is the grid of the local scans."""

    def opened(name: str) -> LoadedImage:
        return _opened(Path(name), settings.orientation, scans)

    path = Path(settings.weights or "")
    weights, grid = read_volume(opened(str(path)))
    mask = np.isfinite(weights) & (weights != 0)
    if settings.mask:
        mask &= read_mask(opened(settings.mask), grid)
    if mask.sum() < 3 or np.ptp(weights[mask]) == 0:
        raise refusal(path, "holds no pattern: its weights do not vary", "Give the weights' image.")
    values, counts = np.unique(weights[mask], return_counts=True)
    if not settings.mask and mask.all() and counts.max() > 0.2 * mask.size:
        # A z-scored image turns its background into one constant.
        mask &= weights != values[counts.argmax()]
    profile = None
    if settings.mean_profile:
        volume, profile_grid = read_volume(opened(settings.mean_profile))
        profile = np.nan_to_num(
            resample(np.where(volume == 0, np.nan, volume), profile_grid, grid)[mask]
        )
    name = re.sub(r"\.(nii|img|hdr)(\.gz)?$", "", path.name, flags=re.IGNORECASE)
    of_voxels = path.with_suffix(".img") if path.suffix == ".hdr" else path
    checksum = hashlib.sha256((of_voxels if of_voxels.exists() else path).read_bytes()).hexdigest()
    return LegacyPattern(name, checksum, VoxelSpace(grid=grid, mask=mask), weights[mask], profile)


def _opened(path: Path, orientation: str | None, scans: Grid) -> LoadedImage:
    file = open_image(path, orientation)
    if not (file.records_sides or orientation):
        remedy = (
            'State it: `orientation` = "radiological" if the first voxel of a row is on the '
            'patient\'s right, as in SPM, or "neurological".'
        )
        raise refusal(path, "does not record which side is left", remedy, ExitCode.USAGE)
    affine = file.affine if _has_an_origin(file) else _where_the_scans_are(file, scans)
    with reading(path):
        image = nib.Nifti1Image(file.image.dataobj, affine)
    return LoadedImage(str(path), image, "")


def _has_an_origin(file: LooseImage) -> bool:
    """Without one, nibabel takes the middle of the box, which is 2 cm from that of MNI space."""
    if file.records_sides:
        return True
    if isinstance(file.image, nib.Nifti1Pair):
        return False
    has_matrix = Path(file.image.file_map["mat"].filename).exists()
    return has_matrix or bool(file.image.header["origin"][:3].any())


def _where_the_scans_are(file: LooseImage, scans: Grid) -> Floats:
    """An image of the scans' own size is taken to fill their box."""
    shape = file.image.shape[:3]
    is_like = np.allclose(np.abs(file.affine[:3, :3]), np.abs(scans.matrix[:3, :3]), atol=1e-3)
    if shape != tuple(scans.shape) or not is_like:
        cause = (
            "has no origin in its header, and is not of the scans' size, so its place is unknown"
        )
        remedy = "Set its origin in SPM, or reslice it to the grid of the scans."
        raise refusal(file.path, cause, remedy)
    middle = (np.array(shape) - 1) / 2
    affine = file.affine.copy()
    affine[:3, 3] = scans.millimetres(middle) - affine[:3, :3] @ middle
    return affine
