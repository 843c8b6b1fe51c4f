"""Measure, and rewrite docs/benchmarks.md. Names of modules renew only their own sections."""

import argparse
import importlib
import os
import platform
import re
from pathlib import Path

from benchmarks.measurement import Measurement

MODULES = (
    "accuracy",
    "error_rates",
    "families",
    "paired_change",
    "sites",
    "outcomes",
    "prognosis",
    "prognosis_speed",
    "alignment",
    "scanners",
    "robust_accuracy",
    "robust_speed",
    "readings",
    "exports",
    "ssm_speed",
    "previous_release",
    "graphical_lasso",
    "nested_validation",
    "folded_concave",
    "scale",
    "heavy",
    "limits",
    "faults",
    "demo",
)
PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
INTRODUCTION = """\
# Benchmarks

**The real brain images here are of Alzheimer's disease. Every result on Parkinson's disease, MSA
and PSP is simulated.** Nothing has been compared with ScAnVP. `fdg-ad` is development data:
defaults and thresholds were chosen while looking at it, so expect somewhat less on your own scans.

This page is generated. It needs the [real data](contributing.md#real-data). Two peers live outside
its environment: `Rscript` with the packages `glasso` and `glassoFast`, and a Python with antspyx,
which `BIDSSSM_ANTS_PYTHON` names. Name a section's module, such as `accuracy`, to renew that one
alone.

```sh
pip install -e '.[benchmarks]'
BIDSSSM_TEST_DATA=/path/to/data python -m benchmarks
```

Measured on {cores} cores ({machine}) under Python {python}. Each peer is timed in the same run as
bidsssm, so trust the ratios more than the seconds.
"""


def _list(rows: list[Measurement], beside: str) -> list[list[str]]:
    verdicts = {True: ": met", False: ": **missed**", None: ""}
    return [["", "Measured", beside]] + [
        [row.what, row.value, row.target + verdicts[row.met]] for row in rows
    ]


def _grid(rows: list[Measurement]) -> list[list[str]]:
    columns = list(dict.fromkeys(row.column for row in rows))
    cells = {
        (row.what, row.column): f"**{row.value}, missed**"
        if row.target and not row.met
        else row.value
        for row in rows
    }
    table = [["", "Target", *columns]] + [
        [what, target, *(cells.get((what, column), "") for column in columns)]
        for what, target in {row.what: row.target for row in rows}.items()
    ]
    if any(row.target for row in rows):
        return table
    return [[what, *values] for what, _, *values in table]


def _markdown(rows: list[Measurement], beside: str) -> str:
    header, *body = _grid(rows) if rows[0].column else _list(rows, beside)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *body))


def section(name: str) -> str:
    module = importlib.import_module(f"benchmarks.{name}")
    title, _, method = (module.__doc__ or "").partition("\n\n")
    measured = module.measure()  # the rows of one table, or a list of several tables
    tables = measured if isinstance(measured[0], list) else [measured]
    beside = getattr(module, "BESIDE", "Target")
    heading = f"<!-- {name} -->\n## {title.rstrip('.')}\n\n{method.strip()}\n"
    return "\n".join([heading, *(_markdown(rows, beside) for rows in tables)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(MODULES)} (default: all)")
    names = parser.parse_args().names or MODULES
    if unknown := set(names) - set(MODULES):
        parser.error(f"unknown: {', '.join(unknown)}")
    introduction = INTRODUCTION.format(
        cores=os.cpu_count(), machine=platform.machine(), python=platform.python_version()
    )
    for name in names:
        print(renewed := section(name), flush=True)
        parts = (
            re.split(r"\n(?=<!-- \w+ -->)", PAGE.read_text("utf-8"))[1:] if PAGE.exists() else []
        )
        sections = {part.split()[1]: part for part in parts} | {name: renewed}
        PAGE.write_text(
            "\n".join([introduction, *filter(None, map(sections.get, MODULES))]), "utf-8"
        )


if __name__ == "__main__":
    main()
