"""What a statement tells its run once, besides the cells."""

import json
from dataclasses import dataclass

import pyarrow as pa


@dataclass(frozen=True)
class Context:
    groups: pa.Table | None = None  # with `by`: each one's _group and, for Python, its labels, in the result's order
    matches: tuple[int, int] = (0, 0)  # with assignments: the number of events, and of those that have one
    arm_units: dict[str, int] | None = None
    ids: pa.Table | None = None  # the rows of duckboot_ids
    id_sample: pa.Table | None = None  # and of duckboot_id_rows

    @classmethod
    def of(cls, value: pa.StructScalar) -> "Context":
        ids = value.get("ids", {})
        matches, arm_units = (value[name].as_py() if name in value else None for name in ("matches", "arm_units"))
        return cls(
            groups=_table(value.get("groups")),
            matches=(matches[0], matches[1]) if matches else (0, 0),
            arm_units=json.loads(arm_units or "null"),
            ids=_table(ids.get("ids")),
            id_sample=_table(ids.get("sample")),
        )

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
