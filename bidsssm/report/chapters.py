"""An account becomes a chapter: its words, and its blocks ready for the templates."""

import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bidsssm.core.blocks import Block, BrainMap, Chart, GraphView, ScanViews, Table
from bidsssm.core.result import Account

_ACRONYMS = {
    "auc": "AUC",
    "icv": "ICV",
    "icc": "ICC",
    "rms": "RMS",
    "sd": "SD",
    "r2": "R²",
    "rv": "RV",
    "pc": "PC",
    "fdr": "FDR",
    "id": "ID",
}


@dataclass(frozen=True)
class Chapter:
    name: str
    model: dict[str, Any]  # its sidecar; empty for the comparison
    summary: list[str]
    warnings: list[str]
    sections: list[tuple[str, list[dict[str, Any]]]]
    methods: str

    @property
    def description(self) -> str:
        if not self.model:
            return "Comparison of the analyses"
        controls, *cases = self.model["Groups"]
        groups = f"{', '.join(cases)} against {controls}" if cases else controls
        variant = f" ({self.model['Variant']})" if "Variant" in self.model else ""
        return f"{self.model['Method']}{variant}: {groups}"

    def lines(self) -> list[str]:
        """For the terminal and the log."""
        findings = [
            f"{self.name}: " * (not line.startswith(self.name)) + line for line in self.summary[:1]
        ]
        return findings + [f"  Warning: {warning}" for warning in self.warnings]


def chapter_of(name: str, account: Account, model: dict[str, Any]) -> Chapter:
    import matplotlib  # only the steps that draw pay for it

    from bidsssm.report.style import STYLE

    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # The browser draws the text, in a font that has the user's script.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        sections = [
            (section.title, list(filter(None, map(_rendered, section.blocks))))
            for section in account.sections
        ]
    return Chapter(
        name,
        model,
        account.summary,
        list(dict.fromkeys(account.warnings)),
        [(title, blocks) for title, blocks in sections if blocks],
        " ".join(account.methods),
    )


def _rendered(block: Block) -> dict[str, Any] | None:
    from bidsssm.report.brains import draw_brain_map, draw_scan_views
    from bidsssm.report.charts import draw_chart
    from bidsssm.report.graphs import draw_graph

    match block:
        case str():
            return {"kind": "text", "text": block}
        case Table():
            return _table(block) if block.shown and len(block.frame) else None
        case Chart():
            content: dict[str, Any] = {"kind": "figure", "uri": draw_chart(block)}
        case BrainMap():
            content = {"kind": "figure", "uri": draw_brain_map(block)}
        case GraphView():
            content = {"kind": "figure", "uri": draw_graph(block)}
        case ScanViews():
            scans = zip(block.labels, block.doubtful, draw_scan_views(block), strict=True)
            content = {"kind": "views", "scans": list(scans)}
        case _:
            return None
    return content | {"title": block.title, "caption": block.caption}


def _table(table: Table) -> dict[str, Any]:
    whole = table.frame if table.display is None else table.display
    frame = whole.head(table.shown).dropna(axis=1, how="all")
    columns = [_cells(column, str(name)) for name, column in frame.items()]
    return {
        "kind": "table",
        "title": table.title,
        "caption": table.description,
        "header": [_heading(str(name)) for name in frame.columns],
        "numeric": [column.dtype.kind in "fiu" for _, column in frame.items()],
        "rows": list(zip(*columns, strict=True)),
        "more": len(whole) - len(frame),
        "key": table.key,
    }


def _heading(name: str) -> str:
    return " ".join(_ACRONYMS.get(word, word) for word in name.split("_"))


def _cells(column: pd.Series, name: str) -> list[str]:
    """A column has one number of decimals, unless its values differ too much in size."""
    sizes = column.abs().replace(0, np.nan).dropna() if column.dtype.kind == "f" else pd.Series()
    largest = float(sizes.max()) if len(sizes) else 1.0
    is_p = re.search(r"(^|_)[pq](_|$)", name)
    decimals = (
        0
        if name.endswith("_mm") and (sizes % 1 == 0).all()
        else max(2, 1 - int(np.floor(np.log10(min(largest, 1)))))
    )

    def cell(value: object) -> str:
        if pd.isna(value):
            return "–"
        if isinstance(value, bool | np.bool_):
            return "yes" if value else "no"
        if isinstance(value, int | np.integer):
            return f"{value:,}"
        if not isinstance(value, float | np.floating):
            return str(value)
        value = float(value)
        if is_p:
            return f"{value:.1e}" if value < 0.001 else f"{value:.3f}"
        if name.endswith("_per_unit") or largest >= 1000:
            text = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
        else:
            text = f"{value:z.{decimals}f}"
        return re.sub("^-", "−", text)

    return list(map(cell, column))
