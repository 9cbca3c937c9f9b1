"""The columns that the metrics ask of the SQL statement. Asking twice for the same SQL gives the same name.

They come in three layers: inputs (_x0, _x1, ...) are worked out for each source row, unit inputs (_u0, ...) aggregate
those over one unit's rows, and cell columns (_c0, ...) aggregate either over a cell.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from duckboot.support.records import record

# sum and count add up over a cell, and list gathers its values. An arm constant is one aggregate over a whole arm.
Kind = Literal["sum", "count", "list", "arm_constant"]
GATHERED = "_gathered"  # ends the name of a list that holds a whole arm's points
CONDENSED = "_condensed"  # ends the name of a list in which one point may stand for many


@record
class QuantileWindow:
    """A quantile of a list's values near which a term needs them exactly. Values far from it may be condensed."""

    share: float
    across_arms: bool = False  # True if the quantile is taken over all the arms' values together
    nonzero: bool = False  # True if the quantile leaves zeros out


@record
class CellColumn:
    """One aggregate that each cell carries: its kind, and the SQL that it aggregates."""

    kind: Kind
    sql: str
    per_unit: bool = False  # whether `sql` reads a unit's aggregates in place of a row's inputs


@record
class InputInfo:
    """What is known of an input, so that no reader has to work it out from the input's SQL."""

    # The type that a metric's argument, its FILTER or a covariate is cast to. It is None for an argument that keeps its
    # own type or is blanked for idle units, and for bookkeeping such as a weight.
    type: Literal["DOUBLE", "BOOLEAN"] | None = None
    columns: frozenset[str] = frozenset()  # the source columns that the input reads, as the user spelt them
    # If the input only checks that one column is a number: that column in lower case, and SQL that merely casts it.
    plain_cast: tuple[str, str] | None = None


@dataclass
class ColumnLayout:
    """The inputs, unit inputs and cell columns of a plan, each with its generated name."""

    inputs: dict[str, str] = field(default_factory=dict)  # the user's SQL over a source row, to its name
    unit_inputs: dict[str, str] = field(default_factory=dict)  # an aggregate over one unit's inputs, to its name
    columns: dict[CellColumn, str] = field(default_factory=dict)  # what each cell carries, to its name
    input_info: dict[str, InputInfo] = field(default_factory=dict)  # by SQL, for the inputs that read the source

    def input(self, sql: str, info: InputInfo | None = None) -> str:
        """Ask for a value of each source row, and return its name."""
        if info is not None:
            self.input_info.setdefault(sql, info)
        return self.inputs.setdefault(sql, f"_x{len(self.inputs)}")

    def unit_input(self, sql: str) -> str:
        """Ask for an aggregate over each unit's rows, and return its name."""
        return self.unit_inputs.setdefault(sql, f"_u{len(self.unit_inputs)}")

    def column(self, kind: Kind, sql: str, per_unit: bool = False) -> str:
        """Ask for an aggregate over each cell's rows, or over its units if `per_unit`, and return its name."""
        return self.columns.setdefault(CellColumn(kind, sql, per_unit), f"_c{len(self.columns)}")

    def inputs_of_type(self, *types: str) -> dict[str, str]:
        """Return the inputs that are cast to one of these types, as a map from SQL to name."""
        return {sql: self.inputs[sql] for sql, info in self.input_info.items() if info.type in types}

    def source_columns(self, *types: str) -> set[str]:
        """Return the source columns that the inputs of these types read, or that any input reads if none is given."""
        chosen = (info for info in self.input_info.values() if not types or info.type in types)
        return {column for info in chosen for column in info.columns}

    def inputs_with_plain_casts(self, numeric_columns: Collection[str]) -> dict[str, str]:
        """Return `inputs`, with a plain cast in place of each check of a column that is known to be numeric.

        DuckDB takes longer to parse and bind the check than to read a small frame. `numeric_columns` are in lower case.
        """
        casts = {
            sql: info.plain_cast[1]
            for sql, info in self.input_info.items()
            if info.plain_cast and info.plain_cast[0] in numeric_columns
        }
        return {casts.get(sql, sql): name for sql, name in self.inputs.items()}
