"""The folder manuscript/."""

from pathlib import Path

from bidsssm.estimators.threads import in_threads
from bidsssm.outputs.writer import write_bytes, write_rows
from bidsssm.report.manuscript.numbered_figures import choose_figures, write_figure
from bidsssm.report.manuscript.numbered_tables import choose_tables
from bidsssm.report.manuscript.word_file import word_file
from bidsssm.report.pages import Chapter, citations_of, methods_text
from bidsssm.report.references import bibtex, reference_list


def write_manuscript(root: Path, title: str, chapters: list[Chapter]) -> None:
    """`root` is an output folder that has the chapters' figures."""
    folder = root / "manuscript"
    figures = {
        folder / f"figure-{number}.png": figure
        for number, figure in enumerate(choose_figures(chapters), start=1)
    }

    def write(path: Path) -> None:
        write_figure(figures[path], root / "figures", path.with_suffix(""))

    list(in_threads(write, figures))
    tables = choose_tables(chapters)
    legends = [
        f"**Figure {number}. {figure.title}.** {figure.legend}"
        for number, figure in enumerate(figures.values(), start=1)
    ]
    for number, table in enumerate(tables, start=1):
        write_rows(table.header, table.rows, folder / f"table-{number}.tsv")
        legends.append(f"**Table {number}. {table.title}.** {table.caption}")
    citations = citations_of(chapters)
    texts = {
        "legends.md": "\n\n".join(["# Legends", *legends]) + "\n",
        "methods.md": methods_text(chapters),
        "references.bib": bibtex(citations),
    }
    for name, text in texts.items():
        write_bytes(text.encode(), folder / name)
    compared_last = sorted(chapters, key=lambda chapter: not chapter.model)
    content = word_file(
        title, compared_last, tables, figures, reference_list(citations, whole=True)
    )
    write_bytes(content, folder / "manuscript.docx")
