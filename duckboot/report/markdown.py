"""Results are rendered here as Markdown, to paste into a ticket or a wiki."""

import re
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from duckboot.notes import Note
from duckboot.report.contents import ReportContents
from duckboot.report.formats import is_number, markdown_table, markdown_text, records
from duckboot.report.overview import Overview
from duckboot.report.readout import Readout, side_by_side
from duckboot.report.sections import DisplayColumn, table_rows
from duckboot.report.sheet import Part, Sheet
from duckboot.report.summary import Summary
from duckboot.report.wording import Sentence, visible


def render(contents: ReportContents) -> str:
    """Return a report as Markdown: any overview, each part under its heading, and then the notes."""
    paragraphs = list(_overview(contents.overview, contents.parts)) if contents.overview else []
    for part in contents.parts:
        if part.heading:
            paragraphs.append(f"## {markdown_text(part.heading)}")
        if part.readout:
            paragraphs += _result(part.readout, part.checks)
        elif part.sheet or part.failure:
            paragraphs += _sheet(part.page())
        else:
            paragraphs.append(_plain_table(part.table))
    notes = contents.notes.paragraphs()
    if notes and len(contents.parts) > 1:
        paragraphs.append("## Notes")
    return "\n\n".join(filter(None, [*paragraphs, *map(markdown_text, notes)])) + "\n"


def _overview(overview: Overview, parts: Sequence[Part]) -> Iterator[str]:
    """Yield the paragraphs of an overview, in whose table each name is a link to its experiment's heading."""
    columns, rows = overview.columns(), []
    for row in overview.rows:
        name, *others = (markdown_text(row.cells().get(column.key, "")) for column in columns)
        # GitHub and GitLab name a heading's anchor so: in lower case, with hyphens for spaces and no punctuation.
        anchor = re.sub(r"[^\w -]", "", parts[row.part].title.lower()).replace(" ", "-")
        rows.append([f"[{name}](#{anchor})", *others])
    yield f"**{markdown_text(overview.headline())}**"
    yield markdown_table([column.heading for column in columns], [column.numeric for column in columns], rows)
    yield markdown_text(overview.remark())


def _result(readout: Readout, checks: Sequence[Note]) -> Iterator[str]:
    """Yield the paragraphs of a result: its summary, the rounded table that a terminal shows, and its method."""
    yield from _opening(readout.subject(), Summary.of(readout, checks).opening())
    readout = side_by_side(readout) if readout.wide else readout
    columns = readout.columns if readout.wide else [DisplayColumn("metric", "metric", numeric=False), *readout.columns]
    rows = (
        [markdown_text((cells | {"metric": section.heading}).get(column.key, "")) for column in columns]
        for section in readout.sections
        for cells, _ in table_rows(section)
    )
    yield markdown_table([column.heading for column in columns], [column.numeric for column in columns], rows)
    yield markdown_text(" ".join(readout.method()))


def _sheet(sheet: Sheet) -> Iterator[str]:
    """Yield the paragraphs of a sheet: its sentences, tables, method and notes. Markdown cannot hold its pictures."""
    yield from _opening(sheet.subject, [*sheet.summary.doubts, *sheet.summary.findings])
    for table in (chapter.table for chapter in sheet.chapters if chapter.table):
        yield markdown_table(table.headings, table.numeric, (map(markdown_text, row) for row in table.rows))
    yield from map(markdown_text, [sheet.method, *sheet.notes.paragraphs()])


def _opening(subject: str, sentences: Iterable[Sentence]) -> Iterator[str]:
    yield f"**{markdown_text(subject)}**"
    for sentence in sentences:
        rest = markdown_text(" ".join(filter(None, [sentence.detail, sentence.timing])))
        yield f"**{markdown_text(sentence.claim)}** {rest}".rstrip()


def _plain_table(table: pa.Table) -> str:
    """Return any Arrow table as a Markdown table, with every digit."""
    rows = ([markdown_text(visible(value or "")) for value in row] for row in records(table))
    return markdown_table(list(map(visible, table.column_names)), list(map(is_number, table.schema.types)), rows)
