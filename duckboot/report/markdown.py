"""Results as Markdown, to paste into a ticket or a wiki."""

from collections.abc import Sequence

import pyarrow as pa

from duckboot.report.formats import is_number, markdown_table, markdown_text, records
from duckboot.report.readout import Readout, side_by_side
from duckboot.report.sections import DisplayColumn, Footnote, table_rows
from duckboot.report.sheet import Sheet
from duckboot.report.summary import Summary
from duckboot.report.wording import Sentence


def render_result(readout: Readout, checks: Sequence[str] = ()) -> str:
    """The table as the terminal shows it, rounded, under what it means and above its notes."""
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
    tables = [each.table for each in sheet.chapters if each.table]
    written = [markdown_table(each.headings, each.numeric, each.rows) for each in tables]
    said = [*sheet.summary.doubts, *sheet.summary.findings]
    return _assemble(sheet.subject, said, written, sheet.method, sheet.notes)


def _assemble(
    subject: str, said: Sequence[Sentence], tables: Sequence[str], method: str, notes: Sequence[Footnote]
) -> str:
    opening = [f"**{markdown_text(each.claim)}** {markdown_text(each.detail)}".rstrip() for each in said]
    closing = map(markdown_text, [method, *(f"{note.lead} {note.text}" for note in notes)])
    paragraphs = [f"**{markdown_text(subject)}**", *opening, *(table.rstrip() for table in tables), *closing]
    return "\n\n".join(paragraphs) + "\n"


def render_table(table: pa.Table) -> str:
    """Any table, with every digit."""
    numeric = list(map(is_number, table.schema.types))
    rows = ([value or "" for value in row] for row in records(table))
    return markdown_table(table.column_names, numeric, rows)
