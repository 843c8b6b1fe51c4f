"""PET series as scanners write them, with a scale factor for each slice, and their exports."""

import copy
from datetime import datetime, timedelta

import gdcm
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

IDENTITY = {
    "PatientName": "Quixote^Dulcinea",
    "PatientID": "H8675309",
    "PatientBirthDate": "19530412",
}
AS_CT = {"SOPClassUID": uid.CTImageStorage, "Modality": "CT", "SeriesDescription": "CT head"}
AS_NAC = {"CorrectedImage": ["DECY"], "SeriesDescription": "Brain NAC", "SeriesNumber": 4}
BEGUN = datetime(2024, 3, 5, 10, 15)


def dataset(**tags):
    """A tag that is None is left out."""
    made = Dataset()
    made.update({keyword: value for keyword, value in tags.items() if value is not None})
    return made


def decimals(values):
    return [float(f"{value:.8g}") for value in values]


def slices_of(volume, affine, frames=((0, 600),), injected=None, begun=BEGUN, drug=None, **tags):
    """`frames` has each one's start and length, and the injection was `injected` s before them."""
    volume = volume.reshape(*volume.shape[:3], -1)
    to_patient = np.diag([-1, -1, 1, 1]) @ affine
    sizes = np.linalg.norm(to_patient[:3, :3], axis=0)
    dose = {"Radiopharmaceutical": "Fluorodeoxyglucose", "RadionuclideHalfLife": 6586.2}
    if injected is not None:
        given = begun - timedelta(seconds=injected)
        dose["RadiopharmaceuticalStartDateTime"] = f"{given:%Y%m%d%H%M%S}"
    of_series = {
        "SOPClassUID": uid.PositronEmissionTomographyImageStorage,
        "StudyInstanceUID": uid.generate_uid(),
        "SeriesInstanceUID": uid.generate_uid(),
        "Modality": "PT",
        "SeriesNumber": 3,
        "SeriesDescription": "Brain AC",
        "SeriesType": ["DYNAMIC" if len(frames) > 1 else "STATIC", "IMAGE"],
        "ImageType": ["ORIGINAL", "PRIMARY"],
        "CorrectedImage": ["DECY", "ATTN", "SCAT"],
        "StudyDate": f"{begun:%Y%m%d}",
        "StudyTime": f"{begun:%H%M%S}",
        "SeriesTime": f"{begun:%H%M%S}",
        "PatientAge": "070Y",
        "PatientSex": "F",
        "PatientPosition": "HFS",
        "Units": "BQML",
        "RadiopharmaceuticalInformationSequence": [dataset(**dose | (drug or {}))],
        "ImageOrientationPatient": decimals((to_patient[:3, :2] / sizes[:2]).T.ravel()),
        "PixelSpacing": decimals(sizes[1::-1]),
        "SliceThickness": round(sizes[2], 4),
        "NumberOfSlices": volume.shape[2],
        "NumberOfTimeSlices": len(frames) if len(frames) > 1 else None,
        "Rows": volume.shape[1],
        "Columns": volume.shape[0],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 1,
        "RescaleIntercept": 0,
    }
    slices = []
    for frame, (start, length) in enumerate(frames):
        acquired = begun + timedelta(seconds=start)
        for number in range(volume.shape[2]):
            plane = volume[:, :, number, frame].clip(0)
            slope = float(f"{plane.max() / 32000 or 1:.6g}")
            of_slice = {
                "SOPInstanceUID": uid.generate_uid(),
                "InstanceNumber": len(slices) + 1,
                "ImageIndex": len(slices) + 1,
                "AcquisitionDate": f"{acquired:%Y%m%d}",
                "AcquisitionTime": f"{acquired:%H%M%S}",
                "ActualFrameDuration": 1000 * length,
                "FrameReferenceTime": 1000 * (start + length / 2),
                "ImagePositionPatient": (to_patient @ (0, 0, number, 1))[:3].round(4).tolist(),
                "RescaleSlope": slope,
                "PixelData": (plane.T / slope).round().astype("<i2").tobytes(),
            }
            slices.append(dataset(**of_series | of_slice | IDENTITY | tags))
    return slices


def as_enhanced(slices, *, in_real_world_values=False):
    """One file for all of them."""
    whole = copy.deepcopy(slices[0])
    whole.SOPClassUID = uid.EnhancedPETImageStorage
    whole.AcquisitionDateTime = whole.AcquisitionDate + whole.AcquisitionTime
    whole.AttenuationCorrected = "YES"
    whole.NumberOfFrames = len(slices)
    whole.PixelData = b"".join(each.PixelData for each in slices)
    whole.SharedFunctionalGroupsSequence = [
        dataset(
            PlaneOrientationSequence=[
                dataset(ImageOrientationPatient=whole.ImageOrientationPatient)
            ],
            PixelMeasuresSequence=[dataset(PixelSpacing=whole.PixelSpacing)],
        )
    ]
    whole.PerFrameFunctionalGroupsSequence = []
    for each in slices:
        content = dataset(
            FrameAcquisitionDateTime=each.AcquisitionDate + each.AcquisitionTime,
            FrameAcquisitionDuration=float(each.ActualFrameDuration),
        )
        slope = float(each.RescaleSlope)
        scale = dataset(RescaleIntercept=0, RescaleSlope=1 if in_real_world_values else slope)
        mapping = dataset(RealWorldValueIntercept=0.0, RealWorldValueSlope=slope)
        groups = dataset(
            FrameContentSequence=[content],
            PlanePositionSequence=[dataset(ImagePositionPatient=each.ImagePositionPatient)],
            PixelValueTransformationSequence=[scale],
            RealWorldValueMappingSequence=[mapping] if in_real_world_values else None,
        )
        whole.PerFrameFunctionalGroupsSequence.append(groups)
    for keyword in (
        *("ImageOrientationPatient", "ImagePositionPatient", "PixelSpacing", "RescaleSlope"),
        *("RescaleIntercept", "AcquisitionDate", "AcquisitionTime", "ActualFrameDuration"),
        *("FrameReferenceTime", "ImageIndex", "NumberOfSlices", "SeriesType", "CorrectedImage"),
    ):
        whole.pop(keyword, None)
    return [whole]


def saved(folder, slices, syntax=uid.ExplicitVRLittleEndian):
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(slices):
        path = folder / f"{image.SeriesInstanceUID[-8:]}-{number}.dcm"
        image.file_meta = FileMetaDataset()
        is_plain = not syntax.is_compressed
        image.file_meta.TransferSyntaxUID = syntax if is_plain else uid.ExplicitVRLittleEndian
        if not syntax.is_little_endian:
            image.PixelData = np.frombuffer(image.PixelData, "<i2").astype(">i2").tobytes()
        if syntax.is_compressed and syntax != uid.JPEGLosslessSV1:
            image.compress(syntax)
        image.save_as(path, enforce_file_format=True)
        if syntax == uid.JPEGLosslessSV1:
            _as_lossless_jpeg(str(path))
    return folder


def _as_lossless_jpeg(path):
    """Which pydicom cannot write."""
    reader, change, writer = (
        gdcm.ImageReader(),
        gdcm.ImageChangeTransferSyntax(),
        gdcm.ImageWriter(),
    )
    reader.SetFileName(path)
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.JPEGLosslessProcess14_1))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(path)
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()


def write_series(folder, volume, affine, **tags):
    return saved(folder, slices_of(volume, affine, **tags))


def write_study(folder, volume, affine, **tags):
    """The corrected PET, with a CT, an uncorrected PET and a screen capture."""
    tags = {"StudyInstanceUID": uid.generate_uid()} | tags
    small = volume[::4, ::4, ::4]
    capture = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "SeriesDescription": "Fused"}
    write_series(folder / "ct", small, affine, **tags | AS_CT, SeriesNumber=2)
    write_series(folder / "nac", small, affine, **tags | AS_NAC)
    write_series(folder / "capture", small[..., :1], affine, **tags | capture, SeriesNumber=500)
    write_series(folder / "ac", volume, affine, **tags)
    return folder
