"""What a source of cells tells its run once, besides the cells: the groups' labels, and what became of the units."""

import json
from dataclasses import field

import pyarrow as pa

from duckboot.engine.account import Account
from duckboot.engine.arm_days import DayCount
from duckboot.support.records import record


@record
class Context:
    """The context holds the facts about a whole source, which no single cell could tell."""

    groups: pa.Table | None = None  # with `by`: each one's _group and, for Python, its labels, in the result's order
    account: Account = field(default_factory=Account)
    arm_units: dict[int, dict[str, int]] = field(default_factory=dict)  # each arm's distinct units, at each look
    ids: pa.Table | None = None  # the columns that may be ids: the rows of duckboot_ids
    id_sample: pa.Table | None = None  # all the rows of a sample of those ids: the rows of duckboot_id_rows
    arm_days: list[DayCount] = field(default_factory=list)  # each arm's rows by day, if it may be a run of days
    is_from_warehouse: bool = False

    @classmethod
    def from_struct(cls, value: pa.StructScalar) -> "Context":
        """Return the context that the SQL of `CellSource.context_fields` packed into one value."""
        ids = value.get("ids", {})
        account, arm_units, arm_days = (
            value[name].as_py() if name in value else None for name in ("account", "arm_units", "arm_days")
        )
        return cls(
            groups=_as_table(value.get("groups")),
            account=Account.from_json(account),
            arm_units={int(look): units for look, units in json.loads(arm_units or "{}").items()},
            ids=_as_table(ids.get("ids")),
            id_sample=_as_table(ids.get("sample")),
            arm_days=arm_days or [],
        )

    @property
    def looks(self) -> dict[int, tuple[int, int]]:
        """Return, by the id of each group of a sequential test, its day and the id that it shares with other days."""
        if self.groups is None or "_look" not in self.groups.column_names:
            return {}
        days, series = (self.groups[name].to_pylist() for name in ("_look", "_series"))
        return dict(zip(self.order, zip(days, series, strict=True), strict=True))

    @property
    def order(self) -> list[int]:
        """Return the groups' ids in the result's order. Without `by`, the one group has the id 0."""
        return [0] if self.groups is None else self.groups["_group"].to_pylist()


def _as_table(rows: pa.ListScalar | None) -> pa.Table | None:
    """Return a list of structs as a table, or None for a list that is missing or NULL."""
    if rows is None or not rows.is_valid:
        return None
    table = pa.Table.from_arrays(rows.values.flatten(), schema=pa.schema(rows.values.type))
    return table.cast(pa.schema(map(without_views, table.schema)))


def without_views(field: pa.Field) -> pa.Field:
    """Return the field with plain strings and bytes in place of Arrow's view types, at any depth.

    A connection's settings can ask for views, and Arrow cannot take or filter their rows.
    """
    kind = field.type
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(without_views, kind)))
    if pa.types.is_list(kind):
        return field.with_type(pa.list_(without_views(kind.value_field)))
    return field.with_type({pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind))
