"""What `power` returns."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from duckboot.engine.tables import TYPES
from duckboot.report.sheet import Sheet
from duckboot.results.listing import Listing, plain
from duckboot.results.rows import types_of
from duckboot.tools.power import display
from duckboot.tools.power.request import Planning
from duckboot.tools.power.rows import PowerRow

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class PowerResult(Listing[PowerRow]):
    def __init__(self, rows: list[PowerRow], groups: dict[str, Any], asked: Planning) -> None:
        """`groups` holds each `by` column, with a value for each row."""
        kinds = types_of(PowerRow, last=["flags", "note"])
        kinds = {name: kind for name, kind in kinds.items() if asked.units_per_day or name != "days"}
        own = {name: pa.array([row[name] for row in rows], TYPES[kind][1]) for name, kind in kinds.items()}
        named = {f"by_{name}" if name.lower() in own else name: values for name, values in groups.items()}
        for place, row in enumerate(rows):
            row.group = {name: plain(values[place]) for name, values in named.items()}
        super().__init__(rows, pa.table(named | own))
        self._asked = replace(asked, assignments=None)  # a source may hold a connection, which cannot be pickled

    def text(self, width: int = 80) -> str:
        return display.text(self, self._asked, width)

    def sheet(self) -> Sheet:
        return display.sheet(self, self._asked)

    def plot(self, *, ax: "Axes | Iterable[Axes] | None" = None) -> "Figure":
        """Power against the number of units. `ax` has an Axes for each row that has a plan."""
        from duckboot.report.plots import sheet_figure

        return sheet_figure(self.sheet(), ax)

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        from duckboot.report.page import fragment

        return fragment(self.sheet())
