"""The columns that the metrics ask of the statement. Asking twice for the same thing gives the same name."""

from dataclasses import dataclass, field
from typing import Literal

# sum and count add up over a cell, and list gathers its values. An arm constant is one aggregate over a whole arm.
Kind = Literal["sum", "count", "list", "arm_constant"]
GATHERED = "_gathered"  # ends the name of a list that holds a whole arm's points
CONDENSED = "_condensed"  # and of one in which a point may stand for many


@dataclass(frozen=True)
class Window:
    """A quantile of a list's values, near which a term needs them exactly."""

    share: float
    across_arms: bool = False  # whether it is of all the arms' values together
    nonzero: bool = False  # whether it leaves zeros out


@dataclass(frozen=True)
class CellColumn:
    kind: Kind
    sql: str
    per_unit: bool = False  # whether `sql` reads a unit's aggregates in place of a row's inputs


@dataclass
class Layout:
    inputs: dict[str, str] = field(default_factory=dict)  # the user's SQL over a source row, to its name
    unit_inputs: dict[str, str] = field(default_factory=dict)  # an aggregate over one unit's inputs, to its name
    columns: dict[CellColumn, str] = field(default_factory=dict)  # what each cell carries, to its name

    def input(self, sql: str) -> str:
        return self.inputs.setdefault(sql, f"_x{len(self.inputs)}")

    def unit_input(self, sql: str) -> str:
        return self.unit_inputs.setdefault(sql, f"_u{len(self.unit_inputs)}")

    def column(self, kind: Kind, sql: str, per_unit: bool = False) -> str:
        return self.columns.setdefault(CellColumn(kind, sql, per_unit), f"_c{len(self.columns)}")
