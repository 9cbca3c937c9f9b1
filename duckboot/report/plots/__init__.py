"""Which pictures go in a matplotlib figure, for image files and for `plot()`."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, BinaryIO

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from duckboot.report.document import Exhibit
from duckboot.report.pictures.chapters import chapters, picture_of
from duckboot.report.pictures.forests import forest_plot
from duckboot.report.pictures.scales import number_scale
from duckboot.report.pictures.shapes import Chapter, Chart, Forest, Picture
from duckboot.report.plots.drawing import MOST_LABELS, draw_pictures, given_axes, is_crowded, save
from duckboot.report.plots.lettering import for_readers_fonts
from duckboot.report.readout import Readout
from duckboot.report.sections import Section
from duckboot.report.sheet import Sheet
from duckboot.report.summary import Summary
from duckboot.request.errors import DuckbootError, UsageError, suggestion
from duckboot.results.result_rows import ResultRows

KINDS = ("intervals", "distribution")


def figure(
    result: ResultRows[Any],
    kind: str = "intervals",
    ax: Axes | Iterable[Axes] | None = None,
    checks: Sequence[str] = (),
) -> Figure:
    """The page's pictures in a new figure. Of the caller's axes each takes a metric, or a single one takes all."""
    if kind not in KINDS:
        raise UsageError(f"kind cannot be {kind!r}. {suggestion(kind, KINDS)}")
    readout = Readout(result)
    panels = [] if ax is None else given_axes(ax, len(readout.sections), "metric")
    as_given = sorted(readout.sections, key=lambda each: each.lines[0].position)
    pictures: list[Picture]
    if kind == "distribution":
        alone = [_sections_on_one_scale(readout)] if len(panels) == 1 else [[each] for each in as_given]
        pictures = [_distributions(readout, each) for each in alone]
    elif len(panels) == len(as_given):
        pictures = [picture_of(readout, each) for each in as_given]
    else:
        pictures = [each for chapter in chapters(readout) for each in _titled_pictures(chapter)]
        pictures = [forest_plot(readout, _sections_on_one_scale(readout))] if panels and pictures[1:] else pictures
    return draw_pictures(pictures, [readout.subject(), *map(str, Summary.of(readout, checks).opening())], panels)


def sheet_figure(sheet: Sheet, ax: Axes | Iterable[Axes] | None = None) -> Figure:
    pictures = [each for chapter in sheet.chapters for each in chapter.pictures]
    if not pictures:
        raise DuckbootError(f"There is nothing to draw. {' '.join(note.text for note in sheet.notes[:1])}".rstrip())
    panels = [] if ax is None else given_axes(ax, len(pictures), "plot", may_share=False)
    leads = [chapter.lead for chapter in sheet.chapters if chapter.lead]
    return draw_pictures(pictures, [sheet.subject, *map(str, sheet.summary.opening()), *leads], panels)


def write(part: Exhibit, file: BinaryIO, kind: str) -> None:
    with for_readers_fonts() if kind == "svg" else nullcontext():
        save(sheet_figure(part.sheet) if part.sheet else figure(part.rows, checks=part.checks), file, kind)


def _titled_pictures(chapter: Chapter) -> list[Picture]:
    """A figure has no chapters, so each forest says which it is from. One too crowded to label is taken apart."""
    pictures: list[Picture] = []
    for each in chapter.pictures:
        if isinstance(each, Forest):
            parts = [[block] for block in each.blocks] if is_crowded(each) else [each.blocks]
            pictures += [replace(each, title=each.title or chapter.heading, blocks=blocks) for blocks in parts]
        else:
            pictures.append(each)
    return pictures


def _sections_on_one_scale(readout: Readout) -> list[Section]:
    """All the metrics, if one scale can hold them, as it can a regression's coefficients."""
    sections = readout.sections
    charted = (isinstance(picture_of(readout, each), Chart) for each in sections)
    if sections[1:] and (any(each.relative != sections[0].relative for each in sections) or any(charted)):
        raise UsageError(f"These {len(sections)} metrics cannot share a panel. Give ax a list, one for each.")
    return sections


def _distributions(readout: Readout, sections: list[Section]) -> Forest:
    """On a scale that takes in the replicates."""
    if sum(len(each.lines) for each in sections) > MOST_LABELS:
        raise UsageError(f"A panel shows up to {MOST_LABELS} distributions. Ask for fewer groups, or leave kind out.")
    plot = forest_plot(readout, sections, "" if sections[1:] else sections[0].metric, histograms=True)
    edges = [edge for mark in plot.marks if mark.histogram for edge in mark.histogram.edges[[0, -1]]]
    caption = f"{plot.quantity} in each resample, with the {readout.interval}"
    caption = caption if edges else "No spread, or too many replicates to keep"
    ends, in_percent = [plot.scale.low, plot.scale.high, *edges], sections[0].relative or plot.has_bars
    scale = number_scale(min(ends), max(ends), caption, percent=in_percent, signed=readout.compares, padding=0)
    return replace(plot, scale=scale)
