"""SQL laid out for people: named CTEs, and one clause a line."""

from collections.abc import Iterable, Mapping
from textwrap import indent


def select(items: Iterable[str], *clauses: str) -> str:
    listed = list(items)
    short = ", ".join(listed)
    head = f"SELECT {short}" if len(short) < 100 else "SELECT\n    " + ",\n    ".join(listed)
    return "\n".join([head, *filter(None, clauses)])


class Query:
    """A SELECT whose columns are known by name."""

    def __init__(self, columns: Mapping[str, str], *clauses: str) -> None:
        self.columns = list(columns)
        items = (sql if sql.rpartition(".")[2] == name else f"{sql} AS {name}" for name, sql in columns.items())
        self.sql = select(items, *clauses)


def cte(name: str, body: str, kept: bool | None = None) -> str:
    mode = "" if kept is None else "MATERIALIZED " if kept else "NOT MATERIALIZED "
    return f"{name} AS {mode}{subquery(body)}"


def subquery(body: str) -> str:
    # A line break in the user's own text may lie inside a string, where an indent would change it.
    return f"(\n{body if _breaks_in_quotes(body) else indent(body, '    ')}\n)"


def statement(ctes: Iterable[str], body: str) -> str:
    return "WITH " + ",\n".join(ctes) + "\n" + body


def grouped(keys: Iterable[str]) -> str:
    listed = ", ".join(keys)
    return f"GROUP BY {listed}" if listed else ""


def grouped_by_first(count: int) -> str:
    """By position, since a key may have the name of a column that it is worked out from."""
    return grouped(str(place + 1) for place in range(count))


def joined(left: str, right: str, keys: Iterable[str], outer: bool = False) -> str:
    if condition := equal(left, right, keys):
        return f"{'LEFT ' * outer}JOIN {right} ON {condition}"
    return f"CROSS JOIN {right}"


def equal(left: str, right: str, keys: Iterable[str]) -> str:
    """A condition in which NULL is a value like any other."""
    return " AND ".join(f"{left}.{key} IS NOT DISTINCT FROM {right}.{key}" for key in keys)


def text_of(columns: Iterable[str]) -> str:
    """One string for the values of several columns, the same whatever the width of their types."""
    texts = [f"{each}::VARCHAR" for each in columns]
    return texts[0] if len(texts) == 1 else f"to_json([{', '.join(texts)}])::VARCHAR"


def _breaks_in_quotes(sql: str) -> bool:
    return any(line.count("'") % 2 or line.count('"') % 2 or "$" in line for line in sql.splitlines())
