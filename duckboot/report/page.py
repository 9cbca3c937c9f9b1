"""Results as one self-contained HTML page, and as a table for a notebook."""

import io
import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import duckdb
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from duckboot import __version__
from duckboot.report.readout import Readout, grid
from duckboot.report.verdicts import decisions, sentences, withheld
from duckboot.report.wide import side_by_side
from duckboot.report.wording import visible
from duckboot.request.errors import counted
from duckboot.results.result_rows import ResultRows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from duckboot.report.part import Part

MOST_ROWS = 2_000  # in one metric's table
MOST_IN_NOTEBOOK = 200
MOST_NOTES = 200
MOST_DISTRIBUTIONS = 24  # for one metric
HALF, FULL = 4.4, 8.8  # inches; half the page is as wide as a phone

# A page gets sent on, and a source can be an address that holds a password or a signed token.
_SECRET = re.compile(
    r"(?P<user>://[^/\s:@]+:)[^/\s]+(?=@)"
    r"|(?P<key>[?&][\w-]*(?:token|signature|sig|secret|key|credential|password)[\w-]*=|\bpassword=)[^&\s'\"]+",
    re.IGNORECASE,
)


def document(results: Sequence["Part"], command: str | None = None, title: str | None = None) -> str:
    parts = []
    for part in results:
        readout = Readout(part.rows)
        parts.append(
            {
                "title": visible(part.heading or readout.subject()),
                "readout": readout,
                "sentences": sentences(readout),
                "plots": _plots(part.rows, readout),
                "checks": [visible(check) for check in part.checks],
                "methods": sorted({f"{row.method} ({row.scheme})" for row in readout.rows if row.method}),
                "sql": _code(part.rows.sql),
            }
        )
    heading = visible(title) if title else parts[0]["title"] if len(parts) == 1 else "Results"
    versions = f"duckboot {__version__}, DuckDB {duckdb.__version__}, NumPy {np.__version__}"
    template = _templates().get_template("page.html")
    return template.render(title=heading, parts=parts, command=command and _code(command), versions=versions)


def fragment(result: ResultRows[Any]) -> str:
    """The table and its notes, in the notebook's own style."""
    template = _templates().get_template("fragment.html")
    readout = Readout(result, MOST_IN_NOTEBOOK)
    return template.render(readout=side_by_side(readout) if readout.wide else readout)


@cache
def _templates() -> Environment:
    loader = PackageLoader("duckboot.report")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    templates.globals.update(grid=grid, decisions=decisions, withheld=withheld, counted=counted)
    templates.globals.update(MOST_ROWS=MOST_ROWS, MOST_NOTES=MOST_NOTES)
    return templates


def _code(text: str) -> str:
    return visible(_SECRET.sub(lambda found: f"{found['user'] or found['key']}***", text), keep="\n\t")


def _plots(result: ResultRows[Any], readout: Readout) -> list[dict[str, Markup]]:
    """The plots of each of the first metrics, by the CSS class that places them."""
    from duckboot.report import plots

    sections = readout.sections[: plots.MOST_PANELS]
    few = [len(section.lines) <= MOST_DISTRIBUTIONS for section in sections]
    drawn = []
    for section, small in zip(sections, few, strict=True):
        values = plots.replicates_in(result, readout, section) if small else []
        half = _svg(plots.intervals(readout, section, HALF))
        if any(map(len, values)):
            drawn.append({"intervals": half, "replicates": _svg(plots.distributions(readout, section, values, HALF))})
        else:
            drawn.append({"phone": half, "wide": _svg(plots.intervals(readout, section, FULL))})
    return drawn


def _svg(chart: "Figure") -> Markup:
    """Matplotlib has escaped the text within."""
    from duckboot.report.plots import save

    image = io.BytesIO()
    save(chart, image, "svg")
    svg = image.getvalue().decode()
    return Markup(re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :]))  # the ids would repeat between plots
