"""A Brainlife task in the current folder: `python -m bidsssm.cli.brainlife`."""

import io
import json
import re
import sys
import tempfile
from contextlib import redirect_stderr
from pathlib import Path
from typing import NamedTuple

from bidsssm.cli import brainlife_config, importer, score
from bidsssm.cli.console import ConsoleProgress, guarded
from bidsssm.cli.main import parse_request, run
from bidsssm.outputs.writer import write_tsv
from bidsssm.report.log_lines import LogLine, warning_line

OUTPUT = Path("output")
PRODUCT = Path("product.json")
_MOST_CHARACTERS = 4000  # Brainlife asks for a few kilobytes at most


class _Message(NamedTuple):
    kind: str
    text: str


def main() -> int:
    PRODUCT.unlink(missing_ok=True)
    lines: list[LogLine] = []
    try:
        with redirect_stderr(io.StringIO()) as errors:
            code = guarded(lambda: lines.extend(_import_and_run()))
    except SystemExit as stop:
        code = int(stop.code or 0)
    finally:
        sys.stderr.write(errors.getvalue())
    if code:
        shown = [_Message("error", errors.getvalue().strip()[:_MOST_CHARACTERS])]
    else:
        shown = _findings(lines)
    messages = [{"type": kind, "msg": text} for kind, text in shown]
    PRODUCT.write_text(json.dumps({"brainlife": messages}, indent=1) + "\n", encoding="utf-8")
    if code:  # Brainlife shows the product of a success only, and otherwise the log's last line.
        print(" ".join(errors.getvalue().split())[:_MOST_CHARACTERS], flush=True)
    return code


def _import_and_run() -> list[LogLine]:
    config = brainlife_config.read_config()
    if "export" in config:
        return _score_export(brainlife_config.scoring_arguments(config))
    # Here and not in /tmp, which is small in a container.
    with tempfile.TemporaryDirectory(prefix="inputs-", dir=".") as scratch:
        # The folder's name becomes the dataset's, by which reports refer to its controls.
        site = re.sub(r"[^\w -]", " ", str(config.get("site", "Brainlife project")))
        table = Path(scratch, "scans.tsv")
        dataset = Path(scratch, site)
        write_tsv(brainlife_config.scans_table(config), table)
        options = brainlife_config.import_options(config)
        if code := importer.main([str(table), str(dataset), *options]):
            sys.exit(code)
        arguments = [str(dataset), str(OUTPUT), *brainlife_config.level_and_options(config)]
        return run(parse_request(arguments))


def _score_export(arguments: list[str]) -> list[LogLine]:
    """Brainlife keeps no output of a task that fails, so a study that was left out is a warning."""
    from bidsssm.workflow.clinic import scored_visits

    with ConsoleProgress() as progress:
        request = score.parse_request([*arguments, "--output-dir", str(OUTPUT)])
        lines, left_out = scored_visits(request, progress)
    for problem in left_out.gathered:
        text = str(problem)
        for number, visit in enumerate(request.visits, start=1):  # its name may be the patient's
            text = re.sub(f"{re.escape(str(visit.path))}(/[^:]*)?", f"export {number}", text)
        lines.append(warning_line(f"Not scored: {text}"))
    return lines


def _findings(log_lines: list[LogLine]) -> list[_Message]:
    """If there are too many lines, the warnings are the ones shown."""
    log = max(OUTPUT.glob("logs/*.log"), key=lambda path: path.stat().st_mtime_ns)
    lines = [
        _Message("warning" if line.is_warning else "info", line.text.strip()) for line in log_lines
    ]
    shown = set()
    room = _MOST_CHARACTERS
    for index in sorted(range(len(lines)), key=lambda index: lines[index].kind != "warning"):
        room -= len(json.dumps(lines[index]))
        if room >= 0:
            shown.add(index)
    rest = len(lines) - len(shown)
    ending = f" {rest} more lines are in {log}." if rest else ""
    done = _Message("success", f"The reports are in {OUTPUT}/.{ending}")
    return [*(lines[index] for index in sorted(shown)), done]


if __name__ == "__main__":
    sys.exit(main())
