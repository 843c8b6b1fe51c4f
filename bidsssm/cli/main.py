"""The `bidsssm` command."""

import atexit
import gc
import sys
from collections.abc import Sequence

from bidsssm.cli.arguments import parse_request
from bidsssm.cli.exits import guarded
from bidsssm.workflow.request import Request


def run(request: Request) -> None:
    from bidsssm.cli.progress import ConsoleProgress

    if request.level == "group":
        from bidsssm.workflow.group import run_group as level
    elif request.models:
        from bidsssm.workflow.participant import run_participant as level
    else:
        from bidsssm.workflow.cohortless import run_cohortless as level
    with ConsoleProgress() as progress:
        level(request, progress)


def main(argv: Sequence[str] | None = None) -> int:
    request = parse_request(sys.argv[1:] if argv is None else argv)
    # Most objects are the libraries' own; searching them for garbage takes a second a run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    return guarded(lambda: run(request))
