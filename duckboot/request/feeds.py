"""The sources of a saved analysis whose metrics do not all come from one table."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Feed:
    """One source of an analysis, with the metrics that are computed from it and the column that dates its events."""

    source: Any
    metrics: tuple[Any, ...]
    event_time: str | None = None
