"""Sends files to the reader for their format, and puts what goes wrong into words."""

import lzma
import os
import shutil
import time
import zlib
from contextlib import ExitStack
from functools import lru_cache
from operator import attrgetter
from typing import Any

import duckdb

from duckboot.request.errors import DuckbootError
from duckboot.request.reading import FileOptions
from duckboot.sources import delimited, layout, parquet, records, workbook
from duckboot.sources.paths import File, NeedsCopy, kind_of, stand_in
from duckboot.sources.source import Source
from duckboot.support import private
from duckboot.support.quoting import literal

# A file's times can be this coarse, in seconds, so a newer file may change again without showing it.
_SETTLED = 2
_IDENTITY = attrgetter("st_mtime", "st_ctime", "st_dev", "st_ino", "st_size")


def read(files: list[File], reading: FileOptions, scratch: ExitStack | None) -> Source:
    """The files as one table. Without `scratch`, one that needs converting is refused."""
    name = files[0].name if len(files) == 1 else f"one of the {len(files):,} files from {files[0].name} on"
    try:
        stamp = tuple(_IDENTITY(os.stat(file.path)) for file in files)
        if all(time.time() - max(modified, changed) > _SETTLED for modified, changed, *_ in stamp):
            try:
                source = _remembered(tuple(files), reading, stamp, None)
                if all((name in reading.keys) == keyed for name, keyed in source.spelt):
                    return source
                return _remembered(tuple(files), reading, stamp, reading.keys.intersection(dict(source.spelt)))
            except NeedsCopy:
                if scratch is None:
                    raise
        return _read(files, reading, scratch)
    except UnicodeError:
        raise DuckbootError(
            f"Cannot read {name} as {reading.encoding or 'UTF-8'} text. Set [[encoding]], in Python or on the command "
            "line: 'cp1252' for a CSV file from Excel on Windows, 'utf-16' for its Unicode text."
        ) from None
    except (EOFError, zlib.error, lzma.LZMAError, layout.csv.Error) as error:
        raise DuckbootError(f"Cannot read {name}, which may be cut short or damaged: {error}.") from None
    except OSError as error:
        raise DuckbootError(f"Cannot read {name}: {error.strerror or error}.") from None
    except duckdb.InterruptException:
        raise
    except duckdb.Error as error:
        cause = str(error).split("\n")[0].split("Error: ", 1)[-1].strip(". ")
        cause = "".join(each for each in cause[:300] if each.isprintable())
        raise DuckbootError(f"Cannot read {name}, which may be cut short or damaged: {cause}.") from None


def remote(url: str) -> Source:
    """Left to DuckDB, which is told to look at every row of text before it chooses types."""
    kind = kind_of(url.split("?")[0])
    if kind == "parquet":
        return Source(f"read_parquet({literal(url)}, union_by_name = true)", rescan=False)
    if kind in ("text", "json"):
        reader = "read_csv" if kind == "text" else "read_json"
        return Source(f"{reader}({literal(url)}, sample_size = -1, union_by_name = true)", rescan=False)
    raise DuckbootError("A URL must end in .parquet, .csv or .json. For any other, give a query that reads it.")


@lru_cache(maxsize=32)
def _remembered(files: tuple[File, ...], reading: FileOptions, stamp: Any, keys: frozenset[str] | None) -> Source:
    """Checking a file means reading it, so that is done once while it stays the same, whatever its keys if it can."""
    return _read(list(files), reading, None)


def _read(files: list[File], reading: FileOptions, scratch: ExitStack | None) -> Source:
    files = [file for file in files if os.path.getsize(file.path)] or files[:1]
    if not os.path.getsize(files[0].path):
        raise DuckbootError(f"There is nothing in {files[0].name}.")
    kinds = {file.kind(): file for file in files}
    if "other" in kinds:
        raise DuckbootError(
            f"{kinds['other'].name} is not a Parquet, CSV, JSON or Excel file. Unpack an archive first; "
            "for a database, name a table and give the database as --db or connection."
        )
    if len(kinds) > 1:
        one, other, *_ = kinds.values()
        raise DuckbootError(f"{one.name} and {other.name} differ in format. Choose one with a glob such as '*.csv'.")
    with private.cursor() as cursor:
        if "parquet" in kinds:
            return parquet.read(files, cursor)
        if "workbook" in kinds:
            return workbook.read(files, reading, scratch, cursor)
        files = [_decoded(file, reading.encoding, scratch) for file in files]
        if "json" in kinds:
            return records.read(files, reading, cursor)
        return delimited.read([delimited.table_of(file, reading) for file in files], reading, scratch, cursor)


def _decoded(file: File, encoding: str | None, scratch: ExitStack | None) -> File:
    """The file, or a copy in plain UTF-8. DuckDB takes no byte-order mark before a JSON array."""
    marked = file.kind() == "json" and file.start(3) == b"\xef\xbb\xbf"
    if not (marked or encoding or file.compression in ("bz2", "xz")):
        return file
    copy = stand_in(file, scratch, "is compressed or encoded in a way that DuckDB cannot stream")
    with file.text(None if marked else encoding) as stream, open(copy.path, "w", encoding="utf-8", newline="") as out:
        shutil.copyfileobj(stream, out)
    return copy
