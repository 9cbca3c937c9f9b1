"""A request whose metrics come from several sources."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Feed:
    """The metrics that one source holds."""

    source: Any
    metrics: tuple[Any, ...]
    event_time: str | None = None
