"""The `bidsssm-import` command."""

import argparse
import math
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from bidsssm import __version__
from bidsssm.cli.console import Parser, guarded
from bidsssm.inputs.loose.import_settings import IMAGE_KINDS, ImportSettings


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    options = vars(parser.parse_args(argv))
    table = options.pop("table")
    target = options.pop("target")
    settings = ImportSettings(entities=IMAGE_KINDS[options.pop("kind")], **options)
    if settings.tracer and not settings.is_pet:
        parser.error("--tracer goes only with --kind pet")
    if settings.is_native and not settings.is_pet:
        parser.error(
            "--space native goes only with --kind pet; other images must be normalised first"
        )

    def work() -> None:
        from bidsssm.workflow.importing import SOURCES_TABLE, import_scans

        scans, notes, warnings = import_scans(
            table, target, settings, names_people=sys.stdout.isatty()
        )
        for note in notes:
            print(note)
        for warning in warnings:
            print(f"Warning: {warning}")
        people = len({scan.participant_id for scan in scans})
        print(f"Imported into {target}. Scans: {len(scans)}. Participants: {people}.")
        print(f"The original identifiers and paths are in {target / SOURCES_TABLE}.")

    return guarded(work)


def build_parser() -> Parser:
    parser = Parser(
        prog="bidsssm-import",
        description="Copy a table's images, or the scans of a DICOM export, into a BIDS dataset.",
    )
    add = parser.add_argument
    add(
        "table",
        metavar="SCANS_TABLE",
        type=Path,
        help="CSV, TSV or xlsx with a row for each image, or a DICOM export",
    )
    add("target", metavar="DATASET_DIR", type=Path, help="a new or empty folder")
    add(
        "--space",
        metavar="NAME",
        required=True,
        type=label,
        help="the template that the images are in, such as IXI549Space for SPM12, or native",
    )
    add("--append", action="store_true", help="add these scans to an existing dataset")
    add("--skull-stripped", action="store_true", help="the images are masked to the brain")
    add_image_options(parser)
    for role in ("participant", "session", "image"):
        add(f"--{role}-column", metavar="HEADER", help=f"the {role} column, if it is not found")
    add("--version", action="version", version=f"%(prog)s {__version__}")
    return parser


def add_image_options(parser: Parser) -> None:
    """What a user states of loose images."""
    add = parser.add_argument
    add("--kind", choices=IMAGE_KINDS, default="pet", help="what the images show (default: pet)")
    add(
        "--tracer", metavar="NAME", help="the PET tracer, unless a header or a 'tracer' column says"
    )
    add(
        "--smoothed-fwhm",
        metavar="MM",
        type=_width,
        help="the smoothing that the images have already had",
    )
    add(
        "--orientation",
        choices=("radiological", "neurological"),
        help="how files that do not record left and right are stored: with the patient's right "
        "first (radiological, SPM's default) or the left first",
    )
    add(
        "--series",
        metavar="NUMBER_OR_TEXT",
        nargs="+",
        default=(),
        help="the DICOM series to take, by its number or description, where a study has several",
    )
    add(
        "--same-person",
        action="store_true",
        help="scans under one identifier are of one person, though their DICOM headers have "
        "different names and numbers",
    )


def label(text: str) -> str:
    if not re.fullmatch(r"[0-9A-Za-z]+", text):
        raise argparse.ArgumentTypeError(f"'{text}' must consist of letters and digits")
    return text


def _width(text: str) -> float:
    width = float(text) if re.fullmatch(r"\d+(\.\d*)?", text) else math.inf
    if not math.isfinite(width):
        raise argparse.ArgumentTypeError(f"'{text}' must be millimetres, such as 8 or 7.5")
    return width
