"""What a check reports."""

import textwrap
from dataclasses import asdict, dataclass

import pyarrow as pa

from duckboot.report.wording import visible
from duckboot.request.errors import listing
from duckboot.results.listing import Listing
from duckboot.support.interfaces import spelt

CHECKS = ("repeated_id", "crossed_arms", "autocorrelation", "duplicate_rows", "influential_unit")


@dataclass(frozen=True, kw_only=True)
class Finding:
    check: str  # one of CHECKS
    column: str | None = None
    metric: str | None = None
    widening: float | None = None  # the right interval's width over that of the one asked for
    count: int | None = None  # of ids, of periods, or of surplus rows
    shift: float | None = None  # how far the estimate or the difference moves without the unit
    note: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "note", spelt(self.note))


_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("check", "column", "metric"), pa.string()),
        **{"widening": pa.float64(), "count": pa.int64(), "shift": pa.float64(), "note": pa.string()},
    }
)


class Findings(Listing[Finding]):
    """`ids` and `dates` are the columns that were tried as the unit and as the time."""

    def __init__(self, found: list[Finding], ids: list[str], dates: list[str], has_arms: bool) -> None:
        super().__init__(found, pa.Table.from_pylist([asdict(each) for each in found], _SCHEMA))
        self.ids, self.dates, self._has_arms = ids, dates, has_arms

    def text(self, width: int = 80) -> str:
        tried = [
            spelt(f"{listing(names)} as [[{role}]]")
            for role, names in (("unit", self.ids), ("time", self.dates))
            if names
        ]
        arms = "crossed arms, " * self._has_arms
        scope = f"Looked for repeated ids, {arms}autocorrelation, duplicate rows and influential units"
        paragraphs = [f"{each.check}: {each.note}" for each in self] or ["Nothing found."]
        paragraphs.append(f"{scope}; tried {' and '.join(tried)}." if tried else f"{scope}.")
        return "\n\n".join(textwrap.fill(visible(each), width, break_on_hyphens=False) for each in paragraphs)

    def __repr__(self) -> str:
        return self.text()
