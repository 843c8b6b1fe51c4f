"""The real data at a size at which every benchmark is quick."""

import shutil
from pathlib import Path

import nibabel as nib


def write_coarse_copy(data: Path, copy: Path) -> None:
    """The scans of `fdg-ad` keep every second voxel. The other datasets are tables."""
    shutil.copytree(data, copy, copy_function=shutil.copyfile, dirs_exist_ok=True)
    for path in copy.glob("fdg-ad/sub-*/pet/*.nii.gz"):
        nib.load(data / path.relative_to(copy)).slicer[::2, ::2, ::2].to_filename(path)
