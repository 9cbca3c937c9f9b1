"""A command's own files. Outputs appear whole or not at all, and never replace an input."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import click

from duckboot.request.errors import DuckbootError, UsageError

Writer = Callable[[BinaryIO], object]


def check_paths(outputs: Iterable[str], inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Finds, before the work starts, what would stop the writing or lose data."""
    read = {_identity(each) for each in (*inputs, "/dev/stdin")}
    written = set()
    for output in outputs:
        target, identity = Path(os.path.realpath(output)), _identity(output)
        if identity in read:
            raise UsageError(f"{output!r} is an input, and writing to it would destroy it. Choose another name.")
        if identity in written:
            raise UsageError(f"{output!r} would be written twice. Give each output its own name.")
        written.add(identity)
        if not target.parent.is_dir():
            raise DuckbootError(f"Cannot write {output!r}: its folder does not exist. Create it first.")
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise DuckbootError(f"Cannot write {output!r}: it is read-only or not a plain file. Choose another name.")


def _identity(path: str | os.PathLike[str]) -> object:
    """The same for every name of a file, through links and on disks that ignore case."""
    if not os.path.exists(path):
        return os.path.realpath(path)
    status = os.stat(path)
    return status.st_dev, status.st_ino


@contextmanager
def staged(writers: Mapping[str, Writer]) -> Iterator[None]:
    """Writes each file under a temporary name, and gives them their own once the block has succeeded."""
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
    """A script or a plan, or standard input for "-"."""
    try:
        with click.open_file(path, encoding="utf-8-sig") as file:
            return file.read()
    except OSError as error:
        raise DuckbootError(f"Cannot read {path!r}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise DuckbootError(f"{path!r} is not UTF-8 text. Save it as UTF-8.") from None
