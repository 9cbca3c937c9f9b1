"""A named query in a warehouse's SQL, whose columns have known types."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from duckboot.cells.clauses import grouped, select, statement, subquery
from duckboot.warehouses.dialects import Dialect
from duckboot.warehouses.values import Value, text_of

_SENT = {pa.string(): "VARCHAR", pa.int64(): "INTEGER", pa.float64(): "DOUBLE"}


@dataclass(frozen=True)
class Relation:
    """A named step of a statement. Its columns are always qualified, since ClickHouse takes a bare name for an alias."""

    name: str
    values: Mapping[str, Value]
    clauses: Sequence[str]
    inlined: bool = False

    @property
    def columns(self) -> dict[str, Value]:
        return {name: replace(each, sql=self[name], constant=None) for name, each in self.values.items()}

    def __getitem__(self, name: str) -> str:
        return f"{self.name}.{name}"

    def only(self, names: Iterable[str]) -> dict[str, Value]:
        return {name: self.columns[name] for name in names}

    @property
    def sql(self) -> str:
        return select([f"{each.sql} AS {name}" for name, each in self.values.items()], *self.clauses)


def integer(sql: object) -> Value:
    return Value(str(sql), "BIGINT")


def number(sql: str) -> Value:
    return Value(sql, "DOUBLE")


def by_values(values: Mapping[str, Value], *others: str) -> str:
    """Return a GROUP BY clause, without any bare number, which would stand for a column's position."""
    return grouped([*(each.sql for each in values.values() if not each.sql.isdigit()), *others])


def hashed(values: Mapping[str, Value], dialect: Dialect) -> Value:
    return integer(dialect.hashed([text_of(each, dialect) for each in values.values()]))


def listed(name: str, table: pa.Table, dialect: Dialect) -> Relation:
    """Return a step that holds a small table of numbers, written out as text so that each is read exactly."""
    rows = (
        ", ".join(f"'{str(each).replace('inf', 'Infinity')}'" for each in row.values()) for row in table.to_pylist()
    )
    names = [f"c{place}" for place in range(1, table.num_columns + 1)]
    given = dialect.spelt("values", ", ".join(f"({each})" for each in rows), ", ".join(names))
    values = {
        each.name: Value(dialect.spelt(_SENT[each.type], f"given.{own}"), _SENT[each.type])
        for own, each in zip(names, table.schema, strict=True)
    }
    return Relation(name, values, [f"FROM {given}", dialect.spelt("fence")])


@dataclass(frozen=True)
class Fetch:
    """A statement for the warehouse, with the schema in which its rows arrive."""

    sql: str
    schema: pa.Schema

    @classmethod
    def of(cls, dialect: Dialect, steps: Iterable[Relation], branches: Sequence[Relation], most: int) -> "Fetch":
        """Return the statement for the rows of all the branches, with NULL for any column that a branch lacks.

        It stops at `most` + 1 rows, so that the caller can tell that the limit was passed.
        """
        types = {name: _sent_as(name, each) for branch in branches for name, each in branch.values.items()}

        def item(branch: Relation, name: str) -> str:
            kind = _SENT[types[name]]
            if name not in branch.values:
                return f"{dialect.spelt(kind, 'NULL')} AS {name}"
            value = branch.columns[name]
            return f"{text_of(value, dialect) if kind == 'VARCHAR' else dialect.spelt(kind, value.sql)} AS {name}"

        selects = [select([item(each, name) for name in types], f"FROM {each.name}") for each in branches]
        body = select(["*"], f"FROM {subquery(_all(selects))} AS sent", f"LIMIT {most + 1}")
        return cls(with_steps(dialect, [*steps, *branches], body), pa.schema(types))


def with_steps(dialect: Dialect, steps: Iterable[Relation], body: str) -> str:
    ctes = (f"{each.name} AS {dialect.spelt('inlined') if each.inlined else ''}{subquery(each.sql)}" for each in steps)
    return statement(ctes, body)


def _sent_as(name: str, value: Value) -> pa.DataType:
    """Return the Arrow type in which a column is sent. A label travels as text, whatever its type."""
    if name.startswith(("_by", "_arm", "_x")):
        return pa.string()
    return {"DOUBLE": pa.float64(), "INTEGER": pa.int64()}.get(value.kind, pa.string())


def _all(queries: Iterable[str]) -> str:
    return "\nUNION ALL\n".join(queries)
