"""One result among those that a command reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from duckboot.report.sheet import Sheet
from duckboot.results.result_rows import ResultRows


@dataclass(frozen=True)
class Part:
    """A result, or any Arrow table. `checks` are findings about a result's assumptions, as sentences.

    A table with a `sheet` is shown to people as that.
    """

    rows: ResultRows[Any] | pa.Table
    name: str | None = None
    title: str | None = None
    checks: Sequence[str] = ()
    sheet: Sheet | None = None

    @property
    def heading(self) -> str | None:
        return self.title or self.name

    @property
    def table(self) -> pa.Table:
        return self.rows.to_arrow() if isinstance(self.rows, ResultRows) else self.rows
