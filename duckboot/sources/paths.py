"""Finds the files that a path, a glob, a folder or a pipe stands for."""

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
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from duckboot.request.errors import DuckbootError, UsageError
from duckboot.support.quoting import literal
from duckboot.support.versions import as_globbed

KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt"), "text"),
    **dict.fromkeys((".parquet", ".pq", ".parq"), "parquet"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook"),
    **dict.fromkeys((".duckdb", ".ddb", ".db", ".sqlite", ".zip", ".arrow", ".feather"), "other"),
}
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".xz": "xz"}
# How each kind of file starts, and each kind of compression.
_SIGNATURES = {
    "parquet": rb"PAR1",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "json": rb"(\xef\xbb\xbf)?\s*(\[\s*)?\{",
}
_PACKINGS = {".gz": rb"\x1f\x8b", ".zst": rb"\x28\xb5\x2f\xfd", ".bz2": rb"BZh\d1AY&SY", ".xz": rb"\xfd7zXZ"}
_TAIL = 1 << 16


@dataclass(frozen=True)
class File:
    path: str
    name: str  # as messages call it

    @property
    def compression(self) -> str:
        return COMPRESSIONS.get(os.path.splitext(self.path)[1].lower(), "none")

    @property
    def partitions(self) -> dict[str, str]:
        """The folders above it that are named key=value."""
        return dict(part.split("=") for part in self.path.split(os.sep)[:-1] if re.fullmatch("[^=]+=[^=]*", part))

    def kind(self) -> str:
        """By the extension, or else by the first bytes."""
        return kind_of(self.path) or _recognised(self.start(100), _SIGNATURES) or "text"

    def start(self, size: int) -> bytes:
        with self.binary() as stream:
            return stream.read(size)

    def binary(self) -> Any:
        if self.compression == "zstd":
            import pyarrow as pa

            return pa.input_stream(self.path, compression="zstd")
        opener: Any = {"gzip": gzip.open, "bz2": bz2.open, "xz": lzma.open}.get(self.compression, open)
        return opener(self.path, "rb")

    def text(self, encoding: str | None = None) -> IO[str]:
        return io.TextIOWrapper(self.binary(), encoding or "utf-8-sig", newline="")

    def last_lines(self, most: int) -> list[str]:
        """Of a file in UTF-8, never with its first line."""
        with self.binary() as stream:
            if self.compression == "none":
                stream.seek(max(os.path.getsize(self.path) - 2 * _TAIL, 0))
            tail = b"".join(deque(iter(lambda: stream.read(_TAIL), b""), 2))
        return [line.decode(errors="replace") for line in tail.splitlines(keepends=True)[1:][-most:]]


def _recognised(start: bytes, signatures: dict[str, bytes]) -> str:
    return next((name for name, signature in signatures.items() if re.match(signature, start)), "")


class NeedsCopy(DuckbootError):
    """A file must be converted, and there is nowhere to keep the copy."""


def stand_in(file: File, scratch: ExitStack | None, reason: str, suffix: str = "") -> File:
    """Where to write a copy of a file, in the same partitions. It goes when `scratch` is closed."""
    if scratch is None:
        raise NeedsCopy(
            f"{file.name} {reason}, so SQL cannot read it. Use Python or the command line, or save it as plain CSV."
        )
    root = scratch.enter_context(TemporaryDirectory(prefix="duckboot-", ignore_cleanup_errors=True))
    (folder := Path(root, *map("=".join, file.partitions.items()))).mkdir(parents=True, exist_ok=True)
    return File(str(folder / f"copy{suffix}"), file.name)


class Spool:
    """What came down a pipe, kept in a file for as long as this object lives."""

    def __init__(self, stream: Any, name: str) -> None:
        scratch, start = ExitStack(), stream.read(10)
        self.file = stand_in(File("", name), scratch, "is a pipe", _recognised(start, _PACKINGS))
        weakref.finalize(self, scratch.close)
        with open(self.file.path, "wb") as copy:
            copy.write(start)
            shutil.copyfileobj(stream, copy)

    def __str__(self) -> str:
        return self.file.name


def spooled(source: Any) -> Spool | None:
    """A copy of standard input or a named pipe."""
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
    stem, extension = os.path.splitext(path.lower())
    return KINDS.get(os.path.splitext(stem)[1] if extension in COMPRESSIONS else extension)


def is_url(text: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+]+://", text))


def looks_like_path(text: str) -> bool:
    return not text.endswith('"') and bool(kind_of(text) or re.search(r"[/\\*]|\.(gz|zst|bz2|xz)$", text))


def matching(pattern: str) -> list[File]:
    """The file of that name, the data files under that folder, or the matches of that glob, in order."""
    path = os.path.expanduser(pattern)
    if os.path.isfile(path):
        found = [path]
    elif os.path.exists(path):
        found = _under(path)
    else:
        matches = sorted(glob.glob(path, recursive=True)) if "\0" not in path else []
        listed = (_under(each) if os.path.isdir(each) else [each] for each in matches)
        found = [each for some in listed for each in some if Path(each).name != "_SUCCESS"]
    if not found:
        what = "data file in" if os.path.isdir(path) else "file that matches" if "*" in path else "file"
        raise DuckbootError(f"There is no {what} {pattern!r}. Check the path.")
    found = [as_globbed(each) if glob.escape(each) != each else each for each in found]
    return [File(each, repr(each)) for each in dict.fromkeys(found)]


def listed(files: list[File]) -> str:
    """The files as the first argument of a DuckDB reader, which takes every path as a glob."""
    paths = [literal(glob.escape(file.path)) for file in files]
    return paths[0] if len(paths) == 1 else f"[{', '.join(paths)}]"


def _under(folder: str) -> list[str]:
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
    return sorted([each for each in found if kind_of(each)] or [each for each in found if "." not in Path(each).name])
