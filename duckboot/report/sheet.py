"""A Sheet holds all that a page says about one result, in the order in which it is read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from duckboot.notes import Note
from duckboot.report.pictures.chapters import chapters
from duckboot.report.pictures.shapes import Chapter, Forest
from duckboot.report.readout import Readout
from duckboot.report.sections import Footnote
from duckboot.report.summary import Summary
from duckboot.results.result_rows import ResultRows


@dataclass(frozen=True)
class Sheet:
    """A Sheet is the content of a page, free of any format. `filter` says which rows were used."""

    topic: str
    filter: str
    summary: Summary
    chapters: Sequence[Chapter] = ()
    notes: Sequence[Footnote] = ()
    method: str = ""
    glossary: str = ""

    @property
    def subject(self) -> str:
        return ", ".join(filter(None, [self.topic, self.filter]))


def sheet_of(readout: Readout, checks: Sequence[Note] = ()) -> Sheet:
    """Return the content of a result's page: its summary, pictures, notes, method and glossary.

    `checks` are notes from checks made outside the result, which join the summary.
    """
    summary, pictured = Summary.of(readout, checks), chapters(readout, histograms=True)
    if summary.decisions and not readout.ranks:
        summary = replace(summary, findings=())  # the reasons, the objections and the rows say it all
    methods = sorted({f"{row.method} ({row.scheme})" for row in readout.rows if row.method})
    method = " ".join(readout.method()) + (f" Method: {', '.join(methods)}." if methods else "")
    return Sheet(
        readout.topic(), readout.filter, summary, pictured, readout.notes, method, _glossary(readout, pictured)
    )


def _glossary(readout: Readout, pictured: Sequence[Chapter]) -> str:
    """Return the closing paragraph of a page, which explains to a lay reader only the terms that the page uses."""
    if readout.looks_ahead:
        return "A range says where the metric is likely to fall in new data."
    sentences = ["An interval shows how far from the estimate the true value may be."]
    sentences.append("It allows for chance, not for a biased sample.")
    forests = [picture for chapter in pictured for picture in chapter.pictures if isinstance(picture, Forest)]
    if any(mark.histogram for picture in forests for mark in picture.marks if not picture.has_bars):
        sentences.append("The faint shape behind it shows the value in each resample.")
    if any(section.relative for section in readout.sections):
        sentences.append("Lift is the difference as a share of the baseline.")
    if readout.compares:
        sentences.append("Inconclusive means that the data cannot tell, not that nothing changed.")
    elif readout.by:
        sentences.append("Chance alone spreads estimates apart. Whether two groups really differ takes a comparison.")
    return " ".join(sentences)


@dataclass(frozen=True)
class Exhibit:
    """An Exhibit is one result, or any Arrow table, among those that a command reports.

    `checks` are notes on a result's assumptions, from checks made outside it. A table with a `sheet` is shown to people
    as that sheet.
    """

    rows: ResultRows[Any] | pa.Table
    name: str | None = None
    title: str | None = None
    checks: Sequence[Note] = ()
    sheet: Sheet | None = None

    @property
    def heading(self) -> str | None:
        return self.title or self.name

    @property
    def table(self) -> pa.Table:
        return self.rows.to_arrow() if isinstance(self.rows, ResultRows) else self.rows
