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
from duckboot.report.contents import ReportContents, contents_of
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
MOST_FOLDED = 200  # notes in one fold
MOST_SQL = 100_000  # characters; more would be most of the file, and nobody reads it there


def document(results: Sequence[Exhibit], command: str | None = None, title: str | None = None) -> str:
    """Return a whole HTML page of the results, which ends with the command and the versions that made them."""
    contents = contents_of(results)
    only = contents.parts[0].title if len(contents.parts) == 1 else "Results"
    return (
        _templates()
        .get_template("page.html")
        .render(
            title=isolate_name(title) if title else only,
            command=command and _code(command),
            code=_code_by_heading(results),
            versions=f"duckboot {__version__}, DuckDB {duckdb.__version__}, NumPy {np.__version__}",
            **_template_values(contents),
        )
    )


def _template_values(contents: ReportContents) -> dict[str, Any]:
    """Return what a template needs of a report: its contents, each part's sheet, and the parts outside the overview."""
    listed = {row.part for row in contents.overview.rows} if contents.overview else set()
    others = [position for position in range(len(contents.parts)) if position not in listed]
    return {"contents": contents, "sheets": [part.page() for part in contents.parts], "others": others}


def _code_by_heading(results: Sequence[Exhibit]) -> list[tuple[str, str, bool]]:
    """Return the users' queries and the generated SQL, each as its heading, its text, and whether it is generated.

    If the generated SQL is longer than MOST_SQL in all, a sentence on where to find it stands in its place.
    """
    queries, generated = [], []
    for exhibit in results:
        if isinstance(exhibit.rows, ResultRows):
            owner = f" of {isolate_name(exhibit.heading)}" if exhibit.heading and len(results) > 1 else ""
            if exhibit.rows.query:
                queries.append((f"The query{owner}", _code(exhibit.rows.query), False))
            else:
                generated.append((f"SQL{owner}", _code(exhibit.rows.sql), True))
    if sum(len(text) for _, text, _ in generated) > MOST_SQL:
        generated = [("SQL", "It is too long for a page. --show-sql prints it, and in Python it is result.sql.", True)]
    return [(heading, text, is_generated) for heading, text, is_generated in (*queries, *generated) if text]


def fragment(sheet: Sheet) -> str:
    """Return a sheet as HTML for a notebook. Its style reaches nothing outside it."""
    return _templates().get_template("fragment.html").render(sheet=sheet)


def result_fragment(result: ResultRows[Any]) -> str:
    """Return a result as HTML for a notebook, saying so if rows are left out.

    A chart needs all of its rows, but a long table would bury the notebook, so a result without charts is cut shorter.
    A `wide` result is shown as a table with its metrics side by side, and keeps its charts but no forest plot.
    """
    if result.spec.population.experiment:
        values = _template_values(contents_of([Exhibit(result)], MOST_IN_NOTEBOOK))
        return _templates().get_template("fragment.html").render(**values)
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
    templates.globals.update(MOST_ROWS=MOST_ROWS, MOST_FOLDED=MOST_FOLDED)
    templates.tests["chart"] = lambda picture: isinstance(picture, Chart)
    return templates


def _code(text: str) -> str:
    """Return SQL or a command line as a page may show it: without passwords, and with control characters escaped."""
    # A page gets sent on, and a source can be an address that holds a password or a signed token.
    return visible(without_passwords(text), keep="\n\t")
