"""Results are rendered here as Markdown, to paste into a ticket or a wiki."""

from collections.abc import Sequence

import pyarrow as pa

from duckboot.notes import Note
from duckboot.report.formats import is_number, markdown_table, markdown_text, records
from duckboot.report.readout import Readout, side_by_side
from duckboot.report.sections import DisplayColumn, Footnote, table_rows
from duckboot.report.sheet import Sheet
from duckboot.report.summary import Summary
from duckboot.report.wording import Sentence


def render_result(readout: Readout, checks: Sequence[Note] = ()) -> str:
    """Return a result as Markdown: its summary, the rounded table that a terminal shows, its method and its notes."""
    opening = Summary.of(readout, checks).opening()
    readout = side_by_side(readout) if readout.wide else readout
    columns = readout.columns if readout.wide else [DisplayColumn("metric", "metric", numeric=False), *readout.columns]
    rows = (
        [(cells | {"metric": section.heading}).get(column.key, "") for column in columns]
        for section in readout.sections
        for cells, _ in table_rows(section)
    )
    table = markdown_table([column.heading for column in columns], [column.numeric for column in columns], rows)
    return _assemble(readout.subject(), opening, [table], " ".join(readout.method()), readout.notes)


def render_sheet(sheet: Sheet) -> str:
    """Return a sheet's sentences and tables as Markdown, which cannot hold its pictures."""
    tables = [item.table for item in sheet.chapters if item.table]
    written = [markdown_table(item.headings, item.numeric, item.rows) for item in tables]
    sentences = [*sheet.summary.doubts, *sheet.summary.findings]
    return _assemble(sheet.subject, sentences, written, sheet.method, sheet.notes)


def _assemble(
    subject: str, sentences: Sequence[Sentence], tables: Sequence[str], method: str, notes: Sequence[Footnote]
) -> str:
    """Return a Markdown report: the subject and the sentences, then the finished tables, the method and the notes."""
    opening = [
        f"**{markdown_text(sentence.claim)}** {markdown_text(sentence.detail)}".rstrip() for sentence in sentences
    ]
    closing = map(markdown_text, [method, *(f"{note.lead} {note.text}" for note in notes)])
    paragraphs = [f"**{markdown_text(subject)}**", *opening, *(table.rstrip() for table in tables), *closing]
    return "\n\n".join(paragraphs) + "\n"


def render_table(table: pa.Table) -> str:
    """Return any Arrow table as a Markdown table, with every digit."""
    numeric = list(map(is_number, table.schema.types))
    rows = ([value or "" for value in row] for row in records(table))
    return markdown_table(table.column_names, numeric, rows)
