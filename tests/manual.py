"""Reading the manual, and doing what it says."""

import re
import shlex
from pathlib import Path

from bidsssm.cli import importer, main
from tests.helpers import run

DOCS = Path(__file__).parents[1] / "docs"


def section(page, heading):
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.split(r"\n##+ ", re.split(rf"\n##+ {re.escape(heading)}\n", text)[1])[0]


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def follow(page, heading, more_keys=""):
    """Save the files that a section of the manual shows, and run its commands."""
    commands, runs = {"bidsssm": main.main, "bidsssm-import": importer.main}, []
    for language, block in re.findall(r"```(\w*)\n(.*?)```", section(page, heading), re.DOTALL):
        if language == "sh":
            for name, *words in map(shlex.split, block.replace("\\\n", "").splitlines()):
                runs.append(run(*words, command=commands[name]))
        elif language == "json":
            Path("filter.json").write_text(block)
        elif language:
            title, _, content = block.partition("\n")
            Path(title.removeprefix("# ")).write_text(content + more_keys)
    assert runs
    return runs
