"""The `bidsssm-score` command: from an archive's export to the patient's report."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from bidsssm import __version__
from bidsssm.cli.console import ConsoleProgress, Parser, guarded
from bidsssm.cli.importer import add_image_options, label
from bidsssm.cli.main import count_of, pair
from bidsssm.inputs.loose.import_settings import IMAGE_KINDS, Stated
from bidsssm.workflow.request import ClinicRequest, Visit


def build_parser() -> Parser:
    parser = Parser(
        prog="bidsssm-score",
        description="Score scans with existing models, and write each person's report.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "scans",
        metavar="EXPORT",
        type=Path,
        nargs="+",
        help="an image, or DICOM as a file, a folder, a DICOMDIR or a zip",
    )
    add(
        "--model",
        metavar="PATH",
        type=Path,
        nargs="+",
        action="extend",
        required=True,
        help="model files, or output folders that hold them",
    )
    add("--output-dir", metavar="DIR", type=Path, required=True, help="where the results go")
    add(
        "--space",
        metavar="NAME",
        type=label,
        default="native",
        help="the template that the scans are in (default: native)",
    )
    add(
        "--id",
        metavar="LABEL",
        nargs="+",
        default=[],
        help="each scan's person, or one for all if they are that person's visits",
    )
    add(
        "--session",
        metavar="LABEL",
        nargs="+",
        default=[],
        help="each scan's visit (default: a DICOM's date)",
    )
    add("--visits", action="store_true", help="the scans are one person's visits, first to last")
    add(
        "--fact",
        metavar="NAME=VALUE",
        type=pair,
        nargs="+",
        action="extend",
        default=[],
        help="such as age=67; name it once for each scan, in their order",
    )
    add(
        "--window",
        metavar=("START", "END"),
        type=float,
        nargs=2,
        help="minutes of a dynamic scan to average, if the model does not say",
    )
    add(
        "--identify",
        action="store_true",
        help="put the patient's name and number on the report, and write it as DICOM too",
    )
    add("--nprocs", metavar="N", type=count_of, help="processes to use (default: every core)")
    add_image_options(parser)
    add("--version", action="version", version=f"%(prog)s {__version__}")
    return parser


def parse_request(argv: Sequence[str]) -> ClinicRequest:
    parser = build_parser()
    args = parser.parse_args(argv)
    count = len(args.scans)
    has_one_id_for_all = len(set(args.id)) == 1 and count > 1
    is_one_person = args.visits or (has_one_id_for_all and bool(args.session))
    if len(args.id) not in _counts_of_ids(count, args.visits, is_one_person):
        parser.error("give an --id for each scan, or one --id with --visits")
    if len(args.session) not in (0, count):
        parser.error("give a --session for each scan")
    if args.window and not args.window[0] < args.window[1]:
        parser.error("--window needs a start before its end")
    facts = _facts(args, parser, is_one_person)
    visits = [
        Visit(
            path,
            _of_scan(args.id, number),
            _of_scan(args.session, number),
            {name: _of_scan(values, number) for name, values in facts.items()},
        )
        for number, path in enumerate(args.scans)
    ]
    stated = Stated(
        entities=IMAGE_KINDS[args.kind],
        space=args.space,
        tracer=args.tracer,
        smoothed_fwhm=args.smoothed_fwhm,
        orientation=args.orientation,
        series=args.series,
    )
    return ClinicRequest(
        visits=visits,
        stated=stated,
        models=tuple(args.model),
        output_dir=args.output_dir.resolve(),
        window=args.window,
        is_one_person=is_one_person,
        is_vouched_for=args.same_person,
        identifies=args.identify,
        names_people=sys.stdout.isatty(),
        nprocs=args.nprocs,
    )


def _counts_of_ids(scans: int, are_visits: bool, is_one_person: bool) -> tuple[int, int]:
    if are_visits:
        return 0, 1
    return (1, scans) if is_one_person else (0, scans)


def _facts(args: argparse.Namespace, parser: Parser, is_one_person: bool) -> dict[str, list[str]]:
    """Each has a value for each scan, or one for all unless it cannot be the same for all."""
    facts: dict[str, list[str]] = {}
    for name, value in args.fact:
        facts.setdefault(name, []).append(value)
    of_each_scan = {"age", "scan_date"} if is_one_person else {"age", "scan_date", "sex"}
    count = len(args.scans)
    for name, values in facts.items():
        if len(values) != count and (name.lower() in of_each_scan or len(values) > 1):
            parser.error(
                f"give --fact {name}=VALUE once for each of the {count} scans, in their order"
            )
    return facts


def _of_scan(values: list[str], number: int) -> str:
    """There is none, one for all, or one for each."""
    if len(values) > 1:
        return values[number]
    return values[0] if values else ""


def main(argv: Sequence[str] | None = None) -> int:
    request = parse_request(sys.argv[1:] if argv is None else argv)

    def work() -> None:
        from bidsssm.workflow.clinic import score_visits

        with ConsoleProgress() as progress:
            score_visits(request, progress)

    return guarded(work)
