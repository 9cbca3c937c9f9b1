"""Pictures laid out in a figure, and the figure in a file."""

import io
import warnings
from collections.abc import Iterable, Sequence
from typing import BinaryIO

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from duckboot.report.pictures.shapes import Chart, Picture
from duckboot.report.plots import chart, forest
from duckboot.report.plots.axes import TITLE
from duckboot.report.plots.lettering import LINE, lettered, wrapped
from duckboot.request.errors import UsageError, counted

MOST_PANELS = 24
WIDTH = 8  # inches


class Plot(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        save(self, image, "png")
        return image.getvalue()


def axes_in(ax: Axes | Iterable[Axes], count: int, noun: str, may_share: bool = True) -> list[Axes]:
    panels = list(np.array(list(ax), object).flat) if isinstance(ax, Iterable) else [ax]
    if len(panels) not in (count, 1 if may_share else count) or not all(isinstance(each, Axes) for each in panels):
        single = "a matplotlib Axes, or " * (may_share or count == 1)
        raise UsageError(f"ax must be {single}a list with one for each of the {counted(count, noun)}.")
    return panels


def drawn(pictures: Sequence[Picture], said: Sequence[str], panels: Sequence[Axes] = ()) -> Figure:
    """With no `panels`, in a new figure under what is `said`."""
    panels = panels or _panels(pictures, said)
    for axes, picture in zip(panels, pictures, strict=False):
        if isinstance(picture, Chart):
            chart.draw(axes, picture)
        else:
            forest.draw(axes, picture)
    return panels[0].figure.figure


def _panels(pictures: Sequence[Picture], said: Sequence[str]) -> list[Axes]:
    cut = [f"The first {MOST_PANELS} of {len(pictures):,} plots are drawn."] * (len(pictures) > MOST_PANELS)
    pictures = pictures[:MOST_PANELS]
    lines = [line for sentence in (*said, *cut) for line in wrapped(sentence, 92)]
    heights = [chart.HEIGHT if isinstance(each, Chart) else forest.height_of(each) for each in pictures]
    around = [
        0.7 + LINE * len(wrapped(each.title, TITLE)) + (chart.below(each) if isinstance(each, Chart) else 0)
        for each in pictures
    ]
    height = sum(heights) + sum(around) + 0.3 + 0.18 * len(lines)
    plot = Plot(figsize=(WIDTH, height), layout=ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.1, hspace=0))
    style = lettered(lines, fontsize=10)
    plot.suptitle(style.pop("text"), x=0.012, ha="left", **style)
    return list(plot.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0])


def save(plot: Figure, file: BinaryIO, kind: str) -> None:
    """As "png" or "svg". An SVG keeps its text as text, so the reader's fonts draw any alphabet."""
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "duckboot"}), warnings.catch_warnings():
        if kind == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing")
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type")) if kind == "svg" else None
        plot.savefig(file, format=kind, dpi=150, metadata=metadata)
