"""A report's contents are its overview, its parts and the notes that they share. Each renderer walks through them."""

from collections.abc import Sequence
from dataclasses import replace

from duckboot.report.footnotes import Footnotes, NotedRow, gather_footnotes
from duckboot.report.overview import Overview, overview_of
from duckboot.report.readout import Readout
from duckboot.report.sheet import Exhibit, Part, parts_of
from duckboot.request.errors import count_noun
from duckboot.support.records import record


@record
class ReportContents:
    """This holds all that a report says, in order. `omission` is a sentence on the parts that are not shown."""

    overview: Overview | None
    parts: Sequence[Part]
    notes: Footnotes
    omission: str = ""


def contents_of(exhibits: Sequence[Exhibit], most: int | None = None) -> ReportContents:
    """Return the contents of a report of these exhibits, with the details of about the first `most` rows, or of all.

    A note that several parts have is stated once, so their tables' marks all refer to one list.
    """
    parts = [part for exhibit in exhibits for part in parts_of(exhibit, most)]
    if len(parts) == 1:
        return ReportContents(None, parts, parts[0].readout.notes if parts[0].readout else Footnotes())
    shown: list[tuple[Part, range]] = []  # each with the positions of its rows among all the report's
    rows: list[NotedRow] = []
    for part in parts:
        if most and len(rows) >= most:
            break
        start = len(rows)
        if part.readout:
            rows += [row._replace(part=part.title) for row in part.readout.noted_rows()]
        shown.append((part, range(start, len(rows))))
    notes = gather_footnotes(rows)
    marks, marked = notes.marks(), []
    for part, positions in shown:
        if part.readout:
            own = {position - positions.start: marks[position] for position in positions if position in marks}
            part = replace(part, readout=Readout(part.readout.original, most, own))
        marked.append(part)
    omission = ""
    if len(shown) < len(parts):
        omission = f"The details of {count_noun(len(parts) - len(shown), 'more experiment')} are in the result's rows."
    return ReportContents(overview_of(parts), marked, notes, omission)
