"""Results as Markdown, to paste into a ticket or a wiki."""

from collections.abc import Sequence

import pyarrow as pa

from duckboot.report.formats import is_number, markdown_table, markdown_text, records
from duckboot.report.readout import DisplayColumn, Readout, grid
from duckboot.report.verdicts import decisions, withheld
from duckboot.report.wide import side_by_side


def document(readout: Readout, checks: Sequence[str] = ()) -> str:
    """The table as the terminal shows it, rounded, with the notes under it."""
    readout = side_by_side(readout) if readout.wide else readout
    columns = readout.columns if readout.wide else [DisplayColumn("metric", "metric", numeric=False), *readout.columns]
    rows = (
        [(cells | {"metric": section.heading}).get(column.key, "") for column in columns]
        for section in readout.sections
        for cells, _ in grid(section)
    )
    table = markdown_table([column.heading for column in columns], [column.numeric for column in columns], rows)
    notes = [f"[{note.number}] {note.text}" if note.number else f"Note: {note.text}" for note in readout.notes]
    remarks = [" ".join(readout.method()), *notes, *(f"Check: {check}" for check in checks)]
    causes = "".join(f"**{markdown_text(sentence)}**\n\n" for sentence in withheld(readout))
    decided = "".join(
        f"**{markdown_text(each.claim)}** {markdown_text(each.detail)}\n\n" for each in decisions(readout)
    )
    return decided + causes + table + "".join(f"\n{markdown_text(remark)}\n" for remark in remarks)


def plain(table: pa.Table) -> str:
    """Any table, with every digit."""
    numeric = list(map(is_number, table.schema.types))
    rows = ([value or "" for value in row] for row in records(table))
    return markdown_table(table.column_names, numeric, rows)
