"""A Sheet holds all that a page says about one result, in the order in which it is read."""

from collections.abc import Sequence
from dataclasses import field, replace
from typing import Any

import pyarrow as pa

from duckboot.notes import Note
from duckboot.report.footnotes import Footnotes
from duckboot.report.pictures.chapters import chapters
from duckboot.report.pictures.shapes import Chapter, Forest
from duckboot.report.readout import Readout
from duckboot.report.summary import Summary
from duckboot.report.wording import Sentence, isolate_name, label, visible
from duckboot.results.result_rows import OnDemand, ReportFacts, ResultRows
from duckboot.results.rows import by_columns
from duckboot.support.records import record


@record
class Sheet:
    """A Sheet is the content of a page, free of any format. `filter` says which rows were used."""

    topic: str
    filter: str
    summary: Summary
    chapters: Sequence[Chapter] = ()
    notes: Footnotes = field(default_factory=Footnotes)
    method: str = ""
    glossary: list[str] = field(default_factory=list)

    @property
    def subject(self) -> str:
        return ", ".join(filter(None, [self.topic, self.filter]))


def sheet_of(readout: Readout, checks: Sequence[Note] = ()) -> Sheet:
    """Return the content of a result's page: its summary, pictures, notes, method and glossary.

    `checks` are notes from checks made outside the result, which join the summary.
    """
    summary, pictured = Summary.of(readout, checks), chapters(readout, histograms=True)
    if summary.decisions:
        summary = replace(summary, findings=())  # the reasons, the objections and the rows say it all
    methods = sorted({f"{row.method} ({row.scheme})" for row in readout.rows if row.method})
    method = " ".join(readout.method()) + (f" Method: {', '.join(methods)}." if methods else "")
    return Sheet(
        readout.topic(), readout.filter, summary, pictured, readout.notes, method, _glossary(readout, pictured)
    )


def _glossary(readout: Readout, pictured: Sequence[Chapter]) -> list[str]:
    """Return the closing sentences of a page, which explain to a lay reader only the terms that the page uses."""
    if readout.looks_ahead:
        return ["A range says where the metric is likely to fall in new data."]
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
    return sentences


@record
class Exhibit:
    """An Exhibit is one result, or any Arrow table, among those that a command reports.

    `checks` are notes on a result's assumptions, from checks made outside it. A table with a `sheet` is shown to people
    as that sheet. `failure` is the error of an analysis that gave no result.
    """

    rows: ResultRows[Any] | pa.Table
    name: str | None = None
    title: str | None = None
    checks: Sequence[Note] = ()
    sheet: Sheet | None = None
    failure: str = ""

    @property
    def heading(self) -> str | None:
        return self.title or self.name

    @property
    def table(self) -> pa.Table:
        return self.rows.to_arrow() if isinstance(self.rows, ResultRows) else self.rows


@record
class Part:
    """A Part of a report is one analysis or one experiment. It has a `readout`, a `failure`, or only a `table`.

    A table may come with its own `sheet`. The `heading` is empty for a result that was given no name.
    """

    heading: str
    table: pa.Table
    readout: Readout | None = None
    checks: Sequence[Note] = ()
    sheet: Sheet | None = None
    failure: str = ""
    is_early: bool = False  # whether the failure is only that of a test with no units yet

    @property
    def title(self) -> str:
        if self.heading:
            return self.heading
        return self.readout.topic() if self.readout else self.page().topic

    def page(self) -> Sheet:
        """Return what a page says about the part."""
        if self.is_early:
            return Sheet("No result", "", Summary(doubts=[Sentence("It is too early.", self.failure, "caution")]))
        if self.failure:
            return Sheet("No result", "", Summary(doubts=[Sentence("This analysis failed.", self.failure, "bad")]))
        if self.readout:
            return sheet_of(self.readout, self.checks)
        assert self.sheet, "a plain table has no page"
        return self.sheet


def parts_of(exhibit: Exhibit, most: int | None = None) -> list[Part]:
    """Return an exhibit as parts of a report: one for each value of its `experiment` column, or else one for it all.

    Experiments are separate tests, and would be misread as segments of one. Each readout has at most `most` rows.
    """
    heading, result = isolate_name(exhibit.heading or ""), exhibit.rows
    if not isinstance(result, ResultRows):
        return [Part(heading, result, sheet=exhibit.sheet, failure=exhibit.failure)]
    if not result.spec.population.experiment:
        return [Part(heading, exhibit.table, Readout(result, most), exhibit.checks)]
    result, column = result.long, by_columns(result.spec)[0]
    positions: dict[str, list[int]] = {}
    for position, row in enumerate(result):
        positions.setdefault(": ".join(filter(None, [heading, label(row.group[column])])), []).append(position)
    parts = []
    for name, own in positions.items():
        experiment = _experiment_at(result, own)
        if errors := [note for note in experiment[0].notes if note.code in ("unreadable_experiment", "too_early")]:
            failure = visible(str(errors[0]), keep="\n")
            is_early = errors[0].code == "too_early"
            table = pa.table({"note" if is_early else "error": [failure]})
            parts.append(Part(name, table, failure=failure, is_early=is_early))
        else:
            parts.append(Part(name, experiment.to_arrow(), Readout(experiment, most), exhibit.checks))
    return parts


def _experiment_at(result: ResultRows[Any], positions: list[int]) -> ResultRows[Any]:
    """Return the rows of one experiment, which lie at these positions, as the result that it would have had alone."""
    spec = result.spec.changed(experiment=None, by=result.spec.population.by[1:], wide=False)
    on_demand = OnDemand(str, result.replicates, lambda position: result.distribution(positions[position]))
    facts = ReportFacts([result[position].for_reports() for position in positions], outputs=result.outputs)
    experiment = ResultRows[Any](spec, result.to_arrow().take(positions).remove_column(0), on_demand, facts)
    experiment.titles = result.titles
    return experiment
