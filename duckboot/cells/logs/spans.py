"""Groups by time since exposure. Each has a span, and a unit counts in it, active or not, once that has ended."""

from duckboot.cells.clauses import cte, select
from duckboot.cells.logs import homes
from duckboot.metrics import syntax
from duckboot.metrics.maturity import SINCE
from duckboot.metrics.syntax import Node
from duckboot.metrics.windows import groups_by_time, windows
from duckboot.request.errors import UsageError
from duckboot.request.spec import Spec
from duckboot.request.times import DAY, LONGEST, MINUTE

SPAN_END = "duckboot_span_end"


def reads_since(node: Node) -> bool:
    return [SINCE] in homes.paths(node)


def interval(microseconds: str) -> str:
    """An INTERVAL with whole days in its days, as the difference of two timestamps has."""
    return f"(make_timestamp({microseconds}) - make_timestamp(0))"


def labels(spec: Spec) -> dict[str, str]:
    """For each `by` that reads the time since exposure, the column that holds its value."""
    return {each: f"duckboot_span{i}" for i, each in enumerate(spec.population.by) if groups_by_time(spec, each)}


def label_at(by: str, offset: str) -> str:
    """SQL for the group of a moment, `offset` microseconds after exposure. The bare name groups by whole days."""
    node = syntax.parse(by, "by")
    if any(path != [SINCE] for path in homes.paths(node)):
        raise UsageError(
            f"[[by]] {by!r} may read {SINCE} and no other column. Give the others as a [[by]] of their own."
        )
    step = DAY if syntax.is_column(node) else MINUTE
    since = syntax.parse(interval(f"({offset}) // {step} * {step}"), "by")
    return f"({syntax.render(syntax.substitute_columns(node, {SINCE: since}))})"


def spans(spec: Spec, oldest: str) -> str:
    """duckboot_spans has each group's labels and SPAN_END, found by trying every minute.

    With no window to end them, the minutes run well past the `oldest` unit's age, so that no unit has lived through
    a group that goes on or recurs.
    """
    if spec.population.heterogeneity:
        raise UsageError(
            f"[[heterogeneity]] compares segments of units, and groups by {SINCE} share theirs. Leave it out."
        )
    if not spec.population.event_time:
        raise UsageError(f"{SINCE} needs [[event_time]]: the column that says when each event happened.")
    every = windows(spec)
    start = min(each.start for each in every)
    closed = all(each.end for each in every)
    end = str(max(each.end for each in every)) if closed else f"least(2 * {oldest} + {7 * DAY}, {2 * LONGEST})"
    minutes = f"SELECT unnest(range({start}, {end}, {MINUTE})) AS duckboot_offset"
    items = [f"{label_at(by, 'duckboot_offset')} AS {name}" for by, name in labels(spec).items()]
    items.append(f"max(duckboot_offset) + {MINUTE} AS {SPAN_END}")
    return cte("duckboot_spans", select(items, f"FROM ({minutes})", "GROUP BY ALL"), True)
