"""A tiled matrix can be written by rows and read by columns, or the other way round, and need not fit in memory."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import numpy as np

from duckboot.request.errors import DuckbootError
from duckboot.support.arrays import Floats

_FLOAT_BYTES = 8
_BLOCK_VALUES = 1 << 19  # in the whole rows that are read or written at once, which is 4 MB


class TiledMatrix:
    """This matrix of floats is stored in tiles, each of all the rows and `width` columns.

    It is held in memory if it takes at most `memory` bytes, and otherwise in a temporary file, one tile after another.
    Whole rows are spread over all the tiles, so they are best read and written a block at a time.
    """

    def __init__(self, rows: int, columns: int, width: int, memory: int) -> None:
        self.rows, self.columns, self.width, self._memory = rows, columns, width, memory
        self.tiles = [slice(start, min(start + width, columns)) for start in range(0, columns, width)]
        self.block_rows = max(_BLOCK_VALUES // columns, 1)
        self.blocks = [slice(start, min(start + self.block_rows, rows)) for start in range(0, rows, self.block_rows)]
        self._array = np.empty((rows, columns)) if _FLOAT_BYTES * rows * columns <= memory else None
        self._lock = threading.Lock()
        if self._array is None:
            # Not a memory map, whose pages would count towards the process's size.
            with self._disk_errors_explained():
                self._file = tempfile.TemporaryFile(prefix="duckboot-")  # noqa: SIM115
            weakref.finalize(self, _discard, self._file)

    def with_shape(self, rows: int, columns: int) -> "TiledMatrix":
        """Return an empty matrix of this shape, whose tiles are as wide as these."""
        return TiledMatrix(rows, columns, self.width, self._memory)

    def write(self, rows: slice, tile: slice, values: Floats) -> None:
        """Store values[row, column] in a run of rows of one of the `tiles`."""
        if self._array is not None:
            self._array[rows, tile] = values
            return
        with self._lock, self._disk_errors_explained():
            self._seek(rows, tile)
            self._file.write(np.ascontiguousarray(values, float).data)
            self._file.flush()

    def read(self, rows: slice, tile: slice) -> Floats:
        """Return a run of rows of one of the `tiles`, as [row, column]."""
        if self._array is not None:
            return self._array[rows, tile]
        values = np.empty((len(range(self.rows)[rows]), tile.stop - tile.start))
        with self._lock:
            self._seek(rows, tile)
            self._file.readinto(values.data.cast("B"))
        return values

    def write_rows(self, rows: slice, values: Floats) -> None:
        """Store a run of whole rows, across all the tiles."""
        for tile in self.tiles:
            self.write(rows, tile, values[:, tile])

    def read_rows(self, rows: slice) -> Floats:
        """Return a run of whole rows, as [row, column]."""
        if self._array is not None:
            return self._array[rows]
        return np.hstack([self.read(rows, tile) for tile in self.tiles])

    def _seek(self, rows: slice, tile: slice) -> None:
        self._file.seek(_FLOAT_BYTES * (self.rows * tile.start + (rows.start or 0) * (tile.stop - tile.start)))

    @contextmanager
    def _disk_errors_explained(self) -> Iterator[None]:
        """Turn a failure to write the file, as on a full disk, into an error that gives the size and the cure."""
        megabytes = _FLOAT_BYTES * self.rows * self.columns / 1e6
        try:
            yield
        except OSError as error:
            raise DuckbootError(
                f"The resamples need {megabytes:,.0f} MB in {tempfile.tempdir or 'TMPDIR'}, "
                f"and cannot be written there: {error.strerror}. Free some space, set TMPDIR to another folder, or ask "
                "for fewer resamples or groups."
            ) from None


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing tries again to write what a full disk has refused
        file.close()
