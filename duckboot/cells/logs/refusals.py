"""The requests on logs that could be read in two ways, which every binder refuses in the same words."""

from collections.abc import Iterator

from duckboot.cells.clauses import none_null
from duckboot.cells.logs.column_ownership import arm, assigned_names
from duckboot.metrics import syntax
from duckboot.metrics.arguments import null_filling_calls, reads_assignments
from duckboot.metrics.maturity import EVENTS, OWN_START
from duckboot.metrics.spelling import canonical_name, has_column
from duckboot.metrics.syntax import Node
from duckboot.request.spec import Spec
from duckboot.support.sql_text import identifier

UNUSED_TIME = (
    "The events have a time, in '{}', and those before exposure must not count. Give it as [[event_time]]. "
    "If it is not when they happened, leave it out with a query."
)


def listed_twice(spec: Spec) -> str:
    """Return the message that refuses a list of assignments with several rows for one unit."""
    return (
        f"[[assignments]] has several rows for one {', '.join(spec.sampling.unit)}. Keep one row a unit or, if "
        "it is a log, give [[exposed_at]]."
    )


def rival_clock(name: str) -> str:
    """Return the message that refuses a condition on the time since this column of the assignments."""
    return f"A condition on the time since {name!r} {OWN_START}"


def mixed_condition(spec: Spec, conjunct: Node) -> str | None:
    """Return the message that refuses a condition on the arm or the time if it may pick the log's rows too, or None."""
    of_units = (*arm(spec), spec.population.exposed_at or "", *spec.sampling.unit)
    others = sorted(assigned_names(conjunct) - {name.lower() for name in of_units})
    if not (others and any(syntax.kind(node) == "CONJUNCTION" for node in syntax.walk(conjunct))):
        return None
    return (
        f"In [[where]], a condition on the arm or on [[exposed_at]] picks units, and one on {others[0]!r} picks "
        "rows of the log. Join the two with AND, or give [[assignments]] as a query that picks the experiment's "
        "rows."
    )


def filled_nulls(spec: Spec) -> Iterator[tuple[str, str]]:
    """Yield a condition and a message for each aggregate over events that fills in NULLs.

    The condition, in DuckDB's SQL, is that the aggregate would count a row that stands in for an idle unit. In a table
    of one row a unit, a missing row is a missing value, and filling it in is what the user means. Where units have
    several rows, a unit without any would count as one event, and the message refuses that.
    """
    for call in null_filling_calls(spec.metrics):
        values = [f"({syntax.render(argument)})" for argument in syntax.arguments(call)]
        if canonical_name(call) in ("sum", "count_if"):  # to which a zero adds nothing
            values = [f"nullif(TRY_CAST({value} AS DOUBLE), 0)" for value in values]
        elif canonical_name(call) == "count" and not any(map(has_column, syntax.arguments(call))):
            continue  # count(*) counts only real events
        conditions = [none_null(values) or "true", f"NOT {reads_assignments(call)}"]
        if own_filter := syntax.filter_of(call):
            conditions.append(f"({syntax.render(own_filter)})")
        yield " AND ".join(conditions), _two_spellings(call, identifier(spec.sampling.unit[0]))


def _two_spellings(call: Node, unit: str) -> str:
    """Return the message that refuses an aggregate which fills in NULLs, with a spelling for each of its meanings."""

    def summed(node: Node) -> Node:
        if syntax.is_column(node):
            return syntax.with_arguments(syntax.parse("sum(x)", "metric"), [node])
        return syntax.map_children(node, summed)

    call = syntax.with_alias(call, "")
    plain = syntax.with_filter(call, None)
    return (
        f"{syntax.render(call)} would count a unit without events as one event. For real events only, write "
        f"{syntax.render(plain)} FILTER (WHERE {EVENTS}.{unit} IS NOT NULL). For one value a unit, aggregate its "
        f"events first, as in {syntax.render(summed(plain))}."
    )
