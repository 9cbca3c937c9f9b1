"""Lays out generated SQL for people to read: named CTEs, and one clause a line."""

from collections.abc import Iterable, Mapping
from textwrap import indent

_LONGEST_INLINE = 100  # characters of a select list that stay on one line


def select(items: Iterable[str], *clauses: str) -> str:
    """Return a SELECT of these items, followed by each clause that is not empty, on a line of its own."""
    listed = list(items)
    short = ", ".join(listed)
    head = f"SELECT {short}" if len(short) < _LONGEST_INLINE else "SELECT\n    " + ",\n    ".join(listed)
    return "\n".join([head, *filter(None, clauses)])


class Query:
    """A SELECT whose columns are known by name."""

    def __init__(self, columns: Mapping[str, str], *clauses: str) -> None:
        self.columns = list(columns)
        items = (sql if sql.rpartition(".")[2] == name else f"{sql} AS {name}" for name, sql in columns.items())
        self.sql = select(items, *clauses)


def cte(name: str, body: str, kept: bool | None = None) -> str:
    """Return a named CTE. DuckDB stores its rows if `kept` is true, never if it is false, and otherwise chooses."""
    mode = {None: "", True: "MATERIALIZED ", False: "NOT MATERIALIZED "}[kept]
    return f"{name} AS {mode}{subquery(body)}"


def subquery(body: str) -> str:
    # A line break in the user's own text may lie inside a string, where an indent would change it.
    return f"(\n{body if _may_break_inside_quotes(body) else indent(body, '    ')}\n)"


def statement(ctes: Iterable[str], body: str) -> str:
    return "WITH " + ",\n".join(ctes) + "\n" + body


def where(conditions: Iterable[str]) -> str:
    """Return a WHERE clause that asks for all of these conditions, or nothing if there are none."""
    condition = " AND ".join(conditions)
    return f"WHERE {condition}" if condition else ""


def any_null(columns: Iterable[str]) -> str:
    return " OR ".join(f"{column} IS NULL" for column in columns)


def none_null(columns: Iterable[str]) -> str:
    return " AND ".join(f"{column} IS NOT NULL" for column in columns)


def grouped(keys: Iterable[str]) -> str:
    listed = ", ".join(keys)
    return f"GROUP BY {listed}" if listed else ""


def grouped_by_first(count: int) -> str:
    """Return a GROUP BY of the first columns, by position, since a key may be named like a column that it reads."""
    return grouped(str(place + 1) for place in range(count))


def joined(left: str, right: str, keys: Iterable[str], outer: bool = False) -> str:
    """Return a clause that joins `right` to `left` on these keys, with NULL matching NULL, or crosses them if none."""
    if condition := equal(left, right, keys):
        return f"{'LEFT JOIN' if outer else 'JOIN'} {right} ON {condition}"
    return f"CROSS JOIN {right}"


def equal(left: str, right: str, keys: Iterable[str]) -> str:
    """Return a condition that two tables have the same keys, in which NULL is a value like any other."""
    return " AND ".join(f"{left}.{key} IS NOT DISTINCT FROM {right}.{key}" for key in keys)


def text_of(columns: Iterable[str]) -> str:
    """Return SQL for one string of several columns' values, which is the same whatever the width of their types."""
    texts = [f"{each}::VARCHAR" for each in columns]
    return texts[0] if len(texts) == 1 else f"to_json([{', '.join(texts)}])::VARCHAR"


def _may_break_inside_quotes(sql: str) -> bool:
    return any(line.count("'") % 2 or line.count('"') % 2 or "$" in line for line in sql.splitlines())
