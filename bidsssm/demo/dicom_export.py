"""A simulated patient's study, as an archive would export it."""

import io
import zipfile
from collections.abc import Iterator

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from bidsssm.core.spaces import Grid
from bidsssm.estimators.types import Floats

_HIGHEST_STORED = 32_000
_PET = {"SOPClassUID": uid.PositronEmissionTomographyImageStorage, "Modality": "PT"}
_SERIES: dict[int, dict[str, object]] = {
    2: {"SOPClassUID": uid.CTImageStorage, "Modality": "CT", "SeriesDescription": "CT head"},
    3: _PET | {"SeriesDescription": "Brain AC", "CorrectedImage": ["DECY", "ATTN", "SCAT"]},
    4: _PET | {"SeriesDescription": "Brain NAC", "CorrectedImage": ["DECY"]},
}


def export_zip(scan: Floats, grid: Grid, number: int = 1) -> bytes:
    """With stand-ins for a CT and for an uncorrected PET. `number` is the patient's."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for series in _SERIES:
            for image in _slices(scan.clip(0), grid, number, series):
                with archive.open(f"SE{series}/IM{image.InstanceNumber:04}", "w") as stream:
                    file = io.BytesIO()
                    image.save_as(file, enforce_file_format=True)
                    stream.write(file.getvalue())
    return content.getvalue()


def _slices(scan: Floats, grid: Grid, patient: int, series: int) -> Iterator[Dataset]:
    to_patient = np.diag([-1, -1, 1, 1]) @ grid.matrix
    dose = Dataset()
    dose.Radiopharmaceutical = "Fluorodeoxyglucose"
    dose.RadiopharmaceuticalStartTime = "094500"
    of_series = _SERIES[series] | {
        "PatientName": "Simulated^Patient",
        "PatientID": f"SIM{patient:04}",
        "StudyInstanceUID": f"2.25.{patient}",
        "SeriesInstanceUID": f"2.25.{patient}.{series}",
        "SeriesNumber": series,
        "StudyDate": "20240305",
        "AcquisitionTime": "101500",
        "ActualFrameDuration": 600_000,
        "RadiopharmaceuticalInformationSequence": [dose],
        "ImageOrientationPatient": (to_patient[:3, :2] / grid.voxel_mm[:2])
        .T.ravel()
        .round(6)
        .tolist(),
        "PixelSpacing": grid.voxel_mm[1::-1].round(4).tolist(),
        "RescaleIntercept": 0,
    }
    for number, plane in enumerate(scan.transpose(2, 1, 0)):
        slope = float(f"{plane.max() / _HIGHEST_STORED or 1:.5g}")
        image = Dataset()
        for keyword, value in of_series.items():
            setattr(image, keyword, value)
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        image.set_pixel_data((plane / slope).round().astype("<i2"), "MONOCHROME2", 16)
        image.SOPInstanceUID = f"{image.SeriesInstanceUID}.{number + 1}"
        image.InstanceNumber = number + 1
        image.ImagePositionPatient = (to_patient @ (0, 0, number, 1))[:3].round(3).tolist()
        image.RescaleSlope = slope
        yield image
