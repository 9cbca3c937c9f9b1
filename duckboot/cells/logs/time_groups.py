"""Groups by time since exposure. Each covers a span of time, and a unit counts in it once that span has ended."""

from duckboot.cells.clauses import cte, select
from duckboot.cells.logs.column_ownership import paths
from duckboot.metrics import syntax
from duckboot.metrics.maturity import SINCE
from duckboot.metrics.windows import groups_by_time, windows
from duckboot.request.errors import UsageError
from duckboot.request.spec import Spec
from duckboot.request.times import DAY, LONGEST, MINUTE, WEEK

SPANS = "duckboot_spans"
SPAN_END = "duckboot_span_end"  # the time from exposure at which a group's span ends


def interval(microseconds: str) -> str:
    """Return SQL for an INTERVAL with its whole days counted as days, as the difference of two timestamps has."""
    return f"(make_timestamp({microseconds}) - make_timestamp(0))"


def labels(spec: Spec) -> dict[str, str]:
    """Return, for each entry of `by` that reads the time since exposure, the column that holds its value."""
    return {by: f"duckboot_span{i}" for i, by in enumerate(spec.population.by) if groups_by_time(spec, by)}


def label_at(by: str, offset: str) -> str:
    """Return SQL for the group of a moment `offset` microseconds after exposure. The bare name groups by whole days."""
    node = syntax.parse(by, "by")
    if any(path != [SINCE] for path in paths(node)):
        raise UsageError(
            f"[[by]] {by!r} may read {SINCE} and no other column. Give the others as a [[by]] of their own."
        )
    step = DAY if syntax.is_column(node) else MINUTE
    since = syntax.parse(interval(f"({offset}) // {step} * {step}"), "by")
    return f"({syntax.render(syntax.substitute_columns(node, {SINCE: since}))})"


def spans_cte(spec: Spec, oldest: str) -> str:
    """Return the CTE duckboot_spans, with each group's labels and SPAN_END, which are found by trying every minute.

    `oldest` is SQL for the age of the oldest unit. With no window to end them, the minutes run well past that age, so
    that no unit seems to have lived through a group that goes on or recurs.
    """
    if spec.population.heterogeneity:
        raise UsageError(
            f"[[heterogeneity]] compares segments of units, and groups by {SINCE} share theirs. Leave it out."
        )
    if not spec.population.event_time:
        raise UsageError(f"{SINCE} needs [[event_time]]: the column that says when each event happened.")
    start = min(window.start for window in windows(spec))
    ends = [window.end for window in windows(spec)]
    end = str(max(ends)) if all(ends) else f"least(2 * {oldest} + {WEEK}, {2 * LONGEST})"
    minutes = f"SELECT unnest(range({start}, {end}, {MINUTE})) AS duckboot_offset"
    items = [f"{label_at(by, 'duckboot_offset')} AS {name}" for by, name in labels(spec).items()]
    items.append(f"max(duckboot_offset) + {MINUTE} AS {SPAN_END}")
    return cte(SPANS, select(items, f"FROM ({minutes})", "GROUP BY ALL"), True)
