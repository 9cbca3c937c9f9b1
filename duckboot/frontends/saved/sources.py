"""The sources of several analyses, each opened once. One that is costly to read, and is read twice, is copied."""

import glob
import os
import re
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace

import duckdb

from duckboot.engine.execution import connected, scanned_once
from duckboot.frontends.saved.parsing import NamedSource, SavedAnalyses
from duckboot.metrics import syntax
from duckboot.request.errors import UsageError
from duckboot.request.file_options import FileOptions
from duckboot.sources import Source, names, opened, paths
from duckboot.support.caching import cached_property
from duckboot.support.sql_text import identifier, literal

_FILE_READER = re.compile(r"read_\w+|parquet_\w+|\w+_scan|glob")  # the table functions whose first argument is a path
_WRITTEN_PATH = re.compile(rb"""(['"])(?:\1\1|(?!\1).)*\1|[\w.]+""")  # in quotes, or bare as in FROM orders.csv


def with_full_paths(saved: SavedAnalyses, connection: duckdb.DuckDBPyConnection) -> SavedAnalyses:
    """Return the analyses with the file's folder put before each path in their sources and their `where`.

    They can then run in any working directory, which all of a program's threads share, and so must not be changed.
    """

    def located(text: str) -> str:
        """Return a source's text with full paths. A bare word is a table, or else a folder beside the file."""
        text = names.unwrapped(text)
        if names.is_query(text):
            return _with_full_paths_inside(text, saved.folder)
        is_folder = os.path.exists(os.path.join(saved.folder, text)) and not names.exists(text, connection)
        if text not in saved.sources and (paths.looks_like_path(text) or is_folder):
            return _full_path(text, saved.folder)
        return text

    analyses = {}
    for name, analysis in saved.analyses.items():
        if where := analysis.options.get("where"):
            query = _with_full_paths_inside(f"SELECT {where}", saved.folder)
            analysis = replace(analysis, options=analysis.options | {"where": query.removeprefix("SELECT ")})
        analyses[name] = analysis.with_sources(located)
    sources = {name: replace(named, source=located(named.source)) for name, named in saved.sources.items()}
    return replace(saved, analyses=analyses, sources=sources)


def _full_path(path: str, folder: str) -> str:
    """Return a path or a glob as it is seen from a folder, whose own name is no pattern. A URL stays as it is."""
    if paths.is_url(path):
        return path
    full = os.path.join(folder, os.path.expanduser(path))
    return full if os.path.exists(full) else os.path.join(glob.escape(folder), os.path.expanduser(path))


def _with_full_paths_inside(query: str, folder: str) -> str:
    """Return a query with a folder put before the path of each file that it reads, and the rest as it was written."""
    text = query.encode()  # DuckDB counts positions in bytes
    with suppress(UsageError):  # opening the query will say what is wrong with it
        for position, path in sorted(_files_read(query, folder), reverse=True):
            if not paths.is_url(path) and (written := _WRITTEN_PATH.match(text, position)):
                full = os.path.join(glob.escape(folder), os.path.expanduser(path))
                text = text[:position] + literal(full).encode() + text[written.end() :]
    return text.decode()


def _files_read(query: str, folder: str) -> Iterator[tuple[int, str]]:
    """Yield the position and the path of each file that a query has as a table, or gives to a reader of files."""
    for table in filter(syntax.is_table, syntax.walk_parts(syntax.parse_query(query, "A source"))):
        if parts := syntax.table_path(table):
            path = ".".join(parts)
            # A name in several parts is more likely a schema's table, unless there is such a file.
            if paths.looks_like_path(path) and (len(parts) == 1 or os.path.isfile(os.path.join(folder, path))):
                yield table["query_location"], path
        elif syntax.kind(table) == "TABLE_FUNCTION":
            call = syntax.table_call(table)
            if _FILE_READER.fullmatch(syntax.function(call) or "") and syntax.arguments(call):
                first = syntax.arguments(call)[0]
                for item in syntax.arguments(first) if syntax.function(first) == "list_value" else [first]:
                    if paths.looks_like_path(syntax.text(item)):
                        yield item["query_location"], syntax.text(item)


def definition_of(text: str, named: Mapping[str, NamedSource]) -> tuple[str, list[str]]:
    """Return the file, table or query that a source's text stands for, and the named sources that it reads.

    As in a WITH clause, a named source sees only those above it. So it may have the name of the table that it filters.
    `named` has the file's [sources.NAME] tables, in order. The caller must open those that are read before this one.
    """
    visible = list(named)
    if text in named:
        text, visible = named[text].source, visible[: visible.index(text)]
    if text in visible:
        return f"FROM {identifier(text)}", [text]
    tables = []
    if visible and names.is_query(text):
        with suppress(UsageError):  # opening the query will say what is wrong with it
            nodes = syntax.walk_parts(syntax.parse_query(text, "A source"))
            tables = [syntax.table_path(node) for node in nodes if syntax.is_table(node)]
    bare_names = {path[0].lower() for path in tables if len(path) == 1}
    return text, [name for name in visible if name.lower() in bare_names]


class SharedSources:
    """These are the open sources of one run. They can be read until `resources` is closed."""

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        named: Mapping[str, NamedSource],
        reads: Iterable[str],
        resources: ExitStack,
    ) -> None:
        """Prepare to open the sources. `reads` has a source's text or name once for each time that it will be read."""
        self._connection, self._named, self._resources = connection, named, resources
        self._opened: dict[tuple[str, FileOptions], list[Source]] = {}
        self._reads: Counter[str] = Counter()
        waiting = list(reads)
        while waiting:
            text = waiting.pop()
            if text not in self._reads:  # a query reads its own sources once, since it is copied if it is read twice
                waiting += definition_of(text, named)[1]
            self._reads[text] += 1

    def open(self, text: str, reading: FileOptions) -> Source:
        """Return the source that has this text or name. A file is read afresh only if `reading` would change it.

        The text may be a name from [sources]. A source that several analyses read is copied into memory, unless it is
        cheap to scan again (`rescan`).
        """
        known = self._opened.setdefault((text, reading), [])
        for source in known:
            if source.suits_keys(reading.keys):
                return source
        with connected(self._connection):
            source = self._with_named_sources(text, reading)
            if self._reads[text] > 1 and not source.rescan:
                source = self._resources.enter_context(scanned_once(source, self._connection, reading, self._database))
        known.append(source)
        return source

    def _with_named_sources(self, text: str, reading: FileOptions) -> Source:
        """Return a newly opened source, under a WITH clause that defines the named sources that its query reads."""
        definition, read_names = definition_of(text, self._named)
        source = self._resources.enter_context(opened(definition, self._connection, reading))
        if not read_names:
            return source
        inputs = {name: self.open(name, reading) for name in read_names}
        # Each input is bound before any takes its name, so that none can hide a table that another reads.
        ctes = [f"duckboot_input{place} AS (FROM {each.sql})" for place, each in enumerate(inputs.values())]
        ctes += [f"{identifier(name)} AS (FROM duckboot_input{place})" for place, name in enumerate(inputs)]
        return replace(
            source,
            sql=f"(WITH {', '.join(ctes)} FROM {source.sql})",
            notes=tuple(note for each in inputs.values() for note in each.notes),
            key_sensitive=tuple(column for each in inputs.values() for column in each.key_sensitive),
        )

    @cached_property
    def _database(self) -> str:
        """The name of an in-memory database for the copies. Temporary tables are hidden from the checks' cursors."""
        database = f"duckboot_{uuid.uuid4().hex}"
        self._connection.execute(f"ATTACH ':memory:' AS {database} (READ_ONLY false)")
        self._resources.callback(self._connection.execute, f"DETACH {database}")
        return database
