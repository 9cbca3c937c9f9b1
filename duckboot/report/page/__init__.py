"""Results are rendered here as one self-contained HTML page, or as a piece of a notebook.

- `templates/` has the HTML and the CSS.
- `geometry.py` gives the templates their SVG paths.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import duckdb
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from duckboot import __version__
from duckboot.report.page import geometry
from duckboot.report.pictures.shapes import Chapter, Chart, TextTable
from duckboot.report.readout import Readout, side_by_side
from duckboot.report.sheet import Exhibit, Sheet, sheet_of
from duckboot.report.wording import Sentence, isolate_name, visible
from duckboot.request.errors import count_noun
from duckboot.results.result_rows import ResultRows
from duckboot.support.messages import without_passwords

MOST_ROWS = 2_000  # of one metric
MOST_IN_NOTEBOOK = 200
MOST_NOTES = 200


def document(results: Sequence[Exhibit], command: str | None = None, title: str | None = None) -> str:
    """Return a whole HTML page of the results, which ends with the command and the versions that made them."""
    parts = [_part(exhibit) for exhibit in results]
    heading = isolate_name(title) if title else parts[0]["title"] if len(parts) == 1 else "Results"
    versions = f"duckboot {__version__}, DuckDB {duckdb.__version__}, NumPy {np.__version__}"
    template = _templates().get_template("page.html")
    return template.render(title=heading, parts=parts, command=command and _code(command), versions=versions)


def _part(part: Exhibit) -> dict[str, Any]:
    """Return what the page's template needs of one exhibit: its title, its sheet, and its SQL by heading.

    An exhibit is one of the results on the page, and its sheet is all that the page says about it.
    """
    sheet, code = part.sheet, {}
    if isinstance(part.rows, ResultRows):
        sheet = sheet_of(Readout(part.rows), part.checks)
        code = {"The query": part.rows.query, "SQL": part.rows.sql}
    assert sheet
    title = isolate_name(part.heading) if part.heading else sheet.topic
    return {"title": title, "sheet": sheet, "code": {name: _code(text) for name, text in code.items() if text}}


def fragment(sheet: Sheet) -> str:
    """Return a sheet as HTML for a notebook. Its style reaches nothing outside it."""
    return _templates().get_template("fragment.html").render(sheet=sheet)


def result_fragment(result: ResultRows[Any]) -> str:
    """Return a result as HTML for a notebook, saying so if rows are left out.

    A chart needs all of its rows, but a long table would bury the notebook, so a result without charts is cut shorter.
    A `wide` result is shown as a table with its metrics side by side, and keeps its charts but no forest plot.
    """
    readout = Readout(result, MOST_ROWS)
    sheet = sheet_of(readout)
    charts = [picture for chapter in sheet.chapters for picture in chapter.pictures if isinstance(picture, Chart)]
    if readout.wide or not charts:
        readout = Readout(result, MOST_IN_NOTEBOOK)
        sheet = sheet_of(readout) if readout.left_out else sheet
    if readout.wide:
        sheet = replace(sheet, chapters=[Chapter(table=_side_by_side(readout), pictures=charts)])
    if readout.left_out:
        omission = Sentence(
            f"This shows the first rows, and {count_noun(readout.left_out, 'more row')} cannot be seen here."
        )
        sheet = replace(sheet, summary=replace(sheet.summary, doubts=[*sheet.summary.doubts, omission]))
    return fragment(sheet)


def _side_by_side(readout: Readout) -> TextTable:
    """Return a wide result as a table, with a row for each group."""
    wide = side_by_side(readout)
    rows = [[line.cells.get(column.key, "") for column in wide.columns] for line in wide.sections[0].lines]
    return TextTable([column.heading for column in wide.columns], [column.numeric for column in wide.columns], rows)


@cache
def _templates() -> Environment:
    """Return the HTML templates, set to escape every value so that a user's text stays text."""
    loader = PackageLoader("duckboot.report.page")
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.globals.update(geometry=geometry, at=geometry.at, counted=count_noun)
    templates.globals.update(MOST_ROWS=MOST_ROWS, MOST_NOTES=MOST_NOTES)
    templates.tests["chart"] = lambda picture: isinstance(picture, Chart)
    return templates


def _code(text: str) -> str:
    """Return SQL or a command line as a page may show it: without passwords, and with control characters escaped."""
    # A page gets sent on, and a source can be an address that holds a password or a signed token.
    return visible(without_passwords(text), keep="\n\t")
