"""Runs the stage from logs to rows, which `cells/logs/` writes, in a warehouse.

The stage's SQL has only generated names and a few operations, so it is respelt a CTE at a time. Its binder embeds the
warehouse's own SQL under generated names too, so that no text of the user's passes through sqlglot.

Most warehouses work a CTE out anew wherever it is read. So each scalar subquery, such as the moment up to which the
logs are read, is worked out beforehand and written as a constant. Two small tables of counts are fetched for that, and
DuckDB runs whatever reads nothing else.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import sqlglot
from sqlglot import exp
from sqlglot.optimizer.qualify import qualify

from duckboot.cells.clauses import select, statement, subquery
from duckboot.cells.logs.clock import HOURS
from duckboot.cells.logs.exposures import ASSIGNED, EXPOSURES
from duckboot.cells.logs.looks import DAYS
from duckboot.support import private
from duckboot.warehouses.sessions import Session
from duckboot.warehouses.values import kind_of

ARGUMENT = "\0"  # stands, in embedded SQL, for the stage's own expression that it is called with
_FETCHED = (HOURS, DAYS)  # which hold only whole numbers
# These only filter another table. A planner knows a table's statistics only while its rows are not stored again.
_READ_IN_PLACE = (EXPOSURES, ASSIGNED)
_EMBEDDED = re.compile(r"duckboot_own(\d+)_")
_LARGEST_INTEGER = 2**31 - 1


@dataclass
class WarehouseStage:
    """Holds the stage's CTEs, and writes or runs queries over them in a warehouse's SQL."""

    session: Session
    _embedded: list[str] = field(default_factory=list)
    _ctes: dict[str, exp.CTE] = field(default_factory=dict)
    _columns: dict[str, list[str]] = field(default_factory=dict)  # of each table that a respelt query may read
    _respelt: dict[str, dict[str, str]] = field(default_factory=dict)  # what `ctes_up_to` has returned
    _fetched: dict[str, pa.Table] = field(default_factory=dict)
    _values: dict[str, Any] = field(default_factory=dict)  # of the scalar subqueries

    def embed_table(self, sql: str) -> str:
        """Return the name under which the stage's SQL can hold this piece of the warehouse's."""
        if sql not in self._embedded:
            self._embedded.append(sql)
        return f"duckboot_own{self._embedded.index(sql)}_"

    def embed(self, sql: str, argument: str = "") -> str:
        """Return the stage's SQL for an expression of the warehouse's, in which `argument` takes ARGUMENT's place."""
        return f"{self.embed_table(sql)}({argument})"

    def define(self, ctes: Iterable[str]) -> None:
        """Add these CTEs, in the stage's SQL, in place of any that have their names."""
        for cte in _parse(statement(ctes, "SELECT 1")).ctes:
            if self._ctes.get(cte.alias, cte) != cte:
                self._respelt.clear()
            self._ctes[cte.alias] = cte

    def declare(self, table: str, columns: Iterable[str]) -> None:
        """Let the stage's CTEs read a table that the statement makes by other means."""
        self._columns[table] = list(columns)

    def ctes_up_to(self, name: str) -> dict[str, str]:
        """Return, by name and in the warehouse's SQL, the named CTE after all those that it needs."""
        if name not in self._respelt:
            cte = self._ctes[name]
            needed, sql, self._columns[name] = self._respell(cte.this)
            is_stored = cte.args.get("materialized") and name not in _READ_IN_PLACE
            mode = self.session.dialect.spell("stored" if is_stored else "inlined")
            self._respelt[name] = needed | {name: f"{name} AS {mode}{subquery(sql)}"}
        return self._respelt[name]

    def expression(self, sql: str) -> str:
        """Return the warehouse's SQL for an expression of the stage's that reads no column."""
        return self._written(sqlglot.parse_one(sql, "duckdb"))

    def value(self, scalar: str) -> int | None:
        """Return the whole number that a scalar subquery of the stage's gives."""
        value = self._value(_parse(scalar).unnest())
        return None if value is None else int(value)

    def fetch_union(self, name: str, schema: pa.Schema) -> pa.Table:
        """Return the rows of a CTE that is a UNION ALL. The warehouse gets only the parts that read its rows."""
        parts = list(_branches(self._ctes[name].this))
        tables = [self._run_in_duckdb(part).cast(schema) for part in parts if not self._needs_warehouse(part)]
        if remote := [part for part in parts if self._needs_warehouse(part)]:
            union = exp.union(*remote, distinct=False) if len(remote) > 1 else remote[0]
            tables.append(self.session.table(self._statement(union), schema))
        return pa.concat_tables(tables)

    def select_in_duckdb(self, expression: str, tables: dict[str, pa.Table]) -> Any:
        """Return the value of DuckDB's expression over the fetched counts, the CTEs that they give, and `tables`."""
        self._fetched |= tables
        return self._run_in_duckdb(_parse(f"SELECT {expression}"), f"SELECT {expression}")[0][0].as_py()

    # Where a query runs

    def _tables_read(self, query: exp.Expr) -> list[str]:
        """Return the names of the tables that a query reads, other than the CTEs that it defines for itself."""
        inner = {cte.alias for cte in query.find_all(exp.CTE)}
        return list(dict.fromkeys(table.name for table in query.find_all(exp.Table) if table.name not in inner))

    def _needs_warehouse(self, query: exp.Expr) -> bool:
        """Return True if a query reads the warehouse's rows, other than through the counts that are fetched."""
        names = [name for name in self._tables_read(query) if name not in (*_FETCHED, *self._fetched)]
        return any(name not in self._ctes or self._needs_warehouse(self._ctes[name].this) for name in names)

    def _value(self, query: exp.Expr) -> Any:
        """Return a scalar subquery's value, from DuckDB if the fetched counts settle it, or else from the warehouse."""
        sql = query.sql("duckdb")
        if sql not in self._values and self._needs_warehouse(query):
            self._values[sql] = self.session.value(self._statement(query))
        elif sql not in self._values:
            self._values[sql] = self._run_in_duckdb(query)[0][0].as_py()
        return self._values[sql]

    def _run_in_duckdb(self, query: exp.Expr, sql: str = "") -> pa.Table:
        """Return the rows of a query that needs no warehouse, fetching any counts that it is the first to read."""
        ctes = self._duckdb_ctes(query)
        sql = sql or query.sql("duckdb")
        with private.cursor(sealed=True) as cursor:
            for name, table in self._fetched.items():
                cursor.register(name, table)
            return cursor.sql(statement(ctes.values(), sql) if ctes else sql).to_arrow_table()

    def _duckdb_ctes(self, query: exp.Expr) -> dict[str, str]:
        """Return, by name, the CTEs that lead from the fetched counts to a query, and fetch those counts."""
        ctes: dict[str, str] = {}
        for name in self._tables_read(query):
            if name in _FETCHED and name not in self._fetched:
                needed, columns = self.ctes_up_to(name), self._columns[name]
                spell = self.session.dialect.spell
                items = [f"{spell('INTEGER', f'{name}.{column}')} AS {column}" for column in columns]
                sql = statement(needed.values(), select(items, f"FROM {name}"))
                self._fetched[name] = self.session.table(sql, pa.schema(dict.fromkeys(columns, pa.int64())))
            elif name not in self._fetched:
                ctes |= self._duckdb_ctes(self._ctes[name].this) | {name: self._ctes[name].sql("duckdb")}
        return ctes

    # How a query is respelt

    def _statement(self, query: exp.Expr) -> str:
        needed, sql, _ = self._respell(query)
        return statement(needed.values(), sql) if needed else sql

    def _respell(self, query: exp.Expr) -> tuple[dict[str, str], str, list[str]]:
        """Return the CTEs that a query needs and its own text, in the warehouse's SQL, and its columns' names.

        Every column is given its table, since ClickHouse would take a bare name for an alias.
        """
        query = query.transform(lambda node: _constant(self._value(node.this)) if _is_scalar(node) else node)
        names, needed = self._tables_read(query), dict[str, str]()
        for name in names:
            needed |= self.ctes_up_to(name) if name in self._ctes else {}
        schema: dict[str, object] = {
            name: dict.fromkeys(self._columns[name], "UNKNOWN") for name in names if name in self._columns
        }
        qualified = qualify(query, "duckdb", schema=schema, expand_alias_refs=False, quote_identifiers=False)
        assert isinstance(qualified, exp.Query)
        for table in qualified.find_all(exp.Table):
            if table.alias == table.name:  # in ClickHouse 24.8, that alias would hide the CTE from those that read it
                table.set("alias", None)
        return needed, self._written(qualified), list(qualified.named_selects)

    def _written(self, tree: exp.Expr) -> str:
        """Return a tree in the warehouse's SQL, with the embedded pieces in their places. The tree is used up."""
        holder = exp.Tuple(expressions=[tree])
        for node in reversed(list(tree.dfs())):  # each one after its arguments
            if (sql := self._spelling(node)) is not None:
                node.replace(exp.Var(this=self.embed_table(sql)))
        return self._text(holder.expressions[0], pretty=True)

    def _text(self, node: exp.Expr, pretty: bool = False) -> str:
        sql = node.sql(self.session.dialect.name, pretty=pretty, copy=False)
        return _EMBEDDED.sub(lambda found: self._embedded[int(found[1])], sql)

    def _spelling(self, node: exp.Expr) -> str | None:
        """Return the dialect's SQL for an operation on which warehouses differ, or None for any other."""
        spell, text = self.session.dialect.spell, self._text
        match node:
            case exp.Anonymous() if found := _EMBEDDED.fullmatch(node.name):
                sql = self._embedded[int(found[1])]
                return sql.replace(ARGUMENT, text(node.expressions[0])) if node.expressions else sql
            case exp.Literal() if node.is_int and int(node.name) > _LARGEST_INTEGER:
                return spell("INTEGER", node.name)  # ClickHouse would take it for unsigned
            case exp.Cast() if node.is_type("date"):
                return None  # which the sum that it starts will spell
            case exp.Add() if isinstance(node.left, exp.Cast):
                return spell("days_after", spell("DATE", text(node.left.this)), text(node.right))
            case exp.Cast():
                type_name = node.to.sql("duckdb").replace("TEXT", "VARCHAR")
                return spell("INTEGER" if type_name == "INT" else kind_of(type_name), text(node.this))
            case exp.Div():
                return f"({spell('DOUBLE', text(node.left))} / {spell('DOUBLE', text(node.right))})"
            case exp.Ln():
                return spell("ln", spell("DOUBLE", text(node.this)))
            case exp.MD5():
                return spell("md5", text(node.this))
            case exp.Least() | exp.Greatest():
                return spell(node.key, ", ".join(map(text, [node.this, *node.expressions])))
            case exp.Is() if isinstance(node.right, exp.Boolean) and node.right.this:
                is_true = f"coalesce({text(node.left)}, false)"
                return f"(NOT {is_true})" if node.args.get("negate") else is_true
            case exp.NullSafeEQ():
                left, right = text(node.left), text(node.right)
                return f"coalesce({left} = {right}, {left} IS NULL AND {right} IS NULL)"
        return None


def _parse(sql: str) -> exp.Query:
    query = sqlglot.parse_one(sql, "duckdb")
    assert isinstance(query, exp.Query)
    return query


def _is_scalar(node: exp.Expr) -> bool:
    return isinstance(node, exp.Subquery) and not isinstance(node.parent, exp.From | exp.Join | exp.In)


def _constant(value: Any) -> exp.Expr:
    """Return a scalar subquery's value as a constant. It is a boolean, or a whole number that may have come as text."""
    if isinstance(value, bool):
        return exp.Boolean(this=value)
    return exp.cast(exp.convert(None if value is None else int(value)), "BIGINT")


def _branches(query: exp.Expr) -> Iterator[exp.Expr]:
    """Yield the SELECTs of a UNION ALL, or else the one query."""
    if isinstance(query, exp.Union):
        yield from _branches(query.left)
        yield from _branches(query.right)
    else:
        yield query
