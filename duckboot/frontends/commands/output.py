"""Where a command's rows go: standard output, files and tables."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import click

from duckboot.frontends.commands.database import Database
from duckboot.frontends.commands.files import Writer, check_paths, staged
from duckboot.frontends.commands.parameters import Decorator, bundled
from duckboot.frontends.commands.tables import check_table, store
from duckboot.report.wording import visible
from duckboot.request.errors import UsageError, listing

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from duckboot.report.document import Document
    from duckboot.tools.check import Findings
    from duckboot.tools.power.display import PowerResult

FORMATS = {"table": "table", "json": "json", "csv": "csv", "markdown": "md"}
TABLE_KINDS = ("csv", "json", "parquet", "md")
RESULT_KINDS = (*TABLE_KINDS, "html", "png", "svg")
HOLD_SEVERAL = ("table", "json", "md", "html")
NAME = "{name}"


def kind_of(path: str, kinds: Sequence[str]) -> str:
    """The format that a file's extension asks for."""
    kind = os.path.splitext(path)[1][1:].lower()
    if kind not in kinds:
        raise UsageError(f"Cannot tell the format of {path!r}. End its name with {listing(f'.{k}' for k in kinds)}.")
    return kind


@dataclass(frozen=True)
class Output:
    """A command works inside `opened`, and there calls `deliver` with a Document of its results or Arrow tables."""

    kinds: tuple[str, ...]
    format: str | None = None
    paths: tuple[str, ...] = ()
    into: str | None = None
    replace: bool = False
    append: bool = False

    @property
    def printed(self) -> str | None:
        """The format for standard output, which gets a table unless the rows go elsewhere."""
        return FORMATS[self.format] if self.format else None if self.paths or self.into else "table"

    @property
    def for_people(self) -> bool:
        written = (kind_of(path, self.kinds) for path in self.paths)
        return self.printed in ("table", "md") or any(kind in ("md", "html") for kind in written)

    @contextmanager
    def opened(
        self,
        database: Database,
        sources: Iterable[str],
        *,
        names: Sequence[str] = (),
        also_read: Iterable[str] = (),
        also_written: Iterable[str] = (),
        writes: bool = False,
    ) -> Iterator["DuckDBPyConnection"]:
        """Connects, having refused any output that cannot be written. `names` are those of several results."""
        self._check(database, names)
        sources = list(sources)
        if sources.count("-") > 1:
            raise UsageError("Standard input can be the source or the assignments, not both. Name a file for one.")
        outputs = [path for template in self.paths for path in _spread(template, names)] + list(also_written)
        if outputs:
            from duckboot.sources import files_of

            read = [file for source in sources for file in files_of(source)]
            check_paths(outputs, [*read, *also_read, *filter(None, [database.db])])
        with database.connect(writes or self.into is not None) as connection:
            for table in _spread(self.into, names) if self.into is not None else ():
                check_table(connection, table, self.replace or self.append, sources)
            yield connection

    def deliver(
        self,
        document: "Document",
        connection: "DuckDBPyConnection",
        extra: Mapping[str, Writer] | None = None,
        quiet: bool = False,
        first: str | None = None,
    ) -> None:
        """Writes the files, the `extra` ones and the tables, all or none; then prints, if `quiet` only the notes.

        `first` is a statement to run in the tables' transaction, before they are written.
        """
        writers: dict[str, Writer] = {
            path: partial(document.only(name).write, kind_of(path, self.kinds))
            for template in self.paths
            for path, name in _spread(template, document.names).items()
        }
        writers |= extra or {}
        tables = _spread(self.into, document.names) if self.into else {}
        with staged(writers):
            if tables:
                rows = {table: document.only(name).table() for table, name in tables.items()}
                store(connection, rows, self.replace, self.append, first)
        document.show(None if quiet else self.printed)
        if writers or tables:
            click.echo(visible(f"Wrote {', '.join([*writers, *(f'table {name}' for name in tables)])}."), err=True)

    def deliver_listing(self, rows: "Findings | PowerResult", connection: "DuckDBPyConnection", command: str) -> None:
        """As `deliver`, for rows whose own text takes the place of a table."""
        from duckboot.report.document import Document, Exhibit

        readable = self.printed == "table"
        self.deliver(Document([Exhibit(rows.to_arrow(), sheet=rows.sheet())], command), connection, quiet=readable)
        if readable:
            click.echo(rows.text(shutil.get_terminal_size().columns or 80))

    def _check(self, database: Database, names: Sequence[str]) -> None:
        if self.replace and self.append:
            raise UsageError("--replace cannot be used with --append. Choose one.")
        if (self.replace or self.append) and self.into is None:
            raise UsageError("--replace and --append need --into: the table to write.")
        if self.into is not None and not database.db:
            raise UsageError("--into needs --db: the database to write to.")
        single = [path for path in self.paths if kind_of(path, self.kinds) not in HOLD_SEVERAL]
        for target in (*single, *filter(None, [self.into])):
            if len(names) > 1 and NAME not in target:
                raise UsageError(
                    f"{target!r} can hold one analysis. Put {NAME} in its name, or choose one with --only."
                )
        if len(names) > 1 and self.printed == "csv":
            raise UsageError(f"A CSV holds one analysis. Write -o '{NAME}.csv', or choose one with --only.")


def _spread(template: str, names: Sequence[str]) -> dict[str, str | None]:
    """The targets that a template stands for, each with the name of its result, or None for all of them."""
    return {template.replace(NAME, name): name for name in names} if names and NAME in template else {template: None}


def output_options(kinds: tuple[str, ...] = TABLE_KINDS, prints: bool = True) -> Decorator:
    extensions = " ".join(f".{kind}" for kind in kinds)
    printing = click.option(
        "--format", type=click.Choice(list(FORMATS)), help="Format for standard output.  [default: table]"
    )
    return bundled(
        "output",
        Output,
        *[printing] * prints,
        click.option(
            "-o",
            "--output",
            "paths",
            multiple=True,
            type=click.Path(readable=False),
            help=f"File to write: {extensions}. Repeatable.",
        ),
        click.option("--into", metavar="TABLE", help="Table of --db to write."),
        click.option("--replace", is_flag=True, help="Let --into replace its table."),
        click.option("--append", is_flag=True, help="Let --into add rows to its table."),
        kinds=kinds,
    )
