"""Turns whatever a user points at into something that SQL can select from.

`resolve` and `opened` are the ways in. `names` takes tables and queries, and `frames` takes Python's objects. A path is
checked by `access`, expanded by `paths` and read by `files`, which leaves text to `delimited` and sheets to `workbook`.
Those get their types from `column_types`, lose their `totals`, and are joined across files by `folders`.
"""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from duckboot.request.errors import DuckbootError, UsageError
from duckboot.request.file_options import FileOptions
from duckboot.sources import access, files, frames, names, paths
from duckboot.sources.frames import connection_of
from duckboot.sources.names import Source
from duckboot.sources.paths import Spool
from duckboot.support import private

__all__ = ["FileOptions", "Source", "connection_of", "files_of", "opened", "rereadable", "resolve"]


def resolve(text: str, caller: duckdb.DuckDBPyConnection | None = None, options: FileOptions | None = None) -> Source:
    """Return the source that a SQL function's text names: a table, a query, a URL or files that need no converting.

    Files must be readable to `caller`. `options` say how to read them.
    """
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise UsageError(f"source must be a table, a file or a SELECT query, not {text!r}.")
    text = names.unwrapped(text)
    if paths.is_url(text):
        return files.remote(text)
    if _is_path(text):
        return files.read(access.readable(text, caller), options or FileOptions(), None)
    return names.query(text) if names.is_query(text) else names.table(text)


@contextmanager
def opened(source: Any, connection: duckdb.DuckDBPyConnection, options: FileOptions) -> Iterator[Source]:
    """Yield the source for anything given in Python or on the command line, readable until the block ends."""
    if isinstance(source, str) and not os.path.exists(source):
        source = names.unwrapped(source)
    source = rereadable(source)
    if isinstance(source, Source):
        yield source
    elif isinstance(source, str) and not _is_path(source, connection):
        if not private.is_ours(connection):
            names.check_streams(source, connection)
        yield resolve(source)
    elif isinstance(source, str | os.PathLike | Spool):
        found = [source.file] if isinstance(source, Spool) else access.readable(os.fsdecode(source), connection)
        with ExitStack() as scratch:
            yield files.read(found, options, scratch)
    else:
        with frames.registered(source, connection) as frame:
            yield frame


def rereadable(source: Any) -> Any:
    """Return the source, or a copy that can be read again if it is a pipe or a stream."""
    if isinstance(source, str | os.PathLike):
        return paths.copy_if_piped(source) or source
    return frames.rereadable_frame(source)


def files_of(source: Any) -> list[Path]:
    """Return the local files that a source reads, or that a SQL statement names, in quotes or bare.

    It guesses generously, and skips any name that matches no file. One use is to keep a command from writing over its
    own input.
    """
    if not isinstance(source, str | os.PathLike):
        return []
    text = os.fsdecode(source)
    patterns = [text] if text.strip("/") and (os.path.exists(text) or not names.is_query(text)) else []
    patterns += [each for each in names.strings(text) if paths.kind_of(each) or os.path.isfile(each)]
    patterns += re.findall(r"\s(\w+\.[\w.]+)", text)  # a bare name, as in FROM orders.csv
    found = []
    for pattern in patterns:
        with suppress(DuckbootError):
            found += [Path(file.path) for file in paths.matching(pattern)]
    return found


def _is_path(text: str, connection: duckdb.DuckDBPyConnection | None = None) -> bool:
    """Return whether a source's text names local files, and not a URL, a query or one of the connection's tables.

    A bare word counts only if the `connection` is given, has no table of that name, and may read the file or folder.
    """
    if paths.is_url(text):
        return False
    if names.is_query(text):
        return os.path.exists(text)
    if paths.looks_like_path(text):
        return True
    # A bare word is a table first, so it can be a folder only where the tables can be seen.
    if connection is None or not os.path.exists(text):
        return False
    return access.may_look(text, connection) and not names.exists(text, connection)
