"""The sizes at which the engine changes its way of working."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Thresholds that users have no reason to change, and so are no options.

    A test passes smaller ones, as in `duckboot.ci(..., tuning=Tuning(pooled_past=200))`, to take a small table down the
    path that a large one would take.
    """

    pooled_past: int = 100_000  # units in a group, past which they are hashed into buckets
    buckets: int | None = None  # in a pooled group, as a power of two; if None, it follows from the number of resamples
    units_in_rest_bucket: int = 4  # a segment's rest is pooled only if its buckets would hold more units, on average
    # A quantile's bracket reaches this many standard deviations of a sampled rank, and this many sampled rows besides.
    # By Chernoff's bound, it then misses less than once in a hundred million times.
    bracket_deviations: float = 6
    bracket_rows: int = 20
    many_units: int = 1_000_000  # in all of a warehouse's groups, past which smaller groups are pooled too
    fetched_rows: int = 5_000_000  # the most rows that a warehouse may send for one statement
    head_rows: int = 100_000  # a source's first rows, which are enough for a check to judge a column by
    memory_floor: int = 700_000_000  # bytes that a run may use, however low DuckDB's memory_limit is
    cell_bytes: int = 200  # that analysing a cell is reckoned to take, besides its columns
    kept_values: int = 4_000_000  # replicates, or values in cells, that a run holds on to in case they are asked for
    batch_groups: int = 128  # the most groups that are analysed as one array
    batch_cells: int = 1 << 16  # and the most cells in such a batch, padding included
    derived_batch: int = 1 << 20  # values that a window, or the rest of a query, is run on at once
    derived_in_memory: int = 64 << 20  # bytes of a derived figure's draws, past which they go to a temporary file
    by_halves: bool = False  # whether a query is run again on halves of the units even if it could be taken apart
    costly_work: int = 40_000_000  # rows over all of a group's resamples (a second or two), past which it gets fewer
    screened_past: int = 900_000  # rows, past which ids are first judged on a part of the source
    block_rows: int = 122_880  # in each block of that part: DuckDB's row group, of which it reads all or none
