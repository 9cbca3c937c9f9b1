"""A Document is what a command has to say. It is written in whichever format is asked for."""

import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import BinaryIO

import pyarrow as pa

from duckboot.report import formats, markdown
from duckboot.report.contents import contents_of
from duckboot.report.sheet import Exhibit
from duckboot.results.result_rows import ResultRows


@dataclass(frozen=True)
class Document:
    """A Document holds a command's exhibits, and the `command` line that a page shows for reproducing them."""

    parts: Sequence[Exhibit]
    command: str | None = None
    title: str | None = None

    @property
    def names(self) -> list[str]:
        return [part.name for part in self.parts if part.name]

    def only(self, name: str | None) -> "Document":
        """Return a document with only the part of that name, or with all the parts for None."""
        return replace(self, parts=[part for part in self.parts if name in (None, part.name)])

    def table(self) -> pa.Table:
        (part,) = self.parts
        return part.table

    def write(self, kind: str, file: BinaryIO) -> None:
        """Write the document in the format whose file extension is `kind`.

        Only json, md and html can hold several parts, that is, the results of several analyses. The kinds that are not
        named below are png and svg.
        """
        match kind:
            case "csv":
                formats.write_csv(self.table(), file)
            case "parquet":
                formats.write_parquet(self.table(), file)
            case "json":
                formats.write_json(map(_table_with_name, self.parts), file)
            case "md":
                file.write(markdown.render(contents_of(self.parts)).encode())
            case "html":
                from duckboot.report import page

                file.write(page.document(self.parts, self.command, self.title).encode())
            case _:
                from duckboot.report import plots

                plots.write(self.parts[0], file, kind)

    def show(self, kind: str | None) -> None:
        """Print the rows in the format `kind`, as a terminal table for "table", or not at all for None.

        The notes go to standard error, so that they reach the user and stay out of piped data.
        """
        if kind not in (None, "table"):
            sys.stdout.flush()
            self.write(str(kind), sys.stdout.buffer)
            sys.stdout.buffer.flush()
        if kind == "table":
            _print_contents(self.parts, with_tables=True)
        elif kind != "md":
            _print_contents(list(filter(_has_notes, self.parts)), with_tables=False)


def _table_with_name(part: Exhibit) -> pa.Table:
    """Return one analysis's table, led by a column `analysis` with its name, so that several can share a JSON file.

    A column that already has that name becomes `by_analysis`. The table of an analysis without a name is unchanged.
    """
    if part.name is None:
        return part.table
    table = part.table.rename_columns(
        ["by_analysis" if name == "analysis" else name for name in part.table.column_names]
    )
    return table.add_column(0, "analysis", pa.repeat(part.name, len(table)))


def _has_notes(part: Exhibit) -> bool:
    return isinstance(part.rows, ResultRows) and (bool(part.checks) or part.table["note"].null_count < len(part.table))


def _print_contents(exhibits: Sequence[Exhibit], with_tables: bool) -> None:
    """Print the exhibits in a terminal, or without `with_tables` only their checks and notes.

    Checks and notes go to standard error.
    """
    if not exhibits:
        return
    from duckboot.report import terminal

    width = shutil.get_terminal_size().columns or terminal.WIDTH
    for segments, is_note in terminal.passages(contents_of(exhibits), width, with_tables):
        terminal.show(segments, sys.stderr if is_note else sys.stdout)
