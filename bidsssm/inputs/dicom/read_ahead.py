"""Reading the voxels of many series side by side."""

import multiprocessing
from collections.abc import Callable, Sequence
from dataclasses import replace

import nibabel as nib

from bidsssm.core.errors import InputError
from bidsssm.inputs.dicom.export_files import ExportFiles
from bidsssm.inputs.dicom.series import Series

_SERIES_A_PROCESS = 4  # at least, or it takes longer to start than it saves


def read_ahead(series: Sequence[Series], processes: int, meanwhile: Callable[[], None]) -> None:
    """One that cannot be read is left as it is, and is refused when its image is asked for."""
    count = min(processes, len(series) // _SERIES_A_PROCESS)
    if count < 2:
        return
    unopened = [replace(each, files=ExportFiles(each.files.path)) for each in series]
    with multiprocessing.Pool(count) as pool:
        reading = pool.map_async(_images, [unopened[start::count] for start in range(count)])
        meanwhile()
        for start, images in enumerate(reading.get()):
            for each, image in zip(series[start::count], images, strict=True):
                each.read_ahead = image
        pool.close()
        pool.join()


def _images(series: list[Series]) -> list[nib.Nifti1Image | None]:
    opened = {each.files.path: each.files for each in series}  # a zip's index is read once
    images: list[nib.Nifti1Image | None] = []
    for each in series:
        try:
            images.append(replace(each, files=opened[each.files.path]).image())
        except InputError:
            images.append(None)
    return images
