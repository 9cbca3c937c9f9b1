"""A matrix that is written by rows and read by columns, or the other way round, and need not fit in memory."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import numpy as np

from duckboot.request.errors import DuckbootError
from duckboot.support.arrays import Floats

_IN_MEMORY = 64 << 20  # bytes


class Tiled:
    """It is stored in tiles of all the rows and `width` columns."""

    def __init__(self, rows: int, columns: int, width: int) -> None:
        self.rows, self.columns = rows, columns
        self.tiles = [slice(start, min(start + width, columns)) for start in range(0, columns, width)]
        self._whole = np.empty((rows, columns)) if 8 * rows * columns <= _IN_MEMORY else None
        self._lock = threading.Lock()
        if self._whole is None:
            # Not a memory map, whose pages would count towards the process's size.
            with self._disk_errors_explained():
                self._file = tempfile.TemporaryFile(prefix="duckboot-")  # noqa: SIM115
            weakref.finalize(self, _discard, self._file)

    def write(self, rows: slice, tile: slice, values: Floats) -> None:
        if self._whole is not None:
            self._whole[rows, tile] = values
            return
        with self._lock, self._disk_errors_explained():
            self._seek(rows, tile)
            self._file.write(np.ascontiguousarray(values, float).data)
            self._file.flush()

    def read(self, rows: slice, tile: slice) -> Floats:
        if self._whole is not None:
            return self._whole[rows, tile]
        values = np.empty((len(range(self.rows)[rows]), tile.stop - tile.start))
        with self._lock:
            self._seek(rows, tile)
            self._file.readinto(values.data.cast("B"))
        return values

    def write_rows(self, rows: slice, values: Floats) -> None:
        for tile in self.tiles:
            self.write(rows, tile, values[:, tile])

    def read_rows(self, rows: slice) -> Floats:
        if self._whole is not None:
            return self._whole[rows]
        return np.hstack([self.read(rows, tile) for tile in self.tiles])

    def _seek(self, rows: slice, tile: slice) -> None:
        self._file.seek(8 * (self.rows * tile.start + (rows.start or 0) * (tile.stop - tile.start)))

    @contextmanager
    def _disk_errors_explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DuckbootError(
                f"The resamples need {8 * self.rows * self.columns / 1e6:,.0f} MB in {tempfile.tempdir or 'TMPDIR'}, "
                f"and cannot be written there: {error.strerror}. Free some space, set TMPDIR to another folder, or ask "
                "for fewer resamples or groups."
            ) from None


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing tries again to write what a full disk has refused
        file.close()
