"""The `bidsssm-demo` command."""

import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from bidsssm.cli import score
from bidsssm.cli.console import Parser, guarded
from bidsssm.cli.main import parse_request, run


@contextmanager
def _compiling() -> Iterator[None]:
    """The simulation leaves a core idle, which compiles the solvers for the later runs."""
    command = [sys.executable, "-P", "-m", "bidsssm.estimators.warm_up"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as compiler:
        try:
            yield
        finally:
            compiler.kill()


def _demonstrate(folder: Path, nprocs: str | None) -> None:
    from bidsssm.demo.demo_folder import write_demo

    print(f"Simulating FDG-PET, MRI measures and clinical scores, in {folder}", flush=True)
    with _compiling() if nprocs != "1" else nullcontext():
        write_demo(folder)
        _run_studies(folder, nprocs)
    _score_patient(folder)
    pages = [folder / "results-patient" / "sub-patient.html", folder / "results" / "group.html"]
    print("\nAll of this is simulated. Open the patient's page, and the report of every method:")
    print(*(page.resolve() for page in pages), sep="\n")


def _run_studies(folder: Path, nprocs: str | None) -> None:
    from bidsssm.demo.demo_folder import NEW_PATIENT, STUDIES

    first = folder / "site1"
    second = folder / "site2"
    results = folder / "results"
    study, calibration, trend, existing, trial = (folder / name for name in STUDIES)
    groups = ("group", "--group-column", "diagnosis", "--case", "PD", "--control", "HC")
    for arguments in (
        (folder / "native", folder / "results-native", *groups),
        (first, results, "group", "--study", study),
        (first, results, "participant", "--model", results, "--participant-label", NEW_PATIENT),
        (folder / "both-sites", folder / "results-both", *groups),
        (second, folder / "results-site2", "group", "--study", calibration),
        (second, folder / "results-norms", "group", "--norms", "--derive-on", "diagnosis=HC"),
        (folder / "visits", folder / "results-visits", "group", "--study", trend),
        (first, folder / "results-existing", "group", "--study", existing),
        (folder / "visits", folder / "results-trial", "group", "--study", trial),
    ):
        argv = [str(argument) for argument in arguments]
        if nprocs:
            argv += ["--nprocs", nprocs]
        print(f"\n$ {shlex.join(['bidsssm', *argv])}", flush=True)
        run(parse_request(argv))


def _score_patient(folder: Path) -> None:
    argv = [str(folder / "export.zip"), "--id", "patient"]
    argv += ["--model", str(folder / "results-native")]
    argv += ["--output-dir", str(folder / "results-patient")]
    print(f"\n$ {shlex.join(['bidsssm-score', *argv])}", flush=True)
    if code := score.main(argv):
        sys.exit(code)


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(
        prog="bidsssm-demo",
        description="Simulate a Parkinson's cohort, and run every method on it.",
    )
    parser.add_argument("folder", type=Path, help="a new folder for the data and the results")
    parser.add_argument("--nprocs", metavar="N", help="processes to use (default: every core)")
    args = parser.parse_args(argv)
    return guarded(lambda: _demonstrate(args.folder, args.nprocs))
