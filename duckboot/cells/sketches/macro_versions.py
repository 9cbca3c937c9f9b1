"""The macros that a sketch's sums were worked out with. Sums from before and after one changed must not merge."""

import json
from collections.abc import Iterable
from functools import cache

from duckboot.metrics import syntax
from duckboot.metrics.spelling import is_aggregate
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.support import private
from duckboot.support.sql_text import literal

# For each macro that a metric names, the lambdas and the signatures with defaults of it and of the macros it calls.
Definitions = dict[str, list[str]]

# DuckDB shows a macro's defaults only in the error for a call that does not fit, which json_serialize_plan returns.
_LOOKUP = r"""(
    WITH RECURSIVE macros AS MATERIALIZED (
        SELECT
            lower(function_name) AS name,
            'lambda ' || array_to_string(['"' || each || '"' FOR each IN [function_name] || parameters], ', ')
                || ': ' || macro_definition AS definition,
            ['"' || replace(each, '"', '""') || '"' FOR each IN [database_name, schema_name, function_name]] AS path,
            regexp_extract_all(lower(macro_definition), '([^\s(),."]+)"?\(', 1) AS calls,
            CASE WHEN NOT in_search_path(database_name, schema_name) THEN lower(schema_name) END AS qualifier
        FROM duckdb_functions()
        WHERE function_type = 'macro' AND NOT internal
    ), called(root, path, calls, definition, text) AS (
        SELECT root, NULL::VARCHAR[], [root], NULL::VARCHAR, {text} FROM unnest({names}) AS roots(root)
        UNION
        SELECT root, macros.path, macros.calls, macros.definition, lower(macros.definition)
        FROM called JOIN macros ON list_contains(called.calls, macros.name)
        WHERE qualifier IS NULL OR contains(replace(text, '"', ''), qualifier || '.' || macros.name)
    ), described AS (
        SELECT root, unnest([definition] || [each FOR each IN signatures IF contains(each, ' := ')]) AS definition
        FROM (
            SELECT root, definition, string_split(
                json_serialize_plan('SELECT ' || array_to_string(path, '.') || '(duckboot_none := 1)')
                    ->> 'error_message',
                chr(10) || chr(9)
            )[2:] AS signatures
            FROM called
            WHERE path NOT NULL
        )
    )
    SELECT json_group_object(root, definitions)
    FROM (SELECT root, list_sort(list(DISTINCT definition)) AS definitions FROM described GROUP BY 1)
)"""


def macros_called(metrics: Iterable[object]) -> list[str]:
    """Return the names of the functions inside the metrics' aggregates that are not built in, and so are macros.

    A macro outside every aggregate is applied only when the sketch is read, so it changes no stored sum.
    """
    nodes = (node for metric in metrics for node in syntax.walk(syntax.parse(str(metric), "metric")))
    aggregates = filter(is_aggregate, nodes)
    inside = (node for aggregate in aggregates for node in syntax.walk(aggregate) if not is_aggregate(node))
    names = {name for node in inside if (name := syntax.function(node)) and not syntax.is_operator(node)}
    return sorted(names - _built_in_functions()) if names else []


def definitions_sql(metrics: Iterable[object]) -> str | None:
    """Return SQL for the Definitions of the metrics' macros, as JSON, or None if the metrics call no macro."""
    texts = list(map(str, metrics))
    if not (names := macros_called(texts)):
        return None
    return _LOOKUP.format(names=f"[{', '.join(map(literal, names))}]", text=literal(" ".join(texts).lower()))


def check_unchanged(metrics: Iterable[object], stored: list[Definitions], current: str | None) -> None:
    """Raise an error if a macro that the metrics call differs between sketches, or between them and the connection.

    `stored` has each sketch's definitions, and `current` the connection's, as JSON. One that lacks the macro is
    ignored.
    """
    if not any(stored):
        return
    for name in macros_called(metrics):
        versions = {_reprint(sketch[name]) for sketch in stored if name in sketch}
        if len(versions) > 1:
            raise DuckbootError(
                f"These sketches do not belong together: the macro {name!r} changed between one and another. "
                "Choose those from one side of the change with [[where]], or sketch the older rows again."
            )
        current_version = json.loads(current or "{}").get(name)
        if versions and current_version and _reprint(current_version) not in versions:
            raise DuckbootError(
                f"The macro {name!r} has changed since these sketches were made. Sketch the rows again, or read the "
                "sketches on a connection without it."
            )


def _reprint(definitions: list[str]) -> frozenset[str]:
    """Return the definitions as this DuckDB prints them, since another version may have stored them.

    Two versions may print one macro differently, which would pass for a change. If any definition does not parse, they
    all come back as they are.
    """
    try:
        return frozenset(syntax.render(syntax.parse(each, "macro")) for each in definitions)
    except UsageError:
        return frozenset(definitions)


@cache
def _built_in_functions() -> frozenset[str]:
    with private.cursor() as cursor:
        return frozenset(
            cursor.sql("SELECT list(function_name) FROM duckdb_functions() WHERE internal").fetchall()[0][0]
        )
