"""What a statement tells its run once, besides the cells."""

import json
from dataclasses import dataclass, field

import pyarrow as pa

from duckboot.engine.account import Account


@dataclass(frozen=True)
class Context:
    groups: pa.Table | None = None  # with `by`: each one's _group and, for Python, its labels, in the result's order
    account: Account = field(default_factory=Account)
    arm_units: dict[int, dict[str, int]] = field(default_factory=dict)  # at each look
    ids: pa.Table | None = None  # the rows of duckboot_ids
    id_sample: pa.Table | None = None  # and of duckboot_id_rows

    @classmethod
    def of(cls, value: pa.StructScalar) -> "Context":
        ids = value.get("ids", {})
        account, arm_units = (value[name].as_py() if name in value else None for name in ("account", "arm_units"))
        return cls(
            groups=_table(value.get("groups")),
            account=Account.of(account),
            arm_units={int(look): units for look, units in json.loads(arm_units or "{}").items()},
            ids=_table(ids.get("ids")),
            id_sample=_table(ids.get("sample")),
        )

    @property
    def looks(self) -> dict[int, tuple[int, int]]:
        """In a sequential test, each group's day, and what it shares with the same group on the other days."""
        if self.groups is None or "_look" not in self.groups.column_names:
            return {}
        days, series = (self.groups[name].to_pylist() for name in ("_look", "_series"))
        return dict(zip(self.order, zip(days, series, strict=True), strict=True))

    @property
    def order(self) -> list[int]:
        return [0] if self.groups is None else self.groups["_group"].to_pylist()


def _table(rows: pa.ListScalar | None) -> pa.Table | None:
    if rows is None or not rows.is_valid:
        return None
    table = pa.Table.from_arrays(rows.values.flatten(), schema=pa.schema(rows.values.type))
    return table.cast(pa.schema(map(without_views, table.schema)))


def without_views(field: pa.Field) -> pa.Field:
    """A connection's settings can ask for views, from which Arrow cannot take rows."""
    kind = field.type
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(without_views, kind)))
    if pa.types.is_list(kind):
        return field.with_type(pa.list_(without_views(kind.value_field)))
    return field.with_type({pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind))
