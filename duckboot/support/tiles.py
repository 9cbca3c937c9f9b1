"""A matrix that is written by rows and read by columns, or the other way round, and need not fit in memory."""

import tempfile
import threading
import weakref

import numpy as np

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
            self._file = tempfile.TemporaryFile(prefix="duckboot-")  # noqa: SIM115
            weakref.finalize(self, self._file.close)

    def write(self, rows: slice, tile: slice, values: Floats) -> None:
        if self._whole is not None:
            self._whole[rows, tile] = values
            return
        with self._lock:
            self._seek(rows, tile)
            self._file.write(np.ascontiguousarray(values, float).data)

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
