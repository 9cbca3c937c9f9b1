"""Where a command's rows go. Files and tables appear whole or not at all, and never replace an input."""

import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from duckboot.frontends.commands.connections import Database
from duckboot.frontends.commands.parameters import Decorator, bundle_options
from duckboot.frontends.commands.tables import check_table, definitions_behind, store_tables
from duckboot.report.wording import visible
from duckboot.request.errors import DuckbootError, UsageError, quote_names
from duckboot.support.records import record

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from duckboot.report.document import Document
    from duckboot.tools.check import Findings
    from duckboot.tools.power.display import PowerResult

FORMATS = {"table": "table", "json": "json", "csv": "csv", "markdown": "md"}
TABLE_KINDS = ("csv", "json", "parquet", "md")
RESULT_KINDS = (*TABLE_KINDS, "html", "png", "svg")
HOLD_SEVERAL = ("table", "json", "md", "html")  # the formats that can hold several analyses
NAME = "{name}"
Writer = Callable[[BinaryIO], object]  # writes one output to an open file


def file_format(path: str, kinds: Sequence[str]) -> str:
    """Return the format that a file's extension asks for, or raise if it is not one of `kinds`."""
    kind = os.path.splitext(path)[1][1:].lower()
    if kind not in kinds:
        raise UsageError(
            f"Cannot tell the format of {path!r}. End its name with {quote_names(f'.{k}' for k in kinds)}."
        )
    return kind


@record
class Output:
    """The options that say where a command's rows go.

    A command does its work inside `opened`, which checks the outputs first, and there calls `deliver` with the rows.
    """

    kinds: tuple[str, ...]  # the formats of file that this command can write
    format: str | None = None
    paths: tuple[str, ...] = ()
    into: str | None = None
    replace: bool = False
    append: bool = False

    @property
    def printed(self) -> str | None:
        """The format for standard output, which gets a table unless the rows go elsewhere."""
        if self.format:
            return FORMATS[self.format]
        return None if self.paths or self.into else "table"

    @property
    def for_people(self) -> bool:
        """True if a person will read some output. Only then are the quick checks worth their time."""
        written = (file_format(path, self.kinds) for path in self.paths)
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
        """Yield a connection to the database, having refused any output that cannot be written or is also an input.

        `names` are those of the analyses, if there are several. `also_read` and `also_written` are other files that the
        command uses, and `writes` says that it changes the database even without --into. `sources` has the text of each
        source that the command reads.
        """
        self._check(database, names)
        sources = list(sources)
        if sources.count("-") > 1:
            raise UsageError("Standard input can be the source or the assignments, not both. Name a file for one.")
        outputs = [path for template in self.paths for path in _expand_template(template, names)] + list(also_written)
        if outputs:
            from duckboot.sources import files_of

            read = [file for source in sources for file in files_of(source)]
            check_paths(outputs, [*read, *also_read, *filter(None, [database.db])])
        with database.connect(writes or self.into is not None) as connection:
            if database.db and any(map(os.path.exists, outputs)):
                definitions = definitions_behind(connection, sources)
                check_paths(outputs, [file for sql in definitions for file in files_of(sql)])
            if self.into is not None:
                for table in _expand_template(self.into, names):
                    check_table(connection, table, self.replace or self.append, sources)
            yield connection

    def deliver(
        self,
        document: "Document",
        connection: "DuckDBPyConnection",
        extra: Mapping[str, Writer] | None = None,
        quiet: bool = False,
        first: str | None = None,
        failed: Collection[str] = (),
    ) -> None:
        """Write the document to its files and tables, all of them or none, and then print it.

        `extra` has more files to write. With `quiet`, only the notes are printed. `first` is a statement to run in the
        tables' transaction, before they are written. The parts named in `failed` hold an error in place of rows, so an
        output that could hold nothing but their rows is left as it was.
        """

        def can_hold(kind: str | None, name: str | None) -> bool:
            """Return whether to write an output: yes, unless an analysis in it failed and its format cannot say so.

            `kind` is the format, or None for a table. `name` is the analysis that goes there, or None for all of them.
            """
            return kind in HOLD_SEVERAL or not any(part.name in failed for part in document.only(name).parts)

        writers: dict[str, Writer] = {
            path: partial(document.only(name).write, kind)
            for template in self.paths
            for path, name in _expand_template(template, document.names).items()
            if can_hold(kind := file_format(path, self.kinds), name)
        }
        writers |= extra or {}
        tables = _expand_template(self.into, document.names) if self.into else {}
        tables = {table: name for table, name in tables.items() if can_hold(None, name)}
        with write_atomically(writers):
            if tables:
                rows = {table: document.only(name).table() for table, name in tables.items()}
                store_tables(connection, rows, self.replace, self.append, first)
        document.show(self.printed if can_hold(self.printed, None) and not quiet else None)
        if writers or tables:
            click.echo(visible(f"Wrote {', '.join([*writers, *(f'table {name}' for name in tables)])}."), err=True)

    def deliver_listing(self, rows: "Findings | PowerResult", connection: "DuckDBPyConnection", command: str) -> None:
        """Deliver the rows of `check` or `power`, which print as text of their own in place of a table."""
        from duckboot.report.document import Document, Exhibit

        readable = self.printed == "table"
        self.deliver(Document([Exhibit(rows.to_arrow(), sheet=rows.sheet())], command), connection, quiet=readable)
        if readable:
            click.echo(rows.text(shutil.get_terminal_size().columns or 80))

    def _check(self, database: Database, names: Sequence[str]) -> None:
        """Raise if the output options conflict, or if several analyses would go to an output that holds only one.

        `names` are the names of the analyses.
        """
        if self.replace and self.append:
            raise UsageError("--replace cannot be used with --append. Choose one.")
        if (self.replace or self.append) and self.into is None:
            raise UsageError("--replace and --append need --into: the table to write.")
        if self.into is not None and not database.db:
            raise UsageError("--into needs --db: the database to write to.")
        single = [path for path in self.paths if file_format(path, self.kinds) not in HOLD_SEVERAL]
        for target in (*single, *filter(None, [self.into])):
            if len(names) > 1 and NAME not in target:
                raise UsageError(
                    f"{target!r} can hold one analysis. Put {NAME} in its name, or choose one with --only."
                )
        if len(names) > 1 and self.printed == "csv":
            raise UsageError(f"A CSV holds one analysis. Write -o '{NAME}.csv', or choose one with --only.")


def _expand_template(template: str, names: Sequence[str]) -> dict[str, str | None]:
    """Return the paths or tables that a template stands for, each with the name of the analysis that goes there.

    A template without {name} stands for itself, and gets all of the analyses, which None marks.
    """
    return {template.replace(NAME, name): name for name in names} if names and NAME in template else {template: None}


def output_options(kinds: tuple[str, ...] = TABLE_KINDS, prints: bool = True) -> Decorator:
    """Return a decorator that adds the output options, for files of these formats. `prints` adds --format.

    The command receives them as one argument, `output`.
    """
    extensions = " ".join(f".{kind}" for kind in kinds)
    printing = []
    if prints:
        help_text = "Format for standard output.  [default: table]"
        printing.append(click.option("--format", type=click.Choice(list(FORMATS)), help=help_text))
    return bundle_options(
        "output",
        Output,
        *printing,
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


# A command's own files. Outputs appear whole or not at all, and never replace an input.


def check_paths(outputs: Iterable[str], inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Raise if an output cannot be written, or would overwrite an input or another output.

    This runs before the work starts, so that a long run does not fail at its end.
    """
    # Standard input counts as an input, since the shell may have redirected it from a file.
    read = {_file_identity(path) for path in (*inputs, "/dev/stdin")}
    written = set()
    for output in outputs:
        target, identity = Path(os.path.realpath(output)), _file_identity(output)
        if identity in read:
            raise UsageError(f"{output!r} is an input, and writing to it would destroy it. Choose another name.")
        if identity in written:
            raise UsageError(f"{output!r} would be written twice. Give each output its own name.")
        written.add(identity)
        if not target.parent.is_dir():
            raise DuckbootError(f"Cannot write {output!r}: its folder does not exist. Create it first.")
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise DuckbootError(f"Cannot write {output!r}: it is read-only or not a plain file. Choose another name.")


def _file_identity(path: str | os.PathLike[str]) -> object:
    """Return a key that is equal for every name of one file, through links and on disks that ignore case."""
    if not os.path.exists(path):
        return os.path.realpath(path)
    status = os.stat(path)
    return status.st_dev, status.st_ino


@contextmanager
def write_atomically(writers: Mapping[str, Writer]) -> Iterator[None]:
    """Write each file under a temporary name, and move them all into place once the block has succeeded.

    `writers` maps each path to a function that writes its bytes. After a failure no output has changed.
    """
    drafts: dict[Path, Path] = {}
    try:
        for output, write in writers.items():
            target = Path(os.path.realpath(output))
            draft = target.with_name(f".duckboot-{os.urandom(6).hex()}.tmp")
            try:
                with draft.open("xb") as file:
                    drafts[draft] = target
                    if target.exists():
                        shutil.copymode(target, draft)
                    write(file)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:
                raise DuckbootError(
                    f"Cannot write {output!r}: {error.strerror or error}. Nothing was changed."
                ) from None
        yield
        for draft, target in drafts.items():
            draft.replace(target)
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)


def read_text(path: str) -> str:
    """Return the text of a UTF-8 file, or of standard input for "-", with a short error if it cannot be read."""
    try:
        with click.open_file(path, encoding="utf-8-sig") as file:
            return file.read()
    except OSError as error:
        raise DuckbootError(f"Cannot read {path!r}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise DuckbootError(f"{path!r} is not UTF-8 text. Save it as UTF-8.") from None
