"""A report as a DICOM Encapsulated PDF, in a new series of the patient's own study."""

import io
import warnings
from datetime import datetime

from pydicom import Dataset, FileMetaDataset, uid

from bidsssm import __version__

_TITLE = "Brain pattern analysis (research use only)"
_SERIES_NUMBER = 9001  # after the scanner's own
_MAY_BE_ABSENT = ("IssuerOfPatientID", "StudyDescription")


def encapsulated(pdf: bytes, filing: dict[str, str]) -> bytes:
    """`filing` has the tags of the patient and the study, as the scan has them."""
    now = datetime.now()
    of_the_document = {
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": uid.EncapsulatedPDFStorage,
        "SOPInstanceUID": uid.generate_uid(None),
        "Modality": "DOC",
        "SeriesInstanceUID": uid.generate_uid(None),
        "SeriesNumber": _SERIES_NUMBER,
        "SeriesDescription": _TITLE,
        "InstanceNumber": 1,
        "Manufacturer": "bidsssm",
        "SoftwareVersions": __version__,
        "ConversionType": "WSD",
        "ContentDate": f"{now:%Y%m%d}",
        "ContentTime": f"{now:%H%M%S}",
        "AcquisitionDateTime": "",
        "BurnedInAnnotation": "YES",
        "DocumentTitle": _TITLE,
        "ConceptNameCodeSequence": [],
        "VerificationFlag": "UNVERIFIED",
        "MIMETypeOfEncapsulatedDocument": "application/pdf",
        "EncapsulatedDocumentLength": len(pdf),
        "EncapsulatedDocument": pdf + bytes(len(pdf) % 2),
    }
    stated = {name: text for name, text in filing.items() if text or name not in _MAY_BE_ABSENT}
    content = io.BytesIO()
    # An archive matches the source's values as they are, whether or not they are valid.
    with warnings.catch_warnings(action="ignore"):
        document = Dataset()
        for keyword, value in (of_the_document | stated).items():
            setattr(document, keyword, value)
        document.StudyInstanceUID = filing["StudyInstanceUID"] or uid.generate_uid(None)
        document.file_meta = FileMetaDataset()
        document.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        document.save_as(content, enforce_file_format=True)
    return content.getvalue()
