"""The `bidsssm-score` command: from a scanner's file to the patient's page."""

import gc
import sys
from collections.abc import Sequence
from pathlib import Path

from bidsssm import __version__
from bidsssm.cli.console import ConsoleProgress, Parser, guarded
from bidsssm.cli.importer import add_image_options, label
from bidsssm.cli.main import pair
from bidsssm.inputs.loose.settings import ImportSettings
from bidsssm.workflow.request import Request


def build_parser() -> Parser:
    parser = Parser(
        prog="bidsssm-score",
        description="Score scans with existing models, and write each person's report.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("scans", metavar="SCAN", type=Path, nargs="+", help="an image file or a DICOM folder")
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
    add_image_options(parser)
    add("--version", action="version", version=f"%(prog)s {__version__}")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    args = parser.parse_args(sys.argv[1:] if argv is None else argv)
    count, facts = len(args.scans), dict[str, list[str]]()
    is_one_person = args.visits or (len(set(args.id)) == 1 < count and bool(args.session))
    if len(args.id) not in ((0, 1) if args.visits else (1, count) if is_one_person else (0, count)):
        parser.error("give an --id for each scan, or one --id with --visits")
    if len(args.session) not in (0, count):
        parser.error("give a --session for each scan")
    for name, value in args.fact:
        facts.setdefault(name, []).append(value)
    for name, values in facts.items():
        is_personal = name.lower() in ("age", "scan_date") or (
            name.lower() == "sex" and not is_one_person
        )
        if len(values) != count and (is_personal or len(values) > 1):
            parser.error(
                f"give --fact {name}=VALUE once for each of the {count} scans, in their order"
            )
    if args.window and not args.window[0] < args.window[1]:
        parser.error("--window needs a start before its end")
    settings = ImportSettings(
        args.space,
        args.kind,
        args.tracer,
        args.smoothed_fwhm,
        False,
        args.orientation,
        same_person=args.same_person,
    )
    request = Request(
        bids_dir=Path(),
        output_dir=args.output_dir.resolve(),
        level="participant",
        command="bidsssm-score",  # its arguments may name the patient
        models=tuple(args.model),
        features={"window": args.window} if args.window else {},
        keeps_no_input=True,
    )

    def work() -> None:
        from bidsssm.workflow.clinic import Visit, score_visits

        def nth(values: list[str], at: int) -> str:
            return values[at % len(values)] if values else ""

        visits = [
            Visit(
                path,
                nth(args.id, at),
                nth(args.session, at),
                {name: nth(own, at) for name, own in facts.items()},
            )
            for at, path in enumerate(args.scans)
        ]
        with ConsoleProgress() as progress:
            score_visits(visits, settings, request, progress, is_one_person=is_one_person)

    gc.set_threshold(50_000)
    return guarded(work)
