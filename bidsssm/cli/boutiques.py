"""The command line as a Boutiques descriptor, in the terms of the BIDS execution specification."""

import argparse
import json
from pathlib import Path
from typing import Any

from bidsssm import __version__
from bidsssm.core.errors import ExitCode

# The identifiers that the specification fixes. The others follow from their flags.
_IDS = {
    "bids_dir": "InputDataset",
    "output_dir": "OutputLocation",
    "analysis_level": "AnalysisLevel",
    "participant_label": "SubjectLabel",
    "version": "ToolVersion",
}
# Platforms fetch every "File" before the run, and these do not exist yet.
_WRITTEN = ("output_dir", "work_dir")
_RESULTS = (
    ("Results", "The derivative dataset", ""),
    ("GroupReport", "The report of the group level", "/group.html"),
)


class PrintDescriptor(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(json.dumps(describe(parser), indent=2))
        parser.exit()


def describe(parser: argparse.ArgumentParser) -> dict[str, Any]:
    shown = [action for action in parser._actions if action.help != argparse.SUPPRESS]
    # Positional arguments go first, or an option that takes a list would swallow them.
    inputs = [_input(action) for action in sorted(shown, key=lambda a: bool(a.option_strings))]
    return {
        "name": parser.prog,
        "tool-version": __version__,
        "description": parser.description,
        "schema-version": "0.5",
        "command-line": " ".join([parser.prog, *(entry["value-key"] for entry in inputs)]),
        "inputs": inputs,
        "output-files": [
            {
                "id": id_,
                "name": name,
                "path-template": f"[OutputLocation]{path}",
                "optional": bool(path),
            }
            for id_, name, path in _RESULTS
        ],
        "error-codes": [
            {"code": code.value, "description": code.name.replace("_", " ").capitalize()}
            for code in ExitCode
        ],
        "tags": {"application-type": "bids", "domain": "neuroinformatics"},
        "custom": {"BIDSApplicationVersion": "0.1.0.dev"},
    }


def _input(action: argparse.Action) -> dict[str, Any]:
    identifier = _IDS.get(action.dest, action.dest.title().replace("_", ""))
    takes = f" ({action.metavar})" if isinstance(action.metavar, str) else ""
    entry: dict[str, Any] = {
        "id": identifier,
        "name": action.dest.replace("_", " ").capitalize() + takes,
        "description": action.help,
        "type": _type(action),
        "value-key": f"[{identifier}]",
        "optional": not action.required,
    }
    if action.option_strings:
        entry["command-line-flag"] = max(action.option_strings, key=len)
    if action.choices:
        entry["value-choices"] = list(action.choices)
    if entry["type"] == "Number":
        entry["integer"] = action.type is not float
    if action.nargs:
        entry["list"] = True
    if action.dest == "bids_dir":  # the specification wants a list, even of one
        entry |= {"list": True, "min-list-entries": 1, "max-list-entries": 1}
    if action.nargs and isinstance(action.nargs, int):
        entry |= {"min-list-entries": action.nargs, "max-list-entries": action.nargs}
    return entry


def _type(action: argparse.Action) -> str:
    if action.nargs == 0:
        return "Flag"
    if action.type is float or action.metavar == "N":
        return "Number"
    return "File" if action.type is Path and action.dest not in _WRITTEN else "String"
