"""The sizes at which the engine changes its way of working."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Thresholds that users have no reason to change, and so are no options.

    A test passes smaller ones, as in `duckboot.ci(..., tuning=Tuning(pooled_past=200))`, to take a small table down the
    path that a large one would take.
    """

    pooled_past: int = 100_000  # units in a group, past which they are hashed into buckets
    head_rows: int = 100_000  # a source's first rows, which are enough for a check to judge a column by
