"""All that a page says about one result, in the order in which it is read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from duckboot.report.pictures.chapters import chapters
from duckboot.report.pictures.shapes import Chapter, Forest
from duckboot.report.readout import Readout
from duckboot.report.sections import Footnote
from duckboot.report.summary import Summary


@dataclass(frozen=True)
class Sheet:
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


def sheet_of(readout: Readout, checks: Sequence[str] = ()) -> Sheet:
    summary, drawn = Summary.of(readout, checks), chapters(readout, histograms=True)
    if summary.decisions and not readout.ranks:
        summary = replace(summary, findings=())  # the reasons, the objections and the rows say it all
    methods = sorted({f"{row.method} ({row.scheme})" for row in readout.rows if row.method})
    method = " ".join(readout.method()) + (f" Method: {', '.join(methods)}." if methods else "")
    return Sheet(readout.topic(), readout.filter, summary, drawn, readout.notes, method, _glossary(readout, drawn))


def _glossary(readout: Readout, drawn: Sequence[Chapter]) -> str:
    if readout.looks_ahead:
        return "A range says where the metric is likely to fall in new data."
    said = ["An interval shows how far from the estimate the true value may be."]
    said.append("It allows for chance, not for a biased sample.")
    forests = [each for chapter in drawn for each in chapter.pictures if isinstance(each, Forest)]
    if any(mark.histogram for each in forests for mark in each.marks if not each.has_bars):
        said.append("The faint shape behind it shows the value in each resample.")
    if any(section.relative for section in readout.sections):
        said.append("Lift is the difference as a share of the baseline.")
    if readout.compares:
        said.append("Inconclusive means that the data cannot tell, not that nothing changed.")
    elif readout.by:
        said.append("Chance alone spreads estimates apart. Whether two groups really differ takes a comparison.")
    return " ".join(said)
