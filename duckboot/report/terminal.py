"""Tables and notes for a terminal.

Columns are padded here, not by rich's Table, which cannot span a heading across columns and takes a millisecond a row.
"""

import math
import os
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

import pyarrow as pa
from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from duckboot.notes import Note
from duckboot.report.contents import ReportContents, contents_of
from duckboot.report.formats import is_number, records
from duckboot.report.overview import Overview
from duckboot.report.readout import Readout, side_by_side
from duckboot.report.sections import DisplayColumn, Section, extent_of, table_rows
from duckboot.report.sheet import Exhibit
from duckboot.report.summary import Summary
from duckboot.report.summary.doubts import check_sentences
from duckboot.report.wording import ISOLATES, Span, figure, visible
from duckboot.request.errors import count_noun
from duckboot.results.result_rows import ResultRows

WIDTH = 80
BAR = 11  # characters in the drawing of an interval; an odd number, so that zero has the middle
WORTH_CROWDING = 2  # the gaps narrow before a column with this `spare` or less is dropped
MOST_IN_REPR = 60
BOLD, DIM = Style(bold=True), Style(dim=True)
TONES = {
    "good": Style(color="green", bold=True),
    "bad": Style(color="red", bold=True),
    "clear": Style(color="cyan", bold=True),
    "caution": Style(color="yellow", bold=True),
    "unclear": None,
}
_ASCII = str.maketrans("━●│┿◂▸", "-o|+<>", ISOLATES)


def text(result: ResultRows[Any]) -> str:
    """Return a result's first rows and its notes as text without colour, for its repr."""
    printed = passages(contents_of([Exhibit(result)], MOST_IN_REPR))
    return "".join(segment.text for segments, _ in printed for segment in segments).rstrip()


def passages(
    contents: ReportContents, width: int = WIDTH, with_tables: bool = True
) -> Iterator[tuple[Iterable[Segment], bool]]:
    """Yield a report's passages as styled text, each with whether it is a note, which a command keeps out of a pipe.

    Without `with_tables` there are only the checks and the notes.
    """
    overview = contents.overview if with_tables else None
    if overview:
        yield _overview(overview, width), False
    is_alone = len(contents.parts) == 1
    for position, part in enumerate(contents.parts):
        if part.heading and (with_tables or part.checks or is_alone):
            yield _heading(part.heading, width, first=not (position or overview)), not with_tables
        yield _checks(part.checks, width), True
        if part.failure and not with_tables:
            yield _paragraph(f"Note on {part.title}: {part.failure}", width, hang=4), True
        elif with_tables:
            yield table(part.readout, width) if part.readout else plain(part.table, width), False
    yield _paragraph(contents.omission, width, DIM), False
    notes = contents.notes.paragraphs(numbered=with_tables)
    if notes and with_tables and not is_alone:
        yield _heading("Notes", width, first=False), True
    yield [segment for note in notes for segment in _paragraph(note, width, hang=4)], True


def show(segments: Iterable[Segment], stream: TextIO) -> None:
    """Write the segments to the stream: in colour only to a terminal that allows it, and in ASCII if it lacks UTF."""
    coloured = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    printed = "".join(style.render(words) if style and coloured else words for words, style, _ in segments)
    stream.write(printed if stream.encoding.lower().startswith("utf") else printed.translate(_ASCII))
    stream.flush()


def _heading(title: str, width: int, first: bool) -> Iterator[Segment]:
    """Yield the title of one of a command's results, after a blank line unless it is the `first`."""
    yield Segment("" if first else "\n")
    yield from _paragraph(f"━━ {title} ━━", width, BOLD)


def _overview(overview: Overview, width: int) -> Iterator[Segment]:
    """Yield the overview of several experiments as a table.

    A long list of troubles would crowd out the figures, so it goes on a line of its own if it does not fit. The
    verdicts that explain a decision always do.
    """
    columns = [column for column in overview.columns() if column.key != "why"]
    rows = [row.cells() for row in overview.rows]
    headings = {column.key: column.heading for column in columns}
    widths, wide_gaps = _fit_columns(columns, [headings, *(cells | {"health": ""} for cells in rows)], width)
    start = sum(widths.values()) - len("health") + len(widths) - 1 + min(wide_gaps, len(widths) - 1)
    yield from _paragraph(overview.headline(), width, BOLD)
    yield Segment("\n")
    yield from _line(headings, widths, "", wide_gaps, DIM)
    for row, cells in zip(overview.rows, rows, strict=True):
        fits = start + cell_len(row.health) <= width
        yield from _line(cells if fits else cells | {"health": "doubt"}, widths, "", wide_gaps, accent=TONES[row.tone])
        if row.why:
            yield from _paragraph(f"    why: {row.why}", width, TONES[row.tone], hang=4)
        if not fits:
            yield from _paragraph(f"    health: {row.health}", width, TONES["caution"], hang=4)
    yield Segment("\n")
    yield from _paragraph(overview.remark(), width, DIM)


def table(readout: Readout, width: int = WIDTH) -> Iterator[Segment]:
    """Yield a result as styled text for a terminal of this width: its summary, its table and its method.

    Each metric has a heading and its lines, with a drawing of each interval. Columns that do not fit are dropped, if
    they are optional. A `wide` result has its metrics side by side if they fit, and plain estimates without groups get
    one line for each metric.
    """
    opening = Summary.of(readout).opening()
    wide_readout = side_by_side(readout) if readout.wide else None
    readout = wide_readout if wide_readout and _fits(wide_readout, width) else readout
    columns = list(readout.columns)
    sections = [(section.heading, _rows_with_bars(section, readout.compares)) for section in readout.sections]
    if readout is wide_readout:
        sections = [("", [(cells, "") for cells, _ in table_rows(readout.sections[0])])]
    elif readout.compares or readout.by or readout.is_forecast:
        after = [column.key for column in columns].index("interval") + 1
        columns.insert(after, DisplayColumn("bar", "0".center(BAR) if readout.compares else "", numeric=False, spare=1))
    else:
        columns.insert(0, DisplayColumn("metric", "metric", numeric=False))
        sections = [("", [(cells | {"metric": metric}, "") for metric, lines in sections for cells, _ in lines])]
    headings = {column.key: column.heading for column in columns}
    all_cells = [headings, *(cells for _, lines in sections for cells, _ in lines)]
    indent = "  " if "bar" in headings else ""
    widths, wide_gaps = _fit_columns(columns, all_cells, width - len(indent))

    yield from _paragraph(readout.subject(), width, BOLD)
    for sentence in opening:
        yield from _paragraph(str(sentence), width, TONES[sentence.tone])
    yield Segment("\n")
    yield from _line(headings, widths, indent, wide_gaps, DIM)
    for metric, lines in sections:
        yield from _paragraph(metric, width, BOLD)
        for cells, tone in lines:
            yield from _line(cells, widths, indent, wide_gaps, accent=TONES.get(tone))
    if readout.left_out:
        yield Segment(f"{indent}and {count_noun(readout.left_out, 'more row')}\n", DIM)
    yield Segment("\n")
    for remark in readout.method(with_sizes=all(column.key != "units" for column in widths)):
        yield from _paragraph(remark, width, DIM)


def _rows_with_bars(section: Section, compares: bool) -> list[tuple[dict[str, str], str]]:
    """Return the cells and the tone of each row of a metric's table, with a cell "bar" that draws its interval.

    The tone is the key in TONES of the row's colour. The bars share one scale, which has zero in its middle if the
    result `compares` arms.
    """
    low, high = extent_of(section.lines)
    if compares:
        low, high = -max(-low, high), max(-low, high)
    return [
        (cells | {"bar": _bar(line.span if line else None, low, high, compares)}, line.tone if line else "")
        for cells, line in table_rows(section)
    ]


def _checks(findings: Sequence[Note], width: int) -> Iterator[Segment]:
    """Yield the notes from checks made outside the result, as styled text."""
    for sentence in check_sentences(findings):
        yield from _paragraph(sentence.claim, width, TONES[sentence.tone], hang=4)


def plain(rows: pa.Table, width: int = WIDTH) -> Iterator[Segment]:
    """Yield any Arrow table as styled text. If it is too wide, each row becomes a block of names and values."""
    names = [visible(name) for name in rows.column_names]
    kinds = rows.schema.types
    cells = [{str(index): _cell(value, kinds[index]) for index, value in enumerate(row)} for row in records(rows)]
    headings = {str(index): name for index, name in enumerate(names)}
    columns = [DisplayColumn(key, name, is_number(kinds[int(key)])) for key, name in headings.items()]
    widths = _widths(columns, [headings, *cells])
    if not cells or sum(widths.values()) + 2 * (len(columns) - 1) <= width:
        yield from _line(headings, widths, "", len(widths), DIM)
        for row in cells:
            yield from _line(row, widths, "", len(widths))
        return
    margin = max(map(cell_len, names)) + 2
    for number, row in enumerate(cells):
        yield Segment("\n" if number else "")
        for name, cell in zip(names, row.values(), strict=True):
            yield Segment(name + " " * (margin - cell_len(name)), DIM)
            yield Segment(f"\n{' ' * margin}".join(textwrap.wrap(cell, max(width - margin, 30))) + "\n")


def _cell(value: str | None, kind: pa.DataType) -> str:
    """Return a value, given as text, as a table shows it: NULL for None, and a float to about six digits."""
    if value is None:
        return "NULL"
    return figure(float(value)).replace(",", "") if pa.types.is_floating(kind) else visible(value)


def _widths(columns: list[DisplayColumn], lines: list[dict[str, str]]) -> dict[DisplayColumn, int]:
    """Return the width of each column's widest cell."""
    return {column: max(cell_len(cells.get(column.key, "")) for cells in lines) for column in columns}


def _fits(readout: Readout, width: int) -> bool:
    """Return whether all the readout's columns fit in the width, with one space between them."""
    headings = {column.key: column.heading for column in readout.columns}
    lines = [line.cells for section in readout.sections for line in section.lines]
    return sum(_widths(readout.columns, [headings, *lines]).values()) + len(headings) - 1 <= width


def _fit_columns(
    columns: list[DisplayColumn], lines: list[dict[str, str]], room: int
) -> tuple[dict[DisplayColumn, int], int]:
    """Return the columns that fit in `room` with their widths, and how many gaps between them can have two spaces.

    `lines` has the cells of each row of the table, and `room` is in characters. A column's `spare` says how dispensable
    it is: the highest is dropped first, and one of 0 never. For a column of WORTH_CROWDING or less, the gaps narrow to
    one space before it is dropped.
    """
    widths = _widths(columns, lines)
    while True:
        gaps = len(widths) - 1
        slack = room - sum(widths.values()) - gaps
        spare = max(widths, key=lambda column: column.spare)
        if slack >= (gaps if spare.spare > WORTH_CROWDING else 0):
            return widths, slack
        if not spare.spare:
            break
        del widths[spare]
    # Nothing more can be dropped, so the widest text column is narrowed. A row wraps after a cell that overflows it.
    longest = max((column for column in widths if not column.numeric), key=lambda column: widths[column])
    widths[longest] = max(widths[longest] + slack, 1)
    return widths, 0


def _line(
    cells: dict[str, str],
    widths: dict[DisplayColumn, int],
    indent: str,
    wide_gaps: int,
    style: Style | None = None,
    accent: Style | None = None,
) -> Iterator[Segment]:
    """Yield one row of a table, with each cell padded to its column.

    The first `wide_gaps` gaps have two spaces. After a cell that overflows its column, the row goes on in a new line.
    `style` is for every cell, and `accent` for those that show the verdict.
    """
    offset, cursor = len(indent), 0
    for index, (column, width) in enumerate(widths.items()):
        if cell := cells.get(column.key, "").rstrip():
            size = cell_len(cell)
            start = offset + (width - size if column.numeric else 0)
            if cursor and start <= cursor:
                yield Segment("\n")
                cursor = 0
            yield Segment(" " * (start - cursor))
            yield Segment(cell, style or (accent if column.key in ("change", "bar", "verdict") else None))
            cursor = start + size
        offset += width + (2 if index < wide_gaps else 1)
    yield Segment("\n")


def _paragraph(words: str, width: int, style: Style | None = None, hang: int = 0) -> Iterator[Segment]:
    for line in textwrap.wrap(words, width, subsequent_indent=" " * hang, break_on_hyphens=False):
        yield Segment(line, style)
        yield Segment("\n")


def _bar(span: Span | None, least: float, most: float, has_zero: bool) -> str:
    """Return an estimate and its interval drawn in characters, on a scale from `least` to `most`.

    An arrow marks an interval that runs off the scale. With `has_zero` the middle is zero, and an interval touches it
    only if it holds zero.
    """
    middle = BAR // 2

    def position(value: float) -> int:
        """Return the index of the character that stands for the value. A value off the scale gets that of its end."""
        share = (min(max(value, least), most) - least) / (most - least) if most > least else 0.5
        cell = round(share * (BAR - 1)) if math.isfinite(share) else middle
        if has_zero and value and cell == middle:  # the middle is kept for zero itself
            return cell + 1 if value > 0 else cell - 1
        return cell

    marks = [" "] * BAR
    point, low, high = span or (None, None, None)
    if low is not None and high is not None:
        marks[position(low) : position(high) + 1] = "━" * (position(high) + 1 - position(low))
        marks[0] = "◂" if low < least else marks[0]
        marks[-1] = "▸" if high > most else marks[-1]
    if has_zero:
        marks[middle] = "│" if marks[middle] == " " else "┿"
    if point is not None and (least <= point <= most or low is None):
        marks[position(point)] = "●"
    return "".join(marks)
