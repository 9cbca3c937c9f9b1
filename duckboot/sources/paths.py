"""Finds the files that a path, a glob, a folder or a pipe stands for, opens them, and makes room for copies."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import weakref
from collections import deque
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from duckboot.request.errors import DuckbootError, UsageError
from duckboot.support.records import record
from duckboot.support.sql_text import literal
from duckboot.support.versions import as_globbed

# What parts a path's folders. Windows takes both kinds of slash, even in one path.
SEPARATORS = os.sep + (os.altsep or "")
_KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt"), "text"),
    **dict.fromkeys((".parquet", ".pq", ".parq"), "parquet"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook"),
    **dict.fromkeys((".duckdb", ".ddb", ".db", ".sqlite", ".zip", ".arrow", ".feather"), "other"),
}
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".xz": "xz"}
# How each kind of file starts, and each kind of compression.
_KIND_SIGNATURES = {
    "parquet": rb"PAR1",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "json": rb"(\xef\xbb\xbf)?\s*(\[\s*)?\{",
}
_COMPRESSION_SIGNATURES = {
    ".gz": rb"\x1f\x8b",
    ".zst": rb"\x28\xb5\x2f\xfd",
    ".bz2": rb"BZh\d1AY&SY",
    ".xz": rb"\xfd7zXZ",
}
_SIGNATURE_BYTES = 100
_BLOCK_BYTES = 1 << 16


@record
class File:
    """A local file, which may be compressed, or a temporary copy that goes by its original's name."""

    path: str
    name: str  # as messages call it

    @property
    def compression(self) -> str:
        """Return the compression that the file's extension shows, such as 'gzip', or 'none'."""
        return _COMPRESSIONS.get(os.path.splitext(self.path)[1].lower(), "none")

    @property
    def partitions(self) -> dict[str, str]:
        """Return the key and value of each folder above the file that is named key=value."""
        folders = re.split(f"[{re.escape(SEPARATORS)}]", self.path)[:-1]
        return dict(folder.split("=") for folder in folders if re.fullmatch("[^=]+=[^=]*", folder))

    def kind(self) -> str:
        """Return the file's format, from its extension or else its first bytes. One that shows neither is text."""
        return kind_of(self.path) or _matching_signature(self.first_bytes(_SIGNATURE_BYTES), _KIND_SIGNATURES) or "text"

    def first_bytes(self, size: int) -> bytes:
        """Return so many bytes from the start of the file, after decompression."""
        with self.binary() as stream:
            return stream.read(size)

    def binary(self) -> Any:
        """Open the file as a stream of bytes, decompressing it if need be."""
        if self.compression == "zstd":
            import pyarrow as pa

            return pa.input_stream(self.path, compression="zstd")
        opener: Any = {"gzip": gzip.open, "bz2": bz2.open, "xz": lzma.open}.get(self.compression, open)
        return opener(self.path, "rb")

    def text(self, encoding: str | None = None) -> IO[str]:
        """Open the file as text with its line ends untouched. The default is UTF-8, past any byte-order mark."""
        return io.TextIOWrapper(self.binary(), encoding or "utf-8-sig", newline="")

    def last_lines(self, most: int) -> list[str]:
        """Return up to so many of a UTF-8 file's last lines. The first line read is dropped, since it may be cut.

        They are examined for a row of totals. Only the file's last two blocks of bytes are kept.
        """
        with self.binary() as stream:
            if self.compression == "none":
                stream.seek(max(os.path.getsize(self.path) - 2 * _BLOCK_BYTES, 0))
            tail = b"".join(deque(iter(lambda: stream.read(_BLOCK_BYTES), b""), maxlen=2))
        return [line.decode(errors="replace") for line in tail.splitlines(keepends=True)[1:][-most:]]


def _matching_signature(start: bytes, signatures: dict[str, bytes]) -> str:
    """Return the name of the first pattern that a file's first bytes match, or '' if they match none."""
    return next((name for name, signature in signatures.items() if re.match(signature, start)), "")


class NeedsCopy(DuckbootError):
    """The error for a file that must be converted when there is nowhere to keep the copy."""


def temporary_copy(file: File, scratch: ExitStack | None, reason: str, suffix: str = "") -> File:
    """Return a file, not yet written, for a converted copy. It is deleted when `scratch` is closed.

    Its folders repeat the original's key=value folders. Without `scratch` this raises an error that gives `reason`.
    """
    if scratch is None:
        raise NeedsCopy(
            f"{file.name} {reason}, so SQL cannot read it. Use Python or the command line, or save it as plain CSV."
        )
    root = scratch.enter_context(TemporaryDirectory(prefix="duckboot-", ignore_cleanup_errors=True))
    folder = Path(root, *map("=".join, file.partitions.items()))
    folder.mkdir(parents=True, exist_ok=True)
    return File(str(folder / f"copy{suffix}"), file.name)


class Spool:
    """A copy of what came down a pipe, kept in a temporary file for as long as this object lives."""

    def __init__(self, stream: Any, name: str) -> None:
        scratch, start = ExitStack(), stream.read(_SIGNATURE_BYTES)
        self.file = temporary_copy(
            File("", name), scratch, "is a pipe", _matching_signature(start, _COMPRESSION_SIGNATURES)
        )
        weakref.finalize(self, scratch.close)
        with open(self.file.path, "wb") as copy:
            copy.write(start)
            shutil.copyfileobj(stream, copy)

    def __str__(self) -> str:
        return self.file.name


def copy_if_piped(source: Any) -> Spool | None:
    """Return a copy that can be read again if the source is '-' or a named pipe, and otherwise None."""
    try:
        if source == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise UsageError("The source '-' reads standard input, but nothing is piped in.")
            return Spool(sys.stdin.buffer, "standard input")
        if os.path.exists(source) and Path(source).is_fifo():
            with open(source, "rb") as stream:
                return Spool(stream, repr(os.fsdecode(source)))
    except OSError as error:
        raise DuckbootError(f"Cannot keep a copy of the piped input: {error.strerror}.") from None
    return None


def kind_of(path: str) -> str | None:
    """Return the format that a path's extension shows, looking past one of compression, or None if it shows none."""
    stem, extension = os.path.splitext(path.lower())
    return _KINDS.get(os.path.splitext(stem)[1] if extension in _COMPRESSIONS else extension)


def is_url(text: str) -> bool:
    """Return whether the text starts with a scheme such as s3://. One letter would be a Windows drive."""
    return bool(re.match(r"[A-Za-z][\w+]+://", text))


def looks_like_path(text: str) -> bool:
    """Return whether the text has a file's extension, a slash or a star, and is not a table's quoted name."""
    return not text.endswith('"') and bool(kind_of(text) or re.search(r"[/\\*]|\.(gz|zst|bz2|xz)$", text))


def matching(pattern: str) -> list[File]:
    """Return the file of that name, the data files under that folder, or the matches of that glob, in order.

    Raise DuckbootError if there is none.
    """
    path = os.path.expanduser(pattern)
    if os.path.isfile(path):
        found = [path]
    elif os.path.exists(path):
        found = _data_files_under(path)
    else:
        matches = sorted(glob.glob(path, recursive=True)) if "\0" not in path else []
        found = []
        for match in matches:
            if os.path.isdir(match):
                found += _data_files_under(match)
            elif Path(match).name != "_SUCCESS":  # the empty file with which Spark marks a finished job
                found.append(match)
    if not found:
        what = "file that matches" if "*" in path else "file"
        if os.path.isdir(path):
            what = "data file in"
        raise DuckbootError(f"There is no {what} {pattern!r}. Check the path.")
    # DuckDB takes a path with [ or * in it as a glob, and reports it in another spelling, which ours must equal.
    found = [as_globbed(each) if glob.escape(each) != each else each for each in found]
    return [File(each, repr(each)) for each in dict.fromkeys(found)]


def paths_sql(files: list[File]) -> str:
    """Return the files as the first argument of a DuckDB reader, escaped since it takes every path as a glob."""
    paths = [literal(glob.escape(file.path)) for file in files]
    return paths[0] if len(paths) == 1 else f"[{', '.join(paths)}]"


def _data_files_under(folder: str) -> list[str]:
    """Return the sorted paths under a folder that have a data file's extension, or else those with no extension.

    The folder of a Delta, Iceberg or Hudi table is refused.
    """
    found = []
    for parent, folders, names in os.walk(folder):
        if {"_delta_log", ".hoodie"} & set(folders) or glob.glob(glob.escape(parent) + "/metadata/*.metadata.json"):
            raise DuckbootError(
                f"{parent!r} is a Delta, Iceberg or Hudi table, whose files may hold deleted rows. "
                "Give a query that reads it, such as FROM delta_scan('folder')."
            )
        # Writers mark their own bookkeeping with a leading dot or underscore.
        folders[:] = [each for each in folders if each[0] not in "._" or "=" in each]
        found += [os.path.join(parent, each) for each in names if each[0] not in "._" and not each.startswith("~$")]
    recognised = [each for each in found if kind_of(each)]
    return sorted(recognised or [each for each in found if "." not in Path(each).name])
