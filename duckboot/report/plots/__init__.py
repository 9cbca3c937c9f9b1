"""Results are rendered here as matplotlib figures, for image files and for `plot()`. This file picks the pictures.

- `lettering.py` has the colours, and wraps users' text and finds fonts for it.
- `drawing.py` draws forest plots and charts, and lays them out in a figure.
"""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, BinaryIO

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from duckboot.notes import Note
from duckboot.report.contents import contents_of
from duckboot.report.pictures.chapters import chapters, picture_of
from duckboot.report.pictures.forests import forest_plot
from duckboot.report.pictures.scales import number_scale
from duckboot.report.pictures.shapes import Chapter, Chart, Forest, Picture
from duckboot.report.plots.drawing import MOST_LABELS, draw_pictures, given_axes, is_crowded, save
from duckboot.report.plots.lettering import for_readers_fonts
from duckboot.report.readout import Readout
from duckboot.report.sections import Section
from duckboot.report.sheet import Exhibit, Sheet
from duckboot.report.summary import Summary
from duckboot.request.errors import DuckbootError, UsageError, suggestion
from duckboot.results.result_rows import ResultRows

KINDS = ("intervals", "distribution")


def figure(
    result: ResultRows[Any],
    kind: str = "intervals",
    ax: Axes | Iterable[Axes] | None = None,
    checks: Sequence[Note] = (),
) -> Figure:
    """Return a matplotlib figure of the result's intervals, or of its replicates if `kind` is "distribution".

    Without `ax`, a new figure gets the pictures that a page has. Given a list of axes, each takes one metric, and a
    single one takes them all. `checks` are notes from checks made outside the result, which join the sentences at the
    top of a new figure.
    """
    if kind not in KINDS:
        raise UsageError(f"kind cannot be {kind!r}. {suggestion(kind, KINDS)}")
    readout = Readout(result)
    panels = [] if ax is None else given_axes(ax, len(readout.sections), "metric")
    as_given = sorted(readout.sections, key=lambda section: section.lines[0].position)
    pictures: list[Picture]
    if kind == "distribution":
        by_panel = [_sections_on_one_scale(readout)] if len(panels) == 1 else [[section] for section in as_given]
        pictures = [_distributions(readout, sections) for sections in by_panel]
    elif len(panels) == len(as_given):
        pictures = [picture_of(readout, section) for section in as_given]
    else:
        pictures = [picture for chapter in chapters(readout) for picture in _titled_pictures(chapter)]
        if panels and len(pictures) > 1:
            pictures = [forest_plot(readout, _sections_on_one_scale(readout))]
    contents = contents_of([Exhibit(result, checks=checks)]) if result.spec.population.experiment else None
    if contents and contents.overview:
        sentences = [readout.subject(), contents.overview.headline(), contents.overview.remark(is_drawn=True)]
        if kind == "intervals" and not panels:
            pictures.insert(0, replace(contents.overview.forest(), title="Overview"))
    else:
        sentences = [readout.subject(), *map(str, Summary.of(readout, checks).opening())]
    return draw_pictures(pictures, sentences, panels)


def sheet_figure(sheet: Sheet, ax: Axes | Iterable[Axes] | None = None) -> Figure:
    """Return a matplotlib figure of the pictures on a sheet, which is the content of a page, such as a power plan's.

    They are drawn on `ax` if that is given, which must have one Axes for each. It raises DuckbootError if the sheet has
    no pictures.
    """
    pictures = [picture for chapter in sheet.chapters for picture in chapter.pictures]
    if not pictures:
        raise DuckbootError(
            f"There is nothing to draw. {' '.join(note.text for note in sheet.notes.cautions[:1])}".rstrip()
        )
    panels = [] if ax is None else given_axes(ax, len(pictures), "plot", may_share=False)
    leads = [chapter.lead for chapter in sheet.chapters if chapter.lead]
    return draw_pictures(pictures, [sheet.subject, *map(str, sheet.summary.opening()), *leads], panels)


def write(part: Exhibit, file: BinaryIO, kind: str) -> None:
    """Write an exhibit's figure as "png" or "svg"."""
    with for_readers_fonts() if kind == "svg" else nullcontext():
        save(sheet_figure(part.sheet) if part.sheet else figure(part.rows, checks=part.checks), file, kind)


def _titled_pictures(chapter: Chapter) -> list[Picture]:
    """Return a chapter's pictures, with its heading on each untitled forest plot, since a figure has no chapters.

    A forest plot with too many rows to label becomes one for each metric.
    """
    pictures: list[Picture] = []
    for picture in chapter.pictures:
        if isinstance(picture, Forest):
            parts = [[block] for block in picture.blocks] if is_crowded(picture) else [picture.blocks]
            pictures += [replace(picture, title=picture.title or chapter.heading, blocks=blocks) for blocks in parts]
        else:
            pictures.append(picture)
    return pictures


def _sections_on_one_scale(readout: Readout) -> list[Section]:
    """Return all the sections for drawing in one panel, or raise UsageError if one axis cannot hold them."""
    sections = readout.sections
    charted = (isinstance(picture_of(readout, section), Chart) for section in sections)
    scales = {section.relative for section in sections if any(line.span[0] is not None for line in section.lines)}
    if len(sections) > 1 and (len(scales) > 1 or any(charted)):
        raise UsageError(f"These {len(sections)} metrics cannot share a panel. Give ax a list, one for each.")
    return sections


def _distributions(readout: Readout, sections: list[Section]) -> Forest:
    """Return a forest plot with a histogram of each row's replicates, on an axis wide enough for them all.

    This is one panel of `plot(kind="distribution")`. Each of the `sections` has one metric's rows, and more than
    MOST_LABELS rows in all raise UsageError.
    """
    if sum(len(section.lines) for section in sections) > MOST_LABELS:
        raise UsageError(f"A panel shows up to {MOST_LABELS} distributions. Ask for fewer groups, or leave kind out.")
    plot = forest_plot(readout, sections, "" if len(sections) > 1 else sections[0].metric, histograms=True)
    edges = [edge for mark in plot.marks if mark.histogram for edge in mark.histogram.edges[[0, -1]]]
    caption = f"{plot.quantity} in each resample, with the {readout.interval}"
    caption = caption if edges else "No spread, or too many replicates to keep"
    ends = [plot.scale.low, plot.scale.high, *edges]
    in_percent = plot.has_bars or any(section.relative for section in sections)
    scale = number_scale(min(ends), max(ends), caption, percent=in_percent, signed=readout.compares, padding=0)
    return replace(plot, scale=scale)
